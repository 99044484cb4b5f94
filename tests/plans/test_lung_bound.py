from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree
from sklearn.linear_model import QuantileRegressor

from monitor.plans.dvh import evaluate
from monitor.plans.model.lung_bound import fit_lung_bound, metric_values, read_lungs
from monitor.plans.records import DTH_EDGES_MM, Dvh, OrganGeometry, PlanRecord, Target, TargetRelation
from tests.plans.cohorts import cohort, plan

DOSES_GY = np.arange(0, 60, 0.1)


def planted(near, excess, prescription_gy=55.0):
    """At 55 Gy the best plan has V5 = 20 + 70·near and V20 = 2 + 50·near."""
    v5, v20 = 0.2 + 0.7 * near + excess, 0.02 + 0.5 * near + excess / 2
    fraction = np.interp(DOSES_GY, [0, 4, 6, 19, 21, 55], [1, v5 + 0.02, v5 - 0.02, v20 + 0.005, v20 - 0.005, 0])
    bin_gy = 0.1 * prescription_gy / 55
    dvh = Dvh(3500, 1.0, float(np.trapezoid(fraction) * bin_gy), bin_gy, fraction)
    relation = TargetRelation(np.interp(DTH_EDGES_MM, [0, 50, 150], [0, near, 1]), 0.02, None, None, 200)
    organs = {"Lungs-GTV": OrganGeometry(3500, relation, relation)}
    targets = (Target("PTV_High", prescription_gy),)
    return PlanRecord("lung", "VMAT", targets, prescription_gy, 20, {"Lungs-GTV": dvh}, organs, None)


@pytest.fixture(scope="module")
def bound():
    rng = np.random.default_rng(0)
    nears, excesses = rng.uniform(0.15, 0.6, 80), rng.exponential(0.05, 80)
    return fit_lung_bound(list(map(planted, nears, excesses, rng.choice([55.0, 60.0, 66.0], 80))))


def test_the_planted_lines_are_recovered_across_prescriptions(bound):
    assert bound.line("V5Gy", 55) == pytest.approx((70, 20), abs=2)
    assert bound.line("V20Gy", 55) == pytest.approx((50, 2), abs=1)


def test_the_line_is_the_quantile_regression(bound):
    theirs = QuantileRegressor(quantile=0.1, alpha=0)
    theirs.fit(bound.near_fractions[:, None], metric_values(bound.curves, "V20Gy", 60))
    assert bound.line("V20Gy", 60) == pytest.approx((*theirs.coef_, theirs.intercept_))


def test_room_is_the_planted_excess(bound):
    poor, best = planted(0.4, 0.1), planted(0.4, 0)
    mean_gap_gy = poor.dvhs["Lungs-GTV"].mean_gy - best.dvhs["Lungs-GTV"].mean_gy
    assert [room.room for room in bound.room(poor)] == pytest.approx([10, 5, mean_gap_gy], rel=0.1)
    assert [room.room for room in bound.room(planted(0.4, -0.05))] == [0, 0, 0]


def test_a_prescription_scales_the_dose_axis_and_not_the_volume(bound):
    best = planted(0.4, 0, 66.0)
    truth = [evaluate(best.dvhs["Lungs-GTV"], metric) for metric in ("V5Gy[%]", "V20Gy[%]", "Mean[Gy]")]
    assert [room.bound for room in bound.room(best)] == pytest.approx(truth, rel=0.03)
    at_55 = [room.bound for room in bound.room(planted(0.4, 0))]
    assert [room.bound for room in bound.room(best, paper_scaling=True)] == pytest.approx(1.2 * np.array(at_55))


def test_a_plan_without_a_dose_gets_bounds_and_odd_anatomy_is_marked(bound):
    room = bound.room(replace(planted(0.9, 0), dvhs={}))[0]
    assert room.room is None and room.extrapolated
    assert not bound.room(planted(0.4, 0))[0].extrapolated


def test_the_near_fraction_is_the_share_of_lung_within_5_cm():
    record = plan("lung", 0)
    lungs, target = (np.argwhere(record.voxels.mask(n)) * record.voxels.grid.spacing_mm for n in ("Lungs", "PTV_High"))
    from_centres_mm = KDTree(target).query(lungs[::7])[0]
    _, _, near, _ = read_lungs(record)
    assert near == pytest.approx(np.mean(from_centres_mm - 2 <= 50), abs=0.01)


def test_other_sites_and_small_streams_have_no_bound(bound):
    assert fit_lung_bound(cohort("prostate", 12)) is None
    assert fit_lung_bound(cohort("lung", 9)) is None
    assert bound.room(plan("prostate", 0)) == ()
