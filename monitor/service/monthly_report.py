"""Mailing the committee's report for each month that has fallen due."""

from datetime import datetime

from sqlalchemy import Connection

from monitor.committee.report import AUDIENCE, compile_report, render_email, render_page
from monitor.findings.periods import Period
from monitor.kinds.run import Run
from monitor.service.delivery import post
from monitor.site import Site
from monitor.store import chain, reports, runs

CATCH_UP_MONTHS = 6  # after a long downtime; earlier ones can be had from `report committee`


def post_monthly_reports(run: Run) -> None:
    with run.step("committee report"):
        with run.site.store.read() as db:
            owed = _months_owed(db, run) if run.site.config.schedule.committee_day else []
        for month in owed:
            _post(run, month)


def _month_due(moment: datetime, site: Site) -> Period:
    """The latest month whose report is due at that moment."""
    today = site.local(moment).date()
    last_month = Period.month_before(today)
    return last_month if today.day >= site.config.schedule.committee_day else Period.month_before(last_month.first)


def _months_owed(db: Connection, run: Run) -> list[Period]:
    """Those that have fallen due since the site's first run, oldest first, and were not mailed."""
    settled = _month_due(runs.first_start(db) or run.now, run.site)
    month = _month_due(run.now, run.site)
    owed: list[Period] = []
    while month.first > settled.first and len(owed) < CATCH_UP_MONTHS and not reports.month_was_mailed(db, month.first):
        owed.insert(0, month)
        month = Period.month_before(month.first)
    return owed


def _post(run: Run, month: Period) -> None:
    """The page, its email and the note that the month is done are one transaction."""
    site = run.site
    with site.store.read() as db:
        report = compile_report(db, site, month, run.now)
    page = render_page(report, site.templates).encode()
    with site.store.write() as db:
        file = reports.add(db, page, ".html", audience=AUDIENCE, title=report.title, at=run.now, run_id=run.id).file
        email = render_email(report, site.templates, page, report_file=file, chain_head=chain.head(db))
        post(db, run, AUDIENCE, email)
        reports.mark_month_mailed(db, month.first)
