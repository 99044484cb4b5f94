"""Displacement fields: finding them among files, and reading them."""

from pathlib import Path

from monitor.anatomy.fields import Field
from monitor.sources.deformations.dicom import read_registration
from monitor.sources.deformations.itk import is_itk, read_itk
from monitor.sources.dicom import read_whole, reading


def read_field(path: Path) -> Field:
    with reading("field"):
        path.stat()  # ITK would call a missing file damaged
        return read_itk(path) if is_itk(path) else read_registration(read_whole(path, "field"))
