"""What a CT check must say, and what it may leave to the defaults."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from monitor.ct.checks.adjustments import Rule
from monitor.ct.checks.evidence import Evidence
from monitor.findings.check import URGENT_RATIO, Check
from monitor.findings.figures import Chart

EXAM_Z = 4.0  # above the dose's own limit: the checks of an exam overlap with that one, and should add few findings
LAST = 99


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
    waived_by: tuple[Rule, ...] = ()
    raised_by: tuple[Rule, ...] = ()
    withdrawn_by_drift = False  # whether a drift that is found later may take its finding over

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
