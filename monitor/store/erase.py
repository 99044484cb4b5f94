"""Erasing records: choosing them, taking them out of findings and reviews, and clearing the space that they took."""

from collections.abc import Sequence, Set
from datetime import datetime, tzinfo
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection, Table, and_, or_, select

from monitor.ct.events import IDENTIFIERS
from monitor.errors import UserError
from monitor.findings.finding import ABOUT_PATIENTS, Finding
from monitor.findings.redact import ERASED, Mentions, without_cases
from monitor.findings.review import CAUSES
from monitor.store import first_format, schema
from monitor.store.bulk import chunks, next_id, read_frame
from monitor.store.cases import identifiers, of_erased_patients, patient_digests
from monitor.store.database import Store
from monitor.store.findings import close, update
from monitor.store.packing import pack, unpack
from monitor.store.runs import last_started
from monitor.store.schema import cases, ct_events, documents, finding_cases, finding_versions, findings, reviews, runs
from monitor.store.snapshot import outside_transaction
from monitor.store.tombstone import Tombstone
from monitor.store.transitions import QueueRow

TYPED = ("comment", "cause", "action")
GONE = "(erased)"


def cases_of_patient(db: Connection, patient_id: str) -> list[int]:
    listed = cases.c.listing["patient_id"].as_string().label("listed")
    named = read_frame(db, select(cases.c.id, cases.c.patient_id, listed).where(~cases.c.erased))
    wanted = patient_digests([patient_id])[0]
    own: set[int] = set()
    for column in ("patient_id", "listed"):
        codes, distinct = pd.factorize(named[column].astype("str").fillna(""))
        spellings = np.flatnonzero(patient_digests(distinct.tolist()) == wanted)
        own.update(named["id"][np.isin(codes, spellings)].tolist())
    return sorted(own)


def cases_before(db: Connection, moment: datetime) -> list[int]:
    """A record without a time goes by when it was received."""
    old_runs = select(runs.c.id).where(runs.c.started_at < moment)
    found: list[int] = []
    for table, time, limit in (
        (ct_events, ct_events.c.acquired_s, int(moment.timestamp())),
        (documents, documents.c.occurred_at, moment),
    ):
        old = or_(time < limit, and_(time.is_(None), table.c.run_id.in_(old_runs)))
        found += db.scalars(select(table.c.case_id).where(table.c.latest, old))
    return sorted(found)


def is_blocked(db: Connection, patient_id: str) -> bool:
    return bool(of_erased_patients(db, pd.Series([patient_id]))[0])


def block_patient(db: Connection, patient_id: str) -> None:
    if not is_blocked(db, patient_id):
        db.execute(schema.erased_patients.insert(), {"digest": int(patient_digests([patient_id])[0])})


def _keep_numbering(db: Connection, table: Table, next_before: int) -> None:
    """An empty row holds the highest id, which `next_id` would otherwise give to another record."""
    if next_id(db, table) < next_before:
        required = (column for column in table.columns if not column.nullable)
        empty: dict[str, Any] = {column.name: column.type.python_type() for column in required}
        db.execute(table.insert(), empty | {"id": next_before - 1})


def delete_records(db: Connection, case_ids: Sequence[int]) -> None:
    """Each case keeps its number and the digest of its key, which blocks its re-import."""
    for versions, derived in ((ct_events, schema.ct_scores), (documents, schema.extracts)):
        next_before = next_id(db, versions)
        for part in chunks(case_ids):
            own = versions.c.case_id.in_(part)
            db.execute(derived.delete().where(derived.c.id.in_(select(versions.c.id).where(own))))
            db.execute(versions.delete().where(own))
        _keep_numbering(db, versions, next_before)
    for part in chunks(case_ids):
        blanks = dict.fromkeys(("listing", *IDENTIFIERS))
        db.execute(cases.update().where(cases.c.id.in_(part)).values(erased=True, **blanks))
    db.execute(schema.remarks.delete())  # tables for the next report, which may list these records


def compact(store: Store) -> None:
    """Rewrite the store's files, whose free pages and logs still hold what was deleted."""
    with outside_transaction(store) as db:
        if store.file:
            db.exec_driver_sql("VACUUM")
            if db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise UserError("Another program is reading the store.")
            return
        # The planner's statistics quote values too.
        db.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {', '.join(schema.metadata.tables)}")
        db.exec_driver_sql("VACUUM FULL pg_catalog.pg_statistic")


def left_empty(db: Connection, erased: Set[int]) -> dict[int, str]:
    """The findings that are about these records and no others that remain, with their states."""
    links = select(finding_cases, findings.c.state).join(findings, findings.c.id == finding_cases.c.finding_id)
    links = links.join(cases, cases.c.id == finding_cases.c.case_id)
    rows = db.execute(links.where(findings.c.kind.in_(ABOUT_PATIENTS), ~cases.c.erased)).all()
    shared = {row.finding_id for row in rows if row.case_id not in erased}
    return {row.finding_id: row.state for row in rows if row.finding_id not in shared}


def erase_from_findings(
    db: Connection, erased: Set[int], tombstone: Tombstone, *, one_patient: bool, zone: tzinfo, at: datetime
) -> None:
    """Call it while the cases still have their identifiers."""
    emptied = left_empty(db, erased)
    links = [link for link in db.execute(select(finding_cases)) if link.case_id in erased]
    touched = {link.finding_id for link in links}
    # Years of records would match nearly any number in a comment, and any position on a chart.
    searched = erased if one_patient else {link.case_id for link in links}
    positions = first_format.chart_positions(db, searched, zone)
    rewritten = _rewrite_versions(db, erased, positions, zone, tombstone)
    for finding_id in sorted(touched | rewritten):
        _restate(db, finding_id, emptied=finding_id in emptied)
        if emptied.get(finding_id) == "open":
            close(db, finding_id, "ended", run_id=last_started(db), at=at)
    mentions = Mentions.of(identifiers(db, sorted(searched)).values())
    _rewrite_reviews(db, mentions, touched, emptied.keys(), tombstone)


def _rewrite_versions(
    db: Connection, erased: Set[int], positions: first_format.Positions, zone: tzinfo, tombstone: Tombstone
) -> set[int]:
    """Every version is opened, because one may show a record that is not, or no longer, among its finding's."""
    own = finding_versions.c
    changed = set()
    for version_id, finding_id in db.execute(select(own.id, own.finding_id).where(own.body.is_not(None))).all():
        body = db.execute(select(own.body).where(own.id == version_id)).scalar_one()
        finding = first_format.with_point_cases(unpack(body, Finding), positions)
        rest = without_cases(finding, erased, zone)
        if rest is not finding:
            tombstone.rewrite(finding_versions, version_id, body=rest and pack(rest))
            changed.add(finding_id)
    return changed


def _restate(db: Connection, finding_id: int, *, emptied: bool) -> None:
    """Bring a row of the queue into line with its rewritten versions."""
    own = finding_versions.c
    row = QueueRow()
    for version in db.execute(select(finding_versions).where(own.finding_id == finding_id).order_by(own.id)).all():
        row.take_version(version)
    values = {name: row.values[name] for name in (*ERASED, "onset", "detected_at")}
    if "cause" not in row.values:
        values["known_severity"] = values["severity"]
        if emptied:
            values["cause"] = f"erased {finding_id}"  # an outlier's cause holds a digest of its exam's id
    update(db, finding_id, **values)


def _rewrite_reviews(
    db: Connection, mentions: Mentions, touched: Set[int], emptied: Set[int], tombstone: Tombstone
) -> None:
    for review in db.execute(select(*reviews.c[("id", "finding_id", *TYPED)])).mappings().all():
        finding_id = review["finding_id"]
        gone = [name for name in TYPED if review[name] not in ("", GONE, *CAUSES)]
        if finding_id not in emptied:
            gone = [name for name in gone if mentions.found_in(review[name], partly=finding_id in touched)]
        if gone:
            tombstone.rewrite(reviews, review["id"], **dict.fromkeys(gone, GONE))
