"""Findings that stand for as long as their cause holds: a dose above its peers, and a silent scanner."""

import math

import numpy as np

from monitor.ct.control.peers import PEER_RATIO, AbovePeers
from monitor.ct.control.silence import Silence
from monitor.ct.report.wording import compared, dose_axis, listed, long_date
from monitor.ct.streams import UNITS, Scans
from monitor.findings.figures import Chart, Series, Table
from monitor.findings.finding import Finding
from monitor.findings.wording import counted, figure

_CHARTED_PEERS, _LISTED_STREAMS, _CHARTED_SILENT_DAYS = 11, 40, 60
_BASES = {
    "protocol": lambda peers: f"the same protocol on {counted(len(peers), 'other scanner')}",
    "family": lambda peers: f"{len(peers)} established protocols for the same body region",
    "old scanner": lambda peers: "the scanner, which went out of use as it began",
    "old protocol": lambda peers: f'"{peers["protocol"].iloc[0]}", which went out of use as it began',
}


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
