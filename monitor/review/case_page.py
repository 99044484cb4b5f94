"""Records as `show` and the site give them: identifiers, and each version's inputs, score, limits, model and rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from monitor.findings.figures import Cell, Table, field_table, table_of
from monitor.findings.finding import case_label, flags_in
from monitor.findings.wording import day
from monitor.kinds import kind_named
from monitor.review.browse import model_table, pack_table
from monitor.review.reproduce import rules_of_run
from monitor.site import Site
from monitor.store import cases, models, queue, runs
from monitor.store.cases import Version
from monitor.store.queue import Listed

PATIENT = {"patient_name": "Patient", "patient_id": "Patient ID"}


@dataclass(frozen=True)
class Evidence:
    version: Version
    heading: str
    tables: tuple[Table, ...]
    packs: Table


@dataclass(frozen=True)
class CaseFile:
    case: int
    erased: bool
    identifiers: Table
    findings: list[Listed]
    evidence: list[Evidence]  # newest first


def moment(site: Site, at: datetime | None) -> str:
    return f"{day(site.local(at))} {site.local(at):%H:%M}" if at else ""


def versions_of(db: Connection, case_ids: Sequence[int]) -> list[Version]:
    """By case, oldest first. An erased case has none."""
    by_kind = cases.by_kind(db, case_ids)
    found = (version for records, own in by_kind.items() for version in kind_named(records).versions(db, own))
    return sorted(found, key=lambda version: (version.case, version.id))


def read_case(db: Connection, site: Site, case: int) -> CaseFile:
    erased = cases.is_erased(db, case)
    versions = versions_of(db, [case])
    identifiers: dict[str, Cell] = {}
    if versions:
        names = cases.identifiers(db, [case])[case]
        titles = {**PATIENT, **kind_named(versions[-1].records).identifiers}
        identifiers = {title: str(names.get(name, "")) for name, title in titles.items()}
        identifiers["Time"] = moment(site, versions[-1].at)
    evidence = [_evidence(db, site, version) for version in reversed(versions)]
    return CaseFile(case, erased, field_table(identifiers, "Identifiers"), queue.with_case(db, case), evidence)


def _evidence(db: Connection, site: Site, version: Version) -> Evidence:
    kind = kind_named(version.records)
    run = runs.get(db, version.run_id)
    status = version.status.replace("_", " ") + (f" ({version.reason})" if version.reason else "")
    origin = f'From source "{version.source}", scored on {moment(site, run.started_at)} by release {run.version}'
    heading = " ".join([f"{origin}: {status}.", *kind.notes(version)])
    fitted = models.get(db, version.model_id)
    tables = [*kind.tables(db, version, rules_of_run(db, kind, version.run_id))]
    tables.append(model_table(site, [fitted] if fitted else [], "Model in force"))
    packs = pack_table(db, site, version.run_id, version.records, "Rules in force")
    return Evidence(version, heading, tuple(table for table in tables if table.rows), packs)


def records_table(db: Connection, site: Site, case_ids: Sequence[int]) -> Table:
    """A row for each version of each record. The first column is the case number."""
    known = cases.identifiers(db, case_ids)
    versions = versions_of(db, case_ids)
    rows: list[dict[str, Cell]] = []
    for version in versions:
        kind = kind_named(version.records)
        names = known[version.case]
        # The long UIDs are left to the record's own page, unless nothing else identifies it.
        shown = {*PATIENT, kind.id_field} & set(names) or set(names)
        titles = {**PATIENT, **kind.identifiers}
        flags = {flag for score in version.scores for flag in flags_in(score.get("flags"))}
        rows.append(
            {"Case": case_label(version.case)}
            | {title: str(names[name]) if name in shown else "" for name, title in titles.items()}
            | {"Time": moment(site, version.at)}
            | kind.key_figures(version)
            | {"Flags": ", ".join(sorted(flags)), "Note": "" if version.latest else "corrected since"}
        )
    erased = sorted(set(case_ids) - {version.case for version in versions})
    rows += [{"Case": case_label(case), "Note": "erased"} for case in erased]
    return table_of(rows)
