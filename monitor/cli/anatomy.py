"""The anatomy command."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.console import progress
from monitor.cli.options import OutFolder

commands = typer.Typer()


@commands.command()
def anatomy(
    fields: Annotated[
        list[Path],
        typer.Argument(metavar="FIELD...", help="One course's displacement fields in fraction order, or their folder."),
    ],
    out: OutFolder,
    structures: Annotated[
        Path | None, typer.Option(help="The plan's RT Structure Set: watch only its targets and organs.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A site's configuration, for its limits and names.")] = None,
) -> None:
    """Check whether a patient's anatomy has moved away from what the plan assumed."""
    from monitor.config.anatomy import AnatomySettings
    from monitor.config.site import load_config
    from monitor.kinds.anatomy.given import audit_course
    from monitor.rulepacks import RulePacks

    site = load_config(config) if config else None
    digest = audit_course(
        fields,
        out,
        structures=structures,
        settings=site.anatomy if site else AnatomySettings(),
        packs=RulePacks.load(site.folder / "rules" if site else None),
        progress=progress,
    )
    counts = digest.counts[0]
    rejections = [
        f"{count} rejected: {reason}" for count, status, reason in counts.reasons.rows if status == "rejected"
    ]
    summaries = [entry.summary for entry in digest.news]
    for line in (f"{digest.headline}.", counts.sentence, *rejections, *digest.notes, *summaries):
        typer.echo(line)
    typer.echo(f"Report: {out / 'report.html'}")
