"""Everything that is wrong with the service: what steps have reported, and what has failed to happen."""

from datetime import datetime, timedelta

from sqlalchemy import Connection

from monitor.config.site import audience_of
from monitor.findings.figures import Table
from monitor.findings.wording import counted, day
from monitor.site import Site
from monitor.store import health, outbox, runs
from monitor.store.health import Problem

QUIET_DAYS = {"ct": 4, "plans": 14, "anatomy": 30}  # a long weekend passes; a lost week of CT does not
MAIL_STUCK = timedelta(days=1)
RUN_GRACE = timedelta(hours=3)


def source_topic(name: str) -> str:
    return f'source "{name}"'


def _quiet_feeds(db: Connection, site: Site, now: datetime) -> list[Problem]:
    problems = []
    for source in site.config.sources:
        feed, topic = health.load_feed(db, source.name), source_topic(source.name)
        limit = timedelta(days=source.quiet_days or QUIET_DAYS[source.records])
        if feed.read_at is None:
            continue
        if feed.fed_at is None:
            message, since = f"{topic} has never given a record. Check its query or folder.", feed.read_at
        elif feed.read_at - feed.fed_at > limit:
            since = feed.fed_at + limit
            message = (
                f"{topic} has given nothing new since {day(site.local(feed.fed_at))}. Check what fills it. "
                "If such gaps are normal, raise its quiet_days."
            )
        else:
            continue
        problems.append(Problem(topic, audience_of(source.records), message, since))
    return problems


def _stuck_mail(db: Connection, site: Site, now: datetime) -> list[Problem]:
    stuck = [letter for letter in outbox.waiting(db) if now - letter.created_at >= MAIL_STUCK]
    if not stuck:
        return []
    first = stuck[0]
    message = f"mail: {counted(len(stuck), 'message')} stuck since {day(site.local(first.created_at))}: {first.error}"
    return [Problem("mail", "", message, first.created_at, first.attempts)]


def problems(db: Connection, site: Site, now: datetime) -> list[Problem]:
    """One for each topic; a step's own failure comes before what follows from it."""
    by_topic: dict[str, Problem] = {}
    for problem in (*health.load_problems(db), *_quiet_feeds(db, site, now), *_stuck_mail(db, site, now)):
        by_topic.setdefault(problem.topic, problem)
    return list(by_topic.values())


def all_problems(db: Connection, site: Site) -> list[Problem]:
    """For watchers outside a run, who also need to know when runs have stopped."""
    now = site.clock()
    last, due = runs.last_finished(db), site.config.schedule.last_due(now - RUN_GRACE, site.config.zone)
    if last is not None and last >= due:
        return problems(db, site, now)
    message = (
        f"schedule: no run has finished since {day(site.local(last))}." if last else "schedule: no run has finished."
    )
    return [Problem("schedule", "", f"{message} Is `dosewarden serve` running?", due), *problems(db, site, now)]


def feed_table(db: Connection, site: Site, failing: list[Problem], audience: str | None = None) -> Table:
    topics = {problem.topic for problem in failing}
    rows = []
    for source in site.config.sources:
        if audience in (None, audience_of(source.records)):
            feed = health.load_feed(db, source.name)
            state = "FAILING" if source_topic(source.name) in topics else "alive" if feed.read_at else "not read yet"
            rows.append((source.name, state, *(day(at and site.local(at)) for at in (feed.read_at, feed.newest_at))))
    return Table(("Source", "State", "Last read", "Newest record"), tuple(rows))
