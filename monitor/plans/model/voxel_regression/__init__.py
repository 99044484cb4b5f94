"""The voxel paper's three models."""
