"""Score a run's new CT events, move the control charts, and turn it all into findings."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd

from monitor.config.ct import CtSettings
from monitor.ct import rules
from monitor.ct.checks.scoring import NO_MODEL, Scored, score, score_table
from monitor.ct.control.adjustments import (
    cleared_by_correction,
    explained_by_drift,
    keep_urgent,
    settle_at_approved_levels,
    settle_new_habits,
    settle_new_streams,
    superseded_by_drift,
)
from monitor.ct.control.baselines import CtCharts, Drift, chart_points
from monitor.ct.control.drift import run_charts
from monitor.ct.control.peers import peer_findings
from monitor.ct.control.silence import silence_findings
from monitor.ct.events import SCORE_NUMBERS
from monitor.ct.model.models import LEAST_EVENTS, CtModel
from monitor.ct.model.quantities import dose_rows
from monitor.ct.report import daily as sections
from monitor.ct.report.dose_chart import DoseCharts
from monitor.ct.report.drift_findings import drift_finding, trace
from monitor.ct.report.exam_findings import Outliers
from monitor.ct.report.limit_findings import limit_findings
from monitor.ct.report.reference_levels import reference_section
from monitor.ct.size import patient_sizes
from monitor.ct.streams import Scans, sort_into_streams
from monitor.findings.assessment import Assessment
from monitor.findings.finding import Finding
from monitor.rulepacks import RulePacks

__all__ = ["CtCharts", "accept", "assess", "rescore"]


def assess(
    events: pd.DataFrame,
    model: CtModel | None,
    charts: CtCharts | None,
    *,
    learnt: bool,
    news_since: datetime | None,
    now: datetime | None,
    settings: CtSettings,
    packs: RulePacks,
) -> tuple[Assessment, CtCharts]:
    """`events` are the window and the `new` rows, in time order. `now` is None in an audit.

    `learnt` says that the model was fitted on the new rows too. Those before `news_since` are history: they are
    scored, but trip no chart, and raise a finding only when urgent.
    """
    rules.check_packs(packs)
    charts, model = charts.copy() if charts else CtCharts(), model or NO_MODEL
    if events.empty:
        return Assessment(pd.DataFrame(columns=["case", "status", "reason", "flags", *SCORE_NUMBERS])), charts
    window = sort_into_streams(events, packs)
    sizes, new = patient_sizes(window), window.mask("new")
    news = new & (window.seconds >= (news_since.timestamp() if news_since else -np.inf))

    rows = dose_rows(window, sizes, model.predictors)
    points = chart_points(window, rows, model, charts, news)
    moved = run_charts(window, points, charts)
    site = rules.site_rules(packs)
    peers = list(peer_findings(window, rows, points, charts, site, settings))
    silent = [
        (one, not news_since or one.onset >= news_since or one.cause in charts.standing)
        for one in silence_findings(window, now, site)
    ]
    standing, ended = _standing([*peers, *silent], charts)

    # An exam is judged whole, so its earlier events are scored again beside the new ones.
    judged = np.flatnonzero(np.isin(window.exam, window.exam[new]))
    scans = window.take(judged)
    in_model = scans.mask("trainable") & (learnt | ~new[judged]) & (scans.case <= model.last_case)
    scored = score(scans, sizes.take(judged), model, in_model, settings, packs)
    least = float(np.log(settings.min_dose_ratio))
    settle_new_habits(scored)
    settle_new_streams(scored, judged, window, points, least)
    explained, superseded = np.zeros(len(scans), bool), cleared_by_correction(scored)
    drifts = [*charts.drifts, *(drift for drift in moved.drifts if drift.ended_s)]
    courses = [course for drift in drifts if len((course := trace(drift, window, points)).rows)]
    for course in courses:
        course.drift.reported_shift = course.shift
        keep_urgent(scored, judged, course)
        explained[explained_by_drift(scored, judged, course, least)] = True
        superseded += superseded_by_drift(course, least)
    settle_at_approved_levels(scored, judged, window, points, charts, least)
    causes = dict.fromkeys(drift.cause for drift in moved.drifts)
    drift_findings = [drift_finding([one for one in courses if one.drift.cause == cause]) for cause in causes]
    over = {*moved.folded, *(one.cause for one in moved.drifts if one.ended_s and not _began_in(one, window, news))}

    dose_charts = DoseCharts(window, judged, points.adjustment.slopes, settings.min_dose_ratio)
    own = scored.urgent & new[judged] | scored.outlying & ~explained & news[judged]
    outliers = list(Outliers(scored, dose_charts, settings).findings(own))
    in_outlier = np.isin(scans.exam, scans.exam[own])
    limits = limit_findings(scored, scored.flags["limit"] & news[judged] & ~in_outlier, dose_charts)
    assessment = Assessment(
        scores=score_table(scored, model, settings)[new[judged]].reset_index(drop=True),
        findings=(*drift_findings, *standing, *outliers, *limits),
        recovered=(
            *ended,
            *sorted(over - {drift.cause for drift in charts.drifts}),
            *sorted(set(superseded) - {finding.cause for finding in outliers}),
        ),
    )
    return _with_report(assessment, scored, window, model, packs), charts


def rescore(
    events: pd.DataFrame, model: CtModel | None, *, learnt: bool, settings: CtSettings, packs: RulePacks
) -> pd.DataFrame:
    """The scores of some whole exams by the model alone: those of `assess`, unless a drift explained them."""
    scans, model = sort_into_streams(events, packs), model or NO_MODEL
    scored = score(scans, patient_sizes(scans), model, scans.mask("trainable") & learnt, settings, packs)
    return score_table(scored, model, settings)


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


def _began_in(drift: Drift, window: Scans, news: np.ndarray) -> bool:
    """A drift that began and ended within one run has yet to be seen by anyone."""
    return bool((news & (window.seconds == drift.detected_s)).any())


def _with_report(assessment: Assessment, scored: Scored, window: Scans, model: CtModel, packs: RulePacks) -> Assessment:
    new, notes, parts = scored.scans.mask("new"), [], []
    if not model.dose:
        notes.append(f"There is no CT model yet, so only limits were checked. It needs {LEAST_EVENTS} usable events.")
    counts = {"CT events with no model and no limit, apart from the alert value": sections.uncovered(scored, new)}
    if new.any():
        parts += [
            sections.coverage_section(scored, new),
            sections.leverage_section(scored, new),
            reference_section(window, packs),
        ]
    if model.dose:
        parts.append(sections.model_section(model))
    return replace(assessment, sections=tuple(parts), notes=tuple(notes), counts=counts)
