"""The committee's report: once a month by schedule, and on demand."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from pathlib import Path, PurePosixPath

import pandas as pd
from sqlalchemy import Connection, func, select

from monitor.committee.agenda import review_topics
from monitor.committee.reviews import Reviewed
from monitor.ct.report.monthly import review_doses
from monitor.errors import UserError
from monitor.findings.agenda import Topic, agenda
from monitor.findings.figures import Section
from monitor.findings.periods import Period
from monitor.findings.wording import day
from monitor.kinds.steps import Run
from monitor.plans.report.monthly import review_plans
from monitor.reporting.committee import CommitteeReport, render_email, render_page
from monitor.reporting.digest import NOUNS, Counts
from monitor.service.delivery import post
from monitor.service.health import problems
from monitor.site import Site
from monitor.store import chain, ct, reports, schema
from monitor.store.bulk import read_frame
from monitor.store.ct_streams import between

AUDIENCE = "committee"
USABLE = ("modelled", "rules_only")
RECORDS = "Records"
POOR_COVERAGE = 0.2
CATCH_UP_MONTHS = 6


def count_records(db: Connection, site: Site, period: Period) -> dict[str, Counts]:
    """What became of the records dated in a period, for each kind that the site reads."""
    (start, end), counts = period.bounds(site.config.zone), dict[str, Counts]()
    for records in dict.fromkeys(source.records for source in site.config.sources):
        if records == "ct":
            own = schema.ct_scores.c
            query = (
                select(own.status, own.reason)
                .select_from(ct.SCORED)
                .where(schema.ct_events.c.latest, between(start, end))
            )
        else:
            own = schema.documents.c
            query = select(own.status, own.reason).where(
                own.records == records, own.latest, own.occurred_at >= start, own.occurred_at < end
            )
        tallies = read_frame(db, query.add_columns(func.count().label("total")).group_by(own.status, own.reason))
        counts[records] = Counts.of(records, tallies.assign(history=False, corrected=False))
    return counts


def _coverage_topics(counts: dict[str, Counts]) -> Iterator[Topic]:
    for records, own in counts.items():
        unjudged = own.by_status["rejected"] + own.by_status["rules_only"]
        if not own.received and records != "anatomy":
            detail = "Nothing of this kind was checked. `dosewarden status` shows whether its feed is alive."
            yield Topic("no records", f"No {NOUNS[records]} is dated in this period", detail, RECORDS)
        elif unjudged > POOR_COVERAGE * own.received and records != "anatomy":
            reason = next((reason for _, status, reason in own.reasons.rows if status != "excluded"), "")
            headline = f"No model judged {unjudged:,} of {own.received:,} {own.noun}s"
            yield Topic(
                "coverage", headline, f"The commonest reason: {reason}.", RECORDS, unjudged / own.received - 0.5
            )


def _plan_part(db: Connection, site: Site, period: Period) -> tuple[list[Section], list[Topic]]:
    """A month has too few plans for quartiles, so organ doses go back a year."""
    (start, end), own = period.bounds(site.config.zone), schema.documents.c
    since = min(start, end - timedelta(days=365))
    query = select(own.case_id, own.stream, own.status, own.occurred_at >= start, own.scores)
    query = query.where(
        own.records == "plans", own.latest, own.status.in_(USABLE), own.occurred_at >= since, own.occurred_at < end
    )
    rows = [
        score | {"case": case, "stream": stream, "status": status, "recent": bool(recent)}
        for case, stream, status, recent, scores in db.execute(query)
        for score in scores or ()
    ]
    if not rows:
        return [], []
    scores = pd.DataFrame(rows).astype(dict.fromkeys(("value", "expected", "low", "high"), float))
    section, topics = review_plans(scores, period.name if since == start else f"the 12 months to {day(period.last)}")
    return [section], topics


def compile_report(db: Connection, site: Site, period: Period, now: datetime) -> CommitteeReport:
    config, packs = site.config, site.packs()
    counts, reviewed = count_records(db, site, period), Reviewed(db, site, packs, period, now.date())
    events = ct.scored(db, config.zone, between(*period.bounds(config.zone)), schema.ct_scores.c.status.in_(USABLE))
    ct_sections, ct_topics = review_doses(events, packs) if len(events) else ([], [])
    plan_sections, plan_topics = _plan_part(db, site, period)
    real, closed = reviewed.real
    headlines = [
        *((f"{sum(own.by_status[status] for status in USABLE):,}", f"{own.noun}s checked") for own in counts.values()),
        (f"{len(reviewed.new):,}", "findings"),
        (f"{real:,} of {closed:,}", "reviewed proved real"),
        (f"{len(reviewed.open_actions):,}", "actions open"),
    ]
    return CommitteeReport(
        hospital=config.name,
        period=period.name,
        written=now.date(),
        headlines=headlines,
        topics=agenda([*review_topics(reviewed), *ct_topics, *plan_topics, *_coverage_topics(counts)]),
        sections=[
            reviewed.drifts(),
            reviewed.actions(),
            reviewed.causes(),
            reviewed.outcomes(),
            *ct_sections,
            *plan_sections,
        ],
        counts=list(counts.values()),
        problems=[problem.message for problem in problems(db, site, now) if problem.audience],
        site_url=config.web.url if config.web.enabled else "",
    )


def _usual_period(db: Connection, site: Site, today: date) -> Period:
    """Last month. At a site whose records all lie before or after it, the month of its newest."""
    last_month, own = Period.month_before(today), schema.documents.c
    if any(counts.received for counts in count_records(db, site, last_month).values()):
        return last_month
    times = [time for time in (ct.newest(db), db.scalar(select(func.max(own.occurred_at)))) if time]
    return Period.month_of(min(site.local(max(times)).date(), today)) if times else last_month


def committee_report(site: Site, period: Period | None = None) -> Path:
    """Write it to the archive now. It is not mailed, and the monthly one still follows."""
    now = site.local(site.clock())
    if period and period.first > now.date():
        raise UserError(f"{period.name} is still to come. Check the date.")
    with site.progress("Writing the committee's report", None):
        with site.store.read() as db:
            report = compile_report(db, site, period or _usual_period(db, site, now.date()), now)
        page = render_page(report, site.templates).encode()
    with site.store.write() as db:
        page_id = reports.add(db, page, ".html", audience=AUDIENCE, title=report.title, at=now, run_id=None)
        file = reports.get(db, page_id).file
    reports.file_waiting(site.store, site.archive)
    return site.archive / str(file)


def _month_due(moment: datetime, site: Site) -> Period:
    """The latest month whose report is due at that moment."""
    today = site.local(moment).date()
    last_month = Period.month_before(today)
    return last_month if today.day >= site.config.schedule.committee_day else Period.month_before(last_month.first)


def _months_owed(db: Connection, run: Run) -> list[Period]:
    """Those that have fallen due since the site's first run, oldest first, and were not mailed."""
    site, own = run.site, schema.reports.c
    settled = _month_due(db.scalar(select(func.min(schema.runs.c.started_at))) or run.now, site)
    mailed = list(db.scalars(select(own.title).where(own.audience == AUDIENCE, own.file.endswith(".eml"))))
    month, owed = _month_due(run.now, site), list[Period]()
    while (
        month.first > settled.first
        and len(owed) < CATCH_UP_MONTHS
        and not any(title.endswith(month.name) for title in mailed)
    ):
        owed.insert(0, month)
        month = Period.month_before(month.first)
    return owed


def post_monthly_report(run: Run) -> None:
    """The page, its email and so the note that the month is done are one transaction."""
    site = run.site
    if not site.config.schedule.committee_day:
        return
    with site.store.read() as db:
        owed = _months_owed(db, run)
    for month in owed:
        with site.store.read() as db:
            report = compile_report(db, site, month, run.now)
        page = render_page(report, site.templates).encode()
        with site.store.write() as db:
            page_id = reports.add(db, page, ".html", audience=AUDIENCE, title=report.title, at=run.now, run_id=run.id)
            file = reports.get(db, page_id).file
            email = render_email(report, site.templates, report_file=file, chain_head=chain.head(db))
            post(
                db,
                run,
                AUDIENCE,
                report.title,
                text=email.text,
                html=email.html,
                pages={PurePosixPath(file).name: page},
            )
