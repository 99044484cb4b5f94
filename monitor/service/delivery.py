"""The outbox: posting a message with the run's other changes, and delivering it until the server has taken it."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from sqlalchemy import Connection

from monitor.errors import UserError, log
from monitor.files import write_whole
from monitor.kinds.run import Run
from monitor.mail import compose, send
from monitor.site import Site
from monitor.store import findings, health, outbox, reports
from monitor.store.outbox import Letter


def post(
    db: Connection,
    run: Run,
    audience: str,
    subject: str,
    *,
    text: str,
    html: str = "",
    pictures: Mapping[str, bytes] | None = None,
    pages: Mapping[str, bytes] | None = None,
    told: Sequence[int] = (),
    to: Sequence[str] | None = None,
) -> None:
    """The message is composed once, so every attempt has the same Message-ID, and the archive has it as sent."""
    mail = run.site.config.mail
    to = getattr(mail.to, audience) if to is None else to
    message = compose(
        sender=mail.sender,
        recipients=to,
        subject=subject,
        at=run.now,
        text=text,
        html=html,
        pictures=pictures,
        pages=pages,
    )
    report_id = reports.add(db, message, ".eml", audience=audience, title=subject, at=run.now, run_id=run.id)
    outbox.add(db, report_id, message, audience=audience, to=to, findings=told, at=run.now)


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
