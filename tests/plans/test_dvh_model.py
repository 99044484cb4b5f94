from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm

from monitor.plans.dvh import dvh_of_samples
from monitor.plans.model.dvh_pca.limits import DvhModel, fit_dvh_model, fitting_streams
from monitor.plans.model.dvh_pca.organ import fit_organ, organ_table
from monitor.plans.model.predictor import BAND_SDS
from monitor.store.packing import pack, unpack
from tests.plans.cohorts import cohort, plan


@pytest.fixture(scope="module")
def model():
    return fit_dvh_model(cohort("prostate", 37))


@pytest.fixture(scope="module")
def new_scores(model):
    return [model.score(record) for record in cohort("prostate", 40, first=100)]


def flags(scores):
    return {(organ, flag) for organ, s in scores.items() for flag in ("unusual", "poorly_spared") if getattr(s, flag)}


def test_new_plans_are_predicted_from_their_anatomy(new_scores):
    planned = np.array([record.dvhs["Bladder"].mean_gy for record in cohort("prostate", 40, first=100)])
    expected = np.array([scores["Bladder"].expected.mean_gy for scores in new_scores])
    assert np.abs(planned - expected).mean() < 0.25 * planned.std()
    assert np.mean([abs(scores["Bladder"].studentized) <= BAND_SDS for scores in new_scores]) >= 0.85


def test_ordinary_plans_are_seldom_flagged(new_scores):
    assert sum(bool(flags(scores)) for scores in new_scores) <= 2


def test_a_poorly_spared_organ_is_flagged_and_lies_above_its_band(model):
    record = plan("prostate", 100, "poor_sparing")
    scores = model.score(record)
    assert flags(scores) == {("Rectum", "poorly_spared")}
    rectum = scores["Rectum"]
    assert np.all(np.diff(rectum.expected.fraction) <= 0)
    assert rectum.studentized > BAND_SDS and rectum.expected.mean_gy < record.dvhs["Rectum"].mean_gy


def test_unusual_anatomy_names_its_feature_and_is_never_called_poor(model):
    record = plan("prostate", 100, "unusual_anatomy")
    scores = model.score(replace(record, dvhs=dict.fromkeys(record.dvhs, record.dvhs["PTV_High"])))
    assert {flag for _, flag in flags(scores)} == {"unusual"}
    volume = f"volume of the targets {record.organs['Rectum'].union.target_cc:.0f} cc (training plans"
    assert any(phrase.startswith(volume) for phrase in scores["Rectum"].out_of_range)


def test_a_misfiled_plan_is_sent_to_the_model_that_fits_it(model):
    models = {"gland": model, "nodes": fit_dvh_model(cohort("prostate_nodes", 37))}
    assert fitting_streams(plan("prostate_nodes", 100), models) == ["nodes"]
    assert fitting_streams(plan("lung", 0), models) == []


def test_cleaning_removes_odd_anatomy_and_poor_plans_but_keeps_good_ones():
    good = plan("prostate", 102)
    halved = replace(good.dvhs["Rectum"], bin_gy=good.dvhs["Rectum"].bin_gy / 2)
    planted = [plan("prostate", 100, "unusual_anatomy"), plan("prostate", 100, "poor_sparing")]
    fitted = fit_dvh_model([*planted, replace(good, dvhs=good.dvhs | {"Rectum": halved}), *cohort("prostate", 37)])
    assert 0 in fitted.organs["Bladder"].geometric
    assert fitted.organs["Rectum"].dosimetric == (1,)
    assert fitted.held_out[0]["Bladder"].unusual
    assert fitted.held_out[1]["Rectum"].poorly_spared
    assert fitted.held_out[2]["Rectum"].studentized < -3 and not flags(fitted.held_out[2])


def test_diagnostics_of_the_first_component_match_statsmodels():
    table = organ_table(cohort("prostate", 37), "Rectum")
    organ = fit_organ(table)
    x = organ.features.of(table)[:, organ.regressions[0].columns]
    theirs = sm.OLS(organ.dvh.scores(table.curves)[:, 0], sm.add_constant(x)).fit().get_influence()
    np.testing.assert_allclose(organ.influence(table).studentized, theirs.resid_studentized_external)
    np.testing.assert_allclose(organ.diagnose(organ.features.of(table), table.curves)[0], theirs.hat_matrix_diag)


def test_the_expected_dvh_ignores_the_plans_own_dose_and_scales_with_its_prescription(model):
    record = plan("prostate", 100)
    undosed = model.score(replace(record, dvhs={}, prescription_gy=39.0))["Rectum"]
    assert undosed.studentized is None and np.isnan(undosed.mean_gy)
    assert undosed.expected.mean_gy == pytest.approx(model.score(record)["Rectum"].expected.mean_gy / 2)


def test_records_without_voxels_field_or_wrap_angle_are_modelled():
    def bare(record):
        organ = record.organs["Rectum"]
        relation = replace(organ.union, out_of_field=None, wrap_angle_deg=None)
        organs = {"Rectum": replace(organ, union=relation, highest=relation)}
        return replace(record, voxels=None, organs=organs, dvhs={"Rectum": record.dvhs["Rectum"]})

    fitted = fit_dvh_model([bare(record) for record in cohort("prostate", 37)])
    assert fitted.score(bare(plan("prostate", 100, "poor_sparing")))["Rectum"].poorly_spared
    assert not flags(fitted.score(plan("prostate", 100)))


def test_rare_organs_and_organs_off_the_dose_grid_are_left_out():
    records = cohort("prostate", 12)
    cut = [replace(r, dvhs=r.dvhs | {"Bladder": replace(r.dvhs["Bladder"], covered=0.5)}) for r in records[:3]]
    fitted = fit_dvh_model([*cut, *records[3:], plan("lung", 0)])
    assert set(fitted.organs) == {"Rectum", "Femur_Head_L", "Femur_Head_R"}
    assert fitted.held_out[-1] == {}


def test_copies_of_one_plan_give_a_finite_model():
    record = plan("prostate", 0)
    record = replace(record, dvhs=record.dvhs | {"Bladder": dvh_of_samples(np.zeros(9), 1.0)})
    scores = fit_dvh_model([record] * 12).score(record)
    assert not flags(scores)
    assert scores["Rectum"].expected.mean_gy == pytest.approx(record.dvhs["Rectum"].mean_gy, abs=0.05)


def test_a_cut_from_labelled_groups_replaces_the_calibrated_one():
    scores = fit_dvh_model(cohort("prostate", 37), {"Bladder": 0.11}).held_out
    assert all(score["Bladder"].unusual == (score["Bladder"].leverage > 0.11) for score in scores)
    assert sum(score["Bladder"].unusual for score in scores) > 5


def test_a_stored_model_scores_the_same(model):
    record = plan("prostate", 100)
    assert (
        unpack(pack(model), DvhModel).score(record)["Rectum"].studentized == model.score(record)["Rectum"].studentized
    )
