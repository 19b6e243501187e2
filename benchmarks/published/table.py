"""The results as Markdown."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.published.comparisons import Comparison, Variant
from benchmarks.published.cost import get_cost_key

SIZES, TIMES = "sizes.json", "times.json"


def read_record(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def format_table(comparison: Comparison, results: Path) -> str:
    """Costs alone until the first variant is trained."""
    records = [
        read_record(results / comparison.get_file_name(variant)) for variant in comparison.variants
    ]
    first, metrics = records[0], comparison.metrics
    header = ["Start", "Steps", *metrics, f"Δ {metrics[0]}"] if first else []
    header = ["Network", *header, "M parameters", "GFLOPs", "MB", "Seconds"]
    rows = [header, ["---"] * len(header)]
    for variant, record in zip(comparison.variants, records, strict=True):
        if variant.seed and not record:
            continue
        scores = format_scores(variant, record, first, metrics) if first else []
        rows.append(
            [variant.label, *scores, *format_costs(get_cost_key(comparison, variant), results)]
        )
    if first:
        constant = [f"{first['constant_guess'][metric]:.1f}" for metric in metrics]
        rows.append(["Constant baseline", "", "", *constant, *[""] * 5])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def format_scores(
    variant: Variant, record: dict[str, Any], first: dict[str, Any], metrics: tuple[str, ...]
) -> list[str]:
    start = "ImageNet" if variant.pretrained else "random"
    if not record:
        return [start, *[""] * (len(metrics) + 2)]
    scores = [f"{record['scores'][metric]:.1f}" for metric in metrics]
    change = "" if record is first else format_difference(record, first, metrics[0])
    return [start, f"{record['steps']:,}", *scores, change]


def format_costs(key: str, results: Path) -> list[str]:
    size, seconds = read_record(results / SIZES).get(key), read_record(results / TIMES).get(key)
    units = {"parameters": 1e6, "flops": 1e9, "bytes": 1e6}
    cells = [f"{size[name] / unit:.1f}" if size else "" for name, unit in units.items()]
    return [*cells, f"{seconds:.2f}" if seconds else ""]


def format_difference(record: dict[str, Any], first: dict[str, Any], metric: str) -> str:
    """From the first variant, with its 95% interval over draws of the test images."""
    low, high = np.percentile(np.subtract(record["resampled"], first["resampled"]), [2.5, 97.5])
    return f"{record['scores'][metric] - first['scores'][metric]:+.1f} ({low:+.1f} to {high:+.1f})"
