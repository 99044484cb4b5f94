"""Scanners that have sent nothing for longer than their own weekly pattern can account for."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import numpy as np

from monitor.ct.report.wording import day_of, listed
from monitor.ct.rules import SiteRules
from monitor.ct.streams import EPOCH, Scans
from monitor.findings.figures import Chart, Series
from monitor.findings.finding import Finding
from monitor.findings.wording import counted
from monitor.stats.groups import Members

_PATTERN_DAYS, _LEAST_PATTERN_DAYS = 84, 14
_SURPRISE = np.log(2000)  # a quiet spell like this comes by chance less than once in so many


def silence_findings(scans: Scans, now: datetime | None, site: SiteRules) -> Iterator[Finding]:
    """Each scanner is held against the latest event from any, so that a stalled feed is one finding."""
    names = scans.streams.groupby("scanner_code")["scanner"].first()
    scanner, distinct = names.factorize()  # a replaced scanner goes on under its name
    members, latest = Members(scanner[scans.scanner], len(distinct)), scans.last_day
    today = latest if now is None else (now.date() - EPOCH).days
    date, time = EPOCH + timedelta(days=today), now or scans.time(np.flatnonzero(scans.day == latest)[-1])
    in_use = [code for code, name in enumerate(distinct) if not site.is_retired(name, "", date)]
    for code in in_use:
        # A lone scanner is the feed.
        yield from _silent(
            scans, members[code], distinct[code], today if len(in_use) == 1 else min(today, latest), time
        )
    if len(in_use) > 1:
        yield from _silent(scans, np.arange(len(scans)), None, today, time)


def _silent(scans: Scans, rows: np.ndarray, scanner: str | None, today: int, now: datetime) -> Iterator[Finding]:
    rows = rows[scans.day[rows] <= today]  # a mistyped year must not hide a silence
    if not len(rows):
        return
    days = scans.day[rows]
    last = int(days.max())
    start = max(int(days.min()), last - _PATTERN_DAYS + 1)
    counts = np.bincount(days[days >= start] - start)
    missed = np.arange(last + 1, today)
    if len(counts) < _LEAST_PATTERN_DAYS or len(missed) <= np.diff(np.flatnonzero(counts)).max(initial=1) - 1:
        return
    weekday = np.arange(start, last + 1) % 7
    weeks = np.bincount(weekday, minlength=7)
    active = np.bincount(weekday, counts > 0, 7)
    surprise = -np.log(1 - active / (weeks + 0.5))[missed % 7].sum()
    if surprise < _SURPRISE:
        return
    expected = (np.bincount(weekday, counts, 7) / weeks)[missed % 7].sum()
    since = scans.time(rows[days.argmax()])
    subject = "No scanner has sent a scan" if scanner is None else f"{scanner or 'Unnamed scanner'}: no scans"
    usual = f"About {round(expected):,} would be usual in these {counted(len(missed), 'day')}"
    shown = np.concatenate([counts, np.zeros(min(len(missed), 60))])
    bars = Series("bars", "context", listed(start + np.arange(len(shown))), listed(shown))
    yield Finding(
        cause=f"ct:silent:{'all scanners' if scanner is None else scanner.casefold()}:{since.date()}",
        records="ct",
        kind="silent",
        summary=f"{subject} since {day_of(since)}. {usual}.",
        onset=since,
        detected_at=now,
        severity=1 + float(np.log(surprise / _SURPRISE)),
        scanner=scanner or "",
        advice="Check that doses are still being sent. Declare a retirement or rename in rules/ct/site.toml.",
        charts=(Chart("Scans each day", "", "Scans", (bars,), "date"),),
    )
