"""Fixed limits on one event: dose-check values, and a site's own ranges. They need no model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from monitor.ct import rules
from monitor.ct.report.wording import figure, sentence
from monitor.ct.rules import found, plain
from monitor.ct.streams import UNITS, Scans, age_years, sort_into_streams
from monitor.findings.figures import Table
from monitor.rulepacks import RulePacks

_MEASURES = {"ctdivol_mgy": "CTDIvol", "dlp_mgycm": "DLP"}


@dataclass(frozen=True)
class Limit:
    name: str  # such as "the dose-check notification value for adult head"
    source: str
    field: str
    value: float
    upper: bool = True
    alert: bool = False

    @property
    def measure(self) -> str:
        return _MEASURES[self.field]

    @property
    def broken_text(self) -> str:
        return f"{'above' if self.upper else 'below'} {self.name}, {figure(self.value)} {UNITS[self.measure]}"


@dataclass(frozen=True)
class LimitChecks:
    limits: list[Limit]
    broken: np.ndarray  # the gravest limit that each event broke, or -1
    covered: np.ndarray  # whether a notification value or a site's range applied

    @cached_property
    def alert(self) -> np.ndarray:
        return self.broken == 0

    def broken_by(self, row: int) -> Limit:
        return self.limits[self.broken[row]]


def check_limits(scans: Scans, packs: RulePacks) -> LimitChecks:
    applied = _applied(scans, packs)
    broken, covered = np.full(len(scans), -1, np.int16), np.zeros(len(scans), bool)
    doses = {field: scans.positive(field) for field in _MEASURES}
    for index, (limit, applies) in enumerate(applied):
        dose = doses[limit.field]
        broken[(broken < 0) & applies & (dose > limit.value if limit.upper else dose < limit.value)] = index
        covered |= applies & (dose > 0) & (not limit.alert)
    return LimitChecks([limit for limit, _ in applied], broken, covered)


def limits_in_force(events: pd.DataFrame, packs: RulePacks) -> Table:
    """The limits that apply to any of these usable events, whether or not one broke them."""
    applied = _applied(sort_into_streams(events, packs), packs) if len(events) else []
    rows = tuple(
        (sentence(limit.name)[:-1], f"{limit.measure}, {UNITS[limit.measure]}", limit.value, limit.source)
        for limit, applies in applied
        if applies.any()
    )
    return Table(("Limit", "Dose", "Value", "Source"), rows, "Limits in force")


def _applied(scans: Scans, packs: RulePacks) -> list[tuple[Limit, np.ndarray]]:
    """Each limit with the events that it covers, gravest first."""
    pack = rules.limits(packs)
    alert = Limit("the dose-check alert value", pack.source, "ctdivol_mgy", pack.alert_ctdivol_mgy, alert=True)
    return [(alert, np.ones(len(scans), bool)), *_site_ranges(scans, packs), *_notifications(scans, pack)]


def _notifications(scans: Scans, pack: rules.Limits) -> list[tuple[Limit, np.ndarray]]:
    streams, age = scans.streams, age_years(scans.events)
    unclaimed, applied = np.ones(len(scans), bool), []
    for rule in pack.notify:
        named = [name for name in streams["protocol"].unique() if found(rule.protocol, name)]
        fits = streams["protocol"].isin(named) & (rule.stationary | (streams["acquisition_type"] != "stationary"))
        if rule.part:
            fits &= streams["part"] == rule.part
        if rule.acquisition_type:
            fits &= streams["acquisition_type"] == rule.acquisition_type
        if rule.phantom_cm:
            fits &= streams["phantom_cm"].isin([0, rule.phantom_cm])
        applies = unclaimed & fits.to_numpy()[scans.stream] & (age < rule.under_years if rule.under_years else True)
        unclaimed &= ~applies
        name = f"the dose-check notification value for {rule.name}"
        applied.append((Limit(name, pack.source, "ctdivol_mgy", rule.ctdivol_mgy), applies))
    return applied


def _site_ranges(scans: Scans, packs: RulePacks) -> list[tuple[Limit, np.ndarray]]:
    """A range for one scanner overrides the protocol's general one."""
    streams, applied = scans.streams, []
    scanner, unclaimed = streams["scanner"].map(plain), np.ones(len(streams), bool)
    for rule in sorted(rules.site_rules(packs).range, key=lambda rule: not rule.scanner):
        named = (streams["protocol_name"] == plain(rule.protocol)) | streams["protocol_key"].str.startswith(
            f"{plain(rule.protocol)}|"
        )
        fits = unclaimed & (named & ((scanner == plain(rule.scanner)) | (not rule.scanner))).to_numpy()
        unclaimed &= ~fits
        applies = (fits & (streams["acquisition_type"] != "stationary").to_numpy())[scans.stream]
        for field in _MEASURES:
            for end, word in (("max", "top"), ("min", "bottom")):
                if value := getattr(rule, f"{end}_{field}"):
                    name = f"the {word} of this protocol's expected range"
                    applied.append((Limit(name, rule.source, field, value, upper=end == "max"), applies))
    return applied
