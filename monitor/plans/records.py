"""What is kept of a plan: enough to score it and to refit after its DICOM files are gone, and no identifier."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

import numpy as np

from monitor.geometry.grid import Grid

BODY = "Body"
TARGET_KINDS = ("PTV", "CTV", "ITV", "GTV")
CONVENTIONAL_GY = 2.5  # the most in one fraction; more is hypofractionated
DTH_EDGES_MM = np.arange(-30.0, 151.0, 2.0)  # of the distance-to-target histogram; negative is inside
WHOLLY_COVERED = 0.99  # a DVH with this share inside the dose grid stands for the whole structure


@dataclass(frozen=True)
class Dvh:
    """Cumulative: `fraction[i]` of the part inside the dose grid gets at least `i * bin_gy`."""

    volume_cc: float
    covered: float  # the share of the volume that lies inside the dose grid
    mean_gy: float
    bin_gy: float
    fraction: np.ndarray
    min_gy: float | None = None  # None when only the curve is known
    max_gy: float | None = None


@dataclass(frozen=True)
class Target:
    name: str  # "PTV_High", "PTV_Mid" and the like; never the planner's own text
    dose_gy: float
    estimated: bool = False  # its level was read off the dose, so it cannot show an underdose


@dataclass(frozen=True)
class Voxels:
    """Structures and dose on one coarse grid around the body. Masks are bit-packed, to hold hundreds of plans."""

    grid: Grid
    packed_masks: dict[str, np.ndarray]  # the body, each target and each organ
    dose_cgy: np.ndarray | None  # uint16

    @classmethod
    def pack(cls, grid: Grid, masks: dict[str, np.ndarray], dose_gy: np.ndarray | None) -> "Voxels":
        dose_cgy = None if dose_gy is None else np.round(np.clip(dose_gy * 100, 0, 65535)).astype(np.uint16)
        return cls(grid, {name: np.packbits(mask) for name, mask in masks.items()}, dose_cgy)

    def mask(self, name: str) -> np.ndarray:
        bits = np.unpackbits(self.packed_masks[name], count=int(np.prod(self.grid.shape)))
        return bits.view(bool).reshape(self.grid.shape)

    def dose_gy(self) -> np.ndarray | None:
        return None if self.dose_cgy is None else self.dose_cgy.astype(np.float32) / 100


@dataclass(frozen=True)
class TargetRelation:
    """Where one organ lies relative to one target volume: the anatomy of the pelvic paper's Table 1."""

    dth: np.ndarray  # the share of the organ within each of DTH_EDGES_MM of the target
    overlap: float
    out_of_field: float | None
    wrap_angle_deg: float | None
    target_cc: float


@dataclass(frozen=True)
class OrganGeometry:
    volume_cc: float
    union: TargetRelation  # to all targets together
    highest: TargetRelation  # to the highest-dose target


@dataclass(frozen=True)
class PlanRecord:
    site: str  # "prostate", "lung", "head_neck", or another from the sites pack; "" when unknown
    technique: str  # "VMAT", "IMRT", "3D", "proton", ...; "" when the plan lists no beams
    targets: tuple[Target, ...]  # highest dose first
    prescription_gy: float | None
    fractions: int | None
    dvhs: dict[str, Dvh]  # by TG-263 name, targets too; empty when there is no dose yet
    organs: dict[str, OrganGeometry]  # by TG-263 name
    voxels: Voxels | None  # None when the source holds only DVHs
    beam_directions: tuple[tuple[float, float, float], ...] = ()  # (z, y, x) unit vectors from source to isocentre
    course: Literal["full", "partial"] = "full"  # boosts and replans are partial
    machine: str = ""
    prescription_source: str = ""
    complexity: dict[str, float] = field(default_factory=dict)  # only the metrics that apply
    notes: tuple[str, ...] = ()  # fixed sentences, safe to mail
    unmatched: tuple[str, ...] = ()  # the planner's own text: for `check` and `show`, never for mail or reports


@dataclass(frozen=True)
class PlanCase:
    """A plan as the models see it."""

    case: int
    finished_at: datetime
    record: PlanRecord
