"""The CT parts of the full report, and a stream's control charts."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from monitor.ct.checks.base import Evidence
from monitor.ct.checks.scoring import Scored
from monitor.ct.control.baselines import LEAST_BASELINE_EXAMS, CtCharts, Points, chart_points
from monitor.ct.model.models import LEAST_EVENTS, CtModel
from monitor.ct.model.quantities import dose_rows
from monitor.ct.report.reference_levels import reference_section
from monitor.ct.report.wording import exam_points, listed
from monitor.ct.size import MEASURES, patient_sizes
from monitor.ct.streams import Scans, sort_into_streams
from monitor.findings.figures import Chart, Section, Series, Table
from monitor.findings.finding import case_label
from monitor.findings.wording import counted, plain
from monitor.rulepacks import RulePacks
from monitor.stats.control_charts import DECISION_LIMIT, clipped_mean, cusum, ewma, individuals_limit, widened_allowance

NO_MODEL_NOTE = f"There is no CT model yet, so only limits were checked. It needs {LEAST_EVENTS} usable events."
_LISTED = 50
_CHARTED_EXAMS = 300


def sections(scored: Scored, window: Scans, model: CtModel, packs: RulePacks) -> Iterator[Section]:
    if len(scored.evidence.scans):
        yield _coverage_section(scored)
        yield _leverage_section(scored.evidence)
        yield reference_section(window, packs)
    if model.dose:
        yield _model_section(model)


def _coverage_section(scored: Scored) -> Section:
    evidence, modelled = scored.evidence, scored.evidence.dose.judged
    new = evidence.scans.mask("new")
    ways = {f"Modelled from {name}": modelled & (evidence.sizes.measure == code) for code, name in enumerate(MEASURES)}
    ways |= {
        "Of those, borrowing from similar protocols and scanners": evidence.dose.borrowed,
        "Of those, also checked against their own technique": modelled & evidence.technique.judged,
        "Checked against limits only": ~modelled & evidence.limits.covered,
        "Covered by no model and no limit but the alert value": ~modelled & ~evidence.limits.covered,
    }

    def counts(heading: str, masks: dict[str, np.ndarray]) -> Table:
        return Table((heading, "Events"), tuple((name, int((mask & new).sum())) for name, mask in masks.items()))

    return Section("CT coverage", tables=(counts("How events were judged", ways), counts("Flag", scored.flags)))


def _leverage_section(evidence: Evidence) -> Section:
    scans = evidence.scans
    rows = np.flatnonzero(scans.mask("new") & evidence.high_leverage & evidence.dose.judged)
    shown = rows[np.argsort(-evidence.leverage[rows])][:_LISTED]
    cells = tuple(
        (
            case_label(scans.case[row]),
            scans.title(scans.stream[row]),
            MEASURES[evidence.sizes.measure[row]],
            float(evidence.ratio[row]),
            float(evidence.leverage[row]),
        )
        for row in shown
    )
    caption = f"The {_LISTED} highest" if len(rows) > _LISTED else ""
    table = Table(("Case", "Stream", "Judged from", "Dose ÷ expected", "Leverage"), cells, caption)
    text = (
        f"{counted(len(rows), 'event')} with high leverage. These patients are unlike most, or their size was "
        "mistyped, so the model cannot judge them well and its limits are wider. That says nothing about their doses."
    )
    return Section("CT: unusual patients", text, (table,) if len(rows) else ())


def _model_section(model: CtModel) -> Section:
    fitted = {"Expected dose": model.dose, "Technique": model.technique, "Scan length": model.length}
    rows = []
    for name, regressions in (fitted | {"Exam DLP": model.exam_dlp}).items():
        for population, one in regressions.items():
            data = (population, int(one.fits.events.sum()), len(one.keys))
            fit = (f"{one.selected} of {one.candidates}", one.alpha, one.epsilon, f"{np.expm1(one.typical_sd):.0%}")
            rows.append((name, *data, *fit))
    columns: tuple[str, ...] = ("Model", "Patients and dose", "Events fitted", "Streams")
    columns += ("Predictors kept", "LASSO α", "Robust ε", "Typical σ")
    return Section("CT models", f"Learnt from {counted(model.events, 'event')}.", (Table(columns, tuple(rows)),))


def control_charts(
    events: pd.DataFrame, model: CtModel | None, charts: CtCharts | None, scanner: str, protocol: str, packs: RulePacks
) -> Section:
    """CUSUM, EWMA and individuals for each stream of a protocol on a scanner. `events` are usable, in time order."""
    title = f"Control charts: {scanner}, {protocol}"
    if model is None or events.empty:
        return Section(title, "There is no CT model yet, or no events in this period.")
    scans = sort_into_streams(events.assign(corrected=False), packs)
    charts = charts or CtCharts()
    rows = dose_rows(scans, patient_sizes(scans), model.predictors)
    points = chart_points(scans, rows, model, charts, np.zeros(len(scans), bool))
    streams = scans.streams
    named = streams["protocol"].replace("", "no protocol").map(plain) == plain(protocol or "no protocol")
    drawn, notes = [], []
    chosen = np.flatnonzero(named & (streams["scanner"].map(plain) == plain(scanner))).tolist()
    exams_of = sorted((scans.members[one][points.charted[scans.members[one]]] for one in chosen), key=len, reverse=True)
    for own in exams_of:
        if len(own) < min(LEAST_BASELINE_EXAMS, max(len(exams_of[0]), 2)):
            break
        stream = int(scans.stream[own[0]])
        if baseline := charts.baseline(streams["key"][stream]):
            centre, exams, state = baseline.mean, baseline.exams, "pinned"
        else:
            centre = clipped_mean(points.value[own], points.sd[own])
            exams, state = len(own), "not yet pinned, and is drawn"
        notes.append(f"{scans.title(stream)}: the baseline is {state} from {counted(exams, 'exam')}.")
        drawn += _three_charts(scans, points, own[-_CHARTED_EXAMS:], centre, exams)
    return Section(title, "\n".join(notes) or "This protocol has too few exams on this scanner.", charts=tuple(drawn))


def _three_charts(scans: Scans, points: Points, rows: np.ndarray, centre: float, exams: int) -> list[Chart]:
    z = (points.value[rows] - centre) / points.sd[rows]
    days = listed(scans.day[rows])
    sums = cusum(z, widened_allowance(exams))
    means, limits = ewma(z)
    beyond = np.abs(z) > individuals_limit(exams)
    name = scans.title(int(scans.stream[rows[0]]))

    def chart(kind: str, label: str, limit: np.ndarray | float, *series: Series) -> Chart:
        reach = np.broadcast_to(limit, len(rows))
        band = Series("band", "expected", days, listed(-reach), "In control", listed(reach))
        return Chart(f"{name}: {kind}", "", label, (band, *series), "date")

    rising = Series("line", "observed", days, listed(sums.high), "Rising")
    falling = Series("line", "context", days, listed(-sums.low), "Falling")
    each = exam_points("context", scans, rows, z), exam_points("observed", scans, rows[beyond], z[beyond])
    return [
        chart("CUSUM", "Sum of σ", DECISION_LIMIT, rising, falling),
        chart("EWMA", "σ from the baseline", limits, Series("line", "observed", days, listed(means))),
        chart("each exam", "σ from the baseline", individuals_limit(exams), *each),
    ]
