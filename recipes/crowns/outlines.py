"""Model-labelled outlines, from SAM 2.1 (Ravi et al. 2024, Apache-2.0) prompted with boxes."""

import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_area
from transformers import Sam2Config, Sam2Model

from phytolens.core.spec import ModelSpec
from phytolens.networks.centres import build_rings, get_directions
from phytolens.training.torch_model import choose_device, has_bf16
from recipes.crowns.dataset import OUTLINES_NAME, read_image, read_index

WEIGHTS = "facebook/sam2.1-hiera-tiny"
MAX_GSD = 0.25
IMAGE_STEPS = {"neon-crops": 4, "larch": 6, "idtrees": 4}
"""Of these sets, one image in so many is outlined."""
MAX_BOXES_PER_IMAGE = 32
"""The largest boxes of each image are outlined."""
RAY_COUNT = 32
STEP_COUNT = 40
MAX_RAY_LENGTH = 1.45
MIN_QUALITY = 0.55
MIN_BOX_FILL = 0.55
"""The bounds of an outline must cover this fraction of its box."""


@torch.inference_mode()
def label_outlines(directory: Path, side: int = 512) -> None:
    """Write each box's ray lengths, in percent of its ellipse, or None for a doubtful mask."""
    device = choose_device()
    config = Sam2Config.from_pretrained(WEIGHTS)
    config.prompt_encoder_config.image_size = side
    config.vision_config.backbone_feature_sizes = [[side // stride] * 2 for stride in (4, 8, 16)]
    sam = Sam2Model.from_pretrained(WEIGHTS, config=config).to(device).eval()
    mean, std = (
        torch.tensor(v, device=device).view(3, 1, 1) for v in (ModelSpec.mean, ModelSpec.std)
    )
    records = [
        record
        for index, record in enumerate(read_index(directory))
        if not record.validation
        and index % IMAGE_STEPS.get(record.source, 1) == 0
        and record.boxes
        and record.gsd <= MAX_GSD
        and record.source != "neon-sites"
    ]
    outlines = {}
    for record in records:
        image = torch.tensor(read_image(directory, record), device=device).permute(2, 0, 1)
        height, width = image.shape[1:]
        image = functional.interpolate(((image - mean) / std)[None], (side,) * 2, mode="bicubic")
        boxes = torch.tensor(record.boxes, device=device).float()
        indices = box_area(boxes).argsort(descending=True)[:MAX_BOXES_PER_IMAGE]
        boxes = boxes[indices] * side / boxes.new_tensor([width, height] * 2)
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device)):
            result = sam(pixel_values=image, input_boxes=boxes[None] - 0.5, multimask_output=False)
        lengths = _measure_rays(result.pred_masks[0].float(), boxes, side)
        rings = build_rings(boxes, lengths)
        fill = (rings.amax(1) - rings.amin(1)).prod(1) / box_area(boxes)
        valid = (result.iou_scores[0, :, 0] >= MIN_QUALITY) & (fill >= MIN_BOX_FILL)
        percentages = (100 * lengths[valid]).round().int().tolist()
        by_index = dict(zip(indices[valid].tolist(), percentages, strict=True))
        outlines[record.image] = [by_index.get(index) for index in range(len(record.boxes))]
    (directory / OUTLINES_NAME).write_text(json.dumps(outlines))
    outlined = [rays is not None for image in outlines.values() for rays in image]
    print(f"Outlined {np.sum(outlined)} of {len(outlined)} boxes")


def _measure_rays(logits: Tensor, boxes: Tensor, side: int) -> Tensor:
    """(N, RAY_COUNT) lengths at which each ray best fits the edge of its (N, 1, h, w) mask."""
    steps = (torch.arange(STEP_COUNT, device=boxes.device) + 0.5) * MAX_RAY_LENGTH / STEP_COUNT
    offsets = get_directions(RAY_COUNT, boxes)[:, None] * steps[:, None]
    centres, radii = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    points = centres[:, None, None] + radii[:, None, None] * offsets
    inside = functional.grid_sample(logits, points * (2 / side) - 1, align_corners=False) > 0
    # Masks of foliage have holes, so a pixel inside counts double.
    gains = torch.where(inside[:, 0], 2.0, -1.0) * steps
    return steps[gains.cumsum(2).argmax(2)].clamp(min=0.2) + steps[0]
