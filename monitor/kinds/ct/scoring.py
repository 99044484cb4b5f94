"""Scoring a table of CT events, for the service and for `audit` alike."""

from datetime import datetime

import pandas as pd

from monitor.config.ct import CtSettings
from monitor.ct.events import SCORE_NUMBERS
from monitor.findings.assessment import Assessment

SCORE_COLUMNS = ["status", "reason", *SCORE_NUMBERS, "flags"]


def window_start(newest: datetime, settings: CtSettings) -> datetime:
    """Counted back from the newest event, so that an old export still trains a model."""
    start: datetime = pd.Timestamp(newest).tz_convert("UTC") - pd.DateOffset(months=settings.window_months)
    return start


def with_scores(events: pd.DataFrame, assessment: Assessment) -> pd.DataFrame:
    """Give each event its score. Those that were rejected or excluded beforehand keep their status."""
    scores = assessment.scores.set_index("case").reindex(events["case"], columns=SCORE_COLUMNS).set_axis(events.index)
    usable = events["status"] == ""
    text = {name: scores[name].astype("str").where(usable, events[name]) for name in ("status", "reason")}
    numbers = {name: scores[name].astype(float) for name in SCORE_NUMBERS}
    return events.assign(**text, **numbers, flags=scores["flags"].astype("str").fillna(""))
