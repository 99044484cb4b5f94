"""The predict command."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.console import progress
from monitor.cli.options import OutFolder

commands = typer.Typer()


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

    result = run_predict(paths, baseline, out, prescription_gy=prescription, rules=rules, progress=progress)
    for problem in result.problems:
        typer.echo(f"Not predicted: {problem}", err=True)
    typer.echo(f"Doses predicted: {result.doses}. Open {out / 'report.html'}")
    if not result.doses:
        raise typer.Exit(1)
