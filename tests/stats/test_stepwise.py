import numpy as np
import pytest
import statsmodels.api as sm

from monitor.stats.least_squares import stepwise


def p_values(x, y, columns):
    return sm.OLS(y, sm.add_constant(x[:, columns])).fit().pvalues[1:]


@pytest.mark.parametrize("seed", range(10))
def test_no_column_should_join_or_leave_by_statsmodels(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, 8)) @ (np.eye(8) + rng.normal(0, 0.5, (8, 8)))
    y = x[:, :3] @ (2, -1, 0.5) + rng.normal(size=40)
    chosen = list(stepwise(x, y))
    assert p_values(x, y, chosen).max() <= 0.10
    assert all(p_values(x, y, [*chosen, other])[-1] >= 0.05 for other in range(8) if other not in chosen)


def test_a_proxy_leaves_once_the_true_predictors_are_in():
    rng = np.random.default_rng(1)
    first, second, noise, blur = rng.normal(size=(4, 200))
    x, y = np.column_stack([first + second + 0.5 * blur, first, second]), first + second + 0.1 * noise
    assert list(stepwise(x, y, at_most=1)) == [0]
    assert list(stepwise(x, y)) == [1, 2]


def test_constant_and_repeated_columns_stay_out():
    column = np.arange(20.0)
    x = np.column_stack([np.full(20, 0.1), column, column])
    assert list(stepwise(x, 3 * column)) == [1]
    assert list(stepwise(x, np.full(20, 0.1))) == []


def test_the_search_ends_when_every_column_is_in_and_more_are_allowed():
    for seed in range(20):
        x = np.random.default_rng(seed).normal(size=(40, 3))
        assert list(stepwise(x[:, :2], x @ (1, 2, 0.1), at_most=8)) == [0, 1]
