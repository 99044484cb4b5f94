"""The plan half of `audit`."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import pandas as pd

from monitor.config.plans import PlanSettings
from monitor.errors import FitError, UserError
from monitor.kinds.plans.plan_files import read_plan_files
from monitor.oneoff.audit_output import PLAN_COLUMNS, Audited
from monitor.plans.assess import assess
from monitor.plans.model.stream_model import PlanModel, fit
from monitor.plans.records import PlanCase
from monitor.plans.streams import by_stream
from monitor.progress import Progress
from monitor.rulepacks import RulePacks


def fit_streams(
    plans: Sequence[PlanCase], settings: PlanSettings, progress: Progress
) -> tuple[dict[str, PlanModel], dict[str, int], tuple[str, ...]]:
    """Each stream's model and number of plans, and the fits that failed."""
    streams = by_stream(plans)
    models, problems = {}, []
    for stream, members in streams.items():
        try:
            with progress(f"Fitting {stream}", None):
                if model := fit(members[-settings.window_plans :], settings):
                    models[stream] = model
        except FitError as error:
            problems.append(f"{stream} fit: {error}")
    return models, {stream: len(members) for stream, members in streams.items()}, tuple(problems)


def named_scores(rows: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """The table of plan_scores.csv, in which a plan that could not be read has one row with the reason."""
    unread = rows.loc[rows["status"] != "", ["case", "status", "reason"]]
    table = pd.concat([scores, unread]).merge(rows[["case", "plan_id", "patient_id"]], on="case")
    return table.reindex(columns=[*PLAN_COLUMNS, *table.columns.difference(PLAN_COLUMNS)]).sort_values(
        "case", kind="stable"
    )


def audit_plans(
    paths: Sequence[Path],
    baseline: Sequence[Path] | None,
    until: datetime | None,
    packs: RulePacks,
    progress: Progress,
    *,
    first_case: int,
) -> Audited:
    settings = PlanSettings()
    given = read_plan_files(paths, packs, progress, first_case=first_case)
    training = [plan for plan in given.cases if until is None or plan.finished_at < until]
    if baseline is not None:
        training = read_plan_files(baseline, packs, progress, first_case=first_case + len(given.rows)).cases
    if not training and (until or baseline is not None):
        raise UserError("The baseline holds no usable plan. Choose another, or leave it out to fit on what is given.")
    models, counts, problems = fit_streams(training, settings, progress)
    with progress("Scoring plans", None):
        assessment, _ = assess(given.cases, models, counts, None, news_since=until, settings=settings, packs=packs)
    names = given.rows.set_index("case")["plan_id"].astype("str").fillna("").to_dict()
    return Audited("plans", "plan_scores.csv", named_scores(given.rows, assessment.scores), assessment, names, problems)
