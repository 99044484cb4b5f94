"""The committee's report, and its three forms: the page, and the text and HTML of the email that carries it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from monitor.findings.committee import Topic
from monitor.findings.figures import Section
from monitor.reporting.digest import Counts, Email
from monitor.reporting.templates import render


@dataclass(frozen=True)
class CommitteeReport:
    hospital: str
    period: str
    written: date
    headlines: Sequence[tuple[str, str]]  # a figure, and what it counts
    topics: Sequence[Topic]
    sections: Sequence[Section]
    counts: Sequence[Counts]
    problems: Sequence[str]
    site_url: str

    @property
    def title(self) -> str:
        title = f"Dose committee report, {self.period}"
        return f"{self.hospital}: {title}" if self.hospital else title


def render_page(report: CommitteeReport, templates: Path) -> str:
    return render("committee.html.j2", templates, report=report)


def render_email(report: CommitteeReport, templates: Path, page: bytes, *, report_file: str, chain_head: str) -> Email:
    values = {"report": report, "report_file": report_file, "chain_head": chain_head}
    text, html = (render(f"committee_email.{kind}.j2", templates, **values) for kind in ("txt", "html"))
    return Email(report.title, text, html, pages={Path(report_file).name: page})
