"""The validate plans command."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.console import print_table, progress
from monitor.cli.options import DEFAULT_CONFIG, ConfigFile, OutFolder

commands = typer.Typer()


@commands.command("plans")
def validate(
    paths: Annotated[
        list[Path] | None, typer.Argument(exists=True, help="DICOM-RT folders. Without any, the site's own plans.")
    ] = None,
    out: OutFolder = Path("validation"),
    config: ConfigFile = DEFAULT_CONFIG,
    rules: Annotated[Path | None, typer.Option(exists=True, file_okay=False, help="Rule packs for PATHS.")] = None,
) -> None:
    """Compare every plan model by cross-validation, with a learning curve and injected poor plans."""
    from monitor.commissioning.history import plan_history
    from monitor.config.plans import PlanSettings
    from monitor.config.site import load_config
    from monitor.kinds.plans.validate import REPORT, read_streams, validate_plans
    from monitor.rulepacks import RulePacks

    if paths:
        settings = PlanSettings()
        streams, unused = read_streams(paths, RulePacks.load(rules), progress)
        if unused:
            typer.echo(f"Plans that could not be read, or can join no stream: {unused}. `audit` gives the reasons.")
    else:
        site = load_config(config)
        settings, streams = site.plans, plan_history(site)
    for table in validate_plans(streams, out, settings, progress):
        print_table(table)
    typer.echo(f"Open {out / REPORT}")
