"""PlantCV's usual workflow for a 4 by 4 tray: python plantcv_tray.py PHOTOS OUTPUT

`photo_speed` runs this in PlantCV's own environment. Like `phytolens growth`, it masks each
frame, gives plants their pots, measures their sizes, and saves the masks and a table.
"""

import sys
from multiprocessing import Pool
from pathlib import Path

from plantcv import plantcv as pcv


def measure(photo: Path, output: Path) -> None:
    pcv.outputs.clear()
    pixels, _, _ = pcv.readimage(str(photo))
    green = pcv.threshold.binary(pcv.rgb2gray_lab(pixels, "a"), 115, "dark")
    mask = pcv.fill(green, 200)
    labels, count = pcv.create_labels(mask, pcv.roi.auto_grid(mask, nrows=4, ncols=4))
    pcv.analyze.size(pixels, labels, count)
    pcv.print_image(labels.astype("uint8"), str(output / f"{photo.stem}.png"))
    pcv.outputs.save_results(str(output / f"{photo.stem}.csv"), "csv")


if __name__ == "__main__":
    photos, output = map(Path, sys.argv[1:])
    output.mkdir()
    with Pool() as pool:
        pool.starmap(measure, [(photo, output) for photo in sorted(photos.glob("*.jpg"))], 1)
