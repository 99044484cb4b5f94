"""Reading the review queue: filters, order, pages, and each finding's versions."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, tzinfo
from typing import Any

import pandas as pd
from sqlalchemy import ColumnElement, Connection, Row, and_, case, func, or_, select

from monitor.errors import NotFound
from monitor.findings.finding import Finding, finding_label, read_label
from monitor.findings.periods import DAY, Span, midnight
from monitor.findings.queue import Entry, priority
from monitor.store import reviews
from monitor.store.bulk import read_frame
from monitor.store.packing import unpack
from monitor.store.schema import finding_cases, finding_versions, findings
from monitor.store.schema import reviews as review_rows

MOST_WORDS = 20  # of a search
own = findings.c
ENTRY = [own[name] for name in Entry.__dataclass_fields__]
LAST_REVIEW = select(func.max(review_rows.c.id)).where(review_rows.c.finding_id == own.id).scalar_subquery()
IS_OPEN = own.state == "open"
ORDER = (  # open findings by priority, as in the email, and then the others, newest first
    ~IS_OPEN,
    *(case((IS_OPEN, key)) for key in priority(own)),
    own.detected_at.desc(),
    own.id.desc(),
)


@dataclass(frozen=True)
class Listed(Entry):
    assignee: str
    version_id: int
    last_review: int | None

    @property
    def stamp(self) -> str:
        """Changes whenever a run or a reviewer changes the finding."""
        return f"{self.version_id}.{self.last_review or 0}"


@dataclass(frozen=True)
class Filters:
    """A blank lets everything through."""

    state: str = ""
    area: str = ""
    kind: str = ""
    disposition: str = ""
    scanner: str = ""
    protocol: str = ""
    assignee: str = ""
    urgent: bool = False
    search: str = ""  # words of the summary, or the number of a finding or a case
    since: date | None = None
    until: date | None = None
    zone: tzinfo = UTC  # of those dates


def _conditions(filters: Filters) -> Iterator[ColumnElement[bool]]:
    exact = {own.state: filters.state, own.records: filters.area, own.kind: filters.kind}
    exact[own.disposition] = filters.disposition
    yield from (column == value for column, value in exact.items() if value)
    names = {own.scanner: filters.scanner, own.protocol: filters.protocol, own.assignee: filters.assignee}
    yield from (func.lower(column) == func.lower(value.strip()) for column, value in names.items() if value)
    if filters.urgent:
        yield own.urgent.is_(True)
    if filters.since:
        yield own.detected_at >= midnight(filters.since, filters.zone)
    if filters.until:
        yield own.detected_at < midnight(filters.until + DAY, filters.zone)
    match read_label(filters.search):
        case "F", number:
            yield own.id == number
        case "C", number:
            yield _has_case(number)
        case _:
            yield from (own.summary.icontains(word, autoescape=True) for word in filters.search.split()[:MOST_WORDS])


def _has_case(case_id: int) -> ColumnElement[bool]:
    return own.id.in_(select(finding_cases.c.finding_id).where(finding_cases.c.case_id == case_id))


def _listed(db: Connection, *conditions: ColumnElement[bool], skip: int = 0, most: int | None = None) -> list[Listed]:
    columns: list[Any] = [*ENTRY, func.coalesce(own.assignee, ""), own.version_id, LAST_REVIEW]
    query = select(*columns).where(*conditions)
    return [Listed(*row) for row in db.execute(query.order_by(*ORDER).offset(skip).limit(most))]


def listed(db: Connection, filters: Filters, *, skip: int = 0, most: int | None = None) -> list[Listed]:
    return _listed(db, *_conditions(filters), skip=skip, most=most)


def count(db: Connection, filters: Filters) -> int:
    return db.scalar(select(func.count()).select_from(findings).where(*_conditions(filters))) or 0


def following(db: Connection, finding_id: int, filters: Filters) -> int | None:
    """The next open finding in the queue's order, which starts again after its end.

    It is of the same kind of record: those who review CT may not review plans.
    """
    same_area = own.records == get(db, finding_id).records
    waiting = list(db.scalars(select(own.id).where(IS_OPEN, same_area, *_conditions(filters)).order_by(*ORDER)))
    place = waiting.index(finding_id) if finding_id in waiting else -1
    return next((other for other in waiting[place + 1 :] + waiting if other != finding_id), None)


def get(db: Connection, finding_id: int) -> Listed:
    if found := _listed(db, own.id == finding_id):
        return found[0]
    raise NotFound(f"There is no finding {finding_label(finding_id)}. `dosewarden findings` lists them.")


def with_case(db: Connection, case_id: int) -> list[Listed]:
    return _listed(db, _has_case(case_id))


def urgent_or_assigned(db: Connection) -> list[Listed]:
    return _listed(db, IS_OPEN, own.urgent | own.assignee.is_not(None))


def _entries(db: Connection, *conditions: ColumnElement[bool]) -> list[Entry]:
    return [Entry(*row) for row in db.execute(select(*ENTRY).where(*conditions).order_by(own.id))]


def entries(db: Connection, **values: str) -> list[Entry]:
    """By number, those whose columns have these values."""
    return _entries(db, *(own[name] == value for name, value in values.items()))


def alive_during(db: Connection, span: Span) -> list[Entry]:
    """Those that were detected, open or reviewed at any time in it."""
    start, end = span
    touched = (select(table.c.finding_id).where(table.c.at >= start) for table in (finding_versions, review_rows))
    alive = and_(own.opened_at < end, or_(IS_OPEN, *(own.id.in_(ids) for ids in touched)))
    return _entries(db, or_(alive, and_(own.detected_at >= start, own.detected_at < end)))


def changed_during(db: Connection, span: Span) -> set[int]:
    at = finding_versions.c.at
    return set(db.scalars(select(finding_versions.c.finding_id).where(at >= span[0], at < span[1])))


def open_counts(db: Connection, records: Collection[str]) -> dict[str, int]:
    query = select(own.kind, func.count()).where(IS_OPEN, own.records.in_(records))
    return dict(db.execute(query.group_by(own.kind).order_by(own.kind)).all())


def case_links(db: Connection) -> pd.DataFrame:
    """A row for each finding_id and each case behind it."""
    links = finding_cases.c
    return read_frame(db, select(links.finding_id, links.case_id.label("case")).order_by(*links))


def names(db: Connection, column: str) -> list[str]:
    """The scanners, protocols or assignees that findings name."""
    return sorted(db.scalars(select(own[column]).where(own[column] != "").distinct()), key=str.casefold)


def versions(db: Connection, finding_id: int) -> list[Row[Any]]:
    """Each change that a run made to a finding, oldest first."""
    query = select(*finding_versions.c["id", "run_id", "at", "change"])
    return list(db.execute(query.where(finding_versions.c.finding_id == finding_id).order_by(finding_versions.c.id)))


def last_reopened(db: Connection) -> dict[int, datetime]:
    """By a run or by a reviewer."""
    query = select(finding_versions.c.finding_id, func.max(finding_versions.c.at))
    query = query.where(finding_versions.c.change == "reopened").group_by(finding_versions.c.finding_id)
    times = reviews.last_times(db, "reopened")
    return times | {finding_id: max(at, times.get(finding_id, at)) for finding_id, at in db.execute(query)}


def load(db: Connection, finding_id: int) -> Finding | None:
    """Its latest text and figures; None when they have been erased."""
    return load_version(db, db.execute(select(own.version_id).where(own.id == finding_id)).scalar_one())


def load_version(db: Connection, version_id: int) -> Finding | None:
    """None for a version that only closed its finding, or that has been erased."""
    body = db.scalar(select(finding_versions.c.body).where(finding_versions.c.id == version_id))
    return unpack(body, Finding) if body else None
