"""An ordered parallel map with a bounded number of pending items."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context


def ordered_map[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int,
    ahead: int | None = None,
) -> Generator[Result]:
    """Yield `function(item)` in input order, computed on `workers` threads in the caller's context.

    At most `ahead` items, twice `workers` by default, are pending beyond the awaited one.
    """
    max_pending = ahead or 2 * workers
    with ThreadPoolExecutor(workers) as pool:

        def submit(item: Item) -> Future[Result]:
            return pool.submit(copy_context().run, function, item)

        yield from iter_results(submit, items, lambda: max_pending)


def iter_results[Item, Result](
    submit: Callable[[Item], Future[Result]],
    items: Iterable[Item],
    get_max_pending: Callable[[], int],
) -> Iterator[Result]:
    """Yield the results of `submit`'s futures in order; cancel the pending ones on exit."""
    futures: deque[Future[Result]] = deque()
    try:
        for item in items:
            futures.append(submit(item))
            if len(futures) > get_max_pending():
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        for future in futures:
            future.cancel()
