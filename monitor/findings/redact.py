"""Taking patients out of findings, and telling whether what a reviewer typed names one."""

import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace
from datetime import tzinfo
from itertools import compress
from typing import Any

from monitor.findings.figures import Series
from monitor.findings.finding import ABOUT_PATIENTS, Finding
from monitor.findings.periods import midnight

SHORTEST_ID, SHORTEST_NAME = 4, 3  # shorter ones are doses, units and initials too
MOST_WORDS = 24  # in a UID or a path
ERASED_SUMMARY = "Its figures were erased with a patient's data."
ERASED: dict[str, Any] = {"summary": ERASED_SUMMARY, "dose_ratio": None, "severity": 1.0}


def without_cases(finding: Finding, erased: Set[int], zone: tzinfo) -> Finding | None:
    """The same object when it shows none of them, and None when it was about nothing else."""
    kept = tuple(case for case in finding.cases if case not in erased)
    if kept == finding.cases:
        return _without_points(finding, erased)
    if finding.kind in ABOUT_PATIENTS:
        if not kept:
            return None
        finding = replace(finding, tables=(), **ERASED)
    onset = midnight(finding.onset.astimezone(zone).date(), zone)
    detected_at = midnight(finding.detected_at.astimezone(zone).date(), zone)
    return replace(finding, cases=kept, charts=(), onset=onset, detected_at=detected_at)


def _without_points(finding: Finding, erased: Set[int]) -> Finding:
    def thinned(series: Series) -> Series:
        if not series.cases:
            return series
        kept = [case not in erased for case in series.cases]
        x, y, cases = (list(compress(values, kept)) for values in (series.x, series.y, series.cases))
        return replace(series, x=x, y=y, cases=[int(case) for case in cases])

    if all(erased.isdisjoint(series.cases or ()) for chart in finding.charts for series in chart.series):
        return finding
    charts = tuple(replace(chart, series=tuple(map(thinned, chart.series))) for chart in finding.charts)
    return replace(finding, charts=charts)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _run_together(text: str) -> str:
    return "".join(_words(text)).lstrip("0")


@dataclass(frozen=True)
class Mentions:
    """Case, spacing and leading zeros are ignored, so "rx 12 345" and "12345" name patient RX-12345."""

    whole: frozenset[str]
    name_parts: frozenset[str]

    @classmethod
    def of(cls, identifiers: Iterable[Mapping[str, str]]) -> "Mentions":
        whole, parts = set[str](), set[str]()
        for case in identifiers:
            name = _words(case.get("patient_name", ""))
            parts.update(word for word in name if len(word) >= SHORTEST_NAME)
            numbers = re.findall(r"\d{5,}", " ".join(case.get(name, "") for name in ("patient_id", "accession")))
            spellings = [*case.values(), *numbers, "".join(name[:2]), "".join(name[1::-1])]
            whole.update(text for text in map(_run_together, map(str, spellings)) if len(text) >= SHORTEST_ID)
        return cls(frozenset(whole), frozenset(parts))

    def found_in(self, text: str, *, partly: bool) -> bool:
        """`partly` also counts a surname or a given name alone."""
        words = _words(text)
        phrases = (
            "".join(words[start:end]).lstrip("0")
            for start in range(len(words))
            for end in range(start + 1, min(start + MOST_WORDS, len(words)) + 1)
        )
        return (partly and not self.name_parts.isdisjoint(words)) or not self.whole.isdisjoint(phrases)
