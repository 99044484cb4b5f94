"""Each model's results on the same patient-wise folds, calibrated alike, so that they can be compared."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from monitor.config.plans import Method, PlanSettings
from monitor.errors import FitError
from monitor.plans.model.calibration import MIN_PLANS, Calibration, calibrate
from monitor.plans.model.dvh_pca.limits import fit_dvh_model
from monitor.plans.model.network.voxel_features import has_contours
from monitor.plans.model.network.voxel_model import VoxelModel, fit_voxel_model
from monitor.plans.model.predictor import Predictor, dvh_profiles, published_profiles
from monitor.plans.model.voxel_regression.features import GroupSample, sample_plan
from monitor.plans.model.voxel_regression.regressors import fit_samples
from monitor.plans.profiles import MEAN, as_table, planned_profiles, top_dose_gy, voxel_profiles
from monitor.plans.records import PlanRecord
from monitor.plans.streams import stream_of

FOLDS = 5
TIE_GY = 0.05  # a tie goes to the network, which also shows where the dose lies
# The kernel models are slow and seldom far ahead of SVDL. They are tried when it is near the best, with room to gain.
KERNEL_MARGIN, KERNEL_ROOM_GY = 1.1, 1.0


@dataclass(frozen=True)
class Entry:
    predicted: np.ndarray  # before any correction
    calibration: Calibration
    expected: np.ndarray  # out of fold, in shares of each plan's highest target dose
    network: VoxelModel | None = None


class Contest:
    """Models are fitted when first asked for."""

    def __init__(self, records: Sequence[PlanRecord], settings: PlanSettings) -> None:
        self.records = records
        profiles = [planned_profiles(record) for record in records]
        seen = Counter(
            organ for record, plan in zip(records, profiles, strict=True) for organ in record.organs if organ in plan
        )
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
        contoured = np.flatnonzero(
            [bool(r.voxels and r.voxels.dose_cgy is not None and has_contours(r)) for r in records]
        )
        self.contoured = contoured if len(contoured) >= settings.min_plans else contoured[:0]
        self.comparable = self.contoured if len(self.contoured) else np.arange(len(records))  # by every model
        self.folds = np.arange(len(records)) % FOLDS
        self.folds[self.contoured] = np.arange(len(self.contoured)) % FOLDS
        self.dvh = fit_dvh_model(records, settings.leverage_limits.get(stream_of(records[0])))
        self._second = self._shares([dvh_profiles(scores) for scores in self.dvh.held_out])
        self.entries: dict[Method, Entry] = {}
        self.enter("dvh")

    def _shares(self, profiles: Sequence[dict[str, np.ndarray]]) -> np.ndarray:
        return as_table(profiles, self.organs + self.targets) / self._top_gy

    @cached_property
    def _samples(self) -> dict[int, list[GroupSample]]:
        return {place: sample_plan(self.records[place]) for place in self.contoured}

    def enter(self, method: Method) -> Entry:
        if method not in self.entries:
            predicted, network = (self._second, None) if method == "dvh" else self._held_out(method)
            self.entries[method] = Entry(predicted, *self._calibrate(self.planned, predicted), network)
        return self.entries[method]

    def _calibrate(self, planned: np.ndarray, predicted: np.ndarray) -> tuple[Calibration, np.ndarray]:
        is_organ = np.arange(predicted.shape[1]) < len(self.organs)
        return calibrate(planned, predicted, self._second, self.folds, is_organ, self._matters)

    @cached_property
    def _planned_on_voxels(self) -> np.ndarray:
        grids = (record.voxels for record in self.records)
        found = [{} if not grid or (gy := grid.dose_gy()) is None else voxel_profiles(grid, gy) for grid in grids]
        return np.where(np.isnan(self.planned), np.nan, self._shares(found))

    def _held_out(self, method: Method) -> tuple[np.ndarray, VoxelModel | None]:
        found: dict[int, dict[str, np.ndarray]] = {}
        network = None
        if method == "network":
            network, profiles = fit_voxel_model(
                [self.records[place] for place in self.contoured], self.folds[self.contoured]
            )
            found = dict(zip(self.contoured, profiles, strict=True))
        elif method != "dvh":
            for fold in range(FOLDS):
                model = fit_samples(
                    [plan for place, plan in self._samples.items() if self.folds[place] != fold], method
                )
                found |= {
                    p: published_profiles(model, self.records[p]) for p in self.contoured if self.folds[p] == fold
                }
        return self._shares([found.get(place, {}) for place in range(len(self.records))]), network

    def errors_gy(self, expected: np.ndarray) -> np.ndarray:
        """Absolute errors by plan, structure and metric."""
        return (abs(self.planned - expected) * self._top_gy)[self.comparable]

    def mean_dose_error_gy(self, expected: np.ndarray) -> float:
        errors = self.errors_gy(expected)[:, : len(self.organs), MEAN]
        return float(np.nanmean(errors)) if np.isfinite(errors).any() else np.inf

    def error_gy(self, method: Method) -> float:
        return self.mean_dose_error_gy(self.enter(method).expected)

    def guess_error_gy(self) -> float:
        """Of always answering each organ's median, which knows no anatomy."""
        return self.mean_dose_error_gy(np.ma.median(np.ma.masked_invalid(self.planned), axis=0).filled(np.nan))

    def winner(self) -> Method:
        if not len(self.contoured):
            return "dvh"
        best_gy = min(self.error_gy("network"), self.error_gy("dvh"))
        if KERNEL_ROOM_GY < self.error_gy("svdl") < KERNEL_MARGIN * best_gy:
            self.enter("spectral")
            self.enter("svr")
        best = min(self.entries, key=self.error_gy)
        return best if self.error_gy("network") - self.error_gy(best) > self._tie_gy(best) else "network"

    def _tie_gy(self, rival: Method) -> float:
        """One standard error of its lead over the network, since among few plans some model always wins by luck."""
        ours, theirs = (self.errors_gy(self.entries[name].expected) for name in ("network", rival))
        leads_gy = np.ma.masked_invalid((ours - theirs)[:, : len(self.organs), MEAN]).mean(axis=1).compressed()
        return max(TIE_GY, float(leads_gy.std() / len(leads_gy) ** 0.5))

    def predictor(self, method: Method) -> Predictor:
        calibrations = {name: self.enter(name).calibration for name in ("dvh", method)}
        published = None if method in ("network", "dvh") else fit_samples(list(self._samples.values()), method)
        entry, dvh = self.entries[method], replace(self.dvh, held_out=())
        on_voxels = None if method == "dvh" else self._calibrate(self._planned_on_voxels, entry.predicted)[0]
        return Predictor(method, self.organs, self.targets, calibrations, dvh, entry.network, published, on_voxels)
