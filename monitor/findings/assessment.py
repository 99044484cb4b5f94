"""What the models and checks of one kind of record made of a run's new records."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from monitor.findings.figures import Section
from monitor.findings.finding import Finding


@dataclass(frozen=True)
class Assessment:
    """`scores` has at least `case`, `status`, `reason` and `flags`, and at least one row for each new record."""

    scores: pd.DataFrame
    findings: tuple[Finding, ...] = ()
    sections: tuple[Section, ...] = ()  # for the full report: high leverage, models, coverage, benchmarks
    notes: tuple[str, ...] = ()  # one-line facts for the email, such as how many more plans a site needs
    recovered: tuple[str, ...] = ()  # causes of standing findings that have ended, such as a scanner back in use
    counts: dict[str, int] = field(default_factory=dict)  # new records by phrase; they add up across assessments


def count_lines(counts: Mapping[str, int]) -> list[str]:
    return [f"{phrase}: {count:,}." for phrase, count in counts.items() if count]


def flags_in(joined: str | None) -> list[str]:
    """A score keeps its flags joined by semicolons."""
    return [flag for flag in (joined or "").split(";") if flag]
