"""Simulated plans, with or without a planted fault. A site and a seed always give the same patient."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from monitor.demo.plan_anatomy import SITES, Anatomy, Patient, Structure
from monitor.geometry.grid import Grid

# A conformal arc spares no organ: the pelvic paper's dosimetric outlier.
Fault = Literal["poor_sparing", "unusual_anatomy", "underdosed_target", "over_complex", "conformal_arc"]

MACHINE = "Linac1"
PLANNER_SD = 0.03  # of an organ's sparing
NEGLECT = 0.55  # the sparing that a poor plan loses
PLATEAU_MM = 2.0  # of full dose around a target
STEEP_MM, BATH_MM = 14.0, 75.0  # over which its two parts then fall off
BATH_SHARE = 0.8
# The dose left one slice beyond the field's end, as penumbra and as scatter.
PENUMBRA, SCATTER = 0.5, 0.88
LEAF_EDGES_MM = np.concatenate([np.arange(-200, -100, 10), np.arange(-100, 100, 5), np.arange(100, 201, 10)])
GANTRY_DEG = np.linspace(181, 539, 31) % 360


@dataclass(frozen=True)
class Arc:
    isocentre_mm: np.ndarray  # (z, y, x)
    leaves_mm: np.ndarray  # by control point, bank and leaf
    jaws_mm: np.ndarray  # X1, X2, then Y1, Y2
    monitor_units: float


@dataclass(frozen=True)
class SimulatedPlan:
    anatomy: Anatomy
    dose_gy: np.ndarray  # on the anatomy's grid
    arc: Arc
    planner: int  # picks among each structure's names


def simulate_plan(site: str, seed: int, fault: Fault | None = None) -> SimulatedPlan:
    """`site` is one of SITES."""
    rng = np.random.default_rng([seed, list(SITES).index(site)])
    anatomy = SITES[site](Patient(rng, unusual=fault == "unusual_anatomy"))
    sparing = {organ.name: organ.sparing + rng.normal(0, PLANNER_SD) for organ in anatomy.organs}
    if fault == "poor_sparing":
        sparing[anatomy.neglected_organ] -= NEGLECT
    if fault == "conformal_arc":
        sparing = dict.fromkeys(sparing, -0.1)
    dose_gy = _draw_dose_gy(anatomy, sparing, rng)
    if fault == "underdosed_target":
        dose_gy = _with_cold_spot(dose_gy, anatomy)
    openness = {"over_complex": 0.16, "conformal_arc": 1.0}.get(fault or "", rng.normal(0.55, 0.03))
    return SimulatedPlan(anatomy, dose_gy, _shape_arc(anatomy, openness, rng), int(rng.integers(6)))


def _draw_dose_gy(anatomy: Anatomy, sparing: dict[str, float], rng: np.random.Generator) -> np.ndarray:
    """Drawn from distances; no beam is traced. `sparing` is the share taken from each organ's dose."""
    grid = anatomy.grid
    bath = rng.normal(0.55, 0.012)
    kept = np.ones(grid.shape, np.float32)
    for organ in anatomy.organs:
        share = np.exp(-np.square(_spread_mm(organ, grid).clip(0, 60) / 12))
        kept *= 1 - sparing[organ.name] * share
    dose_gy, baths_gy = np.zeros((2, *grid.shape), np.float32)
    for target in anatomy.targets:
        level_gy = target.dose_gy * rng.normal(1.02, 0.003)
        for part in target.parts:
            beyond_mm = (_spread_mm(replace(target, parts=(part,)), grid) - PLATEAU_MM).clip(0, 2000)
            # Coverage comes first, so sparing takes hold only some millimetres out.
            spared = kept + (1 - kept) * np.exp(-beyond_mm / 5)
            wide = bath * np.exp(-beyond_mm / BATH_MM) * spared
            steep = (1 - bath) * np.exp(-beyond_mm / STEEP_MM) * spared
            np.maximum(dose_gy, level_gy * (wide + steep).clip(max=1), out=dose_gy)
            baths_gy += level_gy * wide
    # Tissue between several targets lies in the beams of each.
    ceiling_gy = 0.9 * anatomy.targets[-1].dose_gy
    np.maximum(dose_gy, ceiling_gy * np.tanh(BATH_SHARE * baths_gy / ceiling_gy), out=dose_gy)
    dose_gy = np.maximum(_along_patient(dose_gy, PENUMBRA), 0.06 * _along_patient(dose_gy, SCATTER))
    for axis in range(3):
        ripple = 1 + 0.008 * np.sin(grid.centres_mm(axis) / rng.uniform(5, 9) + rng.uniform(0, 2 * np.pi))
        np.moveaxis(dose_gy, axis, -1)[...] *= ripple.astype(np.float32)
    return dose_gy * anatomy.body.mask(grid)


def _with_cold_spot(dose_gy: np.ndarray, anatomy: Anatomy) -> np.ndarray:
    """The upper part of the highest-dose target loses up to a fifth of its dose."""
    grid, solid = anatomy.grid, anatomy.targets[0].parts[0]
    above = (grid.centres_mm(0) - solid.centre_mm[0]) / solid.radii_mm[0]
    return dose_gy * (1 - 0.2 * np.exp(-np.square((above - 0.7) / 0.6))).astype(np.float32)[:, None, None]


def _spread_mm(structure: Structure, grid: Grid) -> np.ndarray:
    """The distance within each slice, with the structure reaching nearly one slice further up and down."""
    distance_mm = structure.distance_mm(grid)
    neighbours_mm = np.minimum(distance_mm[:-2], distance_mm[2:]) + 2 * PLATEAU_MM
    np.minimum(distance_mm[1:-1], neighbours_mm, out=distance_mm[1:-1])
    return distance_mm


def _along_patient(dose_gy: np.ndarray, share: float) -> np.ndarray:
    """No slice has less than `share` of its neighbour's dose."""
    spread = dose_gy.copy()
    for slices in (spread, spread[::-1]):
        for index in range(1, len(slices)):
            np.maximum(slices[index], share * slices[index - 1], out=slices[index])
    return spread


def _shape_arc(anatomy: Anatomy, openness: float, rng: np.random.Generator) -> Arc:
    """Leaves follow the targets' outline, and leave the share `openness` of its width open on average."""
    contours = [part.contours_mm(anatomy.grid) for target in anatomy.targets for part in target.parts]
    outline_mm = np.concatenate(contours).reshape(-1, 3)
    isocentre_mm = np.round((outline_mm.min(axis=0) + outline_mm.max(axis=0)) / 2)
    z, y, x = (outline_mm - isocentre_mm).T
    across_mm = np.outer(x, np.cos(np.radians(GANTRY_DEG))) + np.outer(y, np.sin(np.radians(GANTRY_DEG)))

    middles_mm = (LEAF_EDGES_MM[:-1] + LEAF_EDGES_MM[1:]) / 2
    leaves_mm = np.zeros((len(GANTRY_DEG), 2, len(middles_mm)))
    for leaf, middle_mm in enumerate(middles_mm):
        behind = across_mm[np.abs(z - middle_mm) <= 5]
        if len(behind):
            leaves_mm[:, :, leaf] = np.column_stack([behind.min(axis=0) - 5, behind.max(axis=0) + 5])
    width_mm = leaves_mm[:, 1] - leaves_mm[:, 0]
    gap_mm = width_mm * (openness * rng.lognormal(0, 0.6 * (1 - openness), width_mm.shape)).clip(0.01, 1)
    sweep = np.arange(len(GANTRY_DEG))[:, None] / 2 + rng.normal(0, 0.25 / openness, width_mm.shape)
    leaves_mm[:, 0] += (width_mm - gap_mm) * (1 + np.sin(sweep)) / 2
    leaves_mm[:, 1] = leaves_mm[:, 0] + gap_mm

    jaws_mm = np.array([[across_mm.min() - 8, across_mm.max() + 8], [z.min() - 8, z.max() + 8]])
    fraction_gy = anatomy.targets[0].dose_gy / anatomy.fractions
    return Arc(isocentre_mm, leaves_mm, jaws_mm, float(140 * fraction_gy / openness * rng.normal(1, 0.04)))
