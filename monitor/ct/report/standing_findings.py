"""Findings that go on affecting patients: a drift, a difference from peers, and a silent scanner."""

import math
from datetime import datetime

import numpy as np
import pandas as pd

from monitor.ct.control.drift import DriftExams
from monitor.ct.control.peers import PEER_RATIO, AbovePeers
from monitor.ct.control.silence import Silence
from monitor.ct.model.quantities import KVP_EXPONENT
from monitor.ct.model.usual_settings import SETTINGS, setting_values
from monitor.ct.report.wording import compared, dose_axis, exam_points, listed, long_date, sentence, setting_text
from monitor.ct.streams import UNITS, Scans
from monitor.findings.check import URGENT_RATIO
from monitor.findings.figures import Chart, Series, Table
from monitor.findings.finding import Finding
from monitor.findings.wording import counted, figure
from monitor.stats.control_charts import CLIP
from monitor.stats.groups import group_median

_COMPARED_EXAMS = 200  # before the onset, in each stream
_CHART_POINTS = 75  # on each side of the onset
_SEVERITY_UNIT = np.log(1.1)  # about the least shift that raises an alarm
_SETTING_MOVED = 0.04  # in logs: more than the rounding of a recorded setting
_CHARTED_PEERS, _LISTED_STREAMS, _CHARTED_SILENT_DAYS = 11, 40, 60
_BASES = {
    "protocol": lambda peers: f"the same protocol on {counted(len(peers), 'other scanner')}",
    "family": lambda peers: f"{len(peers)} established protocols for the same body region",
    "old scanner": lambda peers: "the scanner, which went out of use as it began",
    "old protocol": lambda peers: f'"{peers["protocol"].iloc[0]}", which went out of use as it began',
}


def drift_finding(drifts: list[DriftExams]) -> Finding:
    """The streams of one protocol may share a cause. The busiest that has not returned speaks for them."""
    drift = max(drifts, key=lambda one: (one.state.ended_s is None, one.during.sum()))
    state, scans, during = drift.state, drift.scans, drift.during
    ratio = float(np.exp(drift.shift))
    stream = scans.streams.iloc[scans.stream[-1]]
    zone = scans.time(0).tzinfo
    onset = datetime.fromtimestamp(state.onset_s, zone)
    detected_at = datetime.fromtimestamp(min(one.state.detected_s for one in drifts), zone)
    exams = counted(len(np.unique(scans.exam[during])), "exam")
    when = f"since about {long_date(onset)}"
    if state.ended_s:
        when = f"from about {long_date(onset)} to {long_date(datetime.fromtimestamp(state.ended_s, zone))}"
    if state.stream:
        text = f"{scans.title(scans.stream[-1])}: {compared(ratio)} its baseline across {exams}, {when}"
        if drift.measured.any():
            typical = float(np.median(scans.dose[drift.measured]))
            unit = UNITS[stream["measure"]]
            text += f" ({stream['measure']} {figure(typical)} {unit} where {figure(typical / ratio)} was expected)"
    else:
        protocols = counted(scans.streams["protocol_name"].iloc[scans.stream[during]].nunique(), "protocol")
        name = stream["scanner"] or "Unnamed scanner"
        text = f"{name}, the whole scanner: {compared(ratio)} its baseline across {exams} in {protocols}, {when}"
    changed, advice = _what_changed(drift, ratio)
    if ratio < 1:
        advice += " Check that image quality is still adequate."
    if state.ended_s:
        changed += " It has since returned to its baseline."
    return Finding(
        cause=state.cause,
        records="ct",
        kind="drift",
        summary=f"{text}. {changed}".strip(),
        onset=min(onset, detected_at),
        detected_at=detected_at,
        severity=max(abs(float(np.log(ratio))) / _SEVERITY_UNIT, 1.0),
        cases=tuple(case for one in drifts for case in one.cases),
        scanner=stream["scanner"],
        protocol=(stream["protocol"] or "no protocol") if state.stream else "",
        dose_ratio=ratio,
        urgent=ratio >= URGENT_RATIO,
        advice=advice,
        tables=() if state.stream else (_by_protocol(drift),),
        charts=(_chart(drift),),
    )


def _what_changed(drift: DriftExams, ratio: float) -> tuple[str, str]:
    scans, after = drift.scans, drift.measured
    before = np.flatnonzero(drift.charted & (scans.seconds < drift.state.onset_s))
    before = pd.Series(before).groupby(scans.stream[before]).tail(_COMPARED_EXAMS).to_numpy()
    streams = len(scans.streams)

    def medians(values: np.ndarray) -> np.ndarray:
        both = np.array([group_median(scans.stream[rows], values[rows], streams) for rows in (before, after)])
        return both[:, np.isfinite(both).all(axis=0)]

    changes = []
    for name, setting in SETTINGS.items():
        old, new = medians(setting_values(scans, name))
        moved = np.abs(np.log(new / old)) > _SETTING_MOVED
        if drift.state.stream and moved.any():
            changes.append(f"{setting.label} went from {setting_text(name, old[0])} to {setting_text(name, new[0])}")
        elif moved.sum() >= max(len(moved) / 3, 1):
            changes.append(f"{setting.label} changed in {moved.sum()} of {counted(len(moved), 'protocol')}")
    check_edit = "Check the protocol for an edit." if drift.state.stream else "Check for a service visit or an update."
    if changes:
        return " ".join(sentence(change) for change in changes), check_edit

    def follows(values: np.ndarray) -> bool | None:
        """Whether this accounts for most of the shift; None when it is not recorded."""
        old, new = medians(np.log(values))
        return bool(np.median(new - old) / np.log(ratio) > 0.5) if len(old) and ratio != 1 else None

    if scans.named("measure", -1) == "DLP" and follows(scans.positive("scan_length_mm")):
        return f"Scans became {'longer' if ratio > 1 else 'shorter'}.", "Check how the scan range is being planned."
    output = scans.positive("ctdivol_mgy") / scans.positive("tube_current_ma")
    by_output = follows(output / np.nan_to_num(scans.positive("kvp"), nan=120) ** KVP_EXPONENT)
    if by_output is None:
        return "", check_edit
    if by_output:
        return "The dose for the same tube current changed.", "Check the scanner's calibration, and its filter."
    text = f"Tube current for the same patient size {'rose' if ratio > 1 else 'fell'}, with no other recorded change."
    return text, f"{check_edit} Look at the noise index or dose-right setting, and at patient centring."


def _by_protocol(drift: DriftExams) -> Table:
    measured = drift.measured
    protocol = drift.scans.of_stream("protocol")[measured]
    table = pd.Series(drift.change[measured]).groupby(protocol).agg(["size", "median"]).nlargest(25, "size")
    rows = tuple((str(name), int(count), float(np.exp(change))) for name, count, change in table.itertuples())
    return Table(("Protocol", "Exams", "Dose ÷ baseline"), rows, "The busiest protocols since the change")


def _chart(drift: DriftExams) -> Chart:
    scans, usable = drift.scans, drift.charted & np.isfinite(drift.change)
    since = np.flatnonzero(usable & (scans.seconds >= drift.state.onset_s))
    before = np.flatnonzero(usable & (scans.seconds < drift.state.onset_s))[-max(len(since), _CHART_POINTS) :]
    before, since = (rows[:: max(math.ceil(len(rows) / _CHART_POINTS), 1)] for rows in (before, since))
    shown = np.concatenate([before, since]) if len(before) + len(since) else np.arange(1)
    days = [float(scans.day[shown].min()), float(scans.day[shown].max())]
    reach = float(np.exp(CLIP * np.nanmedian(drift.sd[shown])))
    series = (
        Series("band", "expected", days, [1 / reach] * 2, "Usual range", [reach] * 2),
        Series("line", "expected", days, [1.0, 1.0], "Baseline"),
        exam_points("context", scans, before, np.exp(drift.change[before]), "Before"),
        exam_points("observed", scans, since, np.exp(drift.change[since]), "Since"),
    )
    return Chart("Dose against the baseline, for patient size", "", "Dose ÷ baseline", series, "date", "log")


def peer_finding(found: AbovePeers, scans: Scans) -> Finding:
    group, streams = sorted(found.excesses, key=lambda one: -one.margin), found.streams
    members = streams.iloc[[one.stream for one in group]]
    bases = [_BASES[one.basis](streams.iloc[one.peers]) for one in group]
    worst, own = group[0], members.iloc[0]
    ratio = float(np.median([one.ratio for one in group]))
    onset = scans.time(members["first"].min())
    shown = streams.iloc[[worst.stream, *worst.peers[:_CHARTED_PEERS]]]
    doses = np.exp(shown["level"] + shown["slope"] * own["size"]).tolist()
    text = (
        f"{scans.title(worst.stream)}: {compared(worst.ratio)} {bases[0]}, for patients of the same size "
        f"({own['measure']} {figure(doses[0])} {UNITS[own['measure']]} against {figure(doses[0] / worst.ratio)}), "
        f"across its latest {counted(int(own['exams']), 'exam')}."
    )
    tables = []
    if len(group) > 1:
        overall = f"{len(group)} protocols are typically {compared(ratio)} their peers"
        text = f"{own['scanner']}: {overall}. The clearest is {text}"
        compared_streams = zip(group, members["exams"], bases, strict=True)
        rows = tuple((scans.title(one.stream), int(exams), one.ratio, basis) for one, exams, basis in compared_streams)
        tables.append(Table(("Stream", "Exams", "Dose ÷ peers", "Compared with"), rows[:_LISTED_STREAMS]))
    else:
        text += f" It has been in use since at least {long_date(onset)}."
    names = shown["scanner"] if shown["scanner"].is_unique else shown["scanner"] + " " + shown["protocol"]
    bars = Series("bars", "context", listed(np.arange(len(doses))), doses)
    return Finding(
        cause=found.cause,
        records="ct",
        kind="peer",
        summary=text,
        onset=onset,
        detected_at=scans.time(members["last"].max()),
        severity=max(math.log(ratio, PEER_RATIO), 1.0),
        scanner=own["scanner"],
        protocol=own["protocol"] if len(group) == 1 else "",
        dose_ratio=ratio,
        advice="Compare the protocols' settings and reconstruction. Declare any rename in rules/ct/site.toml.",
        tables=tuple(tables),
        charts=(Chart("Dose for the same patient size", "", dose_axis(own["measure"]), (bars,), x_names=tuple(names)),),
    )


def silence_finding(silence: Silence) -> Finding:
    if silence.scanner is None:
        key, subject = "all scanners", "No scanner has sent a scan"
    else:
        key, subject = silence.scanner.casefold(), f"{silence.scanner or 'Unnamed scanner'}: no scans"
    usual = f"About {round(silence.usual_scans):,} would be usual in these {counted(silence.days, 'day')}"
    counts = np.concatenate([silence.daily_scans, np.zeros(min(silence.days, _CHARTED_SILENT_DAYS))])
    bars = Series("bars", "context", listed(silence.first_day + np.arange(len(counts))), listed(counts))
    return Finding(
        cause=f"ct:silent:{key}:{silence.since.date()}",
        records="ct",
        kind="silent",
        summary=f"{subject} since {long_date(silence.since)}. {usual}.",
        onset=silence.since,
        detected_at=silence.noticed_at,
        severity=1 + math.log(silence.surprise),
        scanner=silence.scanner or "",
        advice="Check that doses are still being sent. Declare a retirement or rename in rules/ct/site.toml.",
        charts=(Chart("Scans each day", "", "Scans", (bars,), "date"),),
    )
