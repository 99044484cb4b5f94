"""A crude pencil-beam model and fluence optimiser: what any plan with these beams would roughly have to deliver."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from monitor.plans.intake.organ_geometry import MAX_BEAMS, NINE_COPLANAR_BEAMS

SOURCE_MM = 1000.0  # from source to isocentre
BEAMLET_MM = 5.0
ATTENUATION_PER_MM = 0.004  # 6 MV in water, with the inverse square taken out
BUILD_UP_MM = 6.0
PENUMBRA = 0.65  # in beamlets
APERTURE_MM = 16.0  # a beamlet is open when its pixels see this much target in all
SKIN_BINS = 128  # across a view
LEAF_COUPLING = 6.0  # how much more alike beamlets are from one leaf pair to the next than along one


def beam_set(directions: tuple[tuple[float, float, float], ...]) -> np.ndarray:
    """The plan's directions, thinned to those farthest apart; without any, equispaced coplanar ones."""
    given = np.unique(np.round(np.array(directions or NINE_COPLANAR_BEAMS, np.float32), 3), axis=0)
    chosen = [int(given[:, 1].argmax())]
    while len(chosen) < min(len(given), MAX_BEAMS):
        chosen.append(int((given @ given[chosen].T).max(axis=1).argmin()))
    return given[chosen] / np.linalg.norm(given[chosen], axis=1, keepdims=True)


def gaussian_matrix(to_mm: np.ndarray, from_mm: np.ndarray, step_mm: float, sigma_mm: float) -> np.ndarray:
    """Blurs values that lie `step_mm` apart at `from_mm`, and reads them at `to_mm`."""
    reach = np.arange(-int(5 * sigma_mm / step_mm) - 1, int(5 * sigma_mm / step_mm) + 2) * step_mm / sigma_mm
    gaps = (to_mm[:, None] - from_mm) / sigma_mm
    return (np.exp(-0.5 * gaps**2) * (abs(gaps) < 5) / np.exp(-0.5 * reach**2).sum()).astype(np.float32)


@dataclass(frozen=True)
class Rays:
    """Each array has a row per point and a column per beam."""

    pixel: np.ndarray  # where the point falls in the stacked beam's-eye views
    depth_mm: np.ndarray
    along_mm: np.ndarray  # past the isocentre
    strength: np.ndarray  # dose per unit fluence


class Beams:
    """Divergent beams aimed at the centre of the targets. Views are arrays of (beam, row, column)."""

    def __init__(self, directions: np.ndarray, target_mm: np.ndarray, skin_mm: np.ndarray, voxel_mm: float) -> None:
        self.directions = directions
        self._numbers = np.arange(len(directions), dtype=np.int32)
        self.isocentre_mm = target_mm.mean(axis=0)
        upright = np.where(abs(directions[:, :1]) < 0.9, [[1, 0, 0]], [[0, 1, 0]])
        across = np.cross(upright, directions)
        self._across = (across / np.linalg.norm(across, axis=1, keepdims=True)).astype(np.float32)
        self._up = np.cross(directions, self._across)
        self.beamlet_mm = max(BEAMLET_MM, voxel_mm)
        self.pixel_mm = self.beamlet_mm / 2
        up, across, _ = self._project(target_mm)
        spans = [(float(side.min()), float(side.max())) for side in (up, across)]
        self._pixels_mm = [np.arange(low - 35, high + 35, self.pixel_mm) for low, high in spans]
        self._beamlets_mm = [np.arange(low - 10, high + 15, self.beamlet_mm) for low, high in spans]
        self.shape = (len(directions), len(self._pixels_mm[0]), len(self._pixels_mm[1]))
        self._skin_bin_mm = max(8.0, 1.5 * voxel_mm)
        up, across, along = self._project(skin_mm)
        self._entry_mm = np.full(len(directions) * SKIN_BINS**2, np.inf, np.float32)
        np.minimum.at(self._entry_mm, self._skin_bin(up, across).ravel(), along.ravel())
        self._rows, self._columns = (
            gaussian_matrix(to, at, self.beamlet_mm, PENUMBRA * self.beamlet_mm)
            for to, at in zip(self._pixels_mm, self._beamlets_mm, strict=True)
        )

    def _project(self, points_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        offset = points_mm - self.isocentre_mm
        along = offset @ self.directions.T
        shrink = SOURCE_MM / np.maximum(SOURCE_MM + along, 100)
        return offset @ self._up.T * shrink, offset @ self._across.T * shrink, along

    def _skin_bin(self, up: np.ndarray, across: np.ndarray) -> np.ndarray:
        row, column = (np.clip(side / self._skin_bin_mm + SKIN_BINS // 2, 0, SKIN_BINS - 1) for side in (up, across))
        return (self._numbers * SKIN_BINS + row.astype(np.int32)) * SKIN_BINS + column.astype(np.int32)

    def trace(self, points_mm: np.ndarray) -> Rays:
        up, across, along = self._project(points_mm)
        depth = np.maximum(along - self._entry_mm[self._skin_bin(up, across)], 0)
        row, column = (
            np.clip((side - float(at[0])) / self.pixel_mm + 0.5, 0, len(at) - 1).astype(np.int32)
            for side, at in zip((up, across), self._pixels_mm, strict=True)
        )
        pixel = (self._numbers * self.shape[1] + row) * self.shape[2] + column
        strength = np.exp(-ATTENUATION_PER_MM * depth) * (1 - 0.5 * np.exp(-depth / BUILD_UP_MM))
        strength *= (SOURCE_MM / np.maximum(SOURCE_MM + along, 100)) ** 2 / self.shape[0]
        return Rays(pixel, depth, along, strength)

    def blur(self, views: np.ndarray, sigma_mm: float) -> np.ndarray:
        rows, columns = (gaussian_matrix(at, at, self.pixel_mm, sigma_mm) for at in self._pixels_mm)
        return rows @ views @ columns.T

    def thickness_mm(self, rays: Rays, volume_mm3: np.ndarray) -> np.ndarray:
        """Views of the path length through a structure, given as points that each stand for a volume."""
        sums = np.bincount(rays.pixel.ravel(), np.repeat(volume_mm3, self.shape[0]), int(np.prod(self.shape)))
        return self.blur(sums.reshape(self.shape).astype(np.float32) / self.pixel_mm**2, 0.6 * self.beamlet_mm)

    def spread(self, fluence: np.ndarray) -> np.ndarray:
        """From beamlets to views, through the penumbra."""
        return self._rows @ (fluence @ self._columns.T)

    def gather(self, views: np.ndarray) -> np.ndarray:
        """The transpose of `spread`."""
        return self._rows.T @ views @ self._columns


class Optimiser:
    """Of the beamlets that see a target."""

    def __init__(self, beams: Beams, rays: Rays, target_views_mm: np.ndarray) -> None:
        self.beams = beams
        seen_mm = beams.gather(target_views_mm)
        self.aperture = seen_mm > min(APERTURE_MM, seen_mm.max() / 4)
        self._roughness = _laplacian(self.aperture)
        starts = np.arange(0, rays.pixel.size + 1, beams.shape[0], dtype=np.int32)
        shape = (len(rays.pixel), target_views_mm.size)  # from views to the dose at each point
        self.influence = sparse.csr_array((rays.strength.ravel(), rays.pixel.ravel(), starts), shape)

    def solve(
        self, goal: np.ndarray, weight: np.ndarray, price: np.ndarray, smoothing: float, iterations: int
    ) -> np.ndarray:
        """Views of the fluence ≥ 0 that minimises Σ ½·weight·(dose − goal)² + price·dose, plus its own roughness.

        The method is FISTA, with a step for each beamlet from the row sums of the Hessian.
        """
        transpose = self.influence.T
        offset = price - weight * goal

        def slope(fluence: np.ndarray, offset: np.ndarray | float) -> np.ndarray:
            dose = self.influence @ self.beams.spread(fluence).ravel()
            return self.beams.gather((transpose @ (weight * dose + offset)).reshape(self.beams.shape))

        fluence = ahead = self.aperture.astype(np.float32)
        curvature = slope(fluence, 0.0)
        roughness = self._roughness * np.float32(smoothing * curvature[self.aperture].mean())
        curvature += 2 * roughness.diagonal().reshape(curvature.shape) + 0.02 * curvature.max()
        step = self.aperture / curvature
        for iteration in range(iterations):
            downhill = slope(ahead, offset) + (roughness @ ahead.ravel()).reshape(ahead.shape)
            previous, fluence = fluence, np.maximum(ahead - step * downhill, 0)
            ahead = fluence + iteration / (iteration + 3) * (fluence - previous)
        return self.beams.spread(fluence)


def _laplacian(is_open: np.ndarray) -> sparse.csr_array:
    """Of the graph that joins neighbouring open beamlets."""
    below, beside = np.zeros((2, *is_open.shape), np.float32)
    below[:, :-1] = LEAF_COUPLING * (is_open[:, 1:] & is_open[:, :-1])
    beside[..., :-1] = is_open[..., 1:] & is_open[..., :-1]
    width = is_open.shape[2]
    ties = sparse.diags_array([below.ravel()[:-width], beside.ravel()[:-1]], offsets=[width, 1]).tocsr()
    ties += ties.T
    return (sparse.diags_array(ties.sum(axis=0)) - ties).tocsr()
