"""Figures and dates as findings write them. No exact time or measurement of a patient is ever put in words."""

from datetime import datetime

import numpy as np

from monitor.ct.model.usual_settings import OFF, SETTINGS

UNITS = {"CTDIvol": "mGy", "DLP": "mGy·cm"}


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def compared(ratio: float) -> str:
    """Followed by what it is compared with: "24% above", "2.4 times" or "30% below"."""
    if ratio >= 1.95:
        return f"{ratio:.1f} times"
    return f"{abs(ratio - 1):.0%} {'above' if ratio >= 1 else 'below'}"


def day_of(time: datetime) -> str:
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
