"""Text files supplied by users."""

from pathlib import Path

from phytolens.core.errors import InputError

MAX_TEXT_BYTES = 1 << 30


def check_text_size(path: Path, limit: int = MAX_TEXT_BYTES) -> None:
    """Raise `InputError` if `path` is larger than `limit` bytes."""
    size = path.stat().st_size
    if size > limit:
        raise InputError(
            f"{path} has {size / 2**20:,.0f} MB; the limit for such a file is "
            f"{limit / 2**20:,.0f} MB. Split it into smaller files."
        )


def read_text(path: Path, save_as: str = "UTF-8 text", limit: int = MAX_TEXT_BYTES) -> str:
    """Read UTF-8 text. `save_as` is the format that an encoding error recommends."""
    try:
        check_text_size(path, limit)
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 text. Save it as {save_as}.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
