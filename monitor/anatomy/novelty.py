"""How well a model of some fractions accounts for another. Everything comes from the fields' inner products."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from monitor.stats.pca import gram_modes

EXPLAINED = 0.99  # the share of the variance that the kept modes hold
FALSE_FLAG_RATE = 0.003  # as for 3σ; for each of the two scores, per fraction
GROSS_RATE = 1e-4  # so rare that sound fractions stay in the limit


@dataclass(frozen=True)
class Projection:
    coefficients: np.ndarray
    variances: np.ndarray
    weights: np.ndarray
    square: float  # of the field's distance from the model's mean

    def t2(self, modes: int) -> float:
        return float(np.sum(self.coefficients[:modes] ** 2 / self.variances[:modes]))

    def unexplained(self, modes: int) -> float:
        return max(0.0, self.square - float(np.sum(self.coefficients[:modes] ** 2)))


@dataclass(frozen=True)
class Score:
    value: float
    limit: float
    p: float


def project(gram: np.ndarray, training: np.ndarray, held_out: int) -> Projection:
    within = gram[np.ix_(training, training)]
    means = within.mean(axis=0)
    cross = gram[training, held_out]
    centred = within - means - means[:, None] + means.mean()
    variances, weights = gram_modes(centred)
    # Centring leaves rounding error where the fields are alike, which is no mode.
    real = variances > 1e-10 * np.abs(within).max()
    weights = weights[real] - weights[real].mean(axis=1, keepdims=True)
    square = gram[held_out, held_out] - 2 * cross.mean() + means.mean()
    return Projection(weights @ (cross - means), variances[real], weights, max(0.0, float(square)))


def leave_one_out(gram: np.ndarray, count: int) -> list[Projection]:
    return [project(gram, np.delete(np.arange(count), left_out), left_out) for left_out in range(count)]


def reconstruction_errors(gram: np.ndarray, variances: np.ndarray, voxels: int) -> tuple[list[float], list[float]]:
    """The root mean square error on training and on held-out fractions, with 0, 1, 2... modes."""
    count = len(gram)
    projections = leave_one_out(gram, count)
    kept = range(len(variances) + 1)
    trained = np.array([variances[modes:].sum() for modes in kept]) * (count - 1) / count
    held_out = np.mean([[each.unexplained(modes) for modes in kept] for each in projections], axis=0)
    return np.sqrt(trained / voxels).tolist(), np.sqrt(held_out / voxels).tolist()


def score_novelty(gram: np.ndarray, index: int) -> tuple[Score, Score, np.ndarray]:
    """A fraction's T² and unexplained sum of squares, and the motion that the modes can make, as weights on the fields.

    The model is of the fractions before it, with limits from leaving each of those out in turn.
    """
    new = project(gram, np.arange(index), index)
    needed = int(np.searchsorted(np.cumsum(new.variances), EXPLAINED * new.variances.sum())) + 1
    modes = min(needed, (index - 1) // 2)
    earlier = leave_one_out(gram, index)
    t2 = _against(new.t2(modes), [each.t2(modes) for each in earlier], max_dof=modes)
    unexplained = _against(new.unexplained(modes), [each.unexplained(modes) for each in earlier], max_dof=index)
    return t2, unexplained, new.coefficients[:modes] @ new.weights[:modes]


def _against(value: float, squares: list[float], max_dof: int) -> Score:
    """A few gross fractions are left out of the limit, or each would hide the next."""
    ordered = sorted(squares)
    for kept in range(len(ordered) - len(ordered) // 5, len(ordered)):
        if _tail(ordered[kept], ordered[:kept], max_dof).p < GROSS_RATE:
            return _tail(value, ordered[:kept], max_dof)
    return _tail(value, ordered, max_dof)


def _tail(value: float, squares: list[float], max_dof: int) -> Score:
    """A scaled χ² with the mean and variance of `squares`, widened to an F because there are so few of them."""
    mean = max(float(np.mean(squares)), 1e-12)
    variance = max(float(np.var(squares, ddof=1)), 1e-24)
    dof = np.clip(2 * mean**2 / variance, 1, max_dof)
    dofs = dof, min(dof, 2) * (len(squares) - 1)
    limit = mean * special.fdtri(*dofs, 1 - FALSE_FLAG_RATE)
    return Score(value, float(limit), float(special.fdtrc(*dofs, value / mean)))
