"""The evidence behind a finding: its records in every version, and the models and rules that judged them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select

from monitor.ct.events import NUMBERS, SCORE_NUMBERS, TEXT
from monitor.store.ct import SCORED
from monitor.store.review_queue import NotFound
from monitor.store.schema import cases, ct_events, ct_scores, documents, erasures, models, rule_packs, runs

LONGEST_EXAM_S = 7 * 86_400


@dataclass(frozen=True)
class Version:
    """One version of one record, as it was scored."""

    id: int
    case: int
    records: str
    source: str
    at: datetime | None
    latest: bool
    run_id: int
    model_id: int | None
    status: str
    reason: str
    inputs: dict[str, Any]  # without blanks; a plan's are in its extract
    scores: list[dict[str, Any]]


def _ct_versions(db: Connection, case_ids: Sequence[int]) -> list[Version]:
    own = (ct_events.c[name] for name in ("id", "case_id", "source", "latest", "acquired_s", "predictors"))
    scoring = (ct_scores.c[name] for name in ("run_id", "model_id", "status", "reason", "flags", *SCORE_NUMBERS))
    query = select(*own, *(ct_events.c[name] for name in (*TEXT, *NUMBERS)), *scoring).select_from(SCORED)
    found = []
    for row in db.execute(query.where(ct_events.c.case_id.in_(case_ids))):
        inputs = {name: getattr(row, name) for name in (*TEXT, *NUMBERS)} | json.loads(row.predictors or "{}")
        inputs = {name: value for name, value in inputs.items() if value not in (None, "") and value == value}
        scores = {name: getattr(row, name) for name in (*SCORE_NUMBERS, "flags")}
        at = None if row.acquired_s is None else datetime.fromtimestamp(row.acquired_s, UTC)
        scored = (row.latest, row.run_id, row.model_id, row.status, row.reason)
        found.append(Version(row.id, row.case_id, "ct", row.source, at, *scored, inputs, [scores]))
    return found


def _document_versions(db: Connection, case_ids: Sequence[int]) -> list[Version]:
    query = select(documents).where(documents.c.case_id.in_(case_ids), documents.c.scored_run_id.is_not(None))
    found = []
    for row in db.execute(query):
        scored = (row.latest, row.scored_run_id, row.model_id, row.status, row.reason)
        found.append(
            Version(row.id, row.case_id, row.records, row.source, row.occurred_at, *scored, {}, row.scores or [])
        )
    return found


def versions(db: Connection, case_ids: Sequence[int]) -> list[Version]:
    """By case, oldest first. An erased case has none."""
    found = _ct_versions(db, case_ids) + _document_versions(db, case_ids)
    return sorted(found, key=lambda version: (version.case, version.id))


def is_erased(db: Connection, case: int) -> bool | None:
    """None when there is no such case."""
    erased: bool | None = db.scalar(select(cases.c.erased).where(cases.c.id == case))
    return erased


def lost_to_erasure(db: Connection, model_id: int | None) -> bool:
    """Whether an erasure has taken a patient's rows out of this model."""
    return any(str(model_id) in blanked.get(models.name, ()) for blanked in db.scalars(select(erasures.c.blanked)))


def run(db: Connection, run_id: int) -> Row[Any]:
    return db.execute(select(runs).where(runs.c.id == run_id)).one()


def last_run_before(db: Connection, time: datetime) -> int:
    return db.scalar(select(func.max(runs.c.id)).where(runs.c.started_at < time)) or 0


def model_rows(db: Connection, *conditions: ColumnElement[bool]) -> list[Row[Any]]:
    columns = (column for column in models.c if column.name != "body")
    return list(db.execute(select(*columns).where(*conditions).order_by(models.c.records, models.c.stream)))


def models_after(db: Connection, run_id: int, role: str = "model") -> list[Row[Any]]:
    """Those that were in force once that run had ended."""
    latest = select(func.max(models.c.id)).where(models.c.run_id <= run_id, models.c.role == role)
    return model_rows(db, models.c.id.in_(latest.group_by(models.c.records, models.c.stream)))


def packs_at(db: Connection, run_id: int) -> list[Row[Any]]:
    """The number, name and date of each rule pack that a run used."""
    own = rule_packs.c
    latest = select(func.max(own.id)).where(own.run_id <= run_id).group_by(own.name)
    return list(
        db.execute(select(own.id, own.name, own.at).where(own.id.in_(latest), own.text != "").order_by(own.name))
    )


def pack(db: Connection, pack_id: int) -> Row[Any]:
    if found := db.execute(select(rule_packs).where(rule_packs.c.id == pack_id)).first():
        return found
    raise NotFound(f"There is no rule pack version {pack_id}. `dosewarden models` lists them.")


def exam_as_scored(db: Connection, version: Version) -> list[int]:
    """The versions of an event's exam that its run judged together."""
    own = ct_events.c
    exam, seconds = db.execute(select(own.exam, own.acquired_s).where(own.id == version.id)).one()
    near = own.acquired_s.between(seconds - LONGEST_EXAM_S, seconds + LONGEST_EXAM_S)
    query = select(own.case_id, own.id, own.status).select_from(SCORED).order_by(own.id)
    rows = db.execute(query.where(near, own.exam == exam, ct_scores.c.run_id <= version.run_id))
    return [row.id for row in {row.case_id: row for row in rows}.values() if not row.status]


def newest_by(db: Connection, run_id: int) -> datetime:
    """The time of the newest usable CT event that had arrived by that run."""
    own = ct_events.c
    query = select(own.acquired_s).where(own.run_id <= run_id, own.status == "").order_by(own.acquired_s.desc())
    return datetime.fromtimestamp(db.execute(query.limit(1)).scalar_one(), UTC)


def newest_s(db: Connection, streams: Sequence[int]) -> list[int | None]:
    """When each CT stream's latest event was, in seconds since 1970."""
    query = select(func.max(ct_events.c.acquired_s)).where(ct_events.c.stream == bindparam("stream"))
    return [db.scalar(query, {"stream": stream}) for stream in streams]


def regions(db: Connection, stream: int, among: int) -> list[str]:
    """Those of a CT stream's latest events."""
    latest = select(ct_events.c.region, ct_events.c.status).where(ct_events.c.stream == stream)
    events = latest.order_by(ct_events.c.acquired_s.desc()).limit(among).subquery()
    return list(db.scalars(select(events.c.region).where(events.c.status == "").distinct()))


def plan_streams(db: Connection) -> list[tuple[str, datetime]]:
    """Each one's name, and the time of its latest plan."""
    own = documents.c
    query = select(own.stream, func.max(own.occurred_at)).where(own.records == "plans", own.latest, own.stream != "")
    return [(row[0], row[1]) for row in db.execute(query.group_by(own.stream).order_by(own.stream))]
