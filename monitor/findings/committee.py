"""For the committee: what it might discuss, and what an action achieved."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from monitor.findings.wording import percent_change
from monitor.stats.contrast import LEAST_PER_SIDE, Contrast

PLACES = 5
# Harm done comes first, then what goes on affecting patients, then how well the reviewing itself is going.
WEIGHTS = {
    "no records": 110,
    "incident": 100,
    "urgent": 95,
    "drift": 75,
    "overdue": 72,
    "no effect": 68,
    "peer": 62,
    "benchmark": 60,
    "cause": 58,
    "coverage": 56,
    "plans": 54,
    "effect": 52,
    "scanners": 45,
    "backlog": 40,
}
REPEAT_PENALTY = 14
Tone = Literal["urgent", "", "good"]
ROUNDING = 0.005  # of recorded doses: a fixed-current protocol's interval has no width


@dataclass(frozen=True)
class Topic:
    kind: str  # a key of WEIGHTS
    headline: str
    detail: str
    section: str  # the title of the section that has its figures
    size: float = 0.0  # from −1 to 1, among topics of its kind
    subject: tuple[str, str] | None = None  # scanner and protocol: each gets one place at most
    findings: tuple[int, ...] = ()

    @property
    def tone(self) -> Tone:
        return "urgent" if WEIGHTS[self.kind] > 90 else "good" if self.kind == "effect" else ""


def agenda(candidates: Iterable[Topic]) -> list[Topic]:
    """The weightiest, with each further topic of one kind counting for less. It is never padded."""
    waiting, chosen, taken = list(candidates), list[Topic](), Counter[str]()
    while waiting and len(chosen) < PLACES:
        best = max(
            waiting, key=lambda t: WEIGHTS[t.kind] + 15 * max(min(t.size, 1), -1) - REPEAT_PENALTY * taken[t.kind]
        )
        chosen.append(best)
        taken[best.kind] += 1
        waiting = [t for t in waiting if t is not best and not (t.subject and t.subject == best.subject)]
    return chosen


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
