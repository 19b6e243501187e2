"""A classifier of background, crown and trunk on frozen DINOv2 features.

No set labels all three. Each says only which classes a patch may be, and the loss rewards any of
those. This is what carries trunks from close views over to whole trees.
"""

from collections.abc import Iterable

import cv2
import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from phytolens.core.spec import ModelSpec
from recipes.tree_labels.labelled import BACKGROUND, CROWN, TRUNK
from recipes.tree_labels.sources import Source

PATCH = 14
STEPS, BATCH = 1200, 2048


def predict_part_probabilities(
    sources: list[Source], outlines: dict[str, np.ndarray], device: str, encoder: str, patches: int
) -> list[np.ndarray]:
    """Per photo, (rows, columns, 3) probabilities as uint8, `patches` along its longer side.

    `outlines` has rough masks of the boxed trees, by the photo's name.
    """
    network = timm.create_model(encoder, pretrained=True, dynamic_img_size=True).to(device).eval()
    features = [_extract_features(network, source.pixels, patches) for source in sources]
    groups: dict[tuple[str, int], list[Tensor]] = {}
    for source, whole in zip(sources, features, strict=True):
        if source.held_out:
            continue
        allowed = _get_allowed_classes(source, outlines.get(source.name, ()))
        # Shrunk close views show trunks as narrow as those of whole trees.
        shrunk = (patches // 2, patches // 4, patches // 6) if source.kind == "trunks" else ()
        for grid in (whole, *(_extract_features(network, source.pixels, side) for side in shrunk)):
            shares = cv2.resize(allowed, grid.shape[1::-1], interpolation=cv2.INTER_AREA)
            codes = torch.tensor((shares > 0.3) @ [1, 2, 4], device=device)
            for code in (1, 2, 3, 4, 6):
                if (codes == code).any():
                    key = (f"{source.kind}{len(grid) if shrunk else ''}", code)
                    groups.setdefault(key, []).append(grid[codes == code])
    classifier = _fit_classifier({key: torch.cat(rows) for key, rows in groups.items()})
    with torch.no_grad():
        probabilities = (classifier(grid.float()).softmax(-1) for grid in features)
        return [(grid * 255).round().byte().cpu().numpy() for grid in probabilities]


@torch.no_grad()
def _extract_features(network: nn.Module, pixels: np.ndarray, patches: int) -> Tensor:
    device = next(network.parameters()).device
    grid = [max(1, round(side * patches / max(pixels.shape))) for side in pixels.shape[:2]]
    mean, std = (torch.tensor(values, device=device) for values in (ModelSpec.mean, ModelSpec.std))
    image = ((torch.tensor(pixels, device=device) - mean) / std).permute(2, 0, 1)[None]
    size = [side * PATCH for side in grid]
    image = functional.interpolate(image, size, mode="bilinear", antialias=True)
    with torch.autocast(device.type, torch.bfloat16):
        tokens = network.forward_features(image)[0, network.num_prefix_tokens :]
    return tokens.reshape(*grid, -1).half()


def _get_allowed_classes(source: Source, outlines: Iterable[np.ndarray]) -> np.ndarray:
    """(height, width, 3): 1 for each class that a pixel may be."""
    allowed = np.ones((*source.pixels.shape[:2], 3), np.float32)
    only = np.eye(3)
    if source.kind == "trunks":
        allowed[:] = 1 - only[TRUNK]
        allowed[source.masks[0]] = only[TRUNK]
    elif source.kind == "street":
        allowed[:] = only[BACKGROUND]
        for mask in source.masks:
            allowed[mask] = 1 - only[BACKGROUND]
            rows = np.flatnonzero(mask.any(1))
            upper, broad = rows[: len(rows) // 3], mask.sum(1) > 0.4 * mask.sum(1).max()
            if broad.sum() < 0.9 * len(rows):  # Not a bare trunk.
                allowed[upper] = np.where(mask[upper, :, None], only[CROWN], allowed[upper])
            allowed[extract_stem(mask)] = only[TRUNK]
    elif len(source.boxes):
        allowed[_find_sky(source.pixels)] = only[BACKGROUND]
        allowed[round(source.boxes[:, 3].max()) + 6 :] = only[BACKGROUND]
        for corner, size in ((box[:2], box[2:] - box[:2]) for box in source.boxes):
            shares = np.array([[0.3, 0.15], [0.7, 0.45]])
            (left, top), (right, bottom) = (corner + size * shares).astype(int)
            allowed[top:bottom, left:right] = only[CROWN]
        for mask in filter(np.any, outlines):
            stem = extract_stem(mask)
            if stem.sum() < 0.15 * mask.sum():
                allowed[stem] = only[TRUNK]
    return allowed


def extract_stem(mask: np.ndarray) -> np.ndarray:
    """The foot of a whole tree's mask, up to where it widens into a crown."""
    rows = np.flatnonzero(mask.any(1))
    widths = mask[rows].sum(1)[::-1]
    foot = np.median(widths[: max(1, len(rows) // 12)])
    stem = np.zeros_like(mask)
    wide = np.flatnonzero(widths > 1.8 * foot)
    # A mask that never widens may as well be a cypress as a trunk.
    if len(wide) and wide[0] > 1.5 * foot:
        stem[rows[-wide[0] :]] = mask[rows[-wide[0] :]]
    return stem


def _find_sky(pixels: np.ndarray) -> np.ndarray:
    """Bright, smooth and not green: sky, and snow."""
    blue = pixels[..., 2].astype(np.float32)
    roughness = cv2.blur(np.abs(blue - cv2.blur(blue, (5, 5))), (9, 9))
    return (roughness < 1.5) & (blue > 130) & (blue > pixels[..., 1] - 8.0)


def _fit_classifier(groups: dict[tuple[str, int], Tensor]) -> nn.Module:
    """Each group is one set's patches that allow the same classes, as the bits of its code."""
    torch.manual_seed(0)
    first = next(iter(groups.values()))
    device, width = first.device, first.shape[1]
    rows = torch.cat(list(groups.values()))
    counts = torch.tensor([len(group) for group in groups.values()], device=device)
    codes = torch.tensor([code for _, code in groups], device=device)
    allowed = (codes[:, None] & torch.tensor([1, 2, 4], device=device)) > 0
    # Drawing by the square root of a group's size keeps the rare, thin trunks in play.
    group = torch.multinomial(counts.float().sqrt(), STEPS * BATCH, True).view(STEPS, BATCH)
    within = (torch.rand(group.shape, device=device) * (counts[group] - 1)).round().long()
    drawn = (counts.cumsum(0) - counts)[group] + within
    classifier = nn.Sequential(
        nn.Dropout(0.2), nn.Linear(width, 128), nn.GELU(), nn.Linear(128, 3)
    ).to(device)
    optimizer = torch.optim.AdamW(classifier.parameters(), weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=STEPS)
    for indices, its_groups in zip(drawn, group, strict=True):
        probabilities = classifier(rows[indices].float()).softmax(1)
        # The 0.05 bounds the pull of a wrong label, such as an unlabelled trunk far behind.
        loss = -((probabilities * allowed[its_groups]).sum(1) + 0.05).log().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return classifier.eval()
