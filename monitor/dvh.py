"""The Python API for dose-volume histograms. docs/dvh.md has examples."""

import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from monitor.errors import UserError
from monitor.geometry.grid import Dose, Grid
from monitor.geometry.scanlines import Region
from monitor.geometry.solid import Contours, Solid, build_solids
from monitor.kinds.plans.dicom_tools import read_dvhs
from monitor.plans.dvh import FINE_BINS, dvh_of_region, dvh_of_samples, dvh_without_dose, evaluate
from monitor.plans.records import Dvh

__all__ = ["Dvh", "UserError", "evaluate", "from_contours", "from_dicom", "from_mask"]

Triple = Sequence[float] | np.ndarray


def from_dicom(*paths: str | PathLike[str], plan: str = "") -> dict[str, Dvh]:
    """Every structure's DVH by its name, from the files or folders of one plan. `plan` picks one by its label."""
    return read_dvhs([Path(path) for path in paths], plan).dvhs


def from_mask(mask: ArrayLike, dose_gy: ArrayLike, spacing_mm: Triple, *, interpolate: bool = False) -> Dvh:
    """The DVH of a mask on the dose's own grid. Each voxel has one dose, unless `interpolate` asks for trilinear."""
    inside, (grid, values_gy) = np.asarray(mask), _checked(dose_gy, spacing_mm, (0, 0, 0))
    if inside.shape != grid.shape:
        raise UserError(f"The mask's shape is {inside.shape} and the dose's is {grid.shape}. They must be the same.")
    if inside.dtype != bool and len(np.unique(inside[inside != 0])) > 1:
        raise UserError("The mask has several values. Pick one label, or a threshold, as in mask == 2 or mask > 0.5.")
    inside = inside.astype(bool)
    if not inside.any():
        return dvh_without_dose(0.0)
    if not interpolate:
        return dvh_of_samples(values_gy[inside], grid.voxel_cc, FINE_BINS)
    return dvh_of_region(Region.of(Solid.from_mask(inside, grid)), _dose(grid, values_gy), FINE_BINS)


def from_contours(polygons: Sequence[ArrayLike], dose_gy: ArrayLike, spacing_mm: Triple, origin_mm: Triple) -> Dvh:
    """The DVH of closed axial polygons, each an (n, 3) array of x, y and z in mm, as in DICOM.

    The dose is indexed [z, y, x]. `spacing_mm` and `origin_mm`, the centre of its first voxel, are in that order too.
    """
    arrays = [np.asarray(polygon, float) for polygon in polygons]
    if not arrays or not all(a.ndim == 2 and a.shape[1] == 3 and len(a) and np.isfinite(a).all() for a in arrays):
        raise UserError("Each polygon must be an (n, 3) array of x, y and z in mm.")
    contours = Contours.if_axial(np.concatenate(arrays), np.array([len(array) for array in arrays]))
    solid = build_solids([contours])[0] if contours else None
    if solid is None:
        raise UserError("The polygons must lie on two or more planes, each at one z.")
    return dvh_of_region(Region.of(solid), _dose(*_checked(dose_gy, spacing_mm, origin_mm)), FINE_BINS)


def _checked(dose_gy: ArrayLike, spacing_mm: Triple, origin_mm: Triple) -> tuple[Grid, np.ndarray]:
    values_gy = np.asarray(dose_gy, np.float32)
    if values_gy.ndim != 3 or np.isinf(values_gy).any() or (values_gy < 0).any():
        raise UserError("The dose must be a 3D array in Gy, with nothing negative or infinite. NaN means unknown.")
    if np.shape(spacing_mm) != (3,) or not all(0 < step < math.inf for step in spacing_mm):
        raise UserError("spacing_mm must be three positive numbers, one for each axis of the dose.")
    if np.shape(origin_mm) != (3,) or not np.isfinite(origin_mm).all():
        raise UserError("origin_mm must be three numbers: z, y and x.")
    return Grid.of(origin_mm, spacing_mm, values_gy.shape), values_gy


def _dose(grid: Grid, values_gy: np.ndarray) -> Dose:
    if min(grid.shape) < 2 or np.isnan(values_gy).all():
        raise UserError("Interpolation needs a dose of at least two voxels along each axis, and not all NaN.")
    return Dose.on(grid, values_gy)
