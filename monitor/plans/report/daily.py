"""What the full report says about plans, beside their findings."""

from collections.abc import Iterator, Mapping, Sequence

from monitor.findings.figures import Cell, Section, Table
from monitor.findings.finding import case_label
from monitor.plans.checks.base import Scored
from monitor.plans.control.drift import PlanCharts
from monitor.plans.model.dvh_pca.limits import fitting_streams
from monitor.plans.model.predictor import METHOD_NAMES
from monitor.plans.model.stream_model import PlanModel
from monitor.plans.profiles import MEAN
from monitor.plans.report.drift import stream_charts

LISTED_CASES = 10


def control_charts(charts: PlanCharts, stream: str) -> Section:
    title, chart = f"Plan control charts: {stream}", charts.streams.get(stream)
    if chart is None or not chart.points:
        return Section(title, "This stream has no baseline yet.")
    text = (
        f"Each point is one plan's organ mean doses against a frozen model, centred on {chart.reference_plans} plans."
    )
    return Section(title, text, charts=stream_charts(stream, chart))


def report_sections(
    results: Sequence[Scored], models: Mapping[str, PlanModel], charts: PlanCharts
) -> Iterator[Section]:
    if rows := tuple(_unusual_rows(results, models)):
        columns = ("Case", "Stream", "Organ", "Leverage", "Mean (Gy)", "Expected (Gy)", "Out of range", "Fits instead")
        yield Section(
            "Unusual anatomy",
            "These plans have high leverage: their anatomy is unlike that of the plans before them, so the models "
            "cannot judge their sparing. That does not make them poor plans. Constraints were still checked.",
            (Table(columns, rows),),
        )
    rows = tuple(
        (
            case_label(scored.plan.case),
            f"{room.metric}[{room.unit}]",
            room.value,
            room.bound,
            room.room,
            "extrapolated" if room.extrapolated else "",
        )
        for scored in results
        for room in scored.lung_room
    )
    if rows:
        yield Section(
            "Room to spare the lungs",
            "The bound is what the best tenth of the stream's plans reach with as much lung near the target.",
            (Table(("Case", "Metric", "Planned", "Lower bound", "Room", "Note"), rows),),
        )
    unchecked: dict[str, list[str]] = {}
    for scored in results:
        for sentence in (*scored.constraints.not_checked, *scored.plan.record.notes):
            unchecked.setdefault(sentence, []).append(case_label(scored.plan.case))
    if unchecked:
        rows = tuple(
            (sentence, len(cases), ", ".join(cases[:LISTED_CASES]) + ", …" * (len(cases) > LISTED_CASES))
            for sentence, cases in sorted(unchecked.items(), key=lambda item: -len(item[1]))
        )
        yield Section(
            "What was not checked, or was assumed, in plans", tables=(Table(("Note", "Plans", "Cases"), rows),)
        )
    used = sorted({scored.stream for scored in results} & set(models))
    if used:
        headings = ("Stream", "Training plans", "Model", "Error (Gy)", "Errors when it was chosen (Gy)")
        yield Section(
            "Plan models",
            "The error is that of organ mean doses, on plans that the fit left out.",
            (Table(headings, tuple(_model_row(stream, models[stream]) for stream in used)),),
        )
    yield from (control_charts(charts, stream) for stream in used if stream in charts.streams)


def _model_row(stream: str, model: PlanModel) -> tuple[Cell, ...]:
    tried = ", ".join(f"{METHOD_NAMES[method]} {gy:.2f}" for method, gy in model.choice.errors_gy.items())
    return stream, len(model.held_out.cases), METHOD_NAMES[model.predictor.method], model.error_gy, tried or None


def _unusual_rows(results: Sequence[Scored], models: Mapping[str, PlanModel]) -> Iterator[tuple[Cell, ...]]:
    for scored in results:
        record, expectation = scored.plan.record, scored.expectation
        if not expectation or not expectation.unusual:
            continue
        others = {stream: model.predictor.dvh for stream, model in models.items() if stream != scored.stream}
        fits = "; ".join(fitting_streams(record, others)) or None
        for name, verdict in expectation.verdicts.items():
            if verdict.unusual:
                planned_gy = record.dvhs[name].mean_gy if name in record.dvhs else None
                expected_gy = float(expectation.organs[name].gy[MEAN]) if name in expectation.organs else None
                odd = "; ".join(verdict.out_of_range) or "no one feature, but their combination"
                yield (
                    case_label(scored.plan.case),
                    scored.stream,
                    name,
                    verdict.leverage,
                    planned_gy,
                    expected_gy,
                    odd,
                    fits,
                )
