"""The difference between two groups at equal covariates, with an interval that outliers do not upset."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from monitor.stats.groups import group_mean, group_sum
from monitor.stats.robust import SD_PER_MAD, huber_weights

HUBER_KNEE = 1.345  # in σ: 95% as efficient as least squares on normal data
LEAST_PER_SIDE = 8  # clusters; a sandwich error needs several
CLUSTERS_PER_COVARIATE = 8  # against overfitting
MAX_STEPS = 50


@dataclass(frozen=True)
class Contrast:
    """The second group less the first, with its 95% interval."""

    estimate: float
    low: float
    high: float
    first: int  # the clusters that were compared
    second: int


def _independent(x: np.ndarray, most: int) -> np.ndarray:
    """The first columns that those before them do not already span."""
    basis = np.empty((len(x), 0))
    kept: list[int] = []
    for index, column in enumerate(x.T):
        rest = column - basis @ (basis.T @ column)
        if len(kept) < most and np.linalg.norm(rest) > 1e-6 * (np.linalg.norm(column) + 1):
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
            kept.append(index)
    return x[:, kept]


def _renumbered(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_inverse=True)[1]


def _within(values: np.ndarray, stratum: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    means = [group_mean(stratum, column, stratum.max() + 1, weights) for column in values.T]
    return values - np.column_stack(means)[stratum]


def contrast(
    y: np.ndarray, second: np.ndarray, covariates: np.ndarray, stratum: np.ndarray, cluster: np.ndarray, least_sd: float
) -> Contrast | None:
    """Huber regression on the group and the covariates, most important first, with a level for each stratum.

    Only strata with both groups count. The errors are a sandwich estimate, so spreads may differ and the rows of a
    cluster may err together. None when either group has fewer than LEAST_PER_SIDE clusters.
    """
    stratum = _renumbered(stratum)
    share = group_mean(stratum, second.astype(float), stratum.max(initial=0) + 1)[stratum]
    shared = (share > 0) & (share < 1)
    second = second[shared]
    stratum, cluster = _renumbered(stratum[shared]), _renumbered(cluster[shared])
    sides = [len(np.unique(cluster[second == side])) for side in (False, True)]
    if min(sides) < LEAST_PER_SIDE:
        return None
    x = _within(np.column_stack([second, covariates[shared]]).astype(float), stratum)
    table = np.column_stack([y[shared], _independent(x, 1 + sum(sides) // CLUSTERS_PER_COVARIATE)])
    parameters = table.shape[1] + stratum.max()
    if parameters > 0.6 * len(table):
        return None
    weights = np.ones(len(table))
    for _ in range(MAX_STEPS):
        centred = _within(table, stratum, weights)
        x = centred[:, 1:]
        slopes = np.linalg.solve(x.T @ (weights[:, None] * x), x.T @ (weights * centred[:, 0]))
        residual = centred[:, 0] - x @ slopes
        spreads = [SD_PER_MAD * np.median(abs(residual[second == side])) for side in (False, True)]
        knee = HUBER_KNEE * np.maximum(spreads, least_sd)[second.astype(int)]
        previous, weights = weights, huber_weights(residual, knee)
        if abs(weights - previous).max() < 1e-4:
            break
    # Each row's influence on the estimate, enlarged for its leverage as in the jackknife (HC3).
    inverse = np.linalg.inv(x.T @ x)
    leverage = ((x @ inverse) * x).sum(axis=1) + 1 / np.bincount(stratum)[stratum]
    inside = abs(residual) <= knee
    direction = x @ inverse[0]
    slope = max((inside * direction * x[:, 0]).sum(), 0.25)
    influence = direction * weights * residual / np.maximum(1 - leverage, 0.2) / slope
    error = np.linalg.norm(group_sum(cluster, influence, cluster.max() + 1))
    # Satterthwaite's degrees of freedom: few, when a few clusters decide the estimate.
    variance = group_sum(cluster, direction**2, cluster.max() + 1)
    dof = max(variance.sum() ** 2 / (variance**2).sum() - 1, 2)
    margin = float(stdtrit(dof, 0.975) * error)
    estimate = float(slopes[0])
    return Contrast(estimate, estimate - margin, estimate + margin, *sides)
