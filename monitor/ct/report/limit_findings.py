"""Doses past a fixed limit that the model finds ordinary: one finding for each protocol and limit."""

from collections.abc import Iterator

import numpy as np

from monitor.ct.checks.scoring import Scored
from monitor.ct.report.dose_chart import DoseCharts
from monitor.ct.report.wording import UNITS, day_of, figure
from monitor.findings.finding import Finding
from monitor.findings.wording import counted
from monitor.stats.groups import Members


def limit_findings(scored: Scored, raising: np.ndarray, charts: DoseCharts) -> Iterator[Finding]:
    scans, checks, flagged = scored.scans, scored.limits, np.flatnonzero(raising)
    pairs, pair = np.unique(scans.stream[flagged] * len(checks.limits) + checks.broken[flagged], return_inverse=True)
    members, ratio = Members(pair, len(pairs)), scored.ratio
    doses = {field: scans.numbers(field) for field in ("ctdivol_mgy", "dlp_mgycm")}
    keys, scanners, protocols = (scans.streams[name].tolist() for name in ("key", "scanner", "protocol"))
    for index in range(len(pairs)):
        rows = flagged[members[index]]
        stream, limit = scans.stream[rows[0]], checks.limits[checks.broken[rows[0]]]
        beyond = (doses[limit.field][rows] / limit.value) ** (1 if limit.upper else -1)
        worst, first, last = rows[beyond.argmax()], scans.time(rows[0]), scans.time(rows[-1])
        measure = limit.measure
        reached = f"{figure(doses[limit.field][worst])} {UNITS[measure]}"
        if len(rows) == 1:
            text = f"{scans.title(stream)}, {day_of(first)}: {measure} was {reached}, {limit.broken_text}."
        else:
            when = f"on {day_of(first)}" if first.date() == last.date() else f"from {day_of(first)} to {day_of(last)}"
            text = f"{scans.title(stream)}: {counted(len(rows), 'scan')} {when} had a {measure} "
            text += f"{limit.broken_text}, reaching {reached}."
        judged = np.isfinite(ratio[rows]).all()
        if judged:
            text += " Such doses are within this protocol's usual range for the patient's size."
        yield Finding(
            cause=f"ct:limit:{keys[stream]}:{limit.field}:{limit.name}",
            records="ct",
            kind="limit",
            summary=text,
            onset=first,
            detected_at=first,
            severity=float(beyond.max()),
            cases=tuple(scans.case[rows].tolist()),
            scanner=scanners[stream],
            protocol=protocols[stream],
            dose_ratio=float(np.median(ratio[rows])) if judged else None,
            advice=f"Review the {'protocol' if judged else 'exam'}, or change the limit. Source: {limit.source}.",
            charts=(charts.of_event(scored, worst),),
        )
