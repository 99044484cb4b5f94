"""The product's own words for what sources say of a CT event, whatever their origin."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from monitor.ct.events import DOSES, FIELDS, NUMBERS
from monitor.sources.columns.cells import distinct

_ACQUISITION_TYPES = {
    "localiser": r"constant.?angle|locali[sz]er|scout|topo|surview|scano",
    "spiral": r"spiral|helical|helix",
    "sequenced": r"sequen|axial",
    "stationary": r"stationary|cine|dynamic|smart.?prep|monitoring",
    "cone_beam": r"cone.?beam|cbct",
    "free": r"free",
}
_SEXES = {"m": "M", "male": "M", "man": "M", "f": "F", "female": "F", "woman": "F", "w": "F", "o": "O", "other": "O"}
_NO = ("", "0", "no", "n", "false", "none")


def finish_events(rows: pd.DataFrame) -> pd.DataFrame:
    """Fold the helper fields into the CT fields."""
    rows["acquisition_type"] = _by_value(rows["acquisition_type"], _acquisition_type, str)
    rows["sex"] = _by_value(rows["sex"], lambda word: _SEXES.get(word, ""), str)
    rows["phantom_cm"] = _by_value(rows["phantom_cm"], _phantom_cm, float)
    _fold_phantom_columns(rows)
    rows["dlp_mgycm"] = rows["dlp_mgycm"].fillna(_lone_totals(rows))
    for name in set(NUMBERS) - {*DOSES, "age_years"}:
        if (rows[name] <= 0).any():  # scanners write zero for "does not apply"
            rows[name] = rows[name].where(rows[name] > 0)
    if (born := rows.pop("birth_date")).notna().any():
        years = (rows["acquired_at"] - born) / pd.Timedelta(days=365.25)
        rows["age_years"] = years.mask(years < 0, years + 100).round(2)  # a two-digit year may be last century's
    rows["age_years"] = rows["age_years"].where(rows["age_years"].between(0, 125))
    is_test = _by_value(rows.pop("test_patient"), lambda word: word not in _NO, bool) & (rows["status"] == "")
    if is_test.any():
        rows.loc[is_test, ["status", "reason"]] = "excluded", "the source marks it as a test patient"
    return rows[[*FIELDS, *(name for name in rows if name not in FIELDS)]]


def _fold_phantom_columns(rows: pd.DataFrame) -> None:
    """In Radimetrics the column gives the phantom. Of two filled ones, the stated phantom or else the body counts."""
    doses = {
        phantom_cm: (rows.pop(f"ctdivol_{part}_mgy"), rows.pop(f"dlp_{part}_mgycm"))
        for part, phantom_cm in (("body", 32.0), ("head", 16.0))
    }
    body, head = ((ctdivol > 0) * 2 + (dlp > 0) for ctdivol, dlp in doses.values())
    is_head = (head > body) | ((head == body) & (head > 0) & (rows["phantom_cm"] == 16))
    for (phantom_cm, (ctdivol, dlp)), used in zip(doses.items(), ((body > 0) & ~is_head, is_head), strict=True):
        if used.any():
            rows["phantom_cm"] = rows["phantom_cm"].mask(used, phantom_cm)
            rows["ctdivol_mgy"] = rows["ctdivol_mgy"].fillna(ctdivol.where(used))
            rows["dlp_mgycm"] = rows["dlp_mgycm"].fillna(dlp.where(used))


def _lone_totals(rows: pd.DataFrame) -> pd.Series:
    """An exam's total DLP is an event's only when the exam has one row."""
    total = rows.pop("total_dlp_mgycm")
    if total.isna().all() or rows["dlp_mgycm"].notna().any():
        return total * np.nan
    exam = pd.concat([rows[["exam_id", "accession"]], total], axis=1)
    return total.mask(exam.duplicated(keep=False) & ((rows["exam_id"] != "") | (rows["accession"] != "")))


def _by_value(column: pd.Series, translate: Callable[[str], Any], dtype: type) -> pd.Series:
    places, words = distinct(column)
    return pd.Series([translate(word.lower()) for word in words], dtype=dtype).take(places).set_axis(column.index)


def _acquisition_type(word: str) -> str:
    return next((name for name, pattern in _ACQUISITION_TYPES.items() if re.search(pattern, word)), "")


def _phantom_cm(word: str) -> float:
    if size := re.search(r"(?<![\d.,])(16|32)0?(?!\d)", word):
        return float(size[1])
    if re.search("head|113690", word):
        return 16.0
    return 32.0 if re.search("body|113691", word) else np.nan
