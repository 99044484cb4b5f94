"""Each finding of an inspection pack: what was found, under which rules, who reviewed it and what was done."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from monitor.archive.export_tables import Tables
from monitor.findings.figures import Cell, Table
from monitor.findings.finding import case_label
from monitor.findings.queue import Entry, priority
from monitor.findings.review import RUN_CHANGES, Review, actions_of
from monitor.findings.wording import counted, day
from monitor.kinds import kind_named
from monitor.reporting.inspection import FindingFile, RuleVersion
from monitor.review.finding_page import action_effect
from monitor.rulepacks import RulePacks
from monitor.store import cases, findings, queue
from monitor.store.rules import bears_on

CHARTED_FINDINGS = 40  # the others' charts are in the daily reports
LISTED_RECORDS = 12


def _records(tables: Tables, entry: Entry) -> Table:
    case_ids = findings.case_ids(tables.db, entry.id)
    shown = case_ids[:LISTED_RECORDS]
    caption = counted(len(case_ids), "record")
    if shown != case_ids:
        caption += " (finding_records.csv lists them all)"
    if not tables.disclosure.identifiers:
        return Table((), (), f"{caption}: {', '.join(map(case_label, shown))}" if shown else "")
    kind = kind_named(entry.records)
    known = cases.identifiers(tables.db, shown)
    names = ("patient_id", "patient_name", kind.id_field)
    rows = tuple((case_label(case), *(known[case].get(name) for name in names)) for case in shown)
    return Table(("Case", "Patient ID", "Name", kind.identifiers[kind.id_field]), rows, caption if shown else "")


def _history(tables: Tables, packs: RulePacks, entry: Entry, steps: Sequence[Review]) -> Table:
    changes = (version for version in queue.versions(tables.db, entry.id) if version.change != "updated")
    events = [(version.at, "dosewarden", f"{RUN_CHANGES[version.change]}.") for version in changes]
    for review in steps:
        comment = f" Comment: {review.comment}" if review.comment else ""
        events.append((review.at, review.by, f"{review.what.removesuffix('.')}.{comment}"))
    events.sort(key=lambda event: event[0])
    rows: list[tuple[Cell, ...]] = [(day(tables.site.local(at)), by, what) for at, by, what in events]
    for action in actions_of(steps):
        if action.done:
            effect = action_effect(tables.db, tables.site, entry, action.done, packs)
            rows.append((None, "dosewarden", f"Effect of the action of {day(action.done)}. {effect.sentence}"))
    return Table(("Date", "By", "What"), tuple(rows), "History")


def finding_files(tables: Tables, rules: Sequence[RuleVersion]) -> Iterator[FindingFile]:
    local = tables.site.local
    packs = tables.site.packs()
    steps = defaultdict(list)
    for review in tables.reviews:
        steps[review.finding_id].append(review)
    gravest = sorted(tables.entries, key=lambda entry: (entry.disposition != "incident", *priority(entry)))
    charted = {entry.id for entry in gravest[:CHARTED_FINDINGS]}
    for entry in tables.entries:
        finding = queue.load(tables.db, entry.id)
        at = entry.opened_at
        closers = [step.by for step in steps[entry.id] if step.step == "closed"]
        in_force = (rule for rule in rules if rule.since <= at and (rule.until is None or at < rule.until))
        yield FindingFile(
            entry=replace(entry, detected_at=local(entry.detected_at), opened_at=local(at), news=""),
            reviewer=closers[-1] if closers and entry.disposition else "",
            rules=[rule for rule in in_force if bears_on(rule.name, entry.records)],
            records=_records(tables, entry),
            figures=finding.tables if finding else (),
            charts=finding.charts[:1] if finding and entry.id in charted else (),
            history=_history(tables, packs, entry, steps[entry.id]),
        )
