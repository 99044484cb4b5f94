"""Which organs got more dose than their anatomy explains."""

from dataclasses import dataclass
from typing import Literal

from monitor.plans.model.predictor import Expectation
from monitor.plans.profiles import MEAN, ORGAN_METRICS


@dataclass(frozen=True)
class Excess:
    organ: str
    metric: int  # its place in `profiles.METRICS`
    flag: Literal["residual", "studentized"]
    severity: float  # 1 at the limit


def excesses(expectation: Expectation, min_excess_gy: float, studentized_limit: float) -> list[Excess]:
    """The worst first, means before near maxima. None for unusual anatomy, which the models cannot judge."""
    if expectation.unusual:
        return []
    found = []
    for organ, result in expectation.organs.items():
        matters = result.planned_gy - result.gy >= min_excess_gy
        for metric in ORGAN_METRICS:
            if matters[metric] and result.strain[metric] > 1 and result.planned_gy[metric] > result.high_gy[metric]:
                found.append(Excess(organ, metric, "residual", float(result.strain[metric])))
        verdict = expectation.verdicts.get(organ)
        # The DVH model's flag stands unless the stream's best model finds too little extra dose to matter.
        if verdict and verdict.poorly_spared and verdict.studentized and matters[MEAN]:
            found.append(Excess(organ, MEAN, "studentized", verdict.studentized / studentized_limit))
    return sorted(found, key=lambda excess: (excess.metric, -excess.severity))
