"""A progress bar with the remaining time."""

import sys
from collections.abc import Iterable, Iterator


def track_progress[Item](
    items: Iterable[Item], total: int | None, description: str
) -> Iterator[Item]:
    """Yield `items`, drawing a bar while stderr is a terminal."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    yield from track(items, escape(description), total, console=Console(stderr=True))
