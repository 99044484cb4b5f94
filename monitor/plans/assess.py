"""A run's new plans, of all streams: their scores, findings and control charts."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from monitor.config.plans import PlanSettings
from monitor.findings.assessment import Assessment
from monitor.plans.checks.base import Scored
from monitor.plans.checks.scoring import score, score_table
from monitor.plans.control.chart_points import point_of
from monitor.plans.control.drift import PlanCharts, StreamChart, accept, cause_of, extend, find_drifts, pin
from monitor.plans.model.stream_model import PlanModel
from monitor.plans.records import PlanCase
from monitor.plans.report.daily import report_sections
from monitor.plans.report.drift import drift_finding
from monitor.plans.report.finding import plan_finding
from monitor.rulepacks import RulePacks

__all__ = ["PlanCharts", "accept", "assess"]


def assess(
    new: Sequence[PlanCase],
    models: Mapping[str, PlanModel],
    counts: Mapping[str, int],
    charts: PlanCharts | None,
    *,
    news_since: datetime | None,
    settings: PlanSettings,
    packs: RulePacks,
) -> tuple[Assessment, PlanCharts]:
    """Plans before `news_since` are history: they are scored, but move no chart and give only urgent findings."""
    results = [score(plan, models, counts, settings, packs) for plan in new]
    findings = [
        plan_finding(scored)
        for scored in results
        if scored.failed and (news_since is None or scored.plan.finished_at >= news_since or scored.urgent)
    ]
    streams, recovered = dict(charts.streams if charts else {}), []
    for stream, model in models.items():
        before = streams.get(stream)
        if chart := _charted(stream, before, model, results, news_since):
            streams[stream], drifts = find_drifts(chart)
            findings += [drift_finding(stream, drift) for drift in drifts]
            recovered += [cause_of(stream, era) for era in range(chart.era, streams[stream].era)]
            if before and not drifts and find_drifts(before)[1]:  # a correction took the drift away
                recovered.append(cause_of(stream, chart.era))
    charts = PlanCharts(streams)
    sections, notes = tuple(report_sections(results, models, charts)), tuple(_notes(results, models, counts, settings))
    found = tuple(findings)
    return Assessment(score_table(results), found, sections, notes, tuple(recovered), _counts(results)), charts


def _charted(
    stream: str, chart: StreamChart | None, model: PlanModel, results: Sequence[Scored], news_since: datetime | None
) -> StreamChart | None:
    cases = {scored.plan.case for scored in results}
    chart = chart or pin(model, lambda point: point.at < news_since if news_since else point.case not in cases)
    if chart is None:
        return None
    points = []
    for scored in results:
        if scored.stream == stream and scored.expectation and not scored.expectation.unusual:
            frozen = chart.baseline_digest == model.digest
            points.append(
                point_of(scored.plan, scored.expectation if frozen else chart.baseline.expect(scored.plan.record))
            )
    return extend(chart, list(filter(None, points)), cases, news_since)


def _notes(
    results: Sequence[Scored], models: Mapping[str, PlanModel], counts: Mapping[str, int], settings: PlanSettings
) -> Iterator[str]:
    for stream in sorted(({scored.stream for scored in results} | set(counts)) - set(models) - {""}):
        if (short := settings.min_plans - counts.get(stream, 0)) > 0:
            yield f"{stream}: needs {short} more plan{'s' * (short > 1)} for a model. Until then only rules apply."


def _counts(results: Sequence[Scored]) -> dict[str, int]:
    modelled = [(scored.plan.record, scored.expectation) for scored in results if scored.expectation]
    return {
        "Plans that no model and no constraint covered": sum(
            not scored.expectation and not scored.constraints.checked for scored in results
        ),
        "Plans with unusual anatomy, which the models cannot judge (the full report lists them)": sum(
            expectation.unusual for _, expectation in modelled
        ),
        "Plans that list no beams, for which nine equispaced coplanar ones were assumed": sum(
            expectation.method == "network" and not record.beam_directions for record, expectation in modelled
        ),
    }
