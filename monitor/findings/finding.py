"""One thing for a person to review, whatever kind of record raised it."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from monitor.findings.figures import Chart, Table

Kind = Literal["outlier", "limit", "drift", "peer", "silent", "anatomy"]
ABOUT_SINGLE_RECORDS = ("outlier", "limit")  # the other kinds stand, and go on affecting patients
ABOUT_PATIENTS = (*ABOUT_SINGLE_RECORDS, "anatomy")  # the other kinds state a stream's averages
ABOUT_LEVELS = ("drift", "peer")  # a review can accept these as the new baseline

Status = Literal["modelled", "rules_only", "excluded", "rejected"]
JUDGED = ("modelled", "rules_only")


@dataclass(frozen=True)
class Finding:
    """Its text and figures are mailed, so they hold case numbers and dates, never identifiers or exact times."""

    cause: str  # the same whenever this cause is seen, which is what keeps it one finding across runs
    records: str
    kind: Kind
    summary: str  # one or two plain sentences, with observed and expected values and their units
    onset: datetime
    detected_at: datetime
    severity: float  # 1 at the threshold that raised it; ranks findings, and tells when one has got worse
    cases: tuple[int, ...] = ()  # the records behind it; those of later sightings are added to the earlier ones
    scanner: str = ""  # or the treatment machine
    protocol: str = ""  # or the plan's stream
    subject: str = ""  # the organ in question, where there is one
    dose_ratio: float | None = None
    urgent: bool = False
    advice: str = ""  # what to check
    tables: tuple[Table, ...] = ()
    charts: tuple[Chart, ...] = ()  # the first one goes in the email


def case_label(case: int) -> str:
    return f"C-{case:06d}"


def finding_label(finding_id: int) -> str:
    return f"F-{finding_id:04d}"


def read_label(text: str) -> tuple[str, int] | None:
    """The letter, if any, and the number of "F-0142", "c12" or "142"."""
    parts = re.fullmatch(r"\s*([FC]?)[-‐‑– ]?0*([0-9]{1,9})[\s,.]*", text, re.IGNORECASE)
    return (parts[1].upper(), int(parts[2])) if parts else None
