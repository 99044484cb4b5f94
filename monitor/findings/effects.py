"""What an action achieved: its stream's doses after it against those before, at equal patient size or anatomy."""

import math
from dataclasses import dataclass

from monitor.findings.wording import percent_change
from monitor.stats.contrast import LEAST_PER_SIDE, Contrast

ROUNDING = 0.005  # of recorded doses: a fixed-current protocol's interval has no width


@dataclass(frozen=True)
class Effect:
    """After over before, with its 95% interval; None while it cannot be measured."""

    sentence: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    is_clear: bool = False


NO_STREAM = Effect("Not measured: the finding concerns no stream's dose.")


def too_few(nouns: str) -> Effect:
    return Effect(f"Not measured yet: it takes {LEAST_PER_SIDE} {nouns} on each side of the action's date.")


def measured(contrast: Contrast | None, quantity: str, adjusted: str, nouns: str) -> Effect:
    if contrast is None:
        return too_few(nouns)
    ratio, low, high = (math.exp(value) for value in (contrast.estimate, contrast.low, contrast.high))
    is_clear = high < 1 - ROUNDING or low > 1 + ROUNDING
    direction = "fell" if ratio < 1 else "rose"
    sentence = (
        f"{quantity} {direction if is_clear else 'shows no clear change'}: {percent_change(ratio)} {adjusted} "
        f"(95% interval {percent_change(low)} to {percent_change(high)}; "
        f"{contrast.first:,} {nouns} before, {contrast.second:,} after)."
    )
    return Effect(sentence, ratio, low, high, is_clear)
