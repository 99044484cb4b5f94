"""A displacement field, and what is kept of a fraction. Points and vectors are (z, y, x) millimetres, as in `Grid`."""

from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np
from scipy import ndimage

from monitor.errors import Rejected
from monitor.geometry.grid import Grid

INVERSION_STEPS = 30  # a smooth field needs far fewer
INVERSION_TOLERANCE_MM = 0.1  # far below any movement that matters
FINEST_MM = 3.0
MAX_VOXELS = 50_000  # about 0.3 MB in the store
IMPLAUSIBLE_MM = 50.0  # for half of a patient to move


@dataclass(frozen=True)
class Field:
    """The tissue at x, in `frame`, is found at `alignment` · (x + vector) in `other_frame`. NaN is undefined."""

    axes: np.ndarray  # 4×4, from a voxel's index to its centre
    vectors_mm: np.ndarray  # (planes, rows, columns, 3)
    frame: str = ""  # a digest of the frame of reference, where the format has one
    other_frame: str = ""
    alignment: np.ndarray = field(default_factory=lambda: np.eye(4))  # rigid

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.axes[:3, :3], axis=0)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.vectors_mm.shape[:3]


def transform(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def grid_axes(grid: Grid) -> np.ndarray:
    axes = np.diag([*grid.spacing_mm, 1.0])
    axes[:3, 3] = grid.origin_mm
    return axes


def centres_mm(axes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return transform(axes, np.moveaxis(np.indices(shape), 0, -1))


def length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def coarsen(field: Field, spacing_mm: float) -> Field:
    """Average blocks of voxels, up to `spacing_mm` wide. A block is undefined when half its voxels are."""
    shape = np.array(field.shape)
    steps = np.clip(spacing_mm / field.spacing_mm + 1e-6, 1, shape // 2).astype(int)
    first = shape % steps // 2
    stride = np.diag([*steps, 1.0])
    stride[:3, 3] = first + (steps - 1) / 2

    def block_means(values: np.ndarray) -> np.ndarray:
        for axis, (start, step, size) in enumerate(zip(first, steps, shape // steps, strict=True)):
            blocks = np.moveaxis(values, axis, 0)[start : start + size * step]
            total = sum((blocks[i::step] for i in range(1, step)), blocks[::step].astype(np.float32))
            values = np.moveaxis(total / int(step), 0, axis)
        return values

    vectors = block_means(field.vectors_mm)
    if not np.isfinite(vectors).all():
        defined = np.isfinite(field.vectors_mm).all(axis=-1, keepdims=True)
        share = block_means(defined)
        vectors = block_means(np.where(defined, field.vectors_mm, 0)) / np.where(share > 0.5, share, np.nan)
    return replace(field, axes=field.axes @ stride, vectors_mm=np.ascontiguousarray(vectors, np.float32))


def sample(field: Field, points_mm: np.ndarray, *, extend: bool = False) -> np.ndarray:
    """Trilinear vectors; NaN among undefined voxels and, unless `extend`, beyond the outer voxels' faces."""
    index = transform(np.linalg.inv(field.axes), points_mm)
    undefined = np.isnan(field.vectors_mm).any(axis=-1)
    layers = [*np.moveaxis(np.nan_to_num(field.vectors_mm.astype(np.float32)), -1, 0), undefined.astype(np.float32)]
    *parts, missing = (ndimage.map_coordinates(x, np.moveaxis(index, -1, 0), order=1, mode="nearest") for x in layers)
    vectors = np.stack(parts, axis=-1) / np.where(missing < 0.5, 1 - missing, np.nan)[..., None]
    if not extend:
        vectors[((index < -0.501) | (index > np.array(field.shape) - 0.499)).any(axis=-1)] = np.nan
    return vectors


def invert(field: Field) -> Field:
    """The same registration seen from the other frame, by damped fixed-point iteration; undefined where that fails."""
    turned = field.vectors_mm @ field.alignment[:3, :3].T.astype(np.float32)
    forward = Field(field.alignment @ field.axes, turned)
    points = centres_mm(forward.axes, forward.shape)
    back = -np.nan_to_num(turned)
    for _ in range(INVERSION_STEPS):
        miss = back + sample(forward, points + back, extend=True)
        if not (length(miss) > INVERSION_TOLERANCE_MM / 10).any():
            break
        back -= 0.7 * np.nan_to_num(miss)
    back[~(length(miss) <= INVERSION_TOLERANCE_MM)] = np.nan
    return Field(forward.axes, back, field.other_frame, field.frame, np.linalg.inv(field.alignment))


def jacobians(field: Field) -> np.ndarray:
    """The local ratio of volumes. At or below zero the field folds, which tissue cannot do."""
    by_index = np.stack([np.gradient(field.vectors_mm, axis=axis) for axis in range(3)], axis=-1)
    rows = np.moveaxis(np.eye(3) + by_index @ np.linalg.inv(field.axes[:3, :3]), -2, 0)
    return (rows[0] * np.cross(rows[1], rows[2])).sum(axis=-1)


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
    ends = [centres[[0, -1]] for centres in grid.axes_mm]
    corners = np.stack(np.meshgrid(*ends, [1.0]), axis=-1).reshape(-1, 4) @ np.linalg.inv(field.axes)[:3].T
    low = np.clip(np.floor(corners.min(axis=0)) - 1, 0, field.shape).astype(int)
    high = np.clip(np.ceil(corners.max(axis=0)) + 2, 0, field.shape).astype(int)
    if (high - low < 2).any():
        return field
    shift = np.eye(4)
    shift[:3, 3] = low
    return replace(field, axes=field.axes @ shift, vectors_mm=field.vectors_mm[tuple(map(slice, low, high))])
