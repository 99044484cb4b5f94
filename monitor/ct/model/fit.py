"""Fitting a regression: shared slopes, then change points, then each stream's level and σ, and last the tails."""

import numpy as np
import pandas as pd

from monitor.ct.model.regression import (
    LEAST_SD,
    LEVEL_PARENTS,
    LIMIT_Z,
    SPREAD_PARENTS,
    ChangePoints,
    Parents,
    Regression,
    Rows,
    StreamFits,
    Thinning,
    parent_names,
    slopes_by_stream,
)
from monitor.ct.model.shared_slopes import fit_shared_slopes
from monitor.stats import limits
from monitor.stats.control_charts import CLIP, best_splits
from monitor.stats.groups import Members, group_median, group_ranked, group_sum
from monitor.stats.pooling import LineSums, delete_each, excess_variance, pool_levels
from monitor.stats.robust import SD_PER_MAD

LEAST_SHIFT = float(np.log(1.08))  # a smaller lasting change in dose is not worth a review
MEDIAN_ERROR = 1.25  # the standard error of a median over that of a mean: √(π/2)
_LEAVE_OUT_Z = 3.3  # one sound event in a thousand
_TRIMMED_VARIANCE = 0.989  # of a normal variable that is cut there
_LEVEL_GUESSES = (2.0**2, 0.5**2, 0.2**2, 0.3**2, 0.25**2)  # variances for LEVEL_PARENTS, then the stream's own
_SLOPE_GUESS = 0.5**2
_VAGUE = 100.0  # a prior variance that leaves the fit to the data
_COMMON_SHARE, _COMMON_EVENTS = 0.08, 4  # a dose as frequent as this is part of a stream's practice
_COMMON_DOUBLED_SHARE = 0.2  # but a doubled dose must be more frequent, lest a recurring fault pass for practice
_MOST_FLAGGED = 0.02  # a greater share is taken for heavy tails, not faults
_ROUNDS = 3
_EVENTS_BESIDE_STEP, _STEP_Z = 20, 5.5  # well above 3, since the best of every possible split is tested


def fit_regression(
    rows: Rows, chosen: np.ndarray, most_rows: int, most_slope_rows: int, least_ratio: float
) -> Regression:
    """Busy streams are thinned until `most_rows` are left, and further for the slopes that they share."""
    thinning = _thinning(rows, chosen, most_rows)
    chosen = chosen[thinning.keeps(rows)[chosen]]
    present = np.unique(rows.stream[chosen])
    rows = rows.take(chosen)
    thinning = Thinning(thinning.share[present], thinning.until_s[present])
    fewer = _thinning(rows, np.arange(len(rows)), most_slope_rows).keeps(rows)
    shared = fit_shared_slopes(rows.take(np.flatnonzero(fewer)))
    slopes = slopes_by_stream(shared.slopes, rows.streams, len(rows.term_names))
    residual = rows.y - rows.combine(slopes) - rows.category_effects(shared.category_effects)
    steps = _change_points(rows, residual)
    levels = _Levels(rows, residual, steps.at(rows))
    for _ in range(_ROUNDS - 1):
        levels.fit()
        levels.reweigh()
    levels.fit()

    inflation = float(np.sqrt(1 + 2 * shared.selected / max(len(rows) - len(rows.streams) - shared.selected, 5)))
    z = levels.z / inflation
    reach = _reach(rows, z, levels.residual)
    fits = StreamFits(rows.counts, slopes, levels.lines, steps, levels.sd, levels.squares, levels.dof, reach, thinning)
    return Regression(
        tuple(rows.streams["key"]),
        rows.term_names,
        fits,
        levels.parents(shared.slopes),
        shared.category_effects,
        _tails(rows, fits, z, levels.residual, least_ratio),
        inflation,
        rows.case[~levels.kept],
        shared.alpha,
        shared.epsilon,
        shared.candidates,
        shared.selected,
    )


def _tails(rows: Rows, fits: StreamFits, z: np.ndarray, residual: np.ndarray, least_ratio: float) -> np.ndarray:
    """How far to stretch the limits, for each kind of tail and each side."""
    varying = fits.sd[rows.stream, rows.spread] > 1.5 * LEAST_SD
    # Without sizes, spread has many causes that the model cannot see, and a gap proves nothing.
    if np.mean(rows.terms[:, 0] != 0) > 0.5 and not limits.has_heavy_tails(z[varying]):
        sound = varying & (np.abs(z) < limits.SHOULDER[1])
        return limits.tail_stretches(z[sound], rows.tail[sound], rows.tails)
    stretches = limits.tail_stretches(z[varying], rows.tail[varying], rows.tails)
    # Where more is flagged than faults could account for, the tails are heavier than their 2.5% points show.
    allowed = _MOST_FLAGGED * len(z) + np.sqrt(_MOST_FLAGGED * len(z))
    far = np.abs(z) > np.maximum(fits.reach[rows.stream, (z > 0).astype(int)], 2)
    far &= np.abs(residual) > np.log(least_ratio)
    for factor in np.arange(1, limits.MAX_STRETCH, 0.1):
        widened = np.minimum(stretches * factor, limits.MAX_STRETCH)
        if (np.abs(limits.unstretched(z[far], *widened[rows.tail[far]].T)) > LIMIT_Z).sum() <= allowed:
            return widened
    return stretches  # they lie so far out that they are no tail of the rest


class _Levels:
    """Reweighted least squares for each stream's line and σ, started from medians. Holds its latest `fit`."""

    def __init__(self, rows: Rows, y: np.ndarray, step_offset: np.ndarray) -> None:
        self.rows = rows
        self.y = y - step_offset
        self.cell = rows.stream.astype(np.intp) * rows.spreads + rows.spread
        self.level_parents = [pd.factorize(parent_names(rows.streams, column)) for column in LEVEL_PARENTS]
        self.spread_parents = [pd.factorize(parent_names(rows.streams, column, True)) for column in SPREAD_PARENTS]
        self.medians = rows.medians(self.y)
        deviation = np.abs(self.y - self.medians[rows.stream])
        self.sd = _rough_sd(rows, deviation)
        self.kept = (deviation < 4 * self.sd.ravel()[self.cell]) | (rows.counts[rows.stream] <= 2)
        unadjusted = np.abs(rows.centred(rows.y - step_offset))
        self.unadjusted_variance = _pooled_sd(rows, unadjusted, np.zeros(len(rows), int), 1)[0] ** 2

    def fit(self) -> None:
        stream, x = self.rows.stream, self.rows.terms[:, 0].astype(float)
        variance = self.sd.ravel()[self.cell] ** 2
        sums = LineSums.of(stream, len(self.medians), x, self.y, self.kept / variance)
        free = sums.fit(self.medians, _VAGUE, _VAGUE)
        sloped = free.slope_variance < _VAGUE / 10
        self.slope_variance = excess_variance(free.slope[sloped], free.slope_variance[sloped], _SLOPE_GUESS)
        alone = sums.fit(self.medians, _VAGUE, self.slope_variance)
        parents = [codes for codes, _ in self.level_parents]
        self.pooled = pool_levels(alone.level, alone.level_variance, parents, _LEVEL_GUESSES)
        # Three events that agree with each other outvote parents that they contradict.
        surprise = np.where(self.rows.counts >= 3, (self.medians - self.pooled.prior) ** 2, 0)
        own_variance = np.where(alone.level_variance < _VAGUE / 2, alone.level_variance, 0)
        contradicts = surprise > 4 * (self.pooled.prior_variance + own_variance)
        prior_variance = np.where(contradicts, 4 * surprise, self.pooled.prior_variance)
        self.lines = sums.fit(self.pooled.prior, prior_variance, self.slope_variance)

        residual = self.y - self.lines.predict(stream, x)
        uncertainty = self.lines.variance(stream, x) / variance
        squares = self._by_cell(self.kept * residual**2) / _TRIMMED_VARIANCE
        dof = self._by_cell(self.kept * (1 - uncertainty))
        parents = [codes for codes, _ in self.spread_parents]
        floored = np.maximum(squares, dof * LEAST_SD**2)
        self.variances = limits.pool_variances(floored, dof, parents, self.unadjusted_variance)
        self.squares = squares + self.variances.prior * self.variances.prior_dof
        self.dof = dof + self.variances.prior_dof
        cell = self.cell
        deleted = delete_each(residual, uncertainty, self.kept, self.squares.flat[cell], self.dof.flat[cell], LEAST_SD)
        self.residual = deleted.residual  # with each row left out
        self.z = limits.normal_equivalent(deleted.studentized, deleted.dof)

    def reweigh(self) -> None:
        self.kept = np.abs(self.z) < _LEAVE_OUT_Z
        self.sd = np.maximum(np.sqrt(self.squares / self.dof), LEAST_SD)

    def parents(self, slopes: dict[str, list[float]]) -> Parents:
        pooled, variances = self.pooled, self.variances
        levels: dict[str, list[float]] = {}
        ratios: dict[str, list[float]] = {}
        for column, (_, names), factor in zip(LEVEL_PARENTS, self.level_parents, pooled.factors, strict=True):
            levels |= dict(zip(names, np.column_stack([factor.effects, factor.variances]).tolist(), strict=True))
            levels[column] = [0.0, factor.unseen_variance]
        for (_, names), table in zip(self.spread_parents, variances.ratios, strict=True):
            ratios |= dict(zip(names, table.tolist(), strict=True))
        base, dof = variances.base, variances.prior_dof.max(axis=0)
        return Parents(slopes, levels, pooled.centre, pooled.own_variance, self.slope_variance, base, ratios, dof)

    def _by_cell(self, values: np.ndarray) -> np.ndarray:
        return group_sum(self.cell, values, self.sd.size).reshape(self.sd.shape)


def _thinning(rows: Rows, chosen: np.ndarray, most: int) -> Thinning:
    """Each busy stream keeps an even share of its history, and all its latest rows, which show any new practice."""
    members = Members(rows.stream[chosen], len(rows.streams))
    counts = members.counts
    if len(chosen) <= most:
        return Thinning(np.ones(len(counts)), np.zeros(len(counts)))
    caps = np.unique(np.geomspace(12, max(counts.max(), 12), 80).astype(int))
    cap = max((cap for cap in caps if np.minimum(counts, cap).sum() <= most), default=caps[0])
    latest = min(cap // 4, 60)
    last_thinned = chosen[members.order[np.maximum(members.starts[1:] - 1 - latest, 0)]]
    share = np.where(counts > cap, (cap - latest) / np.maximum(counts - latest, 1), 1)
    return Thinning(share, rows.seconds[last_thinned].astype(float))


def _pooled_sd(rows: Rows, deviation: np.ndarray, kind: np.ndarray, kinds: int) -> np.ndarray:
    """For each kind of row, from the rows' distances to their streams' medians."""
    usable = (rows.counts[rows.stream] >= 3) & (deviation > 1e-6)
    return np.nan_to_num(SD_PER_MAD * group_median(kind[usable], deviation[usable], kinds), nan=0.3)


def _rough_sd(rows: Rows, deviation: np.ndarray) -> np.ndarray:
    """Streams × spreads: each stream's median deviation, drawn toward that of its kind as if by eight events."""
    typical = _pooled_sd(rows, deviation, rows.spread, rows.spreads)
    own = SD_PER_MAD * rows.medians(deviation / typical[rows.spread])
    counts = rows.counts - 1
    return np.maximum(np.outer(np.sqrt((counts * own**2 + 8) / (counts + 8)), typical), LEAST_SD)


def _reach(rows: Rows, z: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """A stream with a second, regular level of dose gets limits that take it in."""

    def common(values: np.ndarray, share: float) -> np.ndarray:
        rank = rows.counts - np.maximum(np.ceil(share * rows.counts), _COMMON_EVENTS)
        return np.nan_to_num(group_ranked(rows.stream, values, rank))

    high = np.maximum(common(z * (residual < np.log(2)), _COMMON_SHARE), common(z, _COMMON_DOUBLED_SHARE))
    reach = np.column_stack([common(-z, _COMMON_SHARE), high])
    return np.where(reach > 2.4, 1.25 * reach, 0)


def _change_points(rows: Rows, residual: np.ndarray) -> ChangePoints:
    """One step for each whole scanner, and then up to two for each stream."""
    streams = len(rows.streams)
    residual = rows.centred(residual)
    sd = _rough_sd(rows, np.abs(residual))[rows.stream, rows.spread]
    steps = []
    for owner in (rows.streams["scanner_code"].to_numpy(), np.arange(streams), np.arange(streams)):
        z = np.clip(residual / sd, -CLIP, CLIP)
        first_after, strength = best_splits(z, Members(owner[rows.stream], owner.max() + 1), _EVENTS_BESIDE_STEP)
        until_s = np.where(strength > _STEP_Z, rows.seconds[first_after], -np.inf)[owner]
        if np.isinf(until_s).all():
            continue
        before = rows.seconds < until_s[rows.stream]
        offset = _offsets(rows, residual, sd, before, owner)
        if offset.any():
            residual = rows.centred(residual - before * offset[rows.stream])
            steps.append((np.where(offset != 0, until_s, 0), offset))
    return ChangePoints(*(np.array([step[part] for step in steps]).reshape(-1, streams).T.copy() for part in (0, 1)))


def _offsets(rows: Rows, residual: np.ndarray, sd: np.ndarray, before: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Each stream takes its scanner's step, unless its own events show another."""
    streams = len(rows.streams)
    side = 2 * rows.stream + before
    later, earlier = group_median(side, residual, 2 * streams).reshape(-1, 2).T
    counts = group_sum(side, None, 2 * streams).reshape(-1, 2)
    own = np.nan_to_num(earlier - later)
    weight = counts.prod(axis=1) / counts.sum(axis=1)
    error = MEDIAN_ERROR * rows.medians(sd) / np.sqrt(np.maximum(weight, 1e-9))
    votes = np.ceil(np.sqrt(weight)).astype(int)  # so that no single stream speaks for its scanner
    common = np.nan_to_num(group_median(np.repeat(owner, votes), np.repeat(own, votes), owner.max() + 1))[owner]
    differs = (np.abs(own - common) > 2.5 * error) & (counts.min(axis=1) >= 4)
    return np.where((np.abs(common) >= LEAST_SHIFT) & (counts[:, 1] > 0), np.where(differs, own, common), 0)
