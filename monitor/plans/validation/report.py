"""The validation report's sections: the models compared, and the published methods."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations

import numpy as np

from monitor.config.methods import PlanSettings
from monitor.findings.figures import Cell, Chart, Role, Section, Series, Table
from monitor.findings.finding import case_label
from monitor.plans.model.dvh_pca.limits import DvhModel, fit_dvh_model, fitting_streams
from monitor.plans.model.dvh_pca.organ import FEATURES, MIN_PLANS, fit_organ, reference_dose_gy, training_tables
from monitor.plans.model.lung_bound import METRICS, QUANTILE, fit_lung_bound, metric_values
from monitor.plans.model.predictor import BAND_SDS, METHOD_NAMES
from monitor.plans.model.selection import FOLDS, ModelSelection
from monitor.plans.model.stream_model import choose
from monitor.plans.model.voxel_regression.features import sample_plan
from monitor.plans.model.voxel_regression.regressors import METHODS
from monitor.plans.profiles import MEAN, NEAR_MAX, ORGAN_METRICS
from monitor.plans.records import PlanCase
from monitor.plans.validation import paper_methods, performance
from monitor.plans.validation.paper_methods import VOXEL_FOLDS, cross_validate
from monitor.plans.validation.performance import Performance, mean_error_gy, organ_doses, percent

ROLES: dict[str, Role] = {"kept": "context", "geometric": "expected", "dosimetric": "observed"}
MAX_PAIRS = 12
LISTED_PLANS = 10
PCA_COMPONENTS = 20


def validate_stream(stream: str, plans: Sequence[PlanCase], settings: PlanSettings) -> list[Section]:
    """The first section's first table compares the models."""
    selection = ModelSelection([plan.record for plan in plans], settings)
    chosen, _ = choose(selection, [plan.case for plan in plans], settings)
    methods = [method for method in METHOD_NAMES if method == "dvh" or len(selection.contoured)]
    results = {method: performance.measure(selection, method, settings) for method in methods}
    rows: list[tuple[Cell, ...]] = []
    for method, result in results.items():
        name = METHOD_NAMES[method] + (" (in use)" if method == chosen else "")
        errors_gy = selection.error_gy(method), mean_error_gy(result.expectations, NEAR_MAX)
        rows.append((name, *errors_gy, percent(result.flagged), *result.percents_caught()))
    caught = [f"+{gy:g} Gy caught (%)" for gy in performance.EXTRAS_GY]
    rows.append(("Each organ's median", selection.guess_error_gy(), None, None, *[None] * len(caught)))
    errors = "Mean error (Gy)", "Near-maximum error (Gy)"
    best = results[chosen]
    by_organ = tuple(_organ_row(organ, best) for organ in selection.organs)
    caption = f"{METHOD_NAMES[chosen]}, by organ"
    comparison = Section(
        f"{stream}: the models compared",
        f"{len(plans)} plans in {FOLDS} patient-wise folds. A poor plan is made by raising one organ's mean dose "
        "outside the targets, and is caught when that organ gets a residual flag. Untouched plans may really be poor. "
        f"{percent([found.unusual for found in best.expectations]):.1f}% of plans have high leverage, "
        "and are never flagged for dose.",
        (
            Table(("Model", *errors, "Flagged (%)", *caught), tuple(rows), stream),
            Table(("Organ", "Plans", *errors, "Within the 95% band (%)", *caught), by_organ, caption),
        ),
        (_scatter(best),),
    )
    return [comparison, *_curve_section(stream, performance.learning_curve(selection, settings))]


def _organ_row(organ: str, result: Performance) -> tuple[Cell, ...]:
    *_, z = organ_doses(result.expectations, MEAN, [organ])
    errors_gy = (mean_error_gy(result.expectations, metric, [organ]) for metric in ORGAN_METRICS)
    return organ, len(z), *errors_gy, percent(list(abs(z) <= BAND_SDS)), *result.percents_caught(organ)


def _scatter(result: Performance) -> Chart:
    planned_gy, expected_gy, _ = organ_doses(result.expectations, MEAN).round(1)
    ends_gy = [0.0, float(planned_gy.max(initial=1))]
    points = Series("points", "context", expected_gy.tolist(), planned_gy.tolist())
    line = Series("line", "expected", ends_gy, ends_gy)
    return Chart("Organ mean doses, out of fold", "Expected (Gy)", "Planned (Gy)", (points, line))


def _curve_section(stream: str, curves: performance.Curves) -> Iterator[Section]:
    fits = [tests for curve in curves.values() for tests in curve.values()]
    known = [{name for plan in tests for name in plan.organs} for tests in fits]
    organs = sorted(set.intersection(*known)) if known else []
    if not organs:
        return
    sizes = list(curves["dvh"])
    errors_gy = {
        METHOD_NAMES[method]: [mean_error_gy(tests, MEAN, organs) for tests in curve.values()]
        for method, curve in curves.items()
    }
    series = tuple(
        Series("line", "category", list(map(float, sizes)), [gy or np.nan for gy in column], name)
        for name, column in errors_gy.items()
    )
    yield Section(
        f"{stream}: learning curve",
        f"The error in organ mean dose, in Gy, on the same {len(fits[0])} plans, which no fit saw; with few it is "
        f"rough. It covers the organs that every fit could model: {', '.join(organs)}.",
        (Table(("Training plans", *errors_gy), tuple(zip(sizes, *errors_gy.values(), strict=True))),),
        (Chart("Error by number of training plans", "Training plans", "Organ mean-dose error (Gy)", series),),
    )


def paper_sections(
    streams: Mapping[str, Sequence[PlanCase]], leverage_limits: Mapping[str, Mapping[str, float]]
) -> tuple[Section, ...]:
    """A method that a stream has too few plans or too little data for is left out."""
    models = {
        stream: fit_dvh_model([plan.record for plan in plans], leverage_limits.get(stream))
        for stream, plans in streams.items()
    }
    sections = []
    for stream, plans in streams.items():
        sections += [cleaning_section(stream, plans, models), voxel_section(stream, plans), lung_section(stream, plans)]
    return tuple(filter(None, [*sections, labelled_groups_section(streams)]))


def cleaning_section(stream: str, plans: Sequence[PlanCase], models: Mapping[str, DvhModel]) -> Section | None:
    model = models[stream]
    if not model.organs:
        return None
    others = {name: other for name, other in models.items() if name != stream}
    organs: list[tuple[Cell, ...]] = []
    outliers = []
    points = {step: Series("points", role, [], [], step) for step, role in ROLES.items()}
    for organ, table in training_tables([plan.record for plan in plans]).items():
        cleaning = model.organs[organ]
        chosen = "; ".join(FEATURES[column][0] for column in cleaning.model.first.columns)
        counts = len(table), len(cleaning.geometric), len(cleaning.dosimetric)
        organs.append((organ, *counts, *paper_methods.wsar_by_cleaning(table, model, organ), chosen or "none"))
        found = fit_organ(table, 1).influence(table)
        steps = dict.fromkeys(cleaning.geometric, "geometric") | dict.fromkeys(cleaning.dosimetric, "dosimetric")
        diagnostics = np.column_stack([found.leverage, found.studentized, found.cooks_distance]).tolist()
        for place, figures in zip(table.plans, diagnostics, strict=True):
            step = steps.get(place, "kept")
            points[step].x.append(figures[0])
            points[step].y.append(figures[1])
            if step != "kept":
                beyond = "; ".join(model.held_out[place][organ].out_of_range)
                fits = ", ".join(fitting_streams(plans[place].record, others)) if step == "geometric" else ""
                outliers.append((case_label(plans[place].case), organ, step, *figures, beyond or None, fits or None))
    columns = "Organ", "Plans", "Geometric", "Dosimetric", "WSAR uncleaned, %", "WSAR cleaned, %", "Features chosen"
    details = "Case", "Organ", "Outlier", "Leverage", "Studentized", "Cook's distance", "Out of range", "Fits instead"
    listed = Table(details, tuple(outliers), "Plans left out of an organ's fit, with their diagnostics before cleaning")
    series = tuple(one for one in points.values() if one.x)
    return Section(
        f"{stream}: cleaning the DVH model",
        "Geometric outliers are removed first, then poorly spared plans; well spared ones stay. WSAR is the DVH's "
        "weighted error on held-out plans that were not removed. Being left out of a fit is not a finding: a plan is "
        f"flagged above {model.limits.hat_ratio:.1f} times the mean leverage, or a studentized residual of "
        f"{model.limits.studentized:.1f}.",
        (Table(columns, tuple(organs), "Outliers removed from each organ's fit"), *([listed] if outliers else [])),
        (Chart("Each organ of each plan, before cleaning", "Leverage", "Studentized residual", series),),
    )


def labelled_groups_section(streams: Mapping[str, Sequence[PlanCase]]) -> Section | None:
    """Streams that share most of their organs serve as each other's labelled geometric outliers."""
    largest_first = sorted(streams, key=lambda stream: -len(streams[stream]))
    tables = {stream: training_tables([plan.record for plan in streams[stream]]) for stream in largest_first}
    shared = {(own, other): sorted(tables[own].keys() & tables[other]) for own, other in permutations(tables, 2)}
    pairs = [(own, other) for own, other in shared if 2 * len(shared[own, other]) > len(tables[own])]
    rows: list[tuple[Cell, ...]] = []
    for own, other in pairs[:MAX_PAIRS]:
        for organ in shared[own, other]:
            groups = tables[own][organ], tables[other][organ][-paper_methods.GROUP_PLANS :]
            found = paper_methods.separation(*groups)
            auc, cut = found.roc()
            harmful = paper_methods.first_harmful(paper_methods.contamination(*groups))
            above = float(np.mean(found.inliers > cut))
            rows.append((own, other, organ, auc, cut, 100 * found.detected(), 100 * above, harmful))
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


def voxel_section(stream: str, plans: Sequence[PlanCase]) -> Section | None:
    samples = [sample for plan in plans if (sample := sample_plan(plan.record))]
    if len(samples) < MIN_PLANS:
        return None
    errors = {}
    for method, name in METHODS.items():
        errors[name] = cross_validate(samples, method)
        if method != "svdl":
            errors[f"{name}, {PCA_COMPONENTS} components"] = cross_validate(samples, method, PCA_COMPONENTS)
    organs = sorted({organ for found in errors.values() for organ in found.index})
    if not organs:
        return None
    overall = tuple((name, *found.mean()) for name, found in errors.items())
    by_organ = tuple((organ, *(found.rmse_gy[[organ]].mean() for found in errors.values())) for organ in organs)
    return Section(
        f"{stream}: the published voxel models",
        f"Errors on {len(samples)} plans in {VOXEL_FOLDS} patient-wise folds, over organ voxels outside the targets.",
        (
            Table(("Model", "RMSE, Gy", "Mean absolute error, Gy", "DVH difference, %"), overall),
            Table(("Organ", *errors), by_organ, "RMSE by organ, Gy"),
        ),
    )


def lung_section(stream: str, plans: Sequence[PlanCase]) -> Section | None:
    bound = fit_lung_bound([plan.record for plan in plans])
    if bound is None:
        return None
    dose_gy = float(np.median([reference_dose_gy(plans[place].record) for place in bound.plans]))

    def rooms(paper_scaling: bool) -> np.ndarray:
        found = (bound.without(place).room(plans[place].record, paper_scaling=paper_scaling) for place in bound.plans)
        return np.array([[room.room for room in plan] for plan in found])

    ours, papers = rooms(False), rooms(True)
    near = bound.near_fractions
    ends = np.array([near.min(), near.max()])
    names = tuple(f"{metric}, {unit}" for metric, (unit, _) in METRICS.items())
    lines, charts = [], []
    for name, metric, room, by_paper in zip(names, METRICS, ours.T, papers.T, strict=True):
        line = bound.line(metric, dose_gy)
        lines.append((name, *line, room.mean(), room.std(ddof=1), by_paper.mean()))
        series = (
            Series("points", "observed", near.tolist(), metric_values(bound.curves, metric, dose_gy).tolist(), "plans"),
            Series("line", "expected", ends.tolist(), np.polyval(line, ends).tolist(), "lower bound"),
        )
        title = f"Lung {metric} at {dose_gy:g} Gy"
        charts.append(Chart(title, "Share of lung within 5 cm of the target", name, series))
    most_room = np.argsort(-ours[:, -1])[:LISTED_PLANS]
    listed = tuple((case_label(plans[bound.plans[row]].case), *ours[row].tolist()) for row in most_room)
    columns = "Metric", "Slope", "Intercept", "Mean room", "SD", "Mean room by the paper's scaling"
    return Section(
        f"{stream}: room to spare the lungs",
        f"The bound is the line that {QUANTILE:.0%} of this stream's plans get under, against the share of lung within "
        "5 cm of the target. A plan's room is how far it lies above the line fitted without it.",
        (
            Table(columns, tuple(lines), f"Lower bounds at {dose_gy:g} Gy"),
            Table(("Case", *names), listed, "The plans with the most room"),
        ),
        tuple(charts),
    )
