"""Contours and voxel grids, in DICOM patient coordinates and millimetres."""
