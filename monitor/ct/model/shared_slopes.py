"""The slopes that streams share: chosen by cross-validated LASSO, and fitted by the Wasserstein robust regression."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse

from monitor.ct.model.regression import SLOPE_PARENTS, Rows, parent_names
from monitor.stats.groups import Members, group_mean, group_sum
from monitor.stats.lasso import Design, lasso_cv
from monitor.stats.robust import wasserstein_cv

_MOST_CANDIDATES = 150  # for each kind of parent, and for each category: the cost of a fit grows with their square
_LEAST_ROWS = 10  # a candidate that rests on fewer could explain one wrong dose away
_FOLDS = 5


@dataclass(frozen=True)
class SharedSlopes:
    slopes: dict[str, list[float]] = field(default_factory=dict)
    category_effects: dict[str, float] = field(default_factory=dict)
    alpha: float = 0.0
    epsilon: float = 0.0
    candidates: int = 0
    selected: int = 0


def fit_shared_slopes(rows: Rows) -> SharedSlopes:
    x, labels = _candidates(rows)
    if not labels:
        return SharedSlopes()
    design, scale = Design(x, rows.stream, len(rows.streams)).standardised()
    fold = np.empty(len(rows), int)
    fold[Members(rows.stream, len(rows.streams)).order] = np.arange(len(rows)) % _FOLDS
    lasso = lasso_cv(design, rows.y, fold, steps=25)
    chosen = np.flatnonzero(lasso.coefficients)
    if not len(chosen):
        return SharedSlopes(alpha=lasso.alpha, candidates=len(labels))
    robust = wasserstein_cv(design.columns(chosen), rows.y, lasso.coefficients[chosen], tolerance=1e-3)

    slopes: dict[str, list[float]] = {}
    effects = {}
    for column, coefficient in zip(chosen, (robust.coefficients / scale[chosen]).tolist(), strict=True):
        name, term = labels[column]
        if term is None:
            effects[name] = coefficient
        else:
            slopes.setdefault(name, [0.0] * len(rows.term_names))[term] = coefficient
    return SharedSlopes(slopes, effects, lasso.alpha, robust.epsilon, len(labels), len(chosen))


def _candidates(rows: Rows) -> tuple[sparse.csr_array, list[tuple[str, int | None]]]:
    """Each term within each parent, and an indicator for each level of a category."""
    streams = len(rows.streams)
    centred = (term - group_mean(rows.stream, term, streams)[rows.stream] for term in rows.terms.T)
    squared = [np.where(np.abs(values) > 1e-5, values * values, 0) for values in centred]
    labels: list[tuple[str, int | None]] = []
    entries, seen = [], set()
    for parent in SLOPE_PARENTS:
        owner, names = pd.factorize(parent_names(rows.streams, parent, by_current=True))
        owner = owner[rows.stream]
        terms = squared if parent in ("population", "family") else squared[: rows.local_terms]
        # The participation ratio: about how many rows carry a term's variation.
        sums = np.array([[group_sum(owner, power, len(names)) for power in (term, term * term)] for term in terms])
        support = sums[:, 0] ** 2 / np.maximum(sums[:, 1], 1e-300)
        column = np.full(support.shape, -1)
        for term, code in _best(support, _LEAST_ROWS / 2 if parent == "population" else _LEAST_ROWS):
            if (signature := (term, *sums[term, :, code])) not in seen:  # a parent with one child adds nothing
                seen.add(signature)
                column[term, code] = len(labels)
                labels.append((names[code], term))
        entries += [(column[term][owner], rows.terms[:, term]) for term in np.flatnonzero(column.max(axis=1) >= 0)]
    for category in rows.categories:
        pair = pd.factorize(rows.stream.astype(np.int64) * len(category.names) + category.codes)[0]
        contrast = 1 - np.bincount(pair)[pair] / rows.counts[rows.stream]
        column = np.full(len(category.names), -1)
        for (code,) in _best(group_sum(category.codes, contrast, len(category.names)), _LEAST_ROWS / 2):
            column[code] = len(labels)
            labels.append((category.names[code], None))
        entries.append((column[category.codes], np.ones(len(rows), np.float32)))
    columns, values = (np.column_stack(parts) for parts in zip(*entries, strict=True))
    used = (columns >= 0) & (values != 0)
    starts = np.concatenate([[0], np.cumsum(used.sum(axis=1))]).astype(np.int32)
    parts = (values[used].astype(float), columns[used].astype(np.int32), starts)
    return sparse.csr_array(parts, shape=(len(rows), len(labels))), labels


def _best(support: np.ndarray, least: float) -> list[tuple[int, ...]]:
    best = np.argsort(-support, axis=None, kind="stable")[:_MOST_CANDIDATES]
    chosen = np.unravel_index(np.sort(best[support.ravel()[best] >= least]), support.shape)
    return list(zip(*(axis.tolist() for axis in chosen), strict=True))
