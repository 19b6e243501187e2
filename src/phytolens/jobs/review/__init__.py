"""The `review` command: correct a crown inventory in the browser."""

import threading
import webbrowser
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from phytolens.core.errors import collect_warnings, emit_warning
from phytolens.formats.corrections import CorrectionLog
from phytolens.formats.inventory_reader import InventoryReader
from phytolens.formats.tables import build_data_frame
from phytolens.jobs.review.export import export_inventory
from phytolens.jobs.review.server import serve_review
from phytolens.jobs.shell import get_command_name, quote_path
from phytolens.runner.run_result import RunResult

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class ReviewResult(RunResult):
    """The result of `review`. Its `table` has a row for each edit in effect.

    Attributes
    ----------
    folder : Path
        The inventory's directory.
    steps : int
        The number of edits and area checks in effect.
    exported : Path or None
        With `export`, the directory of the corrected inventory.
    """

    folder: Path
    steps: int
    exported: Path | None = None

    def _load_table(self) -> pd.DataFrame:
        columns = {"image_path": str, "removed": int, "kept": int, "check": str, "uncheck": str}
        rows = [
            vars(e) | {"image_path": e.image.path, "removed": len(e.remove), "kept": len(e.keep)}
            for e in CorrectionLog(self.folder).edits
        ]
        return build_data_frame(columns, rows)

    def __str__(self) -> str:
        edits = f"{self.steps:,} edit{'s' * (self.steps != 1)}"
        if self.exported:
            return f"Wrote the inventory, with {edits}, to {self.exported}"
        command, path = get_command_name(), quote_path(self.folder)
        return (
            f"{edits} saved in {self.folder}.\n"
            f"Write the corrected inventory:  {command} review {path} --export\n"
            f"Train on the checked areas:     {command} train {path} --from crowns -o mine.onnx"
        )


def review(
    folder: str | Path,
    *,
    export: bool = False,
    port: int = 0,
    browser: bool = True,
    overwrite: bool = False,
) -> ReviewResult:
    """Correct a crown inventory in the browser, until Finish or Ctrl+C.

    Each edit is saved immediately to corrections.jsonl, beside the predictions.

    Parameters
    ----------
    folder
        The output directory of `crowns`.
    export
        Write the corrected inventory to the subdirectory `corrected`, and start no server.
    port
        The port on the loopback interface; 0 picks a free one.
    browser
        Open the page in the default browser.
    overwrite
        When exporting, replace an earlier export that was edited or is of other inputs.

    Returns
    -------
    ReviewResult
    """
    directory, exported = Path(folder), None
    with collect_warnings() as warnings:
        if export:
            inventory = InventoryReader(directory)
            exported = export_inventory(inventory, overwrite)
        else:
            with serve_review(directory, port) as server, suppress(KeyboardInterrupt):
                # Printed, not logged: without the URL's token a caller cannot reach the page.
                print(f"Review at {server.url}\nPress Ctrl+C to stop.", flush=True)
                if browser:
                    # Some browsers block until they are closed.
                    threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
                server.finished.result()
            inventory = server.session.inventory
        if message := inventory.describe_unmatched_edits():
            emit_warning(message)
    return ReviewResult(directory, len(inventory.corrections.edits), exported, warnings=warnings)
