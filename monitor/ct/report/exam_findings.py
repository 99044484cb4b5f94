"""Findings on single exams: one for each exam that stands out, and one for each protocol past a fixed limit."""

import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from monitor.ct.checks.adjustments import Adjustment
from monitor.ct.checks.base import DoseFactor, Evidence, Failure
from monitor.ct.checks.scoring import Scored, checks
from monitor.ct.model.regression import LIMIT_Z
from monitor.ct.model.usual_settings import ACQUISITIONS, SETTINGS
from monitor.ct.report.dose_chart import DoseCharts
from monitor.ct.report.wording import LEVELS, compared, long_date, sentence, setting_text
from monitor.ct.size import UNMEASURED
from monitor.ct.streams import UNITS
from monitor.findings.figures import Table
from monitor.findings.finding import Finding
from monitor.findings.wording import counted, figure
from monitor.stats.groups import split_by

_NEGLIGIBLE = 0.05  # of a dose
_ALERT_SEVERITY = 10.0  # puts a dose above the alert value ahead of any ordinary outlier
_FACTOR_COLUMNS = ("Cause", "This exam", "Usual for this size", "Dose factor")


def exam_cause(exam: int) -> str:
    return f"ct:exam:{exam}"


def exam_findings(scored: Scored, raising: np.ndarray, charts: DoseCharts) -> Iterator[Finding]:
    """For the exams of the `raising` rows. Their other flagged events are part of the same finding."""
    scans = scored.evidence.scans
    flagged = np.flatnonzero(scored.failing(lambda check: check.raises) & np.isin(scans.exam, scans.exam[raising]))
    return (_exam_finding(scored, rows.tolist(), charts) for rows in split_by(flagged, scans.exam[flagged]))


def _exam_finding(scored: Scored, rows: list[int], charts: DoseCharts) -> Finding:
    evidence, scans = scored.evidence, scored.evidence.scans
    severities = {row: _severity(evidence, row) for row in rows}
    worst = max(rows, key=lambda row: (scored.urgent[row], severities[row]))
    failed = {row: [check for check in checks() if scored.flags[check.flag][row]] for row in rows}
    outlying = [check for check in failed[worst] if check.raises == "outlier"]

    ratio = math.exp(evidence.reference.excess[worst])  # over the level that it was judged against
    exam_ratio = math.exp(evidence.exam_dlp.excess[evidence.exams.first_of(worst)])
    if {check.scope for check in outlying} == {"exam"} and math.isfinite(exam_ratio):
        ratio = exam_ratio
    factors = _factors(evidence, worst)
    chart = charts.of_event(worst)
    failures = {
        row: Failure(evidence, row, frozenset(one.flag for one in own), len(rows), ratio < 1, factors, chart)
        for row, own in failed.items()
    }
    parts = [_dose_text(evidence, worst, scored.levels.get(worst)), *_check_sentences(failures, worst)]
    if evidence.dose.borrowed[worst] and not evidence.high_leverage[worst]:
        parts.append("the protocol is new or rare on this scanner, so the expected dose is borrowed from similar ones")
    if len(rows) > 1:
        parts.append(f"{counted(len(rows), 'scan')} of this exam stood out")
    adviser = min(failed[worst], key=lambda check: check.advice_rank)
    drawn = [*adviser.charts(failures[worst])]
    drawn += [one for row in rows for check in failed[row] for one in check.charts(failures[row])]
    time = scans.time(worst)
    return Finding(
        cause=exam_cause(scans.events["exam"].iat[worst]),
        records="ct",
        kind="outlier" if outlying and not evidence.limits.alert[worst] else "limit",
        summary=f"{scans.title(scans.stream[worst])}, {long_date(time)}: {' '.join(map(sentence, parts))}",
        onset=time,
        detected_at=time,
        severity=severities[worst],
        cases=tuple(scans.case[rows].tolist()),
        scanner=scans.named("scanner", worst),
        protocol=scans.named("protocol", worst),
        dose_ratio=ratio if math.isfinite(ratio) else None,
        urgent=bool(scored.urgent[worst]),
        advice=adviser.advice(failures[worst]),
        tables=(Table(_FACTOR_COLUMNS, tuple(tuple(one) for one in factors)),) if factors else (),
        charts=tuple({one.title: one for one in drawn}.values()),
    )


def _severity(evidence: Evidence, row: int) -> float:
    """Beyond the limits, the size of the excess ranks findings. A low dose ranks below a like high one."""
    dose, exam_dlp, first = evidence.reference, evidence.exam_dlp, evidence.exams.first_of(row)
    excess = np.nan_to_num([dose.excess[row], evidence.technique.excess[row], exam_dlp.excess[first]])
    size = max(excess.max(), -excess.min() / 2) / max(evidence.least_excess, math.log1p(_NEGLIGIBLE))
    surprise = np.nan_to_num([abs(dose.z[row]), exam_dlp.z[first]]).max() / LIMIT_Z
    return math.sqrt(max(surprise, 1) * max(size, 1)) + (_ALERT_SEVERITY if evidence.limits.alert[row] else 0)


def _dose_text(evidence: Evidence, row: int, adjustment: Adjustment | None) -> str:
    dose, measure = evidence.scans.dose[row], evidence.scans.named("measure", row)

    def against(ratio: float) -> str:
        return f"{compared(ratio) if abs(ratio - 1) >= _NEGLIGIBLE else 'close to'} the {figure(dose / ratio)}"

    text = f"{measure} was {figure(dose)} {UNITS[measure]}"
    if adjustment:
        text += f", {against(dose / adjustment.level)} that is {LEVELS[adjustment.rule]}"
    if evidence.dose.judged[row]:
        patient = "this protocol" if evidence.sizes.measure[row] == UNMEASURED else "a patient of this size"
        expected = "that the model now expects" if adjustment else "expected"
        text += f",{' and' if adjustment else ''} {against(evidence.ratio[row])} {expected} for {patient}"
    return text


def _check_sentences(failures: dict[int, Failure], worst: int) -> Iterator[str]:
    ordered = sorted(checks(), key=lambda check: check.sentence_rank)
    for scope, group in groupby(ordered, lambda check: check.scope):
        alike = list(group)
        for failure in [failures[worst]] if scope == "worst scan" else failures.values():
            for check in alike:
                if check.speaks_of(failure):
                    yield from check.sentences(failure)


def _factors(evidence: Evidence, row: int) -> list[DoseFactor]:
    """Their product is the dose over the level that it was judged against. Tube current takes what the others leave."""
    if not evidence.dose.judged[row]:
        return []
    scans, factors = evidence.scans, []
    for name in ("kvp", "rotation_time_s", "pitch"):
        setting, departure = SETTINGS[name], evidence.departures[name]
        value, usual = float(departure.value[row]), float(departure.usual[row])
        if math.isfinite(value / usual) and (name == "kvp" or value != usual):
            texts = setting_text(name, value), setting_text(name, usual)
            factors.append(DoseFactor(setting.label.capitalize(), *texts, (value / usual) ** setting.power))
    misfit = evidence.technique.excess[row]
    if abs(misfit) >= math.log1p(_NEGLIGIBLE):
        factors.append(DoseFactor("Not explained by the settings", "", "", math.exp(misfit)))
    rest = math.exp(evidence.reference.excess[row]) / math.prod(one.factor for one in factors)
    if evidence.length.judged[row]:
        length_mm, usual_mm = float(scans.length_mm[row]), math.exp(evidence.length.expected[row])
        texts = f"{figure(length_mm)} mm", f"{figure(usual_mm)} mm"
        factors.append(DoseFactor("Scan length", *texts, length_mm / usual_mm))
        if scans.named("measure", row) == "DLP":
            rest /= length_mm / usual_mm
    current_ma = scans.numbers("tube_current_ma")[row]
    current = DoseFactor("Tube current, or another setting that is not recorded", "", "", rest)
    if 0 < current_ma < math.inf:
        current = DoseFactor("Tube current", f"{figure(current_ma)} mA", f"{figure(current_ma / rest)} mA", rest)
    counts, first = evidence.departures[ACQUISITIONS], evidence.exams.first_of(row)
    count, usual = float(counts.value[first]), float(counts.usual[first])
    if math.isfinite(count / usual):
        factors.append(DoseFactor("Acquisitions", f"{count:.0f}", f"{usual:.0f}", count / usual))
    return [current, *factors]


def limit_findings(evidence: Evidence, chosen: np.ndarray, charts: DoseCharts) -> Iterator[Finding]:
    scans, limits = evidence.scans, evidence.limits
    flagged = np.flatnonzero(chosen & (limits.broken >= 0))
    stream_and_limit = scans.stream[flagged] * len(limits.limits) + limits.broken[flagged]
    return (_limit_finding(evidence, rows, charts) for rows in split_by(flagged, stream_and_limit))


def _limit_finding(evidence: Evidence, rows: np.ndarray, charts: DoseCharts) -> Finding:
    scans, limit = evidence.scans, evidence.limits.broken_by(rows[0])
    doses = scans.numbers(limit.field)[rows]
    beyond = doses / limit.value if limit.upper else limit.value / doses
    first, last = scans.time(rows[0]), scans.time(rows[-1])
    title = scans.title(scans.stream[rows[0]])
    reached = f"{figure(doses[beyond.argmax()])} {UNITS[limit.measure]}"
    if len(rows) == 1:
        text = f"{title}, {long_date(first)}: {limit.measure} was {reached}, {limit.broken_text}."
    else:
        when = f"on {long_date(first)}"
        if first.date() != last.date():
            when = f"from {long_date(first)} to {long_date(last)}"
        text = f"{title}: {len(rows):,} scans {when} had a {limit.measure} {limit.broken_text}, reaching {reached}."
    judged = evidence.dose.judged[rows].all()
    if judged:
        text += " Such doses are within this protocol's usual range for the patient's size."
    return Finding(
        cause=f"ct:limit:{scans.named('key', rows[0])}:{limit.field}:{limit.name}",
        records="ct",
        kind="limit",
        summary=text,
        onset=first,
        detected_at=first,
        severity=float(beyond.max()),
        cases=tuple(scans.case[rows].tolist()),
        scanner=scans.named("scanner", rows[0]),
        protocol=scans.named("protocol", rows[0]),
        dose_ratio=float(np.median(np.exp(evidence.reference.excess[rows]))) if judged else None,
        advice=f"Review the {'protocol' if judged else 'exam'}, or change the limit. Source: {limit.source}.",
        charts=(charts.of_event(rows[beyond.argmax()]),),
    )
