"""Empirical Bayes: levels and lines of small groups, shrunk toward what their parents say."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitor.stats.groups import group_sum
from monitor.stats.robust import huber_weights

KNEE = 2.5  # in σ: a group further from its parents' level pulls no harder on them


@dataclass(frozen=True)
class Factor:
    """One kind of parent, such as scanners: an effect for each, and what to assume of one never seen."""

    effects: np.ndarray
    variances: np.ndarray
    unseen_variance: float


@dataclass(frozen=True)
class Pooled:
    centre: float
    factors: tuple[Factor, ...]
    own_variance: float  # of a group about the sum of its parents
    prior: np.ndarray  # each group's level as the other groups predict it
    prior_variance: np.ndarray


def excess_variance(deviations: np.ndarray, variances: np.ndarray, guess: float) -> float:
    """The spread of true values behind noisy ones. The guess counts as one more, exact, observation."""
    squares = np.append(deviations**2, guess)
    variances = np.append(variances, 0)
    excess = guess
    for _ in range(12):
        total = variances + excess
        weights = total**-2
        excess = max(float(weights @ (np.minimum(squares, 16 * total) - variances) / weights.sum()), guess / 400)
    return excess


def pool_levels(
    levels: np.ndarray, variances: np.ndarray, parents: Sequence[np.ndarray], guesses: Sequence[float]
) -> Pooled:
    """Fit levels as a sum of crossed random effects. `guesses` are each factor's variance, and then a group's own."""
    *spreads, own = guesses
    centre = float(np.median(levels))
    effects = [np.zeros(codes.max() + 1) for codes in parents]
    residual = levels - centre
    for _ in range(15):
        total = variances + own
        weights = huber_weights(residual, KNEE * np.sqrt(total)) / total
        factors = []
        prior = np.full(len(levels), centre)
        prior_variance = np.zeros(len(levels))
        for index, codes in enumerate(parents):
            size = len(effects[index])
            residual += effects[index][codes]
            sums = group_sum(codes, weights * residual, size)
            precision = group_sum(codes, weights, size) + 1 / spreads[index]
            others = precision[codes] - weights
            prior += (sums[codes] - weights * residual) / others
            prior_variance += 1 / others
            effects[index] = sums / precision
            residual -= effects[index][codes]
            spreads[index] = float((effects[index] ** 2 + 1 / precision).sum() + 2 * guesses[index]) / (size + 2)
            factors.append(Factor(effects[index], 1 / precision, spreads[index]))
        own = excess_variance(levels - prior, variances + prior_variance, guesses[-1])
        own = max(own, guesses[-1] / len(levels), float(np.median(residual**2 - variances)))
    return Pooled(centre, tuple(factors), own, prior, prior_variance + own)


@dataclass(frozen=True)
class Lines:
    """Posterior means and covariances, one entry per group."""

    level: np.ndarray
    slope: np.ndarray
    level_variance: np.ndarray
    covariance: np.ndarray
    slope_variance: np.ndarray

    def predict(self, group: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self.level[group] + self.slope[group] * x

    def variance(self, group: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Of the line itself. Times a fitted row's weight, this is the row's leverage."""
        return self.level_variance[group] + x * (2 * self.covariance[group] + x * self.slope_variance[group])


@dataclass(frozen=True)
class LineSums:
    weight: np.ndarray
    x: np.ndarray
    xx: np.ndarray
    y: np.ndarray
    xy: np.ndarray

    @classmethod
    def of(cls, group: np.ndarray, groups: int, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> "LineSums":
        weighted_x = weights * x
        terms = (weights, weighted_x, weighted_x * x, weights * y, weighted_x * y)
        return cls(*(group_sum(group, term, groups) for term in terms))

    def fit(
        self, level: np.ndarray | float, level_variance: np.ndarray | float, slope_variance: np.ndarray | float
    ) -> Lines:
        """The priors are normal, and the slope's is centred on zero. Infinite variances give least squares."""
        weight = self.weight + 1 / level_variance
        xx = self.xx + 1 / slope_variance
        y = self.y + level / level_variance
        determinant = weight * xx - self.x**2
        return Lines(
            (xx * y - self.x * self.xy) / determinant,
            (weight * self.xy - self.x * y) / determinant,
            xx / determinant,
            -self.x / determinant,
            weight / determinant,
        )


@dataclass(frozen=True)
class Deleted:
    """Each row against the fit that leaves it out."""

    residual: np.ndarray
    sd: np.ndarray  # of that residual: the scatter and the line's own uncertainty together
    dof: np.ndarray

    @property
    def studentized(self) -> np.ndarray:
        return self.residual / self.sd


def delete_each(
    residual: np.ndarray,
    relative_variance: np.ndarray,
    fitted: np.ndarray,
    squares: np.ndarray,
    dof: np.ndarray,
    least_sd: float = 0.0,
) -> Deleted:
    """`relative_variance` is the line's variance over the row's own; `squares` and `dof` estimate the latter.

    Rows that were not `fitted` have nothing to delete.
    """
    free = np.maximum(1 - fitted * relative_variance, 1e-9)
    dof = np.maximum(dof - fitted, 1)
    variance = np.maximum((squares - fitted * residual**2 / free) / dof, least_sd**2)
    return Deleted(residual / free, np.sqrt(variance * (1 + relative_variance / free)), dof)
