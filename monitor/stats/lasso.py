"""Cross-validated LASSO, as in scikit-learn's `LassoCV`, on a sparse design with an intercept for each group."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from monitor.stats.groups import group_mean, group_sum

NEGLIGIBLE_VARIANCE = 1e-9  # a column with less is constant but for rounding


@dataclass(frozen=True)
class Design:
    x: sparse.csr_array
    group: np.ndarray
    groups: int

    @classmethod
    def with_intercept(cls, x: sparse.sparray | np.ndarray) -> "Design":
        return cls(sparse.csr_array(x, dtype=float), np.zeros(x.shape[0], np.intp), 1)

    @cached_property
    def transposed(self) -> sparse.csr_array:
        return self.x.T.tocsr()

    @cached_property
    def _indicators(self) -> sparse.csr_array:
        return sparse.eye_array(self.groups, format="csr")[self.group]

    def rows(self, chosen: np.ndarray) -> "Design":
        return Design(self.x[chosen], self.group[chosen], self.groups)

    def columns(self, chosen: np.ndarray) -> "Design":
        return Design(self.x[:, chosen], self.group, self.groups)

    def centred(self, values: np.ndarray) -> np.ndarray:
        return values - group_mean(self.group, values, self.groups)[self.group]

    def means(self) -> sparse.csr_array:
        """The mean row of each group."""
        counts = np.maximum(group_sum(self.group, None, self.groups), 1)
        return _scaled(self.transposed @ self._indicators, 1 / counts).T

    def gram(self, weights: np.ndarray | None = None) -> np.ndarray:
        """XᵀWX, with each group's weighted mean taken out of its rows."""
        weighted = self.transposed if weights is None else _scaled(self.transposed, weights)
        sums = weighted @ self._indicators
        means = _scaled(sums, 1 / np.maximum(group_sum(self.group, weights, self.groups), 1e-300))
        return (weighted @ self.x).toarray() - (means @ sums.T).toarray()

    def standardised(self) -> tuple["Design", np.ndarray]:
        """Columns with unit variance within groups, and their divisors. A constant column becomes zero."""
        squares = np.asarray(self.x.power(2).sum(axis=0))
        within = squares - self.means().power(2).T @ group_sum(self.group, None, self.groups)
        scale = np.where(within > 1e-10 * squares, np.sqrt(np.abs(within) / len(self.group)), np.inf)
        return Design(_scaled(self.x, 1 / scale), self.group, self.groups), scale


def _scaled(x: sparse.csr_array, by_column: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((x.data * by_column[x.indices], x.indices, x.indptr), shape=x.shape)


@dataclass(frozen=True)
class LassoFit:
    design: Design
    y: np.ndarray
    alphas: np.ndarray  # falling
    errors: np.ndarray  # the mean squared error on held-out rows, at each alpha

    @property
    def alpha(self) -> float:
        return float(self.alphas[self.errors.argmin()])

    @cached_property
    def coefficients(self) -> np.ndarray:
        """At the best alpha, started from zero as LassoCV's final fit is."""
        return _path(self.design, self.y, np.array([self.alpha]))[:, 0]

    @cached_property
    def path(self) -> np.ndarray:
        """Predictors × alphas."""
        return _path(self.design, self.y, self.alphas)


def consecutive_folds(rows: int, folds: int = 5) -> np.ndarray:
    return np.repeat(np.arange(folds), [rows // folds + (fold < rows % folds) for fold in range(folds)])


def lasso_cv(design: Design, y: np.ndarray, fold: np.ndarray, steps: int = 100) -> LassoFit:
    """Minimise ‖y − Xβ‖²/2n + α‖β‖₁, with the α that best predicts each fold from the others."""
    largest = max(float(np.abs(design.transposed @ design.centred(y)).max()) / len(y), 1e-12)
    alphas = np.geomspace(largest, largest * 1e-3, steps)
    errors = np.mean([_held_out_errors(design, y, fold == number, alphas) for number in np.unique(fold)], axis=0)
    return LassoFit(design, y, alphas, errors)


def _held_out_errors(design: Design, y: np.ndarray, held_out: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    train, test = design.rows(~held_out), design.rows(held_out)
    path = _path(train, y[~held_out], alphas)
    intercepts = group_mean(train.group, y[~held_out], train.groups)[:, None] - train.means() @ path
    residuals = test.x @ path + intercepts[test.group] - y[held_out, None]
    residuals = residuals[np.isfinite(residuals[:, 0])]  # a group that is all in this fold cannot be predicted
    return np.einsum("ij,ij->j", residuals, residuals) / max(len(residuals), 1)


def _path(design: Design, y: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    # scikit-learn is slow to import, and scoring does without it.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lasso_path

    gram = design.gram()
    varies = gram.diagonal() > NEGLIGIBLE_VARIANCE * len(y)
    gram *= np.outer(varies, varies)
    centred = design.centred(y)
    xy = varies * (design.transposed @ centred)
    x = np.broadcast_to(0.0, design.x.shape)  # with XᵀX and Xᵀy given, only its shape is read
    # Collinear columns converge slowly at the smallest α, but only the choice of columns is kept.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return lasso_path(x, centred, alphas=alphas, precompute=gram, Xy=xy, check_input=False)[1]
