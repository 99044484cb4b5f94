"""`validate plans`: how well each model does on a site's own plans."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

from monitor.config.methods import PlanSettings
from monitor.config.site import Config
from monitor.errors import FitError, UserError
from monitor.findings.figures import Document, Section, Table
from monitor.kinds.plans.kind import KIND
from monitor.kinds.plans.worklists import read_plan_files, training_plans
from monitor.plans.records import PlanCase
from monitor.plans.streams import by_stream
from monitor.plans.validation.report import paper_sections, validate_stream
from monitor.progress import Progress, no_progress
from monitor.reporting.templates import write_document
from monitor.rulepacks import RulePacks
from monitor.site import open_site

REPORT = "plan_validation.html"


def read_streams(paths: Sequence[Path], packs: RulePacks, progress: Progress) -> tuple[dict[str, list[PlanCase]], int]:
    """The plans in these folders by stream, and how many could not be read or can join none."""
    files = read_plan_files(paths, packs, progress)
    streams = by_stream(files.cases)
    return streams, len(files.rows) - sum(map(len, streams.values()))


def plan_history(config: Config) -> dict[str, list[PlanCase]]:
    """Each of a site's streams with its training plans, oldest first."""
    with open_site(config) as site:
        with site.store.read() as db:
            streams = training_plans(db, config.plans)
        return {stream: KIND.load_cases(site, plans) for stream, plans in streams.items()}


def validate_plans(
    streams: Mapping[str, Sequence[PlanCase]], out: Path, settings: PlanSettings, progress: Progress = no_progress
) -> list[Table]:
    """Write the report. Return each stream's comparison of models, and the streams left out."""
    sections: list[Section] = []
    summary: list[Table] = []
    validated = {}
    left_out = []
    for stream, plans in streams.items():
        window = plans[-settings.window_plans :]
        if len(window) < settings.min_plans:
            left_out.append((stream, len(window), f"needs {settings.min_plans - len(window)} more"))
            continue
        try:
            with progress(f"Validating {stream}", None):
                found = validate_stream(stream, window, settings)
        except FitError as error:
            left_out.append((stream, len(window), str(error)))
            continue
        sections += found
        summary.append(found[0].tables[0])
        validated[stream] = window
    if not validated:
        reasons = [f"{stream}: has {count}; {why}" for stream, count, why in left_out]
        raise UserError("\n".join([f"No stream has {settings.min_plans} usable plans with a dose.", *reasons]))
    with progress("Running the published methods", None):
        sections += paper_sections(validated, settings.leverage_limits)
    if left_out:
        summary.append(Table(("Stream", "Plans", "Why"), tuple(left_out), "Not validated"))
        sections.append(Section("Streams left out", tables=(summary[-1],)))
    subtitle = f"{date.today():%d %B %Y}. These figures describe agreement with past plans, not clinical quality."
    write_document(Document("Plan model validation", subtitle, tuple(sections)), out / REPORT)
    return summary
