"""A finding or a case as one document, which `show` prints or saves."""

from collections.abc import Iterator

from sqlalchemy import Connection

from monitor.findings.figures import Document, Section, Table
from monitor.findings.finding import case_label, finding_label
from monitor.findings.wording import counted, day
from monitor.review.browse import pack_table
from monitor.review.case_page import moment, read_case, records_table, versions_of
from monitor.review.finding_page import FindingPage, action_effect, read_finding
from monitor.review.reproduce import Reproduction, reproduce
from monitor.site import Site

LISTED_RECORDS = 200
DETAILED_RECORDS = 3  # each is scored again, which takes a moment


def _case_sections(db: Connection, site: Site, case: int, reproductions: list[Reproduction]) -> Iterator[Section]:
    file = read_case(db, site, case)
    label = case_label(case)
    findings = ", ".join(finding_label(entry.id) for entry in file.findings) or "none"
    erased = "This record has been erased. " if file.erased else ""
    yield Section(f"Case {label}", f"{erased}Findings: {findings}.", (file.identifiers,))
    for one in file.evidence:
        again = reproduce(db, one.version)
        reproductions.append(again)
        title = f"{label}, {'as it stands' if one.version.latest else 'before a correction'}"
        yield Section(title, f"{one.heading}\n{again.sentence}", (again.differences, *one.tables, one.packs))


def _review_sections(db: Connection, site: Site, page: FindingPage) -> Iterator[Section]:
    rows = tuple((moment(site, item.at), item.by, item.what, item.text) for item in page.history)
    yield Section("History", tables=(Table(("When", "Who", "What", "Text"), rows),))
    for action in page.actions:
        text = f"{action.text}\nOwner: {action.owner}. Due {day(action.due)}."
        if action.done:
            text += f" Done {day(action.done)}.\n{action_effect(db, site, page.entry, action.done).sentence}"
        yield Section("Action", text)


def _most_telling(db: Connection, cases: list[int]) -> list[int]:
    """The cases with a flag, those furthest from what was expected first."""
    weight = dict.fromkeys(cases, (False, 0.0))
    for version in versions_of(db, cases):
        for score in version.scores:
            weight[version.case] = max(weight[version.case], (bool(score.get("flags")), abs(score.get("z") or 0)))
    return sorted(cases, key=weight.__getitem__, reverse=True)[:DETAILED_RECORDS]


def finding_document(
    db: Connection, site: Site, finding_id: int, *, every: bool
) -> tuple[Document, list[Reproduction]]:
    """With `every`, all of its records in full."""
    page = read_finding(db, finding_id)
    reproductions: list[Reproduction] = []
    entry, finding = page.entry, page.finding
    kind = f"urgent {entry.kind}" if entry.urgent else entry.kind
    facts = [kind, entry.outcome, f"detected {day(site.local(entry.detected_at))}"]
    facts += [f"assigned to {entry.assignee}"] if entry.assignee else []
    if finding:
        sections = [Section("Finding", f"{entry.summary}\n{finding.advice}".strip(), finding.tables, finding.charts)]
    else:
        sections = [Section("Finding", f"{entry.summary}\nIts charts and tables have been erased.")]
    sections += _review_sections(db, site, page)
    listed = page.cases if every else page.cases[:LISTED_RECORDS]
    detailed = listed if every else _most_telling(db, listed)
    if listed:
        note = f"{len(listed):,} are listed, and {len(detailed)} follow in full. --all gives every one."
        text = note if len(detailed) < len(page.cases) else ""
        sections.append(Section(counted(len(page.cases), "record"), text, (records_table(db, site, listed),)))
    else:
        sections.append(Section("Rules in force", tables=(pack_table(db, site, page.raised_in_run, entry.records),)))
    for case in detailed:
        sections += _case_sections(db, site, case, reproductions)
    return Document(finding_label(finding_id), ", ".join(facts), tuple(sections)), reproductions


def case_document(db: Connection, site: Site, case: int) -> tuple[Document, list[Reproduction]]:
    reproductions: list[Reproduction] = []
    return Document(case_label(case), "", tuple(_case_sections(db, site, case, reproductions))), reproductions
