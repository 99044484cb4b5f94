from functools import cache

import numpy as np

from monitor.demo.plan_simulator import GANTRY_DEG, MACHINE, simulate_plan
from monitor.plans.dvh import dvh_of_samples
from monitor.plans.intake.organ_geometry import organ_geometry
from monitor.plans.records import BODY, PlanRecord, Target, Voxels


@cache
def plan(site, seed, fault=None):
    return simulate_record(site, seed, fault)


def cohort(site, count, fault=None, first=0):
    return [plan(site, seed, fault) for seed in range(first, first + count)]


def simulate_record(site, seed, fault=None):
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
