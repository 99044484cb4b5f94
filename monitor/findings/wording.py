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


def percent_change(ratio: float) -> str:
    change = 100 * (ratio - 1)
    rounded = round(change, 0 if abs(change) >= 3 else 1)
    return f"{rounded:+g}%".replace("-", "−") if rounded else "0%"


def printable(text: str, keep: str = "") -> str:
    """Without the control characters that a terminal would obey."""
    return "".join(letter if letter.isprintable() or letter in keep else " " for letter in text)


def plain(name: str) -> str:
    """Names that differ only in case or spacing are one name."""
    return " ".join(name.casefold().split())
