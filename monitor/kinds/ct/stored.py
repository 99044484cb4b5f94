"""The CT steps of a run."""

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from monitor.ct.assess import CtCharts, accept, assess
from monitor.ct.events import TEXT
from monitor.ct.model.models import CtModel, fit
from monitor.kinds.ct.scoring import window_start, with_scores
from monitor.kinds.steps import Run, fingerprint
from monitor.store import ct, findings, models

REFIT = "CT refit"


def _events(db: Connection, run: Run, waiting: pd.DataFrame, untrainable: np.ndarray) -> pd.DataFrame:
    """The training window and the usable new events, in time order."""
    config = run.site.config
    since = window_start(ct.newest(db) or run.now, config.ct)
    known = ct.window(db, since, config.ct.window_events, config.zone, config.ct.predictors)
    new = waiting[waiting["status"] == ""].drop(columns=["source", "status", "reason"])
    events = pd.concat([known.assign(new=False, corrected=False), new.assign(new=True, flags="")], ignore_index=True)
    events = events.astype(dict.fromkeys(TEXT, "category"))
    events["trainable"] = (events["acquired_at"] >= since) & ~events["case"].isin(untrainable)
    return events.sort_values(["acquired_at", "version"], ignore_index=True)


def _fit(run: Run, events: pd.DataFrame, previous: CtModel | None) -> CtModel | None:
    with run.site.progress("Fitting the CT models", None):
        return fit(events, run.site.config.ct, run.packs, previous)


def _save(db: Connection, run: Run, model: CtModel, events: pd.DataFrame, training: str) -> int:
    trained_on = int(events["trainable"].sum())
    return models.save(
        db, model, run_id=run.id, at=run.now, records="ct", stream="", trained_on=trained_on, training=training
    )


def score_and_refit(run: Run) -> None:
    site, settings = run.site, run.site.config.ct
    with site.store.read() as db:
        waiting = ct.waiting(db, site.config.zone, settings.predictors)
        untrainable = findings.untrainable(db, "ct")
        events = _events(db, run, waiting, untrainable)
        waiting = waiting[["version", "case", "source", "acquired_at", "corrected", "status", "reason"]].copy()
        version = models.in_force(db, "ct").get("")
        model = models.load(db, version.id, CtModel) if version else None
        charts = models.load_charts(db, "ct", CtCharts)
        accepted = findings.accepted_drifts(db, "ct")
    rules = [run.packs.texts[name] for name in run.packs.names("ct")]
    training = fingerprint(len(events) and int(events["version"].max()), untrainable.tolist(), settings, rules)

    if version is None and len(events):
        with run.step(REFIT, "ct"):
            model = _fit(run, events, None)
    if charts is not None:
        for cause in accepted.values():
            charts = accept(charts, cause)
    with site.progress("Scoring CT events", None):
        assessment, charts = assess(
            events,
            model,
            charts,
            learnt=version is None,
            news_since=run.news_since,
            now=run.now,
            settings=settings,
            packs=run.packs,
        )
        scored = with_scores(waiting, assessment)
        with site.store.write() as db:
            # A first model has learnt from these events, so it is saved with their scores or not at all.
            model_id = version.id if version else _save(db, run, model, events, training) if model else None
            ct.add_scores(db, scored, run_id=run.id, model_id=model_id)
            run.settle(db, "ct", scored.rename(columns={"acquired_at": "at"}), assessment)
            models.save_charts(db, charts, run_id=run.id, at=run.now, records="ct")
            findings.mark_accepted(db, accepted)

    if version is not None:
        with run.step(REFIT, "ct"):
            if version.training != training and (refitted := _fit(run, events, model)):
                with site.store.write() as db:
                    _save(db, run, refitted, events, training)
