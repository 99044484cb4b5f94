from dataclasses import replace

import numpy as np
import pytest

from monitor.plans.model.dvh_pca.organ import fit_organ
from monitor.plans.model.dvh_pca.table import organ_table
from monitor.plans.validation.dvh_paper import contamination, leverage_separation, residual_separation, wsar
from tests.plans.cohorts import cohort

both_organs = pytest.mark.parametrize("organ", ["Bladder", "Rectum"])


def groups(organ):
    """The paper's G1 to G4."""
    clinical = (organ_table(cohort(site, 37), organ) for site in ("prostate", "prostate_nodes", "prostate_bed"))
    return *clinical, organ_table(cohort("prostate", 10, "conformal_arc", first=100), organ)


@both_organs
def test_another_groups_anatomy_has_higher_leverage(organ):
    _, nodes, bed, _ = groups(organ)
    for found in (leverage_separation(bed, nodes), leverage_separation(nodes, bed)):
        assert found.auc > 0.65 and found.p_value < 0.001
        assert found.detected > found.false_alarms


@both_organs
def test_conformal_arcs_have_large_positive_residuals(organ):
    gland, _, _, arcs = groups(organ)
    found = residual_separation(gland, arcs)
    assert found.outliers.mean() > 3
    assert -0.3 < found.inliers.mean() < 0


@both_organs
def test_dosimetric_outliers_do_more_harm_than_geometric_ones(organ):
    gland, nodes, bed, arcs = groups(organ)
    dosimetric, geometric = contamination(gland, arcs, (1, 3, 10)), contamination(bed, nodes, (1, 3, 10))
    errors, geometric_errors = dosimetric.wsar.mean(axis=0), geometric.wsar.mean(axis=0)
    assert np.all(np.diff(errors) > 0) and dosimetric.first_harmful <= 3
    assert errors[-1] / errors[0] > 1.5 > geometric_errors[-1] / geometric_errors[0]


def test_wsar_weighs_the_last_bin_ninety_to_the_first_ones_fifty():
    table = groups("Rectum")[0]
    model = fit_organ(table)
    curves = model.curves(model.features.of(table)).clip(0, 1)
    curves[0] += 0.1
    curves[1, 0] += 0.7
    curves[2, 99] += 0.7
    assert wsar(model, replace(table, curves=curves))[:4] == pytest.approx([10, 0.5, 0.9, 0])
