"""Our own voxel model: small networks for each voxel's dose, refined structure by structure.

Each fit leaves out one fold of the training plans, and a new plan gets their average.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from monitor.plans.model.network.refinement import Refiner, Summary, fit_refiners, refine
from monitor.plans.model.network.trial_plans import DOSE_COLUMNS
from monitor.plans.model.network.voxel_features import Anatomy, organ_kind
from monitor.plans.model.sampling import spaced
from monitor.plans.profiles import profile_of_doses
from monitor.plans.records import BODY, PlanRecord
from monitor.stats.network import Network, train

BODY_SAMPLES = 3000
STRUCTURE_SAMPLES = 6000  # shared among a plan's organs and targets
MAX_KINDS = 16  # of organ, each with three features
MIN_KIND_PLANS = 4
WIDTHS = (128, 64, 64, DOSE_COLUMNS + 1)
LEAST_STEPS, STEPS_PER_PLAN = 200, 25  # longer training learns the training patients, not the next one
PLANS_PER_NETWORK = 48  # each fold gets another network for this many plans
MAX_NETWORKS = 4
FEATURE_SDS = 5.0  # features are held within this, so that odd anatomy cannot send a network off
# A plan is summed up by the tissue this near its targets. The whole body's average would depend on the scan's length.
CONTEXT_MM, CONTEXT_WEIGHT = 25.0, 1.7
CHUNK = 16_384  # voxels predicted at once


@dataclass(frozen=True)
class Sample:
    """Voxels spread through each of a plan's organs and targets in turn, and then through its body."""

    voxels: np.ndarray
    features: np.ndarray  # in half precision, to hold hundreds of plans
    rows: dict[str, slice]
    volumes_cc: dict[str, float]
    organs: list[str]
    near: np.ndarray  # the body's rows that lie near a target
    top_gy: float


@dataclass(frozen=True)
class Scaling:
    centre: np.ndarray
    scale: np.ndarray

    def standardise(self, features: np.ndarray) -> np.ndarray:
        return np.clip((features - self.centre) / self.scale, -FEATURE_SDS, FEATURE_SDS)

    def inputs(self, features: np.ndarray) -> np.ndarray:
        """The last columns are beam doses and a constant, which a network mixes, so its dose follows the rays."""
        doses = features[:, :DOSE_COLUMNS] / (5 * np.hypot(self.centre, self.scale)[:DOSE_COLUMNS])
        return np.hstack([self.standardise(features), doses, np.full((len(doses), 1), 0.1, np.float32)])


@dataclass(frozen=True)
class VoxelModel:
    """It works in shares of the highest target's dose."""

    kinds: tuple[str, ...]
    scaling: Scaling
    ceiling: float  # the highest share seen
    folds: tuple[tuple[Network, ...], ...]
    opinions: tuple[Refiner, ...] = ()  # stored under this name

    def doses_gy(self, anatomy: Anatomy, voxels: np.ndarray, fold: int | None = None) -> np.ndarray:
        """By the networks that left out `fold`, or else by all."""
        parts = np.split(voxels, range(CHUNK, len(voxels), CHUNK))
        shares = [self._shares(anatomy.features(part, self.kinds), fold) for part in parts]
        return anatomy.top_gy * np.concatenate(shares)

    def profiles(self, record: PlanRecord, fold: int | None = None) -> dict[str, np.ndarray]:
        sample = sample_voxels(record, self.kinds)
        return self._profiles(sample, self._summaries(sample, fold), fold)

    def thinned(self) -> "VoxelModel":
        """With one network a fold, which is nearly as good and smaller to keep."""
        return replace(self, folds=tuple(networks[:1] for networks in self.folds))

    def _shares(self, features: np.ndarray, fold: int | None) -> np.ndarray:
        x = self.scaling.inputs(features)
        networks = sum(self.folds, ()) if fold is None else self.folds[fold]
        return np.mean([np.clip(network.predict(x), 0, self.ceiling) for network in networks], axis=0)

    def _summaries(self, sample: Sample, fold: int | None) -> list[Summary]:
        x = self.scaling.standardise(sample.features)
        shares = self._shares(sample.features[: max(rows.stop for rows in sample.rows.values())], fold)
        context = CONTEXT_WEIGHT * x[sample.near].mean(axis=0)
        summaries = []
        for name, rows in sample.rows.items():
            volume_cc = sample.volumes_cc[name]
            hottest = np.argsort(shares[rows])[-len(shares[rows]) // 20 :]
            average = np.r_[x[rows].mean(axis=0), np.log(volume_cc), context]
            hot = np.r_[x[rows][hottest].mean(axis=0), np.log(volume_cc), context]
            profile = profile_of_doses(shares[rows], volume_cc)
            summaries.append(Summary(name not in sample.organs, average, hot, profile))
        return summaries

    def _profiles(self, sample: Sample, summaries: Sequence[Summary], fold: int | None) -> dict[str, np.ndarray]:
        return dict(zip(sample.rows, sample.top_gy * refine(self.opinions, summaries, fold), strict=True))


def sample_voxels(record: PlanRecord, kinds: tuple[str, ...]) -> Sample:
    anatomy = Anatomy(record)
    inside = {name: voxels for name, voxels in anatomy.inside.items() if name != BODY}
    picks = [spaced(voxels, STRUCTURE_SAMPLES // max(len(inside), 8)) for voxels in inside.values()]
    ends = np.cumsum([len(pick) for pick in picks])
    body = spaced(anatomy.inside[BODY], BODY_SAMPLES)
    near = np.flatnonzero(anatomy.near_targets(body, CONTEXT_MM))
    voxels = np.concatenate([*picks, body])
    return Sample(
        voxels,
        anatomy.features(voxels, kinds).astype(np.float16),
        {name: slice(end - len(pick), end) for name, pick, end in zip(inside, picks, ends, strict=True)},
        {name: len(found) * anatomy.grid.voxel_cc for name, found in inside.items()},
        anatomy.organs,
        ends[-1] + near if len(near) else np.arange(ends[-1]),
        anatomy.top_gy,
    )


def fit_voxel_model(records: Sequence[PlanRecord], folds: np.ndarray) -> tuple[VoxelModel, list[dict[str, np.ndarray]]]:
    """The model, and each plan's profiles as predicted by the fits that left it out."""
    seen = Counter(kind for record in records for kind in sorted({organ_kind(name) for name in record.organs}))
    kinds = tuple(sorted(kind for kind, count in seen.most_common(MAX_KINDS) if count >= MIN_KIND_PLANS))
    samples = [sample_voxels(record, kinds) for record in records]
    some = np.concatenate([sample.features[::16] for sample in samples]).astype(np.float32)
    scaling = Scaling(some.mean(axis=0), np.maximum(some.std(axis=0), 0.05))
    planned = list(map(_planned_shares, records, samples))
    networks = _train_networks(samples, np.concatenate(planned), scaling, folds)
    model = VoxelModel(kinds, scaling, float(max(y.max() for y in planned)), networks)

    summaries = list(map(model._summaries, samples, folds))
    profiles = [
        profile_of_doses(y[rows], sample.volumes_cc[name])
        for sample, y in zip(samples, planned, strict=True)
        for name, rows in sample.rows.items()
    ]
    row_folds = np.repeat(folds, [len(plan) for plan in summaries])
    model = replace(model, opinions=fit_refiners(list(chain(*summaries)), np.array(profiles), row_folds))
    return model, list(map(model._profiles, samples, summaries, folds))


def _train_networks(
    samples: Sequence[Sample], y: np.ndarray, scaling: Scaling, folds: np.ndarray
) -> tuple[tuple[Network, ...], ...]:
    sizes = [len(sample.voxels) for sample in samples]
    x = np.empty((len(y), len(scaling.centre) + WIDTHS[-1]), np.float16)
    for sample, part in zip(samples, np.split(x, np.cumsum(sizes)[:-1]), strict=True):
        part[:] = scaling.inputs(sample.features)
    each = min(max(len(samples) // PLANS_PER_NETWORK, 1), MAX_NETWORKS)
    steps = LEAST_STEPS + STEPS_PER_PLAN * len(samples)
    networks = []
    for fold in range(folds.max() + 1):
        rows = np.flatnonzero(np.repeat(folds, sizes) != fold)
        seeds = range(each * fold, each * (fold + 1))
        networks.append(tuple(train(x, y, rows, widths=WIDTHS, steps=steps, seed=seed) for seed in seeds))
    return tuple(networks)


def _planned_shares(record: PlanRecord, sample: Sample) -> np.ndarray:
    assert record.voxels is not None and record.voxels.dose_cgy is not None
    return (record.voxels.dose_cgy.take(sample.voxels) / (100 * sample.top_gy)).astype(np.float32)
