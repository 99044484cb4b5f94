"""The models and rules in force on any date, and the archived reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from hashlib import sha256
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, func, select

from monitor.errors import UserError
from monitor.findings.figures import Table
from monitor.findings.wording import day
from monitor.site import Site
from monitor.store import review_records
from monitor.store.review_queue import NotFound
from monitor.store.schema import reports

PACK_FOLDERS = {"ct": ("ct/",), "plans": ("plans/",), "anatomy": ()}


@dataclass(frozen=True)
class ReportFilters:
    audience: str = ""
    until: date | None = None

    def conditions(self, site: Site) -> list[ColumnElement[bool]]:
        chosen = [reports.c.audience == self.audience] if self.audience else []
        return [*chosen, reports.c.at < end_of(site, self.until)] if self.until else chosen


def end_of(site: Site, on: date) -> datetime:
    return datetime.combine(on + timedelta(1), time(), site.config.zone)


def model_table(site: Site, versions: Sequence[Row[Any]], caption: str = "") -> Table:
    rows = tuple((one.id, one.stream or "CT", day(site.local(one.at)), one.trained_on) for one in versions)
    return Table(("Version", "Model", "Fitted", "Trained on"), rows, caption)


def pack_table(db: Connection, site: Site, run_id: int, records: str | None = None, caption: str = "") -> Table:
    """The first column is the number by which a pack's text is found."""
    packs = review_records.packs_at(db, run_id)
    used = (pack for pack in packs if not records or pack.name.startswith(("settings", *PACK_FOLDERS[records])))
    rows = tuple((pack.id, pack.name, day(site.local(pack.at))) for pack in used)
    return Table(("Version", "Rule pack", "In force since"), rows, caption)


def in_force(db: Connection, site: Site, on: date | None) -> tuple[Table, Table]:
    """The models and the rule packs, now or at the end of a day."""
    run_id = review_records.last_run_before(db, end_of(site, on or date(9000, 1, 1)))
    return model_table(site, review_records.models_after(db, run_id)), pack_table(db, site, run_id)


def count_reports(db: Connection, site: Site, filters: ReportFilters) -> int:
    return db.scalar(select(func.count()).select_from(reports).where(*filters.conditions(site))) or 0


def list_reports(db: Connection, site: Site, filters: ReportFilters, *, skip: int = 0, most: int) -> list[Row[Any]]:
    query = select(reports).where(*filters.conditions(site)).order_by(reports.c.id.desc())
    return list(db.execute(query.offset(skip).limit(most)))


def audiences(db: Connection) -> list[str]:
    return sorted(db.scalars(select(reports.c.audience).distinct()))


def read_report(db: Connection, site: Site, report_id: int) -> tuple[str, bytes]:
    """Its file's name and content, only if that is still what was archived."""
    report = db.execute(select(reports).where(reports.c.id == report_id)).first()
    if report is None:
        raise NotFound(f"The archive has no report {report_id}.")
    path = site.archive / report.file
    if not path.is_file():
        raise NotFound(f"archive/{report.file} is missing, or is still being written. Run `dosewarden verify`.")
    if sha256(body := path.read_bytes()).hexdigest() != report.sha256:
        raise UserError(f"archive/{report.file} has changed since it was archived. Run `dosewarden verify`.")
    return path.name, body
