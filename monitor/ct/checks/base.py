"""What a check of CT events is given, and the defaults that a new one starts from."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from monitor.config.methods import CtSettings
from monitor.ct.checks.adjustments import Rule
from monitor.ct.dose_limits import LimitChecks, check_limits
from monitor.ct.model import quantities
from monitor.ct.model.models import CtModel, leverage, predict
from monitor.ct.model.regression import Prediction
from monitor.ct.model.usual_settings import ACQUISITIONS, SETTINGS, Departure, setting_values
from monitor.ct.size import Sizes
from monitor.ct.streams import Scans, modulation_off
from monitor.findings.check import URGENT_RATIO, Check
from monitor.findings.figures import Chart
from monitor.rulepacks import RulePacks

# Factors on σ: for high leverage, and by `Sizes.size`, since the ends of each curve rest on few patients.
_LEVERAGE_CAUTION = 1.3
_SIZE_CAUTION = (-0.7, -0.25, 0.55, 0.8), (1.15, 1, 1, 1.25)
EXAM_Z = 4.0  # above the dose's own limit: the checks of an exam overlap with that one, and should add few findings
LAST = 99


@dataclass(frozen=True)
class Evidence:
    """Arrays with an entry for each event. Those about a whole exam are filled in the row of its first scan."""

    scans: Scans
    sizes: Sizes
    exams: quantities.Exams
    dose: Prediction  # always the model's
    reference: Prediction  # the same, except where an adjustment has judged the dose against another level
    technique: Prediction
    length: Prediction
    exam_dlp: Prediction
    leverage: np.ndarray
    high_leverage: np.ndarray
    departures: dict[str, Departure]
    limits: LimitChecks
    least_excess: float  # in logs: a smaller one does not matter, however rare it is

    @cached_property
    def ratio(self) -> np.ndarray:
        return np.exp(self.dose.excess)


def gather(
    scans: Scans, sizes: Sizes, model: CtModel, learnt: np.ndarray, settings: CtSettings, packs: RulePacks
) -> Evidence:
    """`learnt` marks the events that the model was fitted on."""
    learnt = learnt & (scans.case <= model.last_case)
    rows = quantities.dose_rows(scans, sizes, model.predictors)
    exams = quantities.group_exams(scans)
    exam_learnt = exams.throughout(learnt)
    hat, high_leverage = leverage(model.hats, scans, rows, learnt)
    caution = np.where(high_leverage, _LEVERAGE_CAUTION, np.interp(sizes.size, *_SIZE_CAUTION))

    usual, size = model.habits, sizes.size_class
    departures = {name: usual.departure(name, scans, size, setting_values(scans, name), learnt) for name in SETTINGS}
    departures[ACQUISITIONS] = usual.departure(ACQUISITIONS, scans, size, exams.acquisitions, exam_learnt)
    dose = predict(model.dose, rows, learnt, caution)
    _allow_for_tube_limit(dose, scans, model)
    _allow_for_voltage_step(dose, departures["kvp"])
    return Evidence(
        scans=scans,
        sizes=sizes,
        exams=exams,
        dose=dose,
        reference=dose,
        technique=predict(model.technique, quantities.technique_rows(scans, rows), learnt),
        length=predict(model.length, quantities.length_rows(scans, rows), learnt, caution),
        exam_dlp=predict(model.exam_dlp, replace(rows, y=np.log(exams.dlp_mgycm)), exam_learnt, caution),
        leverage=hat,
        high_leverage=high_leverage,
        departures=departures,
        limits=check_limits(scans, packs),
        least_excess=math.log(settings.min_dose_ratio),
    )


def _allow_for_tube_limit(dose: Prediction, scans: Scans, model: CtModel) -> None:
    """A tube at its limit gave all that it could, so no more is expected of it."""
    most = scans.streams["scanner_key"].map(model.most_current_ma).to_numpy(float)[scans.stream]
    capped = (scans.numbers("tube_current_ma") >= most) & (dose.z < 0) & ~modulation_off(scans.events)
    dose.low[capped] += dose.excess[capped]
    dose.expected[capped] += dose.excess[capped]
    dose.excess[capped] = dose.z[capped] = 0


def _allow_for_voltage_step(dose: Prediction, kvp: Departure) -> None:
    """Where a site raises the voltage for large patients, the upper limit rises with it."""
    rows = np.flatnonzero(kvp.for_size)
    room = dose.high[rows] - dose.expected[rows]
    effect = quantities.KVP_EXPONENT * np.log(kvp.value[rows] / kvp.usual[rows])
    dose.high[rows] += effect
    dose.z[rows] *= np.where(dose.z[rows] > 0, room / (room + effect), 1)


class DoseFactor(NamedTuple):
    cause: str
    value: str
    usual: str
    factor: float


@dataclass(frozen=True)
class Failure:
    """One flagged scan. The fields after `flags` are its exam's, and tell of the worst scan."""

    evidence: Evidence
    row: int
    flags: frozenset[str]
    flagged_scans: int
    too_low: bool
    factors: list[DoseFactor]
    dose_chart: Chart

    def recorded(self, field: str) -> float:
        return float(self.evidence.scans.numbers(field)[self.row])


class CtCheck(Check[Evidence, np.ndarray, Failure]):
    """A new check needs a `flag`, a `tier`, a `test` that is true for each event that fails, and `sentences`.

    The finding gives each sentence its capital and full stop.
    """

    rank = LAST
    sentence_rank = 50
    advice_rank = 50  # a finding gives only the first advice
    # Which scans of an exam get its sentences. With "exam", each does, and the exam's DLP gives the dose ratio.
    scope: Literal["each scan", "worst scan", "exam"] = "each scan"
    raises: Literal["outlier", "limit", ""] = "outlier"  # a "limit" alone joins one finding for its whole protocol
    of_dose = False  # whether it finds a wrong dose in one event, which is urgent at three times the expected
    waived_by: tuple[Rule, ...] = ()  # with "approved_level", a drift that is found later may take its finding over
    raised_by: tuple[Rule, ...] = ()

    def urgent(self, evidence: Evidence, result: np.ndarray) -> np.ndarray:
        return result & self.of_dose & (evidence.reference.excess >= np.log(URGENT_RATIO))

    def fits_drift(self, evidence: Evidence, rows: np.ndarray, shift: float) -> np.ndarray | bool:
        """Whether a drift of this size, in logs, can explain a failure in these rows."""
        return "drift" in self.waived_by

    def speaks_of(self, failure: Failure) -> bool:
        return self.flag in failure.flags

    def advice(self, failure: Failure) -> str:
        if failure.too_low:
            return "Check that the images were diagnostic, and that the patient's size was entered correctly."
        return "Check the patient's centring, arm position and any metal, and the recorded size."

    def charts(self, failure: Failure) -> Iterable[Chart]:
        return [failure.dose_chart]
