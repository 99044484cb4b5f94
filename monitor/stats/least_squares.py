"""Least squares with an intercept, each row's influence (Belsley, Kuh and Welsch), and stepwise selection."""

from dataclasses import dataclass

import numpy as np
from scipy import special

TOLERANCE = 1e-6  # a column with less of its variance unexplained by the chosen ones adds nothing
P_ENTER, P_REMOVE = 0.05, 0.10  # the usual pair; the other way round, the search could cycle


@dataclass(frozen=True)
class LinearFit:
    centre: np.ndarray  # the predictors' means
    whitening: np.ndarray  # takes centred predictors to orthonormal columns
    slopes: np.ndarray
    mean: float
    sigma: float
    rows: int

    @property
    def parameters(self) -> int:
        return self.whitening.shape[1] + 1

    @property
    def dof(self) -> int:
        return self.rows - self.parameters

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.mean + (x - self.centre) @ self.slopes

    def hat(self, x: np.ndarray) -> np.ndarray:
        """x(XᵀX)⁻¹xᵀ: the leverage of a fitted row. For a new row it is unbounded."""
        return 1 / self.rows + np.square((x - self.centre) @ self.whitening).sum(axis=-1)

    def prediction_sd(self, x: np.ndarray) -> np.ndarray:
        """A new row's residual over this is its externally studentized residual, were it added to the fit."""
        return self.sigma * np.sqrt(1 + self.hat(x))


@dataclass(frozen=True)
class Influence:
    leverage: np.ndarray
    studentized: np.ndarray  # externally: each row against the fit that leaves it out
    cooks_distance: np.ndarray


def fit_linear(x: np.ndarray, y: np.ndarray) -> LinearFit:
    """Constant and collinear columns cost no degree of freedom, and `x` may have no columns."""
    centre = x.mean(axis=0)
    scale = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    basis, singular, axes = np.linalg.svd((x - centre) / scale, full_matrices=False)
    kept = singular > 1e-8 * singular.max(initial=0)
    whitening = axes[kept].T / singular[kept] / scale[:, None]
    slopes = whitening @ (basis[:, kept].T @ (y - y.mean()))
    residuals = y - y.mean() - (x - centre) @ slopes
    sigma = np.sqrt(residuals @ residuals / max(len(y) - kept.sum() - 1, 1))
    return LinearFit(centre, whitening, slopes, float(y.mean()), float(sigma), len(y))


def influence(x: np.ndarray, y: np.ndarray) -> Influence:
    """A row with a leverage of 1 fits itself exactly; its residual and distance come out as 0."""
    fit = fit_linear(x, y)
    leverage = np.minimum(fit.hat(x), 1)
    free = np.where(leverage < 1 - 1e-9, 1 - leverage, np.inf)
    residuals = y - fit.predict(x)
    deleted_variance = (residuals @ residuals - residuals**2 / free) / max(fit.dof - 1, 1)
    floor = (1e-12 * max(float(np.abs(y).max()), 1)) ** 2
    studentized = residuals / np.sqrt(np.maximum(deleted_variance, floor) * free)
    cooks_distance = residuals**2 * leverage / (fit.parameters * max(fit.sigma**2, floor) * free**2)
    return Influence(leverage, studentized, cooks_distance)


def stepwise(x: np.ndarray, y: np.ndarray, *, at_most: int | None = None) -> np.ndarray:
    """The chosen columns, ascending. The best joins while its p is below P_ENTER; the worst leaves above P_REMOVE."""
    rows, columns = x.shape
    table = np.column_stack([x, y])
    table = (table - table.mean(axis=0)) / np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), np.inf)
    swept = table.T @ table / rows
    chosen = np.zeros(columns, bool)
    limit = min(columns, columns if at_most is None else at_most, rows - 3)
    while True:
        pivots = np.abs(swept.diagonal()[:-1])
        unexplained = max(swept[-1, -1], 0)
        change = swept[-1, :-1] ** 2 / np.where(pivots > TOLERANCE, pivots, np.inf)
        dof = rows - int(chosen.sum()) - 1
        if chosen.any():
            worst = int(np.where(chosen, change, np.inf).argmin())
            if _p_value(change[worst], unexplained, dof) > P_REMOVE:
                _sweep(swept, worst)
                chosen[worst] = False
                continue
        if chosen.sum() >= limit or unexplained < TOLERANCE**2:
            break
        best = int(np.where(chosen, -1, change).argmax())
        if _p_value(change[best], max(unexplained - change[best], 0), dof - 1) >= P_ENTER:
            break
        _sweep(swept, best)
        chosen[best] = True
    return np.flatnonzero(chosen)


def _p_value(change: float, unexplained: float, dof: int) -> float:
    return float(special.fdtrc(1, dof, change * dof / max(unexplained, TOLERANCE**2)))


def _sweep(table: np.ndarray, column: int) -> None:
    """The sweep operator, its own inverse: it moves one column into the regression, or back out."""
    pivot = table[column, column]
    row = table[column] / pivot
    entries = table[:, column].copy()
    table -= np.outer(entries, row)
    table[column] = row
    table[:, column] = -entries / pivot
    table[column, column] = 1 / pivot
