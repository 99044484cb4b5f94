from dataclasses import replace

import numpy as np
import pytest
from sklearn.svm import NuSVR

from monitor.errors import FitError, Rejected
from monitor.plans.model.voxel_regression import regressors
from monitor.plans.model.voxel_regression.features import VoxelFeatures, sample_plan
from monitor.plans.model.voxel_regression.regressors import PublishedModel, Scaling, fit_samples, fit_svdl, fit_svr
from monitor.plans.validation.paper_methods import organ_error
from monitor.store.packing import pack, unpack
from tests.plans.cohorts import cohort, plan


def fit_published(records, method):
    return fit_samples([sample_plan(record) for record in records], method)


@pytest.fixture(scope="module")
def samples():
    return [sample_plan(record) for record in cohort("prostate_nodes", 8)]


@pytest.mark.parametrize(("method", "components"), [("svdl", None), ("spectral", None), ("spectral", 20), ("svr", 20)])
def test_a_stored_model_predicts_a_new_patient_from_contours_alone(samples, method, components, monkeypatch):
    monkeypatch.setitem(regressors.FIT_VOXELS, "svr", 500)
    monkeypatch.setitem(regressors.TUNING_VOXELS, "svr", 150)
    model = unpack(pack(fit_samples(samples, method, components)), PublishedModel)
    record = plan("prostate_nodes", 100)
    dose_gy = model.predict(replace(record, dvhs={}, voxels=replace(record.voxels, dose_cgy=None)))
    for name, dvh in record.dvhs.items():
        assert dose_gy[record.voxels.mask(name)].mean() == pytest.approx(dvh.mean_gy, abs=4)
    body = record.voxels.mask("Body")
    planned_gy = record.voxels.dose_gy()[body]
    assert np.var(dose_gy[body] - planned_gy) < 0.25 * planned_gy.var()


def test_a_fold_fits_only_the_groups_that_it_needs_and_predicts_them_alike(samples):
    groups = [("Bladder", True), ("Heart", False)]
    whole, part = fit_samples(samples, "svdl"), fit_samples(samples, "svdl", only_for=groups)
    assert (list(part.in_beam), list(part.out_of_beam)) == (["Bladder"], ["Body"])
    x = samples[0]["Body", True].x
    assert all(np.array_equal(part.relative_dose(group, x), whole.relative_dose(group, x)) for group in groups)


def test_svdl_takes_the_median_at_each_distance():
    distances_mm = np.repeat([1.0, 6.0, 11.0], 5)[:, None]
    doses = np.array([9, 9, 9, 0, 90, 5, 5, 5, 50, 50, 1, 1, 1, 1, 1])
    assert list(fit_svdl(distances_mm, doses).predict(np.array([[1], [6], [8.5], [99]]))) == [9, 5, 3, 1]


def test_stored_support_vectors_predict_as_libsvm_does():
    x = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    y = np.sin(x[:, 0]) + x[:, 1] ** 2
    scaled = (x - x.mean(axis=0)) / x.std(axis=0)
    theirs = NuSVR(nu=0.5, C=1, gamma=0.1).fit(scaled, y).predict(scaled)
    np.testing.assert_allclose(fit_svr(Scaling.fit(x, None), x, y, 1.0, 0.1).predict(x), theirs, atol=0.01)


def test_only_coplanar_plans_have_voxels_out_of_the_beam():
    record = plan("prostate", 0)
    bladder = {in_beam: sample for (name, in_beam), sample in sample_plan(record).items() if name == "Bladder"}
    assert bladder[True].x.shape[1] == 28
    assert bladder[True].relative_dose.mean() > 3 * bladder[False].relative_dose.mean()
    assert all(in_beam for _, in_beam in VoxelFeatures(replace(record, beam_directions=((0.6, 0.8, 0.0),))).groups())


def test_an_organ_new_to_the_model_is_predicted_as_unnamed_tissue():
    model, record = fit_published(cohort("prostate", 4), "svdl"), plan("lung", 0)
    lungs_gy = model.predict(record, organs_only=True)[record.voxels.mask("Lungs")]
    assert lungs_gy.mean() == pytest.approx(record.dvhs["Lungs"].mean_gy, rel=0.3)


def test_plans_without_voxels_get_a_clear_error():
    bare = [replace(record, voxels=None) for record in cohort("prostate", 4)]
    with pytest.raises(FitError, match="at least 3 plans with contours and a dose"):
        fit_published(bare, "svdl")
    with pytest.raises(Rejected, match="needs the plan's contours"):
        fit_published(cohort("prostate", 4), "svdl").predict(bare[0])


def test_swapped_voxels_have_an_error_but_the_same_dvh():
    doses_gy, weights = np.array([10.0, 40.0]), np.ones(2)
    assert organ_error(doses_gy, doses_gy[::-1], weights) == (30, 30, 0)
    *_, dvh_difference = organ_error(doses_gy, doses_gy + 10, weights)
    assert dvh_difference == pytest.approx(20, abs=0.05)
