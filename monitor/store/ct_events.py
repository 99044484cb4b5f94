"""CT events as a run stores, trains on and scores them."""

import json
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, tzinfo

import numpy as np
import pandas as pd
from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select

from monitor.ct.events import FIELDS, IDENTIFIERS, NUMBERS, SCORE_NUMBERS, STREAM, TEXT, exam_keys
from monitor.findings.periods import Span
from monitor.store import cases as case_store
from monitor.store.bulk import chunks, digests, insert_frame, next_id, read_frame, read_matching
from monitor.store.schema import cases, ct_events, ct_scores

EPOCH = pd.Timestamp(0, tz="UTC")
LEAST_PER_STREAM = 30  # events in the window, so that a rare protocol keeps a level of its own
VALUES = [ct_events.c[name] for name in ("acquired_s", *TEXT, *NUMBERS, "predictors")]
VERSION = [ct_events.c.id.label("version"), ct_events.c.case_id.label("case"), ct_events.c.exam]
SCORED = ct_events.join(ct_scores, ct_scores.c.id == ct_events.c.id)
Screen = Callable[[pd.DataFrame], pd.DataFrame]  # sets the status of those that no model should see
own = ct_events.c
NEWEST = select(func.max(own.acquired_s)).where(own.stream == bindparam("stream"))


def decoded(events: pd.DataFrame, zone: tzinfo, predictors: Sequence[str]) -> pd.DataFrame:
    seconds = events.pop("acquired_s").astype(float)
    events["acquired_at"] = pd.to_datetime(seconds, unit="s", utc=True).dt.tz_convert(zone)
    codes, texts = pd.factorize(events.pop("predictors"))
    declared = pd.DataFrame([json.loads(text or "{}") for text in texts], columns=list(predictors))
    for name in predictors:
        values = declared[name].infer_objects()
        numeric = values.isna().all() or pd.api.types.is_numeric_dtype(values)
        events[name] = (values.astype(float) if numeric else values.fillna("").astype("str")).take(codes).array
    return events


def _with_blanks_kept(db: Connection, rows: pd.DataFrame, predictors: Sequence[str]) -> pd.DataFrame:
    """Fill the blanks of changed rows from their last version, and drop those that then bring nothing new."""
    query = select(ct_events.c.case_id, *VALUES, *(cases.c[name] for name in IDENTIFIERS))
    query = query.join(cases, cases.c.id == ct_events.c.case_id).where(ct_events.c.latest)
    old = read_matching(db, query, ct_events.c.case_id, rows["case_id"])
    old = decoded(old, rows["acquired_at"].dt.tz, predictors).set_index("case_id")
    old = old.loc[rows["case_id"]].set_axis(rows.index)
    changed = pd.Series(False, rows.index)
    restored = pd.Series(False, rows.index)
    for name in (*FIELDS, *predictors):
        blank, was_blank = (column.isna() | (column == "") for column in (rows[name], old[name]))
        changed |= ~blank & (rows[name] != old[name])
        restored |= blank & ~was_blank
        if (blank & ~was_blank).any():
            rows[name] = rows[name].mask(blank & ~was_blank, old[name])
    rows.loc[restored & (rows["status"] == "rejected"), ["status", "reason"]] = ""
    return rows[changed]


def _group_digests(keys: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(keys)
    return digests(distinct.tolist())[codes]


def add_events(
    db: Connection, rows: pd.DataFrame, screen: Screen, *, source: str, run_id: int, predictors: Sequence[str]
) -> int:
    """Store each new or changed row as a version, and return how many there were."""
    rows = rows.reset_index(drop=True).assign(acquired_at=lambda frame: frame["acquired_at"].dt.as_unit("s"))
    content = pd.util.hash_pandas_object(rows[[*FIELDS, *predictors]], index=False).to_numpy().view(np.int64)
    rows = case_store.unseen(db, ct_events, rows.assign(content=content), records="ct", source=source)
    known = rows["case_id"] > 0
    if known.any():
        changed = _with_blanks_kept(db, rows[known], predictors)
        for part in chunks(changed["case_id"]):
            db.execute(ct_events.update().where(ct_events.c.case_id.in_(part)).values(latest=False))
        if len(changed):
            renamed = changed[["case_id", *IDENTIFIERS]].to_dict("records")
            db.execute(cases.update().where(cases.c.id == bindparam("case_id")), renamed)
        rows = pd.concat([rows[~known], changed]).sort_index()
    if rows.empty:
        return 0
    rows = screen(rows.reset_index(drop=True))
    declared = rows[list(predictors)].to_dict("records")
    stream = rows["scanner"].astype("str").str.cat([rows[name].astype("str") for name in STREAM[1:]], "\n", "")
    versions = rows[["content", "status", "reason", *TEXT, *NUMBERS]].assign(
        id=next_id(db, ct_events) + np.arange(len(rows)),
        case_id=case_store.number(db, rows, "ct"),
        run_id=run_id,
        source=source,
        latest=True,
        corrected=rows["case_id"] > 0,
        stream=_group_digests(stream),
        exam=_group_digests(exam_keys(rows)),
        acquired_s=((rows["acquired_at"] - EPOCH) // pd.Timedelta(seconds=1)).astype("Int64"),
        predictors=[json.dumps(values) for values in declared] if predictors else "",
    )
    insert_frame(db, ct_events, versions)
    return len(rows)


def waiting(db: Connection, zone: tzinfo, predictors: Sequence[str]) -> pd.DataFrame:
    """The events that have no score yet. A run scores all or none, so they follow the last scored one."""
    arrival = own["run_id", "source", "corrected", "status", "reason"]
    query = select(*VERSION, *VALUES, *arrival).where(ct_events.c.id >= next_id(db, ct_scores), ct_events.c.latest)
    return decoded(read_frame(db, query), zone, predictors)


def add_scores(db: Connection, scores: pd.DataFrame, *, run_id: int, model_id: int | None) -> None:
    kept = scores[["status", "reason", "flags", "adjustments", *SCORE_NUMBERS]]
    insert_frame(db, ct_scores, kept.assign(id=scores["version"], run_id=run_id, model_id=model_id))


def newest(db: Connection, by_run: int | None = None) -> datetime | None:
    """The time of the newest usable event, among those that had arrived by that run."""
    query = select(ct_events.c.acquired_s).where(ct_events.c.status == "", ct_events.c.acquired_s.is_not(None))
    if by_run is not None:
        query = query.where(ct_events.c.run_id <= by_run)
    seconds = db.scalar(query.order_by(ct_events.c.acquired_s.desc()).limit(1))
    return None if seconds is None else EPOCH + pd.Timedelta(seconds=seconds)


def window(db: Connection, since: datetime, most: int, zone: tzinfo, predictors: Sequence[str]) -> pd.DataFrame:
    """The latest `most` usable events that have a score, and older ones of streams that are rare among those."""
    time = ct_events.c.acquired_s
    usable = (ct_events.c.latest, ct_events.c.status == "", time >= int(since.timestamp()))
    query = select(*VERSION, *VALUES, *(ct_scores.c[name] for name in ("expected_mgy", "z", "flags", "adjustments")))
    query = query.select_from(SCORED).where(*usable)
    start = db.scalar(select(time).select_from(SCORED).where(*usable).order_by(time.desc()).offset(most).limit(1))
    if start is None:
        return decoded(read_frame(db, query), zone, predictors)
    recent = read_frame(db, query.add_columns(ct_events.c.stream).where(time > start))
    held = recent.pop("stream").value_counts().to_dict()
    wanted = [{"stream": row.stream, "more": LEAST_PER_STREAM - held.get(row.stream, 0)} for row in stream_names(db)]
    older = query.where(time <= start, ct_events.c.stream == bindparam("stream"))
    older = older.order_by(time.desc()).limit(bindparam("more"))
    events = pd.concat([read_frame(db, older, [one for one in wanted if one["more"] > 0]), recent], ignore_index=True)
    return decoded(events, zone, predictors)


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
