"""A structure's dose as every model predicts it: its mean, near maximum and DVH percentiles, in Gy."""

from collections.abc import Mapping, Sequence

import numpy as np

from monitor.plans.dvh import doses_at
from monitor.plans.records import BODY, Dvh, PlanRecord, Voxels

NEAR_MAX_CC = 0.1
PERCENTS = (1, 2, *range(5, 100, 5), 98, 99)
SHARES = np.array(PERCENTS) / 100
METRICS = ("Mean[Gy]", f"D{NEAR_MAX_CC}cc[Gy]", *(f"D{percent}%[Gy]" for percent in PERCENTS))
MEAN, NEAR_MAX, CURVE = 0, 1, slice(2, None)
ORGAN_METRICS = (MEAN, NEAR_MAX)
TARGET_METRICS = tuple(METRICS.index(name) for name in ("D1%[Gy]", "D95%[Gy]", "D99%[Gy]"))
MIN_COVERED = 0.9  # of a structure, inside the dose grid
LEAST_DIVISOR_GY = 0.1  # an expected dose is raised to this, so that an organ out of the beam has a dose ratio


def _near_max_share(volume_cc: float) -> float:
    return min(NEAR_MAX_CC / volume_cc, 0.5)


def profile_of_dvh(dvh: Dvh) -> np.ndarray:
    return np.append(dvh.mean_gy, doses_at(dvh, np.append(_near_max_share(dvh.volume_cc), SHARES)))


def profile_of_doses(doses_gy: np.ndarray, volume_cc: float) -> np.ndarray:
    return np.append(doses_gy.mean(), np.quantile(doses_gy, 1 - np.append(_near_max_share(volume_cc), SHARES)))


def voxel_profiles(voxels: Voxels, dose_gy: np.ndarray) -> dict[str, np.ndarray]:
    """Each voxel counts whole, so edges are sharper than in a DVH from contours."""
    parts = {name: dose_gy[voxels.mask(name)] for name in voxels.packed_masks if name != BODY}
    return {name: profile_of_doses(part, len(part) * voxels.grid.voxel_cc) for name, part in parts.items() if len(part)}


def planned_profiles(record: PlanRecord) -> dict[str, np.ndarray]:
    return {
        name: profile_of_dvh(dvh) for name, dvh in record.dvhs.items() if name != BODY and dvh.covered >= MIN_COVERED
    }


def scored_metrics(record: PlanRecord, structure: str) -> tuple[int, ...]:
    return TARGET_METRICS if any(target.name == structure for target in record.targets) else ORGAN_METRICS


def as_table(profiles: Sequence[Mapping[str, np.ndarray]], structures: Sequence[str]) -> np.ndarray:
    """An array of (plan, structure, metric), NaN where a plan lacks a structure."""
    absent = np.full(len(METRICS), np.nan)
    rows = [[plan.get(name, absent) for name in structures] for plan in profiles]
    return np.array(rows, np.float32).reshape(len(profiles), len(structures), len(METRICS))


def top_dose_gy(record: PlanRecord) -> float:
    """Models work in shares of this, so that one serves a band of prescriptions."""
    return record.targets[0].dose_gy if record.targets else record.prescription_gy or np.nan


def stretched_to(doses_gy: np.ndarray, profile_gy: np.ndarray, voxel_cc: float) -> np.ndarray:
    """The same voxels in the same order of dose, with the profile's percentiles and near maximum."""
    hottest = _near_max_share(len(doses_gy) * voxel_cc)
    apart = abs(SHARES - hottest) > hottest / 2
    wanted_gy = np.sort(np.append(profile_gy[CURVE][apart], profile_gy[NEAR_MAX]))
    have_gy = np.sort(np.quantile(doses_gy, 1 - np.append(SHARES[apart], hottest)))
    return np.maximum(doses_gy + np.interp(doses_gy, have_gy, wanted_gy - have_gy), 0)
