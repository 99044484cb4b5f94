"""One stream's fitted models behind one interface: what they expect of a plan, and the dose that it could reach."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from monitor.config.methods import Method
from monitor.plans.model.calibration import Calibration, standing_out
from monitor.plans.model.dvh_pca.limits import DvhModel, Scores
from monitor.plans.model.network.voxel_features import Anatomy
from monitor.plans.model.network.voxel_model import VoxelModel
from monitor.plans.model.sampling import has_contours
from monitor.plans.model.voxel_regression.regressors import METHODS, PublishedModel
from monitor.plans.profiles import as_table, planned_profiles, profile_of_dvh, stretched_to, top_dose_gy
from monitor.plans.records import PlanCase, PlanRecord
from monitor.plans.streams import stream_of

METHOD_NAMES: dict[Method, str] = {"network": "Voxel network", "dvh": "DVH model", **METHODS}
BAND_SDS = 1.96  # 95% of a normal distribution
SAME_DOSE = 0.05  # prescriptions within this share of each other
MATCHING_ROUNDS = 2  # structures overlap, so shaping one unsettles another


@dataclass(frozen=True)
class DvhVerdict:
    """What the DVH model made of one organ."""

    expected_mean_gy: float
    leverage: float
    studentized: float | None
    unusual: bool
    poorly_spared: bool
    out_of_range: tuple[str, ...]


@dataclass(frozen=True)
class Expected:
    """One structure. Each array holds the metrics of `profiles.METRICS`; what needs a dose is NaN without one."""

    planned_gy: np.ndarray
    gy: np.ndarray
    sd_gy: np.ndarray
    severity: np.ndarray  # of an organ's mean and near maximum: 1 at the calibrated limit

    @property
    def z(self) -> np.ndarray:
        return (self.planned_gy - self.gy) / self.sd_gy

    @property
    def low_gy(self) -> np.ndarray:
        return np.maximum(self.gy - BAND_SDS * self.sd_gy, 0)

    @property
    def high_gy(self) -> np.ndarray:
        return self.gy + BAND_SDS * self.sd_gy


@dataclass(frozen=True)
class Expectation:
    method: Method
    organs: dict[str, Expected]
    targets: dict[str, Expected]
    verdicts: dict[str, DvhVerdict]
    fold: int | None = None  # of a plan that the model was trained on

    @property
    def unusual(self) -> bool:
        return any(verdict.unusual for verdict in self.verdicts.values())


@dataclass(frozen=True)
class Predictor:
    method: Method  # for plans with contours; the others get the DVH model
    organs: tuple[str, ...]
    targets: tuple[str, ...]
    calibrations: dict[Method, Calibration]
    dvh: DvhModel
    network: VoxelModel | None = None
    published: PublishedModel | None = None
    on_voxels: Calibration | None = None  # the same correction toward `voxel_profiles`, to shape a predicted dose

    def method_for(self, record: PlanRecord) -> Method:
        return self.method if has_contours(record) else "dvh"

    def expect(self, record: PlanRecord, fold: int | None = None) -> Expectation:
        scores = self.dvh.score(record)
        expected = self.calibrations[self.method_for(record)].correct(*self.uncorrected(record, scores, fold))
        return self.compare(record, expected, dvh_verdicts(scores), fold)

    def uncorrected(self, record: PlanRecord, scores: Scores, fold: int | None) -> np.ndarray:
        """Two tables in shares of the highest target's dose: by the plan's method, and by the DVH model."""
        own = by_dvh = dvh_profiles(scores)
        if self.network and has_contours(record):
            own = self.network.profiles(record, fold)
        elif self.published and has_contours(record):
            own = self.published.profiles(record)
        return as_table([own, by_dvh], self.organs + self.targets) / top_dose_gy(record)

    def compare(
        self, record: PlanRecord, expected: np.ndarray, verdicts: dict[str, DvhVerdict], fold: int | None = None
    ) -> Expectation:
        """Set a plan beside its table of expected doses, which are shares of its highest target's."""
        method = self.method_for(record)
        calibration = self.calibrations[method]
        planned_gy = as_table([planned_profiles(record)], self.organs + self.targets)[0].astype(float)
        expected_gy = expected.astype(float) * top_dose_gy(record)
        sd_gy = calibration.sd(expected) * top_dose_gy(record)
        z = ((planned_gy - expected_gy) / sd_gy)[: len(self.organs)]
        severity = np.full((len(expected), 2), np.nan)
        severity[: len(z)] = standing_out(z, calibration.correlation) / calibration.limits
        found = Expectation(method, {}, {}, verdicts, fold)
        for row, name in enumerate(self.organs + self.targets):
            if np.isfinite(sd_gy[row]).all():
                results = found.organs if row < len(z) else found.targets
                results[name] = Expected(planned_gy[row], expected_gy[row], sd_gy[row], severity[row])
        return found

    def dose_reader(self, record: PlanRecord, fold: int | None = None) -> Callable[[np.ndarray], np.ndarray] | None:
        """From flat indices to the voxel model's own dose in Gy, before any correction. None from the DVH model."""
        if self.network:
            return partial(self.network.doses_gy, Anatomy(record), fold=fold)
        return self.published.predict(record).take if self.published else None


def dvh_profiles(scores: Scores) -> dict[str, np.ndarray]:
    return {organ: profile_of_dvh(score.expected) for organ, score in scores.items()}


def dvh_verdicts(scores: Scores) -> dict[str, DvhVerdict]:
    verdicts = {}
    for organ, score in scores.items():
        beyond = score.out_of_range if score.unusual else ()
        flags = bool(score.unusual), score.poorly_spared
        verdicts[organ] = DvhVerdict(score.expected.mean_gy, score.leverage, score.studentized, *flags, beyond)
    return verdicts


def as_planned_in(record: PlanRecord, streams: Mapping[str, Sequence[PlanCase]]) -> PlanRecord:
    """With the site, technique and fractions that it does not state taken from the largest stream that it then fits."""
    if stream_of(record) in streams:
        return record
    for stream, plans in sorted(streams.items(), key=lambda item: -len(item[1])):
        like = min((plan.record for plan in plans), key=lambda other: abs(top_dose_gy(other) - top_dose_gy(record)))
        known = set(record.organs) <= {organ for plan in plans for organ in plan.record.organs}
        same_dose = abs(top_dose_gy(record) / top_dose_gy(like) - 1) < SAME_DOSE
        filled = replace(
            record,
            site=record.site or (like.site if known and same_dose else ""),
            technique=record.technique or like.technique,
            fractions=record.fractions or like.fractions,
        )
        if stream_of(filled) == stream:
            return filled
    return record


def achievable_dose_gy(predictor: Predictor, record: PlanRecord, fold: int | None = None) -> np.ndarray:
    """On the record's grid. A network's dose is too smooth, so each structure's is stretched to its expected DVH."""
    voxels = record.voxels
    reader = predictor.dose_reader(record, fold)
    assert voxels is not None and reader is not None and predictor.on_voxels is not None
    masks = {name: voxels.mask(name) for name in voxels.packed_masks}
    tissue = np.flatnonzero(np.any(list(masks.values()), axis=0))
    dose_gy = np.zeros(voxels.grid.shape, np.float32)
    dose_gy.flat[tissue] = reader(tissue)

    shares = predictor.on_voxels.correct(*predictor.uncorrected(record, predictor.dvh.score(record), fold))
    wanted_gy = dict(zip(predictor.organs + predictor.targets, top_dose_gy(record) * shares, strict=True))
    order = [*predictor.organs, *(target.name for target in reversed(record.targets))]
    for name in order * MATCHING_ROUNDS:
        if name in wanted_gy and np.isfinite(wanted_gy[name]).all():
            dose_gy[masks[name]] = stretched_to(dose_gy[masks[name]], wanted_gy[name], voxels.grid.voxel_cc)
    return dose_gy
