"""The pelvic paper's model of one organ: the DVH's principal components, each regressed stepwise on the anatomy."""

from dataclasses import dataclass, replace

import numpy as np

from monitor.plans.model.dvh_pca.table import DOSE_STEP, FEATURES, Features, OrganTable, in_units, known_means
from monitor.stats.least_squares import Influence, LinearFit, fit_linear, influence, stepwise
from monitor.stats.pca import Pca, fit_pca

DVH_COMPONENTS = 4
STUDENTIZED_LIMIT = 3.0
PLANS_PER_FEATURE = 5
NAMED_FEATURES = 3
# Each kind of cleaning removes at most this share, so that it cannot whittle a site down to its dullest plans.
MAX_CLEANED_SHARE = 0.15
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
    def mean_leverage(self) -> float:
        fit = self.regressions[0].fit
        return fit.parameters / fit.rows

    def curves(self, x: np.ndarray) -> np.ndarray:
        return self.dvh.reconstruct(np.column_stack([r.fit.predict(x[:, r.columns]) for r in self.regressions]))

    def hat(self, x: np.ndarray) -> np.ndarray:
        first = self.regressions[0]
        return first.fit.hat(x[:, first.columns])

    def score_sds(self, x: np.ndarray) -> np.ndarray:
        return np.column_stack([r.fit.prediction_sd(x[:, r.columns]) for r in self.regressions])

    def studentized(self, x: np.ndarray, curves: np.ndarray) -> np.ndarray:
        """For plans outside the fit: the first component's residual, positive for more dose than expected."""
        first = self.regressions[0]
        chosen = x[:, first.columns]
        return (self.dvh.scores(curves)[:, 0] - first.fit.predict(chosen)) / first.fit.prediction_sd(chosen)

    def influence(self, table: OrganTable) -> Influence:
        """For the plans that it was fitted on: the first component's diagnostics."""
        x = self.features.of(table)
        return influence(x[:, self.regressions[0].columns], self.dvh.scores(table.curves)[:, 0])

    def out_of_range(self, row: np.ndarray) -> tuple[str, ...]:
        """The features beyond any training plan's, in words: those that the model uses first, then the furthest out."""
        row, (least, greatest) = in_units(row), in_units(self.feature_ranges)
        beyond = np.maximum(least - row, row - greatest) / np.maximum(greatest - least, 1e-6)
        used = set(self.regressions[0].columns)
        phrases: dict[str, str] = {}
        for column in sorted(np.flatnonzero(beyond > 0.02), key=lambda column: (column not in used, -beyond[column])):
            name, unit = FEATURES[column]
            if unit and round(least[column]) <= round(row[column]) <= round(greatest[column]):
                continue
            if unit:
                figures = f"{row[column]:.0f}{unit} (training plans {least[column]:.0f}–{greatest[column]:.0f}{unit})"
                # With one target level the two sets of features are the same, and are said once.
                phrases.setdefault(figures, f"{name} {figures}")
            else:
                phrases.setdefault("distance", f"{name.partition(',')[0]} (a histogram unlike any training plan's)")
        return tuple(phrases.values())[:NAMED_FEATURES]


@dataclass(frozen=True)
class Cleaning:
    """A model fitted after the paper's cleaning, and the places of the plans that each step removed."""

    model: OrganModel
    geometric: tuple[int, ...]
    dosimetric: tuple[int, ...]


def fit_organ(table: OrganTable, components: int = DVH_COMPONENTS) -> OrganModel:
    features = Features.fit(table)
    x = features.of(table)
    dvh = fit_pca(table.curves, components)
    if not len(dvh.components):
        dvh = replace(dvh, components=np.full((1, len(dvh.mean)), len(dvh.mean) ** -0.5), variances=np.zeros(1))
    target_doses = np.nan_to_num(table.target_doses - known_means(table.target_doses))
    regressions = tuple(_regress(x, target_doses, scores) for scores in dvh.scores(table.curves).T)
    return OrganModel(features, dvh, regressions, np.array([x.min(axis=0), x.max(axis=0)]))


def fit_cleaned(table: OrganTable, hat_ratio_limit: float = np.inf, leverage_limit: float = 1.0) -> Cleaning:
    """Remove geometric outliers, then poorly spared plans until none is left. Well spared plans stay.

    A plan is a geometric outlier when, left out, its hat value is over `hat_ratio_limit` times the mean leverage, or
    when its leverage is over `leverage_limit`.
    """
    allowance = int(MAX_CLEANED_SHARE * len(table))
    model = fit_organ(table, 1)
    found = model.influence(table)
    hat_limit = hat_ratio_limit * model.mean_leverage
    unusual = _worst(found.leverage, min(leverage_limit, 1 - 1 / (1 + hat_limit)), allowance)
    geometric = table.plans[unusual].tolist()
    dosimetric: list[int] = []
    removed = unusual
    while True:
        if removed.any():
            table = table[~removed]
            found = fit_organ(table, 1).influence(table)
        removed = _worst(found.studentized, STUDENTIZED_LIMIT, allowance - len(dosimetric))
        if not removed.any():
            return Cleaning(fit_organ(table), tuple(geometric), tuple(dosimetric))
        dosimetric += table.plans[removed].tolist()


def _worst(values: np.ndarray, limit: float, at_most: int) -> np.ndarray:
    return (values > limit) & (np.argsort(np.argsort(-values)) < at_most)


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
