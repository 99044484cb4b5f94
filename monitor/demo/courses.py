"""Simulated courses of displacement fields, and their DICOM files."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from scipy import ndimage

from monitor.anatomy.records import Field, centres_mm, grid_axes, length
from monitor.demo.plan_files import contour
from monitor.geometry.grid import Grid
from monitor.sources.dicom_rt.writer import item

Change = Literal["none", "local step", "global step", "shrinkage"]

# Balls, as (z, y, x) centre and radius in mm, for a grid centred on the origin.
BALLS = {
    "CTV": ((0.0, 0.0, 0.0), 22.0),
    "Bladder": ((18.0, -32.0, 0.0), 25.0),
    "Rectum": ((-6.0, 40.0, 0.0), 17.0),
}
SHRINKING_RADIUS_MM = 45.0


@dataclass(frozen=True)
class CourseDesign:
    fractions: int = 30
    shape: tuple[int, int, int] = (16, 20, 20)
    spacing_mm: tuple[float, float, float] = (8.0, 8.0, 8.0)
    daily_mm: float = 2.0  # the root mean square length of a day's deformation
    modes: int | None = 4  # None: a new random field each day
    smoothness_mm: float = 25.0
    setup_mm: float = 0.0  # the standard deviation of a daily translation, along each axis
    noise_mm: float = 0.2  # the registration's error, in each component of each voxel
    autocorrelation: float = 0.0  # from day to day
    planned_on_a_day: bool = False  # the planning image caught one day's motion, not the mean anatomy
    change: Change = "none"
    change_mm: float = 6.0  # a step's peak, or the shrinkage reached at the last fraction
    onset: int = 16  # the first fraction after a step
    step_width_mm: float = 25.0

    @property
    def grid(self) -> Grid:
        return Grid.of((1 - np.array(self.shape)) * self.spacing_mm / 2, self.spacing_mm, self.shape)


def simulate_course(design: CourseDesign, seed: int) -> Iterator[Field]:
    random = np.random.default_rng(seed)
    axes = grid_axes(design.grid)
    change = _change(design, centres_mm(axes, design.shape), random)
    days = _daily_motion(design, random)
    planning = next(days) if design.planned_on_a_day else 0
    for number in range(1, design.fractions + 1):
        progress = (number - 1) / (design.fractions - 1) if design.change == "shrinkage" else number >= design.onset
        noise = design.noise_mm * random.standard_normal(change.shape, np.float32)
        yield Field(axes, (next(days) - planning + progress * change + noise).astype(np.float32))


def write_course(folder: Path, design: CourseDesign, *, start: date, patient_id: str, seed: int) -> list[Path]:
    """Write structures.dcm, and fx1.dcm onwards, one for each weekday from `start`. Returns the fields' paths."""
    folder.mkdir(parents=True, exist_ok=True)
    frame = uid.generate_uid(entropy_srcs=[patient_id, str(seed)])
    structure_set(patient_id, frame).save_as(folder / "structures.dcm", enforce_file_format=True)
    paths = []
    for index, field in enumerate(simulate_course(design, seed)):
        day = np.busday_offset(start, index, roll="forward").astype(date)
        paths.append(folder / f"fx{index + 1}.dcm")
        registration(field, patient_id, frame, day).save_as(paths[-1], enforce_file_format=True)
    return paths


def registration(field: Field, patient_id: str, frame: str, day: date) -> Dataset:
    directions = (field.axes[:3, :3] / field.spacing_mm)[::-1, ::-1]
    grid = item(
        ImagePositionPatient=field.axes[2::-1, 3].round(6).tolist(),
        ImageOrientationPatient=directions.T[:2].ravel().round(8).tolist(),
        GridDimensions=list(field.shape[::-1]),
        GridResolution=field.spacing_mm[::-1].tolist(),
        VectorGridData=field.vectors_mm[..., ::-1].astype("<f4").tobytes(),
    )
    source = item(SourceFrameOfReferenceUID=uid.generate_uid(), DeformableRegistrationGridSequence=[grid])
    dataset = _instance(uid.DeformableSpatialRegistrationStorage, "REG", patient_id, frame)
    dataset.ContentDate, dataset.ContentTime = f"{day:%Y%m%d}", "100000"
    dataset.DeformableRegistrationSequence = [source]
    return dataset


def structure_set(patient_id: str, frame: str) -> Dataset:
    dataset = _instance(uid.RTStructureSetStorage, "RTSTRUCT", patient_id, frame)
    dataset.StructureSetROISequence, dataset.ROIContourSequence = [], []
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    for number, (name, ((z, y, x), radius)) in enumerate(BALLS.items(), start=1):
        heights = np.arange(1 - radius // 2 * 2, radius, 2)
        rings = [contour(np.sqrt(radius**2 - height**2) * circle + (x, y, z + height)) for height in heights]
        dataset.StructureSetROISequence.append(
            item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame)
        )
        dataset.ROIContourSequence.append(item(ReferencedROINumber=number, ContourSequence=rings))
    return dataset


def _instance(sop_class: str, modality: str, patient_id: str, frame: str) -> Dataset:
    dataset = item(SOPClassUID=sop_class, SOPInstanceUID=uid.generate_uid(), Modality=modality)
    dataset.PatientID, dataset.FrameOfReferenceUID = patient_id, frame
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=uid.ExplicitVRLittleEndian))
    return dataset


def _daily_motion(design: CourseDesign, random: np.random.Generator) -> Iterator[np.ndarray]:
    modes = np.array([_smooth_field(design, random) for _ in range(design.modes or 0)])
    shares = 1 / np.arange(1, len(modes) + 1)

    def draw() -> np.ndarray:
        weights = random.normal(size=len(modes)) * np.sqrt(shares / shares.sum())
        deformation = np.tensordot(weights, modes, 1) if design.modes else _smooth_field(design, random)
        return design.daily_mm * deformation + design.setup_mm * random.normal(size=3)

    motion = draw()
    while True:
        yield motion
        motion = design.autocorrelation * motion + np.sqrt(1 - design.autocorrelation**2) * draw()


def _smooth_field(design: CourseDesign, random: np.random.Generator) -> np.ndarray:
    widths = [*(design.smoothness_mm / step for step in design.spacing_mm), 0]
    field = ndimage.gaussian_filter(random.normal(size=(*design.shape, 3)), widths, mode="wrap")
    return field / np.sqrt(np.mean(length(field) ** 2))


def _change(design: CourseDesign, points_mm: np.ndarray, random: np.random.Generator) -> np.ndarray:
    direction = random.normal(size=3)
    step = design.change_mm * direction / length(direction)
    if design.change == "global step":
        return np.broadcast_to(step, points_mm.shape)
    if design.change == "local step":
        distance_mm = length(points_mm - random.uniform(-20, 20, 3))
        return step * np.exp(-0.5 * (distance_mm / design.step_width_mm) ** 2)[..., None]
    if design.change == "shrinkage":
        # Inwards, by the full amount at the radius and less on either side.
        radii = points_mm / SHRINKING_RADIUS_MM
        return -design.change_mm * radii * np.exp(0.5 - 0.5 * length(radii) ** 2)[..., None]
    return np.zeros(points_mm.shape)
