import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Lasso, LassoCV

from monitor.stats.lasso import Design, consecutive_folds, lasso_cv
from monitor.stats.robust import wasserstein, wasserstein_cv


def table(seed, rows=403, groups=1, noise=1.0):
    """Numbers beside a full, and so collinear, set of indicators."""
    random = np.random.default_rng(seed)
    x = np.column_stack([random.normal(3, 2, (rows, 6)), np.eye(12)[random.integers(12, size=rows)]])
    group = random.integers(groups, size=rows)
    beta = random.normal(size=18) * (random.random(18) < 0.4)
    y = x @ beta + 5 * random.normal(size=groups)[group] + noise * random.standard_t(4, rows)
    return Design(sparse.csr_array(x), group, groups), x, y


def within(x, group):
    indicators = np.eye(group.max() + 1)[group]
    return x - indicators @ np.linalg.lstsq(indicators, x)[0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("noise", [0.05, 4])
def test_lasso_picks_the_alpha_and_predictions_of_scikit_learn(seed, noise):
    design, x, y = table(seed, noise=noise)
    ours, theirs = lasso_cv(design, y, consecutive_folds(len(y))), LassoCV(cv=5).fit(x, y)
    assert ours.alpha == pytest.approx(theirs.alpha_)
    assert y.mean() + (x - x.mean(axis=0)) @ ours.coefficients == pytest.approx(theirs.predict(x), abs=0.02)


def test_lasso_leaves_group_intercepts_unpenalised():
    design, x, y = table(1, groups=30)
    ours = lasso_cv(design, y, np.arange(len(y)) % 5)
    centred = within(x, design.group)
    theirs = Lasso(ours.alpha, fit_intercept=False, tol=1e-10).fit(centred, within(y, design.group))
    assert centred @ ours.coefficients == pytest.approx(theirs.predict(centred), abs=0.02)


def test_lasso_leaves_out_a_column_that_is_constant_within_groups():
    design, x, y = table(1, groups=7)
    x[:, 0] = 0.1 * design.group + 0.7
    assert not lasso_cv(Design(sparse.csr_array(x), design.group, 7), y, np.arange(len(y)) % 5).path[0].any()


def test_standardised_columns_have_unit_variance_within_groups_and_constants_vanish():
    design, x, _ = table(2, groups=7)
    x[:, 0] = design.group + 1.0
    scaled, _ = Design(sparse.csr_array(x), design.group, 7).standardised()
    assert within(scaled.x.toarray(), design.group).std(axis=0) == pytest.approx([0] + [1] * 17)


@pytest.mark.parametrize("groups", [1, 25])
@pytest.mark.parametrize("epsilon", [1e-5, 0.01, 0.3, 3])
@pytest.mark.parametrize("seed", range(3))
def test_robust_fit_reaches_the_optimum_of_cvxpy(seed, epsilon, groups):
    design, x, y = table(seed, groups=groups)
    y[::20] += 40
    beta, intercepts = cp.Variable(18), cp.Variable(groups)
    loss = cp.norm1(y - x @ beta - intercepts[design.group]) / len(y)
    optimum = cp.Problem(cp.Minimize(loss + epsilon * cp.norm2(cp.hstack([-beta, 1])))).solve(cp.CLARABEL)
    fit = wasserstein(design, y, epsilon)
    reached = np.abs(y - fit.predict(design)).mean() + epsilon * np.linalg.norm([*fit.coefficients, 1])
    assert reached == pytest.approx(optimum, rel=1e-6)


def test_a_tenth_of_gross_outliers_barely_moves_the_robust_fit():
    design, _, y = table(5, rows=2000, noise=0.2)
    spoilt = y + 100 * (np.arange(len(y)) % 10 == 0)
    clean, fit = (wasserstein_cv(design, values, np.zeros(18)) for values in (y, spoilt))
    assert np.abs(fit.predict(design) - clean.predict(design)).mean() < 0.08


def test_an_exact_fit_is_found():
    design, _, y = table(3, noise=0)
    assert wasserstein(design, y, 1e-6).predict(design) == pytest.approx(y, abs=1e-5)
