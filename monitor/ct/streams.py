"""A table of events sorted into streams, with the arrays that every model and check starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property

import numpy as np
import pandas as pd

from monitor.ct import rules
from monitor.ct.rules import found, plain
from monitor.rulepacks import RulePacks
from monitor.stats.groups import Members, group_mean, group_median, group_mode

UNITS = {"CTDIvol": "mGy", "DLP": "mGy·cm"}
DAY_S = 86_400
EPOCH = date(1970, 1, 1)
AGE_BANDS = ("under 1 year", "1 to 4 years", "5 to 9 years", "10 to 14 years", "15 to 17 years", "adult")
_BAND_STARTS = (1, 5, 10, 15, 18)
_UNMODULATED = {"none", "off", "no", "fixed", "false", "0", "manual"}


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
        return self.events[name].to_numpy(float, na_value=np.nan)

    def positive(self, name: str) -> np.ndarray:
        """Scanners write zero for a value that they do not know."""
        values = self.numbers(name)
        return np.where((values > 0) & np.isfinite(values), values, np.nan)

    def mask(self, name: str) -> np.ndarray:
        return self.events[name].to_numpy(bool)

    def of_stream(self, column: str) -> np.ndarray:
        return self.streams[column].to_numpy()[self.stream]

    def in_streams(self, column: str, *values: object) -> np.ndarray:
        """For each event, whether its stream has one of these values."""
        return self.streams[column].isin(values).to_numpy()[self.stream]

    def named(self, column: str, row: int) -> str:
        """What one event's stream has in a column."""
        return self.streams[column].array[self.stream[row]]

    def time(self, row: int) -> datetime:
        return self.events["acquired_at"].iloc[row].to_pydatetime(warn=False)

    def title(self, stream: int) -> str:
        """Such as "CT2, Abdomen", with whatever else tells the stream from its namesakes."""
        return str(self._titles[stream])

    @cached_property
    def _titles(self) -> np.ndarray:
        streams = self.streams
        names = (
            streams["scanner"].replace("", "Unnamed scanner") + ", " + streams["protocol"].replace("", "no protocol")
        )
        phantom = streams["phantom_cm"].map({0: "", 16: "16 cm phantom", 32: "32 cm phantom"})
        details = pd.Series("", streams.index)
        for detail in (streams["acquisition_type"], phantom):
            details += (", " + detail).where((detail.groupby(names).transform("nunique") > 1) & (detail != ""), "")
        details += (", " + streams["band"]).where(streams["band"] != "adult", "")
        return (names + (" (" + details.str[2:] + ")").where(details != "", "")).to_numpy()

    @cached_property
    def last_day(self) -> int:
        """The last day of the table, passing over a few events whose year was mistyped."""
        bulk = np.quantile(self.day, 0.99, method="lower")
        days = np.unique(self.day[self.day >= bulk])
        return int(days[np.append(np.diff(days) > 90, True).argmax()])

    @cached_property
    def case(self) -> np.ndarray:
        return self.events["case"].to_numpy(np.int64)

    @cached_property
    def length_mm(self) -> np.ndarray:
        recorded = self.positive("scan_length_mm")
        return np.where(recorded > 0, recorded, 10 * self.positive("dlp_mgycm") / self.positive("ctdivol_mgy"))

    @cached_property
    def stored_exam(self) -> np.ndarray:
        return self.events["exam"].to_numpy()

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
    ctdivol, dlp, phantom = (events[name].to_numpy(float) for name in ("ctdivol_mgy", "dlp_mgycm", "phantom_cm"))
    dlp_only = ~(ctdivol > 0)
    dose = np.where(dlp_only, dlp, ctdivol)

    site = rules.site_rules(packs)
    changes = sorted({(rule.date - EPOCH).days for rule in site.changes})
    regions, protocols = text_codes(events["region"]), text_codes(events["protocol"])
    named = np.array([bool(name) for name in protocols[1]], bool)[protocols[0]]
    parts: dict[str, tuple[np.ndarray, Sequence[object]]] = {
        "scanner": text_codes(events["scanner"]),
        "protocol": (np.where(named, protocols[0], regions[0] + len(protocols[1])), protocols[1] + regions[1]),
        "acquisition_type": text_codes(events["acquisition_type"]),
        "phantom_cm": (np.select([phantom == 16, phantom == 32], [1, 2]), [0, 16, 32]),
        "band": (np.searchsorted(_BAND_STARTS, age_years(events), "right"), AGE_BANDS),
        "measure": (dlp_only.astype(int), ["CTDIvol", "DLP"]),
        "since": (np.searchsorted(changes, day, "right"), [-(10**6), *changes]),
    }
    combined = np.zeros(len(events), np.int64)
    for codes, names in parts.values():
        combined = combined * len(names) + codes
    spelling, distinct = pd.factorize(combined)
    latest = np.zeros(len(distinct), np.intp)
    latest[spelling] = np.arange(len(events))
    spellings = pd.DataFrame({name: np.array(names)[codes[latest]] for name, (codes, names) in parts.items()})
    _add_keys(spellings, site)

    streams = (
        spellings.iloc[np.argsort(latest)].drop_duplicates("key", keep="last").sort_values("key", ignore_index=True)
    )
    stream = pd.Index(streams["key"]).get_indexer(spellings["key"]).astype(np.int32)[spelling]
    streams["region"] = np.array(regions[1], object)[group_mode(stream, regions[0], len(streams))]
    streams["fixed"] = _has_fixed_current(events, stream, len(streams), dose)
    _add_parents(streams, packs)
    return Scans(events, stream, streams, seconds, day, dose)


def with_traits(scans: Scans, traits: Mapping[str, Mapping[int, object]], packs: RulePacks) -> Scans:
    """With another `region` or `fixed` for some streams."""
    streams = scans.streams.copy()
    for column, values in traits.items():
        streams[column] = [values.get(stream, value) for stream, value in enumerate(streams[column])]
    _add_parents(streams, packs)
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


def _add_keys(spellings: pd.DataFrame, site: rules.SiteRules) -> None:
    """A stream is keyed by its original names, so that its chart runs on through a rename."""
    scanner, protocol = spellings["scanner"].map(plain), spellings["protocol"].map(plain)
    spellings["protocol_name"] = protocol
    generation = pd.Series("", spellings.index)
    for change in reversed(site.changes):
        since = spellings["since"] >= (change.date - EPOCH).days
        here = scanner == plain(change.scanner)
        if isinstance(change, rules.Replacement):
            generation = generation.mask(since & here & (generation == ""), f"@{change.date}")
        elif change.protocol:
            here |= (spellings["scanner"].map(plain) == plain(change.scanner)) | (not change.scanner)
            protocol = protocol.mask(since & here & (protocol == plain(change.to)), plain(change.protocol))
        else:
            scanner = scanner.mask(since & (scanner == plain(change.to)), plain(change.scanner))
    spellings["population"] = spellings["band"] + ", " + spellings["measure"]
    spellings["kind"] = (
        spellings["acquisition_type"] + "|" + spellings["phantom_cm"].astype(str) + "|" + spellings["population"]
    )
    spellings["scanner_key"] = scanner + generation
    spellings["protocol_key"] = protocol + "|" + spellings["kind"]
    spellings["key"] = spellings["scanner_key"] + "|" + spellings["protocol_key"]


def _has_fixed_current(events: pd.DataFrame, stream: np.ndarray, streams: int, dose: np.ndarray) -> np.ndarray:
    """By the modulation that is recorded, or else by a dose that hardly ever varies."""
    declared = group_mean(stream, modulation_off(events), streams) > 0.5
    log_dose = np.log(dose)
    usual = np.abs(log_dose - group_median(stream, log_dose, streams)[stream]) < 0.03
    return declared | (np.bincount(stream) >= 6) & (group_mean(stream, usual, streams) >= 0.8)


def body_parts(streams: pd.DataFrame, packs: RulePacks) -> np.ndarray:
    """By the region, or else the protocol's name, or else the phantom."""
    patterns = rules.limits(packs).parts
    names = {*streams["region"].unique(), *streams["protocol"].unique()}
    part = {name: next((part for part, words in patterns.items() if found(words, name)), "") for name in names}
    by_region, by_protocol = streams["region"].map(part), streams["protocol"].map(part)
    adult_head = (streams["phantom_cm"] == 16) & (streams["band"] == "adult")
    known = [by_region != "", by_protocol != "", adult_head, streams["phantom_cm"] == 32]
    return np.select(known, [by_region, by_protocol, "head", "torso"], "")


def _add_parents(streams: pd.DataFrame, packs: RulePacks) -> None:
    streams["part"] = body_parts(streams, packs)
    region = streams["region"].map(plain)
    streams["family"] = region.where(region != "", streams["part"]) + "|" + streams["kind"]
    streams["scanner_kind"] = streams["scanner_key"] + "|" + streams["kind"]
    streams["scanner_code"] = pd.factorize(streams["scanner_key"])[0]
    # A scanner goes by its latest name in all its streams.
    streams["scanner"] = streams.sort_values("since").groupby("scanner_key")["scanner"].transform("last")
