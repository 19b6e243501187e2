"""Match the photo names in a user's table to a job's photos."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from phytolens.formats.images import PHOTO_SUFFIXES


class PhotoFinder:
    """Matches names that differ in leading directories, letter case or extension."""

    def __init__(self, photos: Sequence[str]) -> None:
        self.photos = set(photos)
        self.by_name: dict[str, list[tuple[str, tuple[str, ...]]]] = defaultdict(list)
        for photo in photos:
            parts = _split_normalised(photo)
            for name in {parts[-1], PurePosixPath(parts[-1]).stem}:
                self.by_name[name].append((photo, parts[:-1]))

    def find_matches(self, query: str) -> list[str]:
        """Return the photos that `query` can refer to; more than one is ambiguous."""
        if query in self.photos:
            return [query]
        *directories, name = _split_normalised(query) or ("",)
        candidates = self.by_name.get(name)
        if not candidates and PurePosixPath(name).suffix in PHOTO_SUFFIXES:  # A converted HEIC.
            candidates = self.by_name.get(PurePosixPath(name).stem)
        by_depth = defaultdict(list)
        for photo, photo_directories in candidates or ():
            pairs = list(zip(reversed(directories), reversed(photo_directories), strict=False))
            if all(first == second for first, second in pairs):
                by_depth[len(pairs)].append(photo)
        return by_depth[max(by_depth, default=0)]


def _split_normalised(name: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFKC", name).casefold().replace("\\", "/")).parts
