"""The voxel paper's cross-validation, over organ voxels outside the targets."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from monitor.config.plans import Method
from monitor.plans.model.voxel_regression.features import TARGETS, PlanSample
from monitor.plans.model.voxel_regression.regressors import fit_samples
from monitor.plans.records import BODY

FOLDS = 4
DVH_BIN_GY = 0.05


def cross_validate(plans: Sequence[PlanSample], method: Method, pca_components: int | None = None) -> pd.DataFrame:
    """A row for each organ of each plan, indexed by organ."""
    rows = []
    for fold in range(FOLDS):
        rest = [plan for place, plan in enumerate(plans) if place % FOLDS != fold]
        groups = {group for plan in plans[fold::FOLDS] for group in plan if group[0] not in (BODY, TARGETS)}
        model = fit_samples(rest, method, pca_components, only_for=groups)
        for plan in plans[fold::FOLDS]:
            organs = defaultdict(list)
            for group, sample in plan.items():
                if group in groups:
                    planned_gy = sample.relative_dose * sample.level_gy
                    predicted_gy = model.relative_dose(group, sample.x) * sample.level_gy
                    organs[group[0]].append([planned_gy, predicted_gy, np.full(len(sample.x), sample.weight)])
            voxels = {organ: np.hstack(parts) for organ, parts in organs.items()}
            rows += [(organ, *organ_error(*found)) for organ, found in voxels.items() if np.isfinite(found).all()]
    return pd.DataFrame(rows, columns=["organ", "rmse_gy", "mae_gy", "dvh_difference"]).set_index("organ")


def organ_error(planned_gy: np.ndarray, predicted_gy: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """RMSE, mean absolute error, and the paper's MAD: the DVHs' mean gap up to the higher maximum, in percent."""
    shares = weights / weights.sum()
    bins = [(doses_gy / DVH_BIN_GY).astype(int) for doses_gy in (planned_gy, predicted_gy)]
    planned, predicted = (np.bincount(numbers, shares, np.max(bins) + 1).cumsum() for numbers in bins)
    gaps_gy = np.abs(planned_gy - predicted_gy)
    return np.sqrt(shares @ gaps_gy**2), shares @ gaps_gy, 100 * np.abs(planned - predicted).mean()
