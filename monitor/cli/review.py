"""The review queue."""

import sys
from typing import Annotated

import typer

from monitor.cli.console import DEFAULT_CONFIG, AsCsv, ConfigFile, SaveAs, deliver, opened, print_table
from monitor.config.kinds import KINDS
from monitor.errors import UserError
from monitor.findings.figures import Table
from monitor.findings.periods import read_date
from monitor.findings.wording import counted, day

commands = typer.Typer()
DISPOSITION = "justified, improve, incident, data-error or not-applicable."


def _label(typed: str, letters: tuple[str, ...]) -> tuple[str, int]:
    from monitor.findings.finding import read_label

    if (label := read_label(typed)) is None or label[0] not in letters:
        raise UserError("Name a finding by its number, like F-0142 or 142. `dosewarden findings` lists them.")
    return label


@commands.command()
def findings(
    config: ConfigFile = DEFAULT_CONFIG,
    csv: AsCsv = False,
    state: Annotated[
        str, typer.Option(help="open, closed, superseded, ended or all. By default open, and with --csv all.")
    ] = "",
    area: Annotated[str, typer.Option(help=f"One of {', '.join(KINDS)}.")] = "",
    kind: Annotated[str, typer.Option(help="outlier, limit, drift, peer, silent or anatomy.")] = "",
    disposition: Annotated[str, typer.Option(help=DISPOSITION)] = "",
    scanner: str = "",
    protocol: str = "",
    assignee: str = "",
    urgent: Annotated[bool, typer.Option("--urgent", help="Only urgent findings.")] = False,
    search: Annotated[str, typer.Option(help="Words of the summary, or a case number.")] = "",
    since: Annotated[str, typer.Option(metavar="YYYY-MM-DD", help="Detected on or after.")] = "",
    until: Annotated[str, typer.Option(metavar="YYYY-MM-DD", help="Detected on or before.")] = "",
) -> None:
    """List findings, the most pressing first."""
    from monitor.findings.finding import finding_label
    from monitor.reporting.spreadsheets import csv_text, finding_table
    from monitor.review.submit import read_filters
    from monitor.store import queue

    typed = {"state": state or ("all" if csv or disposition else "open"), "urgent": "yes" if urgent else ""}
    typed |= {"area": area, "kind": kind, "disposition": disposition, "scanner": scanner, "protocol": protocol}
    typed |= {"assignee": assignee, "search": search, "since": since, "until": until}
    with opened(config) as site, site.store.read() as db:
        entries = queue.listed(db, read_filters(site, typed))
    if csv:
        table = finding_table(entries, site.config.zone)
        sys.stdout.write(csv_text(table.assign(assignee=[entry.assignee for entry in entries])))
        return
    rows = []
    for entry in entries:
        what = f"URGENT {entry.kind}" if entry.urgent else entry.kind
        state = entry.disposition if entry.state == "closed" else entry.state
        standing = f"{state}, {entry.assignee}" if entry.assignee else state
        rows.append((finding_label(entry.id), what, day(site.local(entry.detected_at)), standing, entry.summary))
    if rows:
        print_table(Table(("Finding", "Kind", "Detected", "State", "Summary"), tuple(rows)))
    print(f"{counted(len(rows), 'open finding' if typed['state'] == 'open' else 'finding')}.")


@commands.command()
def show(
    number: Annotated[str, typer.Argument(metavar="ID", help="A finding, like F-0142, or a case, like C-000123.")],
    config: ConfigFile = DEFAULT_CONFIG,
    every: Annotated[bool, typer.Option("--all", help="Give every record of the finding in full.")] = False,
    out: SaveAs = None,
) -> None:
    """Show a finding with its patient identifiers, inputs, limits, model and reviews, and reproduce its score.

    Exits with 1 if the archived model does not give the stored score.
    """
    from monitor.review.documents import case_document, finding_document

    letter, wanted = _label(number, ("", "F", "C"))
    with opened(config) as site, site.store.read() as db:
        document, reproductions = (
            case_document(db, site, wanted) if letter == "C" else finding_document(db, site, wanted, every=every)
        )
    deliver(document, out)
    raise typer.Exit(1 if any(one.agrees is False for one in reproductions) else 0)


@commands.command()
def review(
    numbers: Annotated[list[str], typer.Argument(metavar="ID...", help="One or more findings, like F-0142.")],
    by: Annotated[str, typer.Option(metavar="NAME", help="The reviewer.")],
    config: ConfigFile = DEFAULT_CONFIG,
    disposition: Annotated[str, typer.Option(help=f"Close as {DISPOSITION}")] = "",
    cause: Annotated[str, typer.Option(help='Such as "positioning", "wrong protocol" or "protocol edit".')] = "",
    comment: str = "",
    assign: Annotated[str | None, typer.Option(metavar="NAME", help='Assign it, or with "" take it back.')] = None,
    reopen: Annotated[bool, typer.Option("--reopen", help="Withdraw the disposition.")] = False,
    action: Annotated[str, typer.Option(help="What is to be done. A new action needs --owner and --due.")] = "",
    owner: Annotated[str, typer.Option(metavar="NAME", help="Who is to do it.")] = "",
    due: Annotated[str, typer.Option(metavar="YYYY-MM-DD", help="By when.")] = "",
    done: Annotated[str, typer.Option(metavar="YYYY-MM-DD|today", help="The day on which the action was done.")] = "",
    drop_action: Annotated[bool, typer.Option("--drop-action", help="Withdraw the action.")] = False,
) -> None:
    """Close, assign or comment on findings, or set an action. A further review corrects the last, and both are kept."""
    from monitor.findings.finding import finding_label
    from monitor.review.submit import Submission, submit
    from monitor.store import queue

    finding_ids = [_label(part, ("", "F"))[1] for typed in numbers for part in typed.strip(", ").split(",")]
    with opened(config) as site:
        today = site.today()
        dates = read_date(due, today), read_date(done, today)
        said = Submission(by, disposition, cause, comment, assign, reopen, action, owner, *dates, drop_action)
        submit(site, finding_ids, said)
        with site.store.read() as db:
            for entry in (queue.get(db, finding_id) for finding_id in dict.fromkeys(finding_ids)):
                print(f"{finding_label(entry.id)}: recorded. It is {entry.outcome}.")
