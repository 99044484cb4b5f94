"""What is kept of a fraction: enough to watch its course after the files are gone, and no identifier."""

from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from monitor.anatomy.fields import Field, coarsen, invert, length
from monitor.errors import Rejected
from monitor.geometry.grid import Grid

FINEST_MM = 3.0
MAX_VOXELS = 50_000  # about 0.3 MB in the store
IMPLAUSIBLE_MM = 50.0  # for half of a patient to move


@dataclass(frozen=True)
class Organs:
    """The plan's targets and organs, by TG-263 name, on a grid around them."""

    grid: Grid
    masks: dict[str, np.ndarray]
    target: str = ""  # the one whose margin is checked
    frame: str = ""


@dataclass(frozen=True)
class FractionRecord:
    field: Field  # coarse
    organs: Organs | None = None
    number: int | None = None  # without one, a course's fractions are counted in order of time


@dataclass(frozen=True)
class Fraction:
    case: int
    acquired_at: datetime
    record: FractionRecord


def watch_spacing_mm(extent_mm: np.ndarray) -> float:
    return max(FINEST_MM, float(np.prod(extent_mm) / MAX_VOXELS) ** (1 / 3))


def make_record(field: Field, organs: Organs | None, number: int | None) -> FractionRecord:
    """Crop a field to the organs, and average it down to about MAX_VOXELS."""
    if organs and organs.frame and organs.frame == field.other_frame != field.frame:
        field = invert(coarsen(field, FINEST_MM))
    if organs and field.frame in ("", organs.frame):
        field = _crop(field, organs.grid)
    # Steps are whole numbers of voxels, so ask for a quarter more to land near the spacing on average.
    field = coarsen(field, 1.25 * watch_spacing_mm(field.spacing_mm * field.shape))
    lengths_mm = length(field.vectors_mm)
    if np.isnan(lengths_mm).all():
        raise Rejected("The field's vectors are undefined. The registration may have failed: run it again.")
    if (typical_mm := float(np.nanmedian(lengths_mm))) > IMPLAUSIBLE_MM:
        raise Rejected(
            f"The typical vector is {typical_mm:.3g} mm long, which looks like positions, other units or an offset "
            "between scanners. Export displacements in millimetres, after the rigid match."
        )
    # Some systems mark a voxel that they could not match with a huge number.
    vectors = np.where(lengths_mm[..., None] < 10 * IMPLAUSIBLE_MM, field.vectors_mm, np.nan)
    return FractionRecord(replace(field, vectors_mm=vectors.astype(np.float16)), organs, number)


def _crop(field: Field, grid: Grid) -> Field:
    """The part of a field around a grid, or all of it if they do not meet."""
    ends = [grid.centres_mm(axis)[[0, -1]] for axis in range(3)]
    corners = np.stack(np.meshgrid(*ends, [1.0]), axis=-1).reshape(-1, 4) @ np.linalg.inv(field.axes)[:3].T
    low = np.clip(np.floor(corners.min(axis=0)) - 1, 0, field.shape).astype(int)
    high = np.clip(np.ceil(corners.max(axis=0)) + 2, 0, field.shape).astype(int)
    if (high - low < 2).any():
        return field
    shift = np.eye(4)
    shift[:3, 3] = low
    return replace(field, axes=field.axes @ shift, vectors_mm=field.vectors_mm[tuple(map(slice, low, high))])
