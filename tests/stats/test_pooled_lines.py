import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from monitor.stats.control_charts import best_splits, likeliest_onset
from monitor.stats.groups import Members, group_median, group_mode, group_sum
from monitor.stats.limits import normal_equivalent, pool_variances, t_equivalent, tail_stretches
from monitor.stats.pooling import LineSums, delete_each, excess_variance, pool_levels


def lines(seed, groups=6, rows=120):
    random = np.random.default_rng(seed)
    group, x = np.arange(rows) % groups, random.normal(size=rows)
    return group, x, group + x * (1 + group) + random.standard_t(3, rows)


@pytest.mark.parametrize("seed", range(3))
def test_without_pooling_leverage_and_studentized_residuals_are_those_of_statsmodels(seed):
    group, x, y = lines(seed)
    fit = LineSums.of(group, 6, x, y, np.ones(len(y))).fit(0.0, np.inf, np.inf)
    residual, hat = y - fit.predict(group, x), fit.variance(group, x)
    squares, dof = group_sum(group, residual**2, 6)[group], group_sum(group, 1 - hat, 6)[group]
    studentized = delete_each(residual, hat, np.ones(len(y), bool), squares, dof).studentized
    for rows in (group == one for one in range(6)):
        reference = sm.OLS(y[rows], sm.add_constant(x[rows])).fit().get_influence()
        assert hat[rows] == pytest.approx(reference.hat_matrix_diag)
        assert studentized[rows] == pytest.approx(reference.resid_studentized_external)


def test_with_a_prior_a_deletion_residual_equals_that_of_a_refit_without_the_row():
    group, x, y = lines(4, rows=15)

    def fitted(weights):
        return LineSums.of(group, 6, x, y, weights).fit(1.0, 2.0, 0.5)

    whole, ones = fitted(np.ones(15)), np.ones(15)
    deleted = delete_each(y - whole.predict(group, x), whole.variance(group, x), ones > 0, 99 * ones, 99 * ones)
    refitted = [(y - fitted(1 - np.eye(15)[row]).predict(group, x))[row] for row in range(15)]
    assert deleted.residual == pytest.approx(refitted)


def test_group_medians_modes_and_ranks():
    random = np.random.default_rng(0)
    group, values = random.choice([0, 1, 2, 4], 500), random.normal(0, 30, 500)
    values[::7] = np.nan
    values[::11] = np.inf
    medians = [np.median(values[(group == one) & np.isfinite(values)]) if one != 3 else np.nan for one in range(5)]
    assert group_median(group, values, 5) == pytest.approx(medians, nan_ok=True)
    assert (Members(group, 5).ranks() == pd.Series(values).groupby(group).cumcount()).all()
    assert group_mode(np.array([0, 0, 0, 2]), np.array([5, 3, 5, 1]), 3).tolist() == [5, -1, 1]


def test_a_prior_from_the_parents_never_sees_its_own_group_and_has_honest_errors():
    random = np.random.default_rng(1)
    scanner, protocol = np.divmod(np.arange(600), 60)
    levels = random.normal(0, 0.3, 10)[scanner] + random.normal(0, 0.5, 60)[protocol] + random.normal(0, 0.1, 600)
    pooled = pool_levels(levels, np.full(600, 1e-4), [scanner, protocol], (0.04, 0.09, 0.06))
    assert np.std((levels - pooled.prior) / np.sqrt(pooled.prior_variance)) == pytest.approx(1, abs=0.12)


def test_the_spread_of_true_values_is_told_from_noise():
    random = np.random.default_rng(2)
    noisy = random.normal(0, 0.3, 4000) + random.normal(0, 0.4, 4000)
    assert excess_variance(noisy, np.full(4000, 0.16), 1.0) == pytest.approx(0.09, abs=0.015)


def test_groups_that_agree_pool_strongly_and_those_that_differ_do_not():
    random = np.random.default_rng(3)
    dof, parents = np.full((400, 1), 10.0), [np.zeros(400, int)]
    alike = random.chisquare(10, (400, 1))
    assert pool_variances(alike, dof, parents, 1).prior_dof.min() > 30
    assert pool_variances(alike * random.lognormal(0, 1.2, (400, 1)), dof, parents, 1).prior_dof.max() < 5


@pytest.mark.parametrize("dof", [5, 12, 200])
def test_normal_equivalents_are_as_rare_as_students_t(dof):
    t, dofs = np.array([-6, -2, 0, 1, 3.5]), np.full(5, float(dof))
    assert normal_equivalent(t, dofs) == pytest.approx(stats.norm.ppf(stats.t.cdf(t, dof)), abs=0.05)
    assert t_equivalent(normal_equivalent(t, dofs), dofs) == pytest.approx(t)


def test_only_a_heavy_tail_is_stretched():
    z = np.random.default_rng(4).normal(size=20_000)
    low, high = tail_stretches(np.where(z > 1, 1 + 1.6 * (z - 1), z), np.zeros(len(z), int), 1)[0]
    assert (low, high) == pytest.approx((1, 1.6), abs=0.08)


def test_a_step_is_found_where_it_happened():
    z, group = np.random.default_rng(5).normal(size=600), np.arange(600) % 2
    z[400::2] += 2
    rows, steps = best_splits(z, Members(group, 2), 20)
    assert abs(rows[0] - 400) <= 6
    assert steps[0] > 10 > 4 > steps[1]
    assert abs(likeliest_onset(z[::2]) - 200) <= 3
