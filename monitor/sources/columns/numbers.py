"""Numbers as people write them: either decimal mark, grouped digits, and a unit that is given or can be told."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from decimal import Decimal

import numpy as np
import pandas as pd

from monitor.sources.columns.cells import BLANKS, as_text, clear_winner, distinct, spread
from monitor.sources.columns.mapping import Unsettled, setting, unit_named
from monitor.sources.columns.schemas import Field

_PLAIN = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]{1,3})?"
_EITHER = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # 1.234 is one and a bit, or over a thousand
_GROUPED = re.compile(r"([+-]?[1-9][0-9]{0,2}([ '’.,])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]*))?")
_WITH_UNIT = re.compile(r"(.*[0-9][.,]?) ?([^\W\d]\D*)")

Numbers = dict[str, np.ndarray]

# Values in these ranges are impossible in the field's own unit and ordinary in the other, so each can be converted.
_CERTAIN = {
    "height_cm": (0.2, 2.6, 100, "metres"),
    "diameter_cm": (80, 800, 0.1, "millimetres"),
    "rotation_time_s": (100, 5000, 0.001, "milliseconds"),
    "prescription_gy": (200, 20000, 0.01, "cGy"),
}


class NumberColumn:
    """A column's distinct values, read as far as is possible before its decimal mark is known."""

    def __init__(self, cells: pd.Series, header: str, field: Field) -> None:
        self._header = header
        self.votes: Counter[str] = Counter()
        self._typed = cells.to_numpy(float, na_value=np.nan) if pd.api.types.is_numeric_dtype(cells.dtype) else None
        if self._typed is not None:
            return
        self._places, values = distinct(cells)
        self._values = np.full(len(values), np.nan)
        self._own_factor = np.full(len(values), np.nan)
        if values.dtype == object:
            typed = np.array([isinstance(value, int | float | Decimal) for value in values], bool)
            self._values[typed] = [float(value) for value in values[typed]]
            values = values.mask(typed, "")
        text = as_text(values)
        self._blank = text.str.lower().isin(BLANKS).to_numpy()
        odd = np.flatnonzero(~text.str.fullmatch(_PLAIN).to_numpy() & ~self._blank)
        if len(odd):
            digits, self._own_factor[odd] = zip(*(_split_unit(cell, field) for cell in text.iloc[odd]), strict=True)
            text = text.copy()
            text.iloc[odd] = list(digits)
        plain = text.str.fullmatch(_PLAIN).to_numpy()
        self._values[plain] = text[plain].str.replace(",", ".").astype("double[pyarrow]").to_numpy(float)
        either = text.str.fullmatch(_EITHER).to_numpy()
        marked = {mark: plain & text.str.contains(mark, regex=False).to_numpy() for mark in ".,"}
        self._either = {mark: has & either for mark, has in marked.items()}
        self.votes.update({mark: int((has & ~either).sum()) for mark, has in marked.items()})

    def read(self, factor: float, given_mark: str | None, table_mark: str | None) -> tuple[np.ndarray, np.ndarray]:
        """The values in the field's own unit, and which cells hold something that is no number."""
        if self._typed is not None:
            return np.where(np.isfinite(self._typed), self._typed * factor, np.nan), np.isinf(self._typed)
        mark = given_mark or (clear_winner(self.votes) if self.votes.total() else table_mark)
        values = self._values.copy()
        for written, cells in self._either.items():
            if cells.any() and mark is None:
                raise Unsettled(
                    f'column "{self._header}" has numbers like 1{written}234, where "{written}" may be a decimal mark '
                    f"or group thousands. {setting('decimal', written)} if it is the decimal mark, "
                    "and the other mark if not."
                )
            if written != mark:
                values[cells] = np.round(values[cells] * 1000)
        with np.errstate(over="ignore"):
            values *= np.where(np.isnan(self._own_factor), factor, self._own_factor)
        unreadable = ~np.isfinite(values) & ~self._blank
        values[~np.isfinite(values)] = np.nan
        return spread(values, self._places, np.nan), spread(unreadable, self._places, False)


def _split_unit(cell: str, field: Field) -> tuple[str, float]:
    """The digits of a cell without their grouping, and the factor of the cell's own unit."""
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    factor = np.nan
    found = _WITH_UNIT.fullmatch(cell)
    if found and (unit := unit_named(found[2], field)):
        cell, factor = found[1], field.units[unit]
    if not re.fullmatch(_EITHER, cell) and (found := _GROUPED.fullmatch(cell)):
        mark = cell[len(found[1])] if found[3] else ""
        cell = found[1].replace(found[2], "") + mark + (found[3] or "")
    return cell, factor


def convert_certain(numbers: Numbers, declared: Collection[str]) -> Iterator[str]:
    """Convert in place, and say what was converted."""
    for name, (low, high, factor, unit) in _CERTAIN.items():
        if name in numbers and name not in declared:
            other = (numbers[name] >= low) & (numbers[name] <= high)
            if other.any():
                numbers[name] = np.where(other, numbers[name] * factor, numbers[name])
                yield f"{name} has values that can only be {unit}, and they were read as such."


def suspect_units(numbers: Numbers) -> Iterator[tuple[str, np.ndarray, str, str]]:
    """Each field whose median no group of patients has: its values, and the name and symbol of the likelier unit."""
    column = defaultdict(lambda: np.full(len(next(iter(numbers.values()), ())), np.nan), numbers)
    ctdivol, dlp, age = column["ctdivol_mgy"], column["dlp_mgycm"], column["age_years"]
    both = (ctdivol > 0) & (dlp > 0)
    length_cm = dlp[both] / ctdivol[both]
    stated_cm = column["scan_length_mm"][both] / 10
    tenfold = 7 < _median(length_cm[stated_cm > 0] / stated_cm[stated_cm > 0]) < 15
    longer_than_a_patient = _median(length_cm) > (120 if tenfold else 220)
    suspicions = (  # the rows that count, and the range of their median
        ("weight_kg", ~(age < 18), 130, 400, "pounds", "lb"),
        ("weight_kg", True, 1000, np.inf, "grams", "g"),
        ("height_cm", age >= 18, 50, 85, "inches", "in"),
        ("height_cm", True, 400, 2500, "millimetres", "mm"),
        ("dlp_mgycm", True, 20_000, np.inf, "µGy·cm", "uGycm"),
        ("ctdivol_mgy", True, 1000, np.inf, "µGy", "uGy"),
        ("ctdivol_mgy", not (ctdivol >= 0.3).any(), 0, 0.07, "Gy", "Gy"),  # localisers alone are not exported
        ("ctdivol_mgy", longer_than_a_patient, 0.07, 10, "cGy, given the DLP", "cGy"),
        ("scan_length_mm", tenfold and not longer_than_a_patient, 0, 120, "centimetres", "cm"),
    )
    for name, among, low, high, looks_like, unit in suspicions:
        values = column[name][(column[name] > 0) & among]
        if low <= _median(values) <= high:
            yield name, values, looks_like, unit


def _median(values: np.ndarray) -> float:
    return float(np.median(values)) if len(values) else np.nan
