"""Voxels by flat index: a repeatable sample of them, and where they lie."""

import numpy as np

from monitor.geometry.grid import Grid


def spaced(indices: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of them, one from each equal run, jittered so as not to beat against the grid."""
    if len(indices) <= count:
        return indices
    jitter = np.random.default_rng(0).random(count)
    edges = np.arange(count + 1) * len(indices) // count
    return indices[edges[:-1] + (jitter * np.diff(edges)).astype(int)]


def position_mm(grid: Grid, voxels: np.ndarray) -> np.ndarray:
    """From the grid's first voxel."""
    return (np.stack(np.unravel_index(voxels, grid.shape), axis=1) * grid.spacing_mm).astype(np.float32)
