"""The events of a drift's streams, and where each stands against its baseline."""

from functools import cached_property

import numpy as np

from monitor.ct.control.baselines import Drift, Points
from monitor.ct.model.regression import OWN_EVENTS
from monitor.ct.streams import Scans
from monitor.stats.control_charts import clipped_mean
from monitor.stats.groups import group_median, group_sum


class DriftExams:
    def __init__(self, state: Drift, window: Scans, points: Points) -> None:
        self.state = state
        covered = (
            window.in_streams("key", state.stream) if state.stream else window.in_streams("scanner_key", state.scanner)
        )
        self.rows = np.flatnonzero(covered)
        self.scans = window.take(self.rows)
        baseline = window.streams["key"].map({key: level.mean for key, level in state.baselines.items()})
        # In log dose; NaN in a stream that has no baseline.
        self.change = points.value[self.rows] - baseline.to_numpy(float)[self.scans.stream]
        self.sd = points.sd[self.rows]
        self.charted = points.charted[self.rows]
        self.during = (self.scans.seconds >= state.onset_s) & (self.scans.seconds < (state.ended_s or np.inf))

    @property
    def cases(self) -> list[int]:
        """Those that led to the alarm, and this run's."""
        scans = self.scans
        return scans.case[self.during & (scans.mask("new") | (scans.seconds <= self.state.detected_s))].tolist()

    @cached_property
    def measured(self) -> np.ndarray:
        """The exams that show the level now, or the level reached by a drift that has ended."""
        usable = self.charted & self.during & np.isfinite(self.change)
        latest = usable & (self.scans.seconds >= self.state.changed_s)
        return latest if latest.any() else usable

    @cached_property
    def shift(self) -> float:
        measured = self.measured
        return clipped_mean(self.change[measured], self.sd[measured]) if measured.any() else self.state.shift

    @cached_property
    def excess(self) -> np.ndarray:
        """Each event's log dose over the level that its stream has reached."""
        stream, streams = self.scans.stream[self.measured], len(self.scans.streams)
        reached = group_median(stream, self.change[self.measured], streams)
        reached[group_sum(stream, None, streams) < OWN_EVENTS] = self.shift
        return self.change - np.where(self.during, reached[self.scans.stream], 0)
