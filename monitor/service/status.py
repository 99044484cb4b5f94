"""The service's state, for `status`, /healthz and Prometheus. None of it concerns a patient."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest
from sqlalchemy import func, select

from monitor.findings.figures import Table
from monitor.findings.finding import Records
from monitor.findings.wording import day
from monitor.service.health import all_problems, feed_table, source_topic
from monitor.site import Site
from monitor.store import findings, health, models, outbox, reports, runs
from monitor.store.health import Feed, Problem
from monitor.store.schema import tallies


@dataclass(frozen=True)
class ServiceStatus:
    problems: list[Problem]
    last_run: datetime | None
    feeds: list[Feed]
    feed_table: Table
    model_table: Table
    open_findings: dict[str, int]
    unsent: int
    totals: list[tuple[str, str, int]]  # source, status, records ever
    reports: list[tuple[str, Path]]  # each audience's latest


def read_status(site: Site) -> ServiceStatus:
    with site.store.read() as db:
        problems, last_run = all_problems(db, site), runs.last_finished(db)
        in_force = [version for records in get_args(Records) for version in models.in_force(db, records).values()]
        model_rows = tuple((v.stream or "CT", day(site.local(v.at)), v.trained_on) for v in in_force)
        totals = select(tallies.c.source, tallies.c.status, func.sum(tallies.c.total)).where(~tallies.c.corrected)
        latest = [reports.latest(db, audience, ".html") for audience in site.config.audiences]
        return ServiceStatus(
            problems=problems,
            last_run=last_run and site.local(last_run),
            feeds=[health.load_feed(db, source.name) for source in site.config.sources],
            feed_table=feed_table(db, site, problems),
            model_table=Table(("Model in force", "Fitted", "Records"), model_rows),
            open_findings=findings.open_counts(db, get_args(Records)),
            unsent=len(outbox.waiting(db)),
            totals=[
                (source, status, int(total))
                for source, status, total in db.execute(totals.group_by(tallies.c.source, tallies.c.status))
            ],
            reports=[(report.title, site.archive / report.file) for report in latest if report],
        )


def metrics(status: ServiceStatus) -> str:
    """In Prometheus's text format."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"dosewarden_{name}", meaning, labels, registry=registry)

    gauge("problems", "Problems that need attention.").set(len(status.problems))
    gauge("last_run_timestamp_seconds", "Start of the last finished run.").set(
        status.last_run.timestamp() if status.last_run else 0
    )
    gauge("unsent_messages", "Messages waiting in the outbox.").set(status.unsent)
    up = gauge("source_up", "Whether a source can be read and is being fed.", "source")
    failing = {problem.topic for problem in status.problems}
    for feed in status.feeds:
        up.labels(feed.source).set(feed.read_at is not None and source_topic(feed.source) not in failing)
    open_findings = gauge("open_findings", "Findings that await review.", "kind")
    for kind, count in status.open_findings.items():
        open_findings.labels(kind).set(count)
    records = gauge("records", "Records received, by their first status.", "source", "status")
    for source, record_status, total in status.totals:
        records.labels(source, record_status).set(total)
    return generate_latest(registry).decode()
