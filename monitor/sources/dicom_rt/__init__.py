"""DICOM-RT: finding the plans among files, and reading their structures, doses and beams."""

from monitor.sources.dicom_rt.listing import list_plans, locate
from monitor.sources.dicom_rt.plan import read_delivery
from monitor.sources.dicom_rt.structures import read_structures
from monitor.sources.dicom_rt.writer import write_dose

__all__ = ["list_plans", "locate", "read_delivery", "read_structures", "write_dose"]
