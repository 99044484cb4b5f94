"""`validate ct`: what the checks would raise, and what they would catch, on a site's own history."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from monitor.config.ct import CtSettings
from monitor.config.site import Config
from monitor.ct.validation import paper_methods as paper
from monitor.ct.validation.report import validate
from monitor.findings.figures import Table
from monitor.kinds.ct.worklists import for_models, numbered, training_window
from monitor.kinds.given import nothing_found
from monitor.progress import Progress, no_progress
from monitor.reporting.spreadsheets import write_csv
from monitor.reporting.templates import write_document
from monitor.rulepacks import RulePacks
from monitor.site import open_site
from monitor.sources.reading import read_paths

REPORT, DETECTION = "ct_validation.html", "ct_detection.csv"


def read_events(paths: Sequence[Path], **layout: Any) -> pd.DataFrame:
    found = read_paths(paths, **layout)
    if found.events.empty:
        raise nothing_found(found, "There is no CT event to validate on.")
    return for_models(numbered(found.events, 1))


def ct_history(config: Config) -> pd.DataFrame:
    with open_site(config) as site, site.store.read() as db:
        return training_window(db, site)


def validate_ct(
    events: pd.DataFrame,
    out: Path,
    settings: CtSettings,
    packs: RulePacks,
    methods: Sequence[str] = tuple(paper.METHODS),
    progress: Progress = no_progress,
) -> list[Table]:
    """Writes the report and the detection rates, and returns the main tables."""
    report, rates = validate(events, settings, packs, methods, progress)
    write_document(report, out / REPORT)
    write_csv(rates, out / DETECTION)
    return [table for section in report.sections for table in section.tables]
