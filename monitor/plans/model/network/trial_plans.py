"""Features from looking along the beams: what each one sees, and the doses of a few crude trial plans.

Their widths and weights are empirical. Stored networks depend on each of them, and on the order of the features.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from monitor.geometry.grid import Grid
from monitor.plans.model.network.beams import Beams, Optimiser
from monitor.plans.model.sampling import position_mm, spaced


class Trial(NamedTuple):
    """A trial plan's objective, in which the targets have weight 1."""

    organs: float
    tissue: float
    tissue_price: float
    smoothing: float
    iterations: int


# Only a solution that has converged tells which beams a real optimiser would favour. The others need not converge.
TRIALS = (Trial(0.003, 0, 0.0006, 0.035, 300), Trial(0, 0.002, 0, 0, 20), Trial(0.02, 0.02, 0, 0, 20))
POINTS = (6000, 2000, 3000)  # that they are optimised on: in targets, in organs and in other tissue
TARGET, ORGAN, TISSUE = range(3)
# The highest target's goal is 101% of its dose. Lower ones run hotter, from their neighbours' dose.
GOAL_SLOPE, GOAL_OFFSET = 0.8, 0.21
DOSE_COLUMNS = 22  # the first features, which are each the dose from some fluence


class TrialPlans:
    """`level` is each voxel's target dose as a share of the highest, and 0 outside the targets."""

    def __init__(
        self,
        beams: Beams,
        grid: Grid,
        level: np.ndarray,
        body: np.ndarray,
        in_organ: np.ndarray,
        organs: list[np.ndarray],
    ) -> None:
        outside = level == 0
        groups = [np.flatnonzero(mask) for mask in (~outside, in_organ & outside, body & outside & ~in_organ)]
        picks = [spaced(group, count) for group, count in zip(groups, POINTS, strict=True)]
        kind = np.repeat([TARGET, ORGAN, TISSUE], [len(pick) for pick in picks])
        voxels = np.concatenate(picks)
        stands_for = np.array([len(g) / max(len(p), 1) for g, p in zip(groups, picks, strict=True)], np.float32)[kind]
        rays = beams.trace(position_mm(grid, voxels))
        levels = level.take(voxels)
        volume_mm3 = stands_for * 1000 * grid.voxel_cc
        self._beams = beams
        self._thickness_mm = [
            beams.thickness_mm(rays, volume_mm3 * part) for part in (levels == levels.max(), kind == TARGET)
        ]
        self._unshaded = np.exp(-beams.thickness_mm(rays, volume_mm3 * (kind == ORGAN)) / 15)

        # Each organ counts alike, whatever its size, and so do the targets taken together.
        target_share, tissue_share = ((kind == group) * stands_for / len(groups[TARGET]) for group in (TARGET, TISSUE))
        organ_share = np.zeros_like(stands_for)
        for mask in organs:
            organ_share += (kind == ORGAN) * mask.take(voxels) * stands_for / np.count_nonzero(mask)
        goal = np.where(kind == TARGET, GOAL_SLOPE * levels + GOAL_OFFSET, 0)
        optimiser = Optimiser(beams, rays, self._thickness_mm[-1])
        self._fluences = [
            optimiser.solve(
                goal,
                target_share + trial.organs * organ_share + trial.tissue * tissue_share,
                0.4 * trial.organs * organ_share + trial.tissue_price * tissue_share,
                trial.smoothing,
                trial.iterations,
            )
            for trial in TRIALS
        ]
        self._dose_views = list(self._views())

    def _views(self) -> Iterator[np.ndarray]:
        """The trial plans, their broad lines, which carry over to real plans better, and open fields."""
        blur, best = self._beams.blur, self._fluences[0]
        seen = _open_field(self._thickness_mm[-1])
        yield from self._fluences
        yield from (blur(fluence, 6) for fluence in self._fluences)
        yield from (blur(best, sigma_mm) for sigma_mm in (3, 15))
        flat = seen * best.sum(axis=(1, 2), keepdims=True) / (seen.sum(axis=(1, 2), keepdims=True) + 1)
        yield from (flat, blur(flat, 7))
        yield blur(seen, 4) * best.sum(axis=1, keepdims=True) / (seen.sum(axis=1, keepdims=True) + 1)
        yield blur(np.minimum(3 * blur(seen, 4), 1), 2) * blur(best, 8) / (blur(seen, 8) + 0.02)
        for thickness_mm in self._thickness_mm:
            seen = _open_field(thickness_mm)
            yield from (seen, blur(seen, 6), blur(seen, 18), np.sqrt(thickness_mm), seen * self._unshaded)

    def columns(self, at_mm: np.ndarray) -> Iterator[np.ndarray]:
        """Sums over the beams, so that there may be any number of them. The first is the best trial plan's dose."""
        rays = self._beams.trace(at_mm)
        pixel, strength = np.ascontiguousarray(rays.pixel.T, np.intp), np.ascontiguousarray(rays.strength.T)
        _, back, left = self._beams.directions.T
        harmonics = np.array([back, left, back * back - left * left, 2 * back * left])
        for views in self._dose_views:
            yield (views.take(pixel) * strength).sum(axis=0)
        for fluence in self._fluences:
            yield (fluence.take(pixel) * strength).max(axis=0) * len(pixel) ** 0.5
        yield from harmonics @ (self._fluences[0].take(pixel) * strength)
        for views_mm in self._thickness_mm:
            thickness_mm = views_mm.take(pixel)
            doses = _open_field(thickness_mm) * strength
            yield from harmonics @ doses
            yield thickness_mm.min(axis=0) ** 0.5
            yield (doses * np.tanh(rays.along_mm.T / 60)).sum(axis=0)
        yield strength.sum(axis=0)
        yield np.sqrt(rays.depth_mm.T.min(axis=0))


def _open_field(thickness_mm: np.ndarray) -> np.ndarray:
    return 1 - np.exp(-thickness_mm / 2)
