"""What is compared with what, on which data, and for how long."""

from dataclasses import dataclass, field, replace
from typing import Any

RESNET_50 = {"encoder": "resnet50.a1_in1k"}
MASK_RCNN = RESNET_50 | {"detections": 100, "regions": 96}
ADAM = {"optimizer": "adam", "learning_rate": 2e-4, "schedule": "cosine", "warmup": 0.05}


@dataclass(frozen=True)
class Variant:
    label: str
    network: str
    options: dict[str, Any] = field(default_factory=dict)
    pretrained: bool = False
    extra: bool = False
    """Trained only on request."""
    first_stage: bool = True
    seed: int = 0

    @property
    def is_default(self) -> bool:
        """Our default networks learn by the default recipe, and the others by the paper's."""
        return self.network in ("detector", "segmenter", "instances")


@dataclass(frozen=True)
class Comparison:
    """The first variant is the paper's network. All make the same number of steps."""

    name: str
    directory: str
    metrics: tuple[str, ...]
    variants: tuple[Variant, ...]
    steps: int | None
    crop: int | None
    """The steps and the side of training crops in a short schedule. None is the paper's own."""
    size: tuple[int, int] = (512, 512)
    """The width and height at which cost is measured."""
    class_count: int = 2
    short_side: int | None = None
    """In a short schedule, images are reduced to this, so that a small crop holds a scene."""
    short_recipe: dict[str, Any] = field(default_factory=dict)
    """Changes to the paper's recipe, for a short schedule."""

    @property
    def paper(self) -> str:
        return self.variants[0].network

    def get_file_name(self, variant: Variant) -> str:
        words = "".join(letter if letter.isalnum() else " " for letter in variant.label).split()
        return f"{self.name}.{'-'.join(words).lower()}.json"


def make_default_variant(network: str) -> Variant:
    options = {"detail": True} if network == "segmenter" else {}  # As `train` sets it.
    return Variant(f"{network} (our default)", network, options, pretrained=True)


def add_second_seed(first: Variant, *others: Variant) -> tuple[Variant, ...]:
    again = replace(first, label=f"{first.label}, another seed", seed=1, extra=True)
    return (first, *others, again)


def make_plant_comparison(name: str, **changes: Any) -> Comparison:
    variants = add_second_seed(
        Variant("multiscale-fcn, two stages", "multiscale-fcn"),
        Variant("multiscale-fcn, one stage", "multiscale-fcn", first_stage=False),
        make_default_variant("segmenter"),
    )
    metrics = ("pixel accuracy", "mIoU")
    return Comparison(name, f"plants/{name}", metrics, variants, 250, 128, **changes)


COMPARISONS = (
    Comparison(
        "camvid",
        "streets/camvid",
        ("mIoU", "pixel accuracy"),
        (
            Variant("fusion-fcn", "fusion-fcn"),
            Variant("without D", "fusion-fcn", {"dilated": False}),
            Variant("without L", "fusion-fcn", {"low_level": False}),
            Variant("without G", "fusion-fcn", {"global_context": False}),
            make_default_variant("segmenter"),
        ),
        steps=200,
        crop=128,
        short_side=240,
        short_recipe={"schedule": "cosine"},
        size=(480, 360),
        class_count=11,
    ),
    Comparison(
        "bonn",
        "crowns/bonn",
        ("AP50", "AP75", "mAP", "mIoU"),
        add_second_seed(
            Variant("attention-mask-rcnn", "attention-mask-rcnn", MASK_RCNN, pretrained=True),
            Variant("mask-rcnn", "mask-rcnn", MASK_RCNN, pretrained=True),
            make_default_variant("instances"),
        ),
        steps=300,
        crop=256,
        class_count=1,
        short_recipe=ADAM | {"batch": 2},
    ),
    Comparison(
        "campo-grande",
        "crowns/campo-grande",
        ("AP50", "recall"),
        add_second_seed(
            Variant("resnext-yolo", "resnext-yolo", pretrained=True),
            Variant("resnext-yolo from random weights", "resnext-yolo", extra=True),
            Variant("yolov3", "yolov3"),
            make_default_variant("detector"),
        ),
        steps=400,
        crop=128,
        class_count=1,
    ),
    Comparison(
        "trunks",
        "trees/trunks",
        ("mIoU", "pixel accuracy"),
        add_second_seed(
            Variant("dense-deeplab", "dense-deeplab", pretrained=True),
            Variant("deeplabv3plus on ResNet-50", "deeplabv3plus", RESNET_50, pretrained=True),
            Variant("deeplabv3plus", "deeplabv3plus", extra=True),
            Variant("fcn", "fcn", pretrained=True, extra=True),
            Variant("unet", "unet", extra=True),
            make_default_variant("segmenter"),
        ),
        steps=250,
        crop=128,
        short_side=128,
        short_recipe=ADAM | {"learning_rate": 5e-4},
    ),
    make_plant_comparison("komatsuna", short_recipe=ADAM | {"learning_rate": 5e-4}),
    make_plant_comparison("wheat"),
)
