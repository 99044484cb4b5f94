import numpy as np
import pytest
import statsmodels.api as sm

from monitor.stats.least_squares import fit_linear, influence


def sample(seed, rows=30):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3)) * (1, 1000, 0.01) + (0, 5000, 1)
    return x, x @ (1, 0.002, 50) + rng.standard_t(3, rows)


@pytest.mark.parametrize("seed", range(5))
def test_diagnostics_match_statsmodels(seed):
    x, y = sample(seed)
    ours, theirs = influence(x, y), sm.OLS(y, sm.add_constant(x)).fit().get_influence()
    np.testing.assert_allclose(ours.leverage, theirs.hat_matrix_diag)
    np.testing.assert_allclose(ours.studentized, theirs.resid_studentized_external)
    np.testing.assert_allclose(ours.cooks_distance, theirs.cooks_distance[0])


def test_a_new_row_scores_as_if_it_were_added():
    x, y = sample(9)
    fit, theirs = fit_linear(x[1:], y[1:]), sm.OLS(y, sm.add_constant(x)).fit().get_influence()
    assert fit.hat(x[0]) / (1 + fit.hat(x[0])) == pytest.approx(theirs.hat_matrix_diag[0])
    assert (y[0] - fit.predict(x[0])) / fit.prediction_sd(x[0]) == pytest.approx(theirs.resid_studentized_external[0])


def test_constant_and_repeated_columns_change_nothing():
    x, y = sample(3)
    padded = np.column_stack([x, np.full(len(y), 0.1), 2 * x[:, 0]])
    np.testing.assert_allclose(influence(padded, y).studentized, influence(x, y).studentized)


def test_no_predictors_leave_the_mean():
    fit = fit_linear(np.empty((4, 0)), np.array([1.0, 2, 3, 6]))
    assert (fit.predict(np.empty(0)), fit.hat(np.empty(0)), fit.dof) == (3, 0.25, 3)


def test_a_row_that_fits_itself_is_no_outlier():
    x, y = sample(4)
    result = influence(np.column_stack([x, np.arange(len(y)) == 0]), y)
    assert result.leverage[0] == pytest.approx(1)
    assert result.studentized[0] == result.cooks_distance[0] == 0
