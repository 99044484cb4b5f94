"""Control charts of standardised values, and where such a series changed its level."""

from dataclasses import dataclass

import numpy as np

from monitor.stats.groups import Members

ALLOWANCE = 0.5
DECISION_LIMIT = 10.0
CLIP = 3.0  # so that a few gross outliers cannot trip a chart


@dataclass(frozen=True)
class Cusum:
    """The upper and lower sums after each point. Both are positive; the last of each starts the next batch."""

    high: np.ndarray
    low: np.ndarray

    def first_alarm(self, limit: float = DECISION_LIMIT) -> int | None:
        beyond = np.flatnonzero(np.maximum(self.high, self.low) > limit)
        return int(beyond[0]) if len(beyond) else None

    def onset(self, alarm: int) -> int:
        """The first point of the run that led to an alarm."""
        sums = self.high if self.high[alarm] >= self.low[alarm] else self.low
        at_rest = np.flatnonzero(sums[:alarm] <= 0)
        return int(at_rest[-1]) + 1 if len(at_rest) else 0


def cusum(z: np.ndarray, allowance: float = ALLOWANCE, high: float = 0.0, low: float = 0.0) -> Cusum:
    """Page's two-sided CUSUM of clipped values, continuing from the sums `high` and `low`."""

    def held_at_zero(steps: np.ndarray, start: float) -> np.ndarray:
        walk = start + np.cumsum(steps)
        return walk - np.minimum(np.minimum.accumulate(walk), 0)

    clipped = np.clip(z, -CLIP, CLIP)
    return Cusum(held_at_zero(clipped - allowance, high), held_at_zero(-clipped - allowance, low))


def widened_allowance(baseline_points: float) -> float:
    """A baseline's error adds to every later point, so the allowance grows by at least its standard error."""
    return ALLOWANCE + max(baseline_points**-0.5, 7 / baseline_points)


def ewma(z: np.ndarray, weight: float = 0.2) -> tuple[np.ndarray, np.ndarray]:
    """The exponentially weighted mean, started at zero, and its 3σ limit at each point."""
    means, mean = np.empty(len(z)), 0.0
    for index, value in enumerate(z):
        means[index] = mean = weight * value + (1 - weight) * mean
    settled = 1 - (1 - weight) ** (2 * np.arange(1, len(z) + 1))
    return means, 3 * np.sqrt(weight / (2 - weight) * settled)


def individuals_limit(baseline_points: float) -> float:
    """The 3σ limit for one new standardised value, allowing for the error in the baseline's mean."""
    return 3 * float(np.sqrt(1 + 1 / baseline_points))


@dataclass
class RunningCusum:
    """The same chart, a point at a time, for when an alarm changes what the next point is compared with."""

    high: float = 0.0
    low: float = 0.0
    high_since: int = 0  # the time of the first point of each run
    low_since: int = 0

    def add(self, z: float, allowance: float, time: int) -> float:
        """Returns the greater sum."""
        z = CLIP if z > CLIP else -CLIP if z < -CLIP else z
        if self.high == 0 or time < self.high_since:
            self.high_since = time
        if self.low == 0 or time < self.low_since:
            self.low_since = time
        high, low = self.high + z - allowance, self.low - z - allowance
        self.high, self.low = high if high > 0 else 0.0, low if low > 0 else 0.0
        return self.high if high > low else self.low

    @property
    def direction(self) -> int:
        return 1 if self.high >= self.low else -1

    @property
    def since(self) -> int:
        return self.high_since if self.high >= self.low else self.low_since


def clipped_mean(values: np.ndarray, sd: np.ndarray) -> float:
    """A mean weighted by precision, in which no value counts as further than the clip from the median."""
    centre = np.median(values)
    return float(centre + np.average(np.clip(values - centre, -CLIP * sd, CLIP * sd), weights=sd**-2))


def best_splits(z: np.ndarray, members: Members, least: int) -> tuple[np.ndarray, np.ndarray]:
    """For each group: the row that most likely starts a new level, and that step's size in standard errors.

    Both sides hold at least `least` rows. A group too short to split has a step of 0.
    """
    counts, starts = members.counts, members.starts
    sums = np.concatenate([[0], np.cumsum(z[members.order])])
    total, size = np.repeat(np.diff(sums[starts]), counts), np.repeat(counts, counts)
    before = np.arange(len(z)) - np.repeat(starts[:-1], counts)
    surplus = sums[:-1] - np.repeat(sums[starts[:-1]], counts) - total * before / size
    strength = np.abs(surplus) / np.sqrt(np.maximum(before * (size - before) / size, 0.5))
    strength[(before < least) | (size - before < least)] = 0
    rows, steps = np.zeros(len(counts), np.intp), np.zeros(len(counts))
    for group in np.flatnonzero(counts >= 2 * least):
        best = starts[group] + strength[starts[group] : starts[group + 1]].argmax()
        rows[group], steps[group] = members.order[best], strength[best]
    return rows, steps


def likeliest_onset(z: np.ndarray) -> int:
    """Where a series that ends above zero most likely left it."""
    tails = np.cumsum(z[::-1]) / np.sqrt(np.arange(1, len(z) + 1))
    return len(z) - 1 - int(tails.argmax())
