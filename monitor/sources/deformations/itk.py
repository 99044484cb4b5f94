"""Displacement fields in ITK's formats: MetaImage, NRRD and NIfTI."""

import gzip
import io
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from monitor.anatomy.fields import Field, invert
from monitor.errors import Incomplete, Rejected
from monitor.sources.deformations.lattice import check_size, lattice_axes

SUFFIXES = (".mha", ".mhd", ".nrrd", ".nhdr", ".nii", ".nii.gz")
NRRD_HEADER_BYTES = 1 << 16
UNIT_MM = {"mm": 1.0, "cm": 10.0, "m": 1000.0}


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
    axes = lattice_axes(origin_mm, spacing_mm, np.reshape(image.GetDirection(), (3, 3)), image.GetSize())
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
