"""Random patients for five kinds of plan. Triples are mm along z (superior), y (posterior) and x (left)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from monitor.geometry.grid import Grid
from monitor.plans.records import BODY

Triple = tuple[float, float, float]

SPACING_MM = (5.0, 4.0, 4.0)
TUBE = 20.0  # a squareness
CONTOUR_POINTS = 24
_ANGLES = np.linspace(0, 2 * np.pi, CONTOUR_POINTS, endpoint=False)
# Widens the polygon to the ellipse's area.
_OUTLINE = np.column_stack([np.sin(_ANGLES), np.cos(_ANGLES)]) / np.sqrt(np.sinc(2 / CONTOUR_POINTS))


@dataclass(frozen=True)
class Solid:
    """A stack of ellipses. A `squareness` of 2 makes an ellipsoid, and a large one a tube with flat ends."""

    centre_mm: Triple
    radii_mm: Triple
    squareness: float = 2.0
    lean_mm: tuple[float, float] = (0.0, 0.0)  # how far the top's (y, x) lies from the centre's
    taper: float = 0.0  # the share by which the top is narrower, and the bottom wider

    def ellipses(self, grid: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slices that it crosses, and the (y, x) centre and radii in each."""
        height = (grid.centres_mm(0) - self.centre_mm[0]) / self.radii_mm[0]
        slices = np.flatnonzero(np.abs(height) < 0.99)
        height = height[slices, None]
        width = np.sqrt(1 - np.abs(height) ** self.squareness) * (1 - self.taper * height)
        return slices, self.centre_mm[1:] + height * self.lean_mm, width * self.radii_mm[1:]

    def contours_mm(self, grid: Grid) -> np.ndarray:
        """The (z, y, x) points of each slice."""
        slices, centres, radii = self.ellipses(grid)
        points = np.empty((len(slices), CONTOUR_POINTS, 3))
        points[..., 0] = grid.centres_mm(0)[slices, None]
        points[..., 1:] = centres[:, None] + radii[:, None] * _OUTLINE
        return points

    def distance_mm(self, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """The slices that it crosses and, in each, the distance from its outline along the line to its centre."""
        slices, centres, radii = self.ellipses(grid)
        centres, radii = centres.astype(np.float32)[..., None, None], radii.astype(np.float32)[..., None, None]
        y = grid.centres_mm(1).astype(np.float32)[:, None] - centres[:, 0] + 1e-3
        x = grid.centres_mm(2).astype(np.float32) - centres[:, 1]
        reach = np.sqrt((y / radii[:, 0]) ** 2 + (x / radii[:, 1]) ** 2)
        return slices, np.sqrt(y**2 + x**2) * (1 - 1 / reach)


@dataclass(frozen=True)
class Structure:
    """Its parts must not overlap, since a reader takes a contour inside another as a hole."""

    name: str  # as dosewarden calls it
    aliases: tuple[str, ...]  # as planners do
    parts: tuple[Solid, ...]
    dose_gy: float = 0.0  # a target's prescription
    sparing: float = 0.0  # the share of an organ's unspared dose that a usual plan takes away

    def mask(self, grid: Grid) -> np.ndarray:
        return self.distance_mm(grid) < 0

    def distance_mm(self, grid: Grid) -> np.ndarray:
        """Within each slice; infinite in slices that it does not cross."""
        nearest_mm = np.full(grid.shape, np.inf, np.float32)
        for part in self.parts:
            slices, distance_mm = part.distance_mm(grid)
            nearest_mm[slices] = np.minimum(nearest_mm[slices], distance_mm)
        return nearest_mm


@dataclass(frozen=True)
class Anatomy:
    label: str
    fractions: int
    body: Structure
    targets: tuple[Structure, ...]  # highest dose first
    organs: tuple[Structure, ...]
    neglected_organ: str  # in a poorly spared plan
    tumours: tuple[Structure, ...] = ()  # drawn, but with no dose of their own

    @cached_property
    def grid(self) -> Grid:
        outline = self.body.parts[0]
        extents_mm = np.array(outline.radii_mm) * (1, *[1 + abs(outline.taper)] * 2)
        half = np.ceil(extents_mm / SPACING_MM).astype(int) + 1
        return Grid.of(-half * SPACING_MM, SPACING_MM, 2 * half + 1)


class Patient:
    """Draws one patient's measurements."""

    def __init__(self, rng: np.random.Generator, unusual: bool) -> None:
        self._rng = rng
        self.unusual = unusual
        self.side = float(rng.choice([-1, 1]))

    def near(self, mean: float, sd: float) -> float:
        return mean + sd * float(np.clip(self._rng.normal(), -2.5, 2.5))

    def radii(self, z: float, y: float, x: float, spread: float) -> Triple:
        size = np.exp(self.near(0, spread))
        z, y, x = (float(radius * size * self.near(1, spread / 3)) for radius in (z, y, x))
        return z, y, x


def _body(z: float, y: float, x: float, taper: float = 0.0) -> Structure:
    return Structure(BODY, ("BODY", "External", "Body"), (Solid((0, 0, 0), (z, y, x), 200, taper=taper),))


def _target(name: str, dose_gy: float, *parts: Solid) -> Structure:
    aliases = (f"PTV_{dose_gy * 100:.0f}", f"PTV{dose_gy:.0f}", f"PTV {dose_gy:.0f}Gy")
    return Structure(name, aliases, parts, dose_gy=dose_gy)


def _organ(name: str, sparing: float, solid: Solid, *aliases: str) -> Structure:
    return Structure(name, (name, *aliases), (solid,), sparing=sparing)


def _pair(name: str, words: str, solid: Callable[[float], Solid], sparing: float) -> list[Structure]:
    sides = {"Left": 1, "Right": -1}
    return [_organ(f"{name}_{side[0]}", sparing, solid(sign), f"{side} {words}") for side, sign in sides.items()]


def _pelvis(label: str, patient: Patient) -> Anatomy:
    bed = label == "Prostate bed"
    radii = patient.radii(36, 25, 33, 0.09) if bed else patient.radii(30, 27, 30, 0.11)
    if patient.unusual:
        radii = (1.6 * radii[0], 1.5 * radii[1], 1.6 * radii[2])
    z, y = -30.0, patient.near(5, 3)
    targets = [_target("PTV_High", 66 if bed else 78, Solid((z, y, 0), radii, 3 if bed else 2.4))]
    if label == "Prostate+LN":
        across, chain = patient.near(50, 3), patient.radii(48, 30, 17, 0.07)
        nodes = (Solid((38, y, side * across), chain, 8, (8, -side * 12)) for side in (1, -1))
        targets.append(_target("PTV_Low", 56, *nodes))

    # After surgery the bladder drops into the bed. The unusual patient's is nearly empty, and mostly in the target.
    filling = patient.radii(34, 36, 40, 0.14)
    dip_mm = patient.near(32 if bed else 20, 4)
    if patient.unusual:
        filling, dip_mm = (18, 22, 26), 34
    bladder = Solid((z + radii[0] + filling[0] - dip_mm, y - patient.near(18, 4), 0), filling)
    girth = patient.radii(52, 17, 18, 0.1)
    rear = y + radii[1] + girth[1] - patient.near(16 if patient.unusual else 7, 2)
    rectum = Solid((z + patient.near(12, 4), rear, patient.near(0, 2)), girth, TUBE, (patient.near(5, 2), 0))
    hip_mm, head = patient.near(88, 4), patient.radii(24, 24, 24, 0.06)
    organs = (
        _organ("Bladder", 0.35, bladder, "BLADDER"),
        _organ("Rectum", 0.45, rectum, "RECTUM"),
        *_pair("Femur_Head", "Femoral Head", lambda side: Solid((z + 8, 0, side * hip_mm), head), 0.15),
    )
    body = _body(102, patient.near(108, 6), patient.near(165, 8))
    return Anatomy(label, 33 if bed else 39, body, tuple(targets), organs, "Rectum")


def _chest(patient: Patient) -> Anatomy:
    size = patient.radii(98, 72, 50, 0.05)
    across = size[2] * 1.15 + 16
    lungs = [Solid((0, 5, side * across), size, 4, taper=0.15) for side in (1, -1)]
    tumour = patient.radii(24, 21, 19, 0.2)
    centre = (patient.near(15, 16), patient.near(8, 8), patient.side * (across - patient.near(4, 4)))
    if patient.unusual:
        tumour, centre = (62, 42, 38), (-20, -12, patient.side * 38)
    heart = Solid((patient.near(-45, 6), -32, 10), patient.radii(48, 44, 50, 0.06))
    gullet = Solid((0, patient.near(30, 3), patient.near(2, 2)), (105, 7, 8), TUBE)
    organs = (
        Structure("Lungs", ("Lungs", "Both Lungs", "Total Lung"), tuple(lungs), sparing=0.12),
        _organ("Heart", 0.4, heart, "HEART"),
        _organ("Esophagus", 0.3, gullet, "Oesophagus"),
        _organ("SpinalCord", 0.35, Solid((0, 68, 0), (112, 6, 7), 60), "Spinal Cord"),
    )
    body = _body(117, 1.15 * size[1] + 28, across + 1.15 * size[2] + 22)
    target = _target("PTV_High", 55, Solid(centre, (tumour[0] + 10, tumour[1] + 10, tumour[2] + 10)))
    return Anatomy("Lung", 20, body, (target,), organs, "Lungs", (_organ("GTV", 0, Solid(centre, tumour)),))


def _head_and_neck(patient: Patient) -> Anatomy:
    side = patient.side
    primary = Solid((patient.near(18, 6), -22, side * patient.near(10, 4)), patient.radii(28, 23, 23, 0.13))
    across, top, chain = patient.near(38, 2), patient.near(42, 7), patient.radii(60, 22, 15, 0.06)
    if patient.unusual:
        primary = Solid((42, -8, side * 32), (50, 38, 38))
    necks = (Solid((top - chain[0], 2, sign * across), chain, 8) for sign in (1, -1))
    node = Solid((patient.near(-5, 8), 2, side * across), patient.radii(28, 20, 16, 0.1), 3)
    targets = (_target("PTV_High", 70, primary), _target("PTV_Mid", 63, node), _target("PTV_Low", 56, *necks))

    def parotid(sign: float) -> Solid:
        return Solid((patient.near(42, 3), 2, sign * patient.near(59, 2)), patient.radii(27, 17, 13, 0.08))

    stem = Solid((70, patient.near(30, 2), 0), patient.radii(26, 12, 13, 0.05), 6)
    cord = Solid((-32, patient.near(36, 2), 0), (76, 6, 7), 60)
    larynx = Solid((patient.near(-42, 4), -30, 0), patient.radii(20, 14, 14, 0.08), 4)
    mouth = Solid((patient.near(28, 3), -58, 0), patient.radii(22, 22, 27, 0.06), 3)
    organs = (
        *_pair("Parotid", "Parotid", parotid, 0.62),
        _organ("Brainstem", 0.25, stem, "BrainStem", "Brain Stem"),
        _organ("SpinalCord", 0.32, cord, "Spinal Cord"),
        _organ("Larynx", 0.2, larynx, "LARYNX"),
        Structure("Cavity_Oral", ("Oral Cavity", "OralCavity"), (mouth,), sparing=0.3),
    )
    body = _body(112, patient.near(90, 2), patient.near(82, 2), taper=-0.08)
    return Anatomy("Head and neck", 35, body, targets, organs, "Parotid_L" if side < 0 else "Parotid_R")


SITES: dict[str, Callable[[Patient], Anatomy]] = {
    "prostate": partial(_pelvis, "Prostate"),
    "prostate_bed": partial(_pelvis, "Prostate bed"),
    "prostate_nodes": partial(_pelvis, "Prostate+LN"),
    "lung": _chest,
    "head_neck": _head_and_neck,
}
