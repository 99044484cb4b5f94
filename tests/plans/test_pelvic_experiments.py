from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import stats

from monitor.plans.model.dvh_pca.organ import fit_organ, organ_table
from monitor.plans.validation.paper_methods import Separation, contamination, first_harmful, separation, wsar
from tests.plans.cohorts import cohort

both_organs = pytest.mark.parametrize("organ", ["Bladder", "Rectum"])


@cache
def groups(organ):
    """The paper's G1 to G4."""
    clinical = (organ_table(cohort(site, 37), organ) for site in ("prostate", "prostate_nodes", "prostate_bed"))
    return *clinical, organ_table(cohort("prostate", 10, "conformal_arc", first=100), organ)


@both_organs
def test_another_groups_anatomy_has_higher_leverage(organ):
    _, nodes, bed, _ = groups(organ)
    for found in (separation(bed, nodes), separation(nodes, bed)):
        auc, cut = found.roc()
        assert auc > 0.65 and stats.ranksums(found.outliers, found.inliers.ravel()).pvalue < 0.001
        assert found.detected() > np.mean(found.inliers > cut)


@both_organs
def test_conformal_arcs_have_large_positive_residuals(organ):
    gland, _, _, arcs = groups(organ)
    found = separation(gland, arcs, "studentized")
    assert found.outliers.mean() > 3
    assert -0.3 < found.inliers.mean() < 0


@both_organs
def test_dosimetric_outliers_do_more_harm_than_geometric_ones(organ):
    gland, nodes, bed, arcs = groups(organ)
    dosimetric, geometric = contamination(gland, arcs, (1, 3, 10)), contamination(bed, nodes, (1, 3, 10))
    errors, geometric_errors = (np.mean(list(found.values()), axis=1) for found in (dosimetric, geometric))
    assert np.all(np.diff(errors) > 0) and first_harmful(dosimetric) <= 3
    assert errors[-1] / errors[0] > 1.5 > geometric_errors[-1] / geometric_errors[0]


def test_wsar_weighs_the_last_bin_ninety_to_the_first_ones_fifty():
    table = groups("Rectum")[0]
    model = fit_organ(table)
    curves = model.curves(model.features.of(table)).clip(0, 1)
    curves[0] += 0.1
    curves[1, 0] += 0.7
    curves[2, 99] += 0.7
    assert wsar(model, replace(table, curves=curves))[:4] == pytest.approx([10, 0.5, 0.9, 0])


@pytest.mark.parametrize("seed", range(3))
def test_the_auc_and_youdens_cut_follow_their_definitions(seed):
    rng = np.random.default_rng(seed)
    inliers, outliers = rng.normal(0, 1, 200).round(1), rng.normal(1, 1, 37).round(1)
    auc, cut = Separation(inliers, outliers).roc()
    assert auc == pytest.approx(np.mean(np.sign(outliers[:, None] - inliers) + 1) / 2)
    scores = np.unique([*inliers, *outliers])
    midpoints = (scores[:-1] + scores[1:]) / 2
    assert cut == max(midpoints, key=lambda at: np.mean(inliers <= at) - np.mean(outliers <= at))


def test_groups_that_are_all_alike_have_a_cut_and_no_separation():
    assert Separation(np.full(5, 0.2), np.full(3, 0.2)).roc() == (0.5, 0.2)
