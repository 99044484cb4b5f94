"""The pelvic paper's model of one organ: its DVH's principal components, regressed on Table 1's features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from monitor.plans.dvh import doses_at, volume_fractions
from monitor.plans.profiles import MIN_COVERED, top_dose_gy
from monitor.plans.records import DTH_EDGES_MM, Dvh, OrganGeometry, PlanRecord
from monitor.stats.least_squares import Influence, LinearFit, fit_linear, influence, stepwise
from monitor.stats.pca import Pca, fit_pca

# A curve is the mean volume fraction in each 1% of the prescription, so its sum is the mean dose in those steps.
DOSE_STEP = 0.01
DOSE_BINS = 130
# Further out the histogram says more about how much of the organ was drawn than about its dose. But a distant
# organ's is read until it holds this share of the organ, on average.
DTH_REACH_MM, DTH_LEAST_SHARE = 30.0, 0.5
DTH_COMPONENTS = 3
MIN_PLANS = 10  # with an organ, before it is modelled

_TARGETS = ("the targets", "the highest-dose target")
_UNITS = {"overlap with": "%", "share outside the field of": "%", "wrap angle around": "°", "volume of": " cc"}
_SHAPES = (*(f"component {number + 1}" for number in range(DTH_COMPONENTS)), "squared")
# The name and unit of each column of `Features.of`.
FEATURES = (
    ("organ volume", " cc"),
    *((f"{measure} {target}", unit) for target in _TARGETS for measure, unit in _UNITS.items()),
    *((f"distance to {target}, {shape}", "") for target in _TARGETS for shape in _SHAPES),
)
_VOLUMES = [column for column, (_, unit) in enumerate(FEATURES) if unit == " cc"]
DVH_COMPONENTS = 4
PLANS_PER_FEATURE = 5  # with fewer, stepwise selection fits noise
NAMED_FEATURES = 3
# Doses are not known better than this share of the prescription, however alike the training plans are.
SIGMA_FLOOR = 0.001


@dataclass(frozen=True)
class OrganTable:
    """One row a plan. What a plan does not tell is NaN."""

    plans: np.ndarray  # each row's place among the records
    measures: np.ndarray
    union_dth: np.ndarray
    highest_dth: np.ndarray
    target_doses: np.ndarray  # D2% and D50%, over the prescription
    curves: np.ndarray
    prescription_gy: np.ndarray

    def __len__(self) -> int:
        return len(self.plans)

    def __getitem__(self, rows: np.ndarray | slice) -> "OrganTable":
        return OrganTable(*(getattr(self, column.name)[rows] for column in fields(self)))

    def folds(self, count: int) -> Iterator[tuple["OrganTable", "OrganTable"]]:
        """The training and the held-out rows of each fold."""
        fold = np.arange(len(self)) % count
        return ((self[fold != number], self[fold == number]) for number in range(count))

    def __add__(self, other: "OrganTable") -> "OrganTable":
        return OrganTable(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))


@dataclass(frozen=True)
class Features:
    """Turns a table into the columns named in FEATURES. Volumes become logarithms, and unknowns the training mean."""

    union: Pca
    highest: Pca
    usual_measures: np.ndarray

    @classmethod
    def fit(cls, table: OrganTable) -> "Features":
        bins = np.count_nonzero((DTH_EDGES_MM <= DTH_REACH_MM) | (table.union_dth.mean(axis=0) < DTH_LEAST_SHARE))
        union, highest = (fit_pca(dth[:, :bins], DTH_COMPONENTS) for dth in (table.union_dth, table.highest_dth))
        return cls(union, highest, known_mean(table.measures))

    def of(self, table: OrganTable) -> np.ndarray:
        columns = [np.where(np.isnan(table.measures), self.usual_measures, table.measures)]
        for pca, dth in ((self.union, table.union_dth), (self.highest, table.highest_dth)):
            scores = np.zeros((len(table), DTH_COMPONENTS))
            scores[:, : len(pca.components)] = pca.scores(dth[:, : len(pca.mean)])
            columns += [scores, scores[:, :1] ** 2]
        x = np.hstack(columns)
        x[:, _VOLUMES] = np.log1p(x[:, _VOLUMES])
        return x


def known_mean(values: np.ndarray, axis: int | tuple[int, ...] = 0) -> np.ndarray:
    """Zero where no value is known."""
    return np.nansum(values, axis) / np.maximum(np.isfinite(values).sum(axis), 1)


def reference_dose_gy(record: PlanRecord) -> float:
    """What the published models divide doses by, so that prescriptions compare. Zero when unknown."""
    dose_gy = record.prescription_gy or top_dose_gy(record)
    return dose_gy if dose_gy > 0 else 0


def organ_table(records: Sequence[PlanRecord], organ: str) -> OrganTable:
    """The plans that have a prescription and this organ's geometry, with or without a dose."""
    places = [place for place, record in enumerate(records) if organ in record.organs and reference_dose_gy(record)]
    rows = [(records[place], reference_dose_gy(records[place])) for place in places]
    geometries = [record.organs[organ] for record, _ in rows]
    return OrganTable(
        plans=np.array(places, int),
        measures=np.array([_measures(geometry) for geometry in geometries], float),
        union_dth=np.array([geometry.union.dth for geometry in geometries], float),
        highest_dth=np.array([geometry.highest.dth for geometry in geometries], float),
        target_doses=np.array([_target_doses_gy(record) / dose_gy for record, dose_gy in rows]),
        curves=np.array([dose_curve(record.dvhs.get(organ), dose_gy) for record, dose_gy in rows]),
        prescription_gy=np.array([dose_gy for _, dose_gy in rows], float),
    )


def training_tables(records: Sequence[PlanRecord]) -> dict[str, OrganTable]:
    """Each organ that has a dose in enough of the plans."""
    tables = {}
    for organ in sorted({organ for record in records for organ in record.organs}):
        table = organ_table(records, organ)
        known = ~np.isnan(np.column_stack([table.curves, table.union_dth, table.highest_dth])).any(axis=1)
        if known.sum() >= MIN_PLANS:
            tables[organ] = table[known]
    return tables


def _measures(geometry: OrganGeometry) -> list[float | None]:
    measures: list[float | None] = [geometry.volume_cc]
    for relation in (geometry.union, geometry.highest):
        outside = None if relation.out_of_field is None else 100 * relation.out_of_field
        measures += [100 * relation.overlap, outside, relation.wrap_angle_deg, relation.target_cc]
    return measures


def dose_curve(dvh: Dvh | None, prescription_gy: float) -> np.ndarray:
    if dvh is None or not dvh.covered >= MIN_COVERED:
        return np.full(DOSE_BINS, np.nan)
    doses_gy = (np.arange(4 * DOSE_BINS) + 0.5) / 4 * DOSE_STEP * prescription_gy
    return volume_fractions(dvh, doses_gy).reshape(DOSE_BINS, 4).mean(axis=1)


def _target_doses_gy(record: PlanRecord) -> np.ndarray:
    dvh = record.dvhs.get(record.targets[0].name) if record.targets else None
    if dvh is None or not dvh.covered >= MIN_COVERED:
        return np.full(2, np.nan)
    return doses_at(dvh, np.array([0.02, 0.5]))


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
        readable = np.array([row, *self.feature_ranges])
        readable[:, _VOLUMES] = np.expm1(readable[:, _VOLUMES])  # back in cc
        row, least, greatest = readable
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
