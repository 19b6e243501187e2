"""Every network by name. An entry here enrols it in `train`, `models` and the contract tests."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

from phytolens.core.errors import InputError
from phytolens.core.sample import Task

if TYPE_CHECKING:
    from phytolens.networks.base import Network


@dataclass(frozen=True)
class Entry:
    target: str
    """`module:Class` within this package, as text, so that listing networks needs no torch."""
    task: Task
    summary: str
    options: dict[str, Any] = field(default_factory=dict)
    has_pretrained_encoder: bool = True


NETWORKS: dict[str, Entry] = {
    "detector": Entry(
        "detector:Detector", "boxes", "The default for boxes: centres, sides and outlines"
    ),
    "instances": Entry(
        "instances:Instances", "instances", "The default for polygons: boxes with a mask in each"
    ),
    "segmenter": Entry("segmenter:Segmenter", "class_map", "The default for class maps"),
    "dense-deeplab": Entry(
        "dense_deeplab:DenseDeeplab", "class_map", "Lin and Gao's DeepLabV3+ for tree photos"
    ),
    "deeplabv3plus": Entry(
        "dense_deeplab:DenseDeeplab",
        "class_map",
        "DeepLabV3+ on Xception, the baseline of dense-deeplab",
        {"encoder": "xception65.tf_in1k", "aim": False, "middle_width": 0},
    ),
    "fusion-fcn": Entry(
        "fusion_fcn:FusionFcn", "class_map", "Dong, Li and Fu's network for street scenes"
    ),
    "multiscale-fcn": Entry(
        "multiscale_fcn:MultiscaleFcn",
        "class_map",
        "Cao, Duan and Meng's network for plants in growth chambers",
        has_pretrained_encoder=False,
    ),
    "unet": Entry("unet:UNet", "class_map", "U-Net, a baseline", has_pretrained_encoder=False),
    "fcn": Entry("fcn:Fcn", "class_map", "FCN on a dilated ResNet-50, a baseline"),
    "attention-mask-rcnn": Entry(
        "attention_mask_rcnn:AttentionMaskRcnn",
        "instances",
        "Lai and others' Mask R-CNN for street trees",
    ),
    "mask-rcnn": Entry(
        "attention_mask_rcnn:AttentionMaskRcnn",
        "instances",
        "Mask R-CNN, the baseline of attention-mask-rcnn",
        {"attention": False, "fusion": False},
    ),
    "resnext-yolo": Entry(
        "resnext_yolo:ResNeXtYolo", "boxes", "Wang, Zhu and Yun's YOLOv3 for crowns from a drone"
    ),
    "yolov3": Entry(
        "resnext_yolo:ResNeXtYolo",
        "boxes",
        "YOLOv3 on Darknet-53, the baseline of resnext-yolo",
        {"encoder": "darknet53.c2ns_in1k", "resnext_neck": False, "mish": False},
    ),
}


def build_network(name: str, class_count: int, pretrained: bool = False, **options: Any) -> Network:
    if name not in NETWORKS:
        raise InputError(f"There is no network {name!r}. Choose from: {', '.join(NETWORKS)}.")
    entry = NETWORKS[name]
    module, class_name = entry.target.split(":")
    network_type = getattr(import_module(f"phytolens.networks.{module}"), class_name)
    return network_type(class_count, pretrained=pretrained, **(entry.options | options))
