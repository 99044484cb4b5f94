"""Contours on tilted, sagittal or coronal planes, as drawn on MR, re-cut into axial slabs."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from monitor.geometry.grid import Grid
from monitor.geometry.scanlines import Region, mask_on
from monitor.geometry.solid import FLAT_MM, Contours, Solid, build_solids

VOXELS_ACROSS = 128  # trades a tilted structure's detail for time


def recut(structures: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[Solid | None]:
    """Each structure is its (x, y, z) points and its polygons' sizes. None when its planes are not parallel."""
    solids: list[Solid | None] = [None] * len(structures)
    waiting = dict(enumerate(structures))
    while waiting:
        first = next(iter(waiting))
        axes = _plane_axes(*waiting[first])
        turned = {index: Contours.if_axial(points @ axes.T, sizes) for index, (points, sizes) in waiting.items()}
        parallel = {index: contours for index, contours in turned.items() if contours} if turned[first] else {}
        for index, solid in zip(parallel, build_solids(list(parallel.values())), strict=True):
            solids[index] = solid and _upright(solid, axes[::-1, ::-1])
        waiting = {index: drawn for index, drawn in waiting.items() if index != first and index not in parallel}
    return solids


def _plane_axes(points_mm: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Two directions within the planes, then their normal."""
    centres_mm = np.add.reduceat(points_mm, np.cumsum(sizes) - sizes) / sizes[:, None]
    offsets_mm = points_mm - np.repeat(centres_mm, sizes, axis=0)
    return np.linalg.eigh(offsets_mm.T @ offsets_mm)[1].T[::-1]


def _upright(solid: Solid, axes: np.ndarray) -> Solid | None:
    """`axes` turns patient (z, y, x) into the solid's own."""
    own = _grid_over(solid.bounds_mm, (4 * VOXELS_ACROSS, VOXELS_ACROSS, VOXELS_ACROSS))
    corners_mm = np.array(list(itertools.product(*solid.bounds_mm.T))) @ axes
    upright = _grid_over(np.array([corners_mm.min(0), corners_mm.max(0)]), (VOXELS_ACROSS,) * 3)
    matrix = axes * upright.spacing_mm / np.array(own.spacing_mm)[:, None]
    offset = (axes @ upright.origin_mm - own.origin_mm) / own.spacing_mm
    drawn = mask_on(Region.of(solid), own)
    mask = ndimage.affine_transform(drawn, matrix, offset, upright.shape, order=0, mode="grid-constant")
    return Solid.from_mask(mask, upright) if mask.any() else None


def _grid_over(bounds_mm: np.ndarray, most: tuple[int, ...]) -> Grid:
    extent_mm = np.maximum(bounds_mm[1] - bounds_mm[0], FLAT_MM)
    shape = np.minimum(np.ceil(extent_mm / FLAT_MM), most).astype(int)
    spacing_mm = extent_mm / shape
    return Grid.of(bounds_mm[0] + spacing_mm / 2, spacing_mm, shape)
