"""Telling an operator, and an outside watchdog, how the service itself is doing."""

from datetime import timedelta
from urllib.request import urlopen

from monitor.config.kinds import AUDIENCES
from monitor.config.site import Config
from monitor.errors import UserError, log
from monitor.findings.wording import day
from monitor.health import problems
from monitor.kinds.run import Run
from monitor.mail import compose, send
from monitor.service.delivery import post
from monitor.site import Site
from monitor.store import reports

PERSISTENT_FAILURES = 3
PERSISTENT_AGE = timedelta(hours=23)  # the next daily run, across a clock change too
SUBJECT = "dosewarden needs attention"


def _everyone(config: Config) -> tuple[str, ...]:
    to = config.mail.to
    return tuple(
        dict.fromkeys((*to.operator, *(address for audience in AUDIENCES for address in getattr(to, audience))))
    )


def alert_operator(run: Run) -> None:
    """Once a day, while something keeps failing. A report that cannot be written is told to everyone at once."""
    site, config = run.site, run.site.config
    unreported = any(topic.endswith(" report") for topic in run.failed)
    to = _everyone(config) if unreported else config.mail.to.operator
    with site.store.write() as db:
        lasting = [
            problem
            for problem in problems(db, site)
            if unreported or problem.failures >= PERSISTENT_FAILURES or run.now - problem.since >= PERSISTENT_AGE
        ]
        last = reports.latest(db, "operator")
        told_today = last and last.at >= config.schedule.last_due(run.now, config.zone)
        if lasting and (to or unreported) and not told_today:
            text = "\n\n".join(f"Since {day(site.local(problem.since))}, {problem.message}" for problem in lasting)
            post(db, run, "operator", SUBJECT, text=f"{text}\n\n`dosewarden status` shows the present state.\n", to=to)


def alert_without_store(site: Site, failure: str) -> bool:
    """When a run cannot even keep its outbox, mail directly. Return whether that worked."""
    mail = site.config.mail
    to = _everyone(site.config)
    text = (
        f"dosewarden cannot run, so no doses are being checked.\n\n{failure}\n\nIt keeps trying, and will catch up.\n"
    )
    try:
        if mail.host:
            send(mail, compose(sender=mail.sender, recipients=to, subject=SUBJECT, at=site.now(), text=text), to)
    except UserError as error:
        log.warning("%s", error)
        return False
    return True


def heartbeat(site: Site) -> None:
    """Sent only when all is well, so that the watchdog's alarm covers every failure."""
    if not site.config.schedule.heartbeat_url:
        return
    with site.store.read() as db:
        if problems(db, site):
            return
    try:
        urlopen(site.config.schedule.heartbeat_url, timeout=10).close()
    except Exception as error:  # the URL often holds a token, and the error may quote it
        log.warning("schedule.heartbeat_url did not answer (%s)", type(error).__name__)
