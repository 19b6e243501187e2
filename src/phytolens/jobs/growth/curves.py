"""Growth rates and events from one plant's areas. None marks what cannot be estimated."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_MIN_POINTS = 5
_AREA_LOSS = 0.15
_GREEN_LOSS = 0.3
"""Withering is a persistent loss of this fraction of the area, or of the greenness above grey."""


class Logistic(NamedTuple):
    """K / (1 + exp(-r (t - t0)))."""

    capacity: float
    rate: float
    midpoint: float

    def evaluate(self, times: np.ndarray) -> np.ndarray:
        return self.capacity * (1 + np.tanh(self.rate * (times - self.midpoint) / 2)) / 2


@dataclass(frozen=True)
class GrowthFit:
    """Events are indices into the frames that were given."""

    emergence: int | None = None
    peak: int | None = None
    withering: int | None = None
    relative_rate: float | None = None
    logistic: Logistic | None = None
    r2: float | None = None


def fit_growth(times: np.ndarray, areas: np.ndarray, greenness: np.ndarray) -> GrowthFit:
    """Fit one plant's chronological measurements. NaN values are ignored."""
    used = np.flatnonzero(np.isfinite(areas) & np.isfinite(times))
    if not areas[used].any():
        return GrowthFit()
    present = areas[used] > 0
    # A speck that is gone in the next frame has not emerged.
    is_persistent = present & np.append(present[1:], True)
    first = int(np.argmax(is_persistent if is_persistent.any() else present))
    alive = used[first:]
    coloured = alive[np.isfinite(greenness[alive])]
    onsets = [
        _find_decline_onset(times, areas, alive, _AREA_LOSS),
        _find_decline_onset(times, greenness - 1 / 3, coloured, _GREEN_LOSS, min_peak=0.04),
    ]
    withering = min((onset for onset in onsets if onset is not None), default=None)
    growing = alive[(areas[alive] > 0) & (alive < (withering or np.inf))]
    rate = logistic = r2 = None
    if len(growing) and np.ptp(times[growing]) > 0:
        rate = float(np.polyfit(times[growing], np.log(areas[growing]), 1)[0])
        logistic, r2 = fit_logistic(times[growing], areas[growing])
    emergence = int(alive[0]) if first and is_persistent.any() else None
    return GrowthFit(emergence, int(used[areas[used].argmax()]), withering, rate, logistic, r2)


def _find_decline_onset(
    times: np.ndarray, values: np.ndarray, frames: np.ndarray, loss: float, min_peak: float = 0
) -> int | None:
    """Return the frame from which `values` fall from their peak and do not recover."""
    if len(frames) < 4:
        return None
    times, values = times[frames], values[frames]
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, 1, mode="edge"), 3)
    smoothed = np.median(windows, axis=1)
    peak = smoothed.max()
    if peak <= min_peak:
        return None
    last_high = np.flatnonzero(smoothed > (1 - loss) * peak)[-1]
    # Leaves rise and fold every day, so a loss counts only when it has lasted for one.
    if last_high > len(frames) - 3 or times[-1] - times[last_high] < 1:
        return None
    return int(frames[np.flatnonzero(smoothed >= (1 - loss / 3) * peak)[-1] + 1])


def fit_logistic(times: np.ndarray, areas: np.ndarray) -> tuple[Logistic | None, float | None]:
    """Return the curve and its R², if the series covers both the rise and the plateau."""
    if len(np.unique(times)) < _MIN_POINTS or areas[-1] < 1.5 * areas[0]:
        return None, None
    from scipy.optimize import least_squares

    span, max_area = np.ptp(times), areas.max()
    scaled_times, sizes = (times - times[0]) / span, areas / max_area

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        # A mask errs along its rim, which grows as the root of the area.
        curve = Logistic(np.exp(parameters[0]), np.exp(parameters[1]), parameters[2])
        return (curve.evaluate(scaled_times) - sizes) / np.sqrt(sizes + 0.01)

    start = [0.05, 2, scaled_times[np.argmax(sizes >= 0.5)]]
    fit = least_squares(compute_residuals, start, bounds=([-1, -2, -2], [4, 7, 4]))
    curve = Logistic(
        max_area * np.exp(fit.x[0]), np.exp(fit.x[1]) / span, times[0] + fit.x[2] * span
    )
    fitted = curve.evaluate(times)
    r2 = 1 - ((fitted - areas) ** 2).sum() / ((areas - areas.mean()) ** 2).sum()
    variance = 2 * fit.cost / (len(times) - 3)
    errors = np.sqrt(variance * np.abs(np.diag(np.linalg.pinv(fit.jac.T @ fit.jac))))
    fractions = fitted / curve.capacity
    is_covered = (
        fractions[0] < 0.5
        and fractions[-1] > 0.7
        and ((fractions > 0.05) & (fractions < 0.95)).sum() > 1
    )
    if not is_covered or r2 < 0.8 or errors[0] > 0.15 or errors[1] > 0.35:
        return None, None
    return curve, float(r2)
