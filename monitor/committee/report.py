"""The committee's report on a period: what it holds, its page, and the email that carries it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

from sqlalchemy import Connection

from monitor.committee.reviews import Reviewed, review_topics
from monitor.errors import UserError
from monitor.findings.committee import Topic, agenda
from monitor.findings.figures import Section
from monitor.findings.periods import Period
from monitor.health import problems
from monitor.kinds import kind_named
from monitor.mail import Email
from monitor.reporting.digest import Counts
from monitor.reporting.templates import render
from monitor.review.browse import kinds_at
from monitor.site import Site
from monitor.store import reports

AUDIENCE = "committee"
RECORDS = "Records"
POOR_COVERAGE = 0.2  # of a period's records, judged by no model


@dataclass(frozen=True)
class CommitteeReport:
    hospital: str
    period: str
    written: date
    headlines: Sequence[tuple[str, str]]  # a figure, and what it counts
    topics: Sequence[Topic]
    sections: Sequence[Section]
    counts: Sequence[Counts]
    problems: Sequence[str]
    site_url: str

    @property
    def title(self) -> str:
        title = f"Dose committee report, {self.period}"
        return f"{self.hospital}: {title}" if self.hospital else title


def render_page(report: CommitteeReport, templates: Path) -> str:
    return render("committee.html.j2", templates, report=report)


def render_email(report: CommitteeReport, templates: Path, page: bytes, *, report_file: str, chain_head: str) -> Email:
    values = {"report": report, "report_file": report_file, "chain_head": chain_head}
    text, html = (render(f"committee_email.{kind}.j2", templates, **values) for kind in ("txt", "html"))
    return Email(report.title, text, html, pages={Path(report_file).name: page})


def count_records(db: Connection, site: Site, period: Period) -> dict[str, Counts]:
    """What became of the records dated in a period, for each kind that the site reads."""
    span = period.bounds(site.config.zone)
    tallies = {records: kind_named(records).tallies(db, span) for records in site.config.kinds}
    return {records: Counts.of(records, own.assign(history=False, corrected=False)) for records, own in tallies.items()}


def _coverage_topics(counts: Counts) -> Iterator[Topic]:
    unjudged = counts.by_status["rejected"] + counts.by_status["rules_only"]
    if not counts.received:
        detail = "Nothing of this kind was checked. `dosewarden status` shows whether its feed is alive."
        yield Topic("no records", f"No {counts.noun} is dated in this period", detail, RECORDS)
    elif unjudged > POOR_COVERAGE * counts.received:
        reason = next((reason for _, status, reason in counts.reasons.rows if status != "excluded"), "")
        headline = f"No model judged {unjudged:,} of {counts.received:,} {counts.noun}s"
        yield Topic("coverage", headline, f"The commonest reason: {reason}.", RECORDS, unjudged / counts.received - 0.5)


def compile_report(db: Connection, site: Site, period: Period, now: datetime) -> CommitteeReport:
    counts = count_records(db, site, period)
    reviewed = Reviewed(db, site, period, now.date())
    sections = [reviewed.drifts(), reviewed.actions(), reviewed.causes(), reviewed.outcomes()]
    topics = list(review_topics(reviewed))
    for kind in kinds_at(db, site):
        own_sections, own_topics = kind.committee_part(db, site, period)
        sections += own_sections
        topics += own_topics
    for records, own in counts.items():
        if kind_named(records).is_routine:
            topics += _coverage_topics(own)
    real, closed = reviewed.real
    headlines = [
        *((f"{own.judged:,}", f"{own.noun}s checked") for own in counts.values()),
        (f"{len(reviewed.new):,}", "findings"),
        (f"{real:,} of {closed:,}", "reviewed proved real"),
        (f"{len(reviewed.open_actions):,}", "actions open"),
    ]
    return CommitteeReport(
        hospital=site.config.name,
        period=period.name,
        written=now.date(),
        headlines=headlines,
        topics=agenda(topics),
        sections=sections,
        counts=list(counts.values()),
        problems=[problem.message for problem in problems(db, site) if problem.audience],
        site_url=site.url,
    )


def _usual_period(db: Connection, site: Site, today: date) -> Period:
    """Last month. At a site whose records all lie before or after it, the month of its newest."""
    last_month = Period.month_before(today)
    if any(counts.received for counts in count_records(db, site, last_month).values()):
        return last_month
    times = [newest for kind in kinds_at(db, site) if (newest := kind.newest(db))]
    return Period.month_of(min(site.local(max(times)).date(), today)) if times else last_month


def committee_report(site: Site, period: Period | None = None) -> Path:
    """Write it to the archive now. It is not mailed, and the monthly one still follows."""
    now = site.now()
    if period and period.first > now.date():
        raise UserError(f"{period.name} is still to come. Check the date.")
    with site.progress("Writing the committee's report", None):
        with site.store.read() as db:
            report = compile_report(db, site, period or _usual_period(db, site, now.date()), now)
        page = render_page(report, site.templates).encode()
    with site.store.write() as db:
        file = reports.add(db, page, ".html", audience=AUDIENCE, title=report.title, at=now, run_id=None).file
    reports.file_waiting(site.store, site.archive)
    return site.archive / str(file)
