"""Principal components."""

from dataclasses import dataclass

import numpy as np

NEGLIGIBLE_VARIANCE = 1e-12  # of the first mode's: less is rounding error


@dataclass(frozen=True)
class Pca:
    mean: np.ndarray
    components: np.ndarray  # one orthonormal row a component, largest variance first
    variances: np.ndarray
    total_variance: float

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return (rows.astype(float) - self.mean) @ self.components.T

    def reconstruct(self, scores: np.ndarray) -> np.ndarray:
        return self.mean + scores.astype(self.components.dtype) @ self.components


def gram_modes(gram: np.ndarray, n_components: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Variances and weights: the components are `weights @ centred_rows`, and the rows' scores `gram @ weights.T`."""
    squares, vectors = _leading_eigenvectors(gram, n_components)
    return squares / max(len(gram) - 1, 1), vectors / np.sqrt(squares)[:, None]


def fit_pca(rows: np.ndarray, n_components: int | None = None) -> Pca:
    """Keep at most `n_components`, and none without variance. float32 rows give float32 components.

    Each component is signed so that its entries sum to a positive number: for a DVH, a higher score is more dose.
    """
    count, width = rows.shape
    dtype = np.result_type(rows.dtype, np.float32)
    centred = centre_columns(rows)
    if width <= count:
        products = centred.T @ centred
        squares, components = _leading_eigenvectors(products, n_components)
        variances = squares / max(count - 1, 1)
    else:
        products = centred @ centred.T
        variances, weights = gram_modes(products, n_components)
        components = weights @ centred
    components[components.sum(axis=1) < 0] *= -1
    mean = rows.mean(axis=0, dtype=float).astype(dtype)
    return Pca(mean, components.astype(dtype), variances, float(np.trace(products)) / max(count - 1, 1))


def centre_columns(block: np.ndarray) -> np.ndarray:
    # Taking the first row off first leaves a constant column exactly zero.
    centred = np.subtract(block, block[0], dtype=float)
    centred -= centred.mean(axis=0)
    return centred


def _leading_eigenvectors(products: np.ndarray, at_most: int | None) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(products)
    kept = np.flatnonzero(values > NEGLIGIBLE_VARIANCE * max(values[-1], 0))[::-1][:at_most]
    return values[kept], vectors.T[kept]
