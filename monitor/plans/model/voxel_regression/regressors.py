"""The voxel paper's models: median dose by distance (SVDL), spectral regression and ν-SVR, kept as plain arrays."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from monitor.config.methods import Method
from monitor.errors import FitError
from monitor.plans.model.voxel_regression.features import TARGETS, Group, GroupSample, PlanSample, VoxelFeatures
from monitor.plans.profiles import voxel_profiles
from monitor.plans.records import BODY, PlanRecord
from monitor.stats.kernels import spectral_regression
from monitor.stats.pca import fit_pca

METHODS: dict[Method, str] = {"svdl": "SVDL", "spectral": "Spectral regression", "svr": "ν-SVR"}
MIN_PLANS = 3  # a group seen in fewer is predicted as unnamed tissue
BLOCK_VOXELS = 4096  # predicted at once
BIN_MM = 2.5
MIN_BIN_VOXELS = 5
ALPHAS = (1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0)
PENALTIES, GAMMAS = (0.1, 1.0), (0.01, 0.03, 0.1)
# The most rows to fit and to tune on. SVR's time grows with their square.
FIT_VOXELS = {"spectral": 20_000, "svr": 1500}
TUNING_VOXELS = {"spectral": 4000, "svr": 400}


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
        for group, members in features.groups(organs_only).items():
            for voxels in np.array_split(members, len(members) // BLOCK_VOXELS + 1):
                dose_gy.flat[voxels] = self.relative_dose(group, features.of(group, voxels)) * features.level_gy(voxels)
        return dose_gy

    def profiles(self, record: PlanRecord) -> dict[str, np.ndarray]:
        assert record.voxels is not None
        return voxel_profiles(record.voxels, self.predict(record, organs_only=True))

    def relative_dose(self, group: Group, x: np.ndarray) -> np.ndarray:
        fitted = {(name, True): one for name, one in self.in_beam.items()}
        fitted |= {(name, False): one for name, one in self.out_of_beam.items()}
        source = _stand_in(group, fitted)
        return fitted[source].predict(x).clip(0, self.ceiling) if source else np.full(len(x), np.nan)


def _stand_in(group: Group, fitted: Collection[Group]) -> Group | None:
    """The group itself, or else the best one to stand in for it."""
    structure, in_beam = group
    choices = group, (BODY, in_beam), (structure, not in_beam), (BODY, not in_beam)
    return next((choice for choice in choices if choice in fitted), None)


def fit_samples(
    plans: Sequence[PlanSample], method: Method, pca_components: int | None = None, only_for: Collection[Group] = ()
) -> PublishedModel:
    """Fit on `sample_plan`'s results. A fold saves time by naming the groups that it will predict."""
    pooled: dict[Group, list[GroupSample]] = defaultdict(list)
    for plan in plans:
        outlined = any(structure == BODY for structure, _ in plan)
        for (structure, in_beam), sample in plan.items():
            pooled[structure, in_beam].append(sample)
            # Without a body outline, the organs stand in for unnamed tissue.
            if not outlined and structure != TARGETS:
                pooled[BODY, in_beam].append(sample)
    usable = [group for group, samples in pooled.items() if len(samples) >= MIN_PLANS]
    if (TARGETS, True) not in usable:
        raise FitError(f"{METHODS[method]} needs at least {MIN_PLANS} plans with contours and a dose.")
    needed = {_stand_in(group, usable) for group in only_for or usable}
    fitted: dict[bool, dict[str, Regressor]] = {True: {}, False: {}}
    for structure, in_beam in usable:
        if (structure, in_beam) in needed:
            fitted[in_beam][structure] = _fit_tuned(method, pooled[structure, in_beam], pca_components)
    ceiling = max(float(sample.relative_dose.max()) for plan in plans for sample in plan.values())
    return PublishedModel(method, fitted[True], fitted[False], ceiling)


def _fit_tuned(method: Method, samples: Sequence[GroupSample], pca_components: int | None) -> Regressor:
    """Choose the method's settings by two-fold cross-validation over the plans, then fit."""
    x = np.vstack([sample.x for sample in samples])
    y = np.concatenate([sample.relative_dose for sample in samples])
    if method == "svdl":
        return fit_svdl(x, y)
    fits: list[Callable[..., Regressor]] = [partial(fit_spectral, alpha=alpha) for alpha in ALPHAS]
    if method == "svr":
        fits = [partial(fit_svr, penalty=penalty, gamma=gamma) for penalty in PENALTIES for gamma in GAMMAS]

    def squared_errors(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        scaling = Scaling.fit(x[train], pca_components)
        return np.array([np.square(fit(scaling, x[train], y[train]).predict(x[test]) - y[test]).sum() for fit in fits])

    rows = np.random.default_rng(0).permutation(len(y))[: FIT_VOXELS[method]]
    tuning = rows[: TUNING_VOXELS[method]]
    plan = np.repeat(np.arange(len(samples)), [len(sample.x) for sample in samples])[tuning]
    even, odd = tuning[plan % 2 == 0], tuning[plan % 2 == 1]
    best = fits[len(fits) // 2]
    if len(even) and len(odd):
        best = fits[np.argmin(squared_errors(even, odd) + squared_errors(odd, even))]
    return best(Scaling.fit(x[rows], pca_components), x[rows], y[rows])


def fit_svdl(x: np.ndarray, y: np.ndarray) -> DistanceMedians:
    bins = (x[:, 0] // BIN_MM).astype(int)
    numbers, counts = np.unique(bins, return_counts=True)
    members = [bins == number for number in numbers[counts >= min(MIN_BIN_VOXELS, counts.max())]]
    distances_mm, medians = (np.array([np.median(values[inside]) for inside in members]) for values in (x[:, 0], y))
    return DistanceMedians(distances_mm, medians)


def fit_spectral(scaling: Scaling, x: np.ndarray, y: np.ndarray, alpha: float) -> Spectral:
    return Spectral(scaling, *spectral_regression(scaling.of(x).astype(float), y, alpha))


def fit_svr(scaling: Scaling, x: np.ndarray, y: np.ndarray, penalty: float, gamma: float) -> SupportVectors:
    from sklearn.svm import NuSVR  # slow to load, which predicting need not pay

    svr = NuSVR(nu=0.5, C=penalty, gamma=gamma, tol=3e-3).fit(scaling.of(x), y)
    vectors, weights = svr.support_vectors_.astype(np.float32), svr.dual_coef_[0].astype(np.float32)
    return SupportVectors(scaling, vectors, weights, float(svr.intercept_[0]), gamma)
