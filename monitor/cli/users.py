"""The review site's logins."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.console import DEFAULT_CONFIG, ConfigFile, opened, print_table
from monitor.findings.figures import Table

if TYPE_CHECKING:
    from sqlalchemy import Connection

commands = typer.Typer(help="Manage the review site's logins.", no_args_is_help=True)


@contextmanager
def _store(config: Path) -> Iterator["Connection"]:
    with opened(config, create=True) as site, site.store.write() as db:
        yield db


def _new_password() -> str:
    """Never from an argument, which other users of the computer can see."""
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    return sys.stdin.readline(10_000).removeprefix("\ufeff").rstrip("\r\n")


@commands.command()
def add(
    name: str,
    role: Annotated[
        str, typer.Option(metavar="viewer|reviewer", help="A viewer reads, and cannot review.")
    ] = "reviewer",
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Add a login. It asks for the password, or reads it from a pipe."""
    from monitor.store import accounts

    typed = _new_password()
    with _store(config) as db:
        accounts.add(db, name, role, typed)
    print(f"{name} can now log in as a {role.lower()}.")


@commands.command()
def password(name: str, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Set a new password. This ends the login's sessions, and lifts a block after wrong passwords."""
    from monitor.store import accounts

    typed = _new_password()
    with _store(config) as db:
        accounts.set_password(db, name, typed)
    print(f"{name} has a new password.")


@commands.command()
def role(
    name: str, role: Annotated[str, typer.Argument(metavar="viewer|reviewer")], config: ConfigFile = DEFAULT_CONFIG
) -> None:
    """Change a login's role."""
    from monitor.store import accounts

    with _store(config) as db:
        accounts.set_role(db, name, role)
    print(f"{name} is now a {role.lower()}.")


@commands.command()
def remove(name: str, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Remove a login, and end its sessions. Its reviews stay in the archive."""
    from monitor.store import accounts

    with _store(config) as db:
        accounts.remove(db, name)
    print(f"{name} can no longer log in.")


@commands.command("list")
def list_logins(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """List the logins and their roles."""
    from monitor.store import accounts

    with _store(config) as db:
        rows = tuple((account.name, account.role) for account in accounts.everyone(db))
    print_table(Table(("Name", "Role"), rows))
