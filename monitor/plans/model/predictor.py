"""One stream's fitted models behind one interface, and what they expect of a plan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from monitor.config.plans import Method
from monitor.plans.model.calibration import Calibration, standing_out
from monitor.plans.model.dvh_pca.limits import DvhModel, OrganScore
from monitor.plans.model.network.voxel_features import Anatomy, has_contours
from monitor.plans.model.network.voxel_model import VoxelModel
from monitor.plans.model.voxel_regression.regressors import METHODS, PublishedModel
from monitor.plans.profiles import as_table, planned_profiles, profile_of_dvh, top_dose_gy, voxel_profiles
from monitor.plans.records import PlanRecord

METHOD_NAMES: dict[Method, str] = {"network": "Voxel network", "dvh": "DVH model"}
METHOD_NAMES.update(METHODS.items())
BAND_SDS = 1.96


@dataclass(frozen=True)
class DvhVerdict:
    """What the DVH model made of one organ."""

    expected_mean_gy: float
    leverage: float
    studentized: float | None
    unusual: bool
    poorly_spared: bool
    out_of_range: tuple[str, ...]

    @classmethod
    def of(cls, score: OrganScore) -> "DvhVerdict":
        unusual = bool(score.unusual)
        return cls(
            float(score.expected.mean_gy),
            score.leverage,
            score.studentized,
            unusual,
            bool(score.poorly_spared),
            score.out_of_range if unusual else (),
        )


@dataclass(frozen=True)
class Expected:
    """One structure. Each array holds the metrics of `profiles.METRICS`; what needs a dose is NaN without one."""

    planned_gy: np.ndarray
    gy: np.ndarray
    sd_gy: np.ndarray
    strain: np.ndarray  # of an organ's mean and near maximum: 1 at the calibrated limit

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
        method, second = self.method_for(record), dvh_profiles(scores)
        first = second if method == "dvh" else self.voxel_model_profiles(record, fold)
        predicted, opinion = as_table([first, second], self.organs + self.targets) / top_dose_gy(record)
        verdicts = {organ: DvhVerdict.of(score) for organ, score in scores.items()}
        return self.compare(record, self.calibrations[method].correct(predicted, opinion), verdicts, fold)

    def voxel_model_profiles(self, record: PlanRecord, fold: int | None) -> dict[str, np.ndarray]:
        if self.network:
            return self.network.profiles(record, fold)
        return published_profiles(self.published, record) if self.published else {}

    def compare(
        self, record: PlanRecord, expected: np.ndarray, verdicts: dict[str, DvhVerdict], fold: int | None
    ) -> Expectation:
        """Set a plan beside its table of expected doses, which are shares of its highest target's."""
        method, top_gy, count = self.method_for(record), top_dose_gy(record), len(self.organs)
        calibration = self.calibrations[method]
        planned_gy = as_table([planned_profiles(record)], self.organs + self.targets)[0].astype(float)
        expected_gy, sd_gy = expected.astype(float) * top_gy, calibration.sd(expected) * top_gy
        strain = np.full((len(expected), 2), np.nan)
        strain[:count] = standing_out(((planned_gy - expected_gy) / sd_gy)[:count], calibration.correlation)
        results = {
            name: Expected(planned_gy[row], expected_gy[row], sd_gy[row], strain[row] / calibration.limits)
            for row, name in enumerate(self.organs + self.targets)
            if np.isfinite(sd_gy[row]).all()
        }
        organs, targets = (
            {name: results[name] for name in names if name in results} for names in (self.organs, self.targets)
        )
        return Expectation(method, organs, targets, verdicts, fold)

    def dose_reader(self, record: PlanRecord, fold: int | None = None) -> Callable[[np.ndarray], np.ndarray] | None:
        """From flat indices to the voxel model's own dose in Gy, before any correction. None from the DVH model."""
        if self.network:
            return partial(self.network.doses_gy, Anatomy(record), fold=fold)
        return self.published.predict(record).take if self.published else None


def dvh_profiles(scores: Mapping[str, OrganScore]) -> dict[str, np.ndarray]:
    return {organ: profile_of_dvh(score.expected) for organ, score in scores.items()}


def published_profiles(model: PublishedModel, record: PlanRecord) -> dict[str, np.ndarray]:
    assert record.voxels is not None
    return voxel_profiles(record.voxels, model.predict(record, organs_only=True))
