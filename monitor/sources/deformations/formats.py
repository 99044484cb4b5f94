"""Displacement fields as DICOM registrations (PS3.3 C.20.3), or in ITK's formats: MetaImage, NRRD and NIfTI."""

import gzip
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmread
from scipy.linalg import polar

from monitor.anatomy.records import Field, centres_mm, invert, transform
from monitor.errors import Incomplete, Rejected
from monitor.sources.columns.identity import digest
from monitor.sources.dicom import read_whole, reading, text

SUFFIXES = (".mha", ".mhd", ".nrrd", ".nhdr", ".nii", ".nii.gz")
NRRD_HEADER_BYTES = 1 << 16
UNIT_MM = {"mm": 1.0, "cm": 10.0, "m": 1000.0}
MAX_VECTORS = 512 * 512 * 600
MIN_WIDTH_MM, MAX_WIDTH_MM = 20, 2500  # from an organ to a whole body


def read_field(path: Path) -> Field:
    with reading("field"):
        path.stat()  # ITK would call a missing file damaged
        return read_itk(path) if is_itk(path) else read_registration(read_whole(path, "field"))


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
    axes = _axes(origin_mm, spacing_mm, np.column_stack([row, column, np.cross(row, column)]), dimensions)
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


def is_itk(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def read_itk(path: Path) -> Field:
    """ITK's convention: the grid lies on the fixed image, and vectors point into the moving one, in LPS millimetres."""
    try:
        import SimpleITK
    except ImportError:
        raise Incomplete('MHA, NRRD and NIfTI fields need SimpleITK. Run: pip install "dosewarden[itk]"') from None
    reader: Any = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetOutputPixelType(SimpleITK.sitkVectorFloat32)
    reader.ReadImageInformation()
    if reader.GetNumberOfComponents() != 3:
        raise Rejected("The file is an image, not a field of three-component vectors. Export the displacements.")
    check_size(reader.GetSize())
    if reader.HasMetaDataKey("vox_offset"):
        _check_nifti_length(path, reader)
    image = reader.Execute()
    vectors = SimpleITK.GetArrayFromImage(image)
    unit_mm = 1.0
    if image.HasMetaDataKey("NRRD_kinds[0]"):
        unit_mm, to_lps = _nrrd_frame(path)
        vectors = vectors @ (unit_mm * to_lps.T).astype(np.float32)
    elif image.HasMetaDataKey("xyzt_units") and image.GetMetaData("xyzt_units") == "1":
        vectors *= UNIT_MM["m"]  # ITK has converted the grid, but not the vectors
    origin_mm, spacing_mm = unit_mm * np.array([image.GetOrigin(), image.GetSpacing()])
    axes = _axes(origin_mm, spacing_mm, np.reshape(image.GetDirection(), (3, 3)), image.GetSize())
    field = Field(axes, vectors[..., ::-1])
    # 3D Slicer's mark for a field that runs from the moving image to the fixed one.
    kind = "displacement field type"
    return invert(field) if image.HasMetaDataKey(kind) and image.GetMetaData(kind) == "modeling" else field


def _check_nifti_length(path: Path, reader: Any) -> None:
    """ITK fills a NIfTI file that ends early with zeros, and says nothing."""
    data_bytes = 3 * math.prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")) // 8
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
        if stream.seek(0, io.SEEK_END) < float(reader.GetMetaData("vox_offset")) + data_bytes:
            raise Incomplete("The field file is truncated, or still being written.")


def _nrrd_frame(path: Path) -> tuple[float, np.ndarray]:
    """The unit, and the matrix that takes vectors to LPS. ITK turns the grid alone, and forgets the file's space."""
    with path.open("rb") as stream:
        text = re.split(r"\r?\n\r?\n", stream.read(NRRD_HEADER_BYTES).decode("latin-1"))[0]
    header = {name: value.strip() for name, _, value in (line.partition(": ") for line in text.lower().splitlines())}
    unit = header.get("space units", "").replace('"', " ").split()[:1] or ["mm"]
    if unit[0] not in UNIT_MM:
        raise Rejected("The field's unit is not mm, cm or m. Export it in millimetres.")
    space = re.sub(r"(\w)\w*[- ]", r"\1", header.get("space", "lps"))[:3]
    signs = {"ras": (-1, -1, 1), "las": (1, -1, 1)}.get(space, (1, 1, 1))
    frame = re.findall(r"[^\s(),]+", header.get("measurement frame", "(1,0,0) (0,1,0) (0,0,1)"))
    return UNIT_MM[unit[0]], np.diag(signs) @ np.array(frame, dtype=float).reshape(3, 3).T


def check_size(dimensions: Sequence[int]) -> None:
    if len(dimensions) != 3 or min(dimensions) < 2:
        raise Rejected("The field is not three-dimensional. Export the whole volume, with one vector a voxel.")
    if math.prod(dimensions) > MAX_VECTORS:
        raise Rejected("The field has more vectors than 512×512×600. Export it on a coarser grid.")


def reverse_axes(matrix: np.ndarray) -> np.ndarray:
    """A 4×4 matrix in (x, y, z) as one in (z, y, x)."""
    return matrix[np.ix_([2, 1, 0, 3], [2, 1, 0, 3])]


def _axes(origin_mm: np.ndarray, spacing_mm: np.ndarray, directions: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """`directions` has one column for each axis of the grid."""
    if not np.isfinite([origin_mm, spacing_mm]).all() or (spacing_mm <= 0).any():
        raise Rejected("The grid's position or spacing is missing or impossible. Export the field again.")
    if not np.allclose(directions.T @ directions, np.eye(3), atol=0.01):
        raise Rejected("The grid's axes are not perpendicular unit vectors. Export the field again.")
    width_mm = float((spacing_mm * sizes).max())
    if not MIN_WIDTH_MM <= width_mm <= MAX_WIDTH_MM:
        raise Rejected(f"The grid is {width_mm:.3g} mm wide, which looks like other units. Export it in millimetres.")
    axes = np.eye(4)
    axes[:3, :3], axes[:3, 3] = directions * spacing_mm, origin_mm
    return reverse_axes(axes)
