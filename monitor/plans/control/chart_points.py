"""A plan as one point on its stream's control chart."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from monitor.plans.model.predictor import Expectation
from monitor.plans.profiles import MEAN
from monitor.plans.records import PlanCase
from monitor.stats.control_charts import CLIP


@dataclass(frozen=True)
class Point:
    case: int
    at: datetime
    z: float  # the average over the plan's organ means
    excess_gy: dict[str, float]
    expected_gy: dict[str, float]
    live: bool = False  # it came after the reference, as news, and so moves the sums


def point_of(plan: PlanCase, expectation: Expectation) -> Point | None:
    """None for unusual anatomy, whose residuals say nothing about practice."""
    organs = {name: organ for name, organ in expectation.organs.items() if np.isfinite(organ.z[MEAN])}
    if expectation.unusual or not organs:
        return None
    return Point(
        int(plan.case),
        plan.finished_at,
        float(np.mean([organ.z[MEAN].clip(-2 * CLIP, 2 * CLIP) for organ in organs.values()])),
        {name: round(float(organ.planned_gy[MEAN] - organ.gy[MEAN]), 2) for name, organ in organs.items()},
        {name: round(float(organ.gy[MEAN]), 2) for name, organ in organs.items()},
    )
