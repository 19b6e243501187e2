"""Run by crown_speed in DeepForest's own environment: prints the seconds of `predict_tile`.

The weights are random, and the last layer is zeroed so that nothing is found. DeepForest is thus
spared its merging, its start-up and any output.
"""

import sys
import time
from functools import partial

import torch
from deepforest import main
from deepforest.models.retinanet import RetinaNetHub
from torchvision.models import detection

detection.retinanet_resnet50_fpn = partial(detection.retinanet_resnet50_fpn, weights_backbone=None)
network = RetinaNetHub(num_classes=1, nms_thresh=0.05, score_thresh=0.1, label_dict={"Tree": 0})
torch.nn.init.zeros_(network.head.classification_head.cls_logits.weight)
model = main.deepforest(model=network, config_args={"accelerator": "cpu"})
start = time.perf_counter()
model.predict_tile(path=sys.argv[1])
print(f"\n{time.perf_counter() - start}")
