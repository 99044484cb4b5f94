"""Kernel ridge regression by random Fourier features, and spectral regression."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from monitor.stats.robust import huber_weights

WAVES = 1024  # more approximate the kernel better, and take longer
WAVE_VARIANCE = 0.5  # of the Gaussian kernel, against about 1 for the linear one
RIDGE = 0.02  # the noise's variance, on the same scale
LEVELS = 32  # the response is rounded to these, which keeps the eigenproblem small
DIMENSIONS = 3  # of the embedding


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
    centre = x.mean(axis=0)
    signs = np.random.default_rng(0).random((x.shape[1], WAVES)) < 0.5
    design = _expand(x - centre, signs)
    gram = (design @ design.T).astype(float)
    coefficients, intercepts = [], []
    for fold in range(fold_count):
        rows = folds != fold
        intercepts.append(y[rows].mean() if rows.any() else y.mean())
        kernel = gram[np.ix_(rows, rows)]
        target = y[rows] - intercepts[-1]
        weights = np.ones(len(target))
        for _ in range(3):
            dual = np.linalg.solve(kernel + np.diag(RIDGE / weights), target)
            weights = huber_weights(target - kernel @ dual, knee)
        coefficients.append(dual @ design[rows])
    return KernelRidge(centre, signs, np.array(coefficients, np.float32), np.array(intercepts))


def _expand(x: np.ndarray, signs: np.ndarray) -> np.ndarray:
    x = (x / x.shape[1] ** 0.5).astype(np.float32)
    phases = x @ (signs * np.float32(2) - 1)
    height = (WAVE_VARIANCE / signs.shape[1]) ** 0.5
    return np.hstack([x, height * np.cos(phases), height * np.sin(phases)])


def graph_embedding(y: np.ndarray) -> np.ndarray:
    """The leading non-constant solutions of Wv = λDv, where W joins samples of similar `y`; one row a sample.

    Samples at one level of `y` share their neighbours, so the problem is solved exactly on the levels.
    """
    span = float(np.ptp(y)) or 1.0
    rounded = np.round((y - y.min()) / span * (LEVELS - 1))
    levels, level_of, counts = np.unique(rounded, return_inverse=True, return_counts=True)
    width = max(float(rounded.std()), 1.0)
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
