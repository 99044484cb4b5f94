"""The service's state, for `status`, /healthz and Prometheus. None of it concerns a patient."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from monitor.config.kinds import KINDS, model_name
from monitor.findings.figures import Table
from monitor.findings.wording import day
from monitor.health import all_problems, feed_table, source_topic
from monitor.site import Site
from monitor.store import health, models, outbox, queue, reports, runs
from monitor.store.health import Feed, Problem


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
    reports: list[tuple[str, Path]]  # the last run's


def read_status(site: Site) -> ServiceStatus:
    with site.store.read() as db:
        problems = all_problems(db, site)
        last_run = runs.last_finished(db)
        run_id = runs.last_started(db)
        in_force = models.in_force_after(db, run_id)
        model_rows = tuple((model_name(v.records, v.stream), day(site.local(v.at)), v.trained_on) for v in in_force)
        return ServiceStatus(
            problems=problems,
            last_run=last_run and site.local(last_run),
            feeds=[health.load_feed(db, source.name) for source in site.config.sources],
            feed_table=feed_table(db, site, problems),
            model_table=Table(("Model in force", "Fitted", "Records"), model_rows),
            open_findings=queue.open_counts(db, KINDS),
            unsent=len(outbox.waiting(db)),
            totals=runs.totals(db),
            reports=[(report.title, site.archive / report.file) for report in reports.pages_of(db, run_id)],
        )


def metrics(status: ServiceStatus) -> str:
    """In Prometheus's text format."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"dosewarden_{name}", meaning, labels, registry=registry)

    gauge("problems", "Problems that need attention.").set(len(status.problems))
    last_run_s = status.last_run.timestamp() if status.last_run else 0
    gauge("last_run_timestamp_seconds", "Start of the last finished run.").set(last_run_s)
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
