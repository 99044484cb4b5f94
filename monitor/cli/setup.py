"""Setting a site up."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.console import progress
from monitor.cli.options import DEFAULT_CONFIG, ConfigFile

commands = typer.Typer()


@commands.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where the site will live.")] = Path(),
    origin: Annotated[
        str | None,
        typer.Option("--from", metavar="URL_OR_FILE", help="A database, export or folder to propose a source for."),
    ] = None,
) -> None:
    """Write a commented dosewarden.toml."""
    from monitor.commissioning.init import draft_sources, write_config
    from monitor.errors import UserError

    path, draft = folder / DEFAULT_CONFIG, draft_sources(folder, origin)
    typer.echo(draft.sources)
    if path.exists():
        raise UserError(f"{path} already exists, and is unchanged. To use the source above, add it to that file.")
    write_config(path, draft)
    typer.echo(f"Wrote {path}.")
    for task in draft.to_do:
        typer.echo(f"To do: {task}")
    typer.echo("Next: dosewarden check" + ("" if path == DEFAULT_CONFIG else f' --config "{path}"'))


@commands.command()
def check(
    config: ConfigFile = DEFAULT_CONFIG,
    test_email: Annotated[bool, typer.Option("--test-email", help="Send every recipient a test email.")] = False,
    plans: Annotated[int, typer.Option(min=1, help="How many of the latest plans to open.")] = 30,
) -> None:
    """Test the configuration, the sources and the mail server, and show what would be read."""
    from monitor.commissioning.check import check_site
    from monitor.config.site import load_config

    failed = False
    for line in check_site(load_config(config), plans=plans, test_email=test_email, progress=progress):
        parts = ("".join(c if c.isprintable() else " " for c in part) for part in line.text.split("\n"))
        text = ("\n" + " " * 13).join(parts)
        typer.echo(f"\n{text}" if line.level == "heading" else f"  {line.level:8} {text}")
        failed |= line.level == "FAILED"
    raise typer.Exit(int(failed))
