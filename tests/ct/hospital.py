"""Small simulated departments, and the steps of an audit, for the CT tests and benchmarks."""

from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd

from monitor.config.methods import CtSettings
from monitor.ct.assess import assess
from monitor.ct.events import IDENTIFIERS, NUMBERS, TEXT, exam_keys
from monitor.ct.model.models import fit
from monitor.rulepacks import RulePacks
from tests.ct.simulated import Design, simulate

SETTINGS, PACKS = CtSettings(), RulePacks.load()
MODEL_FLAGS = "residual|technique|setting"


def as_read(table):
    """Any few columns, filled out as a reader would deliver them."""
    blanks = {**dict.fromkeys([*IDENTIFIERS, *TEXT, "status", "reason"], ""), **dict.fromkeys(NUMBERS, np.nan)}
    events = table.assign(**{name: blank for name, blank in blanks.items() if name not in table})
    events = events.astype(dict.fromkeys(NUMBERS, float)).reset_index(drop=True)
    return events.assign(acquired_at=pd.to_datetime(events["acquired_at"], utc=True), key=events.index.astype(str))


def usable(table):
    events = as_read(table).sort_values("acquired_at", kind="stable", ignore_index=True)
    events = events.assign(case=np.arange(len(events)), exam=pd.factorize(exam_keys(events))[0])
    events = events.drop(columns=[*IDENTIFIERS, "key", "status", "reason"])
    return events.assign(new=True, corrected=False, trainable=True, expected_mgy=np.nan, z=np.nan, flags="")


@cache
def _clean():
    design = Design(4000, days=240, protocols=8, fault_share=0, edit_ratios=(), child_share=0, two_phase_share=0)
    return usable(simulate(design).events)


def clean():
    """Three scanners and eight protocols from January to August 2025, with nothing wrong."""
    return _clean().copy()


@cache
def early_model():
    """Fitted on the clean department before June."""
    return fit(_clean()[~since(_clean(), "2025-06-01")], SETTINGS, PACKS)


def since(events, day):
    return events["acquired_at"] >= pd.Timestamp(day, tz="UTC")


def of(events, scanner, protocol="Chest routine"):
    return (events["scanner"] == scanner) & (events["protocol"] == protocol)


def scaled(events, rows, ratio, columns=("tube_current_ma",)):
    events = events.copy()
    events.loc[rows, ["ctdivol_mgy", "dlp_mgycm", *columns]] *= ratio
    return events


def assessed(events, model, charts=None, *, learnt=False, news_since=None, now=None, packs=PACKS, settings=SETTINGS):
    return assess(events, model, charts, learnt=learnt, news_since=news_since, now=now, settings=settings, packs=packs)


def audited(events, until=None, packs=PACKS, settings=SETTINGS):
    new = since(events, until or "1900-01-01")
    model = fit(events[~new] if until else events, settings, packs)
    return assessed(events.assign(new=new), model, learnt=not until, packs=packs, settings=settings)[0]


def nightly(events, first_day, model=None, evenings=None, review=None, charts=None):
    """Each run's assessment: every night, or on some days of 2025. Without a model, one is refitted for every run."""
    events = events.assign(adjustments="")
    refits = model is None
    days = [first_day, *(f"2025-{day}" for day in evenings or ())]
    if not evenings:
        days = pd.date_range(first_day, events["acquired_at"].max().date() + pd.Timedelta(days=1))
    for start, evening in pairwise(pd.to_datetime(days, utc=True)):
        window = events[events["acquired_at"] < evening]
        new = window["acquired_at"] >= start
        model = fit(window[~new], SETTINGS, PACKS, model) if refits else model
        result, charts = assessed(window.assign(new=new), model, charts, now=evening.to_pydatetime())
        for column in ("expected_mgy", "z", "flags", "adjustments"):
            events.loc[new.index[new], column] = result.scores[column].to_numpy()
        charts = review(result, charts) if review else charts
        yield result


def kind(assessment, name):
    return [finding for finding in assessment.findings if finding.kind == name]


def flagged(assessment):
    return assessment.scores["flags"].str.contains(MODEL_FLAGS).to_numpy()


def with_site_rules(text):
    return RulePacks({**PACKS.texts, "ct/site.toml": text})
