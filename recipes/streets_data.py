"""The labelled street photos, their split, and the classes that each of their labels allows."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

Split = Literal["train", "val", "test"]

CLASSES = (
    *("sky", "building", "pole", "road", "pavement", "tree", "sign", "fence", "car"),
    *("pedestrian", "bicyclist", "grass", "shrub", "water", "ground", "other"),
)
CAMVID_CLASS_COUNT = 11
VEGETATION = ("tree", "grass", "shrub")
ADE20K_VALUES = {
    ("sky",): (3,),
    ("building",): (1, 2, 6, 9, 15, 26, 49, 52, 62, 80, 85, 87, 89, 107),
    ("pole",): (88, 94),
    ("road",): (7, 55),
    ("pavement",): (4, 12),
    ("tree",): (5, 73),
    ("sign",): (44, 101, 124, 137, 145),
    ("fence",): (33, 39, 96),
    ("car",): (21, 81, 84, 103),
    ("pedestrian",): (13,),
    ("grass",): (10,),
    ("shrub",): (18, 67),
    ("water",): (22, 27, 61, 110, 114, 129),
    ("ground",): (14, 17, 35, 47, 69, 92, 95),
    ("grass", "ground"): (30,),  # Field.
    ("pavement", "ground"): (53,),  # Path.
    ("pavement", "building"): (54, 60, 122, 141),  # Stairs, stairway, step, pier.
    ("pole", "building"): (43,),  # Column.
    ("water", "other"): (105,),  # Fountain.
    ("bicyclist", "other"): (117, 128),  # Motorbike, bicycle.
}
"""ADE20K's mask values by the classes that they allow. 0 is void, and the rest are `other`."""
POSSIBLE_RIDER = ("pedestrian", "bicyclist")
LABEL_SETS = ((), *dict.fromkeys([*zip(CLASSES), *ADE20K_VALUES, VEGETATION, POSSIBLE_RIDER]))
"""A label is an index into this: the classes that are correct for a pixel. Label 0 is void."""
ALLOWED_CLASSES = np.array([[name in names for name in CLASSES] for names in LABEL_SETS])
CAMVID_VAL_FRAMES = {"train": slice(0, 66, 3), "val": slice(81, None, 2), "test": slice(0)}
"""CamVid's `val` is seven seconds of video. Its start is trained on and its end validates."""
ADE20K_VAL_INTERVALS = {"street": 20, "park": 8}
"""Every nth `train` photo of a scene type is held out for validation."""


@dataclass(frozen=True)
class LabelledPhoto:
    image_path: Path
    mask_path: Path
    subset: str
    """`camvid`, or ADE20K's `street` or `park`."""

    def read_labels(self) -> np.ndarray:
        """Return each pixel's index into `LABEL_SETS`."""
        mask = cv2.imread(str(self.mask_path), cv2.IMREAD_GRAYSCALE)
        lookup = np.zeros(256, np.uint8)
        if self.subset == "camvid":
            for value, name in enumerate(CLASSES[:CAMVID_CLASS_COUNT]):
                lookup[value] = LABEL_SETS.index(VEGETATION if name == "tree" else (name,))
            return cv2.LUT(mask, lookup)
        lookup[1:] = LABEL_SETS.index(("other",))
        for names, values in ADE20K_VALUES.items():
            lookup[list(values)] = LABEL_SETS.index(names)
        if any((mask == value).any() for value in ADE20K_VALUES["bicyclist", "other"]):
            lookup[list(ADE20K_VALUES["pedestrian",])] = LABEL_SETS.index(POSSIBLE_RIDER)
        return cv2.LUT(mask, lookup)


def select_labels(class_names: tuple[str, ...]) -> np.ndarray:
    """Return whether each label allows only classes among `class_names`."""
    return np.array([bool(names) and set(names) <= set(class_names) for names in LABEL_SETS])


def list_camvid_photos(data_directory: Path, split: Split) -> list[LabelledPhoto]:
    directory = data_directory / "streets/camvid"
    paths = [] if split == "val" else sorted((directory / split).glob("*.jpg"))
    paths += sorted((directory / "val").glob("*.jpg"))[CAMVID_VAL_FRAMES[split]]
    return [
        LabelledPhoto(path, directory / f"{path.parent.name}annot/{path.stem}.png", "camvid")
        for path in paths
    ]


def list_ade20k_photos(
    data_directory: Path, ade20k_directory: Path, split: Split, scene: str
) -> list[LabelledPhoto]:
    """List the photos of `scene` in `ade20k_directory`, which holds `ADEChallengeData2016`."""
    table_split, part = ("test", "validation") if split == "test" else ("train", "training")
    with (data_directory / "streets/ade20k-outdoor.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    names = sorted(
        row["file"] for row in rows if (row["split"], row["scene"]) == (table_split, scene)
    )
    if split != "test":
        held_out = set(names[:: ADE20K_VAL_INTERVALS[scene]])
        names = [name for name in names if (name in held_out) == (split == "val")]
    root = ade20k_directory / "ADEChallengeData2016"
    return [
        LabelledPhoto(
            root / "images" / part / name,
            (root / "annotations" / part / name).with_suffix(".png"),
            scene,
        )
        for name in names
    ]


def list_photos(
    data_directory: Path, ade20k_directory: Path, split: Split
) -> dict[str, list[LabelledPhoto]]:
    """List the photos of `split` by subset."""
    return {
        scene: list_ade20k_photos(data_directory, ade20k_directory, split, scene)
        for scene in ADE20K_VAL_INTERVALS
    } | {"camvid": list_camvid_photos(data_directory, split)}
