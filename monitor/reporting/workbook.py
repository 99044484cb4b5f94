"""Tables as an xlsx workbook, in which text stays text."""

from collections.abc import Callable, Iterable, Mapping
from datetime import time
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from monitor.files import scratch_folder

ROWS_PER_SHEET = 1_000_000
OPTIONS = {"constant_memory": True, "use_zip64": True, "default_date_format": "yyyy-mm-dd"}


def _cells(column: pd.Series) -> list[Any]:
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_localize(None)
    elif pd.api.types.is_float_dtype(column):
        column = column.where(np.isfinite(column)).round(6)
    return list(column.astype(object).where(column.notna(), None))


def _write_text(sheet: Worksheet, row: int, column: int, text: str, *style: Any) -> int:
    """XlsxWriter would run "=1+1" as a formula, and copy "<r>…</r>" into the file as XML."""
    return int(sheet.write_string(row, column, text + " " * text.endswith("</r>"), *style)) if text else 0


def _sheet_maker(book: Workbook, name: str, first: pd.DataFrame) -> Callable[[int], Worksheet]:
    bold, with_time = book.add_format({"bold": True}), book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})

    def write_time(sheet: Worksheet, row: int, column: int, at: pd.Timestamp, *_: Any) -> int:
        return int(sheet.write_datetime(row, column, at.to_pydatetime(), None if at.time() == time() else with_time))

    def add_sheet(number: int) -> Worksheet:
        sheet = book.add_worksheet(name if number == 1 else f"{name} {number}")
        sheet.add_write_handler(str, _write_text)
        sheet.add_write_handler(pd.Timestamp, write_time)
        sheet.freeze_panes(1, 0)
        for index, header in enumerate(first.columns):
            widest = max(map(len, [header, *map(str, _cells(first[header].head(200)))]))
            sheet.set_column(index, index, min(widest + 3, 60))
        sheet.write_row(0, 0, list(first.columns), bold)
        sheet.autofilter(0, 0, ROWS_PER_SHEET, len(first.columns) - 1)
        return sheet

    return add_sheet


def write_workbook(tables: Mapping[str, Iterable[pd.DataFrame]], path: Path) -> None:
    """Each table comes in one or more parts, and runs on over further sheets when one cannot hold it."""
    with scratch_folder(path.parent) as scratch, Workbook(path, {**OPTIONS, "tmpdir": str(scratch)}) as book:
        for name, table in tables.items():
            parts = iter(table)
            first = next(parts)
            add_sheet = _sheet_maker(book, name, first)
            sheet = add_sheet(1)
            written = 0
            for part in chain([first], parts):
                for row in zip(*(_cells(part[header]) for header in part), strict=True):
                    if written and written % ROWS_PER_SHEET == 0:
                        sheet = add_sheet(1 + written // ROWS_PER_SHEET)
                    sheet.write_row(1 + written % ROWS_PER_SHEET, 0, row)
                    written += 1
