"""Outliers that are only the mark of something larger, a drift or a new protocol, and need no finding of their own."""

import numpy as np

from monitor.ct.checks.scoring import MODEL_FLAGS, URGENT_RATIO, Scored
from monitor.ct.control.baselines import CtCharts, Points
from monitor.ct.control.tracks import LEAST_SHIFT
from monitor.ct.model.regression import LIMIT_Z, OWN_EVENTS
from monitor.ct.report.drift_findings import Course
from monitor.ct.report.exam_findings import exam_cause
from monitor.ct.streams import Scans
from monitor.stats.groups import Members, group_median

_GROSS_SHIFT = np.log(1.6)


def keep_urgent(scored: Scored, judged: np.ndarray, course: Course) -> None:
    """Refits learn a rise that nobody has accepted. Three times the baseline stays urgent all the same.

    When the whole drift is that large, its own finding is the urgent one.
    """
    if course.shift < np.log(URGENT_RATIO):
        high = course.during & (course.change >= np.log(URGENT_RATIO))
        _, rows, own = np.intersect1d(judged, course.rows[high], assume_unique=True, return_indices=True)
        change, room = course.change[high][own], LIMIT_Z * course.sd[high][own]
        masked = ~scored.urgent[rows] & (change > room) & (np.log(scored.ratio[rows]) < change - LEAST_SHIFT)
        _rescore(scored, rows[masked], change[masked], room[masked], ())
        scored.flags["residual"][rows[masked]] = scored.follows_drift[rows[masked]] = True


def explained_by_drift(scored: Scored, judged: np.ndarray, course: Course, least: float) -> np.ndarray:
    """The flagged rows that are ordinary at the level that a drift has reached. `judged` are their window rows.

    After a modest drift they are scored against that level, and so lose their flags. After a gross one they keep them.
    """
    flagged = np.flatnonzero(scored.outlying & ~(scored.urgent | scored.flags["length"] | scored.flags["repeat"]))
    _, among, own = np.intersect1d(judged[flagged], course.rows, assume_unique=True, return_indices=True)
    rows, dose, surplus = flagged[among], scored.dose, course.surplus[own]
    room = np.abs(np.where(surplus > 0, dose.high[rows], dose.low[rows]) - dose.expected[rows])
    ordinary = course.during[own] & (np.abs(surplus) < np.maximum(room, least))
    # A dose that misfits its settings belongs to the drift only if the drift is itself such a misfit.
    ordinary &= ~scored.flags["technique"][rows] | (np.abs(scored.misfit[rows] - course.shift) < least)
    if abs(course.shift) < _GROSS_SHIFT:
        _rescore(
            scored, rows[ordinary], surplus[ordinary], room[ordinary], ("residual", "technique", "setting", "exam_dlp")
        )
        scored.follows_drift[rows[ordinary]] = True
    return rows[ordinary]


def settle_at_approved_levels(
    scored: Scored, judged: np.ndarray, window: Scans, points: Points, charts: CtCharts, least: float
) -> None:
    """The rolling model lags when a drift is undone or accepted. Doses at the approved level are no outliers then.

    While a fall is unreviewed, though, one dose at the old level is a high one.
    """
    levels = {key: chart.approved for key, chart in charts.streams.items() if chart.approved is not None}
    rows = np.flatnonzero(
        (scored.flags["residual"] | scored.flags["setting"] | scored.flags["exam_dlp"]) & ~scored.urgent
    )
    own, keys = judged[rows], window.streams["key"]
    surplus = points.value[own] - keys.map(levels).to_numpy(float)[window.stream[own]]
    room, excess = LIMIT_Z * points.sd[own], np.log(scored.ratio[rows])
    drifting = keys.isin([key for drift in charts.drifts for key in drift.baselines]).to_numpy()[window.stream[own]]
    lags = np.abs(excess - surplus) > LEAST_SHIFT
    settled = lags & (np.abs(surplus) < np.maximum(room, least)) & ~(drifting & (excess > 0))
    _rescore(scored, rows[settled], surplus[settled], room[settled], ("residual", "setting", "exam_dlp"))
    scored.follows_drift[rows[settled]] = True


def settle_new_streams(scored: Scored, judged: np.ndarray, window: Scans, points: Points, least: float) -> None:
    """Once a stream that the model never saw has shown its own level, that replaces the borrowed one.

    Its first events stay as its parents judged them, and the comparison with its peers covers the level itself.
    """
    borrowing = np.flatnonzero(scored.dose.judged & (scored.dose.own_events < OWN_EVENTS))
    stream, value, streams = window.stream[judged[borrowing]], points.value[judged[borrowing]], len(window.streams)
    surplus, room = value - group_median(stream, value, streams)[stream], LIMIT_Z * points.sd[judged[borrowing]]
    settled = (Members(stream, streams).ranks() >= OWN_EVENTS) & (np.abs(surplus) < np.maximum(room, least))
    settled &= scored.outlying[borrowing]
    _rescore(scored, borrowing[settled], surplus[settled], room[settled], ("residual", "length", "exam_dlp"))


def settle_new_habits(scored: Scored) -> None:
    """A setting that exam after exam keeps is the protocol's now. Only the first few are flagged for it."""
    scans, unusual = scored.scans, scored.flags["setting"]
    for stream in np.flatnonzero(np.bincount(scans.stream[unusual]) > OWN_EVENTS).tolist():
        rows = scans.members[stream]
        for name in (name for name, flagged in scored.unusual.items() if flagged[rows].any()):
            values = scored.departures[name].value[rows]
            changes = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
            kept_for = np.arange(len(rows)) - changes[np.searchsorted(changes, np.arange(len(rows)), "right") - 1]
            for value in np.unique(values[kept_for == OWN_EVENTS]):
                habitual = np.maximum.accumulate((values == value) & (kept_for >= OWN_EVENTS))
                scored.unusual[name][rows[habitual & (values == value)]] = False
    unusual &= np.logical_or.reduce(list(scored.unusual.values()))


def superseded_by_drift(course: Course, least: float) -> list[str]:
    """The causes of outliers that earlier runs raised before this drift's chart tripped, and that it explains."""
    scans, drift = course.scans, course.drift
    if drift.changed_s == drift.onset_s and not (scans.mask("new") & (scans.seconds <= drift.detected_s)).any():
        return []
    earlier = np.flatnonzero((scans.seconds >= drift.changed_s) & ~scans.mask("new"))
    flags = scans.events["flags"].iloc[earlier].astype(str)
    outlying = flags.str.contains("|".join(MODEL_FLAGS)).to_numpy(bool)
    ordinary = np.abs(course.surplus[earlier]) < np.maximum(LIMIT_Z * course.sd[earlier], least)
    ordinary &= ~flags.str.contains("technique|length|repeat|limit").to_numpy(bool)
    by_dlp = scans.of_stream("measure")[earlier] == "DLP"  # whose expected dose is not at hand
    ratio = np.where(
        by_dlp, np.exp(course.change[earlier]), scans.dose[earlier] / scans.numbers("expected_mgy")[earlier]
    )
    ordinary &= ratio < URGENT_RATIO
    exams = scans.events["exam"].to_numpy()[earlier]
    return [exam_cause(exam) for exam in np.setdiff1d(exams[outlying & ordinary], exams[outlying & ~ordinary])]


def cleared_by_correction(scored: Scored) -> list[str]:
    """The causes of exams in which a correction has left nothing that stands out."""
    scans, exams = scored.scans, scored.scans.events["exam"].to_numpy()
    corrected, still = exams[scans.mask("corrected") & scans.mask("new")], exams[scored.outlying | scored.limits.alert]
    return [exam_cause(exam) for exam in np.setdiff1d(corrected, still)]


def _rescore(scored: Scored, rows: np.ndarray, surplus: np.ndarray, room: np.ndarray, flags: tuple[str, ...]) -> None:
    dose = scored.dose
    dose.expected[rows] = np.log(scored.scans.dose[rows]) - surplus
    dose.low[rows], dose.high[rows] = dose.expected[rows] - room, dose.expected[rows] + room
    dose.z[rows] = LIMIT_Z * surplus / room
    for name in flags:
        scored.flags[name][rows] = False
