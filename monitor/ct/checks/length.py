"""The scan is over-long."""

import math

import numpy as np

from monitor.ct.checks.base import EXAM_Z, CtCheck, Evidence, Failure
from monitor.findings.wording import figure


class Length(CtCheck):
    flag = "length"
    tier = "model"
    rank = 60
    sentence_rank = 31
    advice_rank = 40
    scope = "exam"
    waived_by = ("new_stream",)

    def test(self, evidence: Evidence) -> np.ndarray:
        return (evidence.length.z > EXAM_Z) & (evidence.length.excess >= evidence.least_excess)

    def sentences(self, failure: Failure) -> list[str]:
        length_mm = failure.evidence.scans.length_mm[failure.row]
        usual_mm = math.exp(failure.evidence.length.expected[failure.row])
        return [f"a scan was {figure(length_mm)} mm long, where {figure(usual_mm)} is usual"]

    def advice(self, failure: Failure) -> str:
        return "Check the scan range against the request."


CHECK = Length()
