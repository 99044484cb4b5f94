"""Score a run's new CT events, move the control charts, and turn it all into findings."""

from datetime import datetime

import numpy as np
import pandas as pd

from monitor.config.methods import CtSettings
from monitor.ct import rules
from monitor.ct.checks.adjustments import from_texts
from monitor.ct.checks.base import gather
from monitor.ct.checks.scoring import adjust, score, score_table
from monitor.ct.control import adjustments
from monitor.ct.control.baselines import CtCharts, chart_points
from monitor.ct.control.drift import DriftExams, run_charts
from monitor.ct.control.peers import above_peers
from monitor.ct.control.silence import silences
from monitor.ct.events import SCORE_NUMBERS
from monitor.ct.model.models import NO_MODEL, CtModel
from monitor.ct.model.quantities import dose_rows
from monitor.ct.report import daily
from monitor.ct.report.dose_chart import DoseCharts
from monitor.ct.report.exam_findings import exam_cause, exam_findings, limit_findings
from monitor.ct.report.standing_findings import drift_finding, peer_finding, silence_finding
from monitor.ct.size import patient_sizes
from monitor.ct.streams import sort_into_streams, with_traits
from monitor.findings.finding import Assessment, Finding
from monitor.rulepacks import RulePacks


def assess(
    events: pd.DataFrame,
    model: CtModel | None,
    charts: CtCharts | None,
    *,
    learnt: bool | np.ndarray,
    news_since: datetime | None,
    now: datetime | None,
    settings: CtSettings,
    packs: RulePacks,
) -> tuple[Assessment, CtCharts]:
    """`events` are the window and the `new` rows, in time order. `now` is None in an audit.

    The window's rows bring their stored `flags`, `expected_mgy` and `adjustments`, which tell what was urgent.
    `learnt` says which new rows the model was fitted on too. Those before `news_since` are history: they are
    scored, but trip no chart, and raise a finding only when urgent.
    """
    rules.check_packs(packs)
    charts = charts.copy() if charts else CtCharts()
    model = model or NO_MODEL
    if events.empty:
        columns = ["case", "status", "reason", "flags", *SCORE_NUMBERS, "adjustments"]
        return Assessment(pd.DataFrame(columns=columns)), charts
    window = sort_into_streams(events, packs)
    sizes = patient_sizes(window)
    new = window.mask("new")
    news = new & (window.seconds >= (news_since.timestamp() if news_since else -np.inf))

    doses = dose_rows(window, sizes, model.predictors)
    points = chart_points(window, doses, model, charts, news)
    moved = run_charts(window, points, charts)
    drifts = [DriftExams(drift, window, points) for drift in (*charts.drifts, *moved.ended)]
    drifts = [drift for drift in drifts if len(drift.rows)]
    for drift in drifts:
        drift.state.reported_shift = drift.shift
    causes = dict.fromkeys(drift.cause for drift in moved.drifts)
    drift_findings = [drift_finding([one for one in drifts if one.state.cause == cause]) for cause in causes]

    site = rules.site_rules(packs)
    peers = above_peers(window, doses, points, charts, site, settings)
    holding = [(peer_finding(one, window), one.news) for one in peers]
    for finding in map(silence_finding, silences(window, now, site)):
        holding.append((finding, not news_since or finding.onset >= news_since or finding.cause in charts.standing))
    standing, ended = _standing(holding, charts)
    del doses  # as large as the window, and scoring is the peak of a run's memory

    # An exam is judged whole, so its earlier events are scored again beside the new ones.
    rows = np.flatnonzero(np.isin(window.exam, window.exam[new]))
    scans = window.take(rows)
    in_model = window.mask("trainable") & (learnt | ~new)
    evidence = gather(scans, sizes.take(rows), model, in_model[rows], settings, packs)
    scored, in_drift = adjustments.adjust_for_history(score(evidence), rows, points, charts, drifts, packs)

    dose_charts = DoseCharts(scored, window, rows, points.curves.slopes)
    raising = (scored.urgent & new[rows]) | (scored.outlying & ~in_drift & news[rows])
    outliers = list(exam_findings(scored, raising, dose_charts))
    limits = limit_findings(scored.evidence, news[rows] & ~np.isin(scans.exam, scans.exam[raising]), dose_charts)
    withdrawn = adjustments.cleared_by_correction(scored)
    for drift in drifts:
        withdrawn += adjustments.superseded_by_drift(drift, evidence.least_excess)
    uncovered = new[rows] & ~evidence.dose.judged & ~evidence.limits.covered
    assessment = Assessment(
        scores=score_table(scored, model)[new[rows]].reset_index(drop=True),
        findings=(*drift_findings, *standing, *outliers, *limits),
        sections=tuple(daily.sections(scored, window, model, packs)),
        notes=() if model.dose else (daily.NO_MODEL_NOTE,),
        recovered=(
            *ended,
            *sorted(moved.recovered(window.seconds[news]) - {drift.cause for drift in charts.drifts}),
            *sorted(set(map(exam_cause, withdrawn)) - {finding.cause for finding in outliers}),
        ),
        counts={"CT events with no model and no limit, apart from the alert value": int(uncovered.sum())},
    )
    return assessment, charts


def rescore(
    events: pd.DataFrame, model: CtModel | None, *, learnt: bool, settings: CtSettings, packs: RulePacks
) -> pd.DataFrame:
    """The scores of some whole exams. With their stored `adjustments` as a column, these are the scores of `assess`."""
    model = model or NO_MODEL
    scans = sort_into_streams(events, packs)
    stored = from_texts(events.get("adjustments", ()))
    if "adjustments" in events:
        scans = with_traits(scans, stored, packs)
    evidence = gather(scans, patient_sizes(scans), model, scans.mask("trainable") & learnt, settings, packs)
    return score_table(adjust(score(evidence), stored), model)


def accept(charts: CtCharts, cause: str) -> CtCharts:
    """A review accepted this drift, so the level that it reached is the baseline from now on."""
    accepted = charts.copy()
    for drift in (drift for drift in accepted.drifts if drift.cause == cause):
        for key, level in drift.baselines.items():
            accepted.streams[key].approved = level.mean + drift.reported_shift
    accepted.drifts = [drift for drift in accepted.drifts if drift.cause != cause]
    return accepted


def _standing(holding: list[tuple[Finding, bool]], charts: CtCharts) -> tuple[list[Finding], list[str]]:
    """The peer and silence findings that have news, and the causes that no longer hold. Updates `charts`."""
    holds = [finding.cause for finding, news in holding if news or finding.cause in charts.standing]
    ended = [cause for cause in charts.standing if cause not in holds]
    charts.standing = holds
    return [finding for finding, news in holding if news], ended
