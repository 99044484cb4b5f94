import numpy as np
import pytest

from monitor.stats.limits import tail_limit


@pytest.mark.parametrize("count", [10, 20, 200])
def test_a_tail_limit_is_exceeded_at_its_rate(count):
    samples = np.random.default_rng(0).exponential(size=(4000, count))
    assert np.mean([np.exp(-tail_limit(sample, 0.02)) for sample in samples]) == pytest.approx(0.02, rel=0.1)


def test_outliers_do_not_raise_a_tail_limit():
    sample = np.sort(np.random.default_rng(1).normal(size=25))
    assert tail_limit(np.append(sample[:-2], [50, 900]), 0.01) == tail_limit(sample, 0.01)
    assert tail_limit(sample[:4], 0.01) == np.inf
