"""One course, from its fractions to its scores, its finding and its report."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from monitor.anatomy.change import Movement
from monitor.anatomy.course import Course, Intake, assemble
from monitor.anatomy.finding import course_finding, movement_table
from monitor.anatomy.model import fit_model
from monitor.anatomy.model_sections import model_sections
from monitor.anatomy.pictures import score_charts, slice_chart
from monitor.anatomy.records import Fraction
from monitor.anatomy.synthetic import SYNTHETIC_FIELDS, margin_miss_rate
from monitor.anatomy.watch import Look, watch
from monitor.config.anatomy import AnatomySettings
from monitor.findings.assessment import Assessment
from monitor.findings.figures import Section

SCORE_NUMBERS = ("displacement_mm", "t2", "t2_limit", "error_mm", "error_limit_mm", "movement_mm")
SCORE_COLUMNS = ("case", "fraction", "status", "reason", "flags", *SCORE_NUMBERS)
TOO_EARLY = "Too early for a model, so judged by the fixed limit and the mean shift."


def assess(
    fractions: Sequence[Fraction], name: str, settings: AnatomySettings, *, detailed: bool = False
) -> Assessment:
    """Every fraction's scores, and at most one finding, whose cause is `name`. `detailed` adds a report's sections."""
    course, intake = assemble(fractions)
    if course is None:
        return Assessment(_scores(intake, {}))
    looks = watch(course, settings)
    scores = _scores(intake, {fraction.case: look for fraction, look in zip(course.fractions, looks, strict=True)})
    margin, sections = "", list[Section]()
    if len(looks) >= settings.first_fractions and (detailed or any(look.sign for look in looks)):
        model = fit_model(course.rows)
        coefficients = model.draw(SYNTHETIC_FIELDS, np.random.default_rng(0))
        rate = margin_miss_rate(course, model, coefficients, settings.margin_mm)
        if course.organs and rate is not None:
            target = course.organs.target
            margin = f"{target} leaves a {settings.margin_mm:g} mm margin on {rate:.0%} of days like those so far."
        if detailed:
            sections += model_sections(course, model, coefficients)
    if detailed:
        sections = [_fractions_section(course, looks, settings), _mean_section(course, margin), *sections]
    finding = course_finding(course, looks, name, margin, settings)
    notes = tuple(f"{name}: {note}" for note in intake.notes)
    return Assessment(scores, (finding,) if finding else (), tuple(sections), notes)


def _scores(intake: Intake, looks: dict[int, Look]) -> pd.DataFrame:
    rows = []
    for case, number in sorted(intake.numbers.items(), key=lambda item: item[1]):
        row: dict[str, Any] = {"status": "rejected", "reason": intake.rejected.get(case), "flags": ""}
        if look := looks.get(case):
            early = np.isnan(look.t2)
            row = {name: getattr(look, name) for name in SCORE_NUMBERS} | {
                "status": "rules_only" if early else "modelled",
                "reason": f"{TOO_EARLY if early else ''} {intake.remarks[case]}".strip(),
                "flags": ";".join(look.flags),
            }
        rows.append(row | {"case": case, "fraction": number})
    return pd.DataFrame(rows, columns=SCORE_COLUMNS)


def _fractions_section(course: Course, looks: Sequence[Look], settings: AnatomySettings) -> Section:
    missing = sorted(set(range(1, course.numbers[-1])) - set(course.numbers.tolist()))
    text = (
        f"Watched: {', '.join(course.regions)}, at {max(course.grid.spacing_mm):.1f} mm. Each fraction is scored on "
        f"those before it, and is flagged only if the motion also reaches {settings.change_mm:g} mm."
    )
    gaps = f" Fractions without a usable field: {', '.join(map(str, missing))}." if missing else ""
    return Section("Fraction by fraction", text + gaps, charts=score_charts(course, looks, settings))


def _mean_section(course: Course, margin: str) -> Section:
    mean = Movement.of(course, course.vectors_mm.mean(axis=0))
    title = "Mean shift from planning"
    unknown = "How often the target leaves its margin is not estimated: that needs a target, and enough fractions."
    charts = slice_chart(course, mean, title, cut=0), slice_chart(course, mean, title, cut=2)
    return Section("Mean anatomy and margin", margin or unknown, (movement_table(course, mean, title),), charts)
