"""How a finding's row in the queue follows from its chained versions and reviews.

Runs and reviews change the queue through these functions, and `verify` replays the same ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Row

from monitor.findings.finding import Finding
from monitor.findings.redact import ERASED
from monitor.store.packing import unpack

UNREVIEWED = {"disposition": "", "assignee": None}


def stored_cause(records: str, cause: str) -> str:
    return f"{records} {cause}"


def _stated_by(finding: Finding) -> dict[str, Any]:
    values = {name: getattr(finding, name) for name in ("records", "kind", "scanner", "protocol", "summary", "onset")}
    return values | {
        "cause": stored_cause(finding.records, finding.cause),
        "dose_ratio": None if finding.dose_ratio is None else float(finding.dose_ratio),
        "severity": float(finding.severity),
        "urgent": bool(finding.urgent),
    }


def after_version(version_id: int, change: str, at: datetime, finding: Finding | None) -> dict[str, Any]:
    """The columns that a run's change sets. `finding` is None when it only closes, or has been erased."""
    if change in ("superseded", "ended"):
        return {"state": change}
    values = _stated_by(finding) if finding else {**ERASED, "onset": at}
    values["version_id"] = version_id
    if change != "updated":
        values["state"] = "open"
    if change == "opened":
        values["opened_at"] = at
        values["detected_at"] = finding.detected_at if finding else at
    return values


def after_review(review: Mapping[Any, Any]) -> dict[str, Any]:
    match review["step"]:
        case "closed":
            return {"state": "closed", "disposition": review["disposition"]}
        case "reopened":
            return {"state": "open", "disposition": ""}
        case "assigned":
            return {"assignee": review["assignee"] or None}
    return {}


@dataclass
class QueueRow:
    """A row of the queue, rebuilt from its history. It has no cause while its latest version is an erased one."""

    values: dict[str, Any] = field(default_factory=UNREVIEWED.copy)
    cases: set[int] = field(default_factory=set)

    def take_version(self, version: Row[Any]) -> None:
        finding = unpack(version.body, Finding) if version.body else None
        changes = after_version(version.id, version.change, version.at, finding)
        if finding:
            self.cases.update(finding.cases)
        elif "version_id" in changes:
            self.values.pop("cause", None)
        self.values |= changes

    def take_review(self, review: Row[Any]) -> None:
        self.values |= after_review(review._mapping)
