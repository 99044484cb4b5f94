"""Reads an RT Structure Set."""

from pathlib import Path

import numpy as np
from pydicom import Dataset

from monitor.errors import Incomplete, Rejected
from monitor.geometry.solid import Contours, Solid, build_solids
from monitor.plans.intake.files import NO_CONTOURS, Structure, StructureSet
from monitor.sources.dicom import integer, items, parse_numbers, raw, read_whole, reading, text

MAX_STRUCTURES = 1_000
MAX_POINTS = 5_000_000  # in one structure
MAX_POSITION_MM = 5_000
CLOSED = (b"CLOSED_PLANAR", b"CLOSEDPLANAR_XOR")


def read_structures(path: Path) -> StructureSet:
    with reading("structure set"):
        dataset = read_whole(path, "structure set")
        rois = items(dataset, "StructureSetROISequence")
        if len(rois) > MAX_STRUCTURES:
            raise Rejected(f"The structure set has more than the limit of {MAX_STRUCTURES:,} structures.")
        polygons: dict[int | None, list[bytes]] = {}
        for roi in items(dataset, "ROIContourSequence"):
            polygons.setdefault(integer(roi, "ReferencedROINumber"), []).extend(_polygons(roi))
        if not rois or not polygons:
            raise Incomplete("The structure set file holds no contours. It may be truncated.")
        numbers = [integer(roi, "ROINumber") or 0 for roi in rois]
        if len(set(numbers)) < len(numbers):
            raise Rejected("Two structures share a number, so their contours cannot be told apart.")
        kinds = {
            integer(item, "ReferencedROINumber"): text(item, "RTROIInterpretedType").upper()
            for item in items(dataset, "RTROIObservationsSequence")
        }
        solids = _solids({number: _points(polygons[number]) for number in numbers if polygons.get(number)})
        structures = []
        for roi, number in zip(rois, numbers, strict=True):
            solid = solids.get(number)
            problem = "has no two parallel planes to give it a thickness" if number in solids else NO_CONTOURS
            name, frame = text(roi, "ROIName"), text(roi, "ReferencedFrameOfReferenceUID")
            structures.append(Structure(number, name, kinds.get(number, ""), frame, solid, "" if solid else problem))
        return StructureSet(tuple(structures))


def _polygons(roi: Dataset) -> list[bytes]:
    closed = (item for item in items(roi, "ContourSequence") if raw(item, "ContourGeometricType") in CLOSED)
    # A polygon listed twice would cancel itself out.
    return list(filter(None, dict.fromkeys(raw(item, "ContourData") for item in closed)))


def _points(polygons: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    sizes, spare = np.divmod([polygon.count(b"\\") + 1 for polygon in polygons], 3)
    if sizes.sum() > MAX_POINTS:
        raise Rejected(f"A structure has more than the limit of {MAX_POINTS:,} points.")
    points_mm = parse_numbers(b"\\".join(polygons))
    if spare.any() or np.abs(points_mm).max() > MAX_POSITION_MM:
        raise ValueError("not points in a patient")
    return points_mm.reshape(-1, 3), sizes


def _solids(drawn: dict[int, tuple[np.ndarray, np.ndarray]]) -> dict[int, Solid | None]:
    axial = {number: contours for number, points in drawn.items() if (contours := Contours.if_axial(*points))}
    solids = dict(zip(axial, build_solids(list(axial.values())), strict=True))
    if tilted := {number: points for number, points in drawn.items() if number not in axial}:
        from monitor.geometry.oblique import recut

        solids |= zip(tilted, recut(list(tilted.values())), strict=True)
    return solids
