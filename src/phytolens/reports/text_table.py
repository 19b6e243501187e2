"""A table for the terminal."""

from collections.abc import Sequence


def format_text_table(
    columns: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1
) -> str:
    """Format a table with the first `text_columns` left-aligned, and the others right-aligned."""
    widths = [max(map(len, column)) for column in zip(columns, *rows, strict=True)]
    aligners = [str.ljust if index < text_columns else str.rjust for index in range(len(widths))]
    return "\n".join(
        "  ".join(
            align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True)
        ).rstrip()
        for row in (columns, *rows)
    )
