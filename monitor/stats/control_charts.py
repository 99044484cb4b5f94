"""Control charts of standardised values, and their change points."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from monitor.stats.groups import Members

ALLOWANCE = 0.5  # the CUSUM's k: half the shift, in σ, that it finds soonest
DECISION_LIMIT = 10.0  # its h: higher gives fewer false alarms, and later true ones
CLIP = 3.0  # so that a few gross outliers cannot trip a chart
EWMA_WEIGHT = 0.2  # of the newest point; the textbook choice


@dataclass
class RunningCusum:
    """Page's two-sided CUSUM of clipped values, a point at a time. Both sums are positive."""

    high: float = 0.0
    low: float = 0.0
    high_since: int = 0  # the time of the first point of each run
    low_since: int = 0

    def add(self, z: float, allowance: float, time: int) -> float:
        """Returns the greater sum. Every exam passes here, and comparisons are quicker than min and max."""
        if abs(z) > CLIP:
            z = CLIP if z > 0 else -CLIP
        if self.high == 0 or time < self.high_since:
            self.high_since = time
        if self.low == 0 or time < self.low_since:
            self.low_since = time
        high = self.high + z - allowance
        low = self.low - z - allowance
        self.high = high if high > 0 else 0.0
        self.low = low if low > 0 else 0.0
        return self.high if high > low else self.low

    @property
    def direction(self) -> int:
        return 1 if self.high >= self.low else -1

    @property
    def since(self) -> int:
        return self.high_since if self.high >= self.low else self.low_since


@dataclass(frozen=True)
class Cusum:
    """A running CUSUM's state after each point of a series."""

    high: np.ndarray
    low: np.ndarray
    since: np.ndarray

    def first_alarm(self) -> int | None:
        beyond = np.flatnonzero(np.maximum(self.high, self.low) > DECISION_LIMIT)
        return int(beyond[0]) if len(beyond) else None

    def onset(self, alarm: int) -> int:
        """The first point of the run that led to an alarm."""
        return int(self.since[alarm])


def cusum(z: np.ndarray, allowance: float = ALLOWANCE) -> Cusum:
    running = RunningCusum()
    states = []
    for index, value in enumerate(z.tolist()):
        running.add(value, allowance, index)
        states.append((running.high, running.low, running.since))
    return Cusum(*np.reshape(states, (-1, 3)).T)


def widened_allowance(baseline_points: float) -> float:
    """A baseline's error adds to every later point, so the allowance grows by at least its standard error."""
    return ALLOWANCE + max(baseline_points**-0.5, 7 / baseline_points)


def ewma(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The exponentially weighted mean, started at zero, and its 3σ limit at each point."""
    means = pd.Series(np.append(0.0, z)).ewm(alpha=EWMA_WEIGHT, adjust=False).mean().to_numpy()[1:]
    settled = 1 - (1 - EWMA_WEIGHT) ** (2 * np.arange(1, len(z) + 1))
    return means, 3 * np.sqrt(EWMA_WEIGHT / (2 - EWMA_WEIGHT) * settled)


def individuals_limit(baseline_points: float) -> float:
    """The 3σ limit for one new standardised value, allowing for the error in the baseline's mean."""
    return 3 * float(np.sqrt(1 + 1 / baseline_points))


def clipped_mean(values: np.ndarray, sd: np.ndarray) -> float:
    """A mean weighted by precision, in which no value counts as further than the clip from the median."""
    centre = np.median(values)
    return float(centre + np.average(np.clip(values - centre, -CLIP * sd, CLIP * sd), weights=sd**-2))


def best_splits(z: np.ndarray, members: Members, least: int) -> tuple[np.ndarray, np.ndarray]:
    """For each group: the row that most likely starts a new level, and that step's size in standard errors.

    Both sides hold at least `least` rows. A group too short to split has a step of 0.
    """
    rows, steps = np.zeros(len(members.counts), np.intp), np.zeros(len(members.counts))
    for group in np.flatnonzero(members.counts >= 2 * least).tolist():
        own = members[group]
        before = np.arange(least, len(own) - least + 1)
        surplus = np.cumsum(z[own] - z[own].mean())[before - 1]
        strength = np.abs(surplus) / np.sqrt(before * (len(own) - before) / len(own))
        rows[group] = own[before[strength.argmax()]]
        steps[group] = strength.max()
    return rows, steps


def likeliest_onset(z: np.ndarray) -> int:
    """Where a series that ends above zero most likely left it."""
    tails = np.cumsum(z[::-1]) / np.sqrt(np.arange(1, len(z) + 1))
    return len(z) - 1 - int(tails.argmax())
