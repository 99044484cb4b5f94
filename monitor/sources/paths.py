"""Everything at the paths that `audit` is given, and tables of patients' weights to join to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from monitor.ct.events import NUMBERS
from monitor.errors import Rejected, UserError
from monitor.sources.columns.convert import Reading, convert_records
from monitor.sources.columns.mapping import OtherContent, Unsettled, absent, require_mapped
from monitor.sources.columns.schemas import WEIGHTS
from monitor.sources.files import files_under, newest_first
from monitor.sources.folder import Radiotherapy, Skipped, read_files
from monitor.sources.tables.table import Table, is_table, read_table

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


@dataclass(frozen=True)
class Found:
    events: pd.DataFrame
    plan_paths: list[Path]  # those of the given paths that hold DICOM-RT
    skipped: list[Skipped]
    notes: list[str]


def find(paths: Sequence[Path], reading: Reading) -> Found:
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
    files = {file: stat for path in paths for file, stat in files_under(path).items()}
    reading = replace(reading, shared=reading.schema.fields)
    outcomes = list(read_files(newest_first(files), reading))
    reads = [outcome for outcome in outcomes if isinstance(outcome, Table)]
    skipped, weights, radiotherapy = [], [], set()
    for file in (outcome for outcome in outcomes if isinstance(outcome, Skipped)):
        if isinstance(file.problem, Unsettled):
            raise Unsettled(f"{file.path.name}: {file.problem}")
        if isinstance(file.problem, Radiotherapy):
            radiotherapy |= {file.path, *file.path.parents}
        elif reads and (table := _weights(file, reading)):
            weights.append(table)
        else:
            skipped.append(file)
    tables = [*reads, *weights]
    if headers := [header for table in tables if table.converter for header in table.converter.headers]:
        require_mapped(absent(reading.conventions.columns, headers))

    notes = list(dict.fromkeys(note for table in tables for note in table.notes))
    parts = [read.rows for read in reversed(reads)] or [convert_records([], reading)]
    rows = pd.concat(parts, ignore_index=True)
    events = rows if rows["key"].is_unique else _without_repeats(rows)
    if len(events) < len(rows):
        notes.append(f"{len(rows) - len(events):,} events were given more than once, and count once.")
    if weights:
        lacked = events["weight_kg"].isna().sum()
        events = with_weights(events, by_accession(weights))
        notes.append(f"{lacked - events['weight_kg'].isna().sum():,} events got their weight from a table of weights.")
    return Found(events, [path for path in paths if path in radiotherapy], skipped[::-1], notes)


def _weights(file: Skipped, reading: Reading) -> Table | None:
    if isinstance(file.problem, OtherContent) and is_table(file.path):
        try:
            return read_weights(file.path, reading)
        except Rejected:
            return None
        except Unsettled as error:
            raise Unsettled(f"{file.path.name}: {error}") from None
    return None


def _without_repeats(rows: pd.DataFrame) -> pd.DataFrame:
    """The newest file's row, with blanks filled from older ones, as the store would have it."""
    # Exports that each number their rows from 1 share keys, but not their accession numbers or days.
    day = rows["acquired_at"].dt.tz_localize(None).dt.normalize().astype(str)
    whose = rows["accession"].mask(rows["accession"] == "", day)
    record = rows.groupby(["key", whose], dropna=False, sort=False).ngroup()
    rows[list(NUMBERS)] = rows[list(NUMBERS)].groupby(record).ffill()
    rows = rows[~record.duplicated(keep="last")].reset_index(drop=True)
    again = rows.groupby("key", sort=False).cumcount()
    return rows.assign(key=rows["key"].mask(again > 0, rows["key"] + "/" + again.astype(str)))
