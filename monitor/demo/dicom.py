"""Builds the simulators' DICOM data sets."""

from typing import Any

import numpy as np
from pydicom import DataElement, Dataset


def item(**values: Any) -> Dataset:
    """An array becomes a decimal string as a whole, which is ten times quicker than number by number."""
    dataset = Dataset()
    for keyword, value in values.items():
        if isinstance(value, np.ndarray):
            text = "\\".join(map(str, value.round(2).ravel().tolist()))
            dataset.add(DataElement(keyword, "DS", text, already_converted=True))
        else:
            setattr(dataset, keyword, value)
    return dataset


def contour(xyz_mm: np.ndarray) -> Dataset:
    return item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(xyz_mm), ContourData=xyz_mm)
