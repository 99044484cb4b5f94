"""The validation report's sections that compare the models."""

from collections.abc import Iterator, Sequence

import numpy as np

from monitor.config.plans import PlanSettings
from monitor.findings.figures import Cell, Chart, Section, Series, Table
from monitor.plans.model.predictor import BAND_SDS, METHOD_NAMES
from monitor.plans.model.selection import FOLDS, ModelSelection
from monitor.plans.model.stream_model import choose
from monitor.plans.profiles import MEAN, NEAR_MAX, ORGAN_METRICS
from monitor.plans.records import PlanCase
from monitor.plans.validation import performance
from monitor.plans.validation.performance import Performance, mean_error_gy, organ_doses, percent

with_raised_mean = performance.with_raised_mean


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
