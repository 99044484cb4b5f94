"""A finding's place in the review queue, and the rules by which it returns there."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import reduce
from operator import eq, or_
from typing import Any

from monitor.findings.finding import ABOUT_SINGLE_RECORDS

NEWS_WINDOW = timedelta(days=30)  # older records are history: a first import must not flood the queue
MATERIALLY_WORSE = 1.25  # times the severity at which a finding was last mailed or reviewed
STATES = ("open", "closed", "superseded", "ended")
DISPOSITIONS = ("justified", "improve", "incident", "data-error", "not-applicable")
NOT_FOR_TRAINING = ("improve", "incident", "data-error")
MOVES_BASELINE = ("justified", "not-applicable")


@dataclass(frozen=True)
class Entry:
    """A finding as the queue lists it."""

    id: int
    records: str
    kind: str
    state: str
    disposition: str
    scanner: str
    protocol: str
    onset: datetime
    detected_at: datetime
    opened_at: datetime
    dose_ratio: float | None
    severity: float
    urgent: bool
    summary: str
    case_count: int
    news: str

    @property
    def standing(self) -> bool:
        """Whether it goes on affecting patients, and is not about single records."""
        return self.kind not in ABOUT_SINGLE_RECORDS

    @property
    def outcome(self) -> str:
        return f"closed as {self.disposition}" if self.state == "closed" else self.state


def priority(finding: Any) -> tuple[Any, ...]:
    """Urgent first; then what goes on affecting patients; then single records, the worst first.

    Its operators suit an Entry and the columns of the queue's table alike, so the email and the queue have one order.
    """
    about_single_records = reduce(or_, (finding.kind == kind for kind in ABOUT_SINGLE_RECORDS))
    return eq(finding.urgent, False), about_single_records, -finding.severity


def by_priority(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=priority)
