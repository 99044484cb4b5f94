"""A stream's doses over time: control charts, and one period against another.

The charts have a point for each plan, against a frozen baseline model. Periods are compared at equal anatomy from
their doses alone. So no refit can hide a change from either.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np

from monitor.plans.model.predictor import Predictor
from monitor.plans.model.stream_model import PlanModel, Point
from monitor.plans.profiles import LEAST_DIVISOR_GY, top_dose_gy
from monitor.plans.records import DTH_EDGES_MM, PlanRecord
from monitor.stats.contrast import Contrast, contrast
from monitor.stats.control_charts import Cusum, cusum, widened_allowance

KEPT_POINTS = 200  # as many as a model's default window
LEAST_REFERENCE = 20  # plans wanted for a baseline; a quarter of them will do
LEAST_SD = 0.5  # so that a reference of near-identical plans does not make every later one a drift
MIN_SHIFT_GY = 1.0  # in the organ that moved most; less is not worth a review
LEAST_LOG_SD = 0.01  # of log dose, so that near-identical plans still give an interval
LEAST_SHARE = 0.01  # of the prescription, so that an organ out of the beam has a logarithm


@dataclass(frozen=True)
class StreamChart:
    baseline: Predictor
    baseline_digest: str
    centre: float
    sd: float
    offsets_gy: dict[str, float]  # each organ's usual excess, in the reference plans
    reference_plans: int
    points: tuple[Point, ...]
    era: int = 0  # counts the drifts that have ended or been accepted

    def values(self, points: Sequence[Point]) -> np.ndarray:
        return (np.array([point.z for point in points]) - self.centre) / self.sd

    def sums(self) -> tuple[list[Point], Cusum]:
        live = [point for point in self.points if point.live]
        return live, cusum(self.values(live), widened_allowance(self.reference_plans))


@dataclass(frozen=True)
class PlanCharts:
    streams: dict[str, StreamChart] = field(default_factory=dict)


@dataclass(frozen=True)
class Drift:
    chart: StreamChart
    run: Sequence[Point]  # from the onset to the sum's peak
    alarm: Point
    upward: bool
    shifts_gy: dict[str, float]  # the organ that moved most comes first
    usual_gy: dict[str, float]


def pin(model: PlanModel, is_history: Callable[[Point], bool]) -> StreamChart | None:
    """Freeze the model. Its plans from history are the reference; when they are too few, its earlier half."""
    ordered = sorted(model.held_out.points, key=lambda point: (not is_history(point), point.at))
    history = sum(map(is_history, ordered))
    count = history if history >= LEAST_REFERENCE else max(LEAST_REFERENCE, len(ordered) // 2)
    reference = ordered[:count]
    if len(reference) < LEAST_REFERENCE // 4:
        return None
    z = np.array([point.z for point in reference])
    centre = float(np.median(z))
    deviations = np.minimum(abs(z - centre), 4 * np.median(abs(z - centre)))  # capped, against outliers
    network = model.predictor.network
    return StreamChart(
        replace(model.predictor, network=network and network.thinned(), on_voxels=None),
        model.digest,
        centre,
        max(float(deviations.mean() * np.sqrt(np.pi / 2)), LEAST_SD),  # a normal's SD, from its mean deviation
        _medians_gy([p.excess_gy for p in reference]),
        len(reference),
        (*reference, *(replace(point, live=True) for point in ordered[count:])),
    )


def extend(chart: StreamChart, points: Sequence[Point], scored: set[int], news_since: datetime | None) -> StreamChart:
    """A corrected plan replaces its old point."""
    was_live = {point.case: point.live for point in chart.points}
    new = [replace(p, live=was_live.get(p.case, news_since is None or p.at >= news_since)) for p in points]
    kept = [point for point in chart.points if point.case not in scored]
    kept = kept[-KEPT_POINTS:] if new else kept
    return replace(chart, points=tuple(sorted(kept + new, key=lambda point: point.at)))


def cause_of(stream: str, number: int) -> str:
    return f"drift:{stream}:{number}"


def find_drifts(chart: StreamChart) -> tuple[StreamChart, list[Drift]]:
    """The chart's drifts. One whose sum has come back to zero has ended, and the next has another cause."""
    drifts: list[Drift] = []
    while True:
        live, sums = chart.sums()
        alarm = sums.first_alarm()
        if alarm is None:
            return chart, drifts
        upward = sums.high[alarm] > sums.low[alarm]
        alarmed = sums.high if upward else sums.low
        at_rest = np.flatnonzero(alarmed[alarm:] <= 0)
        stop = alarm + int(at_rest[0]) if len(at_rest) else len(live)
        peak = int(alarmed[:stop].argmax())
        if drift := _measure(chart, live[sums.onset(alarm) : peak + 1], live[alarm], upward):
            drifts.append(drift)
        if stop == len(live):
            return chart, drifts
        # The plans after the peak stay live, since they may be the start of a drift the other way.
        over = {point.case for point in live[: peak + 1]}
        points = tuple(replace(point, live=False) if point.case in over else point for point in chart.points)
        chart = replace(chart, points=points, era=chart.era + 1)


def forget(charts: PlanCharts, cases: set[int]) -> PlanCharts:
    """The charts without these plans' points. They are the same object when they hold none."""
    if not any(point.case in cases for chart in charts.streams.values() for point in chart.points):
        return charts
    return PlanCharts({stream: extend(chart, [], cases, None) for stream, chart in charts.streams.items()})


def accept(charts: PlanCharts, cause: str) -> PlanCharts:
    """A review accepted this drift as the new practice, so the plans since its onset become the reference."""
    streams = dict(charts.streams)
    for stream, chart in charts.streams.items():
        live, sums = chart.sums()
        if cause == cause_of(stream, chart.era) and (alarm := sums.first_alarm()) is not None:
            since = live[sums.onset(alarm) :]
            streams[stream] = replace(
                chart,
                centre=float(np.median([point.z for point in since])),
                offsets_gy=chart.offsets_gy | _medians_gy([p.excess_gy for p in since]),
                reference_plans=len(since),
                points=tuple(replace(point, live=False) for point in since),
                era=chart.era + 1,
            )
    return PlanCharts(streams)


def _medians_gy(plans: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """For the organs that a third of these plans have."""
    values = {organ: [plan[organ] for plan in plans if organ in plan] for organ in sorted(set().union(*plans))}
    return {organ: float(np.median(found)) for organ, found in values.items() if 3 * len(found) >= len(plans)}


def _measure(chart: StreamChart, run: Sequence[Point], alarm: Point, upward: bool) -> Drift | None:
    """None when no organ moved enough to matter."""
    sign = 1 if upward else -1
    shifts_gy, usual_gy = {}, {}
    expected_gy = _medians_gy([point.expected_gy for point in run])
    for organ, excess_gy in _medians_gy([point.excess_gy for point in run]).items():
        offset_gy = chart.offsets_gy.get(organ, 0)
        shifts_gy[organ] = excess_gy - offset_gy
        usual_gy[organ] = max(expected_gy[organ] + offset_gy, LEAST_DIVISOR_GY)
    if not any(sign * shift_gy >= MIN_SHIFT_GY for shift_gy in shifts_gy.values()):
        return None
    shifts_gy = dict(sorted(shifts_gy.items(), key=lambda item: -sign * item[1]))
    return Drift(chart, run, alarm, upward, shifts_gy, usual_gy)


def _row(record: PlanRecord, organ: str) -> list[float]:
    """Log dose, and then how much of the organ lies near the targets."""
    geometry = record.organs[organ]
    # The shares within 15, 0 and 40 mm. The 0.1 gives a distant organ a logarithm.
    near = np.log(np.interp([15, 0, 40], DTH_EDGES_MM, geometry.union.dth) + 0.1)
    near_highest = np.log(np.interp(15, DTH_EDGES_MM, geometry.highest.dth) + 0.1)
    share = max(record.dvhs[organ].mean_gy / top_dose_gy(record), LEAST_SHARE)
    return [np.log(share), *near, near_highest, np.log(max(geometry.union.target_cc, 1))]


def compare_organ(first: Sequence[PlanRecord], second: Sequence[PlanRecord], organ: str) -> Contrast | None:
    """The log of the organ's mean dose in the `second` plans over the `first`, as shares of their prescriptions."""
    rows = [
        [side, *_row(record, organ)]
        for side, records in enumerate((first, second))
        for record in records
        if organ in record.dvhs and organ in record.organs
    ]
    table = np.array(rows, float).reshape(-1, 7)
    table = table[np.isfinite(table).all(axis=1)]
    plans = np.arange(len(table))
    return contrast(table[:, 1], table[:, 0] > 0, table[:, 2:], np.zeros_like(plans), plans, LEAST_LOG_SD)
