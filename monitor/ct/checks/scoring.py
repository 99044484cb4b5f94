"""Run every check, apply any adjustments, and lay the result out as a table of scores."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd

from monitor.ct.checks.adjustments import Adjustment, as_texts
from monitor.ct.checks.base import CtCheck, Evidence
from monitor.ct.model.models import LEAST_EVENTS, CtModel
from monitor.ct.model.regression import LIMIT_Z, Prediction
from monitor.ct.size import ssde_mgy
from monitor.ct.streams import text_codes
from monitor.findings.check import checks_in


@cache
def checks() -> tuple[CtCheck, ...]:
    return tuple(checks_in("monitor.ct.checks"))


def flagged_by(flags: pd.Series, chosen: Callable[[CtCheck], object]) -> np.ndarray:
    """Which rows of a column of stored flags failed any of the chosen checks."""
    names = {check.flag for check in checks() if chosen(check)}
    codes, texts = text_codes(flags)
    return np.array([not names.isdisjoint(text.split(";")) for text in texts])[codes]


@dataclass(frozen=True)
class Scored:
    evidence: Evidence
    flags: dict[str, np.ndarray]
    adjustments: tuple[Adjustment, ...] = ()

    def failing(self, chosen: Callable[[CtCheck], object]) -> np.ndarray:
        """The events that fail any of the chosen checks."""
        return np.any([self.flags[check.flag] for check in checks() if chosen(check)], axis=0)

    @cached_property
    def outlying(self) -> np.ndarray:
        return self.failing(lambda check: check.raises == "outlier")

    @cached_property
    def urgent(self) -> np.ndarray:
        return np.any([check.urgent(self.evidence, self.flags[check.flag]) for check in checks()], axis=0)

    @cached_property
    def levels(self) -> dict[int, Adjustment]:
        """By row: the last adjustment that judged its dose against another level."""
        return {one.row: one for one in self.adjustments if one.level}


def score(evidence: Evidence) -> Scored:
    return Scored(evidence, {check.flag: check.test(evidence) for check in checks()})


def adjust(scored: Scored, adjustments: Sequence[Adjustment]) -> Scored:
    """The flags and urgency after these further adjustments. What the model expects is left as it is."""
    if not adjustments:
        return scored
    evidence = scored.evidence
    flags = {flag: failed.copy() for flag, failed in scored.flags.items()}
    if usual := [one for one in adjustments if one.rule == "usual_setting"]:
        evidence = replace(evidence, departures=deepcopy(evidence.departures))
        for one in usual:
            evidence.departures[one.setting].rarity[one.row] = 1
        flags = {flag: failed & flags[flag] for flag, failed in score(evidence).flags.items()}
    if levels := [one for one in adjustments if one.level]:
        evidence = _with_levels(evidence, levels)
    for check in checks():
        flags[check.flag][[one.row for one in levels if one.rule in check.waived_by]] = False
        flags[check.flag][[one.row for one in levels if one.rule in check.raised_by]] = True
    return Scored(evidence, flags, (*scored.adjustments, *adjustments))


def _with_levels(evidence: Evidence, adjustments: list[Adjustment]) -> Evidence:
    latest = {one.row: (one.level, one.three_sigma_factor) for one in adjustments}
    rows = np.array(list(latest))
    level, room = np.log(list(latest.values())).T
    excess = np.log(evidence.scans.dose[rows]) - level
    own_events = evidence.dose.own_events[rows]
    reference = deepcopy(evidence.reference)
    reference.fill(rows, Prediction(level, level - room, level + room, excess, LIMIT_Z * excess / room, own_events))
    return replace(evidence, reference=reference)


def score_table(scored: Scored, model: CtModel) -> pd.DataFrame:
    evidence, scans = scored.evidence, scored.evidence.scans
    low, expected, high = np.exp(evidence.dose.band(evidence.least_excess))
    by_dlp = scans.in_streams("measure", "DLP")
    adjustments = pd.Series(as_texts(scored.adjustments), dtype="str").reindex(range(len(scans)), fill_value="")
    columns = {
        "case": scans.case,
        "status": pd.array(["rules_only", "modelled"], "str").take(evidence.dose.judged.astype(int)),
        "reason": _reasons(scored, model),
        "expected_mgy": np.where(by_dlp, np.nan, expected),
        "low_mgy": np.where(by_dlp, np.nan, low),
        "high_mgy": np.where(by_dlp, np.nan, high),
        "z": evidence.dose.z,
        "leverage": evidence.leverage,
        "flags": _joined(scored.flags),
        "ssde_mgy": ssde_mgy(scans),
        "expected_dlp_mgycm": np.where(by_dlp, expected, expected * np.exp(evidence.length.expected) / 10),
        "low_dlp_mgycm": np.where(by_dlp, low, np.nan),
        "high_dlp_mgycm": np.where(by_dlp, high, np.nan),
        "adjustments": adjustments.array,
    }
    return pd.DataFrame(columns, copy=False)


def _reasons(scored: Scored, model: CtModel) -> pd.api.extensions.ExtensionArray:
    """For each event, the first that holds."""
    scans, dose = scored.evidence.scans, scored.evidence.dose

    def adjusted(*rules: str) -> np.ndarray:
        return np.isin(np.arange(len(scans)), [one.row for one in scored.adjustments if one.rule in rules])

    by_chart = adjusted("pinned_baseline", "drift", "approved_level")
    no_model = ~scans.in_streams("population", *model.dose)
    only_dlp = scans.in_streams("measure", "DLP") & bool(model.dose)
    reasons = {
        f"fewer than {LEAST_EVENTS} events in this child's age band": no_model & ~scans.in_streams("band", "adult"),
        f"fewer than {LEAST_EVENTS} events with only a DLP": no_model & only_dlp,
        f"fewer than {LEAST_EVENTS} events to learn from": no_model,
        "too few comparable scans of this type and phantom": ~dose.judged,
        "judged against its control chart's level, after a drift": by_chart,
        "new on this scanner: judged against the level of the protocol's own exams": adjusted("new_stream"),
        "new or rare on this scanner: borrows from similar protocols and scanners": dose.borrowed,
    }
    return pd.array([*reasons, ""], "str").take(np.select(list(reasons.values()), range(len(reasons)), len(reasons)))


def _joined(flags: dict[str, np.ndarray]) -> pd.api.extensions.ExtensionArray:
    """Each distinct set of flags is put into words once."""
    which, distinct = pd.factorize(np.asarray(sum(failed << bit for bit, failed in enumerate(flags.values()))))
    texts = [";".join(flag for bit, flag in enumerate(flags) if bits >> bit & 1) for bits in distinct]
    return pd.array(texts, "str").take(which)
