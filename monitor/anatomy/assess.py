"""One course, from its fractions to its scores, its finding and its report."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from monitor.anatomy import report
from monitor.anatomy.course import Intake, assemble
from monitor.anatomy.model import fit_model, margin_miss_rate
from monitor.anatomy.records import Fraction
from monitor.anatomy.scoring import FractionScore, score_course
from monitor.config.methods import AnatomySettings
from monitor.findings.finding import Assessment

SCORE_NUMBERS = ("displacement_mm", "t2", "t2_limit", "error_mm", "error_limit_mm", "movement_mm")
SCORE_COLUMNS = ("case", "fraction", "status", "reason", "flags", *SCORE_NUMBERS)
SYNTHETIC_FIELDS = 1000  # gives a rate to about 1%
TOO_EARLY = "Too early for a model, so judged by the fixed limit and the mean shift."


def assess(
    fractions: Sequence[Fraction], name: str, settings: AnatomySettings, *, detailed: bool = False
) -> Assessment:
    """Every fraction's scores, and at most one finding, whose cause is `name`. `detailed` adds a report's sections."""
    course, intake = assemble(fractions)
    if course is None:
        return Assessment(_table(intake, {}))
    scores = score_course(course, settings)
    signalled = any(score.signal for score in scores)
    margin = ""
    sections = []
    if len(scores) >= settings.first_fractions and (detailed or signalled):
        model = fit_model(course.rows)
        drawn = model.draw(SYNTHETIC_FIELDS, np.random.default_rng(0))
        rate = margin_miss_rate(course, model, drawn, settings.margin_mm)
        margin = report.margin_sentence(course, rate, settings.margin_mm)
        if detailed:
            sections = report.model_sections(course, model, drawn)
    if detailed:
        sections = report.course_sections(course, scores, margin, settings) + sections
    findings = (report.course_finding(course, scores, name, margin, settings),) if signalled else ()
    table = _table(intake, dict(zip(course.cases, scores, strict=True)))
    return Assessment(table, findings, tuple(sections), tuple(f"{name}: {note}" for note in intake.notes))


def _table(intake: Intake, scores: dict[int, FractionScore]) -> pd.DataFrame:
    rows = []
    for case, number in sorted(intake.numbers.items(), key=lambda item: item[1]):
        row = {"case": case, "fraction": number, "status": "rejected", "reason": intake.rejected.get(case), "flags": ""}
        if score := scores.get(case):
            row |= {name: getattr(score, name) for name in SCORE_NUMBERS}
            row.update(status="modelled", reason=intake.remarks[case], flags=";".join(score.flags))
            if np.isnan(score.t2):
                row.update(status="rules_only", reason=f"{TOO_EARLY} {intake.remarks[case]}".strip())
        rows.append(row)
    return pd.DataFrame(rows, columns=SCORE_COLUMNS)
