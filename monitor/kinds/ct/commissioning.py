"""CT events for `check`, which says what a source lacks and which protocols would have a model, and for `validate`."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from monitor.config.methods import CtSettings
from monitor.config.site import Config
from monitor.ct.model.regression import OWN_EVENTS
from monitor.ct.validation.report import validate
from monitor.findings.figures import Table
from monitor.findings.finding import JUDGED
from monitor.kinds.ct.worklists import for_models, numbered, training_window, window_start
from monitor.kinds.given import nothing_found
from monitor.kinds.record_kind import Level, Line, listed, status_lines
from monitor.progress import Progress
from monitor.reporting.spreadsheets import write_csv
from monitor.reporting.templates import write_document
from monitor.rulepacks import RulePacks
from monitor.site import open_site
from monitor.sources.reading import read_paths

LISTED_PROTOCOLS = 12
OFTEN_MISSING = 0.1  # of the events; a few blanks are normal
# What is lost when every field of a group is missing.
LOSSES = {
    ("event_id",): "a corrected row may count as a new event",
    ("exam_id", "accession", "patient_id"): "events cannot be grouped into exams",
    ("scanner",): "all scanners count as one",
    ("protocol",): "events are grouped by region, or else not at all",
    ("weight_kg", "diameter_cm"): "limits are wider without the patient's size",
    ("age_years",): "children cannot be told from adults",
    ("ctdivol_mgy",): "only the DLP is judged",
    ("dlp_mgycm",): "exam totals are not judged",
    ("phantom_cm",): "limits that depend on the phantom may not apply",
    ("kvp", "tube_current_ma"): "an excess cannot be traced to a setting",
}
REPORT, DETECTION = "ct_validation.html", "ct_detection.csv"


def before_window(events: pd.DataFrame, settings: CtSettings) -> pd.Series:
    times = events["acquired_at"]
    past = times[times <= datetime.now(UTC)]
    return times < window_start(past.max(), settings) if len(past) else pd.Series(False, times.index)


def coverage_lines(events: pd.DataFrame, scores: pd.DataFrame, settings: CtSettings) -> Iterator[Line]:
    judged = scores["status"].isin(JUDGED).to_numpy()
    losses = LOSSES | {(name,): "this predictor is not used" for name in settings.predictors}
    for names, loss in losses.items():
        fields = events.loc[judged, list(names)]
        missing = (fields.isna() | (fields == "")).all(axis=1).mean()
        if missing >= OFTEN_MISSING:
            yield Line("warning", f"{' or '.join(names)} is missing in {missing:.0%} of the events: {loss}.")
    yield from status_lines(scores)

    protocols = scores.assign(modelled=scores["status"] == "modelled")[judged].groupby(["scanner", "protocol"])
    counts = protocols["modelled"].agg(["mean", "size"]).sort_values("size", ascending=False)
    modelled = counts["mean"] > 0.5
    common = counts["size"] >= OWN_EVENTS
    yield from _protocols("ok", "Enough data for the dose model", counts[modelled & common])
    yield from _protocols("note", "Rare, and judged with the help of similar protocols", counts[modelled & ~common])
    yield from _protocols("warning", "Too little data so far, and checked against limits only", counts[~modelled])


def _protocols(level: Level, verdict: str, counts: pd.DataFrame) -> Iterator[Line]:
    names = [f"{scanner or '?'}, {protocol or '?'} ({n:,})" for (scanner, protocol), n in counts["size"].items()]
    if names:
        yield Line(level, listed(f"{verdict}. Scanner, protocol (events):", names, LISTED_PROTOCOLS))


def read_events(paths: Sequence[Path], **layout: Any) -> pd.DataFrame:
    found = read_paths(paths, **layout)
    if found.events.empty:
        raise nothing_found(found, "There is no CT event to validate on.")
    return for_models(numbered(found.events, 1))


def ct_history(config: Config) -> pd.DataFrame:
    with open_site(config) as site, site.store.read() as db:
        return training_window(db, site)


def validate_ct(
    events: pd.DataFrame, out: Path, settings: CtSettings, packs: RulePacks, methods: Sequence[str], progress: Progress
) -> list[Table]:
    """Writes the report and the detection rates, and returns the main tables."""
    report, rates = validate(events, settings, packs, methods, progress)
    write_document(report, out / REPORT)
    write_csv(rates, out / DETECTION)
    return [table for section in report.sections for table in section.tables]
