"""Figures and dates as findings write them. No exact time or measurement of a patient is ever put in words."""

from datetime import datetime

import numpy as np

from monitor.ct.checks.adjustments import Adjustment, from_texts
from monitor.ct.model.usual_settings import OFF, SETTINGS
from monitor.ct.streams import UNITS, Scans
from monitor.findings.figures import Role, Series
from monitor.findings.wording import figure

SIZE_AXES = {"diameter_cm": "Diameter, cm", "weight_kg": "Weight, kg"}
LEVELS = {
    "new_stream": "the level of this new protocol's own exams",
    "pinned_baseline": "the baseline from before a drift that no review has accepted",
    "drift": "the level that a drift had reached",
    "approved_level": "the protocol's approved level",
}


def compared(ratio: float) -> str:
    """Followed by what it is compared with: "24% above", "2.4 times" or "30% below"."""
    if ratio >= 1.95:
        return f"{ratio:.1f} times"
    return f"{abs(ratio - 1):.0%} {'above' if ratio >= 1 else 'below'}"


def long_date(time: datetime) -> str:
    return f"{time.day} {time:%B %Y}"


def setting_text(name: str, value: float) -> str:
    if name == "modulation":
        return "off" if value == OFF else "on"
    return f"{figure(value)}{SETTINGS[name].unit}"


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def listed(values: np.ndarray) -> list[float]:
    """For charts, which are stored: no more digits than can be seen."""
    return np.round(np.asarray(values, float), 3).tolist()


def exam_points(role: Role, scans: Scans, rows: np.ndarray, y: np.ndarray, label: str = "") -> Series:
    """A point for each of these events, by date."""
    return Series("points", role, listed(scans.day[rows]), listed(y), label, cases=scans.case[rows].tolist())


def dose_axis(measure: str) -> str:
    return f"{measure}, {UNITS[measure]}"


def adjustment_sentences(text: str) -> list[str]:
    """The stored `adjustments` of one event, in words."""
    return [_adjustment_sentence(one) for one in from_texts([text])]


def _adjustment_sentence(one: Adjustment) -> str:
    if one.level:
        return (
            f"The dose was judged against {figure(one.level)} {one.unit}, {LEVELS[one.rule]}, "
            f"where 3σ is a factor of {one.three_sigma_factor:.2f}."
        )
    if one.rule == "usual_setting":
        setting = f"{SETTINGS[one.setting].label} {setting_text(one.setting, float(one.value or 0))}"
        return f"Exam after exam had {setting}, so that counted as usual."
    if one.rule == "fixed_current":
        current = "fixed" if one.value else "modulated"
        return f"This new protocol's exams showed a {current} tube current, so it borrowed from protocols with one."
    return f"It was judged as a scan of its protocol's usual region: {one.value or 'none recorded'}."
