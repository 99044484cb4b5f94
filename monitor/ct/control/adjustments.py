"""Outliers that are only the mark of something larger, a drift or a new protocol, and need no finding of their own."""

import math
from collections.abc import Iterator

import numpy as np

from monitor.ct.checks.adjustments import Adjustment, Rule, from_texts
from monitor.ct.checks.base import Evidence
from monitor.ct.checks.scoring import Scored, adjust, checks, flagged_by
from monitor.ct.checks.setting import is_unusual
from monitor.ct.control.baselines import CtCharts, Points
from monitor.ct.control.drift import DriftExams
from monitor.ct.model.fit import LEAST_SHIFT
from monitor.ct.model.regression import LIMIT_Z, OWN_EVENTS
from monitor.ct.model.usual_settings import SETTINGS
from monitor.ct.streams import UNITS, Scans, body_parts, modulation_off, text_codes
from monitor.findings.check import URGENT_RATIO
from monitor.rulepacks import RulePacks
from monitor.stats.groups import Members, group_median

_GROSS_SHIFT = math.log(1.6)  # in so large a drift, each exam keeps its flags, though the drift's finding covers it
_URGENT_SHIFT = math.log(URGENT_RATIO)


def adjust_for_history(
    scored: Scored, in_window: np.ndarray, points: Points, charts: CtCharts, drifts: list[DriftExams], packs: RulePacks
) -> tuple[Scored, np.ndarray]:
    """Each rule sees the result of those before it. Also returns the events that a drift's finding covers.

    `in_window` gives each scored event's row in the window of history, by which `points` and `drifts` go.
    """
    points = points.take(in_window)
    scored = adjust(scored, [*_stream_traits(scored.evidence, packs), *_usual_settings(scored)])
    scored = adjust(scored, _new_streams(scored, points))
    explained = np.zeros(len(in_window), bool)
    for drift in drifts:
        scored = adjust(scored, _far_above_baseline(scored, in_window, drift))
        ordinary = _ordinary_in_drift(scored, in_window, drift)
        explained[[one.row for one in ordinary]] = True
        if abs(drift.shift) < _GROSS_SHIFT:
            scored = adjust(scored, ordinary)
    return adjust(scored, _at_approved_levels(scored, points, charts)), explained


def _stream_traits(evidence: Evidence, packs: RulePacks) -> Iterator[Adjustment]:
    """What the whole stream showed, where that bears on the score and the event alone would show otherwise."""
    scans = evidence.scans
    predictions = (evidence.dose, evidence.technique, evidence.length, evidence.exam_dlp)
    unseen = np.isin(scans.stream, scans.stream[np.any([one.own_events == 0 for one in predictions], axis=0)])
    fixed = scans.of_stream("fixed")
    for row in np.flatnonzero(unseen & (fixed != modulation_off(scans.events))).tolist():
        yield Adjustment(row, "fixed_current", value=bool(fixed[row]))

    codes, regions = text_codes(scans.events["region"])
    region = np.array(regions, object)[codes]
    rows = np.flatnonzero(region != scans.of_stream("region"))
    alone = scans.streams.iloc[scans.stream[rows]].assign(region=region[rows])
    for row in rows[unseen[rows] | (alone["part"].to_numpy() != body_parts(alone, packs))].tolist():
        yield Adjustment(row, "usual_region", value=scans.named("region", row))


def _usual_settings(scored: Scored) -> Iterator[Adjustment]:
    """A setting that exam after exam keeps is the protocol's now. Only the first few are flagged for it."""
    evidence, scans = scored.evidence, scored.evidence.scans
    for stream in np.flatnonzero(np.bincount(scans.stream[scored.outlying]) > OWN_EVENTS).tolist():
        rows = scans.members[stream]
        flagged = rows[scored.outlying[rows]]
        unusual = {name: flagged[is_unusual(evidence, name, flagged)] for name in SETTINGS}
        if len(np.unique(np.concatenate(list(unusual.values())))) <= OWN_EVENTS:
            continue
        for name, own in unusual.items():
            values = evidence.departures[name].value
            spell = np.cumsum(np.append(True, values[rows[1:]] != values[rows[:-1]]))
            kept_for = np.arange(len(rows)) - np.searchsorted(spell, spell)
            usual_from = {values[row]: row for row in rows[kept_for == OWN_EVENTS][::-1]}
            for row in own.tolist():
                if row >= usual_from.get(values[row], math.inf):
                    yield Adjustment(row, "usual_setting", setting=name, value=float(values[row]))


def _new_streams(scored: Scored, points: Points) -> list[Adjustment]:
    """Once a stream that the model never saw has shown its own level, that replaces the borrowed one.

    Its first events stay as its parents judged them, and the comparison with its peers covers the level itself.
    """
    evidence = scored.evidence
    rows = np.flatnonzero(evidence.dose.borrowed)
    stream, streams = evidence.scans.stream[rows], len(evidence.scans.streams)
    excess = points.value[rows] - group_median(stream, points.value[rows], streams)[stream]
    room = LIMIT_Z * points.sd[rows]
    established = Members(stream, streams).ranks() >= OWN_EVENTS
    chosen = scored.outlying[rows] & established & _within(excess, room, evidence.least_excess)
    return _against_level("new_stream", evidence.scans, rows[chosen], excess[chosen], room[chosen])


def _far_above_baseline(scored: Scored, in_window: np.ndarray, drift: DriftExams) -> list[Adjustment]:
    """Refits learn a rise that nobody has accepted. Three times the baseline stays urgent all the same."""
    if drift.shift >= _URGENT_SHIFT:
        return []  # the drift's own finding is the urgent one
    high = np.flatnonzero(drift.during & (drift.change >= _URGENT_SHIFT))
    _, rows, own = np.intersect1d(in_window, drift.rows[high], assume_unique=True, return_indices=True)
    excess, room = drift.change[high[own]], LIMIT_Z * drift.sd[high[own]]
    hidden = scored.evidence.reference.excess[rows] < excess - LEAST_SHIFT
    chosen = hidden & (excess > room) & ~scored.urgent[rows]
    return _against_level("pinned_baseline", scored.evidence.scans, rows[chosen], excess[chosen], room[chosen])


def _ordinary_in_drift(scored: Scored, in_window: np.ndarray, drift: DriftExams) -> list[Adjustment]:
    """The flagged events that are ordinary at the level that a drift has reached."""
    evidence, reference = scored.evidence, scored.evidence.reference
    flagged = np.flatnonzero(scored.outlying & ~scored.urgent)
    _, among, own = np.intersect1d(in_window[flagged], drift.rows, assume_unique=True, return_indices=True)
    rows, excess = flagged[among], drift.excess[own]
    room = np.abs(np.where(excess > 0, reference.high[rows], reference.low[rows]) - reference.expected[rows])
    chosen = drift.during[own] & _within(excess, room, evidence.least_excess)
    for check in checks():
        if check.raises == "outlier":
            chosen &= ~scored.flags[check.flag][rows] | check.fits_drift(evidence, rows, drift.shift)
    return _against_level("drift", evidence.scans, rows[chosen], excess[chosen], room[chosen])


def _at_approved_levels(scored: Scored, points: Points, charts: CtCharts) -> list[Adjustment]:
    """The rolling model lags when a drift is undone or accepted. Doses at the approved level are no outliers then."""
    evidence, scans = scored.evidence, scored.evidence.scans
    rows = np.flatnonzero(scored.failing(lambda check: "approved_level" in check.waived_by) & ~scored.urgent)
    levels = {key: chart.approved for key, chart in charts.streams.items() if chart.approved is not None}
    excess = points.value[rows] - scans.streams["key"].map(levels).to_numpy(float)[scans.stream[rows]]
    room = LIMIT_Z * points.sd[rows]
    chosen = np.abs(evidence.reference.excess[rows] - excess) > LEAST_SHIFT
    chosen &= _within(excess, room, evidence.least_excess)
    # While a fall is unreviewed, one dose at the old level is a high one.
    drifting = scans.in_streams("key", *(key for drift in charts.drifts for key in drift.baselines))
    chosen &= ~(drifting[rows] & (evidence.reference.excess[rows] > 0))
    return _against_level("approved_level", scans, rows[chosen], excess[chosen], room[chosen])


def _within(excess: np.ndarray, room: np.ndarray, least_excess: float) -> np.ndarray:
    return np.abs(excess) < np.maximum(room, least_excess)


def _against_level(
    rule: Rule, scans: Scans, rows: np.ndarray, excess: np.ndarray, room: np.ndarray
) -> list[Adjustment]:
    """`excess` is each dose over the level, and `room` is 3σ, both in logs."""
    levels = zip(rows.tolist(), (scans.dose[rows] / np.exp(excess)).tolist(), np.exp(room).tolist(), strict=True)
    return [Adjustment(row, rule, level, UNITS[scans.named("measure", row)], factor) for row, level, factor in levels]


def superseded_by_drift(drift: DriftExams, least_excess: float) -> list[int]:
    """The exams that earlier runs raised as outliers before this drift's chart tripped, and that it explains."""
    scans, new = drift.scans, drift.scans.mask("new")
    just_detected = (new & (scans.seconds <= drift.state.detected_s)).any()
    if drift.state.changed_s == drift.state.onset_s and not just_detected:
        return []
    rows = np.flatnonzero((scans.seconds >= drift.state.changed_s) & ~new)
    earlier = scans.events.iloc[rows]
    outlying = flagged_by(earlier["flags"], lambda check: check.raises == "outlier")
    ordinary = ~flagged_by(earlier["flags"], lambda check: check.raises and "approved_level" not in check.waived_by)
    ordinary &= _within(drift.excess[rows], LIMIT_Z * drift.sd[rows], least_excess)

    # What was urgent stays. The window has no expected DLP, so the baseline stands in for that.
    level = scans.numbers("expected_mgy")[rows]
    for one in from_texts(earlier.get("adjustments", ())):
        level[one.row] = one.level or level[one.row]
    by_dlp = scans.in_streams("measure", "DLP")[rows]
    ordinary &= np.where(by_dlp, np.exp(drift.change[rows]), scans.dose[rows] / level) < URGENT_RATIO
    exams = earlier["exam"].to_numpy()
    return np.setdiff1d(exams[outlying & ordinary], exams[outlying & ~ordinary]).tolist()


def cleared_by_correction(scored: Scored) -> list[int]:
    """The exams in which a correction has left nothing that stands out."""
    scans = scored.evidence.scans
    exams = scans.events["exam"].to_numpy()
    corrected = scans.mask("corrected") & scans.mask("new")
    return np.setdiff1d(exams[corrected], exams[scored.outlying | scored.urgent]).tolist()
