"""Messages on their way out. One is marked as sent only after the server has taken it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Row, select

from monitor.store.schema import outbox, reports

FIRST_RETRY, LONGEST_RETRY = timedelta(minutes=1), timedelta(hours=1)


@dataclass(frozen=True)
class Letter:
    id: int
    audience: str
    created_at: datetime
    recipients: list[str]
    findings: list[int]
    attempts: int
    due_at: datetime
    error: str
    file: str


def add(db: Connection, report: Row[Any], body: bytes, *, to: Sequence[str], findings: Sequence[int]) -> None:
    letter = {"id": report.id, "audience": report.audience, "created_at": report.at, "body": body}
    unsent = {"state": "waiting", "due_at": report.at, "attempts": 0, "error": ""}
    db.execute(outbox.insert().values(**letter, **unsent, recipients=list(to), findings=list(findings)))


def waiting(db: Connection) -> list[Letter]:
    own = (outbox.c[name] for name in Letter.__dataclass_fields__ if name != "file")
    query = select(*own, reports.c.file).join(reports, reports.c.id == outbox.c.id)
    rows = db.execute(query.where(outbox.c.state == "waiting").order_by(outbox.c.id))
    return [Letter(**row) for row in rows.mappings()]


def body(db: Connection, letter: Letter) -> bytes:
    return bytes(db.execute(select(outbox.c.body).where(outbox.c.id == letter.id)).scalar_one())


def settle(
    db: Connection, letter: Letter, *, reached: bool, remaining: Sequence[str], error: str, at: datetime
) -> None:
    """Record an attempt. While recipients remain, the next one is due after a pause that doubles."""
    update = outbox.update().where(outbox.c.id == letter.id)
    update = update.values(attempts=letter.attempts + 1, error=error, recipients=list(remaining))
    if reached:
        update = update.values(findings=[])
    if remaining:
        db.execute(update.values(due_at=at + min(FIRST_RETRY * 2 ** min(letter.attempts, 10), LONGEST_RETRY)))
    else:
        db.execute(update.values(state="refused" if error else "sent", body=None))
