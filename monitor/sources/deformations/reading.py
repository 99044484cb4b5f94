"""One file's field, in whichever format."""

from pathlib import Path

import pydicom

from monitor.anatomy.fields import Field
from monitor.sources.deformations.dicom import read_registration
from monitor.sources.deformations.itk import is_itk, read_itk
from monitor.sources.dicom import read_whole, reading, text


def read_field(path: Path) -> Field:
    with reading("field"):
        path.stat()  # ITK would call a missing file damaged
        return read_itk(path) if is_itk(path) else read_registration(read_whole(path, "field"))


def read_patient(path: Path) -> tuple[str, str]:
    """The ID and name in a DICOM file, by which a course can be shown and erased."""
    with reading("DICOM"):
        dataset = pydicom.dcmread(path, force=True, specific_tags=["PatientID", "PatientName"])
        return text(dataset, "PatientID"), text(dataset, "PatientName")
