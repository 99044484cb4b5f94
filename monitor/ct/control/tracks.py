"""One stream's control chart during a run: learning its level, pinning it, and starting again after a change."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from monitor.ct.control.baselines import PIN_AT_EXAMS, Drift, Level, StreamChart
from monitor.ct.model.fit import LEAST_SHIFT
from monitor.stats.control_charts import CLIP, RunningCusum, clipped_mean, likeliest_onset, widened_allowance

LEAST_BASELINE_EXAMS = 10
_DOUBT = 2.5  # while a sum is above this, exams are kept out of a level that is still being learnt
_MOST_HELD_BACK = 60  # so that a lasting doubt cannot stop the learning
_MOST_RELEARNT = 1000  # more would cost time, and hardly move the level
_EDIT_Z = 2.0  # the evidence in each exam whose reference mAs departs from a long-standing one


@dataclass(frozen=True)
class ScannerExams:
    """A scanner's exams: those of earlier runs, and then the news. A position is a place in this order."""

    value: np.ndarray
    sd: np.ndarray
    seconds: np.ndarray
    reference_mas: np.ndarray  # 0 when it is not recorded


@dataclass
class Track:
    key: str
    chart: StreamChart
    exams: ScannerExams
    positions: np.ndarray
    model: tuple[dict[str, float], list[float]]  # the effects and σ in force, to be frozen with the level
    drift: Drift | None
    level: Level = field(default_factory=Level)
    held: list[tuple[float, float, float]] = field(default_factory=list)

    def resume(self, start: int) -> None:
        if self.chart.pinned:
            self.level = self.chart.pinned
        else:
            self._relearn(self.positions[self.positions < start], self.chart.held_back)

    def add(self, z: float, value: float, sd: float, reference_mas: float, time: int) -> float:
        """Returns the greater of the chart's sums."""
        level, total = self.level, 0.0
        if level.exams >= LEAST_BASELINE_EXAMS:
            if reference_mas != level.reference_mas:
                z = self._with_setting(z, reference_mas)
            total = self.chart.cusum.add(z, widened_allowance(level.exams), time)
        if self.chart.pinned is None:
            self.held.append((value, sd, reference_mas))
            self._learn(0 if total < _DOUBT else _MOST_HELD_BACK)
        return total

    def change(self, position: int) -> tuple[int, float]:
        """The onset and the size of the shift behind an alarm."""
        exams, cusum = self.exams, self.chart.cusum
        run = self.positions[(self.positions <= position) & (exams.seconds[self.positions] >= cusum.since)]
        plain = (exams.value[run] - self.level.mean) / exams.sd[run]
        z = np.clip([*map(self._with_setting, plain, exams.reference_mas[run])], -CLIP, CLIP)
        run = run[likeliest_onset(cusum.direction * z) :]
        return int(exams.seconds[run].min()), clipped_mean(exams.value[run], exams.sd[run]) - self.level.mean

    def restart(self, onset_s: int, position: int) -> Level:
        """Learn a new level from the onset on. Returns the old one."""
        chart = self.chart
        so_far = self.positions[self.positions <= position]
        self._freeze()
        if chart.pinned is None:
            self._relearn(so_far[self.exams.seconds[so_far] < onset_s], 0)
        old = self.level
        chart.since_s, chart.pinned, chart.cusum = onset_s, None, RunningCusum()
        self._relearn(so_far, 0)
        return old

    def restore(self, baseline: Level) -> None:
        """A drift has ended, so the pinned level holds again, whichever settings now give it."""
        if baseline.exams >= PIN_AT_EXAMS:
            self.level = replace(baseline, first=[], reference_mas=self.level.reference_mas, steady=self.level.steady)
            self.chart.pinned = self.level
            self.held, self.chart.held_back = [], 0

    def _with_setting(self, z: float, reference_mas: float) -> float:
        edit = self.level.edit(reference_mas)
        return z / 2 + math.copysign(_EDIT_Z, edit) if abs(edit) >= LEAST_SHIFT else z

    def _relearn(self, positions: np.ndarray, held_back: int) -> None:
        exams = self.exams
        positions = positions[exams.seconds[positions] >= self.chart.since_s][-_MOST_RELEARNT:]
        columns = (column[positions].tolist() for column in (exams.value, exams.sd, exams.reference_mas))
        self.level = Level()
        self.held = list(zip(*columns, strict=True))
        self._learn(held_back)

    def _learn(self, held_back: int) -> None:
        ready = max(len(self.held) - held_back, 0)
        for exam in self.held[:ready]:
            self.level.add(*exam)
        del self.held[:ready]
        if self.level.exams >= PIN_AT_EXAMS:
            self._freeze()
            self.chart.pinned, self.held = self.level, []
        self.chart.held_back = len(self.held)

    def _freeze(self) -> None:
        if self.chart.effects is None:
            self.chart.effects, self.chart.sd = self.model
