"""A patient's mean field, its principal modes with a kernel density for each, and synthetic fields drawn from them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, special

from monitor.anatomy.course import Course
from monitor.anatomy.records import length
from monitor.stats.pca import centre_columns, gram_modes

BLOCK_VALUES = 1 << 20  # 8 MB at a time
SURFACE_OUTSIDE = 0.05  # the share of a target's surface beyond which it has left its margin


@dataclass(frozen=True)
class DeformationModel:
    """The mean and the modes are sums of the training fields, made a block at a time and never held whole."""

    fields: np.ndarray  # one flattened field a row; read only in blocks of columns, so it may stay on disk
    weights: np.ndarray  # mode i is weights[i] @ (fields − mean), of unit length
    coefficients: np.ndarray  # (training fields, modes)
    variances: np.ndarray

    @property
    def bandwidths(self) -> np.ndarray:
        """Silverman's rule, for a Gaussian kernel."""
        return np.sqrt(self.variances) * (0.75 * len(self.coefficients)) ** -0.2

    def blocks(self, height: int = 0) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Some columns, with their mean and modes: few enough that `height` fields of them stay small."""
        for columns, block in _column_blocks(self.fields, height):
            mean = block.mean(axis=0, dtype=float)
            yield columns, mean, self.weights @ (block - mean)

    def reconstruct(self, coefficients: np.ndarray) -> np.ndarray:
        """A flattened field for each row of coefficients."""
        return np.concatenate([mean + coefficients @ modes for _, mean, modes in self.blocks()], axis=-1)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """The coefficients of synthetic fields, each drawn from its own mode's density."""
        fields, modes = self.coefficients.shape
        centres = np.take_along_axis(self.coefficients, random.integers(fields, size=(count, modes)), axis=0)
        return centres + self.bandwidths * random.normal(size=(count, modes))


def _column_blocks(fields: np.ndarray, height: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
    step = BLOCK_VALUES // max(fields.shape[0], height)
    for start in range(0, fields.shape[1], step):
        columns = slice(start, start + step)
        yield columns, fields[:, columns]


def field_gram(fields: np.ndarray) -> np.ndarray:
    """The inner products of the centred fields."""
    gram = np.zeros((fields.shape[0],) * 2)
    for _, block in _column_blocks(fields):
        centred = centre_columns(block)
        gram += centred @ centred.T
    return gram


def fit_model(fields: np.ndarray, modes: int | None = None) -> DeformationModel:
    gram = field_gram(fields)
    variances, weights = gram_modes(gram, modes)
    return DeformationModel(fields, weights, gram @ weights.T, variances)


def summarise(model: DeformationModel, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The synthetic fields' mean and SD at every voxel, which follow exactly from those of their coefficients."""
    centre = coefficients.mean(axis=0)
    root = np.linalg.qr((coefficients - centre) / np.sqrt(len(coefficients) - 1), mode="r")
    means, sds = np.empty((2, model.fields.shape[1]), np.float32)
    for columns, mean, modes in model.blocks():
        means[columns] = mean + centre @ modes
        sds[columns] = length((root @ modes).T)
    return means, sds


def rank_sum_p(model: DeformationModel, coefficients: np.ndarray) -> np.ndarray:
    """Wilcoxon's two-sided test of the synthetic against the training values, for each component of each voxel."""
    m, n = len(coefficients), len(model.coefficients)
    p = np.empty(model.fields.shape[1])
    for columns, mean, modes in model.blocks(m):
        synthetic = mean + coefficients @ modes
        balance = sum((synthetic < day).sum(axis=0) - (synthetic > day).sum(axis=0) for day in model.fields[:, columns])
        p[columns] = 2 * special.ndtr(-np.abs(balance / 2) / np.sqrt(m * n * (m + n + 1) / 12))
    return p


def held_out_coverage(fields: np.ndarray, random: np.random.Generator) -> float:
    """The share of a left-out fraction's values within the central 95% of fields synthesised from the others."""
    shares = []
    for left_out, day in enumerate(fields):
        model = fit_model(np.delete(fields, left_out, axis=0))
        synthetic = model.reconstruct(model.draw(200, random))
        below = (np.sign(day - synthetic).mean(axis=0) + 1) / 2
        shares.append(np.mean((below >= 0.025) & (below <= 0.975)))
    return float(np.mean(shares))


def margin_miss_rate(
    course: Course, model: DeformationModel, coefficients: np.ndarray, margin_mm: float
) -> float | None:
    """The share of synthetic days on which the target's surface moves outwards past the margin. None: no target."""
    if not course.organs or course.organs.target not in course.regions:
        return None
    target = course.organs.masks[course.organs.target]
    surface = target & ~ndimage.binary_erosion(target) & course.mask
    if not surface.any():
        return None
    blurred = ndimage.gaussian_filter(target.astype(float), 1.5, mode="constant")
    inwards = np.stack(np.gradient(blurred, *course.grid.spacing_mm), axis=-1)[surface]
    normals = -inwards / np.maximum(length(inwards), 1e-9)[:, None]
    outwards_mm = np.einsum("dvi,vi->dv", course.vectors_mm[:, surface[course.mask]], normals)
    blocks = replace(model, fields=outwards_mm).blocks(len(coefficients))
    outside = sum((mean + coefficients @ modes > margin_mm).sum(axis=1) for _, mean, modes in blocks)
    return float(np.mean(outside > SURFACE_OUTSIDE * len(normals)))
