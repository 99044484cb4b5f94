"""A finding's small chart: dose against size among the stream's other exams, over the expected band."""

import math

import numpy as np

from monitor.ct.checks.scoring import Scored
from monitor.ct.report.wording import UNITS, listed
from monitor.ct.size import BUILD, DIAMETER, WEIGHT, measurements, resized
from monitor.ct.streams import Scans
from monitor.findings.figures import Chart, Series

_CONTEXT_POINTS, _BAND_POINTS = 100, 9
_AXES = {
    DIAMETER: ("diameter_cm", "Diameter, cm"),
    BUILD: ("weight_kg", "Weight, kg"),
    WEIGHT: ("weight_kg", "Weight, kg"),
}


class DoseCharts:
    """Charts of one stream share their context points, so thousands cost little. Without a size, x is the date."""

    def __init__(self, window: Scans, scored_rows: np.ndarray, slopes: np.ndarray, least_ratio: float) -> None:
        self.window, self.scored_rows, self.slopes, self.least = window, scored_rows, slopes, math.log(least_ratio)
        self.x = measurements(window) | {"day": window.day}
        self.bands, self.measures = window.streams["band"].tolist(), window.streams["measure"].tolist()
        self._contexts: dict[tuple[int, str], Series] = {}

    def of_event(self, scored: Scored, row: int) -> Chart:
        stream, dose, measure = int(scored.scans.stream[row]), scored.dose, int(scored.sizes.measure[row])
        axis, label = _AXES.get(measure, ("day", ""))
        own, context = float(self.x[axis][self.scored_rows[row]]), self._context(stream, axis)
        x = np.linspace(min([own, *context.x]), max([own, *context.x]), 2 if axis == "day" else _BAND_POINTS)
        series = []
        if math.isfinite(expected := dose.expected[row]):
            curve = np.zeros(len(x))
            if axis != "day":
                terms = resized(float(scored.sizes.size[row]), self.bands[stream], measure, own, x)
                curve = (terms - scored.sizes.terms[row, :2]) @ self.slopes[stream, :2]
            ends = [min(dose.low[row], expected - self.least), expected, max(dose.high[row], expected + self.least)]
            low, centre, high = (listed(np.exp(curve + end)) for end in ends)
            series += [
                Series("band", "expected", listed(x), low, "Expected range", high),
                Series("line", "expected", listed(x), centre),
            ]
        name = self.measures[stream]
        broken = scored.limits.broken[row]
        if broken >= 0 and (limit := scored.limits.limits[broken]).measure == name:
            series.append(Series("line", "limit", listed(x[[0, -1]]), [limit.value] * 2, "Limit"))
        series += [context, Series("points", "observed", [own], [float(scored.scans.dose[row])], "This scan")]
        return Chart(
            self.window.title(stream),
            label,
            f"{name}, {UNITS[name]}",
            tuple(series),
            "date" if axis == "day" else "linear",
            "log",
        )

    def _context(self, stream: int, axis: str) -> Series:
        if (stream, axis) not in self._contexts:
            rows = self.window.members[stream]
            rows = rows[np.isfinite(self.x[axis][rows])]
            rows = rows[:: len(rows) // _CONTEXT_POINTS + 1]
            x, y = listed(self.x[axis][rows]), listed(self.window.dose[rows])
            self._contexts[stream, axis] = Series("points", "context", x, y, "Other scans")
        return self._contexts[stream, axis]
