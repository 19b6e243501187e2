import numpy as np
import pytest

from phytolens.jobs.growth.curves import fit_growth
from tests.support.drawn_tray import logistic

DAYS = np.arange(21.0)


def fit_areas(areas, days=DAYS, greenness=np.nan):
    return fit_growth(days, np.array(areas, float), np.broadcast_to(greenness, len(days)))


def test_noisy_logistic_curves_are_recovered():
    rng = np.random.default_rng(0)
    for _ in range(30):
        expected = 10 ** rng.uniform(2, 7), rng.uniform(0.4, 1), rng.uniform(6, 11)
        days = np.sort(rng.uniform(0, 21, 40))
        actual = fit_areas(logistic(days, *expected) * rng.normal(1, 0.015, 40), days)
        assert actual.logistic == pytest.approx(expected, rel=0.05)
        assert actual.r2 > 0.99
        assert actual.withering is None


def test_exponential_growth_has_a_rate_and_no_capacity():
    actual = fit_areas(100 * np.exp(0.2 * DAYS))
    assert actual.relative_rate == pytest.approx(0.2)
    assert (actual.logistic, actual.emergence, actual.withering, actual.peak) == (
        None,
        None,
        None,
        20,
    )


@pytest.mark.parametrize("areas", [np.full(21, 500), np.random.default_rng(1).uniform(1, 900, 21)])
def test_no_curve_without_a_rise(areas):
    assert fit_areas(areas).logistic is None


def test_bare_pot_has_no_estimates():
    assert set(vars(fit_areas(np.zeros(21))).values()) == {None}


def test_transient_blob_is_not_emergence():
    assert fit_areas([0, 9, 0, np.nan, 0, 20, 40], DAYS[:7]).emergence == 5


def test_withering_ends_the_fit():
    areas = logistic(DAYS, 1000, 0.9, 6) * np.minimum(1, 0.85 ** (DAYS - 14))
    actual = fit_areas(areas)
    assert (actual.peak, actual.withering) == (14, 15)
    assert actual.logistic == pytest.approx((1000, 0.9, 6), rel=0.01)


def test_greenness_loss_is_withering():
    greenness = np.where(DAYS < 16, 0.55, 0.42)
    assert fit_areas(logistic(DAYS, 1000, 0.9, 6), greenness=greenness).withering == 16


def test_diurnal_area_change_is_not_withering():
    days = np.arange(0, 5.8, 1 / 24)
    assert fit_areas(1000 + 150 * np.sin(2 * np.pi * days), days).withering is None
