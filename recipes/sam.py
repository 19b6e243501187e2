"""Outlines from boxes, by prompting Segment Anything (Kirillov et al. 2023, Apache-2.0)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import SamModel

from phytolens.core.spec import ModelSpec
from phytolens.training.torch_model import has_bf16

WEIGHTS = "facebook/sam-vit-base"
SIDE = 1024
BOXES_AT_ONCE = 64


class BoxPrompter:
    def __init__(self, device: str | torch.device, side: int = SIDE) -> None:
        """A smaller `side`, a multiple of 16, gives coarser masks in a fraction of the time."""
        self.device, self.side = torch.device(device), side
        self.sam = SamModel.from_pretrained(WEIGHTS).to(self.device).eval()
        if side != SIDE:
            self._shrink()
        # SAM and our networks share ImageNet's normalisation.
        self.mean = torch.tensor(ModelSpec.mean, device=self.device)[:, None, None]
        self.std = torch.tensor(ModelSpec.std, device=self.device)[:, None, None]

    def _shrink(self) -> None:
        cells, vision, prompts = self.side // 16, self.sam.vision_encoder, self.sam.prompt_encoder
        positions = functional.interpolate(vision.pos_embed.permute(0, 3, 1, 2), cells, mode="area")
        vision.pos_embed = torch.nn.Parameter(positions.permute(0, 2, 3, 1))
        vision.patch_embed.image_size = (self.side, self.side)
        prompts.input_image_size, prompts.image_embedding_size = self.side, (cells, cells)
        self.sam.config.prompt_encoder_config.image_embedding_size = cells

    @torch.inference_mode()
    def masks(
        self, pixels: np.ndarray, boxes: np.ndarray, aspect: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """A boolean (N, H, W) mask for each box of a uint8 RGB image, and SAM's guess of its IoU.

        `aspect` is the width over the height at which SAM sees the image, to undo a squeeze.
        """
        if not len(boxes):
            return np.zeros((0, *pixels.shape[:2]), bool), np.zeros(0, np.float32)
        view = self.view(pixels, aspect)
        masks, quality = [], []
        for start in range(0, len(boxes), BOXES_AT_ONCE):
            logits, scores = view.prompt(boxes[start : start + BOXES_AT_ONCE])
            masks.append(logits[:, 0] > 0)
            quality.append(scores[:, 0])
        return torch.cat(masks).cpu().numpy(), torch.cat(quality).cpu().numpy()

    @torch.inference_mode()
    def view(self, pixels: np.ndarray, aspect: float | None = None) -> View:
        """Encode an image once, for any number of prompts."""
        height, width = pixels.shape[:2]
        aspect = aspect or width / height
        seen = (round(self.side / max(aspect, 1)), round(self.side * min(aspect, 1)))
        image = torch.tensor(np.ascontiguousarray(pixels), device=self.device).permute(2, 0, 1)
        image = (image.float() - self.mean) / self.std
        image = functional.interpolate(image[None], seen, mode="bilinear", antialias=True)
        image = functional.pad(image, (0, self.side - seen[1], 0, self.side - seen[0]))
        with self.half_precision():
            return View(self, self.sam.get_image_embeddings(image), (height, width), seen)

    def half_precision(self) -> torch.autocast:
        if self.device.type == "cuda":
            return torch.autocast("cuda", torch.float16)
        return torch.autocast("cpu", torch.bfloat16, has_bf16(self.device))


class View:
    """An encoded image. Prompts and masks are in the pixels of the image as it was given."""

    def __init__(
        self, prompter: BoxPrompter, embedding: Tensor, size: tuple[int, int], seen: tuple[int, int]
    ) -> None:
        self.prompter, self.embedding, self.size, self.seen = prompter, embedding, size, seen

    @torch.inference_mode()
    def prompt(
        self,
        boxes: np.ndarray | None = None,
        points: np.ndarray | None = None,
        inside: np.ndarray | None = None,
        choices: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Logits (N, K, H, W) and quality (N, K) on the device; K is 3 with `choices`, else 1.

        `points` is (N, P, 2), and `inside` (N, P) is 1 on the object, 0 off it and -1 for padding.
        """
        prompts = {}
        if boxes is not None:
            prompts["input_boxes"] = self._scaled(np.reshape(boxes, (-1, 2, 2))).flatten(2)
        if points is not None:
            prompts["input_points"] = self._scaled(points)
            prompts["input_labels"] = torch.tensor(inside, device=self.embedding.device)[None]
        with self.prompter.half_precision():
            result = self.prompter.sam(
                image_embeddings=self.embedding, multimask_output=choices, **prompts
            )
        coarse = result.pred_masks[0].float()
        rows, columns = (round(side * coarse.shape[-1] / self.prompter.side) for side in self.seen)
        logits = functional.interpolate(coarse[..., :rows, :columns], self.size, mode="bilinear")
        return logits, result.iou_scores[0].float()

    def _scaled(self, points: np.ndarray) -> Tensor:
        # SAM counts from the first pixel's centre, and we from its corner.
        scaled = points * (np.divide(self.seen, self.size)[::-1]) - 0.5
        return torch.tensor(scaled, dtype=torch.float32, device=self.embedding.device)[None]
