"""The two ways in: a configured source, and the paths given to `audit`."""

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path

import pandas as pd
from pydantic import ValidationError

from monitor.config.sources import Conventions, Source
from monitor.errors import UserError, describe_invalid
from monitor.rulepacks import RulePacks
from monitor.sources.batch import Batch, Mark
from monitor.sources.columns.convert import Reading
from monitor.sources.columns.identity import digest
from monitor.sources.columns.mapping import check_conventions
from monitor.sources.columns.schemas import CT, SCHEMAS, WEIGHTS
from monitor.sources.files import files_under, newest_first
from monitor.sources.folder import read_folder
from monitor.sources.paths import Found, find
from monitor.sources.tables.table import is_table, read_table
from monitor.sources.weights import by_accession, read_weights, with_weights


def read(
    source: Source, mark: Mark, *, zone: tzinfo, full: bool, packs: RulePacks, predictors: Sequence[str] = ()
) -> Generator[Batch, None, None]:
    """What may be new since `mark`. All is read again when `full`, or when the settings or weights have changed."""
    reading = reading_of(source, zone, predictors)
    sizes, weights_stamp, failure = None, "", None
    try:
        sizes, weights_stamp = _weights(source, reading)
    except (UserError, OSError) as error:  # the doses are still worth reading
        failure = UserError(f"weights: {error.strerror if isinstance(error, OSError) else error}")
    settings = source.model_dump(exclude={"url"}), (source.url or "").rpartition("@")[2]  # less any password
    stamp = digest(settings, zone, tuple(predictors), weights_stamp)
    full = full or mark.get("stamp") != stamp
    for batch in _batches(source, mark.get("reached", {}), reading, zone, packs, full=full):
        rows = batch.rows if sizes is None else with_weights(batch.rows, sizes)
        yield replace(batch, rows=rows, mark={"stamp": stamp, "reached": batch.mark})
    if failure:
        raise failure


def read_paths(
    paths: Sequence[Path],
    *,
    mapping: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    zone: tzinfo | None = None,
    predictors: Sequence[str] = (),
) -> Found:
    """Without a zone, times stay as given and are labelled UTC."""
    given = {"date_order": date_order, "decimal": decimal, "encoding": encoding, "sheet": sheet}
    try:
        conventions = Conventions.model_validate({"columns": mapping or {}, "units": units or {}, **given})
    except ValidationError as error:
        raise UserError(describe_invalid("option", error, Conventions)) from None
    schema = CT.with_predictors(predictors)
    check_conventions(schema, conventions)
    return find(paths, Reading(schema, conventions, zone))


def reading_of(source: Source, zone: tzinfo, predictors: Sequence[str] = ()) -> Reading:
    schema = SCHEMAS[source.records].with_predictors(predictors if source.records == "ct" else ())
    check_conventions(schema, source)
    return Reading(schema, source, zone, WEIGHTS.fields if source.weights else ())


def source_files(source: Source, path: Path) -> dict[Path, os.stat_result]:
    """The files of a watched path, less its tables of weights."""
    return {file: stat for file, stat in files_under(path).items() if source.weights not in (file, *file.parents)}


def _batches(
    source: Source, reached: Mark, reading: Reading, zone: tzinfo, packs: RulePacks, *, full: bool
) -> Iterator[Batch]:
    mark = {} if full else reached
    # Each reader is imported when it is needed: an audit of one table should not wait for SQLAlchemy and pydicom.
    if source.preset == "openrem":
        from monitor.sources.presets.openrem import read_openrem

        yield from read_openrem(source, mark, reading)
    elif source.preset == "dvha":
        from monitor.sources.presets.dvha import read_dvha

        yield from read_dvha(source, mark, reading, packs)
    elif source.path is None:
        from monitor.sources.query import read_query

        for batch in read_query(source, mark, reading):
            yield replace(batch, rows=_with_full_paths(batch.rows, source.folder))
    elif source.records == "ct":
        yield from read_folder(source.path, source_files(source, source.path), mark, reading)
    elif not source.path.exists():
        raise UserError("path does not exist. Check its spelling, and that its drive is mounted.")
    elif is_table(source.path):
        table = read_table(source.path, reading)
        yield Batch(_with_full_paths(table.rows, source.folder), {}, tuple(table.notes))
    elif source.records == "plans":
        from monitor.sources.dicom_rt import list_plans

        memory = deepcopy(reached)  # also on a full read: it ties a re-exported plan to its first version
        rows = list_plans([source.path], approved_only=source.approved_only, zone=zone, memory=memory, full=full)
        yield Batch(rows, memory)
    else:
        from monitor.sources.deformations import list_fields

        yield Batch(list_fields([source.path], zone=zone), {})


def _with_full_paths(rows: pd.DataFrame, folder: Path) -> pd.DataFrame:
    if "path" not in rows:
        return rows
    columns = [name for name in ("path", "structures") if name in rows]
    return rows.assign(**{n: rows[n].map(lambda path: path and str(folder / path)).astype(str) for n in columns})


def _weights(source: Source, reading: Reading) -> tuple[pd.DataFrame | None, str]:
    """The weights by accession number, and text that changes when their files do."""
    files = files_under(source.weights) if source.weights else {}
    paths = [path for path in newest_first(files) if is_table(path) or path == source.weights]
    if not paths:
        return None, ""
    stamp = digest([(path, files[path].st_size, files[path].st_mtime_ns) for path in paths])
    return by_accession([read_weights(path, reading) for path in paths]), stamp
