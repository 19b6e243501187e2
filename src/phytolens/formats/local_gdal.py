"""Open rasters with GDAL so that a file cannot make it reach the network."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.session import DummySession

from phytolens.core.errors import InputError

# Only VRT, of these, names other datasets. The drivers for web services are left out.
_DRIVERS = (
    *("GTiff", "VRT", "PNG", "JPEG", "JP2OpenJPEG", "WEBP", "BMP", "GIF", "PNM"),
    *("HFA", "ENVI", "EHdr", "AAIGrid", "GPKG"),
)
_SETTINGS = {
    # By default the cache grows to 5% of the computer's memory.
    "GDAL_CACHEMAX": 24 << 20,
    # In addition to the checks below, GDAL's network access is disabled.
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_HTTP_PROXY": "offline://",
    "GDAL_HTTPS_PROXY": "offline://",
    "GDAL_VRT_ENABLE_PYTHON": False,
}
_ADDRESS = re.compile(r"\s*(\w+://|/vsi)", re.IGNORECASE)
_SOURCE_KEY = re.compile(r"filename|dataset$|dempath")
_MAX_VRT_BYTES = 64 << 20
_MAX_NESTING = 16
_MAX_NARROW_WIDTH = 1024  # Strips no wider than this cost no more than tiles.

# Callers check for a georeference themselves. A filter for each call would not be thread-safe.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=__name__)


def create_gdal_environment() -> rasterio.Env:
    # Left to itself, rasterio would set up a cloud session from the environment.
    return rasterio.Env(session=DummySession(), **_SETTINGS)


@contextmanager
def guard_read(path: Path) -> Iterator[None]:
    """Wrap every use of a dataset: it applies the settings, and names the file in errors."""
    try:
        with create_gdal_environment():
            yield
    except RasterioError as error:
        cause = error.__cause__ or error
        raise InputError(
            f"Cannot read {path}: truncated, corrupt or not a raster (GDAL: {cause}). "
            "Copy it again, or export it as a GeoTIFF."
        ) from error


def open_dataset(path: Path, **options: Any) -> DatasetReader:
    """Open a file that has passed `list_local_files`, within `reading`."""
    return DatasetReader(path.absolute(), driver=list(_DRIVERS), **options)


def list_local_files(path: Path) -> dict[Path, bool]:
    """The rasters that reading `path` involves, itself first, and which have wide strips.

    Rejects a raster that references anything but local raster files.
    """
    files: dict[Path, bool] = {}
    _visit(path.absolute(), files, 0)
    return files


def _visit(path: Path, files: dict[Path, bool], depth: int) -> None:
    if path in files:
        return
    if depth > _MAX_NESTING:
        raise InputError(f"{path} is nested over {_MAX_NESTING} files deep. Export a GeoTIFF.")
    if not path.is_file():
        named_by = f", which {next(iter(files))} needs," if files else ""
        raise InputError(f"{path}{named_by} is not a file on this computer. Check the path.")
    files[path] = False
    with path.open("rb") as file:
        is_vrt = b"<VRTDataset" in file.read(4096)
    # GDAL opens the overviews and masks beside a raster with any driver.
    sidecars = [Path(f"{path}.{suffix}") for suffix in ("ovr", "OVR", "msk", "MSK")]
    for other in [*(_iter_vrt_sources(path) if is_vrt else ()), *filter(Path.exists, sidecars)]:
        _visit(other, files, depth + 1)
    with guard_read(path), open_dataset(path) as dataset:
        if not dataset.count:
            raise InputError(f"{path} has no bands. Export the imagery as a GeoTIFF.")
        files[path] = not is_vrt and dataset.block_shapes[0][1] >= dataset.width > _MAX_NARROW_WIDTH
        overviews = {key.upper(): name for key, name in dataset.tags(ns="OVERVIEWS").items()}
    if name := overviews.get("OVERVIEW_FILE"):
        relative = name.upper().startswith(":::BASE:::")
        _visit(_resolve_local(path, name[10:] if relative else name, relative), files, depth + 1)


def _iter_vrt_sources(path: Path) -> Iterator[Path]:
    if path.stat().st_size > _MAX_VRT_BYTES:
        raise InputError(f"{path} is over {_MAX_VRT_BYTES >> 20} MB. Pass its tiles' directory.")
    try:
        root = ElementTree.fromstring(path.read_bytes())
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{path} is not a valid VRT ({error}). Build it again.") from error
    for element in root.iter():
        attributes = {key.lower(): value for key, value in element.attrib.items()}
        tag = element.tag.rpartition("}")[2].lower()
        key = attributes.get("key") or attributes.get("name") or tag
        # GDAL takes a setting from an attribute as readily as from an element.
        for name, text in [(key.lower(), element.text or ""), *attributes.items()]:
            if not text.strip():
                continue
            if _SOURCE_KEY.search(name):
                yield _resolve_local(
                    path, text.strip(), attributes.get("relativetovrt", "0") != "0"
                )
            elif tag not in ("mdi", "description") and _ADDRESS.match(text):
                raise _create_remote_error(path, text)


def _resolve_local(referrer: Path, name: str, relative: bool) -> Path:
    # A prefix such as `WMS:` chooses a driver; `C:` is a drive.
    if _ADDRESS.match(name) or re.search(r"^\w{2,}:|://|<", name):
        raise _create_remote_error(referrer, name)
    return (referrer.parent / name if relative else Path(name)).absolute()


def _create_remote_error(referrer: Path, name: str) -> InputError:
    return InputError(
        f"{referrer} refers to {name.strip()[:200]}, which is not a file on this computer, and "
        "phytolens does not use the network. Download the imagery, and pass that."
    )
