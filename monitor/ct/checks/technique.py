"""The recorded dose does not fit its own settings."""

import math

import numpy as np

from monitor.ct.checks.base import CtCheck, Evidence, Failure
from monitor.ct.report.wording import compared


class Technique(CtCheck):
    flag = "technique"
    tier = "model"
    rank = 30
    sentence_rank = 20
    advice_rank = 10
    scope = "worst scan"
    of_dose = True
    waived_by = ("drift",)

    def test(self, evidence: Evidence) -> np.ndarray:
        return evidence.technique.is_off(evidence.least_excess)

    def fits_drift(self, evidence: Evidence, rows: np.ndarray, shift: float) -> np.ndarray:
        """Only if the drift is itself such a misfit."""
        return np.abs(evidence.technique.excess[rows] - shift) < evidence.least_excess

    def sentences(self, failure: Failure) -> list[str]:
        ratio = math.exp(failure.evidence.technique.excess[failure.row])
        return [f"the recorded dose is {compared(ratio)} what its own settings should give"]

    def advice(self, failure: Failure) -> str:
        return "Check the record against the scanner's dose report."


CHECK = Technique()
