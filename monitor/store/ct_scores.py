"""Reading CT events back with their scores."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any

import pandas as pd
from sqlalchemy import ColumnElement, Connection, Select, func, select

from monitor.config.site import Config
from monitor.ct.events import IDENTIFIERS, NUMBERS, SCORE_NUMBERS, TEXT
from monitor.findings.finding import JUDGED
from monitor.findings.periods import Span
from monitor.store.bulk import chunks, read_frame
from monitor.store.cases import Version
from monitor.store.ct_events import SCORED, VALUES, VERSION, decoded, during
from monitor.store.schema import cases, ct_events, ct_scores

EVENTS_AT_ONCE = 50_000  # in an export, so that memory does not grow with the period
own = ct_events.c


def _read(
    db: Connection, zone: tzinfo, predictors: Sequence[str], *conditions: ColumnElement[bool], identified: bool = False
) -> pd.DataFrame:
    """In time order. `run_id` is the run in which each arrived."""
    scores = ct_scores.c[("status", "reason", *SCORE_NUMBERS, "flags", "adjustments", "model_id")]
    query: Select[Any] = select(*VERSION, *VALUES, own.run_id, *scores).select_from(SCORED).where(*conditions)
    if identified:
        query = query.add_columns(*cases.c[IDENTIFIERS]).join(cases, cases.c.id == own.case_id)
    events = decoded(read_frame(db, query), zone, predictors)
    return events.sort_values(["acquired_at", "version"], ignore_index=True)


def of_versions(
    db: Connection, version_ids: Sequence[int], zone: tzinfo, predictors: Sequence[str] = ()
) -> pd.DataFrame:
    return _read(db, zone, predictors, own.id.in_(version_ids))


def judged_during(db: Connection, span: Span, zone: tzinfo) -> pd.DataFrame:
    return _read(db, zone, (), own.latest, during(span), ct_scores.c.status.in_(JUDGED))


def in_parts(db: Connection, span: Span | None, config: Config, *, identified: bool) -> Iterator[pd.DataFrame]:
    """The latest version of each event in a span, or of all. Events without a time are in no span."""

    def part(condition: ColumnElement[bool]) -> pd.DataFrame:
        return _read(db, config.zone, config.ct.predictors, own.latest, condition, identified=identified)

    within = rest = during(span) if span else own.acquired_s.is_not(None)
    next_edge = select(own.acquired_s).order_by(own.acquired_s).offset(EVENTS_AT_ONCE).limit(1)
    while (edge := db.scalar(next_edge.where(rest))) is not None:
        yield part(rest & (own.acquired_s <= edge))
        rest = within & (own.acquired_s > edge)
    yield part(rest)
    if span is None:
        yield part(own.acquired_s.is_(None))


def tallies(db: Connection, span: Span) -> pd.DataFrame:
    outcome = ct_scores.c["status", "reason"]
    query = select(*outcome, func.count().label("total")).select_from(SCORED).where(own.latest, during(span))
    return read_frame(db, query.group_by(*outcome))


def versions(db: Connection, case_ids: Sequence[int]) -> Iterator[Version]:
    labels = own["id", "case_id", "source", "latest", "acquired_s", "predictors"]
    scoring = (column for column in ct_scores.c if column.name != "id")
    query = select(*labels, *own[(*TEXT, *NUMBERS)], *scoring).select_from(SCORED)
    for row in db.execute(query.where(own.case_id.in_(case_ids))):
        inputs = {name: getattr(row, name) for name in (*TEXT, *NUMBERS)} | json.loads(row.predictors or "{}")
        inputs = {name: value for name, value in inputs.items() if value != "" and not pd.isna(value)}
        scores = {name: getattr(row, name) for name in (*SCORE_NUMBERS, "flags")}
        at = None if row.acquired_s is None else datetime.fromtimestamp(row.acquired_s, UTC)
        scored = (row.latest, row.run_id, row.model_id, row.status, row.reason)
        yield Version(row.id, row.case_id, "ct", row.source, at, *scored, [scores], inputs, row.adjustments)


def exam_as_scored(db: Connection, version: Version) -> list[int]:
    """The versions of an event's exam that had arrived by its run."""
    exam = db.scalar(select(own.exam).where(own.id == version.id))
    query = select(own.case_id, own.id, own.status).select_from(SCORED).order_by(own.id)
    rows = db.execute(query.where(own.exam == exam, ct_scores.c.run_id <= version.run_id))
    latest_then = {row.case_id: row for row in rows}
    return [row.id for row in latest_then.values() if not row.status]


def unnamed_exam_mates(db: Connection, case_ids: Sequence[int]) -> Iterator[int]:
    """The events of these cases' exams that came without a patient ID."""
    unnamed = select(cases.c.id).join(ct_events, own.case_id == cases.c.id)
    unnamed = unnamed.where(own.latest, func.coalesce(cases.c.patient_id, "") == "")
    for part in chunks(case_ids):
        exams = select(own.exam).where(own.latest, own.case_id.in_(part))
        yield from db.scalars(unnamed.where(own.exam.in_(exams))).all()
