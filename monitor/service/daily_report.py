"""Writing one audience's report and email. Both, and the note that their findings were told, are one transaction."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from sqlalchemy import Connection

from monitor.config.site import audience_of
from monitor.findings.assessment import count_lines
from monitor.findings.figures import Table
from monitor.findings.finding import finding_label
from monitor.findings.queue import by_priority
from monitor.findings.wording import day
from monitor.kinds.steps import Run
from monitor.reporting.digest import Counts, Digest, render_email, render_report
from monitor.review.overdue import overdue_table
from monitor.service.delivery import post
from monitor.service.health import feed_table, problems
from monitor.store import chain, findings, health, reports, runs, schema

TITLES = {"ct": "CT dose review", "plans": "Plan review"}


def _standing(db: Connection, run: Run, kinds: Sequence[str]) -> Table:
    """Open findings that are urgent, or that go on affecting patients."""
    own = schema.findings.c
    lasting = own.urgent | own.kind.not_in(("outlier", "limit"))
    entries = by_priority(findings.entries(db, own.records.in_(kinds), own.state == "open", own.news == "", lasting))
    rows = tuple((finding_label(entry.id), day(run.site.local(entry.opened_at)), entry.summary) for entry in entries)
    return Table(("Finding", "Opened", "Summary"), rows, "Still open this week")


def report(run: Run, audience: str, *, always: bool) -> None:
    """Without `always`, a second report in one day is written only if it has a finding or a problem to tell."""
    site, config = run.site, run.site.config
    sources = [source for source in config.sources if audience_of(source.records) == audience]
    kinds = list(dict.fromkeys(source.records for source in sources))
    own = schema.findings.c
    with site.store.write() as db:
        last = reports.latest(db, audience)
        news = findings.entries(db, own.records.in_(kinds), own.state == "open", own.news != "")
        failing = [problem for problem in problems(db, site, run.now) if problem.audience in ("", audience)]
        told_today = last is not None and last.at >= config.schedule.last_due(run.now, config.zone)
        if (
            last
            and told_today
            and not (always or news or any(last.at < problem.since <= run.now for problem in failing))
        ):
            return

        tallies = runs.read_tallies(db, after_run=last.run_id if last else 0)
        remarks = [runs.take_remarks(db, records) for records in kinds]
        feed_notes = [
            f"{source.name}: {note}" for source in sources for note in health.load_feed(db, source.name).notes
        ]
        new_week = last is not None and site.local(last.at).isocalendar()[:2] != run.now.isocalendar()[:2]
        reminders = [overdue_table(db, site, kinds, run.now, last.at if last else None)]
        reminders += [_standing(db, run, kinds)] if new_week else []
        digest = Digest(
            title=f"{config.name}: {TITLES[audience]}" if config.name else TITLES[audience],
            date=run.now.date(),
            counts=[Counts.of(records, tallies[tallies["records"] == records]) for records in kinds],
            news=[replace(entry, detected_at=site.local(entry.detected_at)) for entry in by_priority(news)],
            load=cache(partial(findings.load, db)),
            problems=[problem.message for problem in failing],
            feeds=feed_table(db, site, failing, audience),
            notes=[*feed_notes, *(note for said in remarks for note in (*said.notes, *count_lines(said.counts)))],
            sections=[section for said in remarks for section in said.sections],
            queue=findings.open_counts(db, kinds),
            reminders=[table for table in reminders if table.rows],
            site_url=config.web.url if config.web.enabled else "",
        )
        page = render_report(digest, site.templates).encode()
        page_id = reports.add(db, page, ".html", audience=audience, title=digest.subject, at=run.now, run_id=run.id)
        email = render_email(
            digest,
            site.templates,
            top=config.mail.top_findings,
            report_file=reports.get(db, page_id).file,
            chain_head=chain.head(db),
        )
        told = [entry.id for entry in news]
        post(db, run, audience, digest.subject, text=email.text, html=email.html, pictures=email.pictures, told=told)
        findings.mark_mailed(db, told)
