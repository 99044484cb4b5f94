"""DICOM Deformable Spatial Registration objects (PS3.3 C.20.3)."""

import math
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread
from scipy.linalg import polar

from monitor.anatomy.fields import Field, centres_mm, transform
from monitor.errors import Incomplete, Rejected
from monitor.sources.columns.identity import digest
from monitor.sources.deformations.lattice import check_size, lattice_axes, reverse_axes
from monitor.sources.dicom import reading, text


def read_patient(path: Path) -> tuple[str, str]:
    """The ID and name in a DICOM file, by which a course can be shown and erased."""
    with reading("DICOM"):
        dataset = dcmread(path, force=True, specific_tags=["PatientID", "PatientName"])
        return text(dataset, "PatientID"), text(dataset, "PatientName")


def frame_digest(uid: str) -> str:
    """Frames are only ever compared, so what is stored need not be the UID."""
    return digest(uid) if uid else ""


def frames(dataset: Dataset) -> tuple[str, str]:
    """The registered frame, which holds the grid, and the source frame, into which the vectors point."""
    source = text(_deformation(dataset), "SourceFrameOfReferenceUID")
    return frame_digest(text(dataset, "FrameOfReferenceUID")), frame_digest(source)


def read_registration(dataset: Dataset) -> Field:
    """C.20.3.1.1: source = Post · (Pre · x + Δ).

    Between two frames of reference, the rigid part of the matrices only lines the images up, and is set aside.
    Within one frame it is movement, and is kept.
    """
    item = _deformation(dataset)
    grid = item.DeformableRegistrationGridSequence[0]
    dimensions = [int(size) for size in grid.GridDimensions]
    check_size(dimensions)
    row, column = np.array(grid.ImageOrientationPatient, dtype=float).reshape(2, 3)
    origin_mm, spacing_mm = np.array([grid.ImagePositionPatient, grid.GridResolution], dtype=float)
    axes = lattice_axes(origin_mm, spacing_mm, np.column_stack([row, column, np.cross(row, column)]), dimensions)
    if len(grid.VectorGridData or b"") != 12 * math.prod(dimensions):
        raise Incomplete("The vectors do not fill the grid: the file is damaged or cut short. Copy or export it again.")
    order = ">" if dataset.original_encoding[1] is False else "<"
    vectors = np.frombuffer(grid.VectorGridData, f"{order}f4").reshape(*dimensions[::-1], 3)[..., ::-1]

    pre = _matrix(item.get("PreDeformationMatrixRegistrationSequence"))
    post = _matrix(item.get("PostDeformationMatrixRegistrationSequence"))
    frame, other_frame = frames(dataset)
    centre_mm = transform(axes, (np.array(vectors.shape[:3]) - 1) / 2)
    alignment = np.eye(4) if frame and frame == other_frame else _rigid_part(post @ pre, centre_mm)
    after = np.linalg.inv(alignment) @ post
    if not np.allclose(after[:3, :3], np.eye(3)):
        vectors = vectors @ after[:3, :3].T.astype(np.float32)
    if not np.allclose(after @ pre, np.eye(4), atol=1e-6):
        vectors = vectors + centres_mm((after @ pre - np.eye(4)) @ axes, vectors.shape[:3]).astype(np.float32)
    return Field(axes, vectors, frame, other_frame, alignment)


def _deformation(dataset: Dataset) -> Dataset:
    """Many systems add an item without a grid, for the registered image itself."""
    if "RegistrationSequence" in dataset:
        raise Rejected("The file is a rigid registration. Export the deformable one.")
    items = dataset.get("DeformableRegistrationSequence", ())
    deformations = [item for item in items if item.get("DeformableRegistrationGridSequence")]
    if not deformations:
        raise Rejected("The file holds no deformation grid. Export a Deformable Spatial Registration.")
    if len(deformations) > 1:
        raise Rejected("The file holds several deformation grids. Export one registration for each fraction.")
    return deformations[0]


def _matrix(sequence: list[Dataset] | None) -> np.ndarray:
    if not sequence:
        return np.eye(4)
    matrix = np.array(sequence[0].FrameOfReferenceTransformationMatrix, dtype=float).reshape(4, 4)
    if not (np.isfinite(matrix).all() and np.allclose(matrix[3], [0, 0, 0, 1]) and np.linalg.det(matrix) > 0.1):
        raise Rejected("A matrix of the registration mirrors or flattens the patient. Export it again.")
    return reverse_axes(matrix)


def _rigid_part(matrix: np.ndarray, centre_mm: np.ndarray) -> np.ndarray:
    """Any scaling or shear is anatomy, and is measured from the grid's centre."""
    rigid = np.eye(4)
    rigid[:3, :3] = polar(matrix[:3, :3])[0]
    rigid[:3, 3] = transform(matrix, centre_mm) - rigid[:3, :3] @ centre_mm
    return rigid
