"""Everything about one finding, for `show` and for its page on the site. This is where identifiers appear."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from monitor.findings.figures import Cell, Table
from monitor.findings.finding import Finding, case_label
from monitor.findings.queue import MOVES_BASELINE, NOT_FOR_TRAINING
from monitor.findings.review import Action, Review
from monitor.findings.wording import day, figure
from monitor.site import Site
from monitor.store import cases, findings, review_queue, review_records, reviews
from monitor.store.review_queue import Listed
from monitor.store.review_records import Version

IDENTIFIER_TITLES = {
    "patient_name": "Patient",
    "patient_id": "Patient ID",
    "accession": "Accession",
    "plan_id": "Plan",
    "course_id": "Course",
    "exam_id": "Exam",
    "event_id": "Event",
    "path": "Files",
}
RUN_CHANGES = {
    "opened": "Raised",
    "updated": "Updated",
    "reopened": "Reopened, because it came back or got worse",
    "superseded": "Superseded, because its records were corrected",
    "ended": "Ended, because its cause has gone",
}


@dataclass(frozen=True)
class Happening:
    at: datetime
    by: str
    what: str
    text: str = ""


@dataclass(frozen=True)
class Dossier:
    entry: Listed
    finding: Finding | None  # None after an erasure
    cases: list[int]
    history: list[Happening]
    actions: list[Action]
    raised_in_run: int

    @property
    def open_action(self) -> Action | None:
        return next((action for action in self.actions if action.done is None), None)

    def consequence(self, disposition: str) -> str:
        if disposition in NOT_FOR_TRAINING and self.cases:
            return f"takes {'the record' if len(self.cases) == 1 else 'these records'} out of training"
        return "moves the baseline" if disposition in MOVES_BASELINE and self.entry.kind in ("drift", "peer") else ""


def moment(site: Site, at: datetime | None) -> str:
    return f"{day(site.local(at))} {site.local(at):%H:%M}" if at else ""


def _what(review: Review) -> str:
    return {
        "closed": f"Closed as {review.disposition}" + (f". Cause: {review.cause}" if review.cause else ""),
        "assigned": f"Assigned to {review.assignee or 'nobody'}",
        "action-set": f"Action for {review.action_owner}, due {day(review.action_due)}: {review.action}",
        "action-done": f"Action done on {day(review.action_done)}",
        "action-dropped": "Action dropped",
    }.get(review.step, review.step.capitalize())


def _history(db: Connection, changes: Sequence[Any], steps: Sequence[Review]) -> list[Happening]:
    """Of a run of daily updates only the last is told: the one that a reviewer then saw."""
    merged = sorted([*changes, *steps], key=lambda item: item.at)
    history = []
    for item, following in zip(merged, [*merged[1:], None], strict=True):
        if isinstance(item, Review):
            history.append(Happening(item.at, item.by, _what(item), item.comment))
        elif not item.change == "updated" == getattr(following, "change", ""):
            then = review_queue.as_it_was(db, item.id)
            history.append(Happening(item.at, "dosewarden", RUN_CHANGES[item.change], then.summary if then else ""))
    return history


def read_dossier(db: Connection, finding_id: int) -> Dossier:
    entry, changes = review_queue.get(db, finding_id), review_queue.versions(db, finding_id)
    return Dossier(
        entry=entry,
        finding=findings.load(db, finding_id),
        cases=findings.case_ids(db, finding_id),
        history=_history(db, changes, reviews.of_finding(db, finding_id)),
        actions=review_queue.actions_on(db, finding_id),
        raised_in_run=changes[0].run_id,
    )


def table_of(rows: Sequence[dict[str, Cell]], caption: str = "") -> Table:
    """Without the columns that are blank throughout."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = tuple(name for name in names if any(row.get(name) not in (None, "") for row in rows))
    return Table(columns, tuple(tuple(row.get(name) for name in columns) for row in rows), caption)


def _doses(version: Version) -> dict[str, Cell]:
    inputs, score = version.inputs, version.scores[0]
    unit = "mgy" if "ctdivol_mgy" in inputs else "dlp_mgycm"
    low, high = score[f"low_{unit}"], score[f"high_{unit}"]
    return {
        "Weight, kg": inputs.get("weight_kg"),
        "Diameter, cm": inputs.get("diameter_cm"),
        "DLP, mGy·cm": inputs.get("dlp_mgycm"),
        "CTDIvol, mGy": inputs.get("ctdivol_mgy"),
        "Expected": score[f"expected_{unit}"],
        "Range": f"{figure(low)}–{figure(high)}" if high else "",
        "z": score["z"],
    }


def records_table(db: Connection, site: Site, case_ids: Sequence[int]) -> Table:
    """A row for each version of each record. The first column is the case number."""
    known, found = cases.identifiers(db, case_ids), review_records.versions(db, case_ids)
    rows: list[dict[str, Cell]] = []
    for version in found:
        names = known.get(version.case, {})
        # The long UIDs are left to the record's own page, unless nothing else identifies it.
        short = {"patient_name", "patient_id", "accession", "plan_id", "course_id"} & set(names) or set(names)
        flags = {flag for score in version.scores for flag in (score.get("flags") or "").split(";") if flag}
        rows.append(
            {"Case": case_label(version.case)}
            | {title: str(names[name]) if name in short else "" for name, title in IDENTIFIER_TITLES.items()}
            | {"Time": moment(site, version.at)}
            | (_doses(version) if version.records == "ct" else {})
            | {"Flags": ", ".join(sorted(flags)), "Note": "" if version.latest else "corrected since"}
        )
    erased = sorted(set(case_ids) - {version.case for version in found})
    rows += [{"Case": case_label(case), "Note": "erased"} for case in erased]
    return table_of(rows)
