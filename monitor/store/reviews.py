"""Reviews: appended to the archive, with the queue's row kept in step."""

from datetime import date, datetime
from typing import Any

from sqlalchemy import Connection, func, select

from monitor.findings.review import Action, Review, actions_of
from monitor.store import chain
from monitor.store.schema import findings, reviews
from monitor.store.transitions import after_review

BLANK = dict.fromkeys(("disposition", "cause", "comment", "assignee", "action", "action_owner"), "")
DATES = ("action_due", "action_done")


def add(db: Connection, finding_id: int, step: str, *, at: datetime, by: str, **said: str | date) -> None:
    """`said` holds fields of Review. `monitor.review.submit` checks them first."""
    row = BLANK | {name: str(value) for name, value in said.items()} | {"step": step}
    chain.append(db, reviews, finding_id=finding_id, at=at, by=by, **row)
    changes = after_review(row)
    if step == "closed":
        changes |= {"known_severity": findings.c.severity, "news": "", "accepted": False}
    if changes:
        db.execute(findings.update().where(findings.c.id == finding_id).values(**changes))


def _review(row: dict[str, Any]) -> Review:
    row.update({name: date.fromisoformat(row[name]) if row[name] else None for name in DATES})
    return Review(**row)


def read(db: Connection, *steps: str, finding_id: int | None = None) -> list[Review]:
    """Oldest first: those steps, or else all, of one finding, or else of all."""
    query = select(*(reviews.c[name] for name in Review.__dataclass_fields__)).order_by(reviews.c.id)
    if steps:
        query = query.where(reviews.c.step.in_(steps))
    if finding_id is not None:
        query = query.where(reviews.c.finding_id == finding_id)
    return [_review(row._asdict()) for row in db.execute(query)]


def verdicts(db: Connection, finding_id: int | None = None) -> dict[int, Review]:
    """By finding, the closing review that stands: its last one, unless a reviewer has reopened it since."""
    last = {review.finding_id: review for review in read(db, "closed", "reopened", finding_id=finding_id)}
    return {number: review for number, review in last.items() if review.step == "closed"}


def actions(db: Connection, finding_id: int | None = None) -> list[Action]:
    """Open and done, by due date."""
    return actions_of(read(db, "action-set", "action-done", "action-dropped", finding_id=finding_id))


def last_times(db: Connection, step: str) -> dict[int, datetime]:
    """When each finding last took this step."""
    query = select(reviews.c.finding_id, func.max(reviews.c.at)).where(reviews.c.step == step)
    return {row[0]: row[1] for row in db.execute(query.group_by(reviews.c.finding_id))}
