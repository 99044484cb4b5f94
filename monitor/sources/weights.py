"""Patients' weights from a table of their own, joined by accession number."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from monitor.sources.columns.convert import Reading
from monitor.sources.columns.schemas import WEIGHTS
from monitor.sources.tables.table import Table, read_table

_SIZES = ["weight_kg", "height_cm"]
_LONGEST_EXAM = pd.Timedelta(days=7)  # an accession number that spans more has been used again


def read_weights(path: Path, reading: Reading) -> Table:
    given = reading.conventions
    own = {key: {n: v for n, v in getattr(given, key).items() if n in WEIGHTS.fields} for key in ("columns", "units")}
    conventions = given.model_copy(update={**own, "key": None, "sheet": None})
    return read_table(path, replace(reading, schema=WEIGHTS, conventions=conventions))


def by_accession(tables: Sequence[Table]) -> pd.DataFrame:
    """From tables that are given newest first. An accession with two weights in one table gets none from it."""
    agreed = []
    for table in tables:
        rows = table.rows[(table.rows["status"] == "") & (table.rows["weight_kg"] > 0)]
        groups = rows[_SIZES].where(rows[_SIZES] > 0).groupby(_plain(rows["accession"]))
        agreed.append(groups.last()[groups["weight_kg"].nunique() == 1])
    sizes = pd.concat(agreed)
    return sizes[~sizes.index.duplicated()]


def with_weights(events: pd.DataFrame, sizes: pd.DataFrame) -> pd.DataFrame:
    """Fill in what is missing. An accession number that several patients share is no match."""
    accession = _plain(events["accession"])
    known = events["patient_id"].where(events["patient_id"] != "").groupby(accession).transform("nunique")
    times = events["acquired_at"].groupby(accession)
    shared = (known > 1) | (times.transform("max") - times.transform("min") > _LONGEST_EXAM)
    matched = sizes.reindex(accession.mask(shared)).set_axis(events.index)
    return events.assign(**{name: events[name].fillna(matched[name]) for name in _SIZES})


def _plain(accessions: pd.Series) -> pd.Series:
    """Spreadsheets drop leading zeros, and scripts add ".0"."""
    return accessions.str.upper().str.removesuffix(".0").str.replace(r"^0+(.)", r"\1", regex=True)
