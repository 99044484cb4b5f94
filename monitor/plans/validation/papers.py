"""What each published method makes of a site's own plans, for the validation report."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from monitor.findings.figures import Cell, Chart, Section, Series, Table
from monitor.findings.finding import case_label
from monitor.plans.model.dvh_pca.limits import MIN_PLANS, fit_dvh_model
from monitor.plans.model.dvh_pca.table import reference_dose_gy
from monitor.plans.model.lung_bound import METRICS, QUANTILE, LungBound, fit_lung_bound, metric_values
from monitor.plans.model.voxel_regression.features import TARGETS, GroupSample, sample_plan
from monitor.plans.model.voxel_regression.regressors import METHODS, Method, PublishedModel, fit_samples
from monitor.plans.records import BODY, PlanCase
from monitor.plans.validation.dvh_paper import cleaning_section, labelled_groups_section

FOLDS = 4
DVH_BIN_GY = 0.05


@dataclass(frozen=True)
class OrganError:
    """For one held-out plan, over the organ's voxels outside the targets."""

    organ: str
    rmse_gy: float
    mae_gy: float
    dvh_difference: float  # the paper's MAD, in percent of the volume


def cross_validate(
    plans: Sequence[Sequence[GroupSample]], method: Method, pca_components: int | None = None
) -> list[OrganError]:
    errors: list[OrganError] = []
    for fold in range(FOLDS):
        model = fit_samples([plan for i, plan in enumerate(plans) if i % FOLDS != fold], method, pca_components)
        errors += (error for plan in plans[fold::FOLDS] for error in _plan_errors(model, plan))
    return errors


def organ_error(organ: str, planned_gy: np.ndarray, predicted_gy: np.ndarray, weights: np.ndarray) -> OrganError:
    """The DVHs are compared up to the higher of their maximum doses."""
    shares = weights / weights.sum()
    bins = [(doses_gy / DVH_BIN_GY).astype(int) for doses_gy in (planned_gy, predicted_gy)]
    planned, predicted = (np.bincount(numbers, shares, np.max(bins) + 1).cumsum() for numbers in bins)
    gaps_gy = np.abs(planned_gy - predicted_gy)
    difference = 100 * np.abs(planned - predicted).mean()
    return OrganError(organ, float(np.sqrt(shares @ gaps_gy**2)), float(shares @ gaps_gy), float(difference))


def _plan_errors(model: PublishedModel, plan: Sequence[GroupSample]) -> Iterator[OrganError]:
    organs = defaultdict(list)
    for sample in plan:
        if sample.structure not in (BODY, TARGETS):
            predicted = model.relative_dose(sample.structure, sample.in_beam, sample.x)
            weights = np.full(len(predicted), sample.weight)
            organs[sample.structure].append(
                [sample.relative_dose * sample.level_gy, predicted * sample.level_gy, weights]
            )
    for organ, groups in organs.items():
        voxels = np.hstack(groups)
        if np.isfinite(voxels).all():
            yield organ_error(organ, *voxels)


LISTED_PLANS = 10


def lung_section(stream: str, plans: Sequence[PlanCase]) -> Section | None:
    bound = fit_lung_bound([plan.record for plan in plans])
    if bound is None:
        return None
    records = [plans[place].record for place in bound.plans]
    prescription_gy = float(np.median([reference_dose_gy(record) or 0 for record in records]))
    ours, papers = (
        np.array(
            [
                [room.room for room in bound.without(place).room(record, paper_scaling=literal)]
                for place, record in zip(bound.plans, records, strict=True)
            ]
        )
        for literal in (False, True)
    )
    names = tuple(f"{metric}, {unit}" for metric, (unit, _) in METRICS.items())
    lines: list[tuple[Cell, ...]] = [
        (name, *bound.line(metric, prescription_gy), float(room.mean()), float(room.std(ddof=1)), float(literal.mean()))
        for name, metric, room, literal in zip(names, METRICS, ours.T, papers.T, strict=True)
    ]
    most_room = np.argsort(-ours[:, -1])[:LISTED_PLANS]
    listed = tuple((case_label(plans[bound.plans[row]].case), *ours[row].tolist()) for row in most_room)
    columns = "Metric", "Slope", "Intercept", "Mean room", "SD", "Mean room by the paper's scaling"
    return Section(
        f"{stream}: room to spare the lungs",
        f"The bound is the line that {QUANTILE:.0%} of this stream's plans get under, against the share of lung within "
        "5 cm of the target. A plan's room is how far it lies above the line fitted without it.",
        (
            Table(columns, tuple(lines), f"Lower bounds at {prescription_gy:g} Gy"),
            Table(("Case", *names), listed, "The plans with the most room"),
        ),
        tuple(_chart(bound, metric, name, prescription_gy) for metric, name in zip(METRICS, names, strict=True)),
    )


def _chart(bound: LungBound, metric: str, name: str, prescription_gy: float) -> Chart:
    near, values = bound.near_fractions, metric_values(bound.curves, metric, prescription_gy)
    ends = np.array([near.min(), near.max()])
    line = np.polyval(bound.line(metric, prescription_gy), ends)
    series = (
        Series("points", "observed", near.tolist(), values.tolist(), "plans"),
        Series("line", "expected", ends.tolist(), line.tolist(), "lower bound"),
    )
    return Chart(f"Lung {metric} at {prescription_gy:g} Gy", "Share of lung within 5 cm of the target", name, series)


PCA_COMPONENTS = 20


def paper_sections(
    streams: Mapping[str, Sequence[PlanCase]], leverage_limits: Mapping[str, Mapping[str, float]] | None = None
) -> tuple[Section, ...]:
    """A method that a stream has too few plans or too little data for is left out."""
    models = {
        stream: fit_dvh_model([plan.record for plan in plans], (leverage_limits or {}).get(stream))
        for stream, plans in streams.items()
    }
    sections: list[Section | None] = []
    for stream, plans in streams.items():
        if models[stream].organs:
            sections.append(cleaning_section(stream, plans, models))
        sections += [voxel_section(stream, plans), lung_section(stream, plans)]
    return tuple(section for section in (*sections, labelled_groups_section(streams)) if section)


def voxel_section(stream: str, plans: Sequence[PlanCase]) -> Section | None:
    samples = [sample for plan in plans if (sample := sample_plan(plan.record))]
    if len(samples) < MIN_PLANS:
        return None
    errors = {
        name + (f", {components} components" if components else ""): cross_validate(samples, method, components)
        for method, name in METHODS.items()
        for components in ((None,) if method == "svdl" else (None, PCA_COMPONENTS))
    }
    organs = sorted({error.organ for found in errors.values() for error in found})
    if not organs:
        return None
    overall = tuple((name, *_means(found)) for name, found in errors.items())
    by_organ = tuple(
        (organ, *(_means([error for error in found if error.organ == organ])[0] for found in errors.values()))
        for organ in organs
    )
    return Section(
        f"{stream}: the published voxel models",
        f"Errors on {len(samples)} plans in {FOLDS} patient-wise folds, over organ voxels outside the targets.",
        (
            Table(("Model", "RMSE, Gy", "Mean absolute error, Gy", "DVH difference, %"), overall),
            Table(("Organ", *errors), by_organ, "RMSE by organ, Gy"),
        ),
    )


def _means(errors: Sequence[OrganError]) -> list[Cell]:
    return np.mean([(error.rmse_gy, error.mae_gy, error.dvh_difference) for error in errors], axis=0).tolist()
