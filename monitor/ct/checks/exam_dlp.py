"""The exam's total DLP is high."""

import math
from collections.abc import Iterator

import numpy as np

from monitor.ct.checks.base import EXAM_Z, LAST, CtCheck, Evidence, Failure
from monitor.ct.report.wording import compared
from monitor.findings.wording import figure

_LEAST_EXCESS = math.log(1.5)  # more than for one dose, since the total varies with length and phases too


class ExamDlp(CtCheck):
    flag = "exam_dlp"
    tier = "model"
    rank = 80
    sentence_rank = 32
    advice_rank = LAST
    scope = "exam"
    waived_by = ("new_stream", "drift", "approved_level")

    def test(self, evidence: Evidence) -> np.ndarray:
        total, least = evidence.exam_dlp, max(_LEAST_EXCESS, evidence.least_excess)
        return evidence.exams.at_last_scan((total.z > EXAM_Z) & (total.excess >= least))

    def speaks_of(self, failure: Failure) -> bool:
        """The total shows what a repeat cost, but adds nothing to a single high dose."""
        one_high_dose = failure.flagged_scans == 1 and "residual" in failure.flags and "length" not in failure.flags
        return "repeat" in failure.flags or (self.flag in failure.flags and not one_high_dose)

    def sentences(self, failure: Failure) -> Iterator[str]:
        first = failure.evidence.exams.first_of(failure.row)
        total = failure.evidence.exams.dlp_mgycm[first]
        ratio = math.exp(failure.evidence.exam_dlp.excess[first])
        if math.isfinite(ratio):
            yield f"the exam's DLP was {figure(total)} mGy·cm, {compared(ratio)} the {figure(total / ratio)} expected"


CHECK = ExamDlp()
