"""`erase`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import pandas as pd
from sqlalchemy import Connection

from monitor.config.kinds import KINDS
from monitor.errors import UserError, safe_message
from monitor.findings.finding import read_label
from monitor.findings.periods import Period, midnight
from monitor.findings.wording import counted
from monitor.kinds import kind_named
from monitor.site import Site
from monitor.store import cases, reports
from monitor.store import erase as erasing
from monitor.store.erase import erase_from_findings, left_empty
from monitor.store.tombstone import Tombstone


@dataclass(frozen=True)
class Request:
    """One of the three."""

    patient_id: str = ""
    before: date | None = None
    cases: tuple[int, ...] = ()

    @classmethod
    def read(
        cls, patient: str | None, before: str | None, years: int | None, labels: Sequence[str] | None, today: date
    ) -> "Request":
        if sum(given is not None for given in (patient, before, years, labels or None)) != 1:
            raise UserError("Say what to erase, with just one of --patient, --before, --older-than and --case.")
        if patient is not None:
            if not patient.strip():
                raise UserError("--patient is blank. Give the patient's ID as the source writes it.")
            return cls(patient_id=patient)
        if labels:
            read = [read_label(label) for label in labels]
            if not all(label and label[0] == "C" for label in read):
                raise UserError("--case takes a case number, like C-000123.")
            return cls(cases=tuple(label[1] for label in read if label))
        if before is not None:
            first = Period.read(before, "--before").first
        else:
            first = (today - pd.DateOffset(years=years)).date()
        if first > today:
            raise UserError("--before is a day still to come, which would erase every record. Check the date.")
        return cls(before=first)

    @property
    def scope(self) -> str:
        if self.before:
            return f"records before {self.before}"
        return "one patient" if self.patient_id else "chosen records"


@dataclass(frozen=True)
class Extent:
    records: dict[str, int]  # by kind
    findings: int  # those about nothing else
    open_findings: int  # among them

    @property
    def sentence(self) -> str:
        sentence = ", ".join(counted(count, KINDS[kind].noun) for kind, count in self.records.items())
        if self.findings:
            sentence += f", and the figures of {counted(self.findings, 'finding')}"
        if self.open_findings:
            sentence += f" ({self.open_findings:,} not yet reviewed)"
        return f"{sentence}."


def _chosen(db: Connection, site: Site, request: Request) -> list[int]:
    if request.before:
        return erasing.cases_before(db, midnight(request.before, site.config.zone))
    if request.cases:
        return [case for case in sorted(set(request.cases)) if not cases.is_erased(db, case)]
    named = erasing.cases_of_patient(db, request.patient_id)
    if not named and not erasing.is_blocked(db, request.patient_id):
        raise UserError("No record has that patient ID. Write it as the source does, with any leading zeros.")
    companions = (kind_named(records).companions(db, own) for records, own in cases.by_kind(db, named).items())
    return sorted(set(named).union(*companions))


def _extent(db: Connection, case_ids: Sequence[int]) -> Extent:
    counts = Counter({records: len(own) for records, own in cases.by_kind(db, case_ids).items()})
    states = list(left_empty(db, set(case_ids)).values())
    return Extent(dict(counts.most_common()), len(states), states.count("open"))


def preview(site: Site, request: Request) -> Extent:
    with site.store.read() as db:
        return _extent(db, _chosen(db, site, request))


def erase(site: Site, request: Request, *, by: str) -> Extent:
    """All or nothing, and never during a run, which could write back what it had read."""
    with site.store.exclusive(), site.progress("Erasing", None):
        reports.file_waiting(site.store, site.archive)
        with site.store.write() as db:
            case_ids = _chosen(db, site, request)
            extent = _extent(db, case_ids)
            if case_ids:
                _erase_cases(db, site, case_ids, request, by)
        try:
            erasing.compact(site.store)
        except UserError as error:
            raise UserError(
                f"The records are deleted, but the store's files may hold traces of them. {safe_message(error)} "
                "Run the same command again to clear those."
            ) from None
    return extent


def _erase_cases(db: Connection, site: Site, case_ids: Sequence[int], request: Request, by: str) -> None:
    now = site.clock()
    tombstone = Tombstone(db)
    erase_from_findings(db, set(case_ids), tombstone, one_patient=not request.before, zone=site.config.zone, at=now)
    for records, own in cases.by_kind(db, case_ids).items():
        kind_named(records).forget(db, own, tombstone)
    erasing.delete_records(db, case_ids)
    if request.patient_id:
        erasing.block_patient(db, request.patient_id)
    tombstone.chain(case_ids, scope=request.scope, by=by, at=now)
