"""Detection precision and recall, matched as in the NEON tree benchmark."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from phytolens.metrics.overlaps import Overlaps

MATCH_IOU = 0.4
MIN_IGNORED_FRACTION = 0.5
"""An unmatched prediction is not counted if this fraction of it lies in an ignore region."""
_MAX_DENSE_CELLS = 1 << 20


class MatchCounts(NamedTuple):
    """The numbers of true positives, predictions and labels in one image."""

    true_positives: int
    predicted: int
    labelled: int


class PrecisionRecall(NamedTuple):
    precision: float
    recall: float

    @property
    def f1(self) -> float:
        total = self.precision + self.recall
        return 2 * self.precision * self.recall / total if total else 0.0


def compute_neon_score(images: Iterable[Overlaps]) -> PrecisionRecall:
    """Compute the NEON score: precision and recall, each averaged over images.

    Parameters
    ----------
    images : iterable of Overlaps
        One for each image. Classes are disregarded unless pairs of different classes are removed.

    Returns
    -------
    PrecisionRecall
    """
    return average_over_images(map(count_matches, images))


def count_matches(image: Overlaps) -> MatchCounts:
    """Count one image's true positives, predictions outside ignore regions, and labels."""
    matched = _match_by_area(image)
    true_positives = image.pairs[matched[image.ious[matched] > MATCH_IOU], 0]
    is_counted = image.ignored_fractions < MIN_IGNORED_FRACTION
    is_counted[true_positives] = True
    return MatchCounts(len(true_positives), int(is_counted.sum()), len(image.labelled_classes))


def average_over_images(counts: Iterable[MatchCounts]) -> PrecisionRecall:
    """Average precision and recall over images (macro average).

    An image without labels has no recall, and has a precision only if it has predictions.
    """
    scored = [count for count in counts if count.predicted or count.labelled]
    precisions = [count.true_positives / max(count.predicted, 1) for count in scored]
    recalls = [count.true_positives / count.labelled for count in scored if count.labelled]
    return PrecisionRecall(float(np.mean(precisions or 0)), float(np.mean(recalls or 0)))


def pool_counts(counts: Iterable[MatchCounts]) -> PrecisionRecall:
    """Compute precision and recall from the summed counts (micro average)."""
    true_positives, predicted, labelled = np.reshape(list(counts), (-1, 3)).sum(axis=0).tolist()
    return PrecisionRecall(true_positives / max(predicted, 1), true_positives / max(labelled, 1))


def _match_by_area(image: Overlaps) -> np.ndarray:
    """Return the indices of the one-to-one pairs with the largest total intersection area."""
    if not image.intersection_areas.any():
        return np.zeros(0, int)
    predictions, labels = image.pairs.T
    shape = len(image.labelled_classes), len(image.scores)
    solve = _assign_dense if shape[0] * shape[1] <= _MAX_DENSE_CELLS else _assign_sparse
    assigned = solve(labels, predictions, image.intersection_areas, shape)
    return np.flatnonzero(assigned[labels] == predictions)


def _assign_dense(
    rows: np.ndarray, columns: np.ndarray, areas: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    # Nested boxes tie, and the benchmark's published figures depend on this solver's tie-breaking.
    matrix, assigned_columns = np.zeros(shape), np.full(shape[0], -1)
    matrix[rows, columns] = areas
    paired_rows, paired_columns = linear_sum_assignment(matrix, maximize=True)
    assigned_columns[paired_rows] = paired_columns
    return assigned_columns


def _assign_sparse(
    rows: np.ndarray, columns: np.ndarray, areas: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    # The solver is only guaranteed to terminate on integer weights, and it matches every row, so
    # each row gets a dummy column that means "unmatched".
    dummy_columns = np.arange(shape[0])
    weights = np.append(np.round(areas / areas.max() * 1e9), np.zeros(len(dummy_columns)))
    cells = np.append(rows, dummy_columns), np.append(columns, shape[1] + dummy_columns)
    return min_weight_full_bipartite_matching(csr_array((weights.max() + 1 - weights, cells)))[1]
