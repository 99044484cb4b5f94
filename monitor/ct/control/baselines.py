"""What the control charts remember between runs, and the size-adjusted points that they are fed."""

import math
import statistics
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from monitor.ct.model.models import CtModel
from monitor.ct.model.quantities import WITHIN
from monitor.ct.model.regression import Rows, aligned
from monitor.ct.streams import Scans
from monitor.stats.control_charts import CLIP, RunningCusum
from monitor.stats.limits import stretched, t_equivalent

PIN_AT_EXAMS = 100  # the level is then known to a tenth of σ
LEAST_CHART_SD = 0.07  # so that a fixed-current protocol alarms for a change that matters, and not for any change
LONG_AGO_S = -(2**40)
_MEDIAN_EXAMS = 10
_MEDIAN_WEIGHT = 0.75  # a median is less precise than a mean of as many exams
# A reference mAs gains a point for each exam that has it, and loses eight for each that has another.
_STEADY_EXAMS, _DEPARTURE_POINTS = 9, 8


@dataclass
class Level:
    """A stream's size-adjusted log dose: the median of its first exams, and then their clipped, weighted mean."""

    mean: float = 0.0
    weight: float = 0.0
    exams: int = 0
    first: list[float] = field(default_factory=list)
    reference_mas: float = 0.0  # the prevailing one
    steady: int = 0  # how firmly it prevails

    def edit(self, reference_mas: float) -> float:
        """The log ratio of a reference mAs to a long-standing one, or else 0."""
        known = reference_mas and self.reference_mas and self.steady >= _STEADY_EXAMS
        return math.log(reference_mas / self.reference_mas) if known else 0.0

    def add(self, value: float, sd: float, reference_mas: float) -> None:
        self.steady += 1 if reference_mas == self.reference_mas else -_DEPARTURE_POINTS
        self.steady = min(self.steady, 3 * _STEADY_EXAMS)
        if self.steady < 0:
            self.reference_mas, self.steady = reference_mas, 0
        self.exams += 1
        if self.exams <= _MEDIAN_EXAMS:
            self.first.append(value)
            self.mean = statistics.median(self.first)
            self.weight += _MEDIAN_WEIGHT / sd**2
        else:
            self.first.clear()
            self.weight += 1 / sd**2
            self.mean += min(max(value - self.mean, -CLIP * sd), CLIP * sd) / sd**2 / self.weight


@dataclass
class StreamChart:
    """Until it is pinned, a level is learnt afresh in each run, from the exams since `since_s`."""

    since_s: int = LONG_AGO_S
    pinned: Level | None = None
    effects: dict[str, float] | None = None  # the frozen model: slopes and category effects, by name
    sd: list[float] = field(default_factory=list)  # frozen with it, for each measure of size
    cusum: RunningCusum = field(default_factory=RunningCusum)
    held_back: int = 0  # the latest exams, not learnt from while the chart has doubts about them
    approved: float | None = None  # after a drift: the level that it left, or that a review accepted


@dataclass
class Drift:
    """The charts go on from the new level, to see it worsen or end. The baselines wait here for a review."""

    cause: str
    scanner: str
    stream: str  # "" when the whole scanner moved
    onset_s: int
    detected_s: int
    changed_s: int  # when the level last changed
    shift: float  # in log dose
    baselines: dict[str, Level]
    reported_shift: float = 0.0  # as its finding last gave it
    exams: int = 0  # of a whole scanner, since it was detected
    ended_s: int | None = None


@dataclass
class CtCharts:
    streams: dict[str, StreamChart] = field(default_factory=dict)
    scanners: dict[str, RunningCusum] = field(default_factory=dict)
    drifts: list[Drift] = field(default_factory=list)
    standing: list[str] = field(default_factory=list)  # the causes of peer and silence findings that still hold

    def copy(self) -> "CtCharts":
        return CtCharts(
            {key: replace(chart, cusum=replace(chart.cusum)) for key, chart in self.streams.items()},
            {key: replace(cusum) for key, cusum in self.scanners.items()},
            [replace(drift, baselines=dict(drift.baselines)) for drift in self.drifts],
            list(self.standing),
        )

    def baseline(self, key: str) -> Level | None:
        """The pinned level that no review has moved."""
        held = [drift for drift in sorted(self.drifts, key=lambda drift: drift.onset_s) if key in drift.baselines]
        if held:
            return held[0].baselines[key]
        return self.streams[key].pinned if key in self.streams else None


@dataclass(frozen=True)
class SizeCurves:
    """What the model in force makes of each stream. A stream that no model covers has NaN for σ."""

    term_names: tuple[str, ...]
    slopes: np.ndarray
    sd: np.ndarray
    last_step_s: np.ndarray  # the time of its latest change point
    categories: dict[str, dict[str, float]]  # by protocol

    def frozen(self, stream: int, protocol_key: str) -> dict[str, float]:
        named = zip(self.term_names, self.slopes[stream].tolist(), strict=True)
        return {name: slope for name, slope in named if slope} | self.categories.get(protocol_key, {})


@dataclass(frozen=True)
class Points:
    """For every event: its log dose adjusted to a middling patient, by the stream's frozen model if it has one."""

    value: np.ndarray
    sd: np.ndarray
    charted: np.ndarray  # the first event of its exam in its stream
    news: np.ndarray
    curves: SizeCurves


def chart_points(scans: Scans, rows: Rows, model: CtModel, charts: CtCharts, news: np.ndarray) -> Points:
    curves = _size_curves(scans.streams, rows, model)
    slopes, sd = curves.slopes.copy(), curves.sd.copy()
    effects = [curves.categories.get(key, {}) for key in scans.streams["protocol_key"].tolist()]
    for stream, key in enumerate(scans.streams["key"].tolist()):
        if (chart := charts.streams.get(key)) and chart.effects is not None:
            slopes[stream], sd[stream] = [chart.effects.get(name, 0.0) for name in rows.term_names], chart.sd
            effects[stream] = chart.effects
    value = rows.y - rows.combine(slopes)
    for category in rows.categories:
        width = len(category.names)
        pair, pairs = pd.factorize(scans.stream.astype(np.int64) * width + category.codes)
        value -= np.array([effects[one // width].get(category.names[one % width], 0.0) for one in pairs.tolist()])[pair]

    # An exam that an earlier run has seen keeps its point, whatever arrives later.
    news = news & ~scans.mask("corrected")
    order = np.concatenate([np.flatnonzero(~news), np.flatnonzero(news)])
    charted = np.zeros(len(scans), bool)
    charted[order] = ~pd.Index((scans.exam * len(scans.streams) + scans.stream)[order]).duplicated()
    row_sd = sd[scans.stream, rows.spread]
    return Points(value, row_sd, charted & np.isfinite(row_sd), news, curves)


def _size_curves(streams: pd.DataFrame, rows: Rows, model: CtModel) -> SizeCurves:
    slopes = np.zeros((len(streams), len(rows.term_names)))
    sd = np.full((len(streams), rows.spreads), np.nan)
    last_step_s = np.full(len(streams), float(LONG_AGO_S))
    categories: dict[str, dict[str, float]] = {}
    for population, regression in model.dose.items():
        covered = (streams["population"] == population).to_numpy()
        fits = regression.fits_for(streams[covered])
        slopes[covered] = aligned(fits.slopes, regression.term_names, rows.term_names)
        slopes[covered, 0] += fits.lines.slope
        # The σ of a normal variable that would have this stream's limits, with their heavy tails and doubts.
        dof = np.maximum(fits.dof, 3)
        at_two = t_equivalent(stretched(2, regression.stretches.mean()), dof) / 2
        at_reach = t_equivalent(fits.reach.max(axis=1, keepdims=True), dof) / 3
        sd[covered] = np.maximum(fits.sd * regression.inflation * np.maximum(at_two, at_reach), LEAST_CHART_SD)
        steps_s = np.where(fits.eras.offset != 0, fits.eras.until_s, LONG_AGO_S)
        last_step_s[covered] = steps_s.max(axis=1, initial=LONG_AGO_S)
        for name, effect in regression.category_effects.items():
            categories.setdefault(name.partition(WITHIN)[0], {})[name] = effect
    return SizeCurves(rows.term_names, slopes, sd, last_step_s, categories)
