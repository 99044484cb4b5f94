"""Fixed limits on one event: dose-check values, and a site's own ranges. They need no model."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from monitor.ct import rules
from monitor.ct.report.wording import dose_axis, sentence
from monitor.ct.streams import UNITS, Scans, age_years, sort_into_streams
from monitor.findings.figures import Table
from monitor.findings.wording import figure, plain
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
    broken = np.full(len(scans), -1, np.int16)
    covered = np.zeros(len(scans), bool)
    doses = {field: scans.positive(field) for field in _MEASURES}
    for index, (limit, applies) in enumerate(applied):
        dose = doses[limit.field]
        beyond = dose > limit.value if limit.upper else dose < limit.value
        broken[(broken < 0) & applies & beyond] = index
        if not limit.alert:
            covered |= applies & (dose > 0)
    return LimitChecks([limit for limit, _ in applied], broken, covered)


def limits_in_force(events: pd.DataFrame, packs: RulePacks) -> Table:
    """The limits that apply to any of these usable events, whether or not one broke them."""
    applied = _applied(sort_into_streams(events, packs), packs) if len(events) else []
    rows = tuple(
        (sentence(limit.name)[:-1], dose_axis(limit.measure), limit.value, limit.source)
        for limit, applies in applied
        if applies.any()
    )
    return Table(("Limit", "Dose", "Value", "Source"), rows, "Limits in force")


def _applied(scans: Scans, packs: RulePacks) -> list[tuple[Limit, np.ndarray]]:
    """Each limit with the events that it covers, gravest first."""
    pack = rules.limits(packs)
    alert = Limit("the dose-check alert value", pack.source, "ctdivol_mgy", pack.alert_ctdivol_mgy, alert=True)
    return [(alert, np.ones(len(scans), bool)), *_site_ranges(scans, packs), *_notifications(scans, pack)]


def _notifications(scans: Scans, pack: rules.Limits) -> Iterator[tuple[Limit, np.ndarray]]:
    """Each event takes the first that fits it."""
    stream, distinct = pd.factorize(scans.stream)
    streams = scans.streams[["protocol", "part", "acquisition_type", "phantom_cm"]].to_numpy()[distinct].tolist()
    age = age_years(scans.events)
    unclaimed = np.ones(len(scans), bool)
    for rule in pack.notify:
        applies = unclaimed & np.array([rule.covers(*one) for one in streams], bool)[stream]
        if rule.under_years:
            applies &= age < rule.under_years
        unclaimed &= ~applies
        name = f"the dose-check notification value for {rule.name}"
        yield Limit(name, pack.source, "ctdivol_mgy", rule.ctdivol_mgy), applies


def _site_ranges(scans: Scans, packs: RulePacks) -> Iterator[tuple[Limit, np.ndarray]]:
    """A range for one scanner overrides the protocol's general one."""
    streams = scans.streams
    scanner = streams["scanner"].map(plain)
    unclaimed = streams["acquisition_type"] != "stationary"
    for rule in sorted(rules.site_rules(packs).range, key=lambda rule: not rule.scanner):
        protocol = plain(rule.protocol)
        fits = (streams["protocol_name"] == protocol) | streams["protocol_key"].str.startswith(f"{protocol}|")
        fits &= unclaimed
        if rule.scanner:
            fits &= scanner == plain(rule.scanner)
        unclaimed &= ~fits
        applies = fits.to_numpy()[scans.stream]
        for field, (end, word) in product(_MEASURES, {"max": "top", "min": "bottom"}.items()):
            if value := getattr(rule, f"{end}_{field}"):
                name = f"the {word} of this protocol's expected range"
                yield Limit(name, rule.source, field, value, upper=end == "max"), applies
