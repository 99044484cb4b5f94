"""The CT half of `audit`."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd

from monitor.config.ct import CtSettings
from monitor.ct.assess import assess
from monitor.ct.events import FIELDS, IDENTIFIERS, exam_keys, screen
from monitor.ct.model.models import fit
from monitor.errors import FitError, UserError
from monitor.findings.assessment import Assessment
from monitor.findings.finding import case_label
from monitor.kinds.ct.scoring import SCORE_COLUMNS, with_scores
from monitor.oneoff.audit_output import Audited
from monitor.rulepacks import RulePacks


def numbered(events: pd.DataFrame, first: int) -> pd.DataFrame:
    events = screen(events)
    return events.assign(case=first + np.arange(len(events)), exam=first + pd.factorize(exam_keys(events))[0])


def for_models(events: pd.DataFrame) -> pd.DataFrame:
    usable = events.drop(columns=[*IDENTIFIERS, "key", "status", "reason"])[events["status"] == ""]
    usable = usable.assign(new=True, corrected=False, trainable=True, expected_mgy=np.nan, z=np.nan, flags="")
    return usable.sort_values(["acquired_at", "case"], ignore_index=True)


def _assess(training: pd.DataFrame, later: pd.DataFrame | None, packs: RulePacks) -> tuple[Assessment, tuple[str, ...]]:
    """Fit on `training`, and find what is wrong in `later`, or else in `training` itself."""
    settings, model = CtSettings(), None
    problems: tuple[str, ...] = ()
    try:
        model = fit(training, settings, packs) if len(training) else None
    except FitError as error:
        problems = (f"CT fit: {error}",)
    if later is None:
        return assess(training, model, None, learnt=True, news_since=None, now=None, settings=settings, packs=packs)[
            0
        ], problems
    end = training["acquired_at"].max() + pd.Timedelta(seconds=1)
    past, charts = assess(training, model, None, learnt=True, news_since=end, now=None, settings=settings, packs=packs)
    known = with_scores(training.assign(status="", reason=""), past)[training.columns].assign(new=False)
    events = pd.concat([known, later]).sort_values(["acquired_at", "case"], ignore_index=True)
    new, _ = assess(events, model, charts, learnt=False, news_since=None, now=None, settings=settings, packs=packs)
    return replace(new, scores=pd.concat([past.scores, new.scores])), problems


def audit_ct(events: pd.DataFrame, baseline: pd.DataFrame | None, until: datetime | None, packs: RulePacks) -> Audited:
    events = numbered(events, 1)
    training, later = for_models(events), None
    if baseline is not None:
        training, later = for_models(numbered(baseline, len(events) + 1)), training
    elif until is not None:
        before = training["acquired_at"] < until
        training, later = training[before], training[~before]
    if later is not None and training.empty:
        raise UserError(
            "The baseline holds no usable CT event. Choose another, or leave it out to fit on what is given."
        )
    assessment, problems = _assess(training, later, packs)
    scores = with_scores(events, assessment)[[*FIELDS, *SCORE_COLUMNS, "case"]]
    named = {case for finding in assessment.findings for case in finding.cases}
    ids = scores[scores["case"].isin(named)].set_index("case")["event_id"].to_dict()
    return Audited(
        "ct", "ct_scores.csv", scores, assessment, {case: ids.get(case) or case_label(case) for case in named}, problems
    )
