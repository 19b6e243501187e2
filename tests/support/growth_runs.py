"""Run `growth` with a colour-threshold model, and read its outputs."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

import phytolens
from tests.support.photos import write_colour_model


def write_plant_model(path):
    return write_colour_model(path, ("sky", "building", "road", "plant"), image_side=None)


@dataclass
class Outputs:
    directory: Path
    result: object

    def table(self, name):
        with (self.directory / f"{name}.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def column(self, name, plant=1, table="growth"):
        return [row[name] for row in self.table(table) if row["plant_id"] == str(plant)]

    def areas(self, plant=1):
        return [int(area) if area else None for area in self.column("area_px", plant)]

    def mask(self, name):
        return np.array(Image.open(self.directory / "masks" / Path(name).with_suffix(".png")))

    @property
    def report(self):
        return (self.directory / "report.html").read_text(encoding="utf-8")


def run_growth(*inputs, output, **options):
    return Outputs(output, phytolens.growth(*inputs, output=output, **{"workers": 1} | options))
