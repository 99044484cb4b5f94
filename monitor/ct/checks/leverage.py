"""The patient is unlike the rest. That says nothing about the dose, so it raises no finding."""

import numpy as np

from monitor.ct.checks.base import LAST, CtCheck, Evidence, Failure


class Leverage(CtCheck):
    flag = "leverage"
    tier = "model"
    rank = 20
    sentence_rank = advice_rank = LAST
    scope = "worst scan"
    raises = ""

    def test(self, evidence: Evidence) -> np.ndarray:
        return evidence.high_leverage & evidence.dose.judged

    def sentences(self, failure: Failure) -> list[str]:
        return ["this patient is unlike most in size or age, so the expected dose is less certain"]


CHECK = Leverage()
