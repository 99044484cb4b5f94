"""A fitted regression of one log quantity, such as dose, on a few terms, with a level and a σ for each stream."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from monitor.stats.groups import group_median, group_sum
from monitor.stats.limits import normal_equivalent, stretched, t_equivalent, unstretched
from monitor.stats.pooling import Lines, delete_each

LIMIT_Z = 3.0
LEAST_SD = 0.02  # a fixed-current protocol has no spread of its own
LEVEL_PARENTS = ("kind", "family", "scanner_kind", "protocol_key")
SPREAD_PARENTS = ("family", "scanner_key", "protocol_key")
SLOPE_PARENTS = ("population", "family", "scanner_key", "protocol_key")
OWN_EVENTS = 5  # with fewer, a stream's level is mostly its parents'
_UNKNOWN_SD = 1.0  # in logs: at 3σ a factor of 20, which nothing could fail
_ABSURD = 10.0  # in logs: beyond any real dose, and short of overflow


@dataclass(frozen=True)
class Category:
    """A predictor that varies within streams, such as the range of a protocol. Its names are unique in a model."""

    codes: np.ndarray
    names: list[str]


@dataclass(frozen=True)
class Rows:
    """What a regression sees. Each stream has a slope of its own on the first term."""

    y: np.ndarray
    terms: np.ndarray
    term_names: tuple[str, ...]
    local_terms: int  # this many of the first terms may vary by scanner and protocol
    categories: tuple[Category, ...]
    spread: np.ndarray  # which kind of row this is, of `spreads` kinds that each have their own σ
    spreads: int
    tail: np.ndarray  # likewise, for the shape of the tails
    tails: int
    stream: np.ndarray
    streams: pd.DataFrame
    seconds: np.ndarray
    case: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def counts(self) -> np.ndarray:
        return group_sum(self.stream, None, len(self.streams))

    def medians(self, values: np.ndarray) -> np.ndarray:
        return group_median(self.stream, values, len(self.streams))

    def centred(self, values: np.ndarray) -> np.ndarray:
        return values - self.medians(values)[self.stream]

    def take(self, rows: np.ndarray) -> Self:
        """Only the streams of these rows are kept."""
        present = np.bincount(self.stream[rows], minlength=len(self.streams)) > 0
        return replace(
            self,
            **{name: getattr(self, name)[rows] for name in ("y", "spread", "tail", "seconds", "case")},
            terms=self.terms.T[:, rows].T,
            categories=tuple(Category(category.codes[rows], category.names) for category in self.categories),
            stream=(np.cumsum(present) - 1)[self.stream[rows]],
            streams=self.streams[present].reset_index(drop=True),
        )

    def combine(self, slopes: np.ndarray) -> np.ndarray:
        """The terms, weighted by a table of streams × slopes."""
        total = np.zeros(len(self))
        for column in np.flatnonzero(slopes.any(axis=0)):
            total += slopes[:, column][self.stream] * self.terms[:, column]
        return total

    def category_effects(self, fitted: dict[str, float]) -> np.ndarray:
        effects = (np.array([fitted.get(name, 0.0) for name in one.names])[one.codes] for one in self.categories)
        return sum(effects, np.zeros(len(self)))


@dataclass(frozen=True)
class ChangePoints:
    """Lasting steps in a stream's history, as streams × steps. The fitted level is the latest one."""

    until_s: np.ndarray
    offset: np.ndarray

    def at(self, rows: Rows) -> np.ndarray:
        total = np.zeros(len(rows))
        for until_s, offset in zip(self.until_s.T, self.offset.T, strict=True):
            total += np.where(rows.seconds < until_s[rows.stream], offset[rows.stream], 0)
        return total


@dataclass(frozen=True)
class Thinning:
    """Which rows of each stream a fit used: a share of those up to a time, drawn by case number, and all later."""

    share: np.ndarray
    until_s: np.ndarray

    def keeps(self, rows: Rows) -> np.ndarray:
        scrambled = rows.case.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
        return (scrambled / 2.0**64 <= self.share[rows.stream]) | (rows.seconds > self.until_s[rows.stream])


@dataclass(frozen=True)
class StreamFits:
    """Arrays with a row for each stream. Those about σ have a column for each kind of spread."""

    events: np.ndarray
    slopes: np.ndarray
    lines: Lines
    eras: ChangePoints
    weighting_sd: np.ndarray
    squares: np.ndarray
    dof: np.ndarray
    reach: np.ndarray  # low and high: the raw z up to which a stream's doses are common
    thinning: Thinning

    @property
    def sd(self) -> np.ndarray:
        return np.maximum(np.sqrt(self.squares / self.dof), LEAST_SD)


@dataclass(frozen=True)
class Parents:
    """What a stream that was never seen borrows, by the names that `parent_names` gives."""

    slopes: dict[str, list[float]]
    levels: dict[str, list[float]]  # effect and variance; under a bare column name, those of an unseen parent
    centre: float
    own_variance: float
    slope_variance: float
    variance: np.ndarray
    variance_ratios: dict[str, list[float]]
    dof: np.ndarray


@dataclass(frozen=True)
class Prediction:
    """In logs. `low` and `high` are where z is ∓3, and `excess` is the recorded value less the expected."""

    expected: np.ndarray
    low: np.ndarray
    high: np.ndarray
    excess: np.ndarray
    z: np.ndarray
    own_events: np.ndarray  # that the fit had from the row's stream; -1 where no regression applies

    @cached_property
    def judged(self) -> np.ndarray:
        return np.isfinite(self.z)

    @cached_property
    def borrowed(self) -> np.ndarray:
        return self.judged & (self.own_events < OWN_EVENTS)

    def is_off(self, least_excess: float) -> np.ndarray:
        return (np.abs(self.z) > LIMIT_Z) & (np.abs(self.excess) >= least_excess)

    def band(self, least_excess: float, rows: int | slice = slice(None)) -> list[np.ndarray]:
        """Low, expected and high: a value outside is off."""
        expected = self.expected[rows]
        low = np.minimum(self.low[rows], expected - least_excess)
        return [low, expected, np.maximum(self.high[rows], expected + least_excess)]

    def fill(self, rows: np.ndarray, part: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(part, field.name)


@dataclass(frozen=True)
class Regression:
    keys: tuple[str, ...]
    term_names: tuple[str, ...]
    fits: StreamFits
    parents: Parents
    category_effects: dict[str, float]
    stretches: np.ndarray  # kinds of tail × (low, high)
    inflation: float  # of σ, for the shared slopes that were fitted to few rows
    left_out: np.ndarray  # the cases that the final fit gave no weight
    alpha: float
    epsilon: float
    candidates: int
    selected: int

    @property
    def typical_sd(self) -> float:
        own_dof = np.maximum(self.fits.dof - self.parents.dof, 1e-9)
        return float(np.average(self.fits.sd, weights=own_dof))

    def fits_for(self, streams: pd.DataFrame) -> StreamFits:
        index = pd.Index(self.keys).get_indexer(streams["key"])
        unseen = index < 0
        index[unseen] = len(self.keys) + np.arange(unseen.sum())
        return _rows_of(index, self.fits, self._borrowed(streams[unseen]))

    def predict(self, rows: Rows, learnt: np.ndarray, caution: np.ndarray | float = 1.0) -> Prediction:
        """A row that was `learnt` from is compared with the fit that leaves it out. `caution` widens the limits."""
        fits = self.fits_for(rows.streams)
        stream, cell = rows.stream, (rows.stream, rows.spread)
        x = rows.terms[:, 0].astype(float)
        residual = rows.y - fits.lines.predict(stream, x)
        residual -= rows.combine(aligned(fits.slopes, self.term_names, rows.term_names))
        residual -= rows.category_effects(self.category_effects) + fits.eras.at(rows)
        uncertainty = fits.lines.variance(stream, x) / fits.weighting_sd[cell] ** 2
        fitted = learnt & fits.thinning.keeps(rows) & ~np.isin(rows.case, self.left_out) & (fits.events[stream] > 0)
        fitted &= (uncertainty < 1) & (np.abs(residual) < _ABSURD * (1 - uncertainty))  # else it has changed since
        deleted = delete_each(residual, uncertainty, fitted, fits.squares[cell], fits.dof[cell], LEAST_SD)

        own_events = (fits.events[stream] - fitted).astype(np.int32)
        sd = deleted.sd * self.inflation * caution
        sd[((own_events < 2) & (sd > _UNKNOWN_SD)) | ~(np.abs(deleted.residual) < 3 * _ABSURD)] = np.nan
        low, high = np.maximum(self.stretches[rows.tail], (fits.reach[stream] - 1) / (LIMIT_Z - 1)).T
        expected = np.where(np.isnan(sd), np.nan, rows.y - deleted.residual)
        return Prediction(
            expected,
            expected - np.minimum(sd * t_equivalent(stretched(LIMIT_Z, low), deleted.dof), _ABSURD),
            expected + np.minimum(sd * t_equivalent(stretched(LIMIT_Z, high), deleted.dof), _ABSURD),
            rows.y - expected,
            unstretched(normal_equivalent(deleted.residual / sd, deleted.dof), low, high),
            own_events,
        )

    def _borrowed(self, streams: pd.DataFrame) -> StreamFits:
        parents, count = self.parents, len(streams)
        level = np.tile([parents.centre, parents.own_variance], (count, 1))
        for column in LEVEL_PARENTS:
            level += look_up(parents.levels, parent_names(streams, column), parents.levels[column])
        variance = np.tile(parents.variance, (count, 1))
        for column in SPREAD_PARENTS:
            names = parent_names(streams, column, by_current=True)
            variance *= look_up(parents.variance_ratios, names, [1.0] * len(parents.variance))
        zero = np.zeros(count)
        dof = np.tile(parents.dof, (count, 1))
        no_steps = np.zeros((count, self.fits.eras.offset.shape[1]))
        return StreamFits(
            events=zero,
            slopes=slopes_by_stream(parents.slopes, streams, self.fits.slopes.shape[1]),
            lines=Lines(level[:, 0], zero, level[:, 1], zero, zero + parents.slope_variance),
            eras=ChangePoints(no_steps, no_steps),
            weighting_sd=np.maximum(np.sqrt(variance), LEAST_SD),
            squares=variance * dof,
            dof=dof,
            reach=np.zeros((count, 2)),
            thinning=Thinning(zero, zero),
        )


def parent_names(streams: pd.DataFrame, column: str, by_current: bool = False) -> np.ndarray:
    """Fixed-current streams do not follow size, so they share slopes and spreads only with each other."""
    suffixes = np.where(streams["fixed"].to_numpy() & by_current, "|fixed", "").astype(object)
    return f"{column}=" + streams[column].to_numpy(object) + suffixes


def aligned(slopes: np.ndarray, fitted: tuple[str, ...], wanted: tuple[str, ...]) -> np.ndarray:
    """A declared predictor may have come or gone since the fit."""
    return np.column_stack([slopes, np.zeros(len(slopes))])[:, pd.Index(fitted).get_indexer(wanted)]


def look_up(table: dict[str, list[float]], names: np.ndarray, default: list[float]) -> np.ndarray:
    return np.array([table.get(name, default) for name in names]).reshape(len(names), len(default))


def slopes_by_stream(slopes: dict[str, list[float]], streams: pd.DataFrame, terms: int) -> np.ndarray:
    names = (parent_names(streams, column, by_current=True) for column in SLOPE_PARENTS)
    return np.sum([look_up(slopes, parent, [0.0] * terms) for parent in names], axis=0)


def _rows_of(index: np.ndarray, *parts: Any) -> Any:
    """Rows of like arrays laid end to end, or of each array within like dataclasses."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)[index]
    arrays = {name: _rows_of(index, *(getattr(one, name) for one in parts)) for name in vars(parts[0])}
    return replace(parts[0], **arrays)
