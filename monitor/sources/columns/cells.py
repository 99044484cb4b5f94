"""Cells as text, and the distinct values through which whole columns are converted."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Cells = dict[int, pd.Series]  # columns by position, their rows numbered from zero
Choice = TypeVar("Choice")

BROKEN = -1  # the position of a column that says why a row of a file cannot be trusted
_NULLS = ("NULL", "(null)", "\\N", "#N/A")
BLANKS = ("", "na", "n/a", "n.a.", "nan", "nat", "none", "unknown", "-", "--", "–", "?", *map(str.lower, _NULLS))
MAX_TEXT = 1000
_UNTIDY = r"[^!-~ ]|^[ '=]| $|  |^NULL$|^\(null\)$|^\\N$|^#N/A$"  # what `cell_text` would change
_FORMULA_GUARD = re.compile(r"^=\"(.*)\"$|^'(?=[=+\-@\d])(.*)$")


def column_of(values: Sequence[Any]) -> pd.Series:
    """A driver's or a workbook's values: typed where they agree, and as they came where they do not."""
    first = next((value for value in values if value is not None), None)
    if first is None:
        return pd.Series(np.full(len(values), np.nan))
    if isinstance(first, str | int | float):
        try:
            array = pa.array(values)
            if not pa.types.is_binary(array.type):
                exact = pa.types.is_integer(array.type) and array.null_count
                return array.to_pandas(types_mapper=pd.ArrowDtype if exact else None)
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass
    return pd.Series([str(value) if isinstance(value, list | dict) else value for value in values], dtype=object)


def cells_of(rows: Sequence[Sequence[Any]], positions: Sequence[int]) -> Cells:
    columns = list(zip(*rows, strict=True))
    return {position: column_of(columns[position] if columns else ()) for position in positions}


def distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each cell's place among the column's values. A null has place -1: `spread` gives it the blank."""
    places, values = pd.factorize(column)
    dtype = values.dtype.categories.dtype if isinstance(values.dtype, pd.CategoricalDtype) else values.dtype
    return places.astype(np.int32), pd.Series(values, dtype=dtype)


def spread(values: np.ndarray, places: np.ndarray, blank: Any) -> np.ndarray:
    return np.append(values, np.array([blank], values.dtype))[places]


def as_text(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.StringDtype):
        text = column.fillna("")
        if not text.str.contains(_UNTIDY).any() and not text.str.len().max() > MAX_TEXT:
            return text
    if pd.api.types.is_integer_dtype(column.dtype):
        return pc.cast(pa.array(column), pa.string()).fill_null("").to_pandas().set_axis(column.index)
    places, values = distinct(column)
    words = pa.array([*map(cell_text, values.tolist()), ""], pa.large_string())
    return words.take(places % len(words)).to_pandas().set_axis(column.index)


def cell_text(value: Any) -> str:
    if isinstance(value, float | Decimal):
        value = f"{value:.15g}".removesuffix(".0") if value == value else ""
    elif isinstance(value, date | time):
        value = value.isoformat()
    elif isinstance(value, bytes | memoryview):
        value = bytes(value).hex()
    text = " ".join(("" if value is None else str(value)[:MAX_TEXT]).split())
    if not text.isprintable():
        text = "".join(filter(str.isprintable, text)).strip()
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
    return "" if text in _NULLS else _FORMULA_GUARD.sub(r"\1\2", text)


def clear_winner(votes: Counter[Choice]) -> Choice | None:
    """The choice with nearly all the votes: a few mistyped cells must not unsettle a column."""
    return next((choice for choice, count in votes.items() if count and count >= 0.9 * votes.total()), None)
