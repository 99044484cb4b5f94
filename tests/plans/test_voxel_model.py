from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize

from monitor.geometry.grid import Grid
from monitor.plans.model.network.beams import ATTENUATION_PER_MM, Beams, Optimiser, beam_set
from monitor.plans.model.network.voxel_features import Anatomy
from monitor.plans.model.sampling import spaced
from monitor.plans.records import BODY, PlanRecord, Target, Voxels

FROM_FRONT = ((0.0, 1.0, 0.0),)


def phantom(step_mm=4.0, levels_gy=(60.0,), beams=(), target_mm=24):
    """Nested target spheres in a cube, with an organ behind them."""
    count = round(160 / step_mm)
    grid = Grid((step_mm / 2 - 80,) * 3, (step_mm,) * 3, (count,) * 3)
    z, y, x = np.meshgrid(*map(grid.centres_mm, range(3)), indexing="ij")
    targets = tuple(Target(f"PTV_{n}", gy) for n, gy in enumerate(levels_gy))
    masks = {t.name: z**2 + y**2 + x**2 < (target_mm + 4 * n) ** 2 for n, t in enumerate(targets)}
    masks |= {BODY: np.ones(grid.shape, bool), "Rectum": (y - 44) ** 2 + x**2 < 12**2}
    return PlanRecord("prostate", "", targets, levels_gy[0], 30, {}, {}, Voxels.pack(grid, masks, None), beams)


def test_a_ray_follows_attenuation_and_the_inverse_square():
    across = np.arange(-60.0, 61, 4)
    skin = np.array([(z, -100, x) for z in across for x in across], np.float32)
    beams = Beams(beam_set(FROM_FRONT), np.zeros((1, 3), np.float32), skin, 4.0)
    rays = beams.trace(np.array([(0, 0, 0), (0, 100, 0), (0, 0, 20), (0, 100, 22)], np.float32))
    assert rays.depth_mm[:2, 0] == pytest.approx([100, 200])
    assert rays.strength[1, 0] / rays.strength[0, 0] == pytest.approx(np.exp(-100 * ATTENUATION_PER_MM) / 1.1**2, 1e-4)
    assert rays.pixel[2] == rays.pixel[3] != rays.pixel[0]


def test_the_optimiser_reaches_the_non_negative_least_squares_optimum():
    rng = np.random.default_rng(0)
    points = rng.uniform(-12, 12, (400, 3)).astype(np.float32)
    goal, weight = (points[:, 1] > 0).astype(np.float32), np.ones(400, np.float32)
    beams = Beams(beam_set(((0, 1, 0), (0, 0, 1))), points, points * 3, 8.0)
    rays = beams.trace(points)
    optimiser = Optimiser(beams, rays, beams.thickness_mm(rays, np.full(400, 35.0)))
    aperture = optimiser.aperture
    units = np.eye(aperture.size)[aperture.ravel()].reshape(-1, *aperture.shape)
    matrix = np.array([optimiser.influence @ beams.spread(unit).ravel() for unit in units]).T
    dose = optimiser.influence @ optimiser.solve(goal, weight, 0 * weight, 0.0, 1500).ravel()
    assert np.linalg.norm(dose - goal) == pytest.approx(optimize.nnls(matrix, goal)[1], rel=2e-3)


def test_an_arc_is_thinned_evenly_and_keeps_a_vertex_beam():
    arc = tuple((0.0, np.cos(angle), np.sin(angle)) for angle in np.radians(np.arange(0, 360, 2)))
    beams = beam_set((*arc, (1.0, 0.0, 0.0)))
    angles = np.sort(np.degrees(np.arctan2(*beams[beams[:, 0] == 0, 1:].T)))
    assert len(beams) == 12 and beams[:, 0].max() == 1 and np.diff(angles).max() <= 46.1
    assert len(beam_set(())) == 9


def test_the_trial_plan_covers_the_target_and_follows_the_beams():
    anatomy = Anatomy(phantom(beams=FROM_FRONT))
    centre, before, beside = np.ravel_multi_index(np.transpose([(20, 20, 20), (20, 6, 20), (20, 20, 6)]), (40,) * 3)
    doses = anatomy.features(np.array([centre, before, beside]), [])[:, 0]
    assert doses[0] == pytest.approx(1, abs=0.06) and doses[1] > 1.1 and doses[2] < 0.01


@pytest.mark.parametrize(
    "changes",
    [
        {"levels_gy": (70, 66, 60, 54, 45)},
        {"levels_gy": (8,)},
        {"beams": ((1.0, 0.0, 0.0),)},
        {"target_mm": 4},
        {"step_mm": 10.0},
    ],
)
def test_any_levels_beams_and_sizes_give_the_same_finite_features(changes):
    plain, odd = (Anatomy(record) for record in (phantom(), phantom(**changes)))
    usual, features = (one.features(spaced(one.inside[BODY], 500), ["Bladder", "Rectum"]) for one in (plain, odd))
    assert features.shape == usual.shape and abs(features).max() < 100


def test_features_do_not_change_with_the_prescription_or_the_dose():
    record = phantom(levels_gy=(60, 48))
    dosed = replace(record.voxels, dose_cgy=np.ones(record.voxels.grid.shape, np.uint16))
    others = phantom(levels_gy=(30, 24)), replace(record, voxels=dosed)
    first, *rest = (Anatomy(one).features(np.arange(0, 64000, 97), ["Rectum"]) for one in (record, *others))
    assert all(np.array_equal(first, other) for other in rest)
