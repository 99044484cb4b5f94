import numpy as np
import pandas as pd
import pytest

from monitor.stats.control_charts import RunningCusum, cusum, ewma


def test_cusum_is_the_same_whole_in_parts_and_a_point_at_a_time():
    z = np.random.default_rng(0).normal(0.2, 1.5, 300)
    whole, first, running = cusum(z), cusum(z[:100]), RunningCusum()
    assert cusum(z[100:], high=first.high[-1], low=first.low[-1]).high == pytest.approx(whole.high[100:])
    assert [running.add(value, 0.5, time) for time, value in enumerate(z)] == pytest.approx(
        np.maximum(whole.high, whole.low)
    )


def test_a_shift_alarms_when_its_sum_passes_the_limit_and_is_dated():
    chart = cusum(np.r_[np.zeros(20), np.full(20, -1.5)])
    assert (chart.first_alarm(), chart.onset(30)) == (30, 20)


def test_three_gross_outliers_trip_no_chart():
    assert cusum(np.r_[np.zeros(5), 50, 50, 50, np.zeros(5)]).first_alarm() is None


def test_ewma_matches_pandas_and_its_limits_settle_at_the_closed_form():
    z = np.random.default_rng(1).normal(size=100)
    means, limits = ewma(z)
    assert means == pytest.approx(pd.Series([0, *z]).ewm(alpha=0.2, adjust=False).mean()[1:].to_numpy())
    assert (limits[0], limits[-1]) == pytest.approx((0.6, 1.0))
