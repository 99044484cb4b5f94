"""The voxel paper's 28 features, for groups of voxels: each organ in and out of the beam, the targets, and the rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import ndimage

from monitor.errors import Rejected
from monitor.plans.intake.organ_geometry import target_masks
from monitor.plans.records import BODY, PlanRecord

TARGETS = "Targets"
SAMPLE_VOXELS = 300
# A beam this far out of the axial plane (about 10°) makes a plan non-coplanar, and all its voxels one group.
COPLANAR_TILT = 0.17
_MONOMIALS = [list(axes) for degree in (1, 2, 3) for axes in combinations_with_replacement(range(3), degree)]


@dataclass(frozen=True)
class VoxelGroup:
    structure: str
    in_beam: bool
    voxels: np.ndarray  # flat indices
    volume_cc: float  # of the whole structure


@dataclass(frozen=True)
class GroupSample:
    """Doses are over the prescription of each voxel's nearest target, which is `level_gy`."""

    structure: str
    in_beam: bool
    x: np.ndarray
    relative_dose: np.ndarray
    level_gy: np.ndarray
    weight: float  # how many voxels each row stands for


class VoxelFeatures:
    """One plan's distance maps."""

    def __init__(self, record: PlanRecord) -> None:
        masks = target_masks(record.voxels, record.targets) if record.voxels else None
        if record.voxels is None or masks is None:
            raise Rejected("A voxel model needs the plan's contours, with a target among them.")
        self._record, self._voxels, self.grid = record, record.voxels, record.voxels.grid
        self._union, highest = masks
        self._target_ccs = [mask.sum() * self.grid.voxel_cc for mask in masks]
        self._nearest = self._nearest_voxels(self._union)
        self._nearest_highest = self._nearest if np.array_equal(*masks) else self._nearest_voxels(highest)
        self._levels_gy = np.zeros(self.grid.shape, np.float32)
        for target in sorted(record.targets, key=lambda target: target.dose_gy):
            if target.name in self._voxels.packed_masks:
                self._levels_gy[self._voxels.mask(target.name)] = target.dose_gy

    def groups(self) -> Iterator[VoxelGroup]:
        """The body, then organs from the largest down, all less the targets; then the targets."""
        coplanar = all(abs(z) < COPLANAR_TILT for z, _, _ in self._record.beam_directions)
        in_beam = np.logical_or(self._union.any(axis=(1, 2)), not coplanar)
        organs = sorted(self._record.organs, key=lambda name: -self._record.organs[name].volume_cc)
        for name in (name for name in (BODY, *organs) if name in self._voxels.packed_masks):
            mask = self._voxels.mask(name)
            voxels = np.flatnonzero(mask & ~self._union)
            crossed = in_beam[voxels // mask[0].size]
            for side in np.unique(crossed).tolist():
                yield VoxelGroup(name, side, voxels[crossed == side], np.count_nonzero(mask) * self.grid.voxel_cc)
        yield VoxelGroup(TARGETS, True, np.flatnonzero(self._union), self._target_ccs[0])

    def level_gy(self, voxels: np.ndarray) -> np.ndarray:
        return self._levels_gy[tuple(self._nearest[:, voxels])]

    def of(self, voxels: np.ndarray, volume_cc: float) -> np.ndarray:
        """Column 0 is the distance to the nearest target in mm, which is all that SVDL uses."""
        here = np.array(np.unravel_index(voxels, self.grid.shape))
        spacing_mm = np.array(self.grid.spacing_mm, np.float32)[:, None]
        offset_mm, to_highest_mm = (
            (here - nearest[:, voxels]).astype(np.float32) * spacing_mm
            for nearest in (self._nearest, self._nearest_highest)
        )
        distances_mm = np.linalg.norm(offset_mm, axis=0), np.linalg.norm(to_highest_mm, axis=0)
        columns = [distance_mm**power for distance_mm in distances_mm for power in (1, 2, 3)]
        columns += [offset_mm[axes].prod(axis=0) for axes in _MONOMIALS]
        columns += [np.full(len(voxels), cc, np.float32) for cc in (*self._target_ccs, volume_cc)]
        return np.array(columns).T

    def _nearest_voxels(self, mask: np.ndarray) -> np.ndarray:
        nearest = ndimage.distance_transform_edt(
            ~mask, sampling=self.grid.spacing_mm, return_distances=False, return_indices=True
        )
        return nearest.reshape(3, -1)


def sample_plan(record: PlanRecord) -> list[GroupSample]:
    """What the plan adds to training: a sample of each group. Nothing, if it lacks voxels, a dose or a target."""
    dose_gy = record.voxels.dose_gy() if record.voxels else None
    if record.voxels is None or dose_gy is None or target_masks(record.voxels, record.targets) is None:
        return []
    features, rng = VoxelFeatures(record), np.random.default_rng(0)
    samples = []
    for group in features.groups():
        voxels = rng.choice(group.voxels, min(len(group.voxels), SAMPLE_VOXELS), replace=False)
        level_gy = features.level_gy(voxels)
        x, weight = features.of(voxels, group.volume_cc), len(group.voxels) / len(voxels)
        if level_gy.min() > 0:
            relative_dose = dose_gy.ravel()[voxels] / level_gy
            samples.append(GroupSample(group.structure, group.in_beam, x, relative_dose, level_gy, weight))
    return samples
