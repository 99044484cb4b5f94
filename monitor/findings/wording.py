"""Phrases that findings and reports share."""

import math
from datetime import date

from monitor.findings.figures import Cell


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figure(value: Cell) -> str:
    """Whole numbers in full, and others to three significant figures."""
    if isinstance(value, str):
        return value
    if value is None or not math.isfinite(value):
        return "–"
    if isinstance(value, int) or abs(value) >= 999.5:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def day(when: date | None) -> str:
    return f"{when.day} {when:%b %Y}" if when else "never"
