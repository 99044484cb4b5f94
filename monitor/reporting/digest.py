"""One run's news for one audience, and its three forms: the email's text, its HTML, and the full report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import groupby
from pathlib import Path
from typing import get_args

import pandas as pd

from monitor.config.kinds import KINDS
from monitor.findings.figures import Section, Table
from monitor.findings.finding import JUDGED, Finding, Status, finding_label
from monitor.findings.queue import Entry, by_priority
from monitor.findings.wording import counted, day
from monitor.mail import Email
from monitor.reporting.charts import HEIGHT_PX, WIDTH_PX, png
from monitor.reporting.templates import render

DETAILED_IN_REPORT = 12  # the others get a line each
URGENT_LINES = 40  # further urgent findings are named by number, to keep the email under Gmail's 102 KB
REASONS_IN_EMAIL = 6


@dataclass(frozen=True)
class Counts:
    """What became of the records of one kind. The four statuses add up to `received`."""

    noun: str
    by_status: dict[str, int]
    history: int
    corrected: int
    reasons: Table

    @property
    def received(self) -> int:
        return sum(self.by_status.values())

    @property
    def judged(self) -> int:
        return sum(self.by_status[status] for status in JUDGED)

    @property
    def sentence(self) -> str:
        statuses = ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in self.by_status.items())
        return f"{counted(self.received, self.noun)}: {statuses}."

    @classmethod
    def of(cls, records: str, tallies: pd.DataFrame) -> "Counts":
        """`tallies` has status, reason, history, corrected and total."""
        total = tallies["total"]
        by_status = {status: int(total[tallies["status"] == status].sum()) for status in get_args(Status)}
        explained = tallies[tallies["reason"] != ""].groupby(["status", "reason"], observed=True)["total"].sum()
        rows = tuple(
            (int(count), status.replace("_", " "), reason)
            for (status, reason), count in explained.sort_values(ascending=False).items()
        )
        history, corrected = (int(total[tallies[name]].sum()) for name in ("history", "corrected"))
        return cls(KINDS[records].noun, by_status, history, corrected, Table(("Records", "Status", "Reason"), rows))


@dataclass(frozen=True)
class Digest:
    title: str
    date: date
    counts: Sequence[Counts]
    news: Sequence[Entry]  # by priority
    load: Callable[[int], Finding | None]
    problems: Sequence[str] = ()
    feeds: Table | None = None
    notes: Sequence[str] = ()
    sections: Sequence[Section] = ()
    queue: dict[str, int] = field(default_factory=dict)  # open findings by kind
    reminders: Sequence[Table] = ()
    site_url: str = ""

    @property
    def headline(self) -> str:
        """A failure or an empty feed must never read as a clean day."""
        urgent = sum(entry.urgent for entry in self.news)
        found = f"{counted(len(self.news), 'finding')} to review" + (f", {urgent:,} urgent" if urgent else "")
        if self.problems:
            attention = f"Needs attention: {counted(len(self.problems), 'problem')} with the checks"
            return f"{attention}; {found}" if self.news else attention
        if self.news:
            return found
        if not any(counts.received for counts in self.counts):
            return "No new records to check"
        judged = [counted(counts.judged, counts.noun) for counts in self.counts if counts.judged]
        if not judged:
            return "None of the new records could be checked"
        if all(counts.history >= counts.received - counts.by_status["rejected"] for counts in self.counts):
            return f"History loaded: {' and '.join(judged)}"
        modelled = any(counts.by_status["modelled"] for counts in self.counts)
        return f"No new findings in {' and '.join(judged)}" + ("" if modelled else ", checked by rules only")

    @property
    def subject(self) -> str:
        return f"{self.title}, {day(self.date)}: {self.headline}"

    def detailed(self, count: int) -> list[tuple[Entry, Finding]]:
        """Standing findings get up to half of the places, however many urgent ones there are."""
        standing = [entry for entry in self.news if entry.standing][: count // 2]
        others = [entry for entry in self.news if entry not in standing][: count - len(standing)]
        chosen = by_priority([*standing, *others])
        return [(entry, finding) for entry in chosen if (finding := self.load(entry.id))]


def _ranges(entries: Sequence[Entry]) -> str:
    numbers = sorted(entry.id for entry in entries)
    spans = ([number for _, number in span] for _, span in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(" to ".join(map(finding_label, sorted({span[0], span[-1]}))) for span in spans)


def render_report(digest: Digest, templates: Path | None = None) -> str:
    detailed = digest.detailed(DETAILED_IN_REPORT)
    shown = {entry.id for entry, _ in detailed}
    listed = [entry for entry in digest.news if entry.id not in shown]
    return render("report.html.j2", templates, digest=digest, detailed=detailed, listed=listed)


def render_email(digest: Digest, templates: Path, *, top: int, report_file: str, chain_head: str) -> Email:
    detailed = digest.detailed(top)
    shown = {entry.id for entry, _ in detailed}
    urgent = [entry for entry in digest.news if entry.urgent and entry.id not in shown]
    values = {
        "digest": digest,
        "detailed": detailed,
        "urgent": urgent[:URGENT_LINES],
        "more_urgent": _ranges(urgent[URGENT_LINES:]),
        "others": len(digest.news) - len(detailed) - len(urgent),
        "reasons_shown": REASONS_IN_EMAIL,
        "chart_size": (WIDTH_PX, HEIGHT_PX),
        "report_file": report_file,
        "chain_head": chain_head,
    }
    pictures = {
        f"finding-{entry.id}@dosewarden": png(finding.charts[0]) for entry, finding in detailed if finding.charts
    }
    text, html = (render(f"email.{form}.j2", templates, **values) for form in ("txt", "html"))
    return Email(digest.subject, text, html, pictures)
