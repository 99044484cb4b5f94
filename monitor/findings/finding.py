"""One thing for a person to review, whatever kind of record raised it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from monitor.findings.figures import Chart, Table

Records = Literal["ct", "plans", "anatomy"]
Kind = Literal["outlier", "limit", "drift", "peer", "silent", "anatomy"]
Status = Literal["modelled", "rules_only", "excluded", "rejected"]


@dataclass(frozen=True)
class Finding:
    """Its text and figures are mailed, so they hold case numbers and dates, never identifiers or exact times."""

    cause: str  # the same whenever this cause is seen, which is what keeps it one finding across runs
    records: Records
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
