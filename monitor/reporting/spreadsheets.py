"""Tables as CSV and xlsx, in which text stays text."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import time, tzinfo
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from monitor.files import scratch_folder
from monitor.findings.finding import case_label, finding_label
from monitor.findings.queue import Entry

FORMULA_START = ("=", "+", "-", "@", "\t", "\r", "\n")
FINDING_COLUMNS = ["finding_id", "kind", "state", "scanner", "protocol", "onset", "detected_at", "dose_ratio"]
FINDING_COLUMNS += ["records", "summary", "area", "urgent", "disposition"]
ROWS_PER_SHEET = 1_000_000
OPTIONS = {"constant_memory": True, "use_zip64": True, "default_date_format": "yyyy-mm-dd"}


def _guarded_column(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_localize(None).dt.as_unit("s")
    if pd.api.types.is_float_dtype(column):
        return column.astype(float).round(6)
    if not (pd.api.types.is_string_dtype(column.dtype) or isinstance(column.dtype, pd.CategoricalDtype)):
        return column
    text = column.astype("str")
    risky = text.str.startswith(FORMULA_START)
    if column.dtype == object:
        risky &= column.map(lambda cell: isinstance(cell, str))
    return text.mask(risky, "'" + text) if risky.any() else text


def _guarded(frame: pd.DataFrame) -> pd.DataFrame:
    """Times on the site's clock, and an apostrophe before text that a spreadsheet would run as a formula."""
    return pd.DataFrame({name: _guarded_column(frame[name]) for name in frame.columns})


def _quoting(*texts: pd.Series | pd.Index) -> str:
    """Arrow, which writes ten times faster than pandas, quotes either all text or none."""
    return "needed" if any(text.str.contains(r'[",\r\n]').any() for text in texts) else "none"


def _write(frame: pd.DataFrame, file: BinaryIO) -> None:
    cells = _guarded(frame)
    texts = (cells[name] for name in cells.columns if cells[name].dtype == "str")
    options = csv.WriteOptions(quoting_style=_quoting(*texts), quoting_header=_quoting(cells.columns.astype("str")))
    csv.write_csv(pa.Table.from_pandas(cells, preserve_index=False), file, options)


def csv_text(frame: pd.DataFrame) -> str:
    buffer = io.BytesIO()
    _write(frame, buffer)
    return buffer.getvalue().decode()


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        _write(frame, file)


def write_export(parts: Iterable[pd.DataFrame], path: Path) -> None:
    """Sites compare one export with the next, so it keeps pandas' spelling of dates, booleans and quotes."""
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, part in enumerate(parts):
            # With this line ending the writer quotes a lone carriage return too.
            _guarded(part).to_csv(file, index=False, header=number == 0, lineterminator="\r\n")


def local_times(times: pd.Series, zone: tzinfo) -> pd.Series:
    return pd.to_datetime(times, utc=True).dt.tz_convert(zone).dt.as_unit("s")


def with_case_labels(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(case=pd.Series([case_label(case) for case in table["case"].tolist()], table.index, "str"))


def finding_table(entries: Sequence[Entry], zone: tzinfo) -> pd.DataFrame:
    """The table of findings.csv. `records` is how many records a finding covers, and `area` their kind."""
    table = pd.DataFrame([vars(entry) for entry in entries], columns=list(Entry.__dataclass_fields__))
    table = table.rename(columns={"records": "area", "case_count": "records"})
    table["finding_id"] = table["id"].map(finding_label)
    table["dose_ratio"] = table["dose_ratio"].astype(float)
    times = {name: local_times(table[name], zone) for name in ("onset", "detected_at")}
    return table.assign(**times)[FINDING_COLUMNS]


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
