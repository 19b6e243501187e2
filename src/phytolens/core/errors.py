"""Errors and warnings that users can act on. Each message names the cause and the remedy."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path
from threading import Lock

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])
# A global rather than a ContextVar: worker threads build messages too.
_use_flags = False
_collectors: ContextVar[tuple[list[str], ...]] = ContextVar("collectors", default=())
_collector_lock = Lock()


class PhytolensError(Exception):
    """Base class of the errors that the command line prints without a traceback."""


class InputError(PhytolensError):
    """An input file or an option value is invalid."""


class MissingExtraError(PhytolensError):
    """An optional dependency is not installed."""


class PhytolensWarning(UserWarning):
    """An assumption about the input that may affect the result."""


def emit_warning(message: str) -> None:
    """Issue a `PhytolensWarning`, attributed to the first caller outside the package."""
    with _collector_lock:
        for messages in _collectors.get():
            if message not in messages:
                messages.append(message)
    warnings.warn(message, PhytolensWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives each distinct `emit_warning` message of the current context.

    `ordered_map` passes the context on to its worker threads.
    """
    messages: list[str] = []
    with _collectors.set((*_collectors.get(), messages)):
        yield messages


def format_option(name: str, value: object = None) -> str:
    """Spell an option for a message: as a keyword in Python, as a flag on the command line.

    Parameters
    ----------
    name : str
        The Python keyword, such as ``"min_height"``.
    value : object, optional
        An example value.

    Returns
    -------
    str
        ``min_height=`` or ``min_height=2`` in Python; ``--min-height`` or ``--min-height 2``
        inside `use_flag_names`.
    """
    if not _use_flags:
        return f"{name}={'' if value is None else repr(value)}"
    flag = name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    return f"--{flag} {','.join(map(str, value)) if isinstance(value, tuple) else value}"


@contextmanager
def use_flag_names() -> Iterator[None]:
    """Make `format_option` return command-line flags, in every thread."""
    global _use_flags
    previous, _use_flags = _use_flags, True
    try:
        yield
    finally:
        _use_flags = previous


def require_extra(extra: str, *modules: str) -> None:
    """Raise `MissingExtraError`, with the install command, unless all `modules` are installed."""
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise MissingExtraError(
            f"This needs the '{extra}' extra ({', '.join(missing)} not found). "
            f'In your phytolens directory, run: python -m pip install ".[{extra}]"'
        )
