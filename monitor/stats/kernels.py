"""Kernel and spectral regression."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

WAVES = 1024
WAVE_VARIANCE = 0.5  # of the Gaussian kernel, against about 1 for the linear one
RIDGE = 0.02


@dataclass(frozen=True)
class KernelRidge:
    """One fit for each fold, made without that fold."""

    centre: np.ndarray
    signs: np.ndarray  # the directions of the waves
    coefficients: np.ndarray  # by fold
    intercepts: np.ndarray

    def predict(self, x: np.ndarray) -> np.ndarray:
        """A column for each fold."""
        return _expand(x - self.centre, self.signs) @ self.coefficients.T + self.intercepts


def fit_kernel_ridge(x: np.ndarray, y: np.ndarray, folds: np.ndarray, fold_count: int, knee: float) -> KernelRidge:
    """Errors beyond `knee` count linearly. The columns of `x` should vary by about 1."""
    centre, signs = x.mean(axis=0), np.random.default_rng(0).random((x.shape[1], WAVES)) < 0.5
    design = _expand(x - centre, signs)
    gram = (design @ design.T).astype(float)
    coefficients, intercepts = [], []
    for fold in range(fold_count):
        rows = folds != fold
        intercepts.append(y[rows].mean() if rows.any() else y.mean())
        kernel, target, weights = gram[np.ix_(rows, rows)], y[rows] - intercepts[-1], np.ones(rows.sum())
        for _ in range(3):
            dual = np.linalg.solve(kernel + np.diag(RIDGE / weights), target)
            weights = knee / np.maximum(abs(target - kernel @ dual), knee)
        coefficients.append(dual @ design[rows])
    return KernelRidge(centre, signs, np.array(coefficients, np.float32), np.array(intercepts))


def _expand(x: np.ndarray, signs: np.ndarray) -> np.ndarray:
    x = (x / x.shape[1] ** 0.5).astype(np.float32)
    phases, height = x @ (signs * np.float32(2) - 1), (WAVE_VARIANCE / signs.shape[1]) ** 0.5
    return np.hstack([x, height * np.cos(phases), height * np.sin(phases)])


LEVELS = 32
DIMENSIONS = 3


def graph_embedding(y: np.ndarray) -> np.ndarray:
    """The leading non-constant solutions of Wv = λDv, where W joins samples of similar `y`; one row a sample.

    Samples at one level of `y` share their neighbours, so the problem is solved exactly on the levels.
    """
    span = float(np.ptp(y)) or 1.0
    levels, level_of, counts = np.unique(
        np.round((y - y.min()) / span * (LEVELS - 1)), return_inverse=True, return_counts=True
    )
    width = max(float(np.std(levels[level_of])), 1.0)
    weights = np.exp(-0.5 * ((levels[:, None] - levels) / (2 * width)) ** 2) * np.outer(counts, counts)
    vectors = linalg.eigh(weights, np.diag(weights.sum(axis=1)))[1]
    return vectors[:, ::-1][level_of, 1 : DIMENSIONS + 1]


def spectral_regression(x: np.ndarray, y: np.ndarray, alpha: float) -> tuple[np.ndarray, float]:
    """Slopes and intercept: the ridge projection into the embedding and the line from there to `y`, multiplied out."""
    centred = x - x.mean(axis=0)
    gram = centred.T @ centred + alpha * len(y) * np.eye(x.shape[1])
    projection = np.linalg.solve(gram, centred.T @ graph_embedding(y))
    slopes = projection @ np.linalg.lstsq(centred @ projection, y - y.mean())[0]
    return slopes, float(y.mean() - x.mean(axis=0) @ slopes)
