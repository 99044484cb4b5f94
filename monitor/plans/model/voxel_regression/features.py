"""The voxel paper's 28 features, for groups of voxels: each organ in and out of the beam, the targets, and the rest."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations_with_replacement

import numpy as np
from scipy import ndimage

from monitor.errors import Rejected
from monitor.plans.intake.organ_geometry import target_masks
from monitor.plans.model.sampling import has_contours, target_levels
from monitor.plans.records import BODY, PlanRecord

TARGETS = "Targets"
SAMPLE_VOXELS = 300  # from each group of a plan
# A beam this far out of the axial plane (about 10°) makes a plan non-coplanar, and all its voxels one group.
COPLANAR_TILT = 0.17
_MONOMIALS = [list(axes) for degree in (1, 2, 3) for axes in combinations_with_replacement(range(3), degree)]

Group = tuple[str, bool]  # a structure, and whether its voxels are in the beam


@dataclass(frozen=True)
class GroupSample:
    """Doses are over the prescription of each voxel's nearest target, which is `level_gy`."""

    x: np.ndarray
    relative_dose: np.ndarray
    level_gy: np.ndarray
    weight: float  # how many voxels each row stands for


PlanSample = dict[Group, GroupSample]


class VoxelFeatures:
    """One plan's groups of voxels and distance maps."""

    def __init__(self, record: PlanRecord) -> None:
        masks = target_masks(record.voxels, record.targets) if record.voxels else None
        if record.voxels is None or masks is None:
            raise Rejected("A voxel model needs the plan's contours, with a target among them.")
        self._record = record
        self._voxels = record.voxels
        self.grid = record.voxels.grid
        self._union, self._highest = masks
        self._target_ccs = [mask.sum() * self.grid.voxel_cc for mask in masks]
        self._levels_gy = target_levels(record.voxels, record.targets)

    def groups(self, organs_only: bool = False) -> dict[Group, np.ndarray]:
        """Flat indices: the body, then organs from the largest down, all less the targets; then the targets."""
        coplanar = all(abs(z) < COPLANAR_TILT for z, _, _ in self._record.beam_directions)
        in_beam = np.logical_or(self._union.any(axis=(1, 2)), not coplanar)
        organs = sorted(self._record.organs, key=lambda name: -self._record.organs[name].volume_cc)
        groups: dict[Group, np.ndarray] = {}
        for name in organs if organs_only else (BODY, *organs):
            if name in self._voxels.packed_masks:
                voxels = np.flatnonzero(self._voxels.mask(name) & ~self._union)
                crossed = in_beam[voxels // self._union[0].size]
                groups |= {(name, side): voxels[crossed == side] for side in np.unique(crossed).tolist()}
        return groups | {(TARGETS, True): np.flatnonzero(self._union)}

    def level_gy(self, voxels: np.ndarray) -> np.ndarray:
        return self._levels_gy[tuple(self._nearest[0][:, voxels])]

    def of(self, group: Group, voxels: np.ndarray) -> np.ndarray:
        """Column 0 is the distance to the nearest target in mm, which is all that SVDL uses."""
        here = np.array(np.unravel_index(voxels, self.grid.shape))
        spacing_mm = np.array(self.grid.spacing_mm, np.float32)[:, None]
        offsets_mm = [(here - nearest[:, voxels]).astype(np.float32) * spacing_mm for nearest in self._nearest]
        distances_mm = [np.linalg.norm(offset_mm, axis=0) for offset_mm in offsets_mm]
        columns = [distance_mm**power for distance_mm in distances_mm for power in (1, 2, 3)]
        columns += [offsets_mm[0][axes].prod(axis=0) for axes in _MONOMIALS]
        bits = self._voxels.packed_masks.get(group[0])
        own_cc = self._target_ccs[0] if bits is None else np.bitwise_count(bits).sum() * self.grid.voxel_cc
        columns += [np.full(len(voxels), cc, np.float32) for cc in (*self._target_ccs, own_cc)]
        return np.array(columns).T

    @cached_property
    def _nearest(self) -> tuple[np.ndarray, np.ndarray]:
        """Each voxel's nearest in any target, and in the highest-dose one."""
        find = partial(
            ndimage.distance_transform_edt, sampling=self.grid.spacing_mm, return_distances=False, return_indices=True
        )
        in_any = find(~self._union).reshape(3, -1)
        return in_any, in_any if np.array_equal(self._union, self._highest) else find(~self._highest).reshape(3, -1)


def sample_plan(record: PlanRecord) -> PlanSample:
    """What the plan adds to training: a sample of each group. Nothing, if it lacks voxels, a dose or a target."""
    dose_gy = record.voxels.dose_gy() if record.voxels else None
    if dose_gy is None or not has_contours(record):
        return {}
    features = VoxelFeatures(record)
    rng = np.random.default_rng(0)
    samples = {}
    for group, members in features.groups().items():
        voxels = rng.choice(members, min(len(members), SAMPLE_VOXELS), replace=False)
        level_gy = features.level_gy(voxels)
        if level_gy.min() > 0:
            x = features.of(group, voxels)
            samples[group] = GroupSample(x, dose_gy.take(voxels) / level_gy, level_gy, len(members) / len(voxels))
    return samples
