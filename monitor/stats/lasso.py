"""Cross-validated LASSO, as in scikit-learn's `LassoCV`, on a sparse design with an intercept for each group."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np
from scipy import sparse

from monitor.stats.groups import Members, group_mean, group_sum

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
    def _members(self) -> Members:
        return Members(self.group, self.groups)

    def rows(self, chosen: np.ndarray) -> "Design":
        return Design(self.x[chosen], self.group[chosen], self.groups)

    def columns(self, chosen: np.ndarray) -> "Design":
        return Design(self.x[:, chosen], self.group, self.groups)

    def centred(self, values: np.ndarray) -> np.ndarray:
        return values - group_mean(self.group, values, self.groups)[self.group]

    def means(self) -> sparse.csr_array:
        """The mean row of each group."""
        rows = len(self.group)
        share = 1 / group_sum(self.group, None, self.groups)[self.group]
        return sparse.csr_array((share, (self.group, np.arange(rows))), shape=(self.groups, rows)) @ self.x

    def gram(self, weights: np.ndarray | None = None) -> np.ndarray:
        """XᵀWX, with each group's weighted mean taken out of its rows."""
        self.x.sort_indices()
        upper = np.zeros((self.x.shape[1],) * 2)
        weights = np.ones(len(self.group)) if weights is None else weights
        indptr, indices = (part.astype(np.int32, copy=False) for part in (self.x.indptr, self.x.indices))
        # Numba takes twice as long to compile a function that makes its own arrays.
        scratch = np.zeros(len(upper)), np.full(len(upper), -1), np.zeros(len(upper), np.int64)
        _add_products(indptr, indices, self.x.data, weights, self._members.order, self._members.starts, upper, *scratch)
        return upper + upper.T - np.diag(np.diag(upper))

    def standardised(self) -> tuple["Design", np.ndarray]:
        """Columns with unit variance within groups, and their divisors. A constant column becomes zero."""
        squares = np.asarray(self.x.power(2).sum(axis=0))
        within = squares - self.means().power(2).T @ group_sum(self.group, None, self.groups)
        scale = np.where(within > 1e-10 * squares, np.sqrt(np.abs(within) / len(self.group)), np.inf)
        x = sparse.csr_array((self.x.data / scale[self.x.indices], self.x.indices, self.x.indptr), shape=self.x.shape)
        return Design(x, self.group, self.groups), scale


@numba.njit(cache=True)
def _add_products(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    weights: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    half: np.ndarray,
    sums: np.ndarray,
    seen_in: np.ndarray,
    touched: np.ndarray,
) -> None:
    """Each pair of columns is added on one side of the diagonal only."""
    for group in range(len(starts) - 1):
        total, count = 0.0, 0
        for position in range(starts[group], starts[group + 1]):
            row = order[position]
            total += weights[row]
            end = np.uint64(indptr[row + 1])
            for first in range(np.uint64(indptr[row]), end):
                column = np.uint64(indices[first])
                weighted = weights[row] * data[first]
                if seen_in[column] != group:
                    seen_in[column], sums[column], touched[count] = group, 0.0, column
                    count += 1
                sums[column] += weighted
                for second in range(first, end):
                    half[column, np.uint64(indices[second])] += weighted * data[second]
        for one in range(count):
            mean = sums[touched[one]] / total
            for other in range(one, count):
                half[touched[one], touched[other]] -= mean * sums[touched[other]]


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
    largest = max(float(np.abs(design.x.T @ design.centred(y)).max()) / len(y), 1e-12)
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
    xy = varies * (design.x.T @ centred)
    x = np.broadcast_to(0.0, design.x.shape)  # with XᵀX and Xᵀy given, only its shape is read
    # Collinear columns converge slowly at the smallest α, but only the choice of columns is kept.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return lasso_path(x, centred, alphas=alphas, precompute=gram, Xy=xy, check_input=False)[1]
