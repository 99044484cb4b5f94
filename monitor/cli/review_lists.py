"""The review site's other pages, as commands."""

from typing import Annotated

import typer

from monitor.cli.console import DEFAULT_CONFIG, ConfigFile, SaveAs, deliver, opened, print_table, print_text
from monitor.errors import UserError
from monitor.findings.figures import Document, Table
from monitor.findings.periods import read_date
from monitor.findings.wording import day

commands = typer.Typer()
MOST_CHARTED = 30


@commands.command()
def actions(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """List the actions that reviews have set, and the findings that are overdue."""
    from monitor.findings.finding import finding_label
    from monitor.review.overdue import overdue
    from monitor.store import reviews

    with opened(config) as site, site.store.read() as db:
        now = site.now()
        listed = reviews.actions(db)
        late = [one for one in overdue(db, site, now) if not one.is_action]
    rows = tuple((finding_label(a.finding_id), a.text, a.owner, day(a.due), a.state(now.date())) for a in listed)
    if rows:
        print_table(Table(("Finding", "Action", "Owner", "Due", "State"), rows))
    else:
        print("No review has set an action.")
    if waiting := tuple((finding_label(one.finding_id), one.what, one.who, day(one.due)) for one in late):
        print()
        print_table(Table(("Finding", "What", "With", "Due"), waiting, "Overdue findings"))


@commands.command()
def streams(
    words: Annotated[list[str] | None, typer.Argument(help="Words of a scanner, protocol or site.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    out: SaveAs = None,
) -> None:
    """List the streams, or with --out save their control charts."""
    from monitor.kinds import kind_named
    from monitor.review.browse import list_streams

    with opened(config) as site, site.store.read() as db:
        if not (found := list_streams(db, site, " ".join(words or ()))):
            raise UserError("No stream has those words." if words else "No stream has a record yet.")
        if out and len(found) > MOST_CHARTED:
            raise UserError(f"That is {len(found)} streams. Add words to choose at most {MOST_CHARTED}.")
        if out:
            sections = tuple(kind_named(one.area).control_charts(db, site, one.scanner, one.name) for one in found)
            deliver(Document("Control charts", day(site.now()), sections), out)
            return
    rows = []
    for one in found:
        chart = "drift" if one.drifting else ""
        rows.append((one.scanner or one.area, one.name, one.open_findings, chart, day(site.local(one.latest))))
    print_table(Table(("Scanner", "Protocol or plans", "Open findings", "Chart", "Latest record"), tuple(rows)))


@commands.command()
def models(
    config: ConfigFile = DEFAULT_CONFIG,
    on: Annotated[str, typer.Option(metavar="YYYY-MM-DD", help="At the end of that day, instead of now.")] = "",
    pack: Annotated[int | None, typer.Option(metavar="VERSION", max=10**9, help="Print that rule pack.")] = None,
) -> None:
    """List the models and rule packs in force."""
    from monitor.review.browse import in_force
    from monitor.store import rules

    with opened(config) as site, site.store.read() as db:
        if pack is not None:
            print_text(rules.get(db, pack).text)
            return
        fitted, packs = in_force(db, site, read_date(on, site.today()))
    for table, absent in ((fitted, "No model had been fitted."), (packs, "The service had not run yet.")):
        if table.rows:
            print_table(table)
        print("" if table.rows else absent)


@commands.command()
def archive(
    config: ConfigFile = DEFAULT_CONFIG,
    audience: Annotated[str, typer.Option(help="Such as ct, plans or committee.")] = "",
    until: Annotated[str, typer.Option(metavar="YYYY-MM-DD", help="Up to that day.")] = "",
    most: Annotated[int, typer.Option(min=1, max=10**9, help="How many to list.")] = 50,
) -> None:
    """List the archived reports and emails, the newest first."""
    from monitor.review.browse import end_of
    from monitor.store import chain, reports

    with opened(config) as site, site.store.read() as db:
        listed = reports.newest_first(db, audience.lower(), end_of(site, read_date(until, site.today())), most=most)
        rows = tuple((f"archive/{one.file}", one.title) for one in listed)
        print_table(Table(("File", "Title"), rows))
        print(f"Archive head: {chain.head(db)}")
