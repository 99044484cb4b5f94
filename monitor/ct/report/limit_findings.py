"""Doses past a fixed limit that the model finds ordinary: one finding for each protocol and limit."""

from collections.abc import Iterator

import numpy as np

from monitor.ct.checks.evidence import Evidence
from monitor.ct.report.dose_chart import DoseCharts
from monitor.ct.report.wording import long_date
from monitor.ct.streams import UNITS
from monitor.findings.finding import Finding
from monitor.findings.wording import counted, figure
from monitor.stats.groups import Members


def limit_findings(evidence: Evidence, chosen: np.ndarray, charts: DoseCharts) -> Iterator[Finding]:
    scans, limits = evidence.scans, evidence.limits
    flagged = np.flatnonzero(chosen & (limits.broken >= 0))
    pairs, pair = np.unique(scans.stream[flagged] * len(limits.limits) + limits.broken[flagged], return_inverse=True)
    members = Members(pair, len(pairs))
    for index in range(len(pairs)):
        yield _finding(evidence, flagged[members[index]], charts)


def _finding(evidence: Evidence, rows: np.ndarray, charts: DoseCharts) -> Finding:
    scans, limit = evidence.scans, evidence.limits.broken_by(rows[0])
    doses = scans.numbers(limit.field)[rows]
    beyond = doses / limit.value if limit.upper else limit.value / doses
    first, last = scans.time(rows[0]), scans.time(rows[-1])
    title = scans.title(scans.stream[rows[0]])
    reached = f"{figure(doses[beyond.argmax()])} {UNITS[limit.measure]}"
    if len(rows) == 1:
        text = f"{title}, {long_date(first)}: {limit.measure} was {reached}, {limit.broken_text}."
    else:
        when = (
            f"on {long_date(first)}" if first.date() == last.date() else f"from {long_date(first)} to {long_date(last)}"
        )
        text = f"{title}: {counted(len(rows), 'scan')} {when} had a {limit.measure} {limit.broken_text}"
        text += f", reaching {reached}."
    judged = evidence.dose.judged[rows].all()
    if judged:
        text += " Such doses are within this protocol's usual range for the patient's size."
    return Finding(
        cause=f"ct:limit:{scans.named('key', rows[0])}:{limit.field}:{limit.name}",
        records="ct",
        kind="limit",
        summary=text,
        onset=first,
        detected_at=first,
        severity=float(beyond.max()),
        cases=tuple(scans.case[rows].tolist()),
        scanner=scans.named("scanner", rows[0]),
        protocol=scans.named("protocol", rows[0]),
        dose_ratio=float(np.median(np.exp(evidence.reference.excess[rows]))) if judged else None,
        advice=f"Review the {'protocol' if judged else 'exam'}, or change the limit. Source: {limit.source}.",
        charts=(charts.of_event(rows[beyond.argmax()]),),
    )
