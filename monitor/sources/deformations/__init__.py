"""Displacement fields: finding them among files, and reading them."""

from monitor.sources.deformations.listing import list_course, list_fields
from monitor.sources.deformations.reading import read_field, read_patient

__all__ = ["list_course", "list_fields", "read_field", "read_patient"]
