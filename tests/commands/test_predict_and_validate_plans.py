"""`predict` and `validate plans`, through DICOM files."""

import shutil

import numpy as np
import pandas as pd
import pydicom
import pytest
from typer.testing import CliRunner

from monitor.cli.app import app
from monitor.config.methods import PlanSettings
from monitor.demo.plan_files import write_plan
from monitor.demo.plan_simulator import simulate_plan
from monitor.errors import UserError
from monitor.kinds.plans.predict import predict
from monitor.kinds.plans.validate import REPORT, validate_plans
from monitor.kinds.plans.worklists import read_plan_files
from monitor.plans.model.voxel_regression import regressors
from monitor.plans.records import PlanCase
from monitor.plans.streams import by_stream
from monitor.progress import no_progress
from monitor.rulepacks import RulePacks
from tests.plans.cohorts import cohort
from tests.sites import TODAY


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("plans")
    for seed in range(21):
        place = root / ("baseline" if seed < 20 else "whole") / str(seed)
        write_plan(simulate_plan("prostate", seed), place, patient_id=f"P{seed}", approved_at=None)
    write_plan(simulate_plan("lung", 0), root / "lung", patient_id="L0", approved_at=None)
    (root / "sets").mkdir()
    for name, place in (("prostate", "whole/20"), ("lung", "lung")):
        shutil.copy(root / place / "RS.dcm", root / "sets" / f"{name}.dcm")
    return root


def test_contours_alone_give_a_dose_dvhs_and_objectives_near_the_real_plan(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # starting workers would cost more than the import
    arguments = ["predict", folder / "sets", "--baseline", folder / "baseline", "--out", tmp_path, "--prescription", 78]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0 and "Doses predicted: 1" in result.output and "no model for lung" in result.output

    real = read_plan_files([folder / "whole"], RulePacks.load(), no_progress).cases[0].record
    scores = pd.read_csv(tmp_path / "plan_scores.csv").query("patient_id == 'P20' and metric == 'Mean[Gy]'")
    errors_gy = [row.expected - real.dvhs[row.structure].mean_gy for row in scores.itertuples()]
    assert len(errors_gy) >= 3 and np.abs(errors_gy).mean() < 2 and scores["value"].isna().all()

    dose = pydicom.dcmread(tmp_path / scores["dose_file"].iloc[0])
    structures = pydicom.dcmread(folder / "sets" / "prostate.dcm")
    assert dose.ReferencedStructureSetSequence[0].ReferencedSOPInstanceUID == structures.SOPInstanceUID
    dose_gy, voxel_cc = (
        dose.pixel_array * dose.DoseGridScaling,
        np.prod(dose.PixelSpacing) * dose.GridFrameOffsetVector[1] / 1000,
    )
    for level_gy in (40, 74):
        real_cc = (real.voxels.dose_gy() > level_gy).sum() * real.voxels.grid.voxel_cc
        assert (dose_gy > level_gy).sum() * voxel_cc == pytest.approx(real_cc, rel=0.15)

    dvhs, objectives = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("dvhs", "objectives"))
    assert dvhs.groupby("structure")["expected_gy"].is_monotonic_decreasing.all()
    assert (objectives["aim_gy"] < objectives["at_most_gy"]).all() and "Rectum" in set(objectives["structure"])
    assert "nine equispaced coplanar" in (tmp_path / "report.html").read_text("utf-8")


def test_predict_says_what_is_missing(folder, tmp_path):
    with pytest.raises(UserError, match=r"needs 20 like plans with a dose\.\nprostate VMAT, 45 Gy or more: 1"):
        predict([folder / "sets"], [folder / "whole"], tmp_path)
    with pytest.raises(UserError, match="no DICOM-RT structure set"):
        predict([tmp_path], [folder / "baseline"], tmp_path)


def test_validation_compares_every_model_and_catches_injected_plans(tmp_path, monkeypatch):
    # The report fits ν-SVR hundreds of times, and its time grows with the square of the rows.
    monkeypatch.setitem(regressors.FIT_VOXELS, "svr", 300)
    monkeypatch.setitem(regressors.TUNING_VOXELS, "svr", 100)
    plans = [PlanCase(n, TODAY, record) for n, record in enumerate(cohort("prostate", 15) + cohort("lung", 2))]
    models, left_out = validate_plans(by_stream(plans), tmp_path, PlanSettings(min_plans=10))
    *tried, guess = models.rows
    assert len(tried) == 5 and sum("in use" in row[0] for row in tried) == 1
    assert min(row[1] for row in tried) < guess[1] and max(row[-1] for row in tried) > 80
    assert left_out.rows[0][1:] == (2, "needs 8 more")
    assert "learning curve" in (tmp_path / REPORT).read_text("utf-8")


def test_validate_says_how_many_plans_it_needs(folder, tmp_path):
    with pytest.raises(UserError, match="has 1; needs 19 more"):
        CliRunner().invoke(
            app, ["validate", "plans", str(folder / "whole"), "--out", str(tmp_path)], catch_exceptions=False
        )
