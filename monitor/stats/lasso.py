"""Cross-validated LASSO, as in scikit-learn's `LassoCV`, but with a free intercept for each group of rows."""

import warnings
from dataclasses import dataclass

import numpy as np

from monitor.stats.design import Design
from monitor.stats.groups import group_mean

NEGLIGIBLE_VARIANCE = 1e-9  # a column with less is constant but for rounding


@dataclass(frozen=True)
class LassoFit:
    alphas: np.ndarray  # falling
    errors: np.ndarray  # the mean squared error on held-out rows, at each alpha
    path: np.ndarray  # predictors × alphas, fitted on all rows
    coefficients: np.ndarray  # at the best alpha

    @property
    def alpha(self) -> float:
        return float(self.alphas[self.errors.argmin()])


def consecutive_folds(rows: int, folds: int = 5) -> np.ndarray:
    return np.repeat(np.arange(folds), [rows // folds + (fold < rows % folds) for fold in range(folds)])


def lasso_cv(design: Design, y: np.ndarray, fold: np.ndarray, steps: int = 100) -> LassoFit:
    """Minimise ‖y − Xβ‖²/2n + α‖β‖₁, with the α that best predicts each fold from the others."""
    largest = max(float(np.abs(design.x.T @ design.centred(y)).max()) / len(y), 1e-12)
    alphas = np.geomspace(largest, largest * 1e-3, steps)
    errors = np.mean([_held_out_errors(design, y, fold == number, alphas) for number in np.unique(fold)], axis=0)
    gram = design.gram()
    best = _path(design, gram, y, alphas[[errors.argmin()]])[:, 0]  # from zero, where LassoCV starts its final fit
    return LassoFit(alphas, errors, _path(design, gram, y, alphas), best)


def _held_out_errors(design: Design, y: np.ndarray, held_out: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    train, test = design.rows(~held_out), design.rows(held_out)
    path = _path(train, train.gram(), y[~held_out], alphas)
    intercepts = group_mean(train.group, y[~held_out], train.groups)[:, None] - train.means() @ path
    residuals = test.x @ path + intercepts[test.group] - y[held_out, None]
    residuals = residuals[np.isfinite(residuals[:, 0])]  # a group that is all in this fold cannot be predicted
    return np.einsum("ij,ij->j", residuals, residuals) / max(len(residuals), 1)


def _path(design: Design, gram: np.ndarray, y: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    # scikit-learn is slow to import, and scoring does without it.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lasso_path

    varies = gram.diagonal() > NEGLIGIBLE_VARIANCE * len(y)
    gram = gram * np.outer(varies, varies)
    centred = design.centred(y)
    xy = varies * (design.x.T @ centred)
    x = np.broadcast_to(0.0, design.x.shape)  # with XᵀX and Xᵀy given, only its shape is read
    # Collinear columns converge slowly at the smallest α, but only the choice of columns is kept.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return lasso_path(x, centred, alphas=alphas, precompute=gram, Xy=xy, check_input=False)[1]
