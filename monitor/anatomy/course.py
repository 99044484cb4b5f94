"""A course's fractions, checked and brought onto one grid."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import mode

import numpy as np
from scipy import ndimage

from monitor.anatomy.records import Field, Fraction, Organs, centres_mm, grid_axes, invert, jacobians, sample
from monitor.errors import Rejected
from monitor.geometry.grid import Grid

MAX_FRACTIONS = 200  # more must be several courses
MIN_COVERED = 0.5  # of the usual volume, so that one stray field cannot shrink the watch
FOLDED_NOTED, FOLDED_REJECTED = 0.001, 0.05  # shares of the volume
PEAK_CC = 2.0


@dataclass(frozen=True)
class Course:
    """Only the usable fractions have a row, so a missing one is a gap in `numbers`."""

    fractions: tuple[Fraction, ...]
    numbers: np.ndarray
    grid: Grid
    mask: np.ndarray  # the watched voxels
    vectors_mm: np.ndarray  # (fractions, watched voxels, 3)
    organs: Organs | None

    @property
    def cases(self) -> list[int]:
        return [fraction.case for fraction in self.fractions]

    @property
    def rows(self) -> np.ndarray:
        return self.vectors_mm.reshape(len(self.numbers), -1)

    @cached_property
    def regions(self) -> dict[str, np.ndarray]:
        """Which of the watched voxels each structure holds."""
        masks = self.organs.masks if self.organs else {"Whole field": self.mask}
        return {name: mask[self.mask] for name, mask in masks.items() if mask[self.mask].any()}

    def peak_mm(self, lengths_mm: np.ndarray) -> float:
        """The length that PEAK_CC of tissue reaches, so that no stray voxel decides."""
        rank = int(np.clip(round(PEAK_CC / self.grid.voxel_cc), 1, max(1, len(lengths_mm) // 10)))
        return float(np.partition(lengths_mm, -rank)[-rank])


@dataclass(frozen=True)
class Intake:
    """What became of each fraction, by case."""

    numbers: dict[int, int]
    rejected: dict[int, str]
    remarks: dict[int, str]
    notes: list[str]


def assemble(fractions: Sequence[Fraction]) -> tuple[Course | None, Intake]:
    in_time = sorted(fractions, key=lambda fraction: (fraction.acquired_at, fraction.case))
    numbers = {each.case: each.record.number or rank for rank, each in enumerate(in_time, start=1)}
    intake = Intake(numbers, {}, {}, [])
    organs = next((each.record.organs for each in reversed(in_time) if each.record.organs), None)
    fields = _from_planning(_one_each(in_time, intake), intake)
    if not fields:
        return None, intake
    if organs and (problem := _unusable(organs, fields.values())):
        intake.notes.append(f"{problem}, so the whole field is watched. Give the plan's own structure set.")
        organs = None
    grid = organs.grid if organs else mode(map(_enclosing_grid, fields.values()))
    region = _union(organs) if organs else np.ones(grid.shape, bool)
    points = centres_mm(grid_axes(grid), grid.shape)
    sampled = {case: sample(field, points) for case, field in fields.items()}
    usual = region & (np.mean([np.isfinite(vectors[..., 0]) for vectors in sampled.values()], axis=0) >= 0.5)
    mask = usual.copy()
    for case, vectors in sampled.items():
        try:
            mask, intake.remarks[case] = _admit(Field(grid_axes(grid), vectors), mask, usual)
        except Rejected as error:
            intake.rejected[case] = str(error)
    kept = sorted((each for each in in_time if each.case not in intake.rejected), key=lambda each: numbers[each.case])
    if not kept:
        return None, intake
    share = mask.sum() / (region if organs else usual).sum()
    if share < 0.95:
        intake.notes.append(f"Only the {share:.0%} of the volume that every fraction's field covers is watched.")
    vectors = np.array([sampled[each.case][mask] for each in kept])
    return Course(tuple(kept), np.array([numbers[each.case] for each in kept]), grid, mask, vectors, organs), intake


def _one_each(in_time: Sequence[Fraction], intake: Intake) -> dict[int, Field]:
    """The latest field for each fraction number, in the order of the numbers."""
    moved = [each for each in in_time if np.nan_to_num(each.record.field.vectors_mm).any()] or in_time
    latest = {intake.numbers[each.case]: each for each in moved}
    fields = {each.case: each.record.field for _, each in sorted(latest.items())[:MAX_FRACTIONS]}
    cases = {each.case for each in moved}
    for case, number in intake.numbers.items():
        if case not in cases:
            intake.rejected[case] = "Every vector is zero. The registration may have failed: run it again."
        elif latest[number].case != case:
            intake.rejected[case] = "A later field has the same fraction number, and is used instead."
        elif case not in fields:
            intake.rejected[case] = f"The course has over {MAX_FRACTIONS} fields. Keep each course apart."
    return fields


def _from_planning(fields: dict[int, Field], intake: Intake) -> dict[int, Field]:
    """The planning frame is the one that the fractions share. Fields that run towards it are inverted."""
    counts = Counter(frame for field in fields.values() for frame in (field.frame, field.other_frame) if frame)
    planning, count = counts.most_common(1)[0] if counts else ("", 0)
    oriented = {}
    for case, field in fields.items():
        if count < 2 or field.frame in ("", planning):
            oriented[case] = field
        elif field.other_frame == planning:
            oriented[case] = invert(replace(field, vectors_mm=field.vectors_mm.astype(np.float32)))
        else:
            intake.rejected[case] = "It is registered to another planning image than the course's other fields."
    return oriented


def _enclosing_grid(field: Field) -> Grid:
    """The field's own lattice when it lies along the patient's axes, in whatever order and sense."""
    corners = centres_mm(field.axes @ np.diag([*(np.array(field.shape) - 1), 1]), (2, 2, 2)).reshape(-1, 3)
    spacing = field.spacing_mm[np.abs(field.axes[:3, :3] / field.spacing_mm).argmax(axis=1)]
    shape = np.rint(np.ptp(corners, axis=0) / spacing) + 1
    return Grid.of(corners.min(axis=0).round(3), spacing.round(5), shape)


def _union(organs: Organs) -> np.ndarray:
    return np.any(list(organs.masks.values()), axis=0)


def _unusable(organs: Organs, fields: Iterable[Field]) -> str:
    points = centres_mm(grid_axes(organs.grid), organs.grid.shape)[_union(organs)]
    ours = [field for field in fields if not (field.frame and organs.frame) or field.frame == organs.frame]
    if not ours:
        return "The structure set belongs to another frame of reference than the fields"
    if not any(np.isfinite(sample(field, points)).any() for field in ours):
        return "The structures lie outside the fields"
    return ""


def _admit(field: Field, mask: np.ndarray, usual: np.ndarray) -> tuple[np.ndarray, str]:
    """The watched voxels that remain with this field, and any remark on it. Fills the field's pinholes in place."""
    defined = np.isfinite(field.vectors_mm[..., 0])
    pinholes = mask & ~defined & ndimage.binary_dilation(defined)
    if pinholes.any():
        nearest = ndimage.distance_transform_edt(~defined, return_distances=False, return_indices=True)
        field.vectors_mm[pinholes] = field.vectors_mm[tuple(nearest[:, pinholes])]
    remaining = mask & (defined | pinholes)
    if remaining.sum() < max(1, MIN_COVERED * usual.sum()):
        raise Rejected(
            f"Its grid covers only {remaining.sum() / max(1, usual.sum()):.0%} of the volume that the course's other "
            "fields do. It may belong to another patient or planning image."
        )
    folded = float(np.mean(jacobians(field)[remaining] <= 0))
    if folded > FOLDED_REJECTED:
        raise Rejected(f"The field folds in {folded:.0%} of the volume, which tissue cannot do. Register it again.")
    return remaining, f"The field folds in {folded:.1%} of the volume." if folded > FOLDED_NOTED else ""
