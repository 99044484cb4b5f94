"""Scores a course fraction by fraction, each on what was known by then."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from monitor.anatomy.change import ChangeSearch, Movement, Signal, find_shift
from monitor.anatomy.course import Course
from monitor.anatomy.model import field_gram
from monitor.anatomy.novelty import score_novelty
from monitor.anatomy.records import length
from monitor.config.methods import AnatomySettings
from monitor.stats.control_charts import RunningCusum

ALLOWANCE, CUSUM_LIMIT = 1.0, 4.5  # with z clipped, an alarm needs three unusual fractions close together


@dataclass
class FractionScore:
    """NaN means that there was no model yet."""

    displacement_mm: float  # the 95th percentile, in the structure that moved most
    flags: list[str] = field(default_factory=list)
    signal: Signal | None = None
    movement_mm: float = np.nan
    t2: float = np.nan
    t2_limit: float = np.nan
    error_mm: float = np.nan  # the root mean square length of what the modes cannot make
    error_limit_mm: float = np.nan

    def add(self, signal: Signal | None) -> None:
        """Each signal is flagged, and the first describes the fraction."""
        if signal and signal.cause not in self.flags:
            self.flags.append(signal.cause)
        if signal and not self.signal:
            self.signal = signal
            self.movement_mm = signal.movement.size_mm


def score_course(course: Course, settings: AnatomySettings) -> list[FractionScore]:
    gram = field_gram(course.rows)
    search = ChangeSearch(course)
    cusum = RunningCusum()
    scores: list[FractionScore] = []
    for index, day in enumerate(course.vectors_mm):
        score = FractionScore(_displacement_mm(course, day))
        scores.append(score)
        if score.displacement_mm >= settings.fixed_limit_mm(index):
            score.flags.append("limit")
        z = 0.0
        if index >= settings.first_fractions:
            departure = day - course.vectors_mm[:index].mean(axis=0)
            z = _add_novelty(score, course, gram, index, departure, settings.change_mm)
            score.add(search.find(index + 1, settings.change_mm))
        if index >= 2:
            score.add(find_shift(course, index + 1, settings))
        if "limit" in score.flags:
            score.add(_past_limit(course, scores, settings))
        if cusum.add(z, ALLOWANCE, index) > CUSUM_LIMIT and z > ALLOWANCE:
            score.add(Signal("erratic", cusum.since, Movement.of(course, departure)))
    return scores


def _displacement_mm(course: Course, vectors_mm: np.ndarray) -> float:
    lengths_mm = length(vectors_mm)
    return max(float(np.percentile(lengths_mm[region], 95)) for region in course.regions.values())


def _add_novelty(
    score: FractionScore, course: Course, gram: np.ndarray, index: int, departure: np.ndarray, change_mm: float
) -> float:
    """Returns one z for the CUSUM. A test counts only when its part of the motion is large enough."""
    t2, unexplained, weights = score_novelty(gram, index)
    score.t2, score.t2_limit = t2.value, t2.limit
    score.error_mm = (unexplained.value / len(departure)) ** 0.5
    score.error_limit_mm = (unexplained.limit / len(departure)) ** 0.5
    known = np.tensordot(weights.astype(np.float32), course.vectors_mm[:index], 1)
    parts = {"studentized": (t2, known), "residual": (unexplained, departure - known)}
    large = {flag: test for flag, (test, part) in parts.items() if course.peak_mm(length(part)) >= change_mm}
    score.flags += [flag for flag, test in large.items() if test.value > test.limit]
    p = min((test.p for test in large.values()), default=1.0)
    return max(0.0, float(special.ndtri((1 - p) ** len(parts))))


def _past_limit(course: Course, scores: list[FractionScore], settings: AnatomySettings) -> Signal | None:
    """One gross fraction, or two in a row past the limit in the same way."""
    index = len(scores) - 1
    if scores[index].displacement_mm >= settings.gross_mm:
        return Signal("limit", index, Movement.of(course, course.vectors_mm[index]))
    if index > 0 and "limit" in scores[index - 1].flags:
        mean = course.vectors_mm[index - 1 : index + 1].mean(axis=0)
        if _displacement_mm(course, mean) >= settings.limit_mm:
            return Signal("limit", index - 1, Movement.of(course, mean))
    return None
