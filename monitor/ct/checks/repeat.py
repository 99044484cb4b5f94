"""The exam has extra acquisitions."""

import numpy as np

from monitor.ct.checks.base import CtCheck, Evidence, Failure
from monitor.ct.model.usual_settings import ACQUISITIONS

_RARE = 0.02  # of the protocol's exams; an extra phase that is more frequent is one of its options


class Repeat(CtCheck):
    flag = "repeat"
    tier = "model"
    rank = 70
    sentence_rank = advice_rank = 30
    scope = "exam"

    def test(self, evidence: Evidence) -> np.ndarray:
        counts = evidence.departures[ACQUISITIONS]
        adds_little = evidence.exam_dlp.excess < evidence.least_excess / 2
        return evidence.exams.at_last_scan((counts.value > counts.usual) & (counts.rarity < _RARE) & ~adds_little)

    def sentences(self, failure: Failure) -> list[str]:
        counts = failure.evidence.departures[ACQUISITIONS]
        first = failure.evidence.exams.first_of(failure.row)
        return [f"the exam had {counts.value[first]:.0f} acquisitions, where {counts.usual[first]:.0f} is usual"]

    def advice(self, failure: Failure) -> str:
        return "Ask why the extra scans were needed."


CHECK = Repeat()
