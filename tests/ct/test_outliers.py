import math

import numpy as np
import pandas as pd
import pytest
from statsmodels.regression.linear_model import OLS
from statsmodels.tools import add_constant

from monitor.config.methods import CtSettings
from monitor.ct.assess import rescore
from monitor.ct.model.models import CtModel, fit
from monitor.errors import FitError
from monitor.store.packing import pack, unpack
from tests.ct.hospital import (
    PACKS,
    SETTINGS,
    assessed,
    audited,
    clean,
    early_model,
    flagged,
    kind,
    of,
    scaled,
    since,
    usable,
)
from tests.ct.simulated import Design, simulate


def late_exam(events):
    """A middling patient's chest scan, after the early model's data."""
    middling = events["weight_kg"].between(65, 80) & events["height_cm"].notna()
    return events.index[of(events, "CT2") & since(events, "2025-07-01") & middling][0]


def judged(events, row):
    result, _ = assessed(events.assign(new=events["exam"] == events["exam"][row]), early_model())
    return result.scores.iloc[-1], kind(result, "outlier")


def factors(finding):
    return {row[0]: row[3] for row in finding.tables[0].rows}


def test_planted_faults_are_found_with_few_false_alarms():
    hospital = simulate(Design(9000, protocols=25, fault_share=0.01, edit_ratios=(), seed=3))
    hits, faulty = (
        flagged(audited(usable(hospital.events))),
        hospital.events["event_id"].isin(hospital.faults["event_id"]),
    )
    assert 2 * (hits & faulty).sum() / (hits.sum() + faulty.sum()) > 0.75


def test_clean_data_are_rarely_flagged_and_z_is_standard():
    events, result = clean(), audited(clean())
    assert flagged(result).mean() < 0.005
    assert result.scores["z"][events["modulation"] != "NONE"].std() == pytest.approx(1, abs=0.07)
    assert {finding.kind for finding in result.findings} <= {"outlier"}


@pytest.mark.parametrize(
    "columns", [["scanner", "protocol", "ctdivol_mgy"], ["protocol", "dlp_mgycm"], ["ctdivol_mgy"]]
)
def test_bare_tables_with_heavy_tails_and_dates_alone_are_modelled_quietly(columns):
    table = simulate(Design(3000, fault_share=0, edit_ratios=(), noise=0.25, tail_degrees=2.5)).events
    result = audited(usable(table[columns].assign(acquired_at=table["acquired_at"].dt.date)))
    assert flagged(result).mean() < 0.03
    assert (result.scores["status"] == "modelled").mean() > 0.99


def test_a_second_regular_dose_level_is_practice():
    events = clean()
    events.loc[of(events, "CT1"), "ctdivol_mgy"] = np.resize([5.0] * 6 + [8.0], of(events, "CT1").sum())
    assert not flagged(audited(events.assign(tube_current_ma=np.nan, kvp=np.nan)))[of(events, "CT1")].any()


def test_a_recurring_gross_fault_is_not_learnt_as_normal():
    events = clean()
    rows = events.index[of(events, "CT1") & events["weight_kg"].notna()][::10]
    assert flagged(audited(scaled(events, rows, 3)))[rows].mean() > 0.95


def test_frequent_faults_in_a_small_table_do_not_pass_for_heavy_tails():
    events = clean()[of(clean(), "CT2") & clean()["weight_kg"].notna()][:200].reset_index(drop=True)
    assert flagged(audited(scaled(events, events.index[5::20], 2)))[5::20].mean() >= 0.9


def test_an_overdose_is_put_down_to_tube_current_and_its_chart_shows_it():
    row = late_exam(events := clean())
    score, (finding,) = judged(scaled(events, row, 2.2), row)
    assert "residual" in score["flags"]
    assert finding.summary.startswith("CT2, Chest routine, ")
    assert "expected for a patient of this size" in finding.summary
    assert factors(finding)["Tube current"] == pytest.approx(finding.dose_ratio, rel=0.05)
    assert not finding.urgent
    band, *_, point = finding.charts[0].series
    assert np.interp(point.x[0], band.x, band.y_high) == pytest.approx(score["high_mgy"], rel=0.02)
    assert point.y[0] > score["high_mgy"]


def test_a_wrong_voltage_is_named_and_the_factors_multiply_to_the_excess():
    row = late_exam(events := clean())
    events = scaled(events, row, (140 / events["kvp"][row]) ** 2.6, ())
    events.loc[row, "kvp"] = 140
    score, (finding,) = judged(events, row)
    assert "setting" in score["flags"]
    assert "Tube voltage was 140 kV" in finding.summary
    parts = factors(finding)
    assert math.prod(parts.values()) / parts["Scan length"] == pytest.approx(finding.dose_ratio)


@pytest.mark.parametrize(
    ("ratio", "columns", "flag", "urgent"),
    [(1.4, (), "technique", False), (0.4, ("tube_current_ma",), "residual", False), (4, (), "residual", True)],
)
def test_misreported_low_and_threefold_doses(ratio, columns, flag, urgent):
    row = late_exam(events := clean())
    score, (finding,) = judged(scaled(events, row, ratio, columns), row)
    assert flag in score["flags"]
    assert finding.urgent == urgent


def test_a_long_scan_and_a_repeat_each_make_one_finding_for_the_exam():
    row = late_exam(events := clean())
    longer = events.copy()
    longer.loc[row, ["scan_length_mm", "dlp_mgycm"]] *= 1.9
    score, (finding,) = judged(longer, row)
    assert "length" in score["flags"]
    assert factors(finding)["Scan length"] > 1.6
    repeated = pd.concat([events.loc[:row], events.loc[[row]].assign(case=10**6)], ignore_index=True)
    score, (finding,) = judged(repeated, row)
    assert "repeat" in score["flags"]
    assert "2 acquisitions, where 1 is usual" in finding.summary


def test_a_missing_weight_widens_the_limits():
    row = late_exam(events := clean())
    weighed, unweighed = (judged(table, row)[0] for table in (events, events.assign(weight_kg=np.nan)))
    assert unweighed["high_mgy"] / unweighed["low_mgy"] > 1.5 * weighed["high_mgy"] / weighed["low_mgy"]


def test_a_new_protocol_borrows_and_says_so_but_a_new_phantom_or_a_child_does_not():
    row = late_exam(events := clean())
    assert "borrows" in judged(events.assign(protocol="Never seen"), row)[0]["reason"]
    for other in ({"acquisition_type": "stationary"}, {"age_years": 6.0, "weight_kg": 22.0}):
        score, _ = judged(events.assign(**other), row)
        assert (score["status"], bool(score["reason"])) == ("rules_only", True)


def test_a_lone_wrong_dose_cannot_vouch_for_itself_in_a_thin_stream():
    events = clean()
    rows = events.index[of(events, "CT1") & events["weight_kg"].between(60, 90)][:4]
    events.loc[rows, "protocol"] = "Rare"
    assert flagged(audited(scaled(events, rows[1], 2.5)))[rows].tolist() == [False, True, False, False]


def test_leverage_is_the_hat_value_of_statsmodels_and_raises_no_finding():
    events = clean().dropna(subset=["weight_kg", "height_cm"]).reset_index(drop=True)
    result = audited(events)
    reference = OLS(events["ctdivol_mgy"], add_constant(events[["weight_kg", "height_cm", "age_years"]]))
    assert result.scores["leverage"].to_numpy() == pytest.approx(reference.fit().get_influence().hat_matrix_diag)
    marked = result.scores["case"][result.scores["flags"] == "leverage"]
    assert 0.003 < len(marked) / len(events) < 0.007
    assert not set(marked) & {case for finding in result.findings for case in finding.cases}


def test_declared_predictors_explain_dose():
    events = clean()
    events["arms"], events["offset_cm"] = np.resize(["up"] * 29 + ["down"], len(events)), events["case"] % 7.0
    events = scaled(events, events["arms"] == "down", 2.5)
    events["ctdivol_mgy"] *= np.exp(0.05 * events["offset_cm"])
    chest = (events["protocol"] == "Chest routine") & (events["arms"] == "down")
    assert flagged(audited(events))[chest].mean() > 0.3
    assert flagged(audited(events, settings=CtSettings(predictors=("arms", "offset_cm"))))[chest].mean() < 0.05


def test_letter_case_and_categorical_columns_change_no_score():
    events = clean()[:1200]
    other = events.assign(protocol=events["protocol"].mask(events["case"] % 3 == 0, events["protocol"].str.upper()))
    other = other.astype(dict.fromkeys(other.select_dtypes("str"), "category"))
    pd.testing.assert_frame_equal(audited(other).scores, audited(events).scores, atol=1e-6)


@pytest.mark.parametrize("count", [0, 1, 19, 20, 35])
def test_every_event_of_a_tiny_table_gets_a_status(count):
    scores = audited(clean()[of(clean(), "CT1")][:count]).scores
    assert scores["status"].tolist() == ["modelled" if count >= 20 else "rules_only"] * count


def test_a_stored_model_reproduces_a_score_from_the_row_alone():
    row = late_exam(events := clean())
    alone = rescore(
        events.loc[[row]], unpack(pack(early_model()), CtModel), learnt=False, settings=SETTINGS, packs=PACKS
    )
    assert alone["z"][0] == pytest.approx(judged(events, row)[0]["z"])


def test_a_refit_spoilt_by_older_records_is_refused():
    events = clean()
    older = events[~since(events, "2025-06-01")]
    mixed_up = pd.concat([events, *[older.assign(weight_kg=5500 / older["weight_kg"])] * 3])
    spoilt = mixed_up.sort_values("acquired_at", kind="stable").assign(case=np.arange(len(mixed_up)))
    with pytest.raises(FitError, match="misses the latest doses"):
        fit(spoilt, SETTINGS, PACKS, early_model())
