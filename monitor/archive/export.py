"""`export`: a period's records, findings and reviews. Unless asked, they hold nothing that could name a patient."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

import pandas as pd
from sqlalchemy import Connection

from monitor.config.kinds import KINDS
from monitor.errors import UserError
from monitor.files import whole_file, whole_folder
from monitor.findings.finding import finding_label
from monitor.findings.periods import Period
from monitor.findings.queue import Entry
from monitor.findings.redact import Mentions
from monitor.findings.review import Review
from monitor.kinds import kind_named
from monitor.reporting.spreadsheets import finding_table, local_times, with_case_labels, write_export, write_workbook
from monitor.review.browse import kinds_at
from monitor.site import Site
from monitor.store import cases, findings, queue, reviews

WITHHELD, NAMES_A_PATIENT = "(withheld)", "(withheld: it names a patient)"


@dataclass(frozen=True)
class Disclosure:
    identifiers: bool = False  # with exact times, and all that reviewers typed
    comments: bool = False  # what reviewers typed, less what names a patient of that finding


class Tables:
    def __init__(self, db: Connection, site: Site, period: Period | None, disclosure: Disclosure) -> None:
        """Without a period, everything."""
        self.db = db
        self.site = site
        self.disclosure = disclosure
        self.zone = site.config.zone
        self.span = period.bounds(self.zone) if period else None

    def by_name(self) -> dict[str, Iterator[pd.DataFrame]]:
        """Each in one or more parts. A kind of record that the site has never had is left out."""
        tables = {
            "findings": self._disclosed([self._findings()], "onset", "detected_at"),
            "reviews": self._disclosed([self._reviews()]),
            "finding_records": self._disclosed([self._finding_records()]),
        }
        for kind in kinds_at(self.db, self.site):
            parts = kind.export(self.db, self.site.config, self.span, identified=self.disclosure.identifiers)
            tables[kind.scores_table] = self._disclosed(parts, kind.time_field)
        return tables

    @cached_property
    def entries(self) -> list[Entry]:
        return queue.alive_during(self.db, self.span) if self.span else queue.entries(self.db)

    @cached_property
    def reviews(self) -> list[Review]:
        """Every step of those findings' reviews, whenever it was taken."""
        concerned = {entry.id for entry in self.entries}
        steps = [review for review in reviews.read(self.db) if review.finding_id in concerned]
        steps.sort(key=lambda review: review.finding_id)
        if self.disclosure.identifiers:
            return steps
        by_finding = groupby(steps, lambda review: review.finding_id)
        return [review for finding_id, own in by_finding for review in self._screened(finding_id, list(own))]

    def _screened(self, finding_id: int, steps: Sequence[Review]) -> Iterator[Review]:
        comments = self.disclosure.comments
        named = cases.identifiers(self.db, findings.case_ids(self.db, finding_id)) if comments else {}
        mentions = Mentions.of(named.values())

        def shown(text: str) -> str:
            if text and not comments:
                return WITHHELD
            return NAMES_A_PATIENT if mentions.found_in(text, partly=True) else text

        for step in steps:
            cause = step.cause
            if cause not in ("", step.listed_cause):
                cause = shown(cause) if comments else step.listed_cause
            yield replace(step, cause=cause, comment=shown(step.comment), action=shown(step.action))

    def _disclosed(self, parts: Iterable[pd.DataFrame], *times: str) -> Iterator[pd.DataFrame]:
        """A record's exact time is enough to find its patient."""
        for part in parts:
            if not self.disclosure.identifiers:
                part = part.assign(**{name: part[name].dt.tz_localize(None).dt.normalize() for name in times})
            yield with_case_labels(part) if "case" in part else part

    def _findings(self) -> pd.DataFrame:
        opened_at = local_times(pd.Series([entry.opened_at for entry in self.entries]), self.zone)
        return finding_table(self.entries, self.zone).assign(opened_at=opened_at)

    def _reviews(self) -> pd.DataFrame:
        table = pd.DataFrame(map(vars, self.reviews), columns=list(Review.__dataclass_fields__)).drop(columns="id")
        dates = {name: pd.to_datetime(table[name]) for name in ("action_due", "action_done")}
        labels = table["finding_id"].map(finding_label)
        return table.assign(finding_id=labels, at=local_times(table["at"], self.zone), **dates)

    def _finding_records(self) -> pd.DataFrame:
        links = queue.case_links(self.db)
        links = links[links["finding_id"].isin([entry.id for entry in self.entries])]
        links = links.assign(finding_id=links["finding_id"].map(finding_label))
        if not self.disclosure.identifiers:
            return links
        return cases.with_identifiers(self.db, links, [*cases.IDENTIFIERS, *(kind_named(n).id_field for n in KINDS)])


def refuse_archive(site: Site, out: Path) -> None:
    if out.resolve().is_relative_to(site.archive.resolve()):
        raise UserError("--out is inside archive/, which holds only reports. Choose another place.")


def copy_report(site: Site, page: Path, out: Path) -> Path:
    refuse_archive(site, out)
    out = out if out.suffix.lower() in (".html", ".htm") else out / page.name
    with whole_file(out) as partial:
        shutil.copyfile(page, partial)
    return out


def write_csv_files(tables: Tables, folder: Path) -> list[str]:
    written = []
    for name, parts in tables.by_name().items():
        written.append(f"{name}.csv")
        write_export(parts, folder / written[-1])
    return written


def export_csv(site: Site, period: Period | None, out: Path, disclosure: Disclosure) -> list[Path]:
    refuse_archive(site, out)
    with site.progress("Exporting", None), site.store.read() as db, whole_folder(out) as folder:
        return [out / name for name in write_csv_files(Tables(db, site, period, disclosure), folder)]


def export_workbook(site: Site, period: Period | None, out: Path, disclosure: Disclosure) -> Path:
    refuse_archive(site, out)
    out = out if out.suffix.lower() == ".xlsx" else out / "dosewarden.xlsx"
    with site.progress("Exporting", None), site.store.read() as db, whole_file(out) as partial:
        write_workbook(Tables(db, site, period, disclosure).by_name(), partial)
    return out
