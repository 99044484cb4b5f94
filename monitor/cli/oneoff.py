"""The commands that judge files once, with no site."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from monitor.cli import console
from monitor.cli.console import OutFolder, progress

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
    mapping: console.ColumnMap = None,
    unit: console.Units = None,
    date_order: console.DateOrder = None,
    decimal: console.DecimalMark = None,
    encoding: console.Encoding = None,
    sheet: console.Sheet = None,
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
        **console.table_layout(mapping, unit, date_order, decimal, encoding, sheet),
    )
    print(digest.headline)
    for counts in digest.counts:
        print(counts.sentence)
    print(*digest.problems, *digest.notes, f"Report: {out / 'report.html'}", sep="\n")
    raise typer.Exit(1 if digest.problems else 0)


@commands.command()
def predict(
    paths: Annotated[list[Path], typer.Argument(exists=True, help="Structure sets, with or without a dose.")],
    baseline: Annotated[list[Path], typer.Option(exists=True, help="Finished plans to learn from.")],
    out: OutFolder,
    prescription: Annotated[
        float | None, typer.Option(metavar="GY", min=1, max=200, help="The highest target's dose, for every set.")
    ] = None,
    rules: Annotated[Path | None, typer.Option(exists=True, file_okay=False, help="Your own rule packs.")] = None,
) -> None:
    """Predict the achievable dose, DVHs and objectives for structure sets."""
    from monitor.kinds.plans.predict import predict as run_predict

    doses, problems = run_predict(paths, baseline, out, prescription_gy=prescription, rules=rules, progress=progress)
    for problem in problems:
        typer.echo(f"Not predicted: {problem}", err=True)
    typer.echo(f"Doses predicted: {doses}. Open {out / 'report.html'}")
    if not doses:
        raise typer.Exit(1)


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
    from monitor.config.methods import AnatomySettings
    from monitor.config.site import load_config
    from monitor.kinds.anatomy.kind import KIND, GivenCourse
    from monitor.kinds.lifecycle import InMemory
    from monitor.kinds.record_kind import Rules
    from monitor.oneoff.audit import write_audit
    from monitor.rulepacks import RulePacks

    site = load_config(config) if config else None
    rules = Rules(site.anatomy if site else AnatomySettings(), RulePacks.load(site.folder / "rules" if site else None))
    course = GivenCourse(fields, structures, rules.packs, progress)
    digest = write_audit(out, "Anatomy watch", [InMemory(KIND, course, rules, progress).audit()])
    counts = digest.counts[0]
    rejections = [
        f"{count} rejected: {reason}" for count, status, reason in counts.reasons.rows if status == "rejected"
    ]
    summaries = [entry.summary for entry in digest.news]
    for line in (f"{digest.headline}.", counts.sentence, *rejections, *digest.notes, *summaries):
        typer.echo(line)
    typer.echo(f"Report: {out / 'report.html'}")
