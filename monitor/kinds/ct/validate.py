"""`validate ct`: what the checks would raise, and what they would catch, on a site's own history."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from monitor.config.ct import CtSettings
from monitor.ct.validation import paper_methods as paper
from monitor.ct.validation.report import validate
from monitor.errors import UserError
from monitor.findings.figures import Table
from monitor.kinds.ct.given import for_models, numbered
from monitor.progress import Progress, no_progress
from monitor.reporting.documents import write_document
from monitor.reporting.spreadsheets import write_csv
from monitor.rulepacks import RulePacks
from monitor.sources.reading import read_paths

REPORT, DETECTION = "ct_validation.html", "ct_detection.csv"


def read_events(paths: Sequence[Path], **layout: Any) -> pd.DataFrame:
    found = read_paths(paths, **layout)
    if found.events.empty:
        reasons = [f"{skipped.path}: {skipped.reason}" for skipped in found.skipped[:10]]
        raise UserError("\n".join(["There is no CT event to validate on.", *reasons]))
    return for_models(numbered(found.events, 1))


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
