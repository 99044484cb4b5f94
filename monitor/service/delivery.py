"""Mail: the outbox, which delivers until the server has taken a message, and alerts about the service itself."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import PurePosixPath
from urllib.request import urlopen

from sqlalchemy import Connection

from monitor.config.kinds import AUDIENCES
from monitor.config.site import Config
from monitor.errors import UserError, log
from monitor.files import write_whole
from monitor.findings.wording import day
from monitor.health import problems
from monitor.kinds.run import Run
from monitor.mail import Email, compose, send
from monitor.site import Site
from monitor.store import findings, health, outbox, reports
from monitor.store.health import Problem
from monitor.store.outbox import Letter

PERSISTENT_FAILURES = 3
PERSISTENT_AGE = timedelta(hours=23)  # the next daily run, across a clock change too
SUBJECT = "dosewarden needs attention"


def post(
    db: Connection, run: Run, audience: str, email: Email, *, told: Sequence[int] = (), to: Sequence[str] = ()
) -> None:
    """The message is composed once, so every attempt has the same Message-ID, and the archive has it as sent."""
    mail = run.site.config.mail
    to = to or getattr(mail.to, audience)
    message = compose(email, sender=mail.sender, recipients=to, at=run.now)
    report = reports.add(db, message, ".eml", audience=audience, title=email.subject, at=run.now, run_id=run.id)
    outbox.add(db, report, message, to=to, findings=told)


def _attempt(site: Site, letter: Letter) -> None:
    mail = site.config.mail
    with site.store.read() as db:
        message = outbox.body(db, letter)
    recipients = letter.recipients or getattr(mail.to, letter.audience)  # a host may have been set since
    refusals = []
    if not mail.host:
        write_whole(site.config.folder / "outbox" / PurePosixPath(letter.file).name, message)
    elif recipients:
        refusals = send(mail, message, recipients)
    error = "; ".join(f"the server answered {refusal.code} for {refusal.recipient}" for refusal in refusals)
    remaining = [refusal.recipient for refusal in refusals if not refusal.permanent]
    reached = not refusals or len(refusals) < len(recipients)
    topic = f"mail to {letter.audience}"
    with site.store.write() as db:
        outbox.settle(db, letter, reached=reached, remaining=remaining, error=error, at=site.clock())
        if not reached and not remaining:
            findings.mark_unmailed(db, letter.findings)
        if len(remaining) < len(refusals):
            health.raise_problem(db, topic, "", f"{topic}: {error}. Check mail.to.{letter.audience}.", site.clock())
        elif not refusals and recipients == list(getattr(mail.to, letter.audience)):
            health.clear_problems(db, [topic])
    if error:
        log.warning("%s: %s", topic, error)


def deliver(site: Site, *, at_once: bool = False) -> None:
    """Try each waiting message that is due, or with `at_once` every one."""
    with site.store.read() as db:
        letters = [letter for letter in outbox.waiting(db) if at_once or letter.due_at <= site.clock()]
    for position, letter in enumerate(letters):
        try:
            _attempt(site, letter)
        except UserError as error:
            log.warning("%s", error)
            with site.store.write() as db:  # the server is down for the others too, so they need not each time out
                for unsent in letters[position:]:
                    to = unsent.recipients or getattr(site.config.mail.to, unsent.audience)
                    outbox.settle(db, unsent, reached=False, remaining=to, error=str(error), at=site.clock())
            return


def _everyone(config: Config) -> tuple[str, ...]:
    lists = (getattr(config.mail.to, audience) for audience in ("operator", *AUDIENCES))
    return tuple(dict.fromkeys(address for addresses in lists for address in addresses))


def _persists(problem: Problem, now: datetime) -> bool:
    return problem.failures >= PERSISTENT_FAILURES or now - problem.since >= PERSISTENT_AGE


def alert_operator(run: Run) -> None:
    """Once a day, while something keeps failing. A report that cannot be written is told to everyone at once."""
    site, config = run.site, run.site.config
    unreported = any(topic.endswith(" report") for topic in run.failed)
    to = _everyone(config) if unreported else config.mail.to.operator
    with site.store.write() as db:
        lasting = [problem for problem in problems(db, site) if unreported or _persists(problem, run.now)]
        last = reports.latest(db, "operator")
        told_today = last and last.at >= config.schedule.last_due(run.now, config.zone)
        if lasting and (to or unreported) and not told_today:
            text = "\n\n".join(f"Since {day(site.local(problem.since))}, {problem.message}" for problem in lasting)
            email = Email(SUBJECT, f"{text}\n\n`dosewarden status` shows the present state.\n")
            post(db, run, "operator", email, to=to)


def alert_without_store(site: Site, failure: str) -> bool:
    """When a run cannot even keep its outbox, mail directly. Return whether that worked."""
    mail = site.config.mail
    to = _everyone(site.config)
    text = f"dosewarden cannot run, so no doses are being checked.\n\n{failure}\n\nIt keeps trying, and will catch up."
    try:
        if mail.host:
            send(mail, compose(Email(SUBJECT, text), sender=mail.sender, recipients=to, at=site.now()), to)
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
