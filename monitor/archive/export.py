"""`export`, as CSV files or a workbook."""

import shutil
from pathlib import Path

from monitor.archive.export_tables import Disclosure, Tables
from monitor.errors import UserError
from monitor.files import whole_file, whole_folder
from monitor.findings.periods import Period
from monitor.reporting.spreadsheets import write_export
from monitor.reporting.workbook import write_workbook
from monitor.site import Site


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
