"""A stream's drift as a finding, and its control charts as pictures."""

from collections.abc import Sequence
from datetime import date

import numpy as np

from monitor.findings.figures import Chart, Series, Table
from monitor.findings.finding import Finding
from monitor.plans.control.chart_points import Point
from monitor.plans.control.drift import Drift, StreamChart, cause_of
from monitor.plans.report.pictures import plain_name
from monitor.stats.control_charts import CLIP, DECISION_LIMIT, ewma, individuals_limit


def drift_finding(stream: str, drift: Drift) -> Finding:
    usual_gy = drift.usual_gy
    rows = tuple((name, usual_gy[name] + gy, usual_gy[name], gy) for name, gy in drift.shifts_gy.items())
    organ, mean_gy, expected_gy, shift_gy = rows[0]
    onset = drift.run[0].at
    return Finding(
        cause=cause_of(stream, drift.chart.era),
        records="plans",
        kind="drift",
        summary=(
            f"Organ doses in {len(drift.run)} plans ({stream}) have been {'above' if drift.upward else 'below'} "
            f"their baseline since about {onset.day} {onset:%B %Y}. "
            f"The {plain_name(organ)} moved most: mean {mean_gy:.1f} Gy, expected {expected_gy:.1f}."
        ),
        onset=onset,
        detected_at=drift.alarm.at,
        severity=max(abs(float(np.median(drift.chart.values(drift.run)))), 1.0),
        cases=tuple(point.case for point in drift.run),
        protocol=stream,
        subject=organ,
        dose_ratio=1 + shift_gy / expected_gy,
        advice="Check for a change of planning template, objectives, margins, contouring, planner or dose algorithm.",
        tables=(Table(("Organ", "Mean (Gy)", "Expected (Gy)", "Shift (Gy)"), rows, "Medians since the onset"),),
        charts=stream_charts(stream, drift.chart),
    )


def stream_charts(stream: str, chart: StreamChart) -> tuple[Chart, ...]:
    """Individuals with their EWMA, and the CUSUM that raises `drift`."""
    days, cases = _days_and_cases(chart.points)
    values = chart.values(chart.points)
    means, reach = ewma(values.clip(-CLIP, CLIP))
    limit = individuals_limit(chart.reference_plans)
    series: tuple[Series, ...] = (
        Series("band", "expected", days, (-reach).tolist(), "EWMA limits", reach.tolist()),
        Series("points", "context", days, values.round(2).tolist(), "Plans", cases=cases),
        Series("line", "observed", days, means.round(2).tolist(), "EWMA", cases=cases),
        _level(days, limit, "Limits for one plan"),
        _level(days, -limit),
    )
    individuals = Chart(stream, "", "Organ doses over baseline (σ)", series, "date")
    live, sums = chart.sums()
    if len(live) < 2:
        return (individuals,)
    days, cases = _days_and_cases(live)
    series = (
        Series("line", "observed", days, sums.high.round(2).tolist(), "Higher doses", cases=cases),
        Series("line", "expected", days, sums.low.round(2).tolist(), "Lower doses", cases=cases),
        _level(days, DECISION_LIMIT, "Alarm"),
    )
    return individuals, Chart("CUSUM", "", "Cumulative sum (σ)", series, "date")


def _days_and_cases(points: Sequence[Point]) -> tuple[list[float], list[int]]:
    return [float((point.at.date() - date(1970, 1, 1)).days) for point in points], [point.case for point in points]


def _level(days: list[float], y: float, label: str = "") -> Series:
    return Series("line", "limit", [days[0], days[-1]], [y, y], label)
