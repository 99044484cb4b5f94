"""What the review commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.console import print_table

if TYPE_CHECKING:
    from monitor.findings.figures import Document
    from monitor.site import Site

SaveAs = Annotated[Path | None, typer.Option("--out", metavar="FILE.html", help="Save it as a page, with its charts.")]


@contextmanager
def opened(config: Path, *, create: bool = False) -> Iterator["Site"]:
    from monitor.config.site import load_config
    from monitor.site import open_site

    with open_site(load_config(config), create=create) as site:
        yield site


def print_text(text: str) -> None:
    """Without the control characters that a terminal would obey."""
    print("".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text))


def deliver(document: "Document", out: Path | None) -> None:
    if out:
        from monitor.reporting.documents import write_document

        page = out if out.suffix.lower() in (".html", ".htm") else out / f"{document.title}.html"
        write_document(document, page)
        print(page)
        return
    print_text(f"{document.title}  {document.subtitle}")
    for section in document.sections:
        print_text(f"\n== {section.title}\n{section.text}".rstrip())
        for table in section.tables:
            if table.rows:
                print()
                print_table(table)
