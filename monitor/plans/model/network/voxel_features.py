"""What the voxel network knows about a voxel: contours and beam directions, never the dose or the voxel size."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree

from monitor.plans.model.network.beams import Beams, beam_set, gaussian_matrix
from monitor.plans.model.network.trial_plans import TrialPlans
from monitor.plans.model.sampling import position_mm, spaced, target_levels
from monitor.plans.profiles import top_dose_gy
from monitor.plans.records import BODY, PlanRecord

LEVELS = (0.95, 0.85, 0.0)  # targets are pooled by their share of the highest dose, so any number of them fits
BLURS_MM = ((6, 6), (3, 3), (12, 12), (25, 25), (2, 15), (2, 40))  # along and across the patient's axis
LOOKS_MM = (-33, -14, 14, 33)  # how far to look for targets along each axis


def organ_kind(name: str) -> str:
    """Paired organs share what is learnt about them; the side is a feature of its own."""
    return name.removesuffix("_L").removesuffix("_R")


def _shell(mask: np.ndarray) -> np.ndarray:
    """The flat indices of its surface. Slicing is quicker than SciPy's erosion."""
    core = mask[1:-1, 1:-1, 1:-1] & mask[2:, 1:-1, 1:-1] & mask[:-2, 1:-1, 1:-1]
    core &= mask[1:-1, 2:, 1:-1] & mask[1:-1, :-2, 1:-1] & mask[1:-1, 1:-1, 2:] & mask[1:-1, 1:-1, :-2]
    shell = mask.copy()
    shell[1:-1, 1:-1, 1:-1] ^= core
    return np.flatnonzero(shell)


class Anatomy:
    """One plan's contours, prepared so that features can be read at any of its voxels, given by flat index."""

    def __init__(self, record: PlanRecord) -> None:
        assert record.voxels is not None
        self.grid = record.voxels.grid
        masks = {name: record.voxels.mask(name) for name in record.voxels.packed_masks}
        self.inside = {name: found for name, mask in masks.items() if len(found := np.flatnonzero(mask))}
        self.top_gy = top_dose_gy(record)
        self.organs = sorted(set(self.inside) - {BODY} - {target.name for target in record.targets})
        self.level = target_levels(record.voxels, record.targets, self.top_gy)
        organs = [masks[name] for name in self.organs]
        self.any_organ = np.any([np.zeros(self.grid.shape, bool), *organs], axis=0)
        self.body = masks.get(BODY, False) | self.any_organ | (self.level > 0)
        self.inside[BODY] = np.flatnonzero(self.body)
        self._masks = masks
        self._pools = [self.level > share * self.level.max() for share in LEVELS]
        self._pool_voxels = [np.flatnonzero(pool) for pool in self._pools]
        self._pool_surfaces = [self._surface(pool) for pool in self._pools]
        self._organ_surfaces = {name: self._surface(masks[name]) for name in self.organs}
        target_mm = position_mm(self.grid, spaced(self._pool_voxels[-1], 8000))
        skin_mm = position_mm(self.grid, _shell(self.body))
        self.beams = Beams(beam_set(record.beam_directions), target_mm, skin_mm, max(self.grid.spacing_mm))
        self._trials = TrialPlans(self.beams, self.grid, self.level, self.body, self.any_organ, organs)
        self._blurred_targets = [self._blurred(self.level, *sigmas_mm) for sigmas_mm in BLURS_MM]
        self._blurred_targets += [self._blurred(pool, sigma, sigma) for pool in self._pools[::2] for sigma in (4, 14)]
        self._blurred_tissue = [self._blurred(masks.get(BODY, self.body), sigma, sigma) for sigma in (3, 14)]
        self._blurred_tissue.append(self._blurred(self.any_organ & ~self._pools[-1], 8, 8))

    def _surface(self, mask: np.ndarray) -> KDTree:
        return KDTree(position_mm(self.grid, _shell(mask)), leafsize=24, balanced_tree=False, compact_nodes=False)

    def near_targets(self, voxels: np.ndarray, reach_mm: float) -> np.ndarray:
        distance_mm, _ = self._pool_surfaces[-1].query(position_mm(self.grid, voxels), distance_upper_bound=reach_mm)
        return np.isfinite(distance_mm) | self._pools[-1].take(voxels)

    def features(self, voxels: np.ndarray, kinds: Sequence[str]) -> np.ndarray:
        """A row per voxel, with columns for these kinds of organ."""
        at_mm = position_mm(self.grid, voxels)
        columns = [*self._trials.columns(at_mm), *self._target_columns(voxels, at_mm)]
        columns += self._organ_columns(voxels, at_mm, kinds)
        return np.ascontiguousarray(np.array(columns, np.float32).T)

    def _target_columns(self, voxels: np.ndarray, at_mm: np.ndarray) -> Iterator[np.ndarray]:
        yield self.level.flat[voxels]
        for pool, inside, surface in zip(self._pools, self._pool_voxels, self._pool_surfaces, strict=True):
            distance, nearest = surface.query(at_mm, eps=0.2)
            offset = at_mm - surface.data[nearest]
            signed = np.where(pool.flat[voxels], -distance - 3, distance)
            yield np.arcsinh(signed / 5)
            yield np.tanh(signed / 8)
            yield offset[:, 0] / (distance + 3)
            yield offset[:, 1] / (distance + 3)
            yield np.tanh((at_mm[:, 0] - surface.maxes[0]) / 15)
            yield np.tanh((surface.mins[0] - at_mm[:, 0]) / 15)
            yield np.full(len(voxels), np.log(len(inside) * self.grid.voxel_cc))
        for volume in self._blurred_targets:
            yield volume[voxels] ** 0.5
        offset = (at_mm - self.beams.isocentre_mm) / 100
        yield from np.tanh(offset.T)
        yield np.hypot(offset[:, 1], offset[:, 2])
        side = np.tanh(offset[:, 2] * 5)
        yield side * np.tanh((self._pool_surfaces[0].data[:, 2].mean() - self.beams.isocentre_mm[2]) / 15)
        for axis, place in enumerate(np.unravel_index(voxels, self.grid.shape)):
            outward = np.where(side < 0, -1, 1) if axis == 2 else 1
            for step_mm in LOOKS_MM:
                step = outward * round(step_mm / self.grid.spacing_mm[axis])
                moved = np.clip(place + step, 0, self.grid.shape[axis] - 1)
                yield self._blurred_targets[0][voxels + (moved - place) * math.prod(self.grid.shape[axis + 1 :])]

    def _organ_columns(self, voxels: np.ndarray, at_mm: np.ndarray, kinds: Sequence[str]) -> Iterator[np.ndarray]:
        yield self.any_organ.flat[voxels]
        for volume in self._blurred_tissue:
            yield volume[voxels]
        for kind in kinds:
            names = [name for name in self.organs if organ_kind(name) == kind]
            within, distance = np.zeros(len(voxels), bool), np.full(len(voxels), np.inf)
            for name in names:
                within |= self._masks[name].flat[voxels]
                to_organ, _ = self._organ_surfaces[name].query(at_mm, eps=0.3, distance_upper_bound=60)
                distance = np.minimum(distance, to_organ)
            yield within
            yield np.full(len(voxels), bool(names))  # no contour, no sparing
            yield np.maximum(1 - np.where(within, -distance, distance) / 45, 0) ** 2

    def _blurred(self, volume: np.ndarray, along_mm: float, across_mm: float) -> np.ndarray:
        """A Gaussian blur as three matrix products, over the box that holds anything."""
        planes = np.asarray(volume.any(axis=0))
        filled = [np.flatnonzero(found) for found in (volume.any(axis=(1, 2)), planes.any(axis=1), planes.any(axis=0))]
        if not len(filled[0]):
            return np.zeros(volume.size, np.float32)
        box = tuple(slice(found[0], found[-1] + 1) for found in filled)
        matrices = []
        for axis, sigma_mm in enumerate((along_mm, across_mm, across_mm)):
            at_mm = self.grid.centres_mm(axis)
            matrices.append(gaussian_matrix(at_mm, at_mm[box[axis]], self.grid.spacing_mm[axis], sigma_mm))
        slices, rows, columns = matrices
        flat = rows @ (volume[box].astype(np.float32) @ columns.T)
        return (slices @ flat.reshape(len(flat), -1)).ravel()
