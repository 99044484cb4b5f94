"""How modulated a plan is: the lung paper's metrics, and the modulation complexity score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitor.plans.intake.files import Beam, Delivery

SAS_MM = (2, 5, 10, 20)  # the lung paper's small aperture scores
SMALL_ISLAND_MM2 = 100.0  # its "below 1cc", read as 1 cm²
CLOSED_MM = 1e-3
APERTURE_METRICS = (*(f"SAS{mm}" for mm in SAS_MM), "Islands/CP", "SmallIslands", "MCS")
METRICS = ("MU/Gy", "MU/degree", *APERTURE_METRICS)


@dataclass(frozen=True)
class Complexity:
    values: dict[str, float]
    not_applicable: dict[str, str]  # the reason for each of the other metrics


@dataclass(frozen=True)
class Apertures:
    """What every leaf layer and the jaws leave open. Each array is (control points, strips)."""

    left_mm: np.ndarray
    right_mm: np.ndarray
    width_mm: np.ndarray
    leaf_gap_mm: np.ndarray  # between opposing leaves, whatever the jaws cover

    @property
    def open(self) -> np.ndarray:
        return (self.right_mm - self.left_mm > CLOSED_MM) & (self.width_mm > CLOSED_MM)

    @property
    def area_mm2(self) -> np.ndarray:
        return np.where(self.open, (self.right_mm - self.left_mm) * self.width_mm, 0.0)


def measure_complexity(delivery: Delivery, prescription_gy: float | None) -> Complexity:
    beams = delivery.beams
    if reason := _why_not(beams):
        return Complexity({}, dict.fromkeys(METRICS, reason))
    course_mu = np.array([(beam.mu or 0.0) * (beam.fractions or 1) for beam in beams])
    values: dict[str, float] = {}
    reasons: dict[str, str] = {}
    if not prescription_gy:
        reasons["MU/Gy"] = "the plan states no single prescription"
    elif not all(beam.fractions for beam in beams):
        reasons["MU/Gy"] = "the plan gives no fractions"
    else:
        values["MU/Gy"] = float(course_mu.sum()) / prescription_gy
    if arcs := [beam for beam in beams if beam.is_arc]:
        values["MU/degree"] = sum(arc.mu or 0.0 for arc in arcs) / sum(arc.arc_deg for arc in arcs)
    else:
        reasons["MU/degree"] = "the plan has no arcs"
    tables = [table for table in map(_control_points, beams, course_mu) if len(table)]
    if tables:
        weight, *scores, islands, small, mcs = np.concatenate(tables).T
        means = [*(np.average(score, weights=weight) for score in scores), islands.mean(), small.sum() / islands.sum()]
        values |= zip(APERTURE_METRICS, map(float, [*means, np.average(mcs, weights=weight)]), strict=True)
    else:
        reasons |= dict.fromkeys(APERTURE_METRICS, "no photon beam is shaped by an MLC")
    return Complexity(values, reasons)


def _why_not(beams: Sequence[Beam]) -> str:
    if not beams:
        return "the plan has no treatment beams"
    if any(beam.helical for beam in beams):
        return "helical delivery is timed, and has a binary MLC"
    if any(beam.radiation not in ("PHOTON", "ELECTRON") for beam in beams):
        return "the beams are not photons or electrons"
    if not all(beam.mu for beam in beams):
        return "the beams have no monitor units"
    return ""


def _apertures(beam: Beam) -> Apertures:
    """Two staggered layers make strips of half a leaf, each open only where both layers are."""
    low_mm = max(layer.boundaries_mm[0] for layer in beam.layers)
    high_mm = min(layer.boundaries_mm[-1] for layer in beam.layers)
    edges_mm = np.unique(np.concatenate([layer.boundaries_mm for layer in beam.layers]).clip(low_mm, high_mm))
    middles_mm = (edges_mm[:-1] + edges_mm[1:]) / 2
    banks_mm = np.stack(
        [layer.positions_mm[:, :, np.searchsorted(layer.boundaries_mm, middles_mm) - 1] for layer in beam.layers]
    )
    left_mm, right_mm = banks_mm[:, :, 0].max(axis=0), banks_mm[:, :, 1].min(axis=0)
    along_mm, across_mm = beam.jaws_mm[:, 0], beam.jaws_mm[:, 1]
    return Apertures(
        np.maximum(left_mm, along_mm[:, :1]),
        np.minimum(right_mm, along_mm[:, 1:]),
        np.diff(np.clip(edges_mm, across_mm[:, :1], across_mm[:, 1:])),
        # Rounded, so that leaves at -4.9 and 5.1 are 10 mm apart and not a hair under.
        (right_mm - left_mm).round(6),
    )


def _control_points(beam: Beam, course_mu: float) -> np.ndarray:
    """A row for each open MLC control point with MU: those MU, each SAS, islands, small islands and MCS."""
    if beam.radiation != "PHOTON" or not beam.layers:
        return np.empty((0, 0))
    steps = np.maximum(np.diff(beam.weights, prepend=beam.weights[0], append=beam.weights[-1]), 0)
    weight = (steps[:-1] + steps[1:]) / 2
    shapes = _apertures(beam)
    used = (weight > 0) & shapes.open.any(axis=1)
    if not used.any():
        return np.empty((0, 0))
    shapes = Apertures(shapes.left_mm[used], shapes.right_mm[used], shapes.width_mm[used], shapes.leaf_gap_mm[used])
    scores = [(shapes.open & (shapes.leaf_gap_mm < mm)).sum(axis=1) / shapes.open.sum(axis=1) for mm in SAS_MM]
    return np.column_stack([weight[used] * course_mu, *scores, *_islands(shapes), _modulation(shapes)])


def _islands(shapes: Apertures) -> tuple[np.ndarray, np.ndarray]:
    """How many separate openings each control point has, and how many of them are small."""
    left, right, is_open = shapes.left_mm, shapes.right_mm, shapes.open
    overlaps = np.minimum(right[:, 1:], right[:, :-1]) > np.maximum(left[:, 1:], left[:, :-1])
    first = is_open.copy()  # the first strip of each island
    first[:, 1:] &= ~(is_open[:, :-1] & overlaps)
    area_mm2 = np.add.reduceat(shapes.area_mm2.ravel(), np.flatnonzero(first))
    small = np.bincount(np.nonzero(first)[0], area_mm2.round(6) < SMALL_ISLAND_MM2, len(first))
    return first.sum(axis=1), small


def _modulation(shapes: Apertures) -> np.ndarray:
    """McNiven's aperture area variability times leaf sequence variability: 1 for an open rectangle."""
    left, right = (np.ma.array(bank, mask=~shapes.open) for bank in (shapes.left_mm, shapes.right_mm))
    widest_mm2 = ((right.max(axis=0) - left.min(axis=0)) * shapes.width_mm.max(axis=0)).sum()
    score = shapes.area_mm2.sum(axis=1) / widest_mm2
    for bank in (left, right):
        travel_mm = bank.max(axis=1) - bank.min(axis=1)
        score = score * (1 - (np.abs(bank[:, 1:] - bank[:, :-1]).mean(axis=1) / travel_mm).filled(0.0))
    return score
