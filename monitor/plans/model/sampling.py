"""What every voxel model reads from a plan's grid. Voxels go by flat index."""

import numpy as np

from monitor.geometry.grid import Grid
from monitor.plans.records import PlanRecord, Target, Voxels


def has_contours(record: PlanRecord, with_dose: bool = False) -> bool:
    if record.voxels is None or (with_dose and record.voxels.dose_cgy is None):
        return False
    masks = record.voxels.packed_masks
    return any(target.name in masks and masks[target.name].any() for target in record.targets)


def target_levels(voxels: Voxels, targets: tuple[Target, ...], unit_gy: float = 1) -> np.ndarray:
    levels = np.zeros(voxels.grid.shape, np.float32)
    for target in sorted(targets, key=lambda target: target.dose_gy):
        if target.name in voxels.packed_masks:
            levels[voxels.mask(target.name)] = target.dose_gy / unit_gy
    return levels


def spaced(indices: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of them, one from each equal run, jittered so as not to beat against the grid."""
    if len(indices) <= count:
        return indices
    jitter = np.random.default_rng(0).random(count)
    edges = np.arange(count + 1) * len(indices) // count
    return indices[edges[:-1] + (jitter * np.diff(edges)).astype(int)]


def position_mm(grid: Grid, voxels: np.ndarray) -> np.ndarray:
    """From the grid's first voxel."""
    return (np.stack(np.unravel_index(voxels, grid.shape), axis=1) * grid.spacing_mm).astype(np.float32)
