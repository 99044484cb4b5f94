"""A table of events sorted into streams, with the arrays that every model and check starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from monitor.ct import rules
from monitor.ct.checks.adjustments import Adjustment
from monitor.ct.rules import found
from monitor.findings.wording import plain
from monitor.rulepacks import RulePacks
from monitor.stats.groups import Members, group_mean, group_median, group_mode

UNITS = {"CTDIvol": "mGy", "DLP": "mGy·cm"}
DAY_S = 86_400
EPOCH = date(1970, 1, 1)
LONG_AGO_S = -(2**40)
AGE_BANDS = ("under 1 year", "1 to 4 years", "5 to 9 years", "10 to 14 years", "15 to 17 years", "adult")
_BAND_STARTS = (1, 5, 10, 15, 18)
_UNMODULATED = {"none", "off", "no", "fixed", "false", "0", "manual"}
_MISTYPED_GAP_DAYS = 90  # longer than any holiday, and shorter than a mistyped year


@dataclass(frozen=True)
class Scans:
    """`streams` has a row per stream: its `key`, the names to show, and the keys of its parents.

    Children of each age band, and events with only a DLP, form streams and a `population` of their own.
    """

    events: pd.DataFrame
    stream: np.ndarray
    streams: pd.DataFrame
    seconds: np.ndarray  # since 1970
    day: np.ndarray  # since 1970, by the site's clock
    dose: np.ndarray  # CTDIvol, or else DLP

    def __len__(self) -> int:
        return len(self.stream)

    def take(self, rows: np.ndarray) -> "Scans":
        if len(rows) == len(self):
            return self
        events = self.events.iloc[rows].reset_index(drop=True)
        return Scans(events, self.stream[rows], self.streams, self.seconds[rows], self.day[rows], self.dose[rows])

    def numbers(self, name: str) -> np.ndarray:
        return self.events[name].to_numpy(float)

    def positive(self, name: str) -> np.ndarray:
        """Scanners write zero for a value that they do not know."""
        values = self.numbers(name)
        return np.where((values > 0) & np.isfinite(values), values, np.nan)

    def mask(self, name: str) -> np.ndarray:
        return self.events[name].to_numpy(bool)

    def of_stream(self, column: str) -> np.ndarray:
        return self._columns[column][self.stream]

    def in_streams(self, column: str, *values: object) -> np.ndarray:
        """For each event, whether its stream has one of these values."""
        return self.streams[column].isin(values).to_numpy()[self.stream]

    def named(self, column: str, row: int) -> str:
        """What one event's stream has in a column."""
        return self._columns[column][self.stream[row]]

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        """Arrays, since thousands of findings would each pay for a look-up in a frame."""
        return {name: self.streams[name].to_numpy() for name in self.streams}

    def time(self, row: int) -> datetime:
        return self.events["acquired_at"].iloc[row].to_pydatetime(warn=False)

    def title(self, stream: int) -> str:
        return self._columns["title"][stream]

    @cached_property
    def last_day(self) -> int:
        """The last day of the table, passing over a few events whose year was mistyped."""
        bulk = np.quantile(self.day, 0.99, method="lower")
        days = np.unique(self.day[self.day >= bulk])
        return int(days[np.append(np.diff(days) > _MISTYPED_GAP_DAYS, True).argmax()])

    @cached_property
    def case(self) -> np.ndarray:
        return self.events["case"].to_numpy(np.int64)

    @cached_property
    def length_mm(self) -> np.ndarray:
        recorded = self.positive("scan_length_mm")
        return np.where(recorded > 0, recorded, 10 * self.positive("dlp_mgycm") / self.positive("ctdivol_mgy"))

    @cached_property
    def exam(self) -> np.ndarray:
        """Exams numbered from 0, in order of their first events."""
        return pd.factorize(self.events["exam"])[0]

    @cached_property
    def members(self) -> Members:
        return Members(self.stream, len(self.streams))

    @cached_property
    def scanner(self) -> np.ndarray:
        return self.streams["scanner_code"].to_numpy(np.int32)[self.stream]


def sort_into_streams(events: pd.DataFrame, packs: RulePacks) -> Scans:
    events = events.reset_index(drop=True)
    times = events["acquired_at"].dt
    seconds = times.tz_convert(None).to_numpy().astype("datetime64[s]").astype(np.int64)
    day = times.tz_localize(None).to_numpy().astype("datetime64[D]").astype(np.int32)
    ctdivol = events["ctdivol_mgy"].to_numpy(float)
    dose = np.where(ctdivol > 0, ctdivol, events["dlp_mgycm"].to_numpy(float))
    region, regions = text_codes(events["region"])
    protocol, protocols = text_codes(events["protocol"])
    named = (np.array(protocols) != "")[protocol]
    phantom = events["phantom_cm"].to_numpy(float)
    site = rules.site_rules(packs)
    declared: list[rules.Rename | rules.Replacement] = [*site.rename, *site.replacement]
    declared.sort(key=lambda rule: rule.date)
    changes = sorted({(rule.date - EPOCH).days for rule in declared})
    # Each part of a stream's name, as codes and what they stand for. Only the distinct spellings get keys.
    parts: dict[str, tuple[np.ndarray, Sequence[object]]] = {
        "scanner": text_codes(events["scanner"]),
        "protocol": (np.where(named, protocol, region + len(protocols)), protocols + regions),
        "acquisition_type": text_codes(events["acquisition_type"]),
        "phantom_cm": (np.select([phantom == 16, phantom == 32], [1, 2]), [0, 16, 32]),
        "band": (np.searchsorted(_BAND_STARTS, age_years(events), "right"), AGE_BANDS),
        "measure": (np.where(ctdivol > 0, 0, 1), ["CTDIvol", "DLP"]),
        "since": (np.searchsorted(changes, day, "right"), [-(10**6), *changes]),
    }
    combined = np.ravel_multi_index([codes for codes, _ in parts.values()], [len(names) for _, names in parts.values()])
    spelling, distinct = pd.factorize(combined)
    latest = np.zeros(len(distinct), np.intp)
    latest[spelling] = np.arange(len(events))
    spellings = pd.DataFrame({name: np.array(names)[codes[latest]] for name, (codes, names) in parts.items()})
    keys = [_keys(one, declared) for one in spellings.itertuples()]
    spellings = spellings.join(pd.DataFrame(keys))

    streams = spellings.iloc[np.argsort(latest)].drop_duplicates("key", keep="last")
    streams = streams.sort_values("key", ignore_index=True)
    stream = pd.Index(streams["key"]).get_indexer(spellings["key"]).astype(np.int32)[spelling]
    streams["region"] = np.array(regions, object)[group_mode(stream, region, len(streams))]
    streams["fixed"] = _has_fixed_current(events, stream, len(streams), dose)
    streams["scanner_code"] = pd.factorize(streams["scanner_key"])[0]
    # A scanner goes by its latest name in all its streams.
    streams["scanner"] = streams.sort_values("since").groupby("scanner_key")["scanner"].transform("last")
    streams["title"] = _titles(streams)
    _add_family(streams, packs)
    # Every fit and check reads these columns, and pandas would convert its own strings each time.
    streams = streams.astype(dict.fromkeys(streams.select_dtypes("str"), object))
    return Scans(events, stream, streams, seconds, day, dose)


def _titles(streams: pd.DataFrame) -> list[str]:
    """Such as "CT2, Abdomen", with whatever else tells a stream from others of that name."""
    names = streams["scanner"].replace("", "Unnamed scanner") + ", " + streams["protocol"].replace("", "no protocol")
    phantom = streams["phantom_cm"].map({0: "", 16: "16 cm phantom", 32: "32 cm phantom"})
    traits = (streams["acquisition_type"], phantom)
    telling = [one.where(one.groupby(names).transform("nunique") > 1, "") for one in traits]
    details = (", ".join(filter(None, own)) for own in zip(*telling, streams["band"].replace("adult", ""), strict=True))
    return [f"{name} ({detail})" if detail else name for name, detail in zip(names, details, strict=True)]


def with_traits(scans: Scans, adjustments: list[Adjustment], packs: RulePacks) -> Scans:
    """The streams of a few exams, as they were when the whole window was sorted."""
    streams = scans.streams.copy()
    streams.loc[scans.stream, "fixed"] = modulation_off(scans.events)
    for column, rule in (("fixed", "fixed_current"), ("region", "usual_region")):
        for stream, value in {scans.stream[one.row]: one.value for one in adjustments if one.rule == rule}.items():
            streams.loc[stream, column] = value
    _add_family(streams, packs)
    return replace(scans, streams=streams)


def text_codes(texts: pd.Series) -> tuple[np.ndarray, list[str]]:
    codes, names = pd.factorize(texts)
    return np.where(codes < 0, len(names), codes).astype(np.int32), [*(str(name).strip() for name in names), ""]


def age_years(events: pd.DataFrame) -> np.ndarray:
    """An infant's age beside an adult's weight comes from a placeholder birth date."""
    age, weight = events["age_years"].to_numpy(float), events["weight_kg"].to_numpy(float)
    return np.where((age >= 0) & (age <= 115) & ~((age < 2) & (weight > 35)), age, np.nan)


def modulation_off(events: pd.DataFrame) -> np.ndarray:
    codes, names = text_codes(events["modulation"])
    return np.array([plain(name) in _UNMODULATED for name in names])[codes]


def _keys(spelling: Any, changes: list[rules.Rename | rules.Replacement]) -> dict[str, str]:
    """A stream is keyed by its original names, so that its chart runs on through a rename."""
    scanner, protocol = plain(spelling.scanner), plain(spelling.protocol)
    generation = ""
    for change in reversed(changes):
        if spelling.since < (change.date - EPOCH).days:
            continue
        if isinstance(change, rules.Replacement):
            if scanner == plain(change.scanner):
                generation = generation or f"@{change.date}"
        elif change.protocol:
            here = not change.scanner or plain(change.scanner) in (scanner, plain(spelling.scanner))
            if here and protocol == plain(change.to):
                protocol = plain(change.protocol)
        elif scanner == plain(change.to):
            scanner = plain(change.scanner)
    population = f"{spelling.band}, {spelling.measure}"
    kind = f"{spelling.acquisition_type}|{spelling.phantom_cm}|{population}"
    return {
        "protocol_name": plain(spelling.protocol),
        "population": population,
        "kind": kind,
        "scanner_key": f"{scanner}{generation}",
        "scanner_kind": f"{scanner}{generation}|{kind}",
        "protocol_key": f"{protocol}|{kind}",
        "key": f"{scanner}{generation}|{protocol}|{kind}",
    }


def _has_fixed_current(events: pd.DataFrame, stream: np.ndarray, streams: int, dose: np.ndarray) -> np.ndarray:
    """By the modulation that is recorded, or else by a dose that hardly ever varies."""
    declared = group_mean(stream, modulation_off(events), streams) > 0.5
    log_dose = np.log(dose)
    usual = np.abs(log_dose - group_median(stream, log_dose, streams)[stream]) < 0.03  # about a dose's rounding
    return declared | ((np.bincount(stream) >= 6) & (group_mean(stream, usual, streams) >= 0.8))


def body_parts(streams: pd.DataFrame, packs: RulePacks) -> list[str]:
    """By the region, or else the protocol's name, or else the phantom."""
    patterns = rules.limits(packs).parts
    named = cache(lambda text: next((part for part, words in patterns.items() if found(words, text)), ""))
    adult_head = (streams["phantom_cm"] == 16) & (streams["band"] == "adult")
    by_phantom = np.select([streams["phantom_cm"] == 32, adult_head], ["torso", "head"], "").tolist()
    rows = zip(streams["region"].tolist(), streams["protocol"].tolist(), by_phantom, strict=True)
    return [named(region) or named(protocol) or part for region, protocol, part in rows]


def _add_family(streams: pd.DataFrame, packs: RulePacks) -> None:
    streams["part"] = body_parts(streams, packs)
    rows = zip(*(streams[name].tolist() for name in ("region", "part", "kind")), strict=True)
    streams["family"] = [f"{plain(region) or part}|{kind}" for region, part, kind in rows]
