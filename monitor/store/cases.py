"""Case numbers: one for each record, whatever its versions, and the only way from a finding to a patient."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection, Table, select

from monitor.ct.events import IDENTIFIERS
from monitor.errors import NotFound
from monitor.findings.finding import case_label
from monitor.store.bulk import chunks, digests, insert_frame, next_id, read_matching
from monitor.store.schema import cases, erased_patients

# A DICOM UID is unique in the world, so two sources that give the same one mean the same record.
UID = r"[012](\.\d+){3,}"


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
    scores: list[dict[str, Any]]
    inputs: dict[str, Any] = field(default_factory=dict)  # without blanks; a document's are in its extract
    adjustments: str | None = ""  # None when they were not recorded


def patient_digests(patient_ids: Sequence[str]) -> np.ndarray:
    return digests(f"patient {patient_id.strip().casefold()}" for patient_id in patient_ids)


def of_erased_patients(db: Connection, patient_ids: pd.Series) -> np.ndarray:
    erased = db.scalars(select(erased_patients.c.digest)).all()
    return np.isin(patient_digests(patient_ids.tolist()), erased) if erased else np.zeros(len(patient_ids), bool)


def unseen(db: Connection, versions: Table, rows: pd.DataFrame, *, records: str, source: str) -> pd.DataFrame:
    """The rows whose `content` is not what this source last gave, with `key_digest` and `case_id` (0 when new)."""
    keys = rows["key"].astype("str")
    scoped = (f"{records} " + keys).where(keys.str.fullmatch(UID), f"{records} {source}\n" + keys)
    rows = rows.assign(key_digest=digests(scoped.tolist())).drop_duplicates("key_digest", keep="last")
    rows = rows[~of_erased_patients(db, rows["patient_id"].fillna(""))]
    if rows.empty:
        return rows.assign(case_id=0)
    own_versions = (versions.c.case_id == cases.c.id) & (versions.c.source == source)
    query = select(cases.c.key_digest, cases.c.id, cases.c.erased, versions.c.content)
    query = query.outerjoin(versions, own_versions).order_by(versions.c.id)
    known = read_matching(db, query, cases.c.key_digest, rows["key_digest"])
    known = known.drop_duplicates("key_digest", keep="last").set_index("key_digest")
    known = known.astype({"content": "Int64", "erased": "boolean"}).reindex(rows["key_digest"]).set_axis(rows.index)
    settled = (known["erased"] | (known["content"] == rows["content"])).fillna(False)
    return rows.assign(case_id=known["id"].fillna(0).astype(np.int64))[~settled]


def number(db: Connection, rows: pd.DataFrame, records: str) -> pd.Series:
    """Give the rows without a case one, and return every row's case."""
    new = rows["case_id"] == 0
    case_ids = rows["case_id"].mask(new, next_id(db, cases) + new.cumsum() - 1)
    held = rows.loc[new, ["key_digest", *rows.columns.intersection(IDENTIFIERS)]]
    insert_frame(db, cases, held.assign(id=case_ids[new], records=records, erased=False))
    return case_ids


def identifiers(db: Connection, case_ids: Sequence[int]) -> dict[int, dict[str, Any]]:
    """For `show`, the review site and exports that ask: the identifiers of each case that has any."""
    found = {}
    for part in chunks(case_ids):
        for row in db.execute(select(cases).where(cases.c.id.in_(part))).mappings():
            listed = {name: value for name, value in (row["listing"] or {}).items() if name.endswith(("_id", "path"))}
            named = listed | {name: row[name] for name in IDENTIFIERS}
            found[row["id"]] = {name: value for name, value in named.items() if value}
    return found


def is_erased(db: Connection, case: int) -> bool:
    erased = db.scalar(select(cases.c.erased).where(cases.c.id == case))
    if erased is None:
        raise NotFound(f"There is no record {case_label(case)}.")
    return bool(erased)


def by_kind(db: Connection, case_ids: Sequence[int]) -> dict[str, list[int]]:
    found = read_matching(db, select(cases.c.id, cases.c.records), cases.c.id, pd.Series(case_ids, dtype=int))
    return {str(records): own.tolist() for records, own in found.groupby("records", sort=False)["id"]}


def with_identifiers(db: Connection, table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The table with a column for each name, by its column `case`."""
    known = identifiers(db, sorted(set(table["case"].tolist())))
    return table.assign(**{name: [known[case].get(name, "") for case in table["case"]] for name in names})
