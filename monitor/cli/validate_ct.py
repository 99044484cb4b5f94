"""The validate ct command."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli import options
from monitor.cli.console import print_table, progress

commands = typer.Typer()


@commands.command("ct")
def validate(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, help="Tables or dose reports. Without any, the site's own events."),
    ] = None,
    out: options.OutFolder = Path("validation"),
    config: options.ConfigFile = options.DEFAULT_CONFIG,
    method: Annotated[
        list[str] | None,
        typer.Option(metavar="cutoff|ols|robust", help="The paper's methods to compare. By default, all."),
    ] = None,
    rules: Annotated[Path | None, typer.Option(exists=True, file_okay=False, help="Rule packs for PATHS.")] = None,
    mapping: options.ColumnMap = None,
    unit: options.Units = None,
    date_order: options.DateOrder = None,
    decimal: options.DecimalMark = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
) -> None:
    """Replay CT history with injected faults: findings per week, and detection beside the paper's methods."""
    from monitor.commissioning.history import ct_history
    from monitor.config.ct import CtSettings
    from monitor.config.site import load_config
    from monitor.ct.validation.paper_methods import METHODS
    from monitor.kinds.ct.validate import REPORT, read_events, validate_ct
    from monitor.rulepacks import RulePacks

    if paths:
        layout = options.table_layout(mapping, unit, date_order, decimal, encoding, sheet)
        events, settings, packs = read_events(paths, **layout), CtSettings(), RulePacks.load(rules)
    else:
        site = load_config(config)
        events, settings, packs = ct_history(site), site.ct, RulePacks.load(site.folder / "rules")
    for table in validate_ct(events, out, settings, packs, method or list(METHODS), progress):
        print_table(table)
    typer.echo(f"Open {out / REPORT}")
