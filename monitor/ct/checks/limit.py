"""The dose is past a dose-check value, or outside the site's own range."""

import numpy as np

from monitor.ct.checks.base import LAST, CtCheck, Evidence, Failure


class PastLimit(CtCheck):
    flag = "limit"
    tier = "protocol"  # though the alert value applies to every event
    rank = 50
    sentence_rank = 10
    advice_rank = LAST
    scope = "worst scan"
    raises = "limit"

    def test(self, evidence: Evidence) -> np.ndarray:
        return evidence.limits.broken >= 0

    def urgent(self, evidence: Evidence, result: np.ndarray) -> np.ndarray:
        return evidence.limits.alert

    def sentences(self, failure: Failure) -> list[str]:
        limit = failure.evidence.limits.broken_by(failure.row)
        subject = "that" if limit.measure == failure.evidence.scans.named("measure", failure.row) else "its DLP"
        return [f"{subject} is {limit.broken_text}"]


CHECK = PastLimit()
