"""What the email and the full report say about plans, beside their findings."""

from collections.abc import Iterator, Mapping, Sequence

from monitor.findings.figures import Cell, Section, Table
from monitor.findings.finding import case_label
from monitor.findings.wording import counted
from monitor.plans.checks.base import Scored
from monitor.plans.control.drift import PlanCharts
from monitor.plans.model.dvh_pca.limits import fitting_streams
from monitor.plans.model.predictor import METHOD_NAMES
from monitor.plans.model.stream_model import PlanModel
from monitor.plans.profiles import MEAN
from monitor.plans.report.drift import stream_charts
from monitor.plans.report.finding import room_cells

LISTED_CASES = 10  # for each note, so that its row stays short


def waiting_streams(
    results: Sequence[Scored], models: Mapping[str, PlanModel], counts: Mapping[str, int], min_plans: int
) -> Iterator[str]:
    for stream in sorted(({scored.stream for scored in results} | set(counts)) - set(models) - {""}):
        if (short := min_plans - counts.get(stream, 0)) > 0:
            yield f"{stream}: needs {counted(short, 'more plan')} for a model. Until then only rules apply."


def tally(results: Sequence[Scored]) -> dict[str, int]:
    unchecked = sum(not scored.expectation and not scored.constraints.checked for scored in results)
    unusual = sum(scored.unusual for scored in results)
    beamless = sum(scored.beams_assumed for scored in results)
    return {
        "Plans that no model and no constraint covered": unchecked,
        "Plans with unusual anatomy, which the models cannot judge (the full report lists them)": unusual,
        "Plans that list no beams, for which nine equispaced coplanar ones were assumed": beamless,
    }


def control_charts(charts: PlanCharts, stream: str) -> Section:
    title = f"Plan control charts: {stream}"
    chart = charts.streams.get(stream)
    if chart is None or not chart.points:
        return Section(title, "This stream has no baseline yet.")
    text = (
        f"Each point is one plan's organ mean doses against a frozen model, centred on {chart.reference_plans} plans."
    )
    return Section(title, text, charts=stream_charts(stream, chart))


def report_sections(
    results: Sequence[Scored], models: Mapping[str, PlanModel], charts: PlanCharts
) -> Iterator[Section]:
    if rows := tuple(row for scored in results if scored.unusual for row in _unusual_rows(scored, models)):
        columns = ("Case", "Stream", "Organ", "Leverage", "Mean (Gy)", "Expected (Gy)", "Out of range", "Fits instead")
        yield Section(
            "Unusual anatomy",
            "These plans have high leverage: their anatomy is unlike that of the plans before them, so the models "
            "cannot judge their sparing. That does not make them poor plans. Constraints were still checked.",
            (Table(columns, rows),),
        )
    rows = tuple(
        (case_label(scored.plan.case), *room_cells(room), "extrapolated" if room.extrapolated else "")
        for scored in results
        for room in scored.lung_room
    )
    if rows:
        yield Section(
            "Room to spare the lungs",
            "The bound is what the best tenth of the stream's plans reach with as much lung near the target.",
            (Table(("Case", "Metric", "Planned", "Lower bound", "Room", "Note"), rows),),
        )
    if rows := tuple(_note_rows(results)):
        table = Table(("Note", "Plans", "Cases"), rows)
        yield Section("What was not checked, or was assumed, in plans", tables=(table,))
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


def _note_rows(results: Sequence[Scored]) -> Iterator[tuple[Cell, ...]]:
    """The commonest first."""
    cases: dict[str, list[str]] = {}
    for scored in results:
        for note in (*scored.constraints.not_checked, *scored.plan.record.notes):
            cases.setdefault(note, []).append(case_label(scored.plan.case))
    for note, labels in sorted(cases.items(), key=lambda item: -len(item[1])):
        yield note, len(labels), ", ".join(labels[:LISTED_CASES]) + (", …" if labels[LISTED_CASES:] else "")


def _unusual_rows(scored: Scored, models: Mapping[str, PlanModel]) -> Iterator[tuple[Cell, ...]]:
    record = scored.plan.record
    organs = scored.expectation.organs if scored.expectation else {}
    others = {stream: model.predictor.dvh for stream, model in models.items() if stream != scored.stream}
    fits = "; ".join(fitting_streams(record, others)) or None
    for name, verdict in scored.verdicts.items():
        if verdict.unusual:
            mean_gy = record.dvhs[name].mean_gy if name in record.dvhs else None
            expected_gy = float(organs[name].gy[MEAN]) if name in organs else None
            odd = "; ".join(verdict.out_of_range) or "no one feature, but their combination"
            yield case_label(scored.plan.case), scored.stream, name, verdict.leverage, mean_gy, expected_gy, odd, fits
