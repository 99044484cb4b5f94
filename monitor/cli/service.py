"""Running the service."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.console import DEFAULT_CONFIG, ConfigFile, opened, print_table, progress, start_log

if TYPE_CHECKING:
    from monitor.config.site import Config

commands = typer.Typer()


def _dry_run(config: "Config", out: Path | None) -> None:
    from email import message_from_bytes, policy

    from monitor.service.run import dry_run

    for number, raw in enumerate(dry_run(config, progress), 1):
        message = message_from_bytes(raw, policy=policy.default)
        text = message.get_body(("plain",))
        print(f"To: {message['To']}\nSubject: {message['Subject']}\n\n{text.get_content() if text else ''}")
        if out:
            out.mkdir(parents=True, exist_ok=True)
            (out / f"message-{number}.eml").write_bytes(raw)
    print("This was a dry run: nothing was stored or sent.")


@commands.command()
def run(
    config: ConfigFile = DEFAULT_CONFIG,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the emails, and change nothing.")] = False,
    out: Annotated[Path | None, typer.Option(help="With --dry-run, a folder to save the emails in.")] = None,
) -> None:
    """Ingest, score, report, deliver and refit, once, now. Exits with 1 if anything needs attention."""
    from monitor.config.site import load_config

    settings = load_config(config)
    if dry_run:
        _dry_run(settings, out)
        return

    from monitor.service.run import run_now
    from monitor.service.status import read_status
    from monitor.site import open_site

    with open_site(settings, create=True, progress=progress) as site:
        run_now(site)
        state = read_status(site)
    for title, file in state.reports:
        print(f"{title}\n  {file}")
    if state.unsent:
        print(f"Messages waiting to be sent: {state.unsent}. They are tried again on the next run.")
    elif not settings.mail.host:
        print(f"No mail.host is set, so the emails are in {settings.folder / 'outbox'}")
    for problem in state.problems:
        print(f"PROBLEM {problem.message}")
    raise typer.Exit(1 if state.problems else 0)


@commands.command()
def serve(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run on schedule and serve the review site, until stopped."""
    from monitor.config.site import load_config
    from monitor.daemon import Service
    from monitor.site import open_site
    from monitor.web.server import serving

    start_log(logging.INFO)
    with open_site(load_config(config), create=True) as site, serving(site):
        Service(site).serve()


@commands.command()
def status(
    config: ConfigFile = DEFAULT_CONFIG,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="Print Prometheus metrics instead.")] = False,
) -> None:
    """Show the service's health. Exits with 0 when all is well, 1 on a problem, and 2 when it cannot tell."""
    from monitor.service.status import metrics, read_status

    with opened(config) as site:
        state = read_status(site)
    if prometheus:
        print(metrics(state), end="")
    else:
        print("\n".join(f"PROBLEM {problem.message}" for problem in state.problems) or "OK")
        print(f"Last run: {state.last_run:%Y-%m-%d %H:%M}" if state.last_run else "Last run: never")
        print(f"Open findings: {sum(state.open_findings.values())}\nMessages waiting: {state.unsent}\n")
        print_table(state.feed_table)
        if state.model_table.rows:
            print()
            print_table(state.model_table)
    raise typer.Exit(1 if state.problems else 0)
