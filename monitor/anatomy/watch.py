"""Goes through a course fraction by fraction, judging each on what was known by then."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from monitor.anatomy import novelty
from monitor.anatomy.change import ChangeSearch, Movement
from monitor.anatomy.course import Course
from monitor.anatomy.fields import length
from monitor.anatomy.model import field_gram
from monitor.anatomy.shift import find_shift
from monitor.config.anatomy import AnatomySettings
from monitor.stats.control_charts import CLIP, cusum

Cause = Literal["step", "trend", "shift", "limit", "erratic"]

# With z clipped, the CUSUM needs three unusual fractions close together.
ALLOWANCE, CUSUM_LIMIT = 1.0, 4.5


@dataclass(frozen=True)
class Sign:
    """A reason for a finding, as it stood at one fraction. Fractions are given by their index in the course."""

    cause: Cause
    onset: int
    movement: Movement


@dataclass(frozen=True)
class Look:
    """The watch's view of one fraction. NaN means that there was no model yet."""

    displacement_mm: float  # the 95th percentile, in the structure that moved most
    flags: tuple[str, ...]
    sign: Sign | None
    t2: float = np.nan
    t2_limit: float = np.nan
    error_mm: float = np.nan  # the root mean square length of what the modes cannot make
    error_limit_mm: float = np.nan

    @property
    def movement_mm(self) -> float:
        return self.sign.movement.size_mm if self.sign else np.nan


def watch(course: Course, settings: AnatomySettings) -> list[Look]:
    gram, search = field_gram(course.rows), ChangeSearch(course)
    looks: list[Look] = []
    surprises = np.zeros(len(course.numbers))
    for index, day in enumerate(course.vectors_mm):
        displacement_mm = _displacement_mm(course, day)
        flags = ["limit"] if displacement_mm >= settings.fixed_limit_mm(index) else []
        signs, scores = [], []
        if index >= settings.first_fractions:
            scored = novelty.score(gram, index)
            departure = day - course.vectors_mm[:index].mean(axis=0)
            unusual, surprises[index] = _unusual(course, scored, departure, settings)
            flags += unusual
            error_mm = np.sqrt(np.array([scored.unexplained.value, scored.unexplained.limit]) / len(day))
            scores = [scored.t2.value, scored.t2.limit, *error_mm.tolist()]
            if change := search.find(index + 1, settings.change_mm):
                signs.append(Sign("trend" if change.onset is None else "step", change.onset or 0, change.movement))
        if index >= 2 and (shift := find_shift(course, index + 1, settings)):
            signs.append(Sign("shift", 0, shift))
        if "limit" in flags and (sign := _past_limit(course, looks, displacement_mm, settings)):
            signs.append(sign)
        chart = cusum(surprises[: index + 1], allowance=ALLOWANCE)
        if surprises[index] > ALLOWANCE and chart.high[-1] > CUSUM_LIMIT:
            signs.append(Sign("erratic", chart.onset(index), Movement.of(course, departure)))
        flags += [sign.cause for sign in signs if sign.cause not in flags]
        looks.append(Look(displacement_mm, tuple(flags), signs[0] if signs else None, *scores))
    return looks


def _displacement_mm(course: Course, vectors_mm: np.ndarray) -> float:
    lengths_mm = length(vectors_mm)
    return max(float(np.percentile(lengths_mm[region], 95)) for region in course.regions.values())


def _unusual(
    course: Course, scored: novelty.Novelty, departure: np.ndarray, settings: AnatomySettings
) -> tuple[list[str], float]:
    """The flags, and one z for the CUSUM. A score counts only when its part of the motion is large enough."""
    known = np.tensordot(scored.known.astype(np.float32), course.vectors_mm[: len(scored.known)], 1)
    parts = {"studentized": (scored.t2, known), "residual": (scored.unexplained, departure - known)}
    large = {flag: score for flag, (score, part) in parts.items() if course.peak_mm(length(part)) >= settings.change_mm}
    p = min((score.p for score in large.values()), default=1.0)
    z = np.clip(special.ndtri((1 - p) ** len(parts)), 0, CLIP)
    return [flag for flag, score in large.items() if score.value > score.limit], float(z)


def _past_limit(course: Course, earlier: list[Look], displacement_mm: float, settings: AnatomySettings) -> Sign | None:
    """One gross fraction, or two in a row past the limit in the same way."""
    index = len(earlier)
    if displacement_mm >= settings.gross_mm:
        return Sign("limit", index, Movement.of(course, course.vectors_mm[index]))
    if earlier and "limit" in earlier[-1].flags:
        mean = course.vectors_mm[index - 1 : index + 1].mean(axis=0)
        if _displacement_mm(course, mean) >= settings.limit_mm:
            return Sign("limit", index - 1, Movement.of(course, mean))
    return None
