"""The base class of what a command returns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_MAX_DISPLAYED_MESSAGES = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class RunResult(ABC):
    """The result of a command. `str(result)` is the summary that the command line prints.

    Attributes
    ----------
    warnings : sequence of str
        The assumptions that the run made, each also issued as a `PhytolensWarning`.
    failures : sequence
        One entry for each input that was skipped. With any, the command line exits with 1.
    """

    warnings: Sequence[str] = ()
    failures: Sequence[object] = ()

    @cached_property
    def table(self) -> pd.DataFrame:
        """The command's main table, loaded on first access."""
        return self._load_table()

    @abstractmethod
    def _load_table(self) -> pd.DataFrame: ...

    @abstractmethod
    def __str__(self) -> str: ...

    def _repr_html_(self) -> str:
        parts = [f'<pre style="white-space: pre-wrap">{escape(str(self))}</pre>']
        for title, messages in (("Failures", self.failures), ("Warnings", self.warnings)):
            items = [f"<li>{escape(str(text))}</li>" for text in messages[:_MAX_DISPLAYED_MESSAGES]]
            if items:
                parts.append(f"<b>{title} ({len(messages):,})</b><ul>{''.join(items)}</ul>")
        table = self.table.drop(columns="geometry", errors="ignore")
        parts.append(table.to_html(max_rows=10, max_cols=20, show_dimensions=True, border=0))
        return "\n".join(parts)
