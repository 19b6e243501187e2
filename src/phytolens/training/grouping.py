"""Groups of images of one source, which belong on one side of a validation split."""

import re
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from phytolens.core.errors import InputError, format_option
from phytolens.core.grid import Grid
from phytolens.core.sample import Sample
from phytolens.formats.images import natural_key, resize
from phytolens.formats.sample_pixels import read_header, read_pixels
from phytolens.inference.execution import ordered_map
from phytolens.inference.runtime import count_available_cores

THUMBNAIL_SIDE = 16
MOSAIC_PIXELS = 64 * 10**6
"""A larger image is not read whole for its thumbnail."""
SIMILAR_CORRELATION, DUPLICATE_CORRELATION = 0.9, 0.999
"""Correlations of thumbnails."""
RUN_COUNT = 15
_SUBJECT = re.compile(
    r"(?<![a-z])((?:plant|pot|tray|tree|plot|site))[-_ ]?([0-9]+|[a-z](?![a-z]))", re.IGNORECASE
)
_ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9a-f]+$")

Keys = Sequence[Hashable]


def read_thumbnails(samples: Sequence[Sample]) -> np.ndarray:
    """(N, side, side, 3) floats; black for a mosaic."""

    def read_thumbnail(sample: Sample) -> np.ndarray:
        if sample.width * sample.height > MOSAIC_PIXELS:
            return np.zeros((THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3))
        scale = min(1, 4 * THUMBNAIL_SIDE / min(sample.width, sample.height))
        return resize(read_pixels(sample, scale), THUMBNAIL_SIDE, THUMBNAIL_SIDE)

    return np.array(list(ordered_map(read_thumbnail, samples, count_available_cores())), np.float32)


def iter_groupings(
    samples: Sequence[Sample], pattern: str | None = None
) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Ways to group the samples, the most trusted first.

    Each has a description, a group for each sample, and whether it is known to mark sources.
    """
    stems = [_ROBOFLOW_COPY.sub("", sample.name.rsplit(".", 1)[0]) for sample in samples]
    if pattern is None:
        name_keys = list(_iter_name_keys(stems))
    else:
        name_keys = [("by the given pattern", _match_pattern(pattern, samples), True)]
    similar, correlations = _find_similar_pairs(read_thumbnails(samples))
    certain = np.vstack(
        [
            _pair_equal_keys(stems),
            _find_overlapping_pairs(samples),
            similar[correlations >= DUPLICATE_CORRELATION],
        ]
    )
    # A plain backdrop makes all images similar, and then only names separate the sources.
    for links in (np.vstack([certain, similar]), certain):
        for description, keys, marks_sources in name_keys:
            yield (
                description,
                _label_components(np.vstack([links, _pair_equal_keys(keys)]), len(keys)),
                marks_sources,
            )
        if pattern is None:
            linked = _label_components(links, len(samples))
            yield "by runs of names", _group_consecutive(stems, linked), False
            yield "by image similarity", linked, len(links) > len(samples)


def read_grid(sample: Sample) -> Grid | None:
    """The sample's georeference, if it lies on the Earth."""
    if sample.gsd is None:
        return None
    grid = read_header(sample.path).grid
    return grid if grid and grid.is_on_earth else None


def _iter_name_keys(stems: list[str]) -> Iterator[tuple[str, Keys, bool]]:
    subjects = [_SUBJECT.findall(stem.casefold()) for stem in stems]
    if all(subjects):
        for depth in range(1, max(map(len, subjects)) + 1):
            keys = [tuple(matches[:depth]) for matches in subjects]
            yield f"by the {keys[0][-1][0]} in each name", keys, True
    yield "by directory", [stem.rpartition("/")[0] for stem in stems], False
    fields = [re.split(r"[-_ .]+", stem.rpartition("/")[2]) for stem in stems]
    for count in range(1, min(4, max(map(len, fields)))):
        starts = ["_".join(parts[:count]) for parts in fields]
        yield f"by the start of names, such as {starts[0]}", starts, False


def _match_pattern(pattern: str, samples: Sequence[Sample]) -> Keys:
    try:
        matches = [re.search(pattern, sample.name) for sample in samples]
    except re.error as error:
        raise InputError(
            f"{format_option('split_by', pattern)} is not a regular expression: {error}."
        ) from None
    for sample, match in zip(samples, matches, strict=True):
        if match is None:
            raise InputError(f"{format_option('split_by', pattern)} does not match {sample.name}.")
    return [match.groups() or match[0] for match in matches if match]


def _group_consecutive(stems: list[str], linked: np.ndarray) -> np.ndarray:
    """Neighbours by name are often neighbours in time or place."""
    rank = np.argsort(sorted(range(len(stems)), key=lambda index: natural_key(stems[index])))
    runs = (rank * RUN_COUNT // len(stems)).tolist()
    return _label_components(
        np.vstack([_pair_equal_keys(runs), _pair_equal_keys(linked.tolist())]), len(stems)
    )


def _find_similar_pairs(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of an image and its nearest similar images, and their correlations."""
    centred = (images - images.mean(axis=(1, 2), keepdims=True)).reshape(len(images), -1)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-6)
    pairs, values = [], []
    for start in range(0, len(unit), 256):
        correlations = unit[start : start + 256] @ unit.T
        closest = np.argpartition(-correlations, min(8, len(unit) - 1), axis=1)[:, :9]
        rows = np.broadcast_to(np.arange(len(closest))[:, None], closest.shape)
        valid = (correlations[rows, closest] >= SIMILAR_CORRELATION) & (rows + start != closest)
        pairs.append(np.column_stack([rows[valid] + start, closest[valid]]))
        values.append(correlations[rows, closest][valid])
    return np.vstack(pairs), np.concatenate(values)


def _find_overlapping_pairs(samples: Sequence[Sample]) -> np.ndarray:
    """Pairs of georeferenced images that share ground, beyond a common edge."""
    footprints = [
        grid and shapely.Polygon(grid.to_lon_lat(grid.window.buffer(-1).corners))
        for grid in map(read_grid, samples)
    ]
    return shapely.STRtree(footprints).query(footprints, "intersects").T


def _pair_equal_keys(keys: Keys) -> np.ndarray:
    first: dict[Hashable, int] = {}
    pairs = np.array([(first.setdefault(key, index), index) for index, key in enumerate(keys)])
    return pairs[pairs[:, 0] != pairs[:, 1]]


def _label_components(pairs: np.ndarray, count: int) -> np.ndarray:
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    return connected_components(links, directed=False)[1]
