"""`erase`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import pandas as pd
from sqlalchemy import Connection, func, select

from monitor.errors import UserError, safe_message
from monitor.findings.finding import case_label
from monitor.findings.periods import Period, midnight
from monitor.findings.wording import counted
from monitor.plans.control import drift
from monitor.plans.model import stream_model as model
from monitor.reporting.digest import NOUNS
from monitor.site import Site
from monitor.store import erase as erasing
from monitor.store import models, reports, schema
from monitor.store.erase_findings import erase_from_findings, left_empty
from monitor.store.packing import pack
from monitor.store.review_queue import read_label
from monitor.store.tombstone import Tombstone

# By role. CT's models and charts hold sums over streams, and nothing of one exam but its case number.
PLAN_MODELS: dict[str, Any] = {"model": (model.PlanModel, model.forget), "charts": (drift.PlanCharts, drift.forget)}


@dataclass(frozen=True)
class Request:
    """One of the three."""

    patient_id: str = ""
    before: date | None = None
    cases: tuple[int, ...] = ()

    @classmethod
    def read(
        cls, patient: str | None, before: str | None, years: int | None, cases: Sequence[str] | None, today: date
    ) -> "Request":
        if sum(given is not None for given in (patient, before, years, cases or None)) != 1:
            raise UserError("Say what to erase, with just one of --patient, --before, --older-than and --case.")
        if patient is not None:
            if not patient.strip():
                raise UserError("--patient is blank. Give the patient's ID as the source writes it.")
            return cls(patient_id=patient)
        if cases:
            labels = [read_label(case) for case in cases]
            if not all(label and label[0] == "C" for label in labels):
                raise UserError("--case takes a case number, like C-000123.")
            return cls(cases=tuple(label[1] for label in labels if label))
        first = (
            Period.read(before, "--before").first if before is not None else (today - pd.DateOffset(years=years)).date()
        )
        if first > today:
            raise UserError("--before is a day still to come, which would erase every record. Check the date.")
        return cls(before=first)

    @property
    def scope(self) -> str:
        return (
            f"records before {self.before}" if self.before else "one patient" if self.patient_id else "chosen records"
        )


@dataclass(frozen=True)
class Extent:
    records: dict[str, int]  # by kind
    findings: int  # those about nothing else
    open_findings: int  # among them

    @property
    def sentence(self) -> str:
        records = ", ".join(counted(count, NOUNS[kind]) for kind, count in self.records.items())
        still_open = f" ({self.open_findings:,} not yet reviewed)" * bool(self.open_findings)
        return (
            records
            + f", and the figures of {counted(self.findings, 'finding')}{still_open}" * bool(self.findings)
            + "."
        )


def _chosen(db: Connection, site: Site, request: Request) -> list[int]:
    if request.before:
        return erasing.cases_before(db, midnight(request.before, site.config.zone))
    if request.patient_id:
        found = erasing.cases_of_patient(db, request.patient_id)
        if not found and not erasing.is_blocked(db, request.patient_id):
            raise UserError("No record has that patient ID. Write it as the source does, with any leading zeros.")
        return found
    known = dict(
        db.execute(select(schema.cases.c.id, schema.cases.c.erased).where(schema.cases.c.id.in_(request.cases))).all()
    )
    if unknown := set(request.cases) - set(known):
        raise UserError(f"There is no record {case_label(min(unknown))}.")
    return sorted(case for case, erased in known.items() if not erased)


def _extent(db: Connection, case_ids: Sequence[int]) -> Extent:
    emptied = left_empty(db, set(case_ids))
    still_open = emptied & set(db.scalars(select(schema.findings.c.id).where(schema.findings.c.state == "open")))
    return Extent(erasing.count_cases(db, case_ids), len(emptied), len(still_open))


def preview(site: Site, request: Request) -> Extent:
    with site.store.read() as db:
        return _extent(db, _chosen(db, site, request))


def _erase_from_plan_models(db: Connection, erased: set[int], tombstone: Tombstone) -> None:
    own, plans = schema.models.c, schema.documents.c
    arrivals = db.execute(
        select(plans.case_id, func.min(plans.run_id)).where(plans.records == "plans").group_by(plans.case_id)
    )
    if not (runs := [run_id for case, run_id in arrivals if case in erased]):
        return
    for model_id, role in db.execute(
        select(own.id, own.role).where(own.records == "plans", own.run_id >= min(runs))
    ).all():
        kind, forget = PLAN_MODELS[role]
        stored = models.load(db, model_id, kind)
        if (rest := forget(stored, erased)) is not stored:
            tombstone.rewrite(schema.models, model_id, body=pack(rest))


def erase(site: Site, request: Request, *, by: str) -> Extent:
    """All or nothing, and never during a run, which could write back what it had read."""
    with site.store.exclusive(), site.progress("Erasing", None):
        reports.file_waiting(site.store, site.archive)
        with site.store.write() as db:
            case_ids, now = _chosen(db, site, request), site.clock()
            extent = _extent(db, case_ids)
            if case_ids:
                tombstone, erased = Tombstone(db), set(case_ids)
                erase_from_findings(
                    db, erased, tombstone, one_patient=not request.before, zone=site.config.zone, at=now
                )
                _erase_from_plan_models(db, erased, tombstone)
                erasing.delete_records(db, case_ids)
                if request.patient_id:
                    erasing.block_patient(db, request.patient_id)
                tombstone.chain(case_ids, scope=request.scope, by=by, at=now)
        try:
            erasing.compact(site.store)
        except UserError as error:
            raise UserError(
                f"The records are deleted, but the store's files may hold traces of them. {safe_message(error)} "
                "Run the same command again to clear those."
            ) from None
    return extent
