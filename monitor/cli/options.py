"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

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
