"""The four quantities that are regressed: dose, dose given its own technique, scan length, and an exam's DLP."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from monitor.ct.model.regression import Category, Rows
from monitor.ct.size import BUILD, LOCAL_TERMS, MEASURES, SIZE_CLASSES, TERMS, WEIGHT, Sizes
from monitor.ct.streams import Scans, text_codes
from monitor.findings.wording import plain
from monitor.stats.groups import group_sum

WITHIN = "\n"  # joins a protocol's key, which holds no line break, to a level of a category
KVP_EXPONENT = 2.5  # where the technique model starts from; it fits any departure
# Each setting's usual value, which only centres its term, and its power in CTDIvol.
_TECHNIQUE = {
    "tube_current_ma": (250.0, 1.0),
    "kvp": (120.0, KVP_EXPONENT),
    "rotation_time_s": (0.5, 1.0),
    "pitch": (1.0, -1.0),
    "collimation_mm": (40.0, 0.0),
}


@dataclass(frozen=True)
class Exams:
    """The events of one exam under one protocol. An exam of head and chest is judged as two."""

    of_event: np.ndarray
    first: np.ndarray  # the row that stands for it: its first diagnostic scan
    last: np.ndarray
    # These two have an entry for each event, which is NaN except in that first row.
    acquisitions: np.ndarray  # not counting stationary scans, such as bolus tracking
    dlp_mgycm: np.ndarray  # NaN when none of its events has one

    def first_of(self, row: int) -> int:
        return int(self.first[self.of_event[row]])

    def throughout(self, holds: np.ndarray) -> np.ndarray:
        """For each event, whether this holds for all of its exam."""
        return (group_sum(self.of_event, ~holds, len(self.first)) == 0)[self.of_event]

    def at_last_scan(self, at_first: np.ndarray) -> np.ndarray:
        moved = np.zeros_like(at_first)
        moved[self.last] = at_first[self.first]
        return moved


def group_exams(scans: Scans) -> Exams:
    protocol = pd.factorize(scans.streams["scanner_key"] + "|" + scans.streams["protocol_name"])[0]
    of_event, distinct = pd.factorize(scans.exam * len(protocol) + protocol[scans.stream])
    moving = ~scans.in_streams("acquisition_type", "stationary")
    first, last = np.zeros((2, len(distinct)), np.int32)
    for rows in (np.arange(len(scans)), np.flatnonzero(moving)):
        first[of_event[rows[::-1]]], last[of_event[rows]] = rows[::-1], rows
    totals = np.full((2, len(scans)), np.nan)
    totals[:, first] = [np.bincount(of_event, part) for part in (moving, np.nan_to_num(scans.positive("dlp_mgycm")))]
    return Exams(of_event, first, last, *np.where(totals > 0, totals, np.nan))


def dose_rows(scans: Scans, sizes: Sizes, predictors: Sequence[str]) -> Rows:
    """Only what was known before the scan. A model that saw the tube current would explain an overdose away."""
    declared = [name for name in predictors if name in scans.events]
    numeric = [name for name in declared if pd.api.types.is_numeric_dtype(scans.events[name])]
    terms, names = sizes.terms, list(TERMS)
    for name in numeric:
        values = scans.numbers(name)
        known = np.isfinite(values)
        terms = np.column_stack([terms, np.where(known, values, 0).astype(np.float32), ~known])
        names += (name, f"{name} not recorded")
    protocol, protocols = pd.factorize(scans.streams["protocol_key"])
    within = Category(protocol[scans.stream], list(protocols))
    texts = ["range_name", "region", *(name for name in declared if name not in numeric)]
    categories = [_category(scans, name, within) for name in dict.fromkeys(texts)]
    return Rows(
        y=np.log(scans.dose),
        terms=terms,
        term_names=tuple(names),
        local_terms=len(LOCAL_TERMS),
        categories=tuple(categories),
        spread=np.where(sizes.measure == WEIGHT, np.int8(BUILD), sizes.measure),  # a height hardly narrows σ
        spreads=len(MEASURES),
        tail=sizes.size_class.astype(np.int8),
        tails=SIZE_CLASSES,
        stream=scans.stream,
        streams=scans.streams,
        seconds=scans.seconds,
        case=scans.case,
    )


def technique_rows(scans: Scans, dose: Rows) -> Rows:
    """Log CTDIvol less what physics makes of the settings. NaN without a tube current."""
    # Without table movement the dose grows with the number of rotations, which is not recorded.
    cumulative = scans.in_streams("acquisition_type", "stationary", "free")
    y = np.log(np.where(cumulative, np.nan, scans.positive("ctdivol_mgy")))
    terms = np.zeros((len(scans), 2 * len(_TECHNIQUE)), np.float32, order="F")
    for column, (name, (usual, power)) in enumerate(_TECHNIQUE.items()):
        setting = np.log(scans.positive(name) / usual)
        terms[:, column], terms[:, len(_TECHNIQUE) + column] = np.nan_to_num(setting), np.isnan(setting)
        y -= power * (setting if name == "tube_current_ma" else np.nan_to_num(setting))
    incomplete = terms[:, len(_TECHNIQUE) : -1].max(axis=1).astype(np.int8)
    return replace(
        dose,
        y=y,
        terms=terms,
        term_names=(*_TECHNIQUE, *(f"{name} not recorded" for name in _TECHNIQUE)),
        local_terms=terms.shape[1],
        categories=dose.categories[:1],
        spread=incomplete,
        spreads=2,
        tail=incomplete,
        tails=2,
    )


def length_rows(scans: Scans, dose: Rows) -> Rows:
    # A length worked out from the DLP includes over-ranging, so it has an offset of its own.
    from_dlp = np.isnan(scans.positive("scan_length_mm"))
    derived = Category(from_dlp.astype(np.int8), ["length recorded", "length from DLP"])
    return replace(dose, y=np.log(scans.length_mm), local_terms=1, categories=(*dose.categories, derived))


def _category(scans: Scans, column: str, within: Category) -> Category:
    """Each protocol has effects of its own, because "Range 2" means something else in each."""
    codes, texts = text_codes(scans.events[column])
    merged, names = pd.factorize(np.array([f"{column}={plain(text)}" for text in texts], object))
    pair, pairs = pd.factorize(within.codes * len(names) + merged[codes])
    paired = [f"{within.names[one // len(names)]}{WITHIN}{names[one % len(names)]}" for one in pairs.tolist()]
    return Category(pair.astype(np.int32), paired)
