"""CT events for the lifecycle: a site's new ones beside its training window, or those in some files."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from monitor.config.methods import CtSettings
from monitor.ct.events import IDENTIFIERS, SCORE_NUMBERS, TEXT, exam_keys, screen
from monitor.findings.finding import case_label
from monitor.kinds.given import CT_SCORES, TABLES, unusable_baseline
from monitor.kinds.run import Run
from monitor.kinds.worklist import Audited, Batch, GivenWorklist, StoredWorklist, TrainingSet, digest_of
from monitor.site import Site
from monitor.store import ct_events, findings, models


@dataclass(frozen=True)
class EventBatch(Batch):
    """Its records are the training window and the `new` events, in time order."""

    learnt: bool | np.ndarray = False  # whether the model was fitted on the new events too
    now: datetime | None = None  # None in an audit, where no scanner can fall silent


def window_start(newest: datetime, settings: CtSettings) -> datetime:
    """Counted back from the newest event, so that an old export still trains a model."""
    start: datetime = pd.Timestamp(newest).tz_convert("UTC") - pd.DateOffset(months=settings.window_months)
    return start


def with_scores(events: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """Give each event its score. Those that were rejected or excluded beforehand keep their status."""
    scores = scores.set_index("case").reindex(events["case"], columns=[*CT_SCORES, "adjustments"])
    scores = scores.set_axis(events.index)
    usable = events["status"] == ""
    outcome = {name: scores[name].astype("str").where(usable, events[name]) for name in ("status", "reason")}
    numbers = {name: scores[name].astype(float) for name in SCORE_NUMBERS}
    text = {name: scores[name].astype("str").fillna("") for name in ("flags", "adjustments")}
    return events.assign(**outcome, **numbers, **text)


def training_window(db: Connection, site: Site, new: pd.DataFrame | None = None) -> pd.DataFrame:
    """The scored events that the models see, with any usable `new` ones, in time order."""
    settings = site.config.ct
    since = window_start(ct_events.newest(db) or site.clock(), settings)
    known = ct_events.window(db, since, settings.window_events, site.config.zone, settings.predictors)
    parts = [known.assign(new=False, corrected=False, run_id=0)]
    if new is not None:
        parts.append(new.drop(columns=["source", "status", "reason"]).assign(new=True, flags="", adjustments=""))
    events = pd.concat(parts, ignore_index=True).astype(dict.fromkeys(TEXT, "category"))
    events["trainable"] = (events["acquired_at"] >= since) & ~events["case"].isin(findings.untrainable(db, "ct"))
    return events.sort_values(["acquired_at", "version"], ignore_index=True)


class WaitingEvents(StoredWorklist):
    def __init__(self, run: Run) -> None:
        self.run = run
        config = run.site.config
        with run.site.store.read() as db:
            waiting = ct_events.waiting(db, config.zone, config.ct.predictors)
            self.events = events = training_window(db, run.site, waiting[waiting["status"] == ""])
            untrainable = findings.untrainable(db, "ct").tolist()
        self.waiting = waiting[["version", "case", "source", "acquired_at", "corrected", "status", "reason"]].copy()
        if len(events):
            pack_texts = [run.packs.texts[name] for name in run.packs.names("ct")]
            digest = digest_of(int(events["version"].max()), untrainable, config.ct, pack_texts)
            self.training_sets = [TrainingSet("", int(events["trainable"].sum()), lambda: events, digest)]

    def batches(self) -> Iterator[Batch]:
        with self.run.site.store.read() as db:
            fitted = models.in_force(db, "ct").get("")
        learnt = self.events["run_id"].to_numpy() <= (fitted.run_id if fitted else 0)
        yield EventBatch(self.events, self.run.news_since, learnt=learnt, now=self.run.now)

    def save_scores(
        self, db: Connection, batch: Batch, scores: pd.DataFrame, model_ids: dict[str, int]
    ) -> pd.DataFrame:
        scored = with_scores(self.waiting, scores)
        ct_events.add_scores(db, scored, run_id=self.run.id, model_id=model_ids.get(""))
        return scored.rename(columns={"acquired_at": "at"})


def numbered(events: pd.DataFrame, first_case: int) -> pd.DataFrame:
    """Screened, with numbers for cases and exams."""
    events = screen(events)
    exams = pd.factorize(exam_keys(events))[0]
    return events.assign(case=first_case + np.arange(len(events)), exam=first_case + exams)


def for_models(events: pd.DataFrame) -> pd.DataFrame:
    usable = events.drop(columns=[*IDENTIFIERS, "key", "status", "reason"])[events["status"] == ""]
    usable = usable.assign(new=True, corrected=False, trainable=True, expected_mgy=np.nan, z=np.nan, flags="")
    return usable.assign(adjustments="").sort_values(["acquired_at", "case"], ignore_index=True)


class GivenEvents(GivenWorklist):
    """With a baseline this is two runs in one: the first pins the charts on it, and the second has the findings."""

    def __init__(
        self, events: pd.DataFrame, baseline: pd.DataFrame | None, until: datetime | None, first_case: int
    ) -> None:
        super().__init__()
        self.size = len(events)
        self.events = numbered(events, first_case)
        training = for_models(self.events)
        self.later = None
        if baseline is not None:
            self.later = training
            training = for_models(numbered(baseline, first_case + self.size))
        elif until is not None:
            self.later = training[training["acquired_at"] >= until]
            training = training[training["acquired_at"] < until]
        self.training = training
        if len(training):
            self.training_sets = [TrainingSet("", len(training), lambda: training)]
        elif self.later is not None:
            raise unusable_baseline("CT event")

    def batches(self) -> Iterator[Batch]:
        if self.later is None:
            yield EventBatch(self.training, learnt=True)
            return
        end = self.training["acquired_at"].max() + pd.Timedelta(seconds=1)
        yield EventBatch(self.training, news_since=end, learnt=True)
        known = with_scores(self.training.assign(status="", reason=""), self.assessments[0].scores)
        events = pd.concat([known[self.training.columns].assign(new=False), self.later])
        yield EventBatch(events.sort_values(["acquired_at", "case"], ignore_index=True))

    def outcome(self) -> Audited:
        every_score = pd.concat([assessment.scores for assessment in self.assessments])
        assessment = replace(self.assessments[-1], scores=every_score)
        scores = with_scores(self.events, every_score)[TABLES["ct_scores"]]
        named = {case for finding in assessment.findings for case in finding.cases}
        event_ids = scores[scores["case"].isin(named)].set_index("case")["event_id"].to_dict()
        names = {case: event_ids.get(case) or case_label(case) for case in named}
        return Audited("ct", scores, assessment, names)
