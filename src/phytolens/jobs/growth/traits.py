"""The size, shape and colour of each plant in one frame."""

import cv2
import numpy as np

from phytolens.formats.records import Record
from phytolens.jobs.growth.masking import sample_plant_pixels, unpack_mask
from phytolens.jobs.growth.numbering import assign_plant_ids
from phytolens.jobs.growth.plan import AlignedFrame, SeriesPlan

_PIXEL_CORNERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], np.int32)


def measure_frame(
    plan: SeriesPlan, aligned: AlignedFrame, record: Record
) -> tuple[np.ndarray, list[Record]]:
    """Return the id mask, and a row for each pot in the photo's own pixels."""
    from scipy.ndimage import find_objects

    width, height = record["size"]
    count = len(plan.pots)
    rows: list[Record] = [{"plant_id": index + 1} for index in range(count)]
    untimed = aligned.frame.day is None and plan.series.is_timed
    if aligned.is_dark:
        return np.zeros((1, 1), np.uint8), [row | {"flag": "dark"} for row in rows]
    plant = unpack_mask(record["plant"], record["shape"])
    pots = plan.project_pots(aligned, plant.shape)
    small_ids, touching = assign_plant_ids(plant, pots)
    sampled = small_ids.ravel()[sample_plant_pixels(plant)]
    sample_counts = np.bincount(sampled, minlength=count + 1)[1:]
    greenness_sums = np.bincount(sampled, record["greenness"], count + 1)[1:] / 255
    ids = cv2.resize(small_ids, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    is_outside = (pots.centres < 0) | (pots.centres > plant.shape[::-1])
    for index, (row, window) in enumerate(zip(rows, find_objects(ids, count), strict=True)):
        is_cut = count > 1 and bool(is_outside[index].any())
        if window is not None:
            row |= _measure_shape(ids[window] == index + 1, window)
            border_gaps = row["xmin"], row["ymin"], width - row["xmax"], height - row["ymax"]
            is_cut = min(border_gaps) == 0 and pots.kind != "canopy"
        elif not is_cut:
            row["area_px"] = 0
        if "area_px" in row:
            row["cover"] = round(min(row["area_px"] / (ids.size * record["valid_fraction"]), 1), 5)
        if sample_counts[index] and record["has_colour"]:
            row["greenness"] = round(greenness_sums[index] / sample_counts[index], 4)
        flags = {
            "moved": aligned.has_moved,
            "overlap": index + 1 in touching,
            "cut": is_cut,
            "no_time": untimed,
        }
        row["flag"] = " ".join(name for name, is_set in flags.items() if is_set)
    return small_ids, rows


def _measure_shape(inside: np.ndarray, window: tuple[slice, slice]) -> Record:
    outlines, _ = cv2.findContours(
        inside.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    # Around the pixels' corners, so that a hull is never smaller than its plant.
    corners = cv2.convexHull(np.concatenate(outlines)).reshape(-1, 1, 2) + _PIXEL_CORNERS
    hull_area = cv2.contourArea(cv2.convexHull(corners.reshape(-1, 2)))
    area = int(np.count_nonzero(inside))
    return {
        "area_px": area,
        "width_px": inside.shape[1],
        "height_px": inside.shape[0],
        "hull_area_px": hull_area,
        "solidity": round(area / hull_area, 4),
        "xmin": window[1].start,
        "ymin": window[0].start,
        "xmax": window[1].stop,
        "ymax": window[0].stop,
    }
