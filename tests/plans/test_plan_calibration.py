import numpy as np
import pytest

from monitor.plans.model.calibration import calibrate, standing_out
from monitor.plans.profiles import MEAN

ORGANS, SD = 6, 0.03
METRICS = 4  # the mean, the near maximum and a short curve


def draw(rng, plans):
    """Predictions that are right but for a bias, with errors that a plan's organs partly share."""
    predicted = np.repeat(rng.uniform(0.3, 0.6, (plans, ORGANS, 1)), METRICS, axis=2)
    predicted[..., 1] += 0.3
    shared, own = rng.normal(size=(plans, 1, METRICS)), rng.normal(size=predicted.shape)
    return predicted + 0.02 + SD * (0.6 * shared + 0.8 * own), predicted


def fitted(planned, predicted):
    return calibrate(planned, predicted, predicted, np.arange(len(planned)) % 5, np.ones(ORGANS, bool), 0.04)[0]


def flagged(calibration, planned, predicted):
    expected = calibration.correct(predicted, predicted)
    z = standing_out((planned - expected) / calibration.sd(expected), calibration.correlation)
    return (z > calibration.limits).any(axis=(1, 2)).mean()


def test_it_recovers_the_bias_the_spread_and_the_correlation():
    planned, predicted = draw(np.random.default_rng(0), 400)
    calibration = fitted(planned, predicted)
    expected = calibration.correct(predicted, predicted)
    assert (expected - predicted)[..., MEAN].mean() == pytest.approx(0.02, abs=0.003)
    assert calibration.sd(expected)[..., MEAN].mean() == pytest.approx(SD, rel=0.07)
    assert calibration.correlation == pytest.approx(0.36, abs=0.07)


@pytest.mark.parametrize("plans", [20, 50, 200])
def test_under_five_percent_of_clean_plans_stand_out(plans):
    rng = np.random.default_rng(plans)
    assert np.mean([flagged(fitted(*draw(rng, plans)), *draw(rng, 300)) for _ in range(10)]) < 0.05


def test_poor_training_plans_do_not_hide_the_next_one():
    rng = np.random.default_rng(1)
    planned, predicted = draw(rng, 100)
    planned[:6, 0] += 10 * SD
    poor, its_predicted = draw(rng, 300)
    poor[:, 0] += 6 * SD
    assert flagged(fitted(planned, predicted), poor, its_predicted) > 0.85


def test_a_plan_that_is_poor_everywhere_is_not_explained_away():
    rng = np.random.default_rng(2)
    planned, predicted = draw(rng, 300)
    assert flagged(fitted(*draw(rng, 200)), planned + 4 * SD, predicted) > 0.9
