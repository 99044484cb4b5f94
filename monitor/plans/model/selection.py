"""Each model's results on the same patient-wise folds, calibrated alike, so that they can be compared."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from monitor.config.methods import Method, PlanSettings
from monitor.errors import FitError
from monitor.plans.model.calibration import Calibration, calibrate, known_median
from monitor.plans.model.dvh_pca.limits import fit_dvh_model
from monitor.plans.model.dvh_pca.organ import MIN_PLANS
from monitor.plans.model.network.voxel_model import VoxelModel, fit_voxel_model
from monitor.plans.model.predictor import Predictor, dvh_profiles, dvh_verdicts
from monitor.plans.model.sampling import has_contours
from monitor.plans.model.voxel_regression.features import PlanSample, VoxelFeatures, sample_plan
from monitor.plans.model.voxel_regression.regressors import METHODS, fit_samples
from monitor.plans.profiles import MEAN, as_table, planned_profiles, top_dose_gy, voxel_profiles
from monitor.plans.records import PlanRecord
from monitor.plans.streams import stream_of

FOLDS = 5
TIE_GY = 0.05  # a tie goes to the network, which also shows where the dose lies
# The kernel models are slow and seldom far ahead of SVDL. They are tried when it is near the best, with room to gain.
KERNEL_MARGIN, KERNEL_ROOM_GY = 1.1, 1.0

Profiles = dict[str, np.ndarray]


@dataclass(frozen=True)
class CrossValidated:
    predicted: np.ndarray  # before any correction
    calibration: Calibration
    expected: np.ndarray  # out of fold, in shares of each plan's highest target dose
    network: VoxelModel | None = None


class ModelSelection:
    """Each method is cross-validated when first asked for."""

    def __init__(self, records: Sequence[PlanRecord], settings: PlanSettings) -> None:
        self.records = records
        profiles = [planned_profiles(record) for record in records]
        seen = Counter(name for n, record in enumerate(records) for name in record.organs if name in profiles[n])
        self.organs = tuple(sorted(organ for organ, count in seen.items() if count >= MIN_PLANS))
        self.targets = tuple(sorted({target.name for record in records for target in record.targets}))
        if not self.organs:
            raise FitError(
                f"no organ has a dose in {MIN_PLANS} of the {len(records)} plans. "
                "Check that organs are named as rules/plans expects, and lie inside the dose grid."
            )
        self._top_gy = np.array([top_dose_gy(record) for record in records], np.float32)[:, None, None]
        self._matters = settings.min_excess_gy / self._top_gy
        self.planned = self._shares(profiles)
        contoured = np.flatnonzero([has_contours(record, with_dose=True) for record in records])
        self.contoured = contoured if len(contoured) >= settings.min_plans else contoured[:0]
        self.comparable = self.contoured if len(self.contoured) else np.arange(len(records))  # by every model
        self.folds = np.arange(len(records)) % FOLDS
        self.folds[self.contoured] = np.arange(len(self.contoured)) % FOLDS
        self.dvh = fit_dvh_model(records, settings.leverage_limits.get(stream_of(records[0])))
        self.verdicts = tuple(map(dvh_verdicts, self.dvh.held_out))
        self._by_dvh = self._shares([dvh_profiles(scores) for scores in self.dvh.held_out])
        self.results: dict[Method, CrossValidated] = {}
        self.results["dvh"] = CrossValidated(self._by_dvh, *self._calibrate(self.planned, self._by_dvh))

    def cross_validate(self, method: Method) -> CrossValidated:
        if method not in self.results:
            if method == "network":
                records = [self.records[place] for place in self.contoured]
                network, profiles = fit_voxel_model(records, self.folds[self.contoured])
                found = dict(zip(self.contoured, profiles, strict=True))
            else:
                network, found = None, self._published_profiles(method)
            predicted = self._shares([found.get(place, {}) for place in range(len(self.records))])
            self.results[method] = CrossValidated(predicted, *self._calibrate(self.planned, predicted), network)
        return self.results[method]

    def error_gy(self, method: Method) -> float:
        errors_gy = self._errors_gy(self.cross_validate(method).expected)
        return float(np.nanmean(errors_gy)) if np.isfinite(errors_gy).any() else np.inf

    def guess_error_gy(self) -> float:
        """Of always answering each organ's median, which knows no anatomy."""
        return float(np.nanmean(self._errors_gy(known_median(self.planned))))

    def best_method(self) -> Method:
        """The network, unless another leads it by a standard error: among few plans some model wins by luck."""
        best_gy = min(self.error_gy("network"), self.error_gy("dvh"))
        if KERNEL_ROOM_GY < self.error_gy("svdl") < KERNEL_MARGIN * best_gy:
            self.cross_validate("spectral")
            self.cross_validate("svr")
        best = min(self.results, key=self.error_gy)
        leads_gy = self._errors_gy(self.results["network"].expected) - self._errors_gy(self.results[best].expected)
        by_plan_gy = np.ma.masked_invalid(leads_gy).mean(axis=1).compressed()
        tie_gy = max(TIE_GY, float(by_plan_gy.std() / len(by_plan_gy) ** 0.5))
        return best if self.error_gy("network") - self.error_gy(best) > tie_gy else "network"

    def predictor(self, method: Method) -> Predictor:
        calibrations = {name: self.cross_validate(name).calibration for name in ("dvh", method)}
        published = fit_samples(list(self._samples.values()), method) if method in METHODS else None
        result = self.results[method]
        on_voxels = None if method == "dvh" else self._calibrate(self._planned_on_voxels, result.predicted)[0]
        dvh = replace(self.dvh, held_out=())
        return Predictor(method, self.organs, self.targets, calibrations, dvh, result.network, published, on_voxels)

    def _published_profiles(self, method: Method) -> dict[int, Profiles]:
        found: dict[int, Profiles] = {}
        for fold in range(FOLDS):
            held = {place: self.records[place] for place in self.contoured if self.folds[place] == fold}
            rest = [plan for place, plan in self._samples.items() if place not in held]
            groups = {group for record in held.values() for group in VoxelFeatures(record).groups(organs_only=True)}
            model = fit_samples(rest, method, only_for=groups)
            found |= {place: model.profiles(record) for place, record in held.items()}
        return found

    @cached_property
    def _samples(self) -> dict[int, PlanSample]:
        return {place: sample_plan(self.records[place]) for place in self.contoured}

    @cached_property
    def _planned_on_voxels(self) -> np.ndarray:
        grids = (record.voxels for record in self.records)
        found = [{} if not grid or (gy := grid.dose_gy()) is None else voxel_profiles(grid, gy) for grid in grids]
        return np.where(np.isnan(self.planned), np.nan, self._shares(found))

    def _shares(self, profiles: Sequence[Profiles]) -> np.ndarray:
        return as_table(profiles, self.organs + self.targets) / self._top_gy

    def _calibrate(self, planned: np.ndarray, predicted: np.ndarray) -> tuple[Calibration, np.ndarray]:
        is_organ = np.arange(predicted.shape[1]) < len(self.organs)
        return calibrate(planned, predicted, self._by_dvh, self.folds, is_organ, self._matters)

    def _errors_gy(self, expected: np.ndarray) -> np.ndarray:
        """Absolute errors in mean dose, by plan and organ."""
        return (abs(self.planned - expected) * self._top_gy)[self.comparable, : len(self.organs), MEAN]
