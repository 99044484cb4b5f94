"""Choosing the records to erase, deleting them, and clearing the space that they took."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection, Table, and_, or_, select

from monitor.ct.events import IDENTIFIERS
from monitor.errors import UserError
from monitor.store.bulk import chunks, next_id, read_frame
from monitor.store.cases import of_erased_patients, patient_digests
from monitor.store.database import Store
from monitor.store.schema import (
    cases,
    ct_events,
    ct_scores,
    documents,
    erased_patients,
    extracts,
    metadata,
    remarks,
    runs,
)
from monitor.store.snapshot import outside_transaction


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
        db.execute(erased_patients.insert(), {"digest": int(patient_digests([patient_id])[0])})


def _keep_numbering(db: Connection, table: Table, next_before: int) -> None:
    """An empty row holds the highest id, which `next_id` would otherwise give to another record."""
    if next_id(db, table) < next_before:
        required = (column for column in table.columns if not column.nullable)
        empty: dict[str, Any] = {column.name: column.type.python_type() for column in required}
        db.execute(table.insert(), empty | {"id": next_before - 1})


def delete_records(db: Connection, case_ids: Sequence[int]) -> None:
    """Each case keeps its number and the digest of its key, which blocks its re-import."""
    for versions, derived in ((ct_events, ct_scores), (documents, extracts)):
        next_before = next_id(db, versions)
        for part in chunks(case_ids):
            own = versions.c.case_id.in_(part)
            db.execute(derived.delete().where(derived.c.id.in_(select(versions.c.id).where(own))))
            db.execute(versions.delete().where(own))
        _keep_numbering(db, versions, next_before)
    for part in chunks(case_ids):
        blanks = dict.fromkeys(("listing", *IDENTIFIERS))
        db.execute(cases.update().where(cases.c.id.in_(part)).values(erased=True, **blanks))
    db.execute(remarks.delete())  # tables for the next report, which may list these records


def compact(store: Store) -> None:
    """Rewrite the store's files, whose free pages and logs still hold what was deleted."""
    with outside_transaction(store) as db:
        if store.file:
            db.exec_driver_sql("VACUUM")
            if db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise UserError("Another program is reading the store.")
            return
        # The planner's statistics quote values too.
        db.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {', '.join(metadata.tables)}")
        db.exec_driver_sql("VACUUM FULL pg_catalog.pg_statistic")
