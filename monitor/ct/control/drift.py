"""CUSUM charts for each stream and each scanner, run so that one cause raises one drift.

Exams are taken one at a time and all that is carried over is in `CtCharts`, so the alarms are the same whether
they come in one batch or night by night.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from monitor.ct.control.baselines import LEAST_BASELINE_EXAMS, CtCharts, Drift, Level, Points, StreamChart, Track
from monitor.ct.model.fit import LEAST_SHIFT
from monitor.ct.model.regression import OWN_EVENTS
from monitor.ct.streams import DAY_S, LONG_AGO_S, Scans
from monitor.stats.control_charts import CLIP, DECISION_LIMIT, RunningCusum, clipped_mean, likeliest_onset
from monitor.stats.groups import Members, group_median, group_sum

_SCANNER_ALLOWANCE, _SCANNER_LIMIT = 0.3, 16.0  # many streams together show a smaller shift than one can
_LEAST_FOR_SCANNER = 3  # exams of a stream: the fewest whose median passes over one outlier
_RECENT_EXAMS, _RECENT_PER_STREAM = 20_000, 100  # these bound the work of one alarm
_SAME_CAUSE_S = 30 * DAY_S  # time for one change to show in a scanner's quieter protocols
_BROAD_Z = 4.0  # above 3, since the onset was chosen to make the shift look large
_REMEASURE_EXAMS = 50  # more often would cost time, and see little more


@dataclass
class DriftNews:
    drifts: list[Drift] = field(default_factory=list)  # those that began, ended or had new exams in this run
    folded: list[str] = field(default_factory=list)  # causes that turned out to be part of a whole scanner's

    @property
    def ended(self) -> list[Drift]:
        return [drift for drift in self.drifts if drift.ended_s]

    def recovered(self, news_s: np.ndarray) -> set[str]:
        """A drift that began and ended within this run's exams is left out: nobody has seen it yet."""
        return {*self.folded, *(drift.cause for drift in self.ended if drift.detected_s not in news_s)}


def run_charts(scans: Scans, points: Points, charts: CtCharts) -> DriftNews:
    """Updates `charts` in place."""
    news = DriftNews()
    for scanner in np.unique(scans.scanner[points.charted & points.news]):
        rows = np.flatnonzero(points.charted & (scans.scanner == scanner))
        rows = rows[np.argsort(points.news[rows], kind="stable")]
        _ScannerRun(scans, points.take(rows), charts, rows, news).run()
    return news


class _ScannerRun:
    """The charts of one scanner. `local` numbers its streams from 0, and its news begin at position `start`."""

    def __init__(self, scans: Scans, exams: Points, charts: CtCharts, rows: np.ndarray, news: DriftNews) -> None:
        self.scans, self.exams, self.charts, self.rows, self.news = scans, exams, charts, rows, news
        self.local, self.indices = pd.factorize(scans.stream[rows])
        own = scans.streams.iloc[self.indices]
        self.keys, self.protocol_keys = own["key"].tolist(), own["protocol_key"].tolist()
        self.protocol = pd.factorize(own["protocol_name"])[0]
        self.members = Members(self.local, len(own))
        self.start = int((~exams.news).sum())
        self.key = own["scanner_key"].iloc[0]
        self.cusum = charts.scanners.setdefault(self.key, RunningCusum())
        self.tracks: dict[int, Track] = {}
        self.drift = self._open_drift("")

    def run(self) -> None:
        exams = self.exams
        opens_exam = ~pd.Index(self.scans.exam[self.rows]).duplicated()
        columns = (self.local, exams.value, exams.sd, exams.reference_mas, exams.seconds, opens_exam)
        news = zip(*(column[self.start :].tolist() for column in columns), strict=True)
        for position, (local, value, sd, reference_mas, time, first) in enumerate(news, self.start):
            track = self.tracks.get(local) or self._resume(local)
            level = track.level
            z = shared = 0.0
            if level.exams >= _LEAST_FOR_SCANNER:
                z = (value - level.mean) / math.sqrt(sd * sd + 1 / level.weight)
                shared = self.cusum.add(z, _SCANNER_ALLOWANCE, time) if first else 0.0
            if track.add(z, value, sd, reference_mas, time) > DECISION_LIMIT:
                self._stream_alarm(track, position)
            elif shared > _SCANNER_LIMIT and not self._scanner_moved(self.cusum.since, position, self.cusum.direction):
                self.cusum.high, self.cusum.low = self.cusum.high / 2, self.cusum.low / 2
            if track.drift:
                self._check_stream(track, track.drift)
            if self.drift:
                self._check_scanner(self.drift, position)
        self.news.drifts += [drift for drift in (self.drift, *(one.drift for one in self.tracks.values())) if drift]

    def _open_drift(self, stream_key: str) -> Drift | None:
        return next((one for one in self.charts.drifts if (one.scanner, one.stream) == (self.key, stream_key)), None)

    def _resume(self, local: int) -> Track:
        key, positions, index = self.keys[local], self.members[local], self.indices[local]
        if key not in self.charts.streams:
            # History before a lasting step is no baseline for what comes after it.
            last_step_s = int(self.exams.curves.last_step_s[index])
            settled = (self.exams.seconds[positions[positions < self.start]] >= last_step_s).sum() >= _LEAST_FOR_SCANNER
            self.charts.streams[key] = StreamChart(last_step_s if settled else LONG_AGO_S)
        model = self.exams.curves.frozen(index, self.protocol_keys[local]), self.exams.curves.sd[index].tolist()
        self.tracks[local] = Track(key, self.charts.streams[key], self.exams, positions, model, self._open_drift(key))
        return self.tracks[local]

    def _all_tracks(self, position: int) -> list[Track]:
        return [self.tracks.get(one) or self._resume(one) for one in np.unique(self.local[: position + 1]).tolist()]

    def _stream_alarm(self, track: Track, position: int) -> None:
        level, direction = track.level, track.chart.cusum.direction
        onset_s, shift = track.change(position)
        if direction * shift < LEAST_SHIFT:
            track.chart.cusum = RunningCusum()
        elif not self._scanner_moved(onset_s, position, direction):
            old = track.restart(onset_s, position)
            old = old if old.exams else level
            if track.drift:
                track.drift.changed_s = onset_s
            elif not self._joins_scanner(track, old, onset_s):
                track.drift = self._open(track.key, onset_s, position, shift, {track.key: old})

    def _joins_scanner(self, track: Track, old: Level, onset_s: int) -> bool:
        """A change to a whole scanner may reach its protocols one by one."""
        if self.drift is None or track.key not in self.drift.baselines:
            return False
        target = self.drift.baselines[track.key].mean + self.drift.shift
        arrives = abs(track.level.mean - target) < abs(old.mean - target)
        alike = (track.level.mean - old.mean) * self.drift.shift > 0
        return arrives or (alike and onset_s < self.drift.detected_s + _SAME_CAUSE_S)

    def _scanner_moved(self, since_s: int, position: int, direction: int) -> bool:
        """If the shift is too broad to be a few protocols', raise it for the whole scanner."""
        if self.cusum.direction == direction and max(self.cusum.high, self.cusum.low) > _SCANNER_LIMIT / 2:
            since_s = min(since_s, self.cusum.since)
        after, change, sd = self._changes(since_s, position)
        if not len(after):
            return False
        first = likeliest_onset(direction * np.clip(change / sd, -CLIP, CLIP))
        after, change, sd = after[first:], change[first:], sd[first:]
        protocols = len(np.unique(self.protocol[self.local[: position + 1]]))
        if not _is_broad(self.protocol[self.local[after]], direction * change, sd, protocols):
            return False
        self._move_scanner(int(self.exams.seconds[after].min()), position, clipped_mean(change, sd))
        return True

    def _recent(self, position: int) -> np.ndarray:
        """The latest exams since the whole scanner last moved."""
        recent = np.arange(max(position + 1 - _RECENT_EXAMS, 0), position + 1)
        return recent[self.exams.seconds[recent] >= self.drift.changed_s] if self.drift else recent

    def _changes(self, since_s: int, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The exams since a time, each against its stream's latest exams before that time."""
        exams, streams = self.exams, len(self.keys)
        recent = self._recent(position)
        # A stream's own earlier drift is no evidence about its scanner.
        older = {drift.stream: drift.changed_s for drift in self.charts.drifts if drift.detected_s < since_s}
        changed_s = np.array([older.get(key, LONG_AGO_S) for key in self.keys])
        recent = recent[exams.seconds[recent] >= changed_s[self.local[recent]]]
        before, after = recent[exams.seconds[recent] < since_s][::-1], recent[exams.seconds[recent] >= since_s]
        before = before[Members(self.local[before], streams).ranks() < _RECENT_PER_STREAM]
        level = group_median(self.local[before], exams.value[before], streams)
        counts = group_sum(self.local[before], None, streams)
        after = after[counts[self.local[after]] >= _LEAST_FOR_SCANNER]
        stream = self.local[after]
        # Exams of one stream share the error of its level, so each is worth less the more there are.
        doubt = np.sqrt(1 + 1.5 * group_sum(stream, None, streams)[stream] / counts[stream])
        return after, exams.value[after] - level[stream], exams.sd[after] * doubt

    def _move_scanner(self, onset_s: int, position: int, shift: float) -> None:
        baselines = {}
        for track in self._all_tracks(position):
            own = track.drift
            if own and own.shift * shift > 0 and own.detected_s >= onset_s > own.onset_s - _SAME_CAUSE_S:
                baselines[track.key] = own.baselines[track.key]
                track.drift = None
                self.charts.drifts.remove(own)
                self.news.folded.append(own.cause)
            elif (old := track.restart(onset_s, position)).exams:
                baselines[track.key] = old
                if own:
                    baseline = own.baselines[track.key]
                    own.baselines[track.key] = replace(baseline, mean=baseline.mean + shift)
                    own.changed_s = onset_s
        self.cusum = self.charts.scanners[self.key] = RunningCusum()
        if self.drift is None:
            self.drift = self._open("", onset_s, position, shift, baselines)
        else:
            self.drift.changed_s = onset_s
            self.drift.shift += shift

    def _check_stream(self, track: Track, drift: Drift) -> None:
        """End a drift whose level is back near its baseline."""
        baseline = drift.baselines[track.key]
        near = min(LEAST_SHIFT, abs(drift.shift) / 3)
        if track.chart.pinned and not baseline.edit(track.level.reference_mas):
            near = max(near, 0.75 * LEAST_SHIFT)  # a level known this well, and this close, would have raised nothing
        if track.level.exams >= LEAST_BASELINE_EXAMS and abs(track.level.mean - baseline.mean) < near:
            track.restore(baseline)
            track.drift = None
            self._end(drift)

    def _check_scanner(self, drift: Drift, position: int) -> None:
        drift.exams += 1
        if drift.exams % _REMEASURE_EXAMS:
            return
        apart = {one.stream for one in self.charts.drifts}
        levels = {key: level.mean for key, level in drift.baselines.items() if key not in apart}
        recent = self._recent(position)[-10 * _REMEASURE_EXAMS :]
        change = self.exams.value[recent] - np.array([levels.get(key, np.nan) for key in self.keys])[self.local[recent]]
        sd = self.exams.sd[recent][np.isfinite(change)]
        if len(sd) < LEAST_BASELINE_EXAMS:
            return
        drift.shift = clipped_mean(change[np.isfinite(change)], sd)
        if abs(drift.shift) + (sd**-2).sum() ** -0.5 < 0.7 * LEAST_SHIFT:
            for track in self._all_tracks(position):
                if track.key in levels:
                    track.restore(drift.baselines[track.key])
            self.drift = None
            self._end(drift)

    def _open(self, key: str, onset_s: int, position: int, shift: float, baselines: dict[str, Level]) -> Drift:
        cause = f"ct:drift:{key or self.key}:{self.scans.case[self.rows[position]]}"
        # One edit reaches a protocol's children and its other phantoms too, each in its own time.
        siblings = {self.keys[one] for one in np.flatnonzero(self.protocol == self.protocol[self.local[position]])}
        shared = (one.cause for one in self.charts.drifts if key and one.stream in siblings and one.shift * shift > 0)
        cause = next(shared, cause)
        detected_s = int(self.exams.seconds[position])
        for stream, level in baselines.items():
            self.charts.streams[stream].approved = level.mean
        self.charts.drifts.append(Drift(cause, self.key, key, onset_s, detected_s, onset_s, shift, baselines))
        return self.charts.drifts[-1]

    def _end(self, drift: Drift) -> None:
        drift.ended_s = max(drift.changed_s, drift.detected_s + 1)
        self.charts.drifts.remove(drift)
        self.news.drifts.append(drift)


def _is_broad(protocol: np.ndarray, change: np.ndarray, sd: np.ndarray, protocols: int) -> bool:
    """Whether a rise is still clear without the protocols that show it most."""
    weight = np.bincount(protocol, sd**-2)
    total = np.bincount(protocol, np.clip(change, -CLIP * sd, CLIP * sd) / sd**2)
    seen = np.flatnonzero(weight)
    seen = seen[np.argsort(-total[seen] / np.sqrt(weight[seen]))]
    set_aside = min(1 + protocols // 5, 3)
    rest = seen[set_aside:]
    if len(rest) < (1 if protocols == 2 else 2):
        return False
    shift = total[rest].sum() / weight[rest].sum()
    overall = total.sum() / weight.sum()
    return bool(shift * math.sqrt(weight[rest].sum()) > _BROAD_Z and shift > max(0.8 * LEAST_SHIFT, overall / 2))


class DriftExams:
    """The events of a drift's streams, and where each stands against its baseline."""

    def __init__(self, state: Drift, window: Scans, points: Points) -> None:
        self.state = state
        column, key = ("key", state.stream) if state.stream else ("scanner_key", state.scanner)
        self.rows = np.flatnonzero(window.in_streams(column, key))
        self.scans = window.take(self.rows)
        baseline = window.streams["key"].map({key: level.mean for key, level in state.baselines.items()})
        # In log dose; NaN in a stream that has no baseline.
        self.change = points.value[self.rows] - baseline.to_numpy(float)[self.scans.stream]
        self.sd = points.sd[self.rows]
        self.charted = points.charted[self.rows]
        self.during = (self.scans.seconds >= state.onset_s) & (self.scans.seconds < (state.ended_s or np.inf))
        # The exams that show the level now, or the level reached by a drift that has ended.
        usable = self.charted & self.during & np.isfinite(self.change)
        latest = usable & (self.scans.seconds >= state.changed_s)
        self.measured = latest if latest.any() else usable
        self.shift = clipped_mean(self.change[self.measured], self.sd[self.measured]) if usable.any() else state.shift

    @property
    def cases(self) -> list[int]:
        """Those that led to the alarm, and this run's."""
        scans = self.scans
        return scans.case[self.during & (scans.mask("new") | (scans.seconds <= self.state.detected_s))].tolist()

    @cached_property
    def excess(self) -> np.ndarray:
        """Each event's log dose over the level that its stream has reached."""
        stream, streams = self.scans.stream[self.measured], len(self.scans.streams)
        reached = group_median(stream, self.change[self.measured], streams)
        reached[group_sum(stream, None, streams) < OWN_EVENTS] = self.shift
        return self.change - np.where(self.during, reached[self.scans.stream], 0)
