"""Control charts of a stream's organ doses, one point a plan, against a frozen baseline model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np

from monitor.findings.figures import Chart, Series, Table
from monitor.findings.finding import Finding
from monitor.plans.control.chart_points import Point
from monitor.plans.model.predictor import Predictor
from monitor.plans.model.stream_model import PlanModel
from monitor.plans.report.pictures import plain_name
from monitor.stats.control_charts import CLIP, DECISION_LIMIT, Cusum, cusum, ewma, individuals_limit, widened_allowance

KEPT_POINTS = 200
LEAST_REFERENCE = 20
MIN_SHIFT_GY = 1.0  # in the organ that moved most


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


def pin(model: PlanModel, is_history: Callable[[Point], bool]) -> StreamChart | None:
    """Freeze the model. Its plans from history are the reference; when they are too few, its earlier half."""
    ordered = sorted(model.held_out.points, key=lambda point: (not is_history(point), point.at))
    history = sum(map(is_history, ordered))
    count = history if history >= LEAST_REFERENCE else max(LEAST_REFERENCE, len(ordered) // 2)
    reference = ordered[:count]
    if len(reference) < LEAST_REFERENCE // 4:
        return None
    z = np.array([point.z for point in reference])
    centre, network = float(np.median(z)), model.predictor.network
    spread = np.minimum(abs(z - centre), 4 * np.median(abs(z - centre)))
    return StreamChart(
        replace(model.predictor, network=network and network.thinned(), on_voxels=None),
        model.digest,
        centre,
        max(float(spread.mean() * np.sqrt(np.pi / 2)), 0.5),
        _medians_gy([p.excess_gy for p in reference]),
        len(reference),
        (*reference, *(replace(point, live=True) for point in ordered[count:])),
    )


def extend(chart: StreamChart, points: Sequence[Point], scored: set[int], news_since: datetime | None) -> StreamChart:
    """A corrected plan replaces its old point."""
    was_live = {point.case: point.live for point in chart.points}
    new = [replace(p, live=was_live.get(p.case, news_since is None or p.at >= news_since)) for p in points]
    kept = [point for point in chart.points if point.case not in scored]
    return replace(chart, points=tuple(sorted(kept[-KEPT_POINTS:] + new if new else kept, key=lambda point: point.at)))


def cause_of(stream: str, era: int) -> str:
    return f"drift:{stream}:{era}"


def judge(stream: str, chart: StreamChart) -> tuple[StreamChart, list[Finding]]:
    """The chart's drifts. One whose sum has come back to zero has ended, and a new era begins."""
    findings: list[Finding] = []
    while True:
        live, sums = chart.sums()
        alarm = sums.first_alarm()
        if alarm is None:
            return chart, findings
        upward = sums.high[alarm] > sums.low[alarm]
        at_rest = np.flatnonzero((sums.high if upward else sums.low)[alarm:] <= 0)
        stop = alarm + int(at_rest[0]) if len(at_rest) else len(live)
        peak = int((sums.high if upward else sums.low)[:stop].argmax())
        if finding := _finding(stream, chart, live[sums.onset(alarm) : peak + 1], live[alarm], upward):
            findings.append(finding)
        if stop == len(live):
            return chart, findings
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


def _finding(stream: str, chart: StreamChart, run: Sequence[Point], tripped: Point, upward: bool) -> Finding | None:
    sign, offsets_gy = 1 if upward else -1, chart.offsets_gy
    shifts_gy = {organ: gy - offsets_gy.get(organ, 0) for organ, gy in _medians_gy([p.excess_gy for p in run]).items()}
    usual_gy = {
        organ: max(gy + offsets_gy.get(organ, 0), 0.1)
        for organ, gy in _medians_gy([p.expected_gy for p in run]).items()
    }
    organs = sorted(shifts_gy, key=lambda organ: -sign * shifts_gy[organ])
    if not organs or sign * shifts_gy[organs[0]] < MIN_SHIFT_GY:
        return None
    most, onset = organs[0], run[0].at
    rows = tuple((organ, usual_gy[organ] + shifts_gy[organ], usual_gy[organ], shifts_gy[organ]) for organ in organs)
    return Finding(
        cause=cause_of(stream, chart.era),
        records="plans",
        kind="drift",
        summary=(
            f"Organ doses in {len(run)} plans ({stream}) have been {'above' if upward else 'below'} their baseline "
            f"since about {onset.day} {onset:%B %Y}. The {plain_name(most)} moved most: mean "
            f"{usual_gy[most] + shifts_gy[most]:.1f} Gy, expected {usual_gy[most]:.1f}."
        ),
        onset=onset,
        detected_at=tripped.at,
        severity=max(abs(float(np.median(chart.values(run)))), 1.0),
        cases=tuple(point.case for point in run),
        protocol=stream,
        dose_ratio=1 + shifts_gy[most] / usual_gy[most],
        advice="Check for a change of planning template, objectives, margins, contouring, planner or dose algorithm.",
        tables=(Table(("Organ", "Mean (Gy)", "Expected (Gy)", "Shift (Gy)"), rows, "Medians since the onset"),),
        charts=stream_charts(stream, chart),
    )


def stream_charts(stream: str, chart: StreamChart) -> tuple[Chart, ...]:
    """Individuals with their EWMA, and the CUSUM that raises `drift`."""

    def days(points: Sequence[Point]) -> list[float]:
        return [float(point.at.toordinal() - datetime(1970, 1, 1).toordinal()) for point in points]

    def level(x: list[float], y: float, label: str = "") -> Series:
        return Series("line", "limit", [x[0], x[-1]], [y, y], label)

    x, values, limit = days(chart.points), chart.values(chart.points), individuals_limit(chart.reference_plans)
    means, reach = ewma(values.clip(-CLIP, CLIP))
    individuals = (
        Series("band", "expected", x, (-reach).tolist(), "EWMA limits", reach.tolist()),
        Series("points", "context", x, values.round(2).tolist(), "Plans"),
        Series("line", "observed", x, means.round(2).tolist(), "EWMA"),
        level(x, limit, "Limits for one plan"),
        level(x, -limit),
    )
    charts = [Chart(stream, "", "Organ doses over baseline (σ)", individuals, "date")]
    live, sums = chart.sums()
    if len(live) > 1:
        x = days(live)
        series = (
            Series("line", "observed", x, sums.high.round(2).tolist(), "Higher doses"),
            Series("line", "expected", x, sums.low.round(2).tolist(), "Lower doses"),
            level(x, DECISION_LIMIT, "Alarm"),
        )
        charts.append(Chart("CUSUM", "", "Cumulative sum (σ)", series, "date"))
    return tuple(charts)
