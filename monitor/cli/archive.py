"""Reports, exports and the archive."""

import getpass
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.console import DEFAULT_CONFIG, ConfigFile, opened
from monitor.errors import UserError
from monitor.findings.periods import Period
from monitor.findings.wording import printable

if TYPE_CHECKING:
    from monitor.archive.verify import Verdict
    from monitor.site import Site

commands = typer.Typer()
report = typer.Typer(help="Write a report now.", no_args_is_help=True)
commands.add_typer(report, name="report")

Month = Annotated[str | None, typer.Option("--month", metavar="YYYY-MM", help="One month.")]
First = Annotated[str | None, typer.Option("--from", metavar="DATE", help="The first day, month or year.")]
Last = Annotated[
    str | None, typer.Option("--to", metavar="DATE", help="The last day, month or year; by default today.")
]


class Format(StrEnum):
    csv = "csv"
    xlsx = "xlsx"
    pack = "pack"


def _period(site: "Site", month: str | None, first: str | None, last: str | None) -> Period | None:

    if month is not None and (first or last):
        raise UserError("Give either --month, or --from and --to.")
    if month is not None:
        return Period.read(month, "--month")
    if first is None and last is not None:
        raise UserError("--to needs --from.")
    end = site.today() if last is None else Period.read(last, "--to").last
    return None if first is None else Period(Period.read(first, "--from").first, end)


def _print_verdict(verdict: "Verdict") -> None:
    for fault in verdict.faults:
        print("FAULT", printable(fault))
    print(f"{verdict.sentence}\nArchive head: {verdict.head}")
    if verdict.given_link is not None:
        print(f"The given head is that of link {verdict.given_link:,} of {verdict.links:,}.")
    raise typer.Exit(1 if verdict.faults else 0)


@report.command()
def committee(
    config: ConfigFile = DEFAULT_CONFIG,
    month: Month = None,
    first: First = None,
    last: Last = None,
    out: Annotated[Path | None, typer.Option(help="A folder, or an .html file, for a copy.")] = None,
) -> None:
    """Write the committee's report to the archive: by default last month's."""
    from monitor.archive.export import copy_report
    from monitor.committee.report import committee_report

    with opened(config) as site:
        print(page := committee_report(site, _period(site, month, first, last)))
        if out:
            print(copy_report(site, page, out))


@commands.command()
def export(
    config: ConfigFile = DEFAULT_CONFIG,
    out: Annotated[Path, typer.Option(help="A new folder, an .xlsx file, or a .zip file for a pack.")] = Path("export"),
    form: Annotated[
        Format | None, typer.Option("--format", case_sensitive=False, help="By default, what --out suggests.")
    ] = None,
    month: Month = None,
    first: First = None,
    last: Last = None,
    comments: Annotated[bool, typer.Option("--comments", help="Include what reviewers typed.")] = False,
    identifiers: Annotated[
        bool, typer.Option("--identifiers", help="Also identify patients, with exact times.")
    ] = False,
) -> None:
    """Export records, findings and reviews as CSV or xlsx, or as an inspection pack that opens in a browser."""
    from monitor.archive.export import Disclosure, export_csv, export_workbook
    from monitor.archive.inspection import write_pack

    suggested = {".xlsx": Format.xlsx, ".zip": Format.pack}.get(out.suffix.lower())
    if out.suffix.lower() in (".csv", ".xls", ".html") or (form and suggested and form != suggested):
        raise UserError("--out is a folder for csv, an .xlsx file for xlsx, and a folder or a .zip file for a pack.")
    form, disclosure = form or suggested, Disclosure(identifiers, comments)
    with opened(config) as site:
        period = _period(site, month, first, last)
        if form == Format.xlsx:
            print(export_workbook(site, period, out, disclosure))
        elif form != Format.pack:
            print(*export_csv(site, period, out, disclosure), sep="\n")
        elif period:
            print(write_pack(site, period, out, disclosure))
        else:
            raise UserError("An inspection pack covers a period. Give --month, or --from and --to.")
    if identifiers:
        print("This export identifies patients.")
    elif not comments:
        print("What reviewers typed is withheld, since it may name a patient. --comments includes it.")


@commands.command()
def verify(
    config: ConfigFile = DEFAULT_CONFIG,
    head: Annotated[str | None, typer.Option(help="The archive head at the foot of any earlier email.")] = None,
) -> None:
    """Check the archive, and name whatever was changed, added or removed. Exits with 1 on a fault."""
    from monitor.archive.verify import verify

    with opened(config) as site:
        _print_verdict(verify(site, head))


@commands.command()
def backup(
    config: ConfigFile = DEFAULT_CONFIG,
    out: Annotated[Path | None, typer.Option(help="A new .zip file, or a folder; by default backups/.")] = None,
) -> None:
    """Write the store, archive, rules, templates and configuration to one file. The service may be running."""
    from monitor.archive.backup import back_up

    with opened(config) as site:
        done = back_up(site, config, out)
    print(f"{done.file}\nIt identifies patients, and is not encrypted.\nArchive head: {done.head}")
    for name in done.missing:
        print(f"FAULT archive/{name} is missing, and so is not in the backup")
    raise typer.Exit(1 if done.missing else 0)


@commands.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file that `backup` wrote.")],
    config: Annotated[Path, typer.Option(help="Where the site's configuration is, or is to be.")] = DEFAULT_CONFIG,
) -> None:
    """Restore a backup into the configuration's folder and an empty store, and verify it. Nothing is overwritten."""
    from monitor.archive.backup import restore

    verdict = restore(file, config)
    print("Restored. Password files are not in a backup, and erasures made since must be made again.")
    _print_verdict(verdict)


@commands.command()
def erase(
    config: ConfigFile = DEFAULT_CONFIG,
    patient: Annotated[str | None, typer.Option(metavar="ID", help="Every record of this patient.")] = None,
    before: Annotated[str | None, typer.Option(metavar="DATE", help="Every record dated before this day.")] = None,
    older_than: Annotated[
        int | None, typer.Option(metavar="YEARS", min=1, max=50, help="Every record older than this.")
    ] = None,
    case: Annotated[list[str] | None, typer.Option(metavar="C-NUMBER", help="This record. Repeat it for more.")] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="For the tombstone; by default your login.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Delete patients' identifiers and data for good, and keep them from being read again."""
    from monitor.archive.erase import Request, erase, preview

    with opened(config) as site:
        request = Request.read(patient, before, older_than, case, site.today())
        if not yes and (extent := preview(site, request)).records:
            print(f"This will erase {extent.sentence} It cannot be undone.")
            if not (sys.stdin.isatty() and typer.confirm("Erase?")):
                raise UserError("Nothing was erased. --yes goes ahead without asking.")
        extent = erase(site, request, by=by or getpass.getuser())
    print(f"Erased {extent.sentence}" if extent.records else "There was nothing left to erase.")
    if extent.records:
        print("Earlier backups and exports still hold them, and reports as sent keep their case numbers and doses.")
