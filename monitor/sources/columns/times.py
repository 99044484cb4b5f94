"""Dates and times as exports spell them."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, timedelta, tzinfo
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monitor.sources.columns.cells import as_text, cell_text, clear_winner, distinct, spread
from monitor.sources.columns.mapping import Unsettled, setting

# Earlier and later dates are placeholders, such as 1900-01-01 and 9999-12-31. So is the start of Unix time.
_FIRST, _LAST, _UNIX_EPOCH = (np.datetime64(day, "us") for day in ("1902-01-01", "2100-01-01", "1970-01-01"))
_EXCEL_EPOCH = "1899-12-30"
_NO_TIME = np.datetime64("NaT", "us")
_DAY_S = 86400
_CLOCK = (
    r"(?P<hour>\d{1,2})[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:[.,]\d+)?))? ?(?:(?P<half>[ap])\.? ?m\.?)?"
    r" ?(?P<zone>z|(?:utc|gmt)?(?: ?[+-]\d\d(?::?\d\d)?)?)"
    r"(?: [a-z]{1,3}t)?"  # CET, BST and the like are taken to be the site's own zone
)
_STAMP = rf"^(?P<day>.*?\d\.?)(?:(?:t|_|:|,? |,? at | - ){_CLOCK})?$"
_DICOM_STAMP = r"^((?:19|20)\d{6})[ t]?(\d\d)(\d\d)(\d\d(?:\.\d+)?)( ?[+-]\d{4}|z)?$"
_ORDERS = ("dmy", "mdy", "ymd")
_OPEN_DATE = r"^(?P<0>\d{1,2})[-/. ] ?(?P<1>\d{1,2})[-/. ] ?(?P<2>\d{1,4})\.?$"
_YEAR_FIRST = r"(\d{4})[-/. ] ?(\d{1,2})[-/. ] ?(\d{1,2})\.?"
_MONTH = r"[^a-z](?P<month>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# 20200407, also after a spreadsheet has taken it for a number.
_COMPACT_DATE = r"(19|20)(\d{6}|[,. ]\d{3}[,. ]\d{3})([.,]0+)?"
_SERIAL_DAY = r"\d{5}([.,]\d+)?"
_UNIX_TIME = r"(\d{9,10}(\.\d+)?|1\d{12})"  # in seconds or milliseconds


class TimeReader:
    """Reads one column. The date order that one batch of rows proves also holds for the next."""

    def __init__(self, header: str, order: str | None, zone: tzinfo | None) -> None:
        spelt = re.search(r"(d+)\W(m+)\W(y+)|(m+)\W(d+)\W(y+)|(y+)\W(m+)\W(d+)", header.lower())
        self.order = order or (spelt and "".join(part[0] for part in spelt.groups() if part))
        self._header, self._zone = header, zone

    def read(self, cells: pd.Series, clock: pd.Series | None = None) -> pd.Series:
        """Aware times; NaT where there is none. Without a zone, times stay as written and are labelled UTC."""
        wall, offset_s = self._written(cells)
        wall = np.where((wall >= _FIRST) & (wall < _LAST) & (wall != _UNIX_EPOCH), wall, _NO_TIME)
        if clock is not None:
            wall = np.where(wall == wall.astype("M8[D]"), wall + _duration(_seconds_of_day(clock)), wall)
        if self._zone is None:
            return pd.Series(wall, cells.index).dt.tz_localize(UTC)
        has_offset = ~np.isnan(offset_s)
        local = pd.Series(np.where(has_offset, _NO_TIME, wall), cells.index)
        times = local.dt.tz_localize(self._zone, ambiguous=True, nonexistent=timedelta(hours=1))
        if has_offset.any():
            instants = pd.Series(wall - _duration(offset_s), cells.index).dt.tz_localize(UTC)
            times = times.mask(has_offset, instants.dt.tz_convert(self._zone))
        return times

    def _written(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """The time on the wall clock, and its offset from UTC where one is given."""
        text = as_text(cells)
        with suppress(pa.ArrowInvalid):  # nearly every source writes plain ISO 8601
            wall = pc.cast(pa.array(text), pa.timestamp("us")).to_numpy(zero_copy_only=False)
            return wall, np.full(len(wall), np.nan)
        parts = _extract(text.str.lower().str.replace(_DICOM_STAMP, r"\1 \2:\3:\4\5", regex=True), _STAMP)
        places, days = distinct(parts["day"])
        seconds, offset_s = _clock(parts)
        midnight = spread(self._midnights(days), places, _NO_TIME)
        since_1970 = parts["day"].str.fullmatch(_UNIX_TIME).to_numpy()
        return np.where(np.isnan(seconds), _NO_TIME, midnight + _duration(seconds)), np.where(since_1970, 0, offset_s)

    def _midnights(self, days: pd.Series) -> np.ndarray:
        parts = _extract(days, _OPEN_DATE)
        parts = parts[parts["0"] != ""]
        readings = pd.DataFrame({order: _dates(*(parts[str(order.index(p))] for p in "ymd")) for order in _ORDERS})
        self.order = self.order or _proven_order(readings)
        if self.order is None and ((readings["dmy"] - readings["mdy"]).abs() > timedelta(0)).any():
            raise Unsettled(
                f'column "{self._header}" has dates like 01/02/2025, and does not show whether the day or the month '
                f'comes first. {setting("date_order", "dmy")} ("mdy" if the month comes first).'
            )
        dates = pd.concat([readings[self.order or "dmy"], *_plain_dates(days.drop(parts.index))])
        return dates.dropna().reindex(days.index).to_numpy("M8[us]")


def _proven_order(readings: pd.DataFrame) -> str | None:
    """25/03/14 fits every order but mdy, so the year comes first only if that leaves clearly fewer future dates."""
    fits = (readings < pd.Timestamp(date.today() + timedelta(days=366))).sum()
    if fits["ymd"] > 1.1 * max(fits["dmy"], fits["mdy"]):
        return "ymd"
    possible = readings[["dmy", "mdy"]].notna()
    return clear_winner(Counter(possible[possible["dmy"] != possible["mdy"]].sum().to_dict()))


def _plain_dates(days: pd.Series) -> Iterator[pd.Series]:
    """The dates in each spelling that has only one reading."""
    if len(spelt := days[days.str.fullmatch(_COMPACT_DATE)]):
        yield pd.to_datetime(spelt.str.replace(r"\D", "", regex=True).str[:8], format="%Y%m%d", errors="coerce")
    if len(spelt := days[days.str.fullmatch(_SERIAL_DAY)]):
        seconds = spelt.str.replace(",", ".").astype(float) * _DAY_S
        yield pd.to_datetime(seconds.round(), unit="s", origin=_EXCEL_EPOCH)
    if len(spelt := days[days.str.fullmatch(_UNIX_TIME)]):
        milliseconds = spelt.astype(float) * np.where(spelt.str.fullmatch(r"\d{13}"), 1, 1000)
        yield pd.to_datetime(milliseconds.round().astype("int64"), unit="ms")
    if len(spelt := days[days.str.fullmatch(_YEAR_FIRST)]):
        iso = spelt.str.replace(_YEAR_FIRST, r"\1-\2-\3", regex=True)
        yield pd.to_datetime(iso, format="%Y-%m-%d", errors="coerce")
    if len(spelt := days[(" " + days).str.count(_MONTH) == 1]):
        numbers = _extract(spelt, r"^\D*(?P<day>\d+)\D+(?P<year>\d+)\D*$")
        year_first = numbers["day"].str.len() == 4
        year = numbers["year"].mask(year_first, numbers["day"])
        day = numbers["day"].mask(year_first, numbers["year"])
        yield _dates(year, _extract(" " + spelt, _MONTH)["month"], day, "%Y-%b-%d")


def _dates(year: pd.Series, month: pd.Series, day: pd.Series, spelling: str = "%Y-%m-%d") -> pd.Series:
    """Two-digit years run from 1971 to 2070. pandas would read 01/01/70 as the start of Unix time."""
    year = year.mask(year.str.len() == 2, ("20" + year).mask(year > "70", "19" + year))
    return pd.to_datetime(year + "-" + month + "-" + day, format=spelling, errors="coerce")


def _extract(text: pd.Series, pattern: str) -> pd.DataFrame:
    groups = pc.extract_regex(pa.array(text, pa.large_string()), pattern)
    table = pa.table(groups.flatten(), names=[field.name for field in groups.type])
    return table.to_pandas().fillna("").set_axis(text.index)


def _clock(parts: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Seconds since midnight (NaN for a time that cannot be), and seconds ahead of UTC (NaN when not given)."""
    hour, minute, second = (
        ("0" + parts[name].str.replace(",", ".")).astype("double[pyarrow]").to_numpy(float)
        for name in ("hour", "minute", "second")
    )
    hour = np.where((parts["half"] != "") & (hour <= 12), hour % 12 + 12 * (parts["half"] == "p"), hour)
    seconds = np.where((hour <= 24) & (minute < 60) & (second < 61), hour * 3600 + minute * 60 + second, np.nan)
    places, zones = distinct(parts["zone"])
    return seconds, spread(np.array([_offset_s(zone) for zone in zones], float), places, np.nan)


def _offset_s(zone: str) -> float:
    if found := re.search(r"([+-])(\d\d):?(\d\d)?", zone):
        seconds = int(found[2]) * 3600 + int(found[3] or 0) * 60
        return -seconds if found[1] == "-" else seconds
    return 0 if zone else np.nan


def _seconds_of_day(cells: pd.Series) -> np.ndarray:
    places, values = distinct(cells)
    texts = [_clock_text(value) for value in values.tolist()]
    digits = [len(text.partition(".")[0]) for text in texts if re.fullmatch(r"\d+(\.\d+)?", text)]
    width = 6 if max(digits, default=0) > 4 else 4  # spreadsheets drop the leading zeros of HHMMSS and HHMM
    spelt = pd.Series([_with_colons(text, width) for text in texts], dtype=str)
    return spread(_clock(_extract(spelt, rf"^(?:.*[ t])??{_CLOCK}$"))[0], places, 0)


def _clock_text(value: Any) -> str:
    if isinstance(value, timedelta):  # MySQL's TIME
        value = value.total_seconds() % _DAY_S / _DAY_S
    text = cell_text(value).lower()
    if re.fullmatch(r"0[.,]\d+|\d\.\d+e-\d+", text):  # a workbook's fraction of a day
        minutes, second = divmod(round(float(text.replace(",", ".")) * _DAY_S, 3), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{second:06.3f}"
    return text


def _with_colons(text: str, width: int) -> str:
    if found := re.fullmatch(r"(\d{3,6})(\.\d+)?|(\d{1,2})", text):
        digits = (found[1] or found[3]).zfill(width).ljust(6, "0")
        return f"{digits[:2]}:{digits[2:4]}:{digits[4:]}{found[2] or ''}"
    return text


def _duration(seconds: np.ndarray) -> np.ndarray:
    return np.round(np.nan_to_num(seconds) * 1e6).astype("m8[us]")
