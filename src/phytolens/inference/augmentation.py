"""Test-time augmentation: a graph's outputs averaged over four flips of its input."""

import numpy as np

from phytolens.core.boxes import paired_iou
from phytolens.inference.runtime import Runtime
from phytolens.inference.suppression import apply_nms, find_overlapping_pairs

type Outputs = dict[str, np.ndarray]

_FLIPS = ((False, False), (True, False), (False, True), (True, True))  # In x and in y.
_MATCH_IOU = 0.4
_OBJECT_OUTPUTS = ("boxes", "scores", "classes", "rings", "masks")


def average_flips(runtime: Runtime, image: np.ndarray, nms_iou: float) -> Outputs:
    """Run `runtime` on each flip of `image`, and fuse the results into one set of outputs."""
    passes = [_run_flipped(runtime, image, flip, nms_iou) for flip in _FLIPS]
    maps = {
        name: np.mean([outputs[name] for outputs in passes], axis=0)
        for name in passes[0]
        if name not in _OBJECT_OUTPUTS
    }
    return maps | (_fuse_detections(passes) if "boxes" in passes[0] else {})


def _run_flipped(
    runtime: Runtime, image: np.ndarray, flip: tuple[bool, bool], nms_iou: float
) -> Outputs:
    """The outputs for a flipped image after NMS, in the coordinates of the unflipped one."""
    axes = tuple(axis for axis, is_flipped in zip((-1, -2), flip, strict=True) if is_flipped)
    outputs = runtime(np.ascontiguousarray(np.flip(image, tuple(axis - 1 for axis in axes))))
    result = {
        name: np.flip(values, axes) if values.ndim == 4 or name == "masks" else values
        for name, values in outputs.items()
    }
    if "boxes" not in result:
        return result
    indices = apply_nms(result["boxes"], result["scores"], nms_iou)
    indices = indices[(result["boxes"][indices, 2:] > result["boxes"][indices, :2]).all(axis=1)]
    result |= {name: result[name][indices] for name in _OBJECT_OUTPUTS if name in result}
    size = np.array(image.shape[1::-1])
    corners = result["boxes"].reshape(-1, 2, 2)
    corners = np.sort(np.where(flip, size - corners, corners), axis=1)
    result["boxes"] = corners.reshape(-1, 4)
    if "rings" in result:
        rings = np.where(flip, size - result["rings"], result["rings"])
        rings = rings[:, ::-1] if flip[0] != flip[1] else rings
        # Start each ring at the vertex nearest the x axis, so that the passes' vertices correspond.
        rays = (rings - corners.mean(axis=1, keepdims=True)) / np.diff(corners, axis=1)
        first = np.abs(np.arctan2(rays[..., 1], rays[..., 0]) - 0.01).argmin(axis=1)
        order = (first[:, None] + np.arange(rings.shape[1])) % rings.shape[1]
        result["rings"] = np.take_along_axis(rings, order[..., None], axis=1)
    return result


def _fuse_detections(passes: list[Outputs]) -> Outputs:
    """Match detections across passes. Shapes are score-weighted means; a miss scores zero."""
    names = [name for name in _OBJECT_OUTPUTS if name in passes[0]]
    merged = {name: np.concatenate([outputs[name] for outputs in passes]) for name in names}
    boxes, scores = merged["boxes"], merged["scores"].astype(np.float64)
    pass_indices = np.repeat(np.arange(len(passes)), [len(outputs["boxes"]) for outputs in passes])
    seeds = apply_nms(boxes, scores, _MATCH_IOU)
    cluster_of = np.full(len(boxes), -1)
    cluster_of[seeds] = np.arange(len(seeds))

    first, second = find_overlapping_pairs(boxes)
    members, others = np.concatenate([first, second, seeds]), np.concatenate([second, first, seeds])
    ious = np.where(members == others, 2, paired_iou(boxes[members], boxes[others]))
    candidates = np.flatnonzero((cluster_of[others] >= 0) & (ious > _MATCH_IOU))
    candidates = candidates[np.argsort(-ious[candidates], kind="stable")]
    members, clusters = members[candidates], cluster_of[others[candidates]]
    # Each detection joins its best cluster, and each cluster takes one detection per pass.
    best = np.sort(np.unique(members, return_index=True)[1])
    members, clusters = members[best], clusters[best]
    best = np.unique(clusters * len(passes) + pass_indices[members], return_index=True)[1]
    members, clusters = members[best], clusters[best]

    totals = np.bincount(clusters, scores[members], len(seeds))
    weights = scores[members] / totals[clusters]
    fused = {"scores": totals / len(passes), "classes": merged["classes"][seeds]}
    for name in set(names) - set(fused):
        values = merged[name][members]
        fused[name] = np.zeros((len(seeds), *values.shape[1:]), np.float32)
        np.add.at(fused[name], clusters, (values.T * weights).T.astype(np.float32))
    return fused
