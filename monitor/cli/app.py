"""Gathers the commands."""

import typer

from monitor.cli import archive, dicom, oneoff, review, review_lists, service, setup, users, validate

app = typer.Typer(
    help="Statistical process control for CT doses and radiotherapy plans.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (setup, service, oneoff, review, review_lists, dicom, archive):
    app.add_typer(module.commands)
app.add_typer(users.commands, name="user")
app.add_typer(validate.commands, name="validate")
