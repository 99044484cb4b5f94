"""The voxel paper's models: median dose by distance (SVDL), spectral regression and ν-SVR, kept as plain arrays."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from monitor.errors import FitError
from monitor.plans.model.voxel_regression.features import TARGETS, GroupSample, VoxelFeatures, sample_plan
from monitor.plans.records import BODY, PlanRecord
from monitor.stats.kernels import spectral_regression
from monitor.stats.pca import fit_pca

BIN_MM = 2.5
MIN_BIN_VOXELS = 5
ALPHAS = (1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0)
SVR_GRID = [(penalty, gamma) for penalty in (0.1, 1.0) for gamma in (0.01, 0.03, 0.1)]
NU = 0.5
# Training time grows with the square of these.
SVR_VOXELS, SVR_TUNING_VOXELS = 1500, 400
SPECTRAL_VOXELS, SPECTRAL_TUNING_VOXELS = 20_000, 4000


@dataclass(frozen=True)
class Scaling:
    """Standardises the features, after holding them to their training range, and may keep only leading components."""

    bounds: np.ndarray
    centre: np.ndarray
    matrix: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, pca_components: int | None) -> "Scaling":
        centre = x.mean(axis=0, dtype=float)
        matrix = np.diag(1 / np.where(np.ptp(x, axis=0) > 0, x.std(axis=0, dtype=float), np.inf))
        if pca_components and matrix.any():
            matrix = matrix @ fit_pca((x - centre) @ matrix, pca_components).components.T
        return cls(np.array([x.min(axis=0), x.max(axis=0)]), centre.astype(np.float32), matrix.astype(np.float32))

    def of(self, x: np.ndarray) -> np.ndarray:
        return (x.clip(*self.bounds) - self.centre) @ self.matrix


@dataclass(frozen=True)
class DistanceMedians:
    distances_mm: np.ndarray
    medians: np.ndarray
    kind: Literal["svdl"] = "svdl"

    def predict(self, x: np.ndarray) -> np.ndarray:
        return np.interp(x[:, 0], self.distances_mm, self.medians)


@dataclass(frozen=True)
class Spectral:
    scaling: Scaling
    slopes: np.ndarray
    intercept: float
    kind: Literal["spectral"] = "spectral"

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.scaling.of(x) @ self.slopes + self.intercept


@dataclass(frozen=True)
class SupportVectors:
    scaling: Scaling
    vectors: np.ndarray
    weights: np.ndarray
    intercept: float
    gamma: float
    kind: Literal["svr"] = "svr"

    def predict(self, x: np.ndarray) -> np.ndarray:
        scaled = self.scaling.of(x)
        exponent = scaled @ (2 * self.gamma * self.vectors.T)
        exponent -= self.gamma * np.square(scaled).sum(axis=1)[:, None]
        exponent -= self.gamma * np.square(self.vectors).sum(axis=1)
        # The floor keeps float32 clear of subnormal numbers, which are very slow.
        return np.exp(exponent.clip(-50, 0, out=exponent), out=exponent) @ self.weights + self.intercept


Regressor = DistanceMedians | Spectral | SupportVectors
Fit = Callable[[np.ndarray, np.ndarray], Regressor]


def fit_svdl(x: np.ndarray, y: np.ndarray) -> DistanceMedians:
    bins = (x[:, 0] // BIN_MM).astype(int)
    numbers, counts = np.unique(bins, return_counts=True)
    members = [bins == number for number in numbers[counts >= min(MIN_BIN_VOXELS, counts.max())]]
    distances_mm, medians = (np.array([np.median(values[inside]) for inside in members]) for values in (x[:, 0], y))
    return DistanceMedians(distances_mm, medians)


def fit_spectral(x: np.ndarray, y: np.ndarray, alpha: float, pca_components: int | None = None) -> Spectral:
    scaling = Scaling.fit(x, pca_components)
    return Spectral(scaling, *spectral_regression(scaling.of(x).astype(float), y, alpha))


def fit_svr(
    x: np.ndarray, y: np.ndarray, penalty: float, gamma: float, pca_components: int | None = None
) -> SupportVectors:
    # scikit-learn takes most of a second to load, which predicting need not pay.
    from sklearn.svm import NuSVR

    scaling = Scaling.fit(x, pca_components)
    svr = NuSVR(nu=NU, C=penalty, gamma=gamma, tol=3e-3).fit(scaling.of(x), y)
    vectors, weights = svr.support_vectors_.astype(np.float32), svr.dual_coef_[0].astype(np.float32)
    return SupportVectors(scaling, vectors, weights, float(svr.intercept_[0]), gamma)


def fit_tuned(method: str, x: np.ndarray, y: np.ndarray, plans: np.ndarray, pca_components: int | None) -> Regressor:
    """Choose the method's settings by RMSE on held-out plans, then fit. `plans` numbers each row's plan."""
    if method == "svdl":
        return fit_svdl(x, y)
    fits: list[Fit]
    if method == "spectral":
        fits = [partial(fit_spectral, alpha=alpha, pca_components=pca_components) for alpha in ALPHAS]
        voxels, tuning_voxels = SPECTRAL_VOXELS, SPECTRAL_TUNING_VOXELS
    else:
        fits = [partial(fit_svr, penalty=c, gamma=gamma, pca_components=pca_components) for c, gamma in SVR_GRID]
        voxels, tuning_voxels = SVR_VOXELS, SVR_TUNING_VOXELS
    rows = np.random.default_rng(0).permutation(len(y))[:voxels]
    tuning = rows[:tuning_voxels]
    return _best(fits, x[tuning], y[tuning], plans[tuning] % 2 == 0)(x[rows], y[rows])


def _best(fits: Sequence[Fit], x: np.ndarray, y: np.ndarray, half: np.ndarray) -> Fit:
    if half.all() or not half.any():
        return fits[len(fits) // 2]

    def squared_error(fit: Fit) -> float:
        return sum(np.square(fit(x[rows], y[rows]).predict(x[~rows]) - y[~rows]).sum() for rows in (half, ~half))

    return min(fits, key=squared_error)


Method = Literal["svdl", "spectral", "svr"]
METHODS: dict[Method, str] = {"svdl": "SVDL", "spectral": "Spectral regression", "svr": "ν-SVR"}

# A group seen in fewer plans is predicted as unnamed tissue.
MIN_PLANS = 3
BLOCK_VOXELS = 4096


@dataclass(frozen=True)
class PublishedModel:
    method: Method
    in_beam: dict[str, Regressor]  # by structure
    out_of_beam: dict[str, Regressor]
    ceiling: float  # the highest relative dose in training

    def predict(self, record: PlanRecord, *, organs_only: bool = False) -> np.ndarray:
        """Gy on the record's grid, from its contours alone. `organs_only` leaves unnamed tissue at 0, to save time."""
        features = VoxelFeatures(record)
        dose_gy = np.zeros(features.grid.shape, np.float32)
        for group in features.groups():
            if organs_only and group.structure == BODY:
                continue
            for voxels in np.array_split(group.voxels, len(group.voxels) // BLOCK_VOXELS + 1):
                relative = self.relative_dose(group.structure, group.in_beam, features.of(voxels, group.volume_cc))
                dose_gy.flat[voxels] = relative * features.level_gy(voxels)
        return dose_gy

    def relative_dose(self, structure: str, in_beam: bool, x: np.ndarray) -> np.ndarray:
        own, other = (self.in_beam, self.out_of_beam) if in_beam else (self.out_of_beam, self.in_beam)
        regressor = own.get(structure) or own.get(BODY) or other.get(structure) or other.get(BODY)
        return regressor.predict(x).clip(0, self.ceiling) if regressor else np.full(len(x), np.nan)


def fit_published(records: Sequence[PlanRecord], method: Method, pca_components: int | None = None) -> PublishedModel:
    return fit_samples([sample_plan(record) for record in records], method, pca_components)


def fit_samples(
    plans: Sequence[Sequence[GroupSample]], method: Method, pca_components: int | None = None
) -> PublishedModel:
    """Fit on `sample_plan`'s results, which folds and methods can share."""
    groups: dict[tuple[str, bool], list[GroupSample]] = defaultdict(list)
    for plan in plans:
        outlined = any(sample.structure == BODY for sample in plan)
        for sample in plan:
            groups[sample.structure, sample.in_beam].append(sample)
            # Without a body outline, the organs stand in for unnamed tissue.
            if not outlined and sample.structure != TARGETS:
                groups[BODY, sample.in_beam].append(sample)
    if len(groups[TARGETS, True]) < MIN_PLANS:
        raise FitError(f"{METHODS[method]} needs at least {MIN_PLANS} plans with contours and a dose.")
    regressors: dict[bool, dict[str, Regressor]] = {True: {}, False: {}}
    for (structure, in_beam), samples in groups.items():
        if len(samples) >= MIN_PLANS:
            x, y = np.vstack([s.x for s in samples]), np.concatenate([s.relative_dose for s in samples])
            numbers = np.repeat(np.arange(len(samples)), [len(s.x) for s in samples])
            regressors[in_beam][structure] = fit_tuned(method, x, y, numbers, pca_components)
    ceiling = max(float(sample.relative_dose.max()) for samples in groups.values() for sample in samples)
    return PublishedModel(method, regressors[True], regressors[False], ceiling)
