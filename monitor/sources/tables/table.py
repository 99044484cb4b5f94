"""One exported file, from its header to its records."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from monitor.errors import Rejected
from monitor.sources.columns.cells import Cells, as_text, cell_text
from monitor.sources.columns.convert import Converter, Reading
from monitor.sources.columns.identity import Tally, newest_only
from monitor.sources.columns.mapping import OtherContent, lacking, match, unit_named
from monitor.sources.tables import limits
from monitor.sources.tables.delimited import Delimited, open_delimited
from monitor.sources.tables.wide import Unfolding
from monitor.sources.tables.workbook import Sheet, open_workbook

_TEXT = (".csv", ".tsv", ".tab", ".txt")
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods")
_FOOTER_ROWS = 8
_TOTALS = r"(?i)(grand |sub)?(totals?|sum|mean|average|median|count):?"


@dataclass(frozen=True)
class Table:
    rows: pd.DataFrame
    notes: list[str]
    converter: Converter  # of the first sheet


def is_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((*_TEXT, *_WORKBOOKS, *_OTHER_SPREADSHEETS))


def read_table(path: Path, reading: Reading) -> Table:
    """Raises OtherContent for a table of something else, Rejected for a damaged one, and Unsettled."""
    sheets = [_cells(grid, header_row, reading) for grid, header_row in _grids(path, reading)]
    converters = [converter for converter, _, _ in sheets]
    pa.default_memory_pool().release_unused()  # or Arrow would keep as much again as the records take
    rows = pd.concat([converter.convert(cells, damage) for converter, cells, damage in sheets], ignore_index=True)
    del sheets
    pa.default_memory_pool().release_unused()
    notes = [note for converter in converters for note in converter.take_notes()]
    if rows.empty:
        notes.append("a table has a header, but no rows.")
    if "key" in rows and not rows["key"].is_unique:
        repeats = len(rows) - len(rows := newest_only(rows, Tally()))
        notes.append(f"{repeats:,} rows repeat another row's key, and count once, with the last row's values.")
    return Table(rows, notes, converters[0])


def table_headers(path: Path, reading: Reading) -> list[str]:
    grid, header_row = _grids(path, reading)[0]
    return Unfolding.of(_headers(grid.top, header_row, reading)[0]).headers


def _grids(path: Path, reading: Reading) -> list[tuple[Delimited | Sheet, int]]:
    """Each sheet that holds records, with its header row; or else the nearest miss, which will say what it lacks."""
    if path.suffix.lower() in _OTHER_SPREADSHEETS:
        raise Rejected("this kind of spreadsheet is not read. Save it as xlsx or CSV.")
    workbook = path.suffix.lower() in _WORKBOOKS
    grids: Sequence[Delimited | Sheet] = (
        open_workbook(path, reading.conventions.sheet)
        if workbook
        else open_delimited(path, reading.conventions.encoding)
    )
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
        limits.refuse_beyond(len(row), limits.MAX_COLUMNS, "columns")
        layout = match(Unfolding.of(row).headers, reading.schema, reading.conventions)
        scores.append((-len(lacking(layout, reading.schema)), len(layout)))
        if scores[-1][0] == 0 and len(layout) > 3:
            break
    return max(scores), scores.index(max(scores))


def _headers(top: list[list[str]], header_row: int, reading: Reading) -> tuple[list[str], int]:
    """The headers, with any row of units below them folded in; and the last row that they take."""
    headers = [cell_text(header) for header in top[header_row]]
    below = [cell_text(cell).strip("()[]") for row in top[header_row + 1 : header_row + 2] for cell in row]
    below += [""] * len(headers)
    layout, fields = match(headers, reading.schema, reading.conventions), reading.schema.fields
    units = {at: below[at] for name, (c, *_) in layout.items() if unit_named(below[at := c.position], fields[name])}
    if not any(below) or any(re.search(r"\d", cell) for cell in below):  # a record has a date
        return headers, header_row
    return [f"{header} ({units[at]})" if at in units else header for at, header in enumerate(headers)], header_row + 1


def _cells(grid: Delimited | Sheet, header_row: int, reading: Reading) -> tuple[Converter, Cells, pd.Series | None]:
    headers, above = _headers(grid.top, header_row, reading)
    unfolding = Unfolding.of(headers)
    converter = Converter(unfolding.headers, reading, usual_mark=grid.usual_mark)
    cells, damage = grid.body(above, len(headers), sorted({0, *unfolding.sources(converter.positions)}))
    wanted = ~_furniture(cells, headers)
    if not wanted.all() and (others := [at for at in range(len(headers)) if at not in cells]):
        wanted |= ~_furniture(grid.body(above, len(headers), others)[0], headers)
    wanted[-_FOOTER_ROWS:] &= ~as_text(cells[0].iloc[-_FOOTER_ROWS:]).str.fullmatch(_TOTALS).to_numpy()
    if not wanted.all():
        cells = {position: column[wanted].reset_index(drop=True) for position, column in cells.items()}
        damage = None if damage is None else damage[wanted].reset_index(drop=True)
    return converter, *unfolding.unfold(cells, damage, converter.positions)


def _furniture(cells: Cells, headers: list[str]) -> np.ndarray:
    """Rows that are no records: empty ones, and the header again where exports were pasted together."""
    rows = np.arange(count := len(next(iter(cells.values()))))
    for position, column in cells.items():
        text = as_text(column if len(rows) == count else column.iloc[rows])
        rows = rows[text.str.lower().isin(["", headers[position].lower()]).to_numpy()]
    furniture = np.zeros(count, bool)
    furniture[rows] = True
    return furniture
