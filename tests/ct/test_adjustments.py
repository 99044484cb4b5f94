import json
from functools import cache

import numpy as np
import pandas as pd
import pytest

from monitor.ct.assess import accept, rescore
from monitor.ct.model.models import fit
from monitor.ct.report.wording import adjustment_sentences
from tests.ct.hospital import PACKS, SETTINGS, assessed, clean, early_model, kind, nightly, of, scaled, since

JULY, AUGUST = "2025-07-01", "2025-08-01"
MODELS_OWN = ["expected_mgy", "low_mgy", "high_mgy", "z", "expected_dlp_mgycm"]


def chest(events, start="2025-06-20"):
    return of(events, "CT1") & since(events, start)


def drift():
    return scaled(clean(), chest(clean()), 1.5), early_model(), None, JULY


def accepted_drift():
    events = scaled(clean(), chest(clean()), 1.7)
    first, charts = assessed(events[~since(events, AUGUST)].assign(new=chest), early_model())
    return events, early_model(), accept(charts, kind(first, "drift")[0].cause), AUGUST


@cache
def learnt_drift():
    """A refit has learnt a doubled dose, and the last exam has 1.7 times that."""
    events = scaled(clean(), chest(clean(), "2025-06-01"), 2)
    past = events[~since(events, AUGUST)]
    _, charts = assessed(past.assign(new=since(past, "2025-06-01")), early_model())
    model = fit(past, SETTINGS, PACKS)
    row = events.index[chest(events) & events["weight_kg"].between(60, 90)][-1]
    expected = rescored(events.loc[[row]], model)["expected_mgy"][0]
    return scaled(events, row, 1.7 * expected / events["ctdivol_mgy"][row]), model, charts, AUGUST


def new_protocol(ratio=4):
    events = clean()
    rows = events.index[chest(events) & events["weight_kg"].notna()][-12:]
    events.loc[rows, "protocol"] = "Thorax"
    return scaled(events, rows, ratio), early_model(), None, JULY


def constant_protocol():
    events, *rest = new_protocol()
    rows = events["protocol"] == "Thorax"
    events.loc[rows, "ctdivol_mgy"] = np.random.default_rng(0).normal(9, 0.02, rows.sum())
    return events, *rest


def new_voltage():
    events = clean()
    events.loc[chest(events), "tube_current_ma"] *= (events["kvp"] / 80) ** 2.6
    events.loc[chest(events), "kvp"] = 80
    return events, early_model(), None, JULY


def stray_region():
    events = clean()
    events.loc[events.index[chest(events)][-1], ["region", "diameter_cm"]] = "Head", 30
    return events, early_model(), None, JULY


def rescored(events, model):
    return rescore(events, model, learnt=False, settings=SETTINGS, packs=PACKS)


def run(history):
    events, model, charts, start = history()
    result, _ = assessed(events.assign(new=since(events, start)), model, charts)
    return events[since(events, start)].reset_index(drop=True), model, result


@pytest.mark.parametrize(
    ("history", "rule", "reason", "words"),
    [
        (drift, "drift", "after a drift", "mGy, the level that a drift had reached"),
        (accepted_drift, "approved_level", "after a drift", "mGy, the protocol's approved level"),
        (learnt_drift, "pinned_baseline", "after a drift", "mGy, the baseline from before a drift"),
        (new_protocol, "new_stream", "the protocol's own exams", "this new protocol's own exams"),
        (constant_protocol, "fixed_current", "on this scanner", "showed a fixed tube current"),
        (new_voltage, "usual_setting", "^$", "had tube voltage 80 kV"),
        (stray_region, "usual_region", "^$", "usual region: Chest"),
    ],
)
def test_the_stored_adjustments_reproduce_every_score(history, rule, reason, words):
    events, model, result = run(history)
    scores = result.scores
    events["adjustments"] = scores["adjustments"]
    pd.testing.assert_frame_equal(rescored(events, model), scores, rtol=1e-9)

    adjusted = scores[scores["adjustments"].str.contains(f'"rule":"{rule}"')]
    assert adjusted["reason"].str.contains(reason).all()
    assert words in " ".join(adjustment_sentences(adjusted["adjustments"].iloc[-1]))
    alone = events["exam"] == events["exam"][adjusted.index[-1]]
    pd.testing.assert_frame_equal(rescored(events[alone], model), scores[alone].reset_index(drop=True), rtol=1e-9)
    pd.testing.assert_frame_equal(rescored(events.drop(columns="adjustments"), model)[MODELS_OWN], scores[MODELS_OWN])


def test_three_times_the_baseline_is_urgent_and_says_so_beside_the_models_dose():
    events, _, result = run(learnt_drift)
    (finding,) = [one for one in kind(result, "outlier") if one.urgent]
    (score,) = result.scores[result.scores["case"].isin(finding.cases)].itertuples()
    (stored,) = json.loads(score.adjustments)
    dose = events["ctdivol_mgy"][score.Index]
    assert f"mGy, {dose / stored['level']:.1f} times the {stored['level']:.3g} that is the baseline" in finding.summary
    assert f"and 70% above the {score.expected_mgy:.3g} that the model now expects" in finding.summary
    per_scan = [factor for cause, *_, factor in finding.tables[0].rows if cause not in ("Scan length", "Acquisitions")]
    assert np.prod(per_scan) == pytest.approx(finding.dose_ratio) and finding.dose_ratio > 3
    series = {one.label: one for one in finding.charts[0].series}
    limit, point = series["3 times the baseline"], series["This scan"]
    assert np.interp(point.x[0], limit.x, limit.y) == pytest.approx(3 * stored["level"], rel=0.02)
    assert point.y[0] > 3 * stored["level"]


def test_an_urgent_exam_is_not_withdrawn_when_the_drift_rises_to_meet_it():
    events, model, charts, _ = learnt_drift()
    events = scaled(events, chest(events, "2025-08-10") & (events["case"] < events["case"].max() - 100), 1.8)
    nights = list(nightly(events, AUGUST, model, ["08-11", "08-12", "08-14", "08-18", "09-01"], charts=charts))
    urgent = {one.cause for night in nights for one in kind(night, "outlier") if one.urgent}
    assert urgent
    assert not urgent & {cause for night in nights for cause in night.recovered}
