"""A finding's small chart: dose against size among the stream's other exams, over the expected band."""

from collections.abc import Iterator

import numpy as np

from monitor.ct.checks.scoring import Scored
from monitor.ct.report.wording import SIZE_AXES, dose_axis, listed
from monitor.ct.size import BUILD, DIAMETER, WEIGHT, measurements, resized
from monitor.ct.streams import Scans
from monitor.findings.check import URGENT_RATIO
from monitor.findings.figures import Chart, Series

_CONTEXT_POINTS, _BAND_POINTS = 100, 9
_AXES = {DIAMETER: "diameter_cm", BUILD: "weight_kg", WEIGHT: "weight_kg"}


class DoseCharts:
    """Charts of one stream share their context points, so thousands cost little. Without a size, x is the date."""

    def __init__(self, scored: Scored, window: Scans, scored_rows: np.ndarray, slopes: np.ndarray) -> None:
        self.evidence, self.levels = scored.evidence, scored.levels
        self.window, self.scored_rows, self.slopes = window, scored_rows, slopes
        self.x = measurements(window) | {"day": window.day}
        self._contexts: dict[tuple[int, str], Series] = {}

    def of_event(self, row: int) -> Chart:
        scans, sizes, limits = self.evidence.scans, self.evidence.sizes, self.evidence.limits
        stream, measure = int(scans.stream[row]), scans.named("measure", row)
        axis = _AXES.get(int(sizes.measure[row]), "day")
        own = float(self.x[axis][self.scored_rows[row]])
        context = self._context(stream, axis)
        x = np.linspace(min([own, *context.x]), max([own, *context.x]), 2 if axis == "day" else _BAND_POINTS)
        curve = np.zeros(len(x))
        if axis != "day":
            terms = resized(float(sizes.size[row]), scans.named("band", row), int(sizes.measure[row]), own, x)
            curve = (terms - sizes.terms[row, :2]) @ self.slopes[stream, :2]
        series = list(self._expected(row, listed(x), np.exp(curve)))
        if limits.broken[row] >= 0 and limits.broken_by(row).measure == measure:
            series.append(Series("line", "limit", listed(x[[0, -1]]), [limits.broken_by(row).value] * 2, "Limit"))
        point = Series("points", "observed", [own], [float(scans.dose[row])], "This scan", cases=[int(scans.case[row])])
        return Chart(
            self.window.title(stream),
            SIZE_AXES.get(axis, ""),
            dose_axis(measure),
            (*series, context, point),
            "date" if axis == "day" else "linear",
            "log",
        )

    def _expected(self, row: int, x: list[float], curve: np.ndarray) -> Iterator[Series]:
        """`curve` is the dose at each x, relative to that at this patient's."""
        if self.evidence.dose.judged[row]:
            low, expected, high = np.exp(self.evidence.dose.band(self.evidence.least_excess, row))
            yield Series("band", "expected", x, listed(curve * low), "Expected range", listed(curve * high))
            yield Series("line", "expected", x, listed(curve * expected))
        if adjustment := self.levels.get(row):
            level = curve * adjustment.level
            if adjustment.rule == "pinned_baseline":
                yield Series("line", "context", x, listed(level), "Baseline")
                yield Series("line", "limit", x, listed(URGENT_RATIO * level), f"{URGENT_RATIO:g} times the baseline")
            else:
                yield Series("line", "context", x, listed(level), "Judged against")

    def _context(self, stream: int, axis: str) -> Series:
        if (stream, axis) not in self._contexts:
            rows = self.window.members[stream]
            rows = rows[np.isfinite(self.x[axis][rows])]
            rows = rows[:: len(rows) // _CONTEXT_POINTS + 1]
            x, y, cases = listed(self.x[axis][rows]), listed(self.window.dose[rows]), self.window.case[rows].tolist()
            self._contexts[stream, axis] = Series("points", "context", x, y, "Other scans", cases=cases)
        return self._contexts[stream, axis]
