"""FCN as torchvision builds it: its head on a dilated ResNet."""

from torch import Tensor
from torchvision.models.segmentation.fcn import FCNHead

from phytolens.networks.blocks import build_encoder
from phytolens.networks.pixel_network import PixelNetwork


class Fcn(PixelNetwork):
    stride = 8

    def __init__(
        self, class_count: int, *, pretrained: bool = False, encoder: str = "resnet50.a1_in1k"
    ) -> None:
        super().__init__()
        self.encoder = build_encoder(
            encoder, pretrained, features_only=True, output_stride=8, out_indices=(-1,)
        )
        self.head = FCNHead(self.encoder.feature_info.channels()[0], class_count)

    def compute_class_scores(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images)[0])
