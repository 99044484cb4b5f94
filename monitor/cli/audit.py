"""The audit command."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.console import progress
from monitor.cli.options import ColumnMap, DateOrder, DecimalMark, Encoding, OutFolder, Sheet, Units, table_layout

commands = typer.Typer()


@commands.command()
def audit(
    paths: Annotated[list[Path], typer.Argument(exists=True, help="CT tables, dose reports or DICOM-RT folders.")],
    out: OutFolder,
    baseline: Annotated[list[Path] | None, typer.Option(exists=True, help="Fit on these records instead.")] = None,
    baseline_until: Annotated[
        datetime | None, typer.Option(metavar="YYYY-MM-DD", help="Fit on the records before this date.")
    ] = None,
    rules: Annotated[Path | None, typer.Option(exists=True, file_okay=False, help="Your own rule packs.")] = None,
    mapping: ColumnMap = None,
    unit: Units = None,
    date_order: DateOrder = None,
    decimal: DecimalMark = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
) -> None:
    """Audit files once, with no configuration and no mail."""
    from monitor.oneoff.audit import audit as run_audit

    digest = run_audit(
        paths,
        out,
        baseline=baseline or (),
        baseline_until=baseline_until and baseline_until.replace(tzinfo=UTC),
        rules=rules,
        progress=progress,
        **table_layout(mapping, unit, date_order, decimal, encoding, sheet),
    )
    print(digest.headline)
    for counts in digest.counts:
        print(counts.sentence)
    print(*digest.problems, *digest.notes, f"Report: {out / 'report.html'}", sep="\n")
    raise typer.Exit(1 if digest.problems else 0)
