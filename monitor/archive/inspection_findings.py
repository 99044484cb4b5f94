"""Each finding of an inspection pack: what was found, under which rules, who reviewed it and what was done."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from sqlalchemy import select

from monitor.archive.export_tables import Tables
from monitor.findings.figures import Cell, Table
from monitor.findings.finding import case_label
from monitor.findings.queue import Entry
from monitor.findings.review import MEANINGS, Review, actions_of
from monitor.findings.wording import counted, day
from monitor.reporting.inspection import FindingFile, RuleVersion
from monitor.review.action_effects import action_effect
from monitor.rulepacks import RulePacks
from monitor.store import cases, findings, schema

CHARTED_FINDINGS = 40  # the others' charts are in the daily reports
LISTED_RECORDS = 12
CHANGES = {
    "opened": "Raised.",
    "reopened": "Raised again.",
    "superseded": "Closed, because its record was corrected.",
    "ended": "Ended, because its cause had gone.",
}


def _said(review: Review) -> str:
    step = {
        "closed": f"Closed as {review.disposition} ({MEANINGS.get(review.disposition, '').lower()})."
        + f" Cause: {review.cause}." * bool(review.cause),
        "reopened": "Reopened.",
        "assigned": f"Assigned to {review.assignee or 'nobody'}.",
        "action-set": f"Action for {review.action_owner}, due {day(review.action_due)}: {review.action}",
        "action-done": f"Action done on {day(review.action_done)}.",
        "action-dropped": "Action dropped.",
    }.get(review.step, "")
    return " ".join(filter(None, (step, review.comment and f"Comment: {review.comment}")))


def _records(tables: Tables, entry: Entry) -> Table:
    case_ids = findings.case_ids(tables.db, entry.id)
    shown = case_ids[:LISTED_RECORDS]
    caption = counted(len(case_ids), "record") + " (finding_records.csv lists them all)" * (shown != case_ids)
    if not tables.disclosure.identifiers:
        return Table((), (), f"{caption}: {', '.join(map(case_label, shown))}" if shown else "")
    known = cases.identifiers(tables.db, shown)
    names = (
        "patient_id",
        "patient_name",
        "accession" if entry.records == "ct" else "plan_id" if entry.records == "plans" else "course_id",
    )
    rows = tuple((case_label(case), *(known.get(case, {}).get(name) for name in names)) for case in shown)
    return Table(
        ("Case", "Patient ID", "Name", names[2].replace("_id", "").capitalize()), rows, caption if shown else ""
    )


def _history(tables: Tables, packs: RulePacks, entry: Entry, steps: Sequence[Review]) -> Table:
    own, local = schema.finding_versions.c, tables.site.local
    changes = tables.db.execute(
        select(own.at, own.change).where(own.finding_id == entry.id, own.change.in_(CHANGES)).order_by(own.id)
    )
    events: list[tuple[datetime, str, str]] = [(at, "dosewarden", CHANGES[change]) for at, change in changes]
    events += [(review.at, review.by, _said(review)) for review in steps]
    rows: list[tuple[Cell, ...]] = [
        (day(local(at)), by, what) for at, by, what in sorted(events, key=lambda event: event[0])
    ]
    for action in actions_of(steps):
        if action.done:
            effect = action_effect(tables.db, tables.site, entry, action.done, packs)
            rows.append((None, "dosewarden", f"Effect of the action of {day(action.done)}. {effect.sentence}"))
    return Table(("Date", "By", "What"), tuple(rows), "History")


def finding_files(tables: Tables, rules: Sequence[RuleVersion]) -> Iterator[FindingFile]:
    steps, local, packs = defaultdict(list), tables.site.local, tables.site.packs()
    for review in tables.reviews:
        steps[review.finding_id].append(review)
    gravest = sorted(
        tables.entries,
        key=lambda e: (e.disposition != "incident", not e.urgent, e.kind in ("outlier", "limit"), -e.severity),
    )
    charted = {entry.id for entry in gravest[:CHARTED_FINDINGS]}
    for entry in tables.entries:
        finding, at = findings.load(tables.db, entry.id), entry.opened_at
        in_force = (rule for rule in rules if rule.since <= at and (rule.until is None or at < rule.until))
        yield FindingFile(
            entry=replace(entry, detected_at=local(entry.detected_at), opened_at=local(at), news=""),
            reviewer=next(
                (step.by for step in reversed(steps[entry.id]) if step.step == "closed" and entry.disposition), ""
            ),
            rules=[rule for rule in in_force if rule.name == "settings" or rule.name.startswith(f"{entry.records}/")],
            records=_records(tables, entry),
            figures=finding.tables if finding else (),
            charts=finding.charts[:1] if finding and entry.id in charted else (),
            history=_history(tables, packs, entry, steps[entry.id]),
        )
