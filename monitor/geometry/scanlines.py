"""Where lines along x run inside a region. Volumes, DVHs and masks, and so overlaps and distances, all come from it."""

from dataclasses import dataclass

import numpy as np

from monitor.errors import Rejected
from monitor.geometry.grid import Axes, Grid
from monitor.geometry.solid import Solid

MIN_LINES, MAX_LINES = 6_000, 150_000  # for accuracy in a small region, and speed in a large one
MAX_CROSSINGS = 10_000_000  # bounds the memory
GOLDEN = (5**0.5 - 1) / 2
Runs = tuple[np.ndarray, np.ndarray, np.ndarray]  # stretches inside a region: the line of each, its start and its stop


@dataclass(frozen=True)
class Region:
    """The union of some solids, less others."""

    parts: tuple[Solid, ...]
    less: tuple[Solid, ...] = ()

    @classmethod
    def of(cls, *parts: Solid) -> "Region":
        return cls(parts)

    @property
    def bounds_mm(self) -> np.ndarray:
        corners = np.concatenate([part.bounds_mm for part in self.parts])
        return np.array([corners.min(0), corners.max(0)])


@dataclass(frozen=True)
class Rods:
    """Thin bars along x that together fill a region."""

    z_mm: np.ndarray
    y_mm: np.ndarray
    start_mm: np.ndarray
    stop_mm: np.ndarray
    section_mm2: np.ndarray

    @property
    def volume_cc(self) -> float:
        return float(np.sum((self.stop_mm - self.start_mm) * self.section_mm2)) / 1000


def runs_along(region: Region, z_mm: np.ndarray, y_mm: np.ndarray) -> Runs:
    each = [_solid_runs(solid, z_mm, y_mm) for solid in region.parts + region.less]
    if len(each) == 1:
        return each[0]
    # Sweep each line, counting the solids entered. One excluded solid outweighs all the included ones.
    weights = [1] * len(region.parts) + [-len(region.parts)] * len(region.less)
    lines, starts_mm, stops_mm = zip(*each, strict=True)
    entered = np.repeat(weights, [len(line) for line in lines])
    line, x_mm = np.concatenate(lines + lines), np.concatenate(starts_mm + stops_mm)
    order = np.lexsort((x_mm, line))
    line, x_mm = line[order], x_mm[order]
    inside = np.flatnonzero((np.cumsum(np.concatenate([entered, -entered])[order])[:-1] > 0) & (np.diff(x_mm) > 0))
    return line[inside], x_mm[inside], x_mm[inside + 1]


def _solid_runs(solid: Solid, z_mm: np.ndarray, y_mm: np.ndarray) -> Runs:
    contours = solid.contours
    low, high = solid.bounds_mm
    slab = solid.slab_at(z_mm)
    lines = np.flatnonzero((slab >= 0) & (y_mm >= low[1]) & (y_mm < high[1]))
    # Laying the slabs end to end along y lets one sorted search serve them all.
    depth_mm, width_mm = (high - low + 1)[1:]
    line_keys = slab[lines] * depth_mm + y_mm[lines]
    order = np.argsort(line_keys, kind="stable")
    lines, line_keys = lines[order], line_keys[order]
    x, y = contours.xy_mm.T
    keys = np.repeat(contours.planes[1] * depth_mm, contours.sizes) + y
    rank = np.searchsorted(line_keys, keys)

    ends = np.cumsum(contours.sizes)
    following = np.arange(1, len(x) + 1)
    following[ends - 1] = ends - contours.sizes
    a = np.flatnonzero(rank != rank[following])
    b = following[a]
    counts = np.abs(rank[b] - rank[a])
    if counts.sum() > MAX_CROSSINGS:
        raise Rejected("A structure's outline is too intricate to be anatomy. Its contours are probably damaged.")
    crossed = np.repeat(np.minimum(rank[a], rank[b]) - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    slope = np.repeat((x[b] - x[a]) / (keys[b] - keys[a]), counts)
    x_mm = np.repeat(x[a], counts) + (line_keys[crossed] - np.repeat(keys[a], counts)) * slope

    # Every line is crossed an even number of times, so sorted crossings pair off into runs.
    along = np.sort(crossed * width_mm + (x_mm - low[2] + 0.5))
    line = (along[::2] / width_mm).astype(np.intp)
    shift_mm = line * width_mm - low[2] + 0.5
    return lines[line], along[::2] - shift_mm, along[1::2] - shift_mm


def fill(region: Region, section_mm2: float = 4.0) -> Rods:
    """Rods no thicker than `section_mm2`, and much thinner in a small region.

    Within a slab they are evenly spaced in y and follow the golden ratio in z, so that no two share either
    coordinate, and a gradient in any direction is sampled as finely as the count allows.
    """
    edges_mm = np.unique(np.concatenate([edges for part in region.parts for edges in (part.bottom_mm, part.top_mm)]))
    low, high = np.full(len(edges_mm) - 1, np.inf), np.full(len(edges_mm) - 1, -np.inf)
    for part in region.parts:
        slab = part.slab_at((edges_mm[:-1] + edges_mm[1:]) / 2)
        low = np.where(slab < 0, low, np.minimum(low, part.y_range_mm[0][slab]))
        high = np.where(slab < 0, high, np.maximum(high, part.y_range_mm[1][slab]))
    depth_mm = np.maximum(high - low, 0)
    thickness_mm = np.diff(edges_mm)
    side_mm2 = depth_mm * thickness_mm
    total_mm2 = max(side_mm2.sum(), 1e-9)
    counts = np.ceil(side_mm2 / total_mm2 * np.clip(total_mm2 / section_mm2, MIN_LINES, MAX_LINES)).astype(np.intp)

    layer = np.repeat(np.arange(len(counts)), counts)
    number = np.arange(len(layer))
    across = number - np.repeat(np.cumsum(counts) - counts, counts) + (0.5 + layer * 2**0.5) % 1
    y_mm = low[layer] + across * depth_mm[layer] / counts[layer]
    z_mm = edges_mm[layer] + (0.5 + number * GOLDEN) % 1 * thickness_mm[layer]
    line, start_mm, stop_mm = runs_along(region, z_mm, y_mm)
    layer = layer[line]
    return Rods(z_mm[line], y_mm[line], start_mm, stop_mm, side_mm2[layer] / counts[layer])


def centres_inside(region: Region, axes_mm: Axes) -> tuple[np.ndarray, np.ndarray]:
    """The points of a lattice that lie inside, as the start and stop of each stretch of its flattened array."""
    z_mm, y_mm, x_mm = axes_mm
    line, *ends_mm = runs_along(region, np.repeat(z_mm, len(y_mm)), np.tile(y_mm, len(z_mm)))
    start, stop = (line * len(x_mm) + np.searchsorted(x_mm, ends) for ends in ends_mm)
    return np.sort(start[stop > start]), np.sort(stop[stop > start])


def mask_on(region: Region, grid: Grid) -> np.ndarray:
    """The voxels whose centres lie inside."""
    start, stop = centres_inside(region, grid.axes_mm)
    lengths = np.diff(np.stack([start, stop], 1).ravel(), prepend=0, append=np.prod(grid.shape))
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(grid.shape)
