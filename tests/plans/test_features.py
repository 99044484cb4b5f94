import numpy as np
import pytest

from monitor.geometry.grid import Grid
from monitor.plans.intake.organ_geometry import organ_geometry
from monitor.plans.records import DTH_EDGES_MM, Target, Voxels

GRID = Grid((-59.0, -59.0, -59.0), (2.0, 2.0, 2.0), (60, 60, 60))
Z, Y, X = np.meshgrid(*(GRID.centres_mm(axis) for axis in range(3)), indexing="ij")
RADIUS = np.sqrt(X**2 + Y**2 + Z**2)


def geometry(organ, beams=(), **targets):
    targets = targets or {"PTV_High": RADIUS < 20}
    voxels = Voxels.pack(GRID, {"Body": RADIUS < 200, "Organ": organ, **targets}, None)
    return organ_geometry(voxels, [Target(name, 70 - 10 * i) for i, name in enumerate(targets)], beams)


def test_a_ball_around_the_target_has_the_closed_form_histogram():
    found = geometry(RADIUS < 50)
    assert list(found) == ["Organ"]
    organ = found["Organ"]
    np.testing.assert_allclose(organ.union.dth, np.clip((20 + DTH_EDGES_MM) / 50, 0, 1) ** 3, atol=0.04)
    assert organ.union.overlap == pytest.approx(0.4**3, rel=0.03)
    assert organ.volume_cc == pytest.approx(523.6, rel=0.01)
    assert organ.union.target_cc == pytest.approx(33.5, rel=0.02)


def test_a_quarter_ring_wraps_ninety_degrees():
    quarter = (RADIUS > 30) & (RADIUS < 50) & (abs(Y) < -X)
    assert geometry(quarter)["Organ"].union.wrap_angle_deg == pytest.approx(90, abs=5)


def test_the_field_follows_the_beams():
    above = (abs(X) < 8) & (abs(Y) < 8) & (Z > 35)
    beside = (abs(Z) < 8) & (abs(Y) < 8) & (X > 35)
    assert geometry(above)["Organ"].union.out_of_field == 1
    assert geometry(above, [(-1.0, 0.0, 0.0)])["Organ"].union.out_of_field == 0
    assert geometry(beside)["Organ"].union.out_of_field == 0
    assert geometry(beside, [(0.0, 1.0, 0.0)])["Organ"].union.out_of_field == 1


def test_the_highest_target_is_kept_apart_from_the_union():
    organ = geometry((RADIUS > 15) & (RADIUS < 25), PTV_High=RADIUS < 10, PTV_Low=RADIUS < 30)["Organ"]
    assert (organ.union.overlap, organ.highest.overlap) == (1, 0)


def test_empty_structures_give_nothing():
    assert geometry(RADIUS < 0) == {}
    assert geometry(RADIUS < 30, PTV_High=RADIUS < 0) == {}
