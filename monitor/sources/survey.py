"""Looking at a source before it is used: its columns for `check`, and a first guess at its keys for `init`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from pathlib import Path

from monitor.config.sources import Conventions, Source
from monitor.errors import Rejected, UserError
from monitor.sources.columns.cells import cells_of
from monitor.sources.columns.convert import Converter, Reading
from monitor.sources.columns.mapping import Column, chosen, lacking, match, squash
from monitor.sources.columns.schemas import SCHEMAS
from monitor.sources.database import Database, connect, one_select
from monitor.sources.files import RADIOTHERAPY, STRUCTURED_REPORTS, files_under, newest_first, sop_class
from monitor.sources.presets import dvha, openrem
from monitor.sources.reading import source_files
from monitor.sources.tables.table import is_table, read_table, table_headers

_SAMPLE_ROWS = 5000
_SAMPLE_TABLES = 10
# Only a column that moves when a row changes is proposed: without a cursor, every run reads everything.
_CURSORS = ("updatedat", "updated", "updatedon", "lastupdated", "modifiedat", "modified", "lastmodified", "rowversion")


@dataclass(frozen=True)
class Mapped:
    headers: list[str]
    columns: dict[str, Column]
    lacking: list[str]

    @classmethod
    def of(cls, headers: Sequence[str], reading: Reading) -> "Mapped":
        layout = match(headers, reading.schema, reading.conventions)
        return cls(list(headers), chosen(layout, reading.conventions), lacking(layout, reading.schema))

    @property
    def fit(self) -> tuple[int, int]:
        return -len(self.lacking), len(self.columns)

    @property
    def unused(self) -> list[str]:
        """None are given when the "header" may be a patient's row."""
        used = {column.position for column in self.columns.values()}
        if len(used) < 2 and any(header[:1].isdigit() for header in self.headers):
            return []
        return [header for position, header in enumerate(self.headers) if header and position not in used]


@dataclass(frozen=True)
class Proposal:
    keys: dict[str, str]
    mapped: Mapped | None = None
    open_questions: list[str] = field(default_factory=list)


def mapping_of(source: Source, reading: Reading) -> Mapped | None:
    """None for a source without columns: a preset, or DICOM files."""
    if source.query:
        with connect(source) as database:
            return Mapped.of(database.headers(one_select(source.query)), reading)
    if source.path and (source.records == "ct" or is_table(source.path)):
        return _best_table(newest_first(source_files(source, source.path)), reading)[1]
    return None


def propose_for_path(path: Path) -> Iterator[Proposal]:
    files = newest_first(files_under(path))
    kinds = set()
    for file in (file for file in files if not is_table(file)):
        with suppress(Rejected, OSError):
            kinds.add(sop_class(file) or "")
    has_plans = any(kind.startswith(RADIOTHERAPY) for kind in kinds)
    has_reports = any(kind.startswith(STRUCTURED_REPORTS) for kind in kinds)
    as_plans = _reading("plans")
    records = "plans" if is_table(path) and not Mapped.of(table_headers(path, as_plans), as_plans).lacking else "ct"
    table, mapped = _best_table(files, _reading(records))
    if table and mapped and not (mapped.lacking and (has_plans or has_reports)):
        keys = {"name": "exports", "records": records}
        yield _tried(keys, mapped, lambda: read_table(table, _reading(records)).converter)
    elif has_reports:
        yield Proposal({"name": "dose-reports", "records": "ct"})
    if has_plans:
        yield Proposal({"name": "plans", "records": "plans"})


def propose_for_database(source: Source) -> list[Proposal]:
    with connect(source) as database:
        tables = database.tables()
        if openrem.TABLE in tables:
            return [Proposal({"name": "openrem", "records": "ct", "preset": "openrem"})]
        if {table.lower() for table in tables} >= dvha.TABLES:
            return [Proposal({"name": "dvha", "records": "plans", "preset": "dvha"})]
        headers = {table: database.columns(table) for table in tables}
        best = {}
        for records in SCHEMAS if tables else ():
            fits = ((Mapped.of(headers[table], _reading(records)), table) for table in tables)
            best[records] = max(fits, key=lambda found: found[0].fit)
        complete = [records for records, (mapped, _) in best.items() if not mapped.lacking]
        nearest = sorted(best, key=lambda records: best[records][0].fit, reverse=True)[:1]
        return [_propose_query(database, records, *best[records]) for records in complete or nearest]


def _propose_query(database: Database, records: str, mapped: Mapped, table: str) -> Proposal:
    keys = {"name": table, "records": records, "query": f"SELECT * FROM {database.quote(table)}"}
    primary = database.primary_key(table)
    if len(primary) == 1 and not all(name in mapped.columns for name in SCHEMAS[records].key):
        keys["key"] = primary[0]
    by_spelling = {squash(header): header for header in mapped.headers}
    if cursor := next((by_spelling[name] for name in _CURSORS if name in by_spelling), None):
        keys["cursor"] = cursor

    def convert_sample() -> Converter:
        converter = Converter(mapped.headers, _reading(records))
        sample = next(database.pages(one_select(keys["query"]), {}, _SAMPLE_ROWS))
        converter.convert(cells_of(sample, converter.positions))
        return converter

    return _tried(keys, mapped, convert_sample)


def _tried(keys: dict[str, str], mapped: Mapped, convert: Callable[[], Converter | None]) -> Proposal:
    """What a sample proves is written down, since tomorrow's few rows may not prove it."""
    try:
        converter = convert()
    except UserError as question:
        return Proposal(keys, mapped, [str(question)])
    assert converter
    proven = {"date_order": converter.date_order, "decimal": "," if converter.decimal == "," else None}
    return Proposal(keys | {key: value for key, value in proven.items() if value}, mapped)


def _reading(records: str) -> Reading:
    return Reading(SCHEMAS[records], Conventions(), UTC)


def _best_table(files: Sequence[Path], reading: Reading) -> tuple[Path | None, Mapped | None]:
    found = []
    for path in [path for path in files if is_table(path)][:_SAMPLE_TABLES]:
        with suppress(Rejected, OSError):
            found.append((path, Mapped.of(table_headers(path, reading), reading)))
            if not found[-1][1].lacking:
                break
    return max(found, key=lambda table: table[1].fit) if found else (None, None)
