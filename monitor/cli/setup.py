"""Setting a site up, or a simulated one."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.console import DEFAULT_CONFIG, ConfigFile, progress
from monitor.errors import UserError
from monitor.findings.wording import printable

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
        text = printable(line.text, keep="\n").replace("\n", "\n" + " " * 13)
        typer.echo(f"\n{text}" if line.level == "heading" else f"  {line.level:8} {text}")
        failed |= line.level == "FAILED"
    raise typer.Exit(int(failed))


@commands.command()
def demo(folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="A new or empty folder.")] = None) -> None:
    """Simulate a hospital, run the service over it, and leave a working site in DIR."""
    print("Simulating a hospital and replaying two months of it. This takes about a minute.", flush=True)
    from monitor.demo.run import REVIEWER, run_demo, unused_folder

    folder = folder or unused_folder()
    site = run_demo(folder, progress)
    print()
    for title, file in site.emails:
        print(f"{title}\n  {file}")
    print(f"\nEvery email, as .eml:    {folder / 'outbox'}\nThe full reports:        {folder / 'archive'}")
    print(f"The committee's report:  {site.committee_report}\nAn inspection pack:      {site.inspection_pack}")
    print(
        f'\nTo open the review site at {site.url}, run\n  "{sys.executable}" -m monitor serve --config "{site.config}"'
    )
    print(f"and log in as {REVIEWER} with the password {site.password}")
    for problem in site.problems:
        print(f"PROBLEM {problem}")
    raise typer.Exit(1 if site.problems else 0)
