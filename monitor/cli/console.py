"""What the commands share: options, progress bars, tables and the log. Users' text is never read as markup."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monitor.errors import log
from monitor.findings.figures import Document, Table
from monitor.findings.wording import figure, printable

if TYPE_CHECKING:
    from monitor.site import Site
DEFAULT_CONFIG = Path("dosewarden.toml")

ConfigFile = Annotated[Path, typer.Option("--config", help="The site's configuration file.")]
OutFolder = Annotated[Path, typer.Option("--out", help="The folder to write to.")]
SaveAs = Annotated[Path | None, typer.Option("--out", metavar="FILE.html", help="Save it as a page, with its charts.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV instead of a table.")]
ColumnMap = Annotated[
    list[str] | None, typer.Option("--map", metavar="FIELD=COLUMN", help="Name the column that holds a field.")
]
Units = Annotated[list[str] | None, typer.Option("--unit", metavar="FIELD=UNIT", help="Give a field's unit.")]
DateOrder = Annotated[str | None, typer.Option("--date-order", metavar="dmy|mdy|ymd", help="How dates are written.")]
DecimalMark = Annotated[str | None, typer.Option("--decimal", metavar=".|,", help="The decimal mark.")]
Encoding = Annotated[str | None, typer.Option("--encoding", help="The encoding of CSV files.")]
Sheet = Annotated[str | None, typer.Option("--sheet", help="The workbook sheet to read.")]


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], object]]:
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.advance(task, done)


def print_table(table: Table) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column
    from rich.table import Table as RichTable

    columns = (Column(name, overflow="fold") for name in table.columns)
    shown = RichTable(*columns, title=table.caption, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    for row in table.rows:
        shown.add_row(*(printable(figure(cell)) for cell in row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(shown)


def start_log(level: int) -> None:
    """Only dosewarden's own lines: a library's may quote patient data."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(level)
    logging.getLogger().addHandler(logging.NullHandler())


@contextmanager
def opened(config: Path, *, create: bool = False) -> Iterator["Site"]:
    from monitor.config.site import load_config
    from monitor.site import open_site

    with open_site(load_config(config), create=create, progress=progress) as site:
        yield site


def print_text(text: str) -> None:
    print(printable(text, keep="\n"))


def deliver(document: Document, out: Path | None) -> None:
    if out:
        from monitor.reporting.templates import write_document

        page = out if out.suffix.lower() in (".html", ".htm") else out / f"{document.title}.html"
        write_document(document, page)
        print(page)
        return
    print_text(f"{document.title}  {document.subtitle}")
    for section in document.sections:
        print_text(f"\n== {section.title}\n{section.text}".rstrip())
        for table in section.tables:
            if table.rows:
                print()
                print_table(table)


def pairs(given: list[str] | None, option: str) -> dict[str, str]:
    if any("=" not in pair for pair in given or ()):
        raise typer.BadParameter("write it as FIELD=VALUE.", param_hint=option)
    return {field.strip(): value.strip() for field, value in (pair.split("=", 1) for pair in given or ())}


def table_layout(
    mapping: ColumnMap, unit: Units, date_order: DateOrder, decimal: DecimalMark, encoding: Encoding, sheet: Sheet
) -> dict[str, Any]:
    """The arguments of `read_paths`."""
    named = {"mapping": pairs(mapping, "--map"), "units": pairs(unit, "--unit")}
    return {**named, "date_order": date_order, "decimal": decimal, "encoding": encoding, "sheet": sheet}
