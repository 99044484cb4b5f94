"""The voxel network, and the trial plans that give it its features."""
