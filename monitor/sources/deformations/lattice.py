"""Checks and axis order shared by the formats, which all count in (x, y, z)."""

import math
from collections.abc import Sequence

import numpy as np

from monitor.errors import Rejected

MAX_VECTORS = 512 * 512 * 600
MIN_WIDTH_MM, MAX_WIDTH_MM = 20, 2500  # from an organ to a whole body


def check_size(dimensions: Sequence[int]) -> None:
    if len(dimensions) != 3 or min(dimensions) < 2:
        raise Rejected("The field is not three-dimensional. Export the whole volume, with one vector a voxel.")
    if math.prod(dimensions) > MAX_VECTORS:
        raise Rejected("The field has more vectors than 512×512×600. Export it on a coarser grid.")


def reverse_axes(matrix: np.ndarray) -> np.ndarray:
    """A 4×4 matrix in (x, y, z) as one in (z, y, x)."""
    return matrix[np.ix_([2, 1, 0, 3], [2, 1, 0, 3])]


def lattice_axes(
    origin_mm: np.ndarray, spacing_mm: np.ndarray, directions: np.ndarray, dimensions: Sequence[int]
) -> np.ndarray:
    """`directions` has one column for each axis of the grid."""
    if not np.isfinite([origin_mm, spacing_mm]).all() or (spacing_mm <= 0).any():
        raise Rejected("The grid's position or spacing is missing or impossible. Export the field again.")
    if not np.allclose(directions.T @ directions, np.eye(3), atol=0.01):
        raise Rejected("The grid's axes are not perpendicular unit vectors. Export the field again.")
    width_mm = float((spacing_mm * dimensions).max())
    if not MIN_WIDTH_MM <= width_mm <= MAX_WIDTH_MM:
        raise Rejected(f"The grid is {width_mm:.3g} mm wide, which looks like other units. Export it in millimetres.")
    axes = np.eye(4)
    axes[:3, :3], axes[:3, 3] = directions * spacing_mm, origin_mm
    return reverse_axes(axes)
