"""Each drift in words, with the setting that changed, and the outliers that it explains."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
import pandas as pd

from monitor.ct.checks.scoring import URGENT_RATIO
from monitor.ct.control.baselines import Drift, Points
from monitor.ct.model.quantities import KVP_EXPONENT
from monitor.ct.model.usual_settings import SETTINGS, setting_values
from monitor.ct.report.wording import UNITS, compared, day_of, figure, listed, sentence, setting_text
from monitor.ct.streams import Scans
from monitor.findings.figures import Chart, Series, Table
from monitor.findings.finding import Finding
from monitor.findings.wording import counted
from monitor.stats.control_charts import CLIP, clipped_mean
from monitor.stats.groups import group_median, group_sum

_COMPARED_EXAMS = 200  # before the onset, in each stream
_CHART_POINTS = 75  # on each side of the onset


@dataclass(frozen=True)
class Course:
    """The rows of a drift's streams, and where each stands against its baseline."""

    drift: Drift
    scans: Scans
    rows: np.ndarray
    change: np.ndarray  # NaN in a stream that has no baseline
    sd: np.ndarray
    charted: np.ndarray

    @cached_property
    def during(self) -> np.ndarray:
        return (self.scans.seconds >= self.drift.onset_s) & (self.scans.seconds < (self.drift.ended_s or np.inf))

    @property
    def cases(self) -> list[int]:
        """Those that led to the alarm, and this run's."""
        scans = self.scans
        return scans.case[self.during & (scans.mask("new") | (scans.seconds <= self.drift.detected_s))].tolist()

    @cached_property
    def measured(self) -> np.ndarray:
        """The exams that show the level now, or the level reached by a drift that has ended."""
        usable = self.charted & self.during & np.isfinite(self.change)
        latest = usable & (self.scans.seconds >= self.drift.changed_s)
        return latest if latest.any() else usable

    @cached_property
    def shift(self) -> float:
        measured = self.measured
        return clipped_mean(self.change[measured], self.sd[measured]) if measured.any() else self.drift.shift

    @cached_property
    def surplus(self) -> np.ndarray:
        """Each event's log dose over the level that its stream has reached."""
        shift, measured, streams = self.shift, self.measured, len(self.scans.streams)
        own = group_median(self.scans.stream[measured], self.change[measured], streams)
        own[group_sum(self.scans.stream[measured], None, streams) < 5] = shift
        return self.change - own[self.scans.stream] * self.during


def trace(drift: Drift, scans: Scans, points: Points) -> Course:
    streams = scans.streams
    covered = streams["key"] == drift.stream if drift.stream else streams["scanner_key"] == drift.scanner
    rows = np.sort(
        np.concatenate([np.zeros(0, int), *(scans.members[one] for one in np.flatnonzero(covered).tolist())])
    )
    baseline = streams["key"].map({key: level.mean for key, level in drift.baselines.items()}).to_numpy(float)
    change = points.value[rows] - baseline[scans.stream[rows]]
    return Course(drift, scans.take(rows), rows, change, points.sd[rows], points.charted[rows])


def drift_finding(courses: list[Course]) -> Finding:
    """The streams of one protocol may share a cause. The busiest that has not returned speaks for them."""
    course = max(courses, key=lambda one: (one.drift.ended_s is None, one.during.sum()))
    drift, scans, during = course.drift, course.scans, course.during
    ratio, stream = float(np.exp(course.shift)), scans.streams.iloc[scans.stream[-1]]
    onset, detected_at, ended = (
        datetime.fromtimestamp(seconds, scans.time(0).tzinfo)
        for seconds in (drift.onset_s, min(one.drift.detected_s for one in courses), drift.ended_s or 0)
    )
    exams = counted(len(np.unique(scans.exam[during])), "exam")
    when = f"from about {day_of(onset)} to {day_of(ended)}" if drift.ended_s else f"since about {day_of(onset)}"
    if drift.stream:
        text = f"{scans.title(scans.stream[-1])}: {compared(ratio)} its baseline across {exams}, {when}"
        if (measured := course.measured).any():
            typical = float(np.median(scans.dose[measured]))
            unit = UNITS[stream["measure"]]
            text += f" ({stream['measure']} {figure(typical)} {unit} where {figure(typical / ratio)} was expected)"
    else:
        protocols = counted(scans.streams["protocol_name"].iloc[scans.stream[during]].nunique(), "protocol")
        name = stream["scanner"] or "Unnamed scanner"
        text = f"{name}, the whole scanner: {compared(ratio)} its baseline across {exams} in {protocols}, {when}"
    changed, advice = _what_changed(course, ratio)
    if ratio < 1:
        advice += " Check that image quality is still adequate."
    if drift.ended_s:
        changed += " It has since returned to its baseline."
    return Finding(
        cause=drift.cause,
        records="ct",
        kind="drift",
        summary=f"{text}. {changed}".strip(),
        onset=min(onset, detected_at),
        detected_at=detected_at,
        severity=max(abs(float(np.log(ratio))) / np.log(1.1), 1.0),
        cases=tuple(case for one in courses for case in one.cases),
        scanner=stream["scanner"],
        protocol=(stream["protocol"] or "no protocol") if drift.stream else "",
        dose_ratio=ratio,
        urgent=ratio >= URGENT_RATIO,
        advice=advice,
        tables=() if drift.stream else (_by_protocol(course),),
        charts=(_chart(course),),
    )


def _what_changed(course: Course, ratio: float) -> tuple[str, str]:
    scans, after = course.scans, course.measured
    before = np.flatnonzero(course.charted & (scans.seconds < course.drift.onset_s))
    before = pd.Series(before).groupby(scans.stream[before]).tail(_COMPARED_EXAMS).to_numpy()
    streams = len(scans.streams)

    def medians(values: np.ndarray) -> np.ndarray:
        both = np.array([group_median(scans.stream[rows], values[rows], streams) for rows in (before, after)])
        return both[:, np.isfinite(both).all(axis=0)]

    changes = []
    for name, setting in SETTINGS.items():
        old, new = medians(setting_values(scans, name))
        moved = np.abs(np.log(new / old)) > 0.04
        if course.drift.stream and moved.any():
            changes.append(f"{setting.label} went from {setting_text(name, old[0])} to {setting_text(name, new[0])}")
        elif moved.sum() >= max(len(moved) / 3, 1):
            changes.append(f"{setting.label} changed in {moved.sum()} of {counted(len(moved), 'protocol')}")
    check_edit = "Check the protocol for an edit." if course.drift.stream else "Check for a service visit or an update."
    if changes:
        return " ".join(sentence(change) for change in changes), check_edit

    def follows(values: np.ndarray) -> bool | None:
        """Whether this accounts for most of the shift; None when it is not recorded."""
        old, new = medians(np.log(values))
        return bool(np.median(new - old) / np.log(ratio) > 0.5) if len(old) and ratio != 1 else None

    if scans.streams["measure"].iloc[scans.stream[-1]] == "DLP" and follows(scans.positive("scan_length_mm")):
        return f"Scans became {'longer' if ratio > 1 else 'shorter'}.", "Check how the scan range is being planned."
    output = scans.positive("ctdivol_mgy") / scans.positive("tube_current_ma")
    by_output = follows(output / np.nan_to_num(scans.positive("kvp"), nan=120) ** KVP_EXPONENT)
    if by_output is None:
        return "", check_edit
    if by_output:
        return "The dose for the same tube current changed.", "Check the scanner's calibration, and its filter."
    text = f"Tube current for the same patient size {'rose' if ratio > 1 else 'fell'}, with no other recorded change."
    return text, f"{check_edit} Look at the noise index or dose-right setting, and at patient centring."


def _by_protocol(course: Course) -> Table:
    measured = course.measured
    protocol = course.scans.of_stream("protocol")[measured]
    table = pd.Series(course.change[measured]).groupby(protocol).agg(["size", "median"]).nlargest(25, "size")
    rows = tuple((str(name), int(count), float(np.exp(change))) for name, count, change in table.itertuples())
    return Table(("Protocol", "Exams", "Dose ÷ baseline"), rows, "The busiest protocols since the change")


def _chart(course: Course) -> Chart:
    scans, usable = course.scans, course.charted & np.isfinite(course.change)
    since = np.flatnonzero(usable & (scans.seconds >= course.drift.onset_s))
    before = np.flatnonzero(usable & (scans.seconds < course.drift.onset_s))[-max(len(since), _CHART_POINTS) :]
    before, since = (rows[:: max(-(-len(rows) // _CHART_POINTS), 1)] for rows in (before, since))
    shown = np.concatenate([before, since]) if len(before) + len(since) else np.arange(1)
    days = [float(scans.day[shown].min()), float(scans.day[shown].max())]
    reach = float(np.exp(CLIP * np.nanmedian(course.sd[shown])))
    series = (
        Series("band", "expected", days, [1 / reach] * 2, "Usual range", [reach] * 2),
        Series("line", "expected", days, [1.0, 1.0], "Baseline"),
        Series("points", "context", listed(scans.day[before]), listed(np.exp(course.change[before])), "Before"),
        Series("points", "observed", listed(scans.day[since]), listed(np.exp(course.change[since])), "Since"),
    )
    return Chart("Dose against the baseline, for patient size", "", "Dose ÷ baseline", series, "date", "log")
