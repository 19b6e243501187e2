"""CSV tables: read as spreadsheets save them, and written without formulas."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import count, islice, pairwise
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from phytolens.core.errors import InputError
from phytolens.formats.text import read_text

if TYPE_CHECKING:
    import pandas as pd

type TableSource = str | Path | pd.DataFrame

_DTYPES = {str: "str", float: "float64", int: "Int64", bool: "boolean"}
DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS = 50
_MISSING_VALUES = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "none", "null"}
_ASCII_FORMS = str.maketrans("−０１２３４５６７８９．，－", "-0123456789.,-")  # noqa: RUF001
_CELL_START = r'(?:^|(?<=[;\t\r\n])) *+"*+'
"""Where a spreadsheet may start a cell: in some locales it splits a CSV file at semicolons."""
_FORMULA = re.compile(
    _CELL_START
    + r"(?='+[=+\-@]|=|[+\-@][^;]*?(?:[(!|\[]|(?<![\w.])[A-Za-z]{1,3}\$?\d+\b|[A-Za-z]:))"
)
"""Text that can call a function or refer to a cell, or that already looks escaped."""
_ESCAPED_FORMULA = re.compile(rf"({_CELL_START})'(?='*[=+\-@])")
PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""1,234 and 1.234 are each a thousand in some countries and about one in others."""
_DIGIT_GROUPS = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?=$|(?!\1)[.,]\d*$)")


@dataclass(eq=False)
class Table:
    """The text cells of a user's table."""

    path: Path
    columns: list[str]
    """In the file's order. Requested columns have the requested spelling."""
    delimiter: str = ","
    rows: list[Row] = field(default_factory=list)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The decimal separators in this table's unambiguous numbers, such as 0,5 or 12.25."""
        marks = set()
        for row in self.rows:
            for cell in row.cells.values():
                if not _AMBIGUOUS_NUMBER.fullmatch(cell):
                    plain = _strip_grouping(cell)
                    if PLAIN_NUMBER.fullmatch(plain.replace(",", ".")):
                        marks |= set(plain) & {".", ","}
        return marks


@dataclass(frozen=True, eq=False, slots=True)
class Row:
    """One row of a `Table`, with the line on which it starts."""

    table: Table = field(repr=False)
    line: int
    cells: dict[str, str]

    def get_text(self, column: str) -> str:
        """Return the stripped cell, or "" if the cell or the column is missing."""
        return self.cells.get(column, "")

    def parse_number(self, column: str) -> float | None:
        """Return the cell's value, or None if it is empty or a missing-value marker (NA, -)."""
        cell = self.get_text(column).translate(_ASCII_FORMS)
        if cell.casefold() in _MISSING_VALUES:
            return None
        if not _AMBIGUOUS_NUMBER.fullmatch(cell) or not self._is_decimal_mark(column, cell[-4]):
            cell = _strip_grouping(cell)
        cell = cell.replace(",", ".")
        if not PLAIN_NUMBER.fullmatch(cell) or not math.isfinite(float(cell)):
            raise self.build_error(
                f"{column} is {self.get_text(column)!r}. Write a number, with no unit."
            )
        return float(cell)

    def build_error(self, message: str) -> InputError:
        """Return an error that names this row's file and line."""
        return InputError(f"{self.table.path}:{self.line}: {message}")

    def _is_decimal_mark(self, column: str, mark: str) -> bool:
        if mark == "." and self.table.delimiter == ",":
            return True
        marks = self.table.decimal_marks
        if len(marks) == 1:
            return mark in marks
        if mark == "." and not marks and self.table.delimiter != ";":
            return True
        cell = self.get_text(column)
        raise self.build_error(
            f"{column} is {cell!r}, where '{mark}' may mark decimals or thousands. "
            f"Write {cell.replace(mark, '')} or {cell}0."
        )


def _strip_grouping(cell: str) -> str:
    groups = _DIGIT_GROUPS.match(cell)
    return cell.replace(groups[1], "") if groups else cell


def normalise_column_name(name: str) -> str:
    """Return a column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold()


def read_table(
    source: TableSource,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    decimal_columns: Container[str] = (),
) -> Table:
    """Read a user's table, whose header may follow a title.

    Parameters
    ----------
    source
        A CSV file with any of `DELIMITERS`, or a DataFrame.
    required, optional
        Column names, which are matched by `normalise_column_name`.
    decimal_columns
        Columns in which an unquoted decimal comma is likely, and must not shift the other cells.
    """
    if isinstance(source, str | PathLike):
        path = Path(source)
        text = read_text(path, save_as="CSV UTF-8")
    else:
        path, text = Path("DataFrame"), source.to_csv(index=any(source.index.names))
    requested = {normalise_column_name(name): name for name in (*required, *optional)}
    delimiter, header_line, header = _find_header(path, text, requested, required)
    names: list[str] = []
    for cell in header:
        name = requested.get(normalise_column_name(cell), cell)
        if name in names and name in requested.values():
            raise InputError(f"{path}:{header_line}: two columns are called {name}. Rename one.")
        if name and name in names:
            candidates = (f"{cell}_{number}" for number in count(2))
            name = next(other for other in candidates if other not in names + header)
        names.append(name)
    table = Table(path, list(filter(None, names)), delimiter)
    for line, cells in _iter_records(path, text, delimiter):
        # Concatenated tables repeat their header.
        if line <= header_line or cells == header:
            continue
        values = dict.fromkeys(table.columns, "")
        values.update((name, cell) for name, cell in zip(names, cells, strict=False) if name)
        row = Row(table, line, values)
        may_be_split = (
            delimiter == ","
            and len(cells) > len(header)
            and any(
                name in decimal_columns and re.fullmatch(r"[+-]?\d+,\d+", ",".join(pair))
                for name, pair in zip(names, pairwise(cells), strict=False)
            )
        )
        if may_be_split or any(cells[len(header) :]):
            raise row.build_error(
                f"this row has {len(cells)} cells and the header has {len(header)}. "
                f"Put quotes around any cell that holds {delimiter!r}."
            )
        if any(values.values()):
            table.rows.append(row)
    return table


def _iter_records(
    path: Path, text: str, delimiter: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Yield each non-empty row, with the line on which it starts."""
    padding = rf'(?<=") +(?=[{re.escape(delimiter)}\r\n]|\Z)'
    stream = io.StringIO(re.sub(padding, "", text) if '" ' in text else text, newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for record in reader:
            cells = [_unescape_formulas(cell.strip()) for cell in record]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        message = f"{path}:{line}: not a CSV row ({error}). Check its quotation marks."
        raise InputError(message) from error


def _find_header(
    path: Path, text: str, requested: Mapping[str, str], required: Sequence[str]
) -> tuple[str, int, list[str]]:
    """Return the delimiter, line and cells of the first row with the most requested columns."""

    def score_header(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, line, cells = candidate
        match_count = len(requested.keys() & map(normalise_column_name, cells))
        return match_count, 0 if match_count else sum(map(bool, cells)), -line

    candidates = [
        (delimiter, *record)
        for delimiter in DELIMITERS
        for record in islice(
            _iter_records(path, text[:100_000], delimiter, False), HEADER_SEARCH_ROWS
        )
    ]
    best = max(candidates, key=score_header, default=(",", 1, []))
    header_keys = set(map(normalise_column_name, best[2]))
    missing = [name for name in required if normalise_column_name(name) not in header_keys]
    if missing:
        raise InputError(
            f"{path}: no column called {', '.join(missing)}. The header must name "
            f"{', '.join(required)}; it has {', '.join(best[2][:20])[:300] or 'nothing'}."
        )
    return best


def _escape_formulas(text: str) -> str:
    return _FORMULA.sub(r"\g<0>'", text)


def _unescape_formulas(text: str) -> str:
    return _ESCAPED_FORMULA.sub(r"\1", text) if "'" in text else text


def _format_cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return str(value) if math.isfinite(value) else ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    return "" if value is None else _escape_formulas(str(value))


def _format_column(column: ArrayLike) -> list[object]:
    values = column if isinstance(column, np.ndarray) else np.array(column, object)
    if values.dtype == np.float64:
        return np.where(np.isfinite(values), values.astype(object), "").tolist()
    if values.dtype.kind in "iu":
        return values.tolist()
    return list(map(lru_cache(None, typed=True)(_format_cell), values))


class TableWriter:
    """Streams a UTF-8 CSV file, so that memory does not grow with the row count.

    Floats are written in full, None and NaN as empty cells, booleans as ``true`` and ``false``.
    Text that a spreadsheet would evaluate is prefixed with an apostrophe.

    Parameters
    ----------
    path
        The file to write.
    columns
        The header.
    """

    def __init__(self, path: str | Path, columns: Iterable[str]) -> None:
        self.columns = list(columns)
        self._file = Path(path).open("w", encoding="utf-8", errors="backslashreplace", newline="")  # noqa: SIM115
        self._writer = csv.writer(self._file, lineterminator="\n")
        self._writer.writerow(map(_escape_formulas, self.columns))

    def write(self, row: Mapping[str, object]) -> None:
        """Write one row. Missing keys give empty cells, and extra keys are ignored."""
        self._writer.writerow([_format_cell(row.get(column)) for column in self.columns])

    def write_columns(self, columns: Mapping[str, ArrayLike]) -> None:
        """Write many rows from one array for each column, much faster than `write`."""
        cells = {name: _format_column(columns[name]) for name in self.columns if name in columns}
        empty = [""] * max(map(len, cells.values()), default=0)
        self._writer.writerows(zip(*(cells.get(name, empty) for name in self.columns), strict=True))

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def write_table(
    path: str | Path, columns: Iterable[str], rows: Iterable[Mapping[str, object]]
) -> None:
    """Write all `rows` with a `TableWriter`."""
    with TableWriter(path, columns) as writer:
        for row in rows:
            writer.write(row)


def build_data_frame(
    column_types: Mapping[str, type], rows: Iterable[Mapping[str, object]]
) -> pd.DataFrame:
    """Return `rows` as `read_data_frame` would after `write_table`.

    Parameters
    ----------
    column_types
        `str`, `float`, `int` or `bool` for each column. The last two become nullable dtypes.
    rows
        Missing keys and empty strings give missing values, and extra keys are ignored.
    """
    import pandas as pd

    frame = pd.DataFrame(list(rows), columns=list(column_types), dtype=object)
    return frame.mask(frame == "").astype(
        {name: _DTYPES[kind] for name, kind in column_types.items()}
    )


def read_data_frame(path: str | Path, column_types: Mapping[str, type]) -> pd.DataFrame:
    """Read a file written by `TableWriter`. Columns not in `column_types` are text."""
    import pandas as pd

    dtypes = {_escape_formulas(name): _DTYPES[kind] for name, kind in column_types.items()}
    frame = pd.read_csv(
        path,
        dtype=defaultdict(lambda: "str", dtypes),
        keep_default_na=False,
        na_values=[""],
    )
    for name in frame.select_dtypes("str"):
        frame[name] = frame[name].map(_unescape_formulas, na_action="ignore").astype("str")
    return frame.rename(columns=_unescape_formulas)
