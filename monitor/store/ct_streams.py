"""Reading the events of a few streams without scanning the others."""

from collections.abc import Sequence
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select

from monitor.findings.periods import Span
from monitor.store.schema import ct_events

own = ct_events.c
NEWEST = select(func.max(own.acquired_s)).where(own.stream == bindparam("stream"))


def stream_names(db: Connection) -> Sequence[Row[int, str, str]]:
    """Each stored stream, with its scanner and protocol as the source spelt them. It hops along the index."""
    hops = select(func.min(own.stream).label("stream")).cte("hops", recursive=True)
    following = select(func.min(own.stream)).where(own.stream > hops.c.stream).scalar_subquery()
    hops = hops.union_all(select(following).where(hops.c.stream.is_not(None)))
    other = ct_events.alias()
    one_event = select(other.c.id).where(other.c.stream == hops.c.stream).order_by(other.c.acquired_s).limit(1)
    events = select(one_event.scalar_subquery()).select_from(hops)
    return db.execute(select(own.stream, own.scanner, own.protocol).where(own.id.in_(events))).all()


def nearest_usable(db: Connection, streams: Sequence[int], span: Span, *, most: int, latest: bool) -> list[int]:
    """The versions of the earliest, or the `latest`, usable events in a span."""
    query = select(own.id).where(own.stream.in_(streams), during(span), own.latest, own.status == "")
    # The sum keeps SQLite on the index of streams, where the plain column would send it along that of times.
    order = own.acquired_s + 0
    return list(db.scalars(query.order_by(order.desc() if latest else order).limit(most)))


def during(span: Span) -> ColumnElement[bool]:
    start, end = span
    return (own.acquired_s >= int(start.timestamp())) & (own.acquired_s < int(end.timestamp()))


def newest_in(db: Connection, stream: int) -> datetime | None:
    seconds = db.scalar(NEWEST, {"stream": stream})
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def regions(db: Connection, stream: int, among: int) -> list[str]:
    """Those of a stream's latest events."""
    latest = select(own.region, own.status).where(own.stream == stream)
    events = latest.order_by(own.acquired_s.desc()).limit(among).subquery()
    return list(db.scalars(select(events.c.region).where(events.c.status == "").distinct()))
