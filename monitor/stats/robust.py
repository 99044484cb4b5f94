"""Huber's weights, and Chen and Paschalidis's Wasserstein regression: minimise mean |y − Xβ| + ε‖(−β, 1)‖₂.

Intercepts are not penalised. The solver is a primal-dual interior-point method with Mehrotra's corrector.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import linalg

from monitor.stats.groups import group_median, group_sum

if TYPE_CHECKING:  # Huber's weights do without Numba
    from monitor.stats.lasso import Design

EPSILONS = (0.003, 0.03, 0.3)  # from nearly least absolute deviations to strong shrinkage
CHOICE_ROWS = 9000  # keeps the nine trial fits quick
MAX_STEPS = 80
SD_PER_MAD = 1.4826  # of a normal distribution: 1 / Φ⁻¹(3/4)


def huber_weights(residuals: np.ndarray, knee: np.ndarray | float) -> np.ndarray:
    """For iteratively reweighted least squares: with these, a residual beyond the knee counts linearly."""
    return knee / np.maximum(abs(residuals), knee)


@dataclass(frozen=True)
class RobustFit:
    coefficients: np.ndarray
    intercepts: np.ndarray  # NaN for a group without rows
    epsilon: float

    def predict(self, design: "Design") -> np.ndarray:
        return design.x @ self.coefficients + self.intercepts[design.group]


def wasserstein_cv(design: "Design", y: np.ndarray, start: np.ndarray, tolerance: float = 1e-6) -> RobustFit:
    """Choose ε by three-fold cross-validation, then fit all rows.

    A large table is thinned for the choice. The best penalty on the summed loss does not depend on the number of
    rows, so ε is scaled down to match.
    """
    sample = np.random.default_rng(0).permutation(len(y))[:CHOICE_ROWS]
    errors = np.zeros(len(EPSILONS))
    for held_out in np.array_split(np.arange(len(sample)), 3):
        kept = np.sort(np.delete(sample, held_out))
        tested = sample[held_out]
        train, test = design.rows(kept), design.rows(tested)
        for index, epsilon in enumerate(EPSILONS):
            fit = wasserstein(train, y[kept], epsilon, tolerance=1e-2)
            errors[index] += np.nansum(np.abs(y[tested] - fit.predict(test)))
    return wasserstein(design, y, EPSILONS[errors.argmin()] * len(sample) / len(y), start, tolerance)


def wasserstein(
    design: "Design", y: np.ndarray, epsilon: float, start: np.ndarray | None = None, tolerance: float = 1e-8
) -> RobustFit:
    """Stops when the duality gap is below `tolerance` times the mean absolute residual."""
    beta = np.zeros(design.x.shape[1]) if start is None else start.astype(float)
    residual = y - design.x @ beta
    residual -= group_median(design.group, residual, design.groups)[design.group]
    spread = max(float(np.abs(residual).mean()), 1e-9)
    point = _Point(np.maximum(residual, 0) + spread / 2, np.maximum(-residual, 0) + spread / 2, np.zeros(len(y)))
    for _ in range(MAX_STEPS):
        newton = _Newton(design, point, residual, beta, epsilon * len(y))
        gap = point.gap()
        trial = newton.step(0.0, 0.0)[2]
        target = gap / 2 * (point.moved(trial, point.reach(trial)).gap() / gap) ** 3
        beta_step, fit_step, step = newton.step(target + trial.above * trial.sign, target - trial.below * trial.sign)
        length = 0.995 * point.reach(step)
        point = point.moved(step, length)
        beta += length * beta_step
        residual -= length * fit_step
        allowed = tolerance * max(float(np.abs(residual).mean()), 1e-4 * spread)
        if point.gap() < allowed and np.abs(fit_step).mean() * length < np.sqrt(tolerance) * spread:
            break
    return RobustFit(beta, group_median(design.group, y - design.x @ beta, design.groups), epsilon)


class _Point(NamedTuple):
    """Each residual is `above` − `below`, both positive. `sign` is its dual variable, between −1 and 1."""

    above: np.ndarray
    below: np.ndarray
    sign: np.ndarray

    def gap(self) -> float:
        return float(self.above @ (1 - self.sign) + self.below @ (1 + self.sign)) / len(self.sign)

    def moved(self, step: "_Point", length: float) -> "_Point":
        return _Point(*(now + length * change for now, change in zip(self, step, strict=True)))

    def reach(self, step: "_Point") -> float:
        """The share of a step that keeps every variable within its bounds."""
        shrinking = min((step.above / self.above).min(), (step.below / self.below).min())
        turning = max((step.sign / (1 - self.sign)).max(), -(step.sign / (1 + self.sign)).min())
        return 1 / max(1, -shrinking, turning)


class _Newton:
    """The optimality conditions, linearised at a point and reduced to weighted least squares."""

    def __init__(self, design: "Design", point: _Point, residual: np.ndarray, beta: np.ndarray, penalty: float) -> None:
        self.design, self.point, self.residual = design, point, residual
        self.room_above, self.room_below = 1 - point.sign, 1 + point.sign
        self.weights = 1 / (point.above / self.room_above + point.below / self.room_below)
        self.totals = np.maximum(group_sum(design.group, self.weights, design.groups), 1e-300)
        norm = np.hypot(1, np.linalg.norm(beta))
        self.gradient = penalty * beta / norm
        curvature = design.gram(self.weights)
        curvature -= np.outer(self.gradient, beta / norm**2)
        curvature[np.diag_indices_from(curvature)] += penalty / norm + 1e-12 * self.weights.sum()
        self.factor = linalg.cho_factor(curvature.T, overwrite_a=True, check_finite=False)

    def step(
        self, target_above: np.ndarray | float, target_below: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray, _Point]:
        """The steps in β, in the fitted values and in the point."""
        design, point, weights = self.design, self.point, self.weights
        above, below = target_above / self.room_above, target_below / self.room_below
        working = self.residual - above + below
        pull = point.sign + weights * working
        level = self._per_weight(pull)
        beta = linalg.cho_solve(self.factor, design.x.T @ (pull - weights * level) - self.gradient, check_finite=False)
        fitted = design.x @ beta
        fitted += level - self._per_weight(weights * fitted)
        sign = weights * (working - fitted)
        above = above + point.above * (sign / self.room_above - 1)
        below = below - point.below * (sign / self.room_below + 1)
        return beta, fitted, _Point(above, below, sign)

    def _per_weight(self, values: np.ndarray) -> np.ndarray:
        return (group_sum(self.design.group, values, self.design.groups) / self.totals)[self.design.group]
