from datetime import UTC, datetime

import numpy as np
import pytest

from monitor.demo.plan_anatomy import SITES
from monitor.demo.plan_files import write_plan
from monitor.demo.plan_simulator import simulate_plan
from monitor.kinds.plans.importing import import_plan
from monitor.plans.dvh import evaluate
from monitor.rulepacks import RulePacks
from monitor.sources.dicom_rt.listing import list_plans
from tests.plans.cohorts import simulate_record

APPROVED_AT = datetime(2026, 3, 4, 15, 30, tzinfo=UTC)
RULES = RulePacks.load()


def listed(folder, site, seed, fault=None, approved_at=APPROVED_AT):
    write_plan(simulate_plan(site, seed, fault), folder, patient_id="SIM1", approved_at=approved_at)
    (row,) = list_plans([folder], approved_only=True, zone=UTC).to_dict("records")
    return row


def imported(folder, site, seed, fault=None):
    return import_plan(listed(folder, site, seed, fault), RULES).record


@pytest.mark.parametrize("site", SITES)
def test_the_files_import_as_the_plan_that_was_simulated(tmp_path, site):
    seed = list(SITES).index(site)
    record, truth = imported(tmp_path, site, seed), simulate_record(site, seed)
    assert (record.targets, record.fractions, record.technique) == (truth.targets, truth.fractions, "VMAT")
    assert site.startswith(record.site) and record.site and not record.unmatched
    for name, dvh in truth.dvhs.items():
        assert record.dvhs[name].mean_gy == pytest.approx(dvh.mean_gy, abs=1.5)
    assert all(evaluate(record.dvhs[target.name], "D95%[Gy]") > 0.95 * target.dose_gy for target in record.targets)


def test_approval_is_written(tmp_path):
    assert listed(tmp_path / "a", "prostate", 0)["finished_at"] == APPROVED_AT
    assert listed(tmp_path / "b", "prostate", 0, approved_at=None)["status"] == "excluded"


def test_a_seed_gives_one_patient():
    first, again, other = (simulate_plan("lung", seed).dose_gy for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("site", SITES)
def test_each_dose_fault_changes_what_it_says(site):
    usual, poor, cold = (simulate_plan(site, 3, fault) for fault in (None, "poor_sparing", "underdosed_target"))
    anatomy = usual.anatomy
    organ = next(each for each in anatomy.organs if each.name == anatomy.neglected_organ).mask(anatomy.grid)
    target = anatomy.targets[0].mask(anatomy.grid)
    assert poor.dose_gy[organ].mean() > 1.2 * usual.dose_gy[organ].mean()
    assert poor.dose_gy[target].mean() == pytest.approx(usual.dose_gy[target].mean())
    assert np.percentile(cold.dose_gy[target], 5) < 0.9 * anatomy.targets[0].dose_gy


def test_an_over_complex_plan_has_many_small_apertures(tmp_path):
    usual, busy = (imported(tmp_path / str(fault), "prostate", 0, fault).complexity for fault in (None, "over_complex"))
    assert busy["SAS10"] > 3 * usual["SAS10"]
