"""The two ways in: a configured source, and the paths given to `audit`."""

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import Protocol

import pandas as pd
from pydantic import ValidationError

from monitor.config.site import Config
from monitor.config.sources import Conventions, Source
from monitor.errors import UserError, describe_invalid
from monitor.rulepacks import RulePacks
from monitor.sources.batch import Batch, Mark
from monitor.sources.columns.convert import Reading
from monitor.sources.columns.identity import digest
from monitor.sources.columns.mapping import check_conventions
from monitor.sources.columns.schemas import CT, WEIGHTS, Schema
from monitor.sources.files import NO_SUCH_PATH, files_under, newest_first
from monitor.sources.folder import read_folder
from monitor.sources.paths import Found, by_accession, find, read_weights, with_weights
from monitor.sources.tables.table import is_table, read_table


class PathReader(Protocol):
    def __call__(self, source: Source, reached: Mark, reading: Reading, *, full: bool) -> Iterator[Batch]: ...


def read(
    source: Source, mark: Mark, reading: Reading, read_path: PathReader, *, full: bool, packs: RulePacks
) -> Generator[Batch, None, None]:
    """What may be new since `mark`. All is read again when `full`, or when the settings or weights have changed."""
    sizes, weights_stamp, failure = None, "", None
    try:
        sizes, weights_stamp = _weights(source, reading)
    except (UserError, OSError) as error:  # the doses are still worth reading
        failure = UserError(f"weights: {error.strerror if isinstance(error, OSError) else error}")
    settings = source.model_dump(exclude={"url"}), (source.url or "").rpartition("@")[2]  # less any password
    predictors = tuple(name for name, field in reading.schema.fields.items() if field.holds == "either")
    stamp = digest(settings, reading.zone, predictors, weights_stamp)
    full = full or mark.get("stamp") != stamp
    reached = mark.get("reached", {})
    if source.path:
        batches = read_path(source, reached, reading, full=full)
    else:
        batches = _read_database(source, {} if full else reached, reading, packs)
    for batch in batches:
        rows = batch.rows if sizes is None else with_weights(batch.rows, sizes)
        yield replace(batch, rows=rows, mark={"stamp": stamp, "reached": batch.mark})
    if failure:
        raise failure


def read_paths(
    paths: Sequence[Path],
    *,
    mapping: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    zone: tzinfo | None = None,
    predictors: Sequence[str] = (),
    **given: str | None,
) -> Found:
    """`given` are further keys of `Conventions`. Without a zone, times stay as written and are labelled UTC."""
    try:
        conventions = Conventions.model_validate({"columns": mapping or {}, "units": units or {}, **given})
    except ValidationError as error:
        raise UserError(describe_invalid("option", error, Conventions)) from None
    schema = CT.with_predictors(predictors)
    check_conventions(schema, conventions)
    return find(paths, Reading(schema, conventions, zone))


def reading_of(source: Source, schema: Schema, config: Config) -> Reading:
    check_conventions(schema, source)
    return Reading(schema, source, config.zone, WEIGHTS.fields if source.weights else (), config.compute)


def source_files(source: Source, path: Path) -> dict[Path, os.stat_result]:
    """The files of a watched path, less its tables of weights."""
    return {file: stat for file, stat in files_under(path).items() if source.weights not in (file, *file.parents)}


def read_exports(source: Source, mark: Mark, reading: Reading) -> Iterator[Batch]:
    """A path that holds tables and dose reports."""
    assert source.path
    return read_folder(source.path, source_files(source, source.path), mark, reading)


def read_listing(source: Source, reading: Reading) -> Batch | None:
    """A path that is one table of records and their files. None for any other path."""
    if not (source.path and source.path.exists()):
        raise UserError(NO_SUCH_PATH)
    if not is_table(source.path):
        return None
    table = read_table(source.path, reading)
    return Batch(_with_full_paths(table.rows, source.folder), {}, tuple(table.notes))


def _read_database(source: Source, mark: Mark, reading: Reading, packs: RulePacks) -> Iterator[Batch]:
    # Each reader is imported when it is needed: an audit of one table should not wait for SQLAlchemy and pydicom.
    if source.preset == "openrem":
        from monitor.sources.presets.openrem import read_openrem

        yield from read_openrem(source, mark, reading)
    elif source.preset == "dvha":
        from monitor.sources.presets.dvha import read_dvha

        yield from read_dvha(source, mark, reading, packs)
    else:
        from monitor.sources.database import read_query

        for batch in read_query(source, mark, reading):
            yield replace(batch, rows=_with_full_paths(batch.rows, source.folder))


def _with_full_paths(rows: pd.DataFrame, folder: Path) -> pd.DataFrame:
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
