"""The archive of reports. A report is committed to the store first and filed after, so a crash loses none."""

from datetime import date, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Row, Select, func, select

from monitor.errors import NotFound
from monitor.files import write_whole
from monitor.store import chain
from monitor.store.bulk import next_id
from monitor.store.database import Store
from monitor.store.schema import committee_months, outbox, reports, unfiled


def add(
    db: Connection, body: bytes, suffix: str, *, audience: str, title: str, at: datetime, run_id: int | None
) -> Row:
    """`at` is in the site's zone, and dates the file."""
    file = f"{at:%Y/%Y-%m-%d}-{audience}-{next_id(db, reports):05d}{suffix}"
    labels = {"audience": audience, "title": title, "file": file, "sha256": sha256(body).hexdigest()}
    report_id = chain.append(db, reports, run_id=run_id, at=at, **labels)
    db.execute(unfiled.insert(), {"id": report_id, "body": body})
    return get(db, report_id)


def get(db: Connection, report_id: int) -> Row:
    if found := db.execute(select(reports).where(reports.c.id == report_id)).first():
        return found
    raise NotFound(f"The archive has no report {report_id}.")


def latest(db: Connection, audience: str, suffix: str = "") -> Row | None:
    query = select(reports).where(reports.c.audience == audience, reports.c.file.endswith(suffix))
    return db.execute(query.order_by(reports.c.id.desc()).limit(1)).first()


def pages_of(db: Connection, run_id: int) -> list[Row]:
    query = select(reports).where(reports.c.run_id == run_id, reports.c.file.endswith(".html"))
    return list(db.execute(query.order_by(reports.c.id)))


def file_waiting(store: Store, archive: Path) -> None:
    with store.write() as db:
        waiting = select(reports.c.file, unfiled.c.body).join(unfiled, unfiled.c.id == reports.c.id)
        for file, body in db.execute(waiting):
            write_whole(archive / file, body)
        db.execute(unfiled.delete())


def filed(db: Connection) -> set[str]:
    return set(db.scalars(select(reports.c.file).where(reports.c.id.not_in(select(unfiled.c.id)))))


def audiences(db: Connection) -> list[str]:
    return sorted(db.scalars(select(reports.c.audience).distinct()))


def _matching(audience: str, before: datetime | None) -> Select[Any]:
    query = select(reports)
    if audience:
        query = query.where(reports.c.audience == audience)
    return query.where(reports.c.at < before) if before else query


def count(db: Connection, audience: str, before: datetime | None) -> int:
    return db.scalar(select(func.count()).select_from(_matching(audience, before).subquery())) or 0


def newest_first(db: Connection, audience: str, before: datetime | None, *, skip: int = 0, most: int) -> list[Row]:
    return list(db.execute(_matching(audience, before).order_by(reports.c.id.desc()).offset(skip).limit(most)))


def with_delivery(db: Connection, start: datetime, end: datetime) -> list[Row]:
    """Oldest first, each with its `state` in the outbox if it is an email."""
    query = select(reports, outbox.c.state).outerjoin(outbox, outbox.c.id == reports.c.id)
    return list(db.execute(query.where(reports.c.at >= start, reports.c.at < end).order_by(reports.c.id)))


def month_was_mailed(db: Connection, month: date) -> bool:
    return bool(db.scalar(select(committee_months).where(committee_months.c.month == f"{month:%Y-%m}")))


def mark_month_mailed(db: Connection, month: date) -> None:
    db.execute(committee_months.insert(), {"month": f"{month:%Y-%m}"})
