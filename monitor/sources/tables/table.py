"""One exported file, from its header to its records."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from monitor.errors import Rejected
from monitor.sources.columns.cells import BROKEN, Cells, as_text, cell_text
from monitor.sources.columns.convert import Converter, Reading
from monitor.sources.columns.mapping import OtherContent, lacking, match, unit_named
from monitor.sources.tables.delimited import Delimited, open_delimited
from monitor.sources.tables.workbook import Sheet, open_workbook

_TEXT = (".csv", ".tsv", ".tab", ".txt")
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods")
_FOOTER_ROWS = 8  # further up, "Total" may be a real value
_TOTALS = r"(?i)(grand |sub)?(totals?|sum|mean|average|median|count):?"

Grid = Delimited | Sheet
_EVENT_COLUMN = re.compile(r"\s*E(\d{1,4})[ _](.+)", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    paths: list[Path]
    rows: pd.DataFrame
    notes: list[str]
    converter: Converter | None = None  # of the first sheet; dose reports have none


@dataclass(frozen=True)
class Unfolding:
    """From OpenREM's row for each study, with columns "E1 ...", "E2 ...", to a row for each event."""

    headers: list[str]
    events: list[dict[int, int]]  # for each event number: new position to old position
    shared: int  # the first headers belong to the study

    @classmethod
    def of(cls, headers: Sequence[str]) -> "Unfolding":
        found = [_EVENT_COLUMN.fullmatch(header) for header in headers]
        if sum(map(bool, found)) < 2:
            return cls(list(headers), [{at: at for at in range(len(headers))}], len(headers))
        study = [at for at, event in enumerate(found) if not event]
        names: dict[str, int] = {}
        events: dict[int, dict[int, int]] = {}
        for at, event in enumerate(found):
            if event:
                name = "Acquisition type" if event[2].strip().lower() == "type" else event[2]
                position = names.setdefault(name, len(study) + len(names))
                events.setdefault(int(event[1]), {})[position] = at
        whole = [dict(enumerate(study)) | events[number] for number in sorted(events)]
        return cls([*(headers[at] for at in study), *names], whole, len(study))

    def unfold(self, cells: Cells, positions: Sequence[int]) -> Cells:
        own = [position for position in positions if position >= self.shared]
        if not own:
            return {at: cells[self.events[0][at]] for at in positions} | {BROKEN: cells[BROKEN]}
        parts = []
        for event in self.events:
            filled = np.full(len(cells[BROKEN]), event is self.events[0])  # a study without events is still a record
            for position in event.keys() & own:
                filled |= (as_text(cells[event[position]]) != "").to_numpy()
            columns = {at: cells[event[at]][filled].astype(object) for at in positions if at in event}
            parts.append(pd.DataFrame(columns | {BROKEN: cells[BROKEN][filled]}, copy=False))
        rows = pd.concat(parts).sort_index(kind="stable", ignore_index=True)
        return {position: rows[position] for position in (*positions, BROKEN)}


def is_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((*_TEXT, *_WORKBOOKS, *_OTHER_SPREADSHEETS))


def read_table(path: Path, reading: Reading) -> Table:
    """Raises OtherContent for a table of something else, Rejected for a damaged one, and Unsettled."""
    sheets = [_cells(grid, header_row, reading) for grid, header_row in _grids(path, reading)]
    converters = [converter for converter, _ in sheets]
    pa.default_memory_pool().release_unused()  # or Arrow would keep as much again as the records take
    rows = pd.concat([converter.convert(cells) for converter, cells in sheets], ignore_index=True)
    del sheets
    pa.default_memory_pool().release_unused()
    notes = [note for converter in converters for note in converter.notes]
    if rows.empty:
        notes.append("a table has a header, but no rows.")
    if "key" in rows and not rows["key"].is_unique:
        repeats = rows["key"].duplicated().sum()
        notes.append(f"{repeats:,} rows repeat another row's key, and count once, with the last row's values.")
        rows = rows.drop_duplicates("key", keep="last", ignore_index=True)
    return Table([path], rows, notes, converters[0])


def table_headers(path: Path, reading: Reading) -> list[str]:
    grid, header_row = _grids(path, reading)[0]
    return Unfolding.of(_headers(grid.top, header_row, reading)[0]).headers


def _grids(path: Path, reading: Reading) -> list[tuple[Grid, int]]:
    """Each sheet that holds records, with its header row; or else the nearest miss, which will say what it lacks."""
    if path.suffix.lower() in _OTHER_SPREADSHEETS:
        raise Rejected("this kind of spreadsheet is not read. Save it as xlsx or CSV.")
    workbook = path.suffix.lower() in _WORKBOOKS
    given = reading.conventions
    grids: Sequence[Grid] = open_workbook(path, given.sheet) if workbook else open_delimited(path, given.encoding)
    scored = [(*_header_row(grid.top, reading), grid) for grid in grids if grid.top]
    if not scored:
        raise OtherContent("the file is empty, or holds no table.")
    complete = [(grid, row) for (missing, _), row, grid in scored if missing == 0]
    _, row, grid = max(scored, key=lambda found: found[0])
    return [*complete] if workbook and complete else [(grid, row)]


def _header_row(top: list[list[str]], reading: Reading) -> tuple[tuple[int, int], int]:
    """The row that names the most fields: titles and filters often stand above it."""
    scores = []
    for row in top:
        layout = match(Unfolding.of(row).headers, reading.schema, reading.conventions)
        scores.append((-len(lacking(layout, reading.schema)), len(layout)))
        if scores[-1][0] == 0 and len(layout) > 3:  # more than a title is likely to name
            break
    return max(scores), scores.index(max(scores))


def _headers(top: list[list[str]], header_row: int, reading: Reading) -> tuple[list[str], int]:
    """The headers, with any row of units below them folded in; and the last row that they take."""
    headers = [cell_text(header) for header in top[header_row]]
    below = [cell_text(cell).strip("()[]") for row in top[header_row + 1 : header_row + 2] for cell in row]
    below += [""] * len(headers)
    if not any(below) or any(re.search(r"\d", cell) for cell in below):  # a record has a date
        return headers, header_row
    for name, (column, *_) in match(headers, reading.schema, reading.conventions).items():
        if unit_named(below[column.position], reading.schema.fields[name]):
            headers[column.position] = f"{column.header} ({below[column.position]})"
    return headers, header_row + 1


def _cells(grid: Grid, header_row: int, reading: Reading) -> tuple[Converter, Cells]:
    headers, above = _headers(grid.top, header_row, reading)
    unfolding = Unfolding.of(headers)
    converter = Converter(unfolding.headers, reading, usual_mark=grid.usual_mark)
    needed = {event[at] for event in unfolding.events for at in event.keys() & converter.positions}
    cells = grid.body(above, len(headers), sorted({0, *needed}))
    wanted = ~_is_filler(cells, headers)
    if not wanted.all() and (others := [at for at in range(len(headers)) if at not in cells]):
        wanted |= ~_is_filler(grid.body(above, len(headers), others), headers)
    wanted[-_FOOTER_ROWS:] &= ~as_text(cells[0].iloc[-_FOOTER_ROWS:]).str.fullmatch(_TOTALS).to_numpy()
    if not wanted.all():
        cells = {position: column[wanted].reset_index(drop=True) for position, column in cells.items()}
    return converter, unfolding.unfold(cells, converter.positions)


def _is_filler(cells: Cells, headers: list[str]) -> np.ndarray:
    """Rows that are no records: empty ones, and the header again where exports were pasted together."""
    filler = np.ones(len(cells[BROKEN]), bool)
    for position, column in cells.items():
        if position != BROKEN and filler.any():
            filler[filler] = as_text(column[filler]).str.lower().isin(["", headers[position].lower()])
    return filler
