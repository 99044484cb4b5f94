"""The pelvic paper's workflow and four experiments on a site's own plans."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import stats

from monitor.findings.figures import Cell, Chart, Role, Section, Series, Table
from monitor.findings.finding import case_label
from monitor.plans.model.dvh_pca.limits import FOLDS, MIN_PLANS, DvhModel, fitting_streams
from monitor.plans.model.dvh_pca.organ import OrganModel, fit_organ
from monitor.plans.model.dvh_pca.table import FEATURES, OrganTable, training_tables
from monitor.plans.records import PlanCase
from monitor.stats.least_squares import Influence
from monitor.stats.roc import area_under_roc, youden_threshold

# Equation 2: bins of 1% up to the prescription, weighted from 50 to 90.
WSAR_WEIGHTS = np.linspace(50, 90, 100) / 7000
HELD_OUT_PLANS = 5
REPEATS = 20
ALPHA = 0.05


@dataclass(frozen=True)
class Separation:
    """A diagnostic in models that each hold the inliers and one outlier."""

    inliers: np.ndarray  # one row a model
    outliers: np.ndarray

    @property
    def auc(self) -> float:
        return area_under_roc(self.inliers.ravel(), self.outliers)

    @property
    def p_value(self) -> float:
        return float(stats.ranksums(self.outliers, self.inliers.ravel()).pvalue)

    @property
    def threshold(self) -> float:
        return youden_threshold(self.inliers.ravel(), self.outliers)

    @property
    def false_alarms(self) -> float:
        return float(np.mean(self.inliers > self.threshold))

    @property
    def detected(self) -> float:
        """The share of outliers above a threshold that was chosen without them."""
        others = ~np.eye(len(self.outliers), dtype=bool)
        thresholds = [youden_threshold(self.inliers[rest].ravel(), self.outliers[rest]) for rest in others]
        return float(np.mean(self.outliers > thresholds))


@dataclass(frozen=True)
class Contamination:
    added: tuple[int, ...]  # how many outliers each model holds, starting with none
    wsar: np.ndarray  # the held-out inliers' mean, by repeat and model

    @property
    def first_harmful(self) -> int | None:
        """The fewest outliers that raise the WSAR significantly, by rank-sum tests with Bonferroni's correction."""
        for count, errors in zip(self.added[1:], self.wsar.T[1:], strict=True):
            test = stats.ranksums(errors, self.wsar[:, 0])
            if test.statistic > 0 and test.pvalue < ALPHA / (len(self.added) - 1):
                return count
        return None


def wsar(model: OrganModel, table: OrganTable) -> np.ndarray:
    """Each plan's weighted sum of absolute DVH residuals, in percent of the organ's volume."""
    residuals = table.curves - model.curves(model.features.of(table)).clip(0, 1)
    return 100 * np.abs(residuals[:, : len(WSAR_WEIGHTS)]) @ WSAR_WEIGHTS


def leverage_separation(inliers: OrganTable, outliers: OrganTable) -> Separation:
    """Experiment 1: does leverage find another group's anatomy?"""
    values = np.array([found.leverage for found in _with_each(inliers, outliers)])
    return Separation(values[:, :-1], values[:, -1])


def residual_separation(inliers: OrganTable, outliers: OrganTable) -> Separation:
    """Experiment 3: does the studentized residual find poorly spared plans?"""
    values = np.array([found.studentized for found in _with_each(inliers, outliers)])
    return Separation(values[:, :-1], values[:, -1])


def contamination(inliers: OrganTable, outliers: OrganTable, added: Sequence[int]) -> Contamination:
    """Experiments 2 and 4: how much worse are inliers predicted as outliers join the training plans?"""
    rng = np.random.default_rng(0)
    counts = (0, *(count for count in added if count <= len(outliers)))
    errors = np.empty((REPEATS, len(counts)))
    for repeat in range(REPEATS):
        held, kept = (inliers[rows] for rows in np.split(rng.permutation(len(inliers)), [HELD_OUT_PLANS]))
        order = rng.permutation(len(outliers))
        errors[repeat] = [wsar(fit_organ(kept + outliers[order[:count]]), held).mean() for count in counts]
    return Contamination(counts, errors)


def _with_each(inliers: OrganTable, outliers: OrganTable) -> Iterator[Influence]:
    for row in range(len(outliers)):
        table = inliers + outliers[np.array([row])]
        yield fit_organ(table, 1).influence(table)


# The paper's group size, and the numbers of outliers that it added.
GROUP_PLANS = 37
ADDED = (1, 2, 3, 4, 8, 12, 16, 20, 32)
MAX_PAIRS = 12
ROLES: dict[str, Role] = {"kept": "context", "geometric": "expected", "dosimetric": "observed"}


def cleaning_section(stream: str, plans: Sequence[PlanCase], models: Mapping[str, DvhModel]) -> Section:
    model = models[stream]
    tables = training_tables([plan.record for plan in plans], MIN_PLANS)
    others = {name: other for name, other in models.items() if name != stream}
    organs: list[tuple[Cell, ...]] = []
    outliers: list[tuple[Cell, ...]] = []
    points: dict[str, list[tuple[float, float]]] = {step: [] for step in ROLES}
    for organ, table in tables.items():
        cleaning = model.organs[organ]
        chosen = "; ".join(FEATURES[column][0] for column in cleaning.model.regressions[0].columns)
        counts = len(table), len(cleaning.geometric), len(cleaning.dosimetric)
        organs.append((organ, *counts, *_wsar_by_cleaning(table, model, organ), chosen or "none"))
        found = fit_organ(table, 1).influence(table)
        for row, place in enumerate(table.plans):
            step = "geometric" if place in cleaning.geometric else "dosimetric" if place in cleaning.dosimetric else ""
            diagnostics = float(found.leverage[row]), float(found.studentized[row])
            points[step or "kept"].append(diagnostics)
            if step:
                beyond = "; ".join(model.held_out[place][organ].out_of_range)
                fits = ", ".join(fitting_streams(plans[place].record, others)) if step == "geometric" else ""
                figures = *diagnostics, float(found.cooks_distance[row])
                outliers.append((case_label(plans[place].case), organ, step, *figures, beyond or None, fits or None))
    columns = "Organ", "Plans", "Geometric", "Dosimetric", "WSAR uncleaned, %", "WSAR cleaned, %", "Features chosen"
    details = "Case", "Organ", "Outlier", "Leverage", "Studentized", "Cook's distance", "Out of range", "Fits instead"
    listed = Table(details, tuple(outliers), "Plans left out of an organ's fit, with their diagnostics before cleaning")
    return Section(
        f"{stream}: cleaning the DVH model",
        "Geometric outliers are removed first, then poorly spared plans; well spared ones stay. WSAR is the DVH's "
        "weighted error on held-out plans that were not removed. Being left out of a fit is not a finding: a plan is "
        f"flagged above {model.limits.hat_ratio:.1f} times the mean leverage, or a studentized residual of "
        f"{model.limits.studentized:.1f}.",
        (Table(columns, tuple(organs), "Outliers removed from each organ's fit"), *([listed] if outliers else [])),
        (_influence_chart(points),),
    )


def labelled_groups_section(streams: Mapping[str, Sequence[PlanCase]]) -> Section | None:
    """Streams that share most of their organs serve as each other's labelled geometric outliers."""
    tables = {
        stream: training_tables([plan.record for plan in plans], MIN_PLANS)
        for stream, plans in sorted(streams.items(), key=lambda item: -len(item[1]))
    }
    pairs = [
        (own, other)
        for own, other in permutations(tables, 2)
        if 2 * len(tables[own].keys() & tables[other].keys()) > len(tables[own])
    ]
    rows = [(own, other, *row) for own, other in pairs[:MAX_PAIRS] for row in _compare(tables[own], tables[other])]
    if not rows:
        return None
    columns = "Model", "Outliers from", "Organ", "AUC", "Youden's cut", "Found, %", "Own plans above, %", "Harmful from"
    return Section(
        "Leverage thresholds from labelled groups",
        "Each plan of another stream is added in turn to a stream's model. Youden's cut is the leverage that best "
        "tells it from the stream's own plans; it is tested on plans that did not choose it. The last column is the "
        "number of such plans that significantly raises the model's WSAR. To use a cut instead of the calibrated "
        "limit, set it in plans.leverage_limits, and expect the share of own plans shown here to be flagged.",
        (Table(columns, tuple(rows), f"For the first {MAX_PAIRS} pairs of streams" if pairs[MAX_PAIRS:] else ""),),
    )


def _compare(own: Mapping[str, OrganTable], other: Mapping[str, OrganTable]) -> Iterator[tuple[Cell, ...]]:
    for organ in sorted(own.keys() & other.keys()):
        outliers = other[organ][np.arange(len(other[organ]))[-GROUP_PLANS:]]
        found = leverage_separation(own[organ], outliers)
        harmful = contamination(own[organ], outliers, ADDED).first_harmful
        yield organ, found.auc, found.threshold, 100 * found.detected, 100 * found.false_alarms, harmful


def _wsar_by_cleaning(table: OrganTable, model: DvhModel, organ: str) -> list[float]:
    removed = (*model.organs[organ].geometric, *model.organs[organ].dosimetric)
    errors = []
    for rest, held in table.folds(FOLDS):
        both = np.array([wsar(fit_organ(rest), held), wsar(model.clean(organ, rest).model, held)])
        errors.append(both[:, ~np.isin(held.plans, removed)])
    return np.hstack(errors).mean(axis=1).tolist()


def _influence_chart(points: Mapping[str, list[tuple[float, float]]]) -> Chart:
    series = [
        Series("points", ROLES[step], [x for x, _ in at], [y for _, y in at], step) for step, at in points.items() if at
    ]
    return Chart("Each organ of each plan, before cleaning", "Leverage", "Studentized residual", tuple(series))
