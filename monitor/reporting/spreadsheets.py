"""Tables for spreadsheets, in which text stays text."""

import io
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from monitor.findings.finding import case_label, finding_label
from monitor.findings.queue import Entry

FORMULA_START = ("=", "+", "-", "@", "\t", "\r", "\n")
FINDING_COLUMNS = ["finding_id", "kind", "state", "scanner", "protocol", "onset", "detected_at", "dose_ratio"]
FINDING_COLUMNS += ["records", "summary", "area", "urgent", "disposition"]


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
