"""Scanners that have sent nothing for longer than their own weekly pattern can account for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from monitor.ct.rules import SiteRules
from monitor.ct.streams import EPOCH, Scans
from monitor.stats.groups import Members

_PATTERN_DAYS, _LEAST_PATTERN_DAYS = 84, 14  # whole weeks: each weekday is seen 12 times, and at least twice
_SURPRISE = math.log(2000)  # a quiet spell like this comes by chance less than once in so many


@dataclass(frozen=True)
class Silence:
    scanner: str | None  # None for the whole feed
    since: datetime
    noticed_at: datetime
    days: int
    usual_scans: float  # in those days
    surprise: float  # 1 at the threshold
    first_day: int
    daily_scans: np.ndarray  # from that day until the silence


def silences(scans: Scans, now: datetime | None, site: SiteRules) -> Iterator[Silence]:
    """Each scanner is held against the latest event from any, so that a stalled feed is one finding."""
    # A replaced scanner goes on under its name.
    scanner, names = scans.streams.groupby("scanner_code")["scanner"].first().factorize()
    members = Members(scanner[scans.scanner], len(names))
    today = scans.last_day if now is None else (now.date() - EPOCH).days
    now = now or scans.time(np.flatnonzero(scans.day == today)[-1])
    in_use = [code for code, name in enumerate(names) if not site.is_retired(name, "", EPOCH + timedelta(days=today))]
    until = today if len(in_use) == 1 else min(today, scans.last_day)  # a lone scanner is the feed
    for code in in_use:
        yield from _silent(scans, members[code], names[code], until, now)
    if len(in_use) > 1:
        yield from _silent(scans, np.arange(len(scans)), None, today, now)


def _silent(scans: Scans, rows: np.ndarray, scanner: str | None, today: int, now: datetime) -> Iterator[Silence]:
    rows = rows[scans.day[rows] <= today]  # a mistyped year must not hide a silence
    if not len(rows):
        return
    days = scans.day[rows]
    last = int(days.max())
    start = max(int(days.min()), last - _PATTERN_DAYS + 1)
    counts = np.bincount(days[days >= start] - start)
    missed = np.arange(last + 1, today) % 7
    longest_gap = np.diff(np.flatnonzero(counts)).max(initial=1) - 1
    if len(counts) < _LEAST_PATTERN_DAYS or len(missed) <= longest_gap:
        return
    weekday = np.arange(start, last + 1) % 7
    weeks = np.bincount(weekday, minlength=7)
    chance_of_scans = np.bincount(weekday, counts > 0, 7) / (weeks + 0.5)  # the half keeps it short of certain
    surprise = -np.log(1 - chance_of_scans)[missed].sum() / _SURPRISE
    if surprise >= 1:
        usual_scans = (np.bincount(weekday, counts, 7) / weeks)[missed].sum()
        yield Silence(scanner, scans.time(rows[days.argmax()]), now, len(missed), usual_scans, surprise, start, counts)
