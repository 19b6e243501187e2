"""Seeded random labels, and noisy predictions of them."""

import numpy as np

from phytolens.core.objects import Objects


def make_random_labels(rng, count, side=300, class_count=1):
    low = rng.uniform(0, side - 50, (count, 2))
    boxes = np.hstack([low, low + rng.uniform(10, 50, (count, 2))])
    return Objects.from_boxes(boxes, classes=rng.integers(class_count, size=count))


def make_noisy_predictions(rng, labels, side=300, class_count=1):
    """Predictions with misses, duplicates, false positives and tied scores."""
    detected = labels[rng.integers(max(len(labels), 1), size=len(labels))]
    jittered = np.clip(detected.boxes + rng.uniform(-4, 4, detected.boxes.shape), 0, side)
    false_positives = make_random_labels(rng, len(labels) // 3 + 1, side, class_count)
    combined = Objects.concatenate(
        [Objects.from_boxes(jittered, classes=detected.classes), false_positives]
    )
    return Objects.from_boxes(combined.boxes, rng.random(len(combined)).round(2), combined.classes)
