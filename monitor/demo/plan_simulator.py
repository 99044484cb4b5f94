"""Simulated plans, with or without a planted fault. A site and a seed always give the same patient."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from monitor.demo.plan_anatomy import SITES, Anatomy, Patient
from monitor.demo.plan_arcs import GANTRY_DEG, Arc, shape_arc
from monitor.demo.plan_dose import draw_dose_gy, with_cold_spot
from monitor.plans.dvh import dvh_of_samples
from monitor.plans.intake.organ_geometry import organ_geometry
from monitor.plans.records import BODY, PlanRecord, Target, Voxels

# A conformal arc spares no organ: the pelvic paper's dosimetric outlier.
Fault = Literal["poor_sparing", "unusual_anatomy", "underdosed_target", "over_complex", "conformal_arc"]

MACHINE = "Linac1"
PLANNER_SD = 0.03
NEGLECT = 0.55


@dataclass(frozen=True)
class SimulatedPlan:
    anatomy: Anatomy
    dose_gy: np.ndarray  # on the anatomy's grid
    arc: Arc
    planner: int  # picks among each structure's names


def simulate_plan(site: str, seed: int, fault: Fault | None = None) -> SimulatedPlan:
    """`site` is one of SITES. "poor_sparing" neglects `anatomy.spoilt_organ`."""
    rng = np.random.default_rng([seed, list(SITES).index(site)])
    anatomy = SITES[site](Patient(rng, unusual=fault == "unusual_anatomy"))
    sparing = {organ.name: organ.sparing + rng.normal(0, PLANNER_SD) for organ in anatomy.organs}
    if fault == "poor_sparing":
        sparing[anatomy.spoilt_organ] -= NEGLECT
    if fault == "conformal_arc":
        sparing = dict.fromkeys(sparing, -0.1)
    dose_gy = draw_dose_gy(anatomy, sparing, rng)
    if fault == "underdosed_target":
        dose_gy = with_cold_spot(dose_gy, anatomy)
    openness = {"over_complex": 0.16, "conformal_arc": 1.0}.get(fault or "", rng.normal(0.55, 0.03))
    return SimulatedPlan(anatomy, dose_gy, shape_arc(anatomy, openness, rng), int(rng.integers(6)))


def simulate_record(site: str, seed: int, fault: Fault | None = None) -> PlanRecord:
    """The plan as the models see it, without the trip through DICOM, and so without complexity metrics."""
    plan = simulate_plan(site, seed, fault)
    anatomy, grid = plan.anatomy, plan.anatomy.grid
    masks = {structure.name: structure.mask(grid) for structure in (anatomy.body, *anatomy.targets, *anatomy.organs)}
    voxels = Voxels.pack(grid, masks, plan.dose_gy)
    targets = tuple(Target(target.name, float(target.dose_gy)) for target in anatomy.targets)
    beams = tuple((0.0, float(np.cos(angle)), float(-np.sin(angle))) for angle in np.radians(GANTRY_DEG))
    return PlanRecord(
        site=site,
        technique="VMAT",
        targets=targets,
        prescription_gy=targets[0].dose_gy,
        fractions=anatomy.fractions,
        dvhs={name: dvh_of_samples(plan.dose_gy[masks[name]], grid.voxel_cc) for name in masks if name != BODY},
        organs=organ_geometry(voxels, targets, beams),
        voxels=voxels,
        beam_directions=beams,
        machine=MACHINE,
    )
