"""Everything that is wrong with the service: what steps have reported, and what has failed to happen."""

from collections.abc import Iterator
from datetime import timedelta

from sqlalchemy import Connection

from monitor.config.kinds import KINDS
from monitor.findings.figures import Table
from monitor.findings.wording import counted, day
from monitor.site import Site
from monitor.store import health, outbox, runs
from monitor.store.health import Problem

MAIL_STUCK = timedelta(days=1)
RUN_GRACE = timedelta(hours=3)  # a first run over a large history can take that long


def source_topic(name: str) -> str:
    return f'source "{name}"'


def _quiet_feeds(db: Connection, site: Site) -> Iterator[Problem]:
    for source in site.config.sources:
        feed = health.load_feed(db, source.name)
        topic = source_topic(source.name)
        limit = timedelta(days=source.quiet_days or KINDS[source.records].quiet_days)
        if feed.read_at and not feed.fed_at:
            message = f"{topic} has never given a record. Check its query or folder."
            yield Problem(topic, source.audience, message, feed.read_at)
        elif feed.read_at and feed.fed_at and feed.read_at - feed.fed_at > limit:
            message = f"{topic} has given nothing new since {day(site.local(feed.fed_at))}. Check what fills it."
            advice = "If such gaps are normal, raise its quiet_days."
            yield Problem(topic, source.audience, f"{message} {advice}", feed.fed_at + limit)


def _stuck_mail(db: Connection, site: Site) -> Iterator[Problem]:
    if stuck := [letter for letter in outbox.waiting(db) if site.clock() - letter.created_at >= MAIL_STUCK]:
        first = stuck[0]
        message = f"{counted(len(stuck), 'message')} stuck since {day(site.local(first.created_at))}: {first.error}"
        yield Problem("mail", "", f"mail: {message}", first.created_at, first.attempts)


def problems(db: Connection, site: Site) -> list[Problem]:
    """One for each topic; a step's own failure comes before what follows from it."""
    by_topic: dict[str, Problem] = {}
    for problem in (*health.load_problems(db), *_quiet_feeds(db, site), *_stuck_mail(db, site)):
        by_topic.setdefault(problem.topic, problem)
    return list(by_topic.values())


def all_problems(db: Connection, site: Site) -> list[Problem]:
    """For watchers outside a run, who also need to know when runs have stopped."""
    last = runs.last_finished(db)
    due = site.config.schedule.last_due(site.clock() - RUN_GRACE, site.config.zone)
    if last is not None and last >= due:
        return problems(db, site)
    since = f" since {day(site.local(last))}" if last else ""
    message = f"schedule: no run has finished{since}. Is `dosewarden serve` running?"
    return [Problem("schedule", "", message, due), *problems(db, site)]


def feed_table(db: Connection, site: Site, failing: list[Problem], audience: str | None = None) -> Table:
    topics = {problem.topic for problem in failing}
    rows = []
    for source in site.config.sources:
        if audience in (None, source.audience):
            feed = health.load_feed(db, source.name)
            state = "alive" if feed.read_at else "not read yet"
            if source_topic(source.name) in topics:
                state = "FAILING"
            rows.append((source.name, state, *(day(at and site.local(at)) for at in (feed.read_at, feed.newest_at))))
    return Table(("Source", "State", "Last read", "Newest record"), tuple(rows))
