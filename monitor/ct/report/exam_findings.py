"""One finding for each exam that stands out, with its excess split into causes."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from monitor.config.ct import CtSettings
from monitor.ct.checks.scoring import MODEL_FLAGS, Scored
from monitor.ct.model.quantities import scan_length_mm
from monitor.ct.model.regression import LIMIT_Z, OWN_EVENTS
from monitor.ct.model.usual_settings import ACQUISITIONS, SETTINGS
from monitor.ct.report.dose_chart import DoseCharts
from monitor.ct.report.wording import UNITS, compared, day_of, figure, sentence, setting_text
from monitor.ct.size import UNMEASURED
from monitor.findings.figures import Table
from monitor.findings.finding import Finding
from monitor.findings.wording import counted
from monitor.stats.groups import Members

_WORTH_SAYING = math.log(1.15)
_ADVICE = {
    "technique": "Check the record against the scanner's dose report.",
    "setting": "Ask why the protocol's settings were changed for this exam.",
    "repeat": "Ask why the extra scans were needed.",
    "length": "Check the scan range against the request.",
    "low": "Check that the images were diagnostic, and that the patient's size was entered correctly.",
    "high": "Check the patient's centring, arm position and any metal, and the recorded size.",
}


def exam_cause(exam: int) -> str:
    return f"ct:exam:{exam}"


class Outliers:
    def __init__(self, scored: Scored, charts: DoseCharts, settings: CtSettings) -> None:
        self.scored, self.scans, self.charts = scored, scored.scans, charts
        self.least = math.log(max(settings.min_dose_ratio, 1.05))
        self.ratio, self.urgent, self.length_mm = scored.ratio, scored.urgent, scan_length_mm(scored.scans)
        self.streams = {name: self.scans.streams[name].tolist() for name in ("scanner", "protocol", "measure")}

    def findings(self, raising: np.ndarray) -> Iterator[Finding]:
        """For the exams of the `raising` rows. Their other flagged events are part of the same finding."""
        scans, scored = self.scans, self.scored
        flagged = np.flatnonzero((scored.outlying | scored.flags["limit"]) & np.isin(scans.exam, scans.exam[raising]))
        exams, exam = np.unique(scans.exam[flagged], return_inverse=True)
        members, ids = Members(exam, len(exams)), scans.events["exam"].to_numpy()
        for index in range(len(exams)):
            rows = flagged[members[index]].tolist()
            yield self._finding(
                exam_cause(ids[rows[0]]), rows, max(rows, key=lambda row: (self.urgent[row], self._severity(row)))
            )

    def _finding(self, cause: str, rows: list[int], row: int) -> Finding:
        scored, scans, stream = self.scored, self.scans, self.scans.stream[row]
        flags = {name for name in MODEL_FLAGS if scored.flags[name][row]}
        split, ratio = self._split(row), self._headline_ratio(row, flags)
        parts = [
            *self._dose_text(row, flags),
            *self._exam_text(rows),
            *self._causes_text(row, flags, split),
            *self._caveats(row),
        ]
        if len(rows) > 1:
            parts.append(f"{counted(len(rows), 'scan')} of this exam stood out")
        reason = next((name for name in _ADVICE if name in flags), "low" if ratio < 1 else "high")
        time = scans.time(row)
        return Finding(
            cause=cause,
            records="ct",
            kind="limit" if scored.limits.alert[row] or not flags else "outlier",
            summary=f"{scans.title(stream)}, {day_of(time)}: {' '.join(sentence(part) for part in parts)}",
            onset=time,
            detected_at=time,
            severity=self._severity(row),
            cases=tuple(scans.case[rows].tolist()),
            scanner=self.streams["scanner"][stream],
            protocol=self.streams["protocol"][stream],
            dose_ratio=ratio if math.isfinite(ratio) else None,
            urgent=bool(self.urgent[row]),
            advice=_ADVICE[reason],
            tables=(Table(("Cause", "This exam", "Usual for this size", "Dose factor"), tuple(split)),)
            if split
            else (),
            charts=(self.charts.of_event(scored, row),),
        )

    def _severity(self, row: int) -> float:
        """Beyond the limits, the size of the excess ranks findings. A low dose ranks below a like high one."""
        scored, first = self.scored, self._first(row)
        excess = np.nan_to_num([math.log(self.ratio[row]), scored.misfit[row], self._exam_excess[first]])
        surprise = np.nan_to_num([abs(scored.dose.z[row]), scored.exam_dlp.z[first]]).max() / LIMIT_Z
        severity = math.sqrt(max(surprise, 1) * max(excess.max() / self.least, -excess.min() / self.least / 2, 1))
        return severity + 10.0 * scored.limits.alert[row]

    def _first(self, row: int) -> int:
        return int(self.scored.exams.first[self.scored.exams.of_event[row]])

    @cached_property
    def _exam_excess(self) -> np.ndarray:
        exams = self.scored.exams
        return np.log(exams.dlp_mgycm[exams.of_event]) - self.scored.exam_dlp.expected

    def _headline_ratio(self, row: int, flags: set[str]) -> float:
        of_exam = math.exp(self._exam_excess[self._first(row)])
        return (
            of_exam
            if flags and flags <= {"length", "repeat", "exam_dlp"} and math.isfinite(of_exam)
            else float(self.ratio[row])
        )

    def _dose_text(self, row: int, flags: set[str]) -> Iterator[str]:
        scored, measure = self.scored, self.streams["measure"][self.scans.stream[row]]
        text = f"{measure} was {figure(self.scans.dose[row])} {UNITS[measure]}"
        if math.isfinite(ratio := self.ratio[row]):
            patient = "this protocol" if scored.sizes.measure[row] == UNMEASURED else "a patient of this size"
            relation = compared(ratio) if abs(ratio - 1) >= 0.05 else "close to"
            text += f", {relation} the {figure(self.scans.dose[row] / ratio)} expected for {patient}"
        yield text
        if (broken := scored.limits.broken[row]) >= 0:
            limit = scored.limits.limits[broken]
            yield f"{'its DLP' if limit.measure != measure else 'that'} is {limit.broken_text}"
        if "technique" in flags:
            yield f"the recorded dose is {compared(math.exp(scored.misfit[row]))} what its own settings should give"

    def _exam_text(self, rows: list[int]) -> Iterator[str]:
        scored = self.scored
        for row in rows:
            first, counts = self._first(row), scored.departures[ACQUISITIONS]
            if scored.flags["repeat"][row]:
                yield f"the exam had {counts.value[first]:.0f} acquisitions, where {counts.usual[first]:.0f} is usual"
            if scored.flags["length"][row]:
                usual = math.exp(scored.length.expected[row])
                yield f"a scan was {figure(self.length_mm[row])} mm long, where {figure(usual)} is usual"
            explained = scored.flags["residual"][row] and len(rows) == 1 and not scored.flags["length"][row]
            if ((scored.flags["exam_dlp"][row] and not explained) or scored.flags["repeat"][row]) and math.isfinite(
                excess := self._exam_excess[first]
            ):
                total, ratio = scored.exams.dlp_mgycm[scored.exams.of_event[row]], math.exp(excess)
                expected = f"{compared(ratio)} the {figure(total / ratio)} expected"
                yield f"the exam's DLP was {figure(total)} mGy·cm, {expected}"

    def _causes_text(self, row: int, flags: set[str], split: list[tuple[str, str, str, float]]) -> Iterator[str]:
        for name, unusual in self.scored.unusual.items():
            if unusual[row]:
                departure = self.scored.departures[name]
                value, usual = (setting_text(name, values[row]) for values in (departure.value, departure.usual))
                yield f"{SETTINGS[name].label} was {value}, where {usual} is usual"
        if flags & {"residual", "setting"} and split and split[0][0] == "Tube current":
            _, value, usual, factor = split[0]
            if abs(math.log(factor)) >= _WORTH_SAYING:
                yield f"tube current was {value}, where about {usual} is usual"

    def _caveats(self, row: int) -> Iterator[str]:
        scored = self.scored
        if scored.flags["leverage"][row]:
            yield "this patient is unlike most in size or age, so the expected dose is less certain"
        elif math.isfinite(self.ratio[row]) and scored.dose.own_events[row] < OWN_EVENTS:
            yield "the protocol is new or rare on this scanner, so the expected dose is borrowed from similar ones"

    def _split(self, row: int) -> list[tuple[str, str, str, float]]:
        """Factors whose product is the exam's dose over the usual. Tube current takes what the others leave."""
        scored, split = self.scored, []
        if not math.isfinite(self.ratio[row]):
            return []
        for name in ("kvp", "rotation_time_s", "pitch"):
            value, usual = scored.departures[name].value[row], scored.departures[name].usual[row]
            if math.isfinite(value / usual) and (name == "kvp" or value != usual):
                label, factor = SETTINGS[name].label.capitalize(), (value / usual) ** SETTINGS[name].power
                split.append((label, setting_text(name, value), setting_text(name, usual), float(factor)))
        if abs(scored.misfit[row]) >= math.log(1.05):
            split.append(("Not explained by the settings", "", "", math.exp(scored.misfit[row])))
        rest = float(self.ratio[row]) / math.prod(part[3] for part in split)
        if math.isfinite(usual_mm := math.exp(scored.length.expected[row])):
            factor = float(self.length_mm[row] / usual_mm)
            split.append(("Scan length", f"{figure(self.length_mm[row])} mm", f"{figure(usual_mm)} mm", factor))
            rest /= factor if self.streams["measure"][self.scans.stream[row]] == "DLP" else 1
        if (current := self._current_ma[row]) > 0:
            split.insert(0, ("Tube current", f"{figure(current)} mA", f"{figure(current / rest)} mA", rest))
        else:
            split.insert(0, ("Tube current, or another setting that is not recorded", "", "", rest))
        counts, first = scored.departures[ACQUISITIONS], self._first(row)
        if math.isfinite(factor := float(counts.value[first] / counts.usual[first])):
            split.append(("Acquisitions", f"{counts.value[first]:.0f}", f"{counts.usual[first]:.0f}", factor))
        return split

    @cached_property
    def _current_ma(self) -> np.ndarray:
        return self.scans.positive("tube_current_ma")
