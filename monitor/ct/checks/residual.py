"""The dose is high or low for this protocol and patient."""

import math
from collections.abc import Iterator

import numpy as np

from monitor.ct.checks.base import LAST, CtCheck, Evidence, Failure

_WORTH_SAYING = math.log(1.15)  # a smaller difference in tube current would only distract


class Residual(CtCheck):
    flag = "residual"
    tier = "model"
    rank = 10
    sentence_rank = 70
    advice_rank = LAST
    scope = "worst scan"
    of_dose = True
    waived_by = ("new_stream", "drift", "approved_level")
    raised_by = ("pinned_baseline",)

    def test(self, evidence: Evidence) -> np.ndarray:
        return evidence.dose.is_off(evidence.least_excess)

    def speaks_of(self, failure: Failure) -> bool:
        return bool(failure.flags & {self.flag, "setting"})

    def sentences(self, failure: Failure) -> Iterator[str]:
        """Every finding opens with the dose and the expected dose, so this adds only the likeliest cause."""
        for cause, value, usual, factor in failure.factors:
            if cause == "Tube current" and abs(math.log(factor)) >= _WORTH_SAYING:
                yield f"tube current was {value}, where about {usual} is usual"


CHECK = Residual()
