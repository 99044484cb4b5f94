"""One record in full: its identifiers, and for each version its inputs, score, limits, model and rules."""

from dataclasses import dataclass

from sqlalchemy import Connection

from monitor.findings.figures import Cell, Table
from monitor.findings.finding import case_label
from monitor.plans.records import PlanRecord
from monitor.review.browse import model_table, pack_table
from monitor.review.finding_page import IDENTIFIER_TITLES, moment, table_of
from monitor.review.reproduce import ct_limits
from monitor.site import Site
from monitor.store import cases, documents, review_queue, review_records, schema
from monitor.store.review_queue import Listed, NotFound
from monitor.store.review_records import Version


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


def _pairs(values: dict[str, Cell], caption: str) -> Table:
    """Inputs are given with all their digits, since a score is checked against them."""
    rows = tuple((name, f"{value:.6g}" if isinstance(value, float) else value) for name, value in values.items())
    return Table(("Field", "Value"), tuple(row for row in rows if row[1] not in (None, "")), caption)


def _plan_inputs(record: PlanRecord) -> tuple[Table, ...]:
    facts: dict[str, Cell] = {
        name: getattr(record, name)
        for name in ("site", "technique", "machine", "course", "prescription_gy", "prescription_source", "fractions")
    }
    facts |= {f"{target.name} dose_gy": target.dose_gy for target in record.targets}
    facts |= {**record.complexity, "notes": " ".join(record.notes), "unmatched names": ", ".join(record.unmatched)}
    dvhs = tuple((name, dvh.volume_cc, dvh.mean_gy, dvh.max_gy) for name, dvh in record.dvhs.items())
    return _pairs(facts, "Inputs"), Table(("Structure", "Volume, cc", "Mean, Gy", "Max, Gy"), dvhs, "Structures")


def _tables(db: Connection, site: Site, version: Version) -> tuple[Table, ...]:
    if version.records == "ct":
        return _pairs(version.inputs, "Inputs"), _pairs(version.scores[0], "Score"), ct_limits(db, version)
    scores = table_of(version.scores, "Scores")
    if version.records == "plans" and version.scores:
        return *_plan_inputs(documents.load_extract(db, version.id, PlanRecord)), scores
    return (scores,)


def _evidence(db: Connection, site: Site, version: Version) -> Evidence:
    run = review_records.run(db, version.run_id)
    status = version.status.replace("_", " ") + (f" ({version.reason})" if version.reason else "")
    heading = (
        f'From source "{version.source}", scored on {moment(site, run.started_at)} by release {run.version}: {status}.'
    )
    model = model_table(site, review_records.model_rows(db, schema.models.c.id == version.model_id), "Model in force")
    packs = pack_table(db, site, version.run_id, version.records, "Rules in force")
    return Evidence(
        version, heading, tuple(table for table in (*_tables(db, site, version), model) if table.rows), packs
    )


def read_case(db: Connection, site: Site, case: int) -> CaseFile:
    if (erased := review_records.is_erased(db, case)) is None:
        raise NotFound(f"There is no case {case_label(case)}.")
    names, versions = cases.identifiers(db, [case]).get(case, {}), review_records.versions(db, [case])
    identifiers: dict[str, Cell] = {title: str(names.get(name, "")) for name, title in IDENTIFIER_TITLES.items()}
    identifiers["Time"] = moment(site, versions[-1].at) if versions else ""
    evidence = [_evidence(db, site, version) for version in reversed(versions)]
    return CaseFile(case, erased, _pairs(identifiers, "Identifiers"), review_queue.with_case(db, case), evidence)
