import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.metrics import roc_auc_score, roc_curve

from monitor.stats.limits import tail_limit
from monitor.stats.quantile_line import quantile_line
from monitor.stats.roc import area_under_roc, youden_threshold


@pytest.mark.parametrize("count", [10, 20, 200])
def test_a_tail_limit_is_exceeded_at_its_rate(count):
    samples = np.random.default_rng(0).exponential(size=(4000, count))
    assert np.mean([np.exp(-tail_limit(sample, 0.02)) for sample in samples]) == pytest.approx(0.02, rel=0.1)


def test_outliers_do_not_raise_a_tail_limit():
    sample = np.sort(np.random.default_rng(1).normal(size=25))
    assert tail_limit(np.append(sample[:-2], [50, 900]), 0.01) == tail_limit(sample, 0.01)
    assert tail_limit(sample[:4], 0.01) == np.inf


@pytest.mark.parametrize("seed", range(3))
def test_auc_and_youden_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    negatives, positives = rng.normal(0, 1, 200).round(1), rng.normal(1, 1, 37).round(1)
    labels, scores = np.repeat([0, 1], [200, 37]), np.append(negatives, positives)
    false_rates, true_rates, _ = roc_curve(labels, scores)
    cut = youden_threshold(negatives, positives)
    assert area_under_roc(negatives, positives) == pytest.approx(roc_auc_score(labels, scores))
    assert np.mean(positives > cut) - np.mean(negatives > cut) == pytest.approx(max(true_rates - false_rates))


def test_the_quantile_line_matches_statsmodels():
    rng = np.random.default_rng(2)
    x = rng.random(73)
    y = 3 + 5 * x + rng.exponential(size=73)
    assert quantile_line(x, y, 0.1) == pytest.approx(sm.QuantReg(y, sm.add_constant(x)).fit(0.1).params[::-1], abs=1e-3)
