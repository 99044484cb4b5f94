import numpy as np
import pytest

from monitor.stats.control_charts import RunningCusum, cusum, ewma


def test_cusum_is_the_closed_form_both_whole_and_a_point_at_a_time():
    z = np.random.default_rng(0).normal(0.2, 1.5, 300)
    walks = np.cumsum([z.clip(-3, 3) - 0.5, -z.clip(-3, 3) - 0.5], axis=1)
    sums = walks - np.minimum(np.minimum.accumulate(walks, axis=1), 0)
    whole, running = cusum(z), RunningCusum()
    assert np.array([whole.high, whole.low]) == pytest.approx(sums)
    assert [running.add(value, 0.5, time) for time, value in enumerate(z)] == pytest.approx(sums.max(axis=0))
    assert cusum(z[:0]).first_alarm() is None


def test_a_shift_alarms_when_its_sum_passes_the_limit_and_is_dated():
    chart = cusum(np.r_[np.zeros(20), np.full(20, -1.5)])
    assert (chart.first_alarm(), chart.onset(30)) == (30, 20)


def test_three_gross_outliers_trip_no_chart():
    assert cusum(np.r_[np.zeros(5), 50, 50, 50, np.zeros(5)]).first_alarm() is None


def test_ewma_is_the_weighted_sum_and_its_limits_settle_at_the_closed_form():
    z = np.random.default_rng(1).normal(size=100)
    means, limits = ewma(z)
    assert means == pytest.approx(np.convolve(z, 0.2 * 0.8 ** np.arange(100))[:100])
    assert (limits[0], limits[-1]) == pytest.approx((0.6, 1.0))
