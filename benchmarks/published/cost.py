"""Parameters, FLOPs, file size and CPU time, which need no trained weights."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.published.comparisons import Comparison, Variant
from phytolens.core.spec import ModelSpec
from phytolens.inference.model import load_model
from phytolens.networks.catalogue import NETWORKS, build_network
from phytolens.training.export import export

DETECTIONS = 20
"""Mask R-CNN's cost grows with its detections, and untrained it always reaches its limit."""


def get_cost_key(comparison: Comparison, variant: Variant) -> str:
    """Variants with one key cost the same."""
    options = [f"{name}={value}" for name, value in variant.options.items()]
    return ",".join([variant.network, *options, "x".join(map(str, comparison.size))])


def iter_distinct_variants(
    comparisons: list[Comparison],
) -> Iterator[tuple[str, Comparison, Variant]]:
    matches = {
        get_cost_key(c, variant): (c, variant) for c in comparisons for variant in c.variants
    }
    return ((key, *pair) for key, pair in matches.items())


def measure_sizes(comparisons: list[Comparison], models: Path, result: Path) -> None:
    """Also leaves each network's model file in `models`, for `measure_times`."""
    costs = {}
    for key, comparison, variant in iter_distinct_variants(comparisons):
        limit = {"detections": DETECTIONS} if variant.network.endswith("mask-rcnn") else {}
        options = variant.options | limit
        classes = tuple(map(str, range(comparison.class_count)))
        torch.manual_seed(0)
        network = build_network(variant.network, len(classes), **options).eval()
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            width, height = (n + -n % network.stride for n in comparison.size)
            network(torch.randn(1, 3, height, width))
        spec = ModelSpec(variant.network, NETWORKS[variant.network].task, classes, options)
        export(network, spec, models / f"{key}.onnx")
        costs[key] = {
            "parameters": sum(parameter.numel() for parameter in network.parameters()),
            "flops": counter.get_total_flops(),
            "bytes": (models / f"{key}.onnx").stat().st_size,
        }
    result.write_text(json.dumps(costs, indent=1) + "\n")


def measure_times(comparisons: list[Comparison], models: Path, result: Path) -> None:
    """Seconds for an image on one core: the quicker of two calls."""
    seconds = {}
    for key, comparison, _ in iter_distinct_variants(comparisons):
        model = load_model(models / f"{key}.onnx", workers=1)
        pixels = np.random.default_rng(0).integers(256, size=(*comparison.size[::-1], 3))
        timestamps = [time.perf_counter()]
        for _ in range(2):
            model.predict_tile(pixels.astype(np.uint8), threshold=1)
            timestamps.append(time.perf_counter())
        seconds[key] = round(float(np.diff(timestamps).min()), 3)
    result.write_text(json.dumps(seconds, indent=1) + "\n")
