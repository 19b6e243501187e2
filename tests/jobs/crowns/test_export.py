import json

import numpy as np
import pytest

from phytolens.core.errors import InputError
from phytolens.core.objects import Objects
from phytolens.jobs.crowns.export import write_inventory
from tests.support.orchards import Run, draw_orchard, north_up, scatter_discs, write_raster


def test_export_of_unchanged_crowns_equals_original_table(tmp_path):
    discs = [*scatter_discs(4, 480, 420), (495, 200, 12)]
    run = Run(write_raster(tmp_path / "a.tif", draw_orchard(500, 420, discs)))
    record = json.loads((run.output / "run.json").read_text())
    crowns, ids = Objects.from_boxes(run.boxes, run["score"]), run["crown_id"].astype(int) + 100

    def crowns_in(name, box):
        meets = np.all((run.boxes[:, :2] < box[2:]) & (run.boxes[:, 2:] > box[:2]), axis=1)
        return crowns[meets], ids[meets]

    assert write_inventory(record, run.output / "corrected", crowns_in).count == len(discs)
    exported = sorted(run.table("corrected/crowns.csv"), key=lambda row: int(row["crown_id"]))
    assert exported == [row | {"crown_id": str(i)} for row, i in zip(run.rows, ids, strict=True)]


def test_export_with_a_missing_raster_keeps_the_earlier_export(tmp_path):
    for left, name in enumerate("ab"):
        write_raster(
            tmp_path / "in" / f"{name}.tif", draw_orchard(90, 90, []), north_up(left=90 * left)
        )
    run, no_crowns = Run(tmp_path / "in"), lambda *_: (Objects.empty(), np.zeros(0, int))
    write_inventory(run.record, run.output / "corrected", no_crowns)
    earlier = (run.output / "corrected" / "run.json").read_bytes()
    (tmp_path / "in" / "b.tif").unlink()
    with pytest.raises(InputError, match=r"b\.tif"):
        write_inventory(run.record, run.output / "corrected", no_crowns)
    assert (run.output / "corrected" / "run.json").read_bytes() == earlier
