"""A finding or a case as one document, which `show` prints or saves."""

from collections.abc import Iterator

from sqlalchemy import Connection

from monitor.findings.figures import Document, Section, Table
from monitor.findings.finding import case_label, finding_label
from monitor.findings.wording import counted, day
from monitor.review.action_effects import action_effect
from monitor.review.browse import pack_table
from monitor.review.case_page import read_case
from monitor.review.finding_page import Dossier, moment, read_dossier, records_table
from monitor.review.reproduce import Replay, replay
from monitor.site import Site
from monitor.store import review_records

LISTED_RECORDS, DETAILED_RECORDS = 200, 3


def _case_sections(db: Connection, site: Site, case: int, replays: list[Replay]) -> Iterator[Section]:
    file, label = read_case(db, site, case), case_label(case)
    findings = ", ".join(finding_label(entry.id) for entry in file.findings) or "none"
    erased = "This record has been erased. " if file.erased else ""
    yield Section(f"Case {label}", f"{erased}Findings: {findings}.", (file.identifiers,))
    for one in file.evidence:
        replays.append(again := replay(db, site, one.version))
        title = f"{label}, {'as it stands' if one.version.latest else 'before a correction'}"
        yield Section(title, f"{one.heading}\n{again.sentence}", (again.differences, *one.tables, one.packs))


def _review_sections(db: Connection, site: Site, dossier: Dossier) -> Iterator[Section]:
    rows = tuple((moment(site, item.at), item.by, item.what, item.text) for item in dossier.history)
    yield Section("History", tables=(Table(("When", "Who", "What", "Text"), rows),))
    for action in dossier.actions:
        text = f"{action.text}\nOwner: {action.owner}. Due {day(action.due)}."
        if action.done:
            text += f" Done {day(action.done)}.\n{action_effect(db, site, dossier.entry, action.done).sentence}"
        yield Section("Action", text)


def _most_telling(db: Connection, cases: list[int]) -> list[int]:
    """The cases with a flag, those furthest from what was expected first."""
    weight = dict.fromkeys(cases, (False, 0.0))
    for version in review_records.versions(db, cases):
        for score in version.scores:
            weight[version.case] = max(weight[version.case], (bool(score.get("flags")), abs(score.get("z") or 0)))
    return sorted(cases, key=weight.__getitem__, reverse=True)[:DETAILED_RECORDS]


def finding_document(db: Connection, site: Site, finding_id: int, *, every: bool) -> tuple[Document, list[Replay]]:
    """With `every`, all of its records in full."""
    dossier, replays = read_dossier(db, finding_id), list[Replay]()
    entry, finding = dossier.entry, dossier.finding
    state = f"closed as {entry.disposition}" if entry.state == "closed" else entry.state
    facts = [f"{'urgent ' * entry.urgent}{entry.kind}", state, f"detected {day(site.local(entry.detected_at))}"]
    facts += [f"assigned to {entry.assignee}"] if entry.assignee else []
    if finding:
        sections = [Section("Finding", f"{entry.summary}\n{finding.advice}".strip(), finding.tables, finding.charts)]
    else:
        sections = [Section("Finding", f"{entry.summary}\nIts charts and tables have been erased.")]
    sections += _review_sections(db, site, dossier)
    listed = dossier.cases if every else dossier.cases[:LISTED_RECORDS]
    detailed = listed if every else _most_telling(db, listed)
    if listed:
        note = f"{len(listed):,} are listed, and {len(detailed)} follow in full. --all gives every one."
        title, table = counted(len(dossier.cases), "record"), records_table(db, site, listed)
        sections.append(Section(title, note if len(detailed) < len(dossier.cases) else "", (table,)))
    else:
        sections.append(Section("Rules in force", tables=(pack_table(db, site, dossier.raised_in_run, entry.records),)))
    for case in detailed:
        sections += _case_sections(db, site, case, replays)
    return Document(finding_label(finding_id), ", ".join(facts), tuple(sections)), replays


def case_document(db: Connection, site: Site, case: int) -> tuple[Document, list[Replay]]:
    replays: list[Replay] = []
    return Document(case_label(case), "", tuple(_case_sections(db, site, case, replays))), replays
