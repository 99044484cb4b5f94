"""The pelvic paper's model of one organ: the DVH's principal components, each regressed stepwise on the anatomy."""

from dataclasses import dataclass, replace

import numpy as np

from monitor.plans.model.dvh_pca.table import DOSE_STEP, FEATURES, Features, OrganTable, in_units, known_mean
from monitor.stats.least_squares import Influence, LinearFit, fit_linear, influence, stepwise
from monitor.stats.pca import Pca, fit_pca

DVH_COMPONENTS = 4
PLANS_PER_FEATURE = 5  # with fewer, stepwise selection fits noise
NAMED_FEATURES = 3
# Doses are not known better than this share of the prescription, however alike the training plans are.
SIGMA_FLOOR = 0.001


@dataclass(frozen=True)
class Regression:
    """One component's score from the chosen anatomy, with the target-dose features at their training means."""

    columns: np.ndarray  # among FEATURES
    fit: LinearFit


@dataclass(frozen=True)
class OrganModel:
    features: Features
    dvh: Pca
    regressions: tuple[Regression, ...]  # at least one, even when all DVHs are alike
    feature_ranges: np.ndarray  # the least and the greatest of each feature in training

    @property
    def first(self) -> Regression:
        return self.regressions[0]

    @property
    def mean_leverage(self) -> float:
        return self.first.fit.parameters / self.first.fit.rows

    def curves(self, x: np.ndarray) -> np.ndarray:
        return self.dvh.reconstruct(np.column_stack([r.fit.predict(x[:, r.columns]) for r in self.regressions]))

    def sum_sds(self, x: np.ndarray) -> np.ndarray:
        sds = np.column_stack([r.fit.prediction_sd(x[:, r.columns]) for r in self.regressions])
        return np.sqrt(sds**2 @ self.dvh.components.sum(axis=1) ** 2)

    def diagnose(self, x: np.ndarray, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For plans outside the fit: the first component's hat values and studentized residuals."""
        x = x[:, self.first.columns]
        residuals = self.dvh.scores(curves)[:, 0] - self.first.fit.predict(x)
        return self.first.fit.hat(x), residuals / self.first.fit.prediction_sd(x)

    def influence(self, table: OrganTable) -> Influence:
        """The same for the plans that it was fitted on."""
        return influence(self.features.of(table)[:, self.first.columns], self.dvh.scores(table.curves)[:, 0])

    def out_of_range(self, row: np.ndarray) -> tuple[str, ...]:
        """The features beyond any training plan's, in words: those that the model uses first, then the furthest out."""
        row, least, greatest = in_units(np.array([row, *self.feature_ranges]))
        beyond = np.maximum(least - row, row - greatest) / np.maximum(greatest - least, 1e-6)
        used = set(self.first.columns)
        phrases: dict[str, str] = {}
        for column in sorted(np.flatnonzero(beyond > 0.02), key=lambda column: (column not in used, -beyond[column])):
            name, unit = FEATURES[column]
            if not unit:
                phrases.setdefault("distance", f"{name.partition(',')[0]} (a histogram unlike any training plan's)")
            elif not round(least[column]) <= round(row[column]) <= round(greatest[column]):
                figures = f"{row[column]:.0f}{unit} (training plans {least[column]:.0f}–{greatest[column]:.0f}{unit})"
                # With one target level the two sets of features are the same, and are said once.
                phrases.setdefault(figures, f"{name} {figures}")
        return tuple(phrases.values())[:NAMED_FEATURES]


def fit_organ(table: OrganTable, components: int = DVH_COMPONENTS) -> OrganModel:
    features = Features.fit(table)
    x = features.of(table)
    dvh = fit_pca(table.curves, components)
    if not len(dvh.components):
        dvh = replace(dvh, components=np.full((1, len(dvh.mean)), len(dvh.mean) ** -0.5), variances=np.zeros(1))
    target_doses = np.nan_to_num(table.target_doses - known_mean(table.target_doses))
    regressions = tuple(_regress(x, target_doses, scores) for scores in dvh.scores(table.curves).T)
    return OrganModel(features, dvh, regressions, np.array([x.min(axis=0), x.max(axis=0)]))


def _regress(x: np.ndarray, target_doses: np.ndarray, scores: np.ndarray) -> Regression:
    both = np.hstack([x, target_doses])
    chosen = stepwise(both, scores, at_most=len(scores) // PLANS_PER_FEATURE)
    columns, dose_columns = chosen[chosen < x.shape[1]], chosen[chosen >= x.shape[1]]
    adjusted = scores
    if len(dose_columns):
        adjusted = scores - both[:, dose_columns] @ fit_linear(both[:, chosen], scores).slopes[len(columns) :]
    fit = fit_linear(x[:, columns], adjusted)
    # A scored plan's target doses are ignored, so what they explained in training is part of its error.
    residuals = scores - fit.predict(x[:, columns])
    sigma = max(float(np.sqrt(residuals @ residuals / fit.dof)), SIGMA_FLOOR / DOSE_STEP)
    return Regression(columns, replace(fit, sigma=sigma))
