"""Whether a plan is far more complex than the others of its site and technique."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from monitor.plans.records import PlanRecord
from monitor.stats.robust import SD_PER_MAD

MIN_PEERS = 10
FALSE_ALARMS = 0.001  # for each metric


@dataclass(frozen=True)
class Scale:
    """How a metric is made roughly normal: as `sign * log(value + offset)`, which rises with complexity."""

    sign: int
    offset: float
    least_ratio: float  # the least change that matters


SCALES = {
    "MU/Gy": Scale(1, 0.0, 1.4),
    "SAS10": Scale(1, 0.25, 1.4),
    "Islands/CP": Scale(1, 1.0, 1.7),
    "MCS": Scale(-1, 0.02, 1.6),
}


@dataclass(frozen=True)
class ComplexityPeers:
    medians: dict[str, float]
    limits: dict[str, float]


@dataclass(frozen=True)
class Unusual:
    metric: str
    value: float
    median: float
    limit: float
    severity: float  # 1 at the limit


def fit_peers(records: Sequence[PlanRecord]) -> ComplexityPeers:
    """From plans of one site and technique. The median and its deviation let a plan be judged among them."""
    medians, limits = {}, {}
    for metric, scale in SCALES.items():
        values = np.array([record.complexity[metric] for record in records if metric in record.complexity])
        if len(values) < MIN_PEERS:
            continue
        logs = np.log(values + scale.offset)
        sd = SD_PER_MAD * np.median(np.abs(logs - np.median(logs)))
        # The median absolute deviation of n values is as good as the SD of 0.37 n.
        sigmas = special.stdtrit(0.37 * len(values), 1 - FALSE_ALARMS) * np.sqrt(1 + np.pi / 2 / len(values))
        reach = max(sigmas * sd, np.log(scale.least_ratio))
        medians[metric] = float(np.median(values))
        limits[metric] = float(np.exp(np.median(logs) + scale.sign * reach) - scale.offset)
    return ComplexityPeers(medians, limits)


def check_complexity(record: PlanRecord, peers: ComplexityPeers) -> tuple[Unusual, ...]:
    """The metrics past their limits, worst first. A simple plan is never flagged."""
    past = []
    for metric, limit in peers.limits.items():
        value, median = record.complexity.get(metric, limit), peers.medians[metric]
        if SCALES[metric].sign * (value - limit) > 0:
            own, usual, most = np.log(np.array([value, median, limit]) + SCALES[metric].offset)
            past.append(Unusual(metric, value, median, limit, float((own - usual) / (most - usual))))
    return tuple(sorted(past, key=lambda unusual: -unusual.severity))
