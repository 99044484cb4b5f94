"""Each stream's baseline: the size-adjusted points that it is fed, and how it is learnt, pinned and remembered."""

import math
import statistics
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from monitor.ct.model.fit import LEAST_SHIFT
from monitor.ct.model.models import CtModel
from monitor.ct.model.quantities import WITHIN
from monitor.ct.model.regression import Rows, aligned
from monitor.ct.streams import LONG_AGO_S, Scans
from monitor.stats.control_charts import CLIP, RunningCusum, clipped_mean, likeliest_onset, widened_allowance
from monitor.stats.limits import stretched, t_equivalent

PIN_AT_EXAMS = 100  # the level is then known to a tenth of σ
LEAST_CHART_SD = 0.07  # so that a fixed-current protocol alarms for a change that matters, and not for any change
_MEDIAN_EXAMS = 10
_MEDIAN_WEIGHT = 0.75  # a median is less precise than a mean of as many exams
# A reference mAs gains a point for each exam that has it, and loses eight for each that has another.
_STEADY_EXAMS, _DEPARTURE_POINTS = 9, 8
LEAST_BASELINE_EXAMS = 10
_DOUBT = 2.5  # while a sum is above this, exams are kept out of a level that is still being learnt
_MOST_HELD_BACK = 60  # so that a lasting doubt cannot stop the learning
_MOST_RELEARNT = 1000  # more would cost time, and hardly move the level
_EDIT_Z = 2.0  # the evidence in each exam whose reference mAs departs from a long-standing one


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
    seconds: np.ndarray
    reference_mas: np.ndarray  # 0 when it is not recorded
    charted: np.ndarray  # the first event of its exam in its stream
    news: np.ndarray
    curves: SizeCurves

    def take(self, rows: np.ndarray) -> "Points":
        return replace(self, **{name: column[rows] for name, column in vars(self).items() if name != "curves"})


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
    reference_mas = np.nan_to_num(scans.positive("reference_mas"))
    return Points(value, row_sd, scans.seconds, reference_mas, charted & np.isfinite(row_sd), news, curves)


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


@dataclass
class Track:
    key: str
    chart: StreamChart
    exams: Points  # its scanner's: those of earlier runs, and then the news
    positions: np.ndarray  # of its own, among those
    model: tuple[dict[str, float], list[float]]  # the effects and σ in force, to be frozen with the level
    drift: Drift | None
    level: Level = field(default_factory=Level)
    held: list[tuple[float, float, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.chart.pinned:
            self.level = self.chart.pinned
        else:
            self._relearn(self.positions[~self.exams.news[self.positions]], self.chart.held_back)

    def add(self, z: float, value: float, sd: float, reference_mas: float, time: int) -> float:
        """Returns the greater of the chart's sums."""
        level, total = self.level, 0.0
        if level.exams >= LEAST_BASELINE_EXAMS:
            if reference_mas != level.reference_mas:
                z = self._with_setting(z, reference_mas)
            total = self.chart.cusum.add(z, widened_allowance(level.exams), time)
        if self.chart.pinned is None:
            self.held.append((value, sd, reference_mas))
            self._learn(0 if total < _DOUBT else _MOST_HELD_BACK)
        return total

    def change(self, position: int) -> tuple[int, float]:
        """The onset and the size of the shift behind an alarm."""
        exams, cusum = self.exams, self.chart.cusum
        run = self.positions[(self.positions <= position) & (exams.seconds[self.positions] >= cusum.since)]
        plain = (exams.value[run] - self.level.mean) / exams.sd[run]
        z = np.clip([*map(self._with_setting, plain, exams.reference_mas[run])], -CLIP, CLIP)
        run = run[likeliest_onset(cusum.direction * z) :]
        return int(exams.seconds[run].min()), clipped_mean(exams.value[run], exams.sd[run]) - self.level.mean

    def restart(self, onset_s: int, position: int) -> Level:
        """Learn a new level from the onset on. Returns the old one."""
        chart = self.chart
        so_far = self.positions[self.positions <= position]
        self._freeze()
        if chart.pinned is None:
            self._relearn(so_far[self.exams.seconds[so_far] < onset_s], 0)
        old = self.level
        chart.since_s, chart.pinned, chart.cusum = onset_s, None, RunningCusum()
        self._relearn(so_far, 0)
        return old

    def restore(self, baseline: Level) -> None:
        """A drift has ended, so the pinned level holds again, whichever settings now give it."""
        if baseline.exams >= PIN_AT_EXAMS:
            self.level = replace(baseline, first=[], reference_mas=self.level.reference_mas, steady=self.level.steady)
            self.chart.pinned = self.level
            self.held, self.chart.held_back = [], 0

    def _with_setting(self, z: float, reference_mas: float) -> float:
        edit = self.level.edit(reference_mas)
        return z / 2 + math.copysign(_EDIT_Z, edit) if abs(edit) >= LEAST_SHIFT else z

    def _relearn(self, positions: np.ndarray, held_back: int) -> None:
        exams = self.exams
        positions = positions[exams.seconds[positions] >= self.chart.since_s][-_MOST_RELEARNT:]
        columns = (column[positions].tolist() for column in (exams.value, exams.sd, exams.reference_mas))
        self.level = Level()
        self.held = list(zip(*columns, strict=True))
        self._learn(held_back)

    def _learn(self, held_back: int) -> None:
        ready = max(len(self.held) - held_back, 0)
        for exam in self.held[:ready]:
            self.level.add(*exam)
        del self.held[:ready]
        if self.level.exams >= PIN_AT_EXAMS:
            self._freeze()
            self.chart.pinned, self.held = self.level, []
        self.chart.held_back = len(self.held)

    def _freeze(self) -> None:
        if self.chart.effects is None:
            self.chart.effects, self.chart.sd = self.model
