"""The pelvic paper's four experiments, and the voxel paper's cross-validation."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from monitor.config.methods import Method
from monitor.plans.model.dvh_pca.limits import FOLDS, DvhModel
from monitor.plans.model.dvh_pca.organ import OrganModel, OrganTable, fit_organ
from monitor.plans.model.voxel_regression.features import TARGETS, PlanSample
from monitor.plans.model.voxel_regression.regressors import fit_samples
from monitor.plans.records import BODY

# Equation 2: bins of 1% up to the prescription, weighted from 50 to 90.
WSAR_WEIGHTS = np.linspace(50, 90, 100) / 7000
# The paper's group size, and the numbers of outliers that it added.
GROUP_PLANS = 37
ADDED = (1, 2, 3, 4, 8, 12, 16, 20, 32)
HELD_OUT_PLANS = 5
REPEATS = 20
ALPHA = 0.05
VOXEL_FOLDS = 4
DVH_BIN_GY = 0.05


@dataclass(frozen=True)
class Separation:
    """A diagnostic in models that each hold the inliers and one outlier."""

    inliers: np.ndarray  # one row a model
    outliers: np.ndarray

    def roc(self) -> tuple[float, float]:
        """The area under the curve, and Youden's cut: the lowest with the greatest sensitivity + specificity."""
        from sklearn.metrics import auc, roc_curve  # slow to load, and only labelled groups need it

        scores = np.append(self.inliers, self.outliers)
        is_inlier = np.arange(len(scores)) < self.inliers.size
        missed, specificity, cuts = roc_curve(is_inlier, -scores, drop_intermediate=False)
        best = 1 + np.argmax((specificity - missed)[1:-1]) if len(cuts) > 2 else 1
        return float(auc(missed, specificity)), -float(cuts[best : best + 2].mean())

    def detected(self) -> float:
        """The share of outliers above a cut that was chosen without them."""
        others = ~np.eye(len(self.outliers), dtype=bool)
        cuts = [Separation(self.inliers[rest], self.outliers[rest]).roc()[1] for rest in others]
        return float(np.mean(self.outliers > cuts))


def separation(inliers: OrganTable, outliers: OrganTable, diagnostic: str = "leverage") -> Separation:
    """Experiment 1: does leverage find another group's anatomy? With "studentized", 3: are poor plans found?"""
    tables = (inliers + outliers[row : row + 1] for row in range(len(outliers)))
    values = np.array([getattr(fit_organ(table, 1).influence(table), diagnostic) for table in tables])
    return Separation(values[:, :-1], values[:, -1])


def contamination(inliers: OrganTable, outliers: OrganTable, added: Sequence[int] = ADDED) -> dict[int, np.ndarray]:
    """Experiments 2 and 4: the held-out inliers' mean WSAR in each repeat, by the number of outliers trained on."""
    rng = np.random.default_rng(0)
    errors = {count: np.empty(REPEATS) for count in (0, *added) if count <= len(outliers)}
    for repeat in range(REPEATS):
        held, kept = (inliers[rows] for rows in np.split(rng.permutation(len(inliers)), [HELD_OUT_PLANS]))
        order = rng.permutation(len(outliers))
        for count in errors:
            errors[count][repeat] = wsar(fit_organ(kept + outliers[order[:count]]), held).mean()
    return errors


def first_harmful(errors: dict[int, np.ndarray]) -> int | None:
    """The fewest outliers that raise the WSAR significantly, by rank-sum tests with Bonferroni's correction."""
    for count in errors:
        test = stats.ranksums(errors[count], errors[0])
        if test.statistic > 0 and test.pvalue < ALPHA / (len(errors) - 1):
            return count
    return None


def wsar(model: OrganModel, table: OrganTable) -> np.ndarray:
    """Each plan's weighted sum of absolute DVH residuals, in percent of the organ's volume."""
    residuals = table.curves - model.curves(model.features.of(table)).clip(0, 1)
    return 100 * np.abs(residuals[:, : len(WSAR_WEIGHTS)]) @ WSAR_WEIGHTS


def wsar_by_cleaning(table: OrganTable, model: DvhModel, organ: str) -> list[float]:
    """Out of fold, without and with cleaning, on the plans that cleaning keeps."""
    removed = (*model.organs[organ].geometric, *model.organs[organ].dosimetric)
    errors = []
    for rest, held in table.folds(FOLDS):
        both = np.array([wsar(fit_organ(rest), held), wsar(model.clean(organ, rest).model, held)])
        errors.append(both[:, ~np.isin(held.plans, removed)])
    return np.hstack(errors).mean(axis=1).tolist()


def cross_validate(plans: Sequence[PlanSample], method: Method, pca_components: int | None = None) -> pd.DataFrame:
    """A row for each organ of each plan, indexed by organ."""
    rows = []
    for fold in range(VOXEL_FOLDS):
        rest = [plan for place, plan in enumerate(plans) if place % VOXEL_FOLDS != fold]
        groups = {group for plan in plans[fold::VOXEL_FOLDS] for group in plan if group[0] not in (BODY, TARGETS)}
        model = fit_samples(rest, method, pca_components, only_for=groups)
        for plan in plans[fold::VOXEL_FOLDS]:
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
