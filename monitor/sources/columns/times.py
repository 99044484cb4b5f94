"""Dates and times as exports spell them."""

import re
from collections import Counter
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
_EXCEL_EPOCH = np.datetime64("1899-12-30", "us")
_NO_TIME = np.datetime64("NaT", "us")
_DAY_S = 86400
_CLOCK = (
    r"(?P<hour>\d{1,2})[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:[.,]\d+)?))? ?(?:(?P<half>[ap])\.? ?m\.?)?"
    r" ?(?P<zone>z|(?:utc|gmt)?(?: ?[+-]\d\d(?::?\d\d)?)?)"
    r"(?: [a-z]{1,3}t)?"  # CET, BST and the like are taken to be the site's own zone
)
_STAMP = rf"^(?P<day>.*?\d\.?)(?:(?:t|_|:|,? |,? at | - ){_CLOCK})?$"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# 20200407, also after a spreadsheet has taken it for a number.
_COMPACT_DATE = re.compile(r"((?:19|20)(?:\d{6}|[,. ]\d{3}[,. ]\d{3}))(?:[.,]0+)?", re.ASCII)
_NUMERIC_DATE = re.compile(r"(\d{1,4})[-/. ] ?(\d{1,2})[-/. ] ?(\d{1,4})\.?", re.ASCII)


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
        compact = r"^((?:19|20)\d{6})[ t]?(\d\d)(\d\d)(\d\d(?:\.\d+)?)( ?[+-]\d{4}|z)?$"  # DICOM's DT
        parts = _extract(text.str.lower().str.replace(compact, r"\1 \2:\3:\4\5", regex=True), _STAMP)
        places, days = distinct(parts["day"])
        seconds, offset_s = _clock(parts)
        midnight = spread(self._days(days.tolist()), places, _NO_TIME)
        since_1970 = parts["day"].str.fullmatch(r"\d{9,10}(\.\d+)?|1\d{12}").to_numpy()
        return np.where(np.isnan(seconds), _NO_TIME, midnight + _duration(seconds)), np.where(since_1970, 0, offset_s)

    def _days(self, days: list[str]) -> np.ndarray:
        readings = [_readings(day) for day in days]
        open_ones = [reading for reading in readings if isinstance(reading, dict) and reading]
        order = self.order or self._proven_order(open_ones)
        if order is None and any(len({day for o, day in one.items() if o != "ymd"}) > 1 for one in open_ones):
            raise Unsettled(
                f'column "{self._header}" has dates like 01/02/2025, and does not show whether the day or the month '
                f'comes first. {setting("date_order", "dmy")} ("mdy" if the month comes first).'
            )
        self.order = order
        chosen = [one.get(order or "dmy", _NO_TIME) if isinstance(one, dict) else one for one in readings]
        return np.array(chosen, "M8[us]")

    @staticmethod
    def _proven_order(readings: list[dict[str, np.datetime64]]) -> str | None:
        next_year = np.datetime64(date.today()) + np.timedelta64(366, "D")
        fits = Counter(order for one in readings for order, day in one.items() if day < next_year)
        if fits["ymd"] > 1.1 * max(fits["dmy"], fits["mdy"]):
            return "ymd"
        only = Counter("dmy" if "dmy" in one else "mdy" for one in readings if ("dmy" in one) != ("mdy" in one))
        return clear_winner(only)


def _readings(day: str) -> np.datetime64 | dict[str, np.datetime64]:
    """A date; or, where its order is open, the date that each possible order gives."""
    if found := _COMPACT_DATE.fullmatch(day):
        digits = re.sub(r"\D", "", found[1])
        return _date(digits[:4], digits[4:6], digits[6:])
    if re.fullmatch(r"\d{5}([.,]\d+)?", day, re.ASCII):
        return _EXCEL_EPOCH + np.timedelta64(round(float(day.replace(",", ".")) * _DAY_S), "s")
    if re.fullmatch(r"\d{9,10}(\.\d+)?|1\d{12}", day, re.ASCII):
        return np.datetime64(round(float(day) * (1 if day.isdigit() and len(day) == 13 else 1000)), "ms")
    if found := _NUMERIC_DATE.fullmatch(day):
        a, b, c = found.groups()
        if len(a) == 4:
            return _date(a, b, c)
        orders = {"dmy": _date(c, b, a), "mdy": _date(c, a, b), "ymd": _date(a, b, c)}
        return {order: reading for order, reading in orders.items() if not np.isnat(reading)}
    months = [word[:3] for word in re.findall("[a-z]+", day) if word[:3] in _MONTHS]
    numbers = re.findall("[0-9]+", day)
    if len(months) == 1 and len(numbers) == 2:
        day_of_month, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
        return _date(year, str(_MONTHS.index(months[0]) + 1), day_of_month)
    return _NO_TIME


def _date(year: str, month: str, day: str) -> np.datetime64:
    if len(year) == 2:
        year = ("19" if year > "70" else "20") + year
    try:
        return np.datetime64(date(int(year), int(month), int(day)), "us") if len(year) == 4 else _NO_TIME
    except (ValueError, OverflowError):
        return _NO_TIME


def _extract(text: pd.Series, pattern: str) -> pd.DataFrame:
    groups = pc.extract_regex(pa.array(text, pa.large_string()), pattern)
    return pa.table(groups.flatten(), names=[field.name for field in groups.type]).to_pandas().fillna("")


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
        return int(found[1] + "1") * (int(found[2]) * 3600 + int(found[3] or 0) * 60)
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
