"""Two sets of plans compared at equal anatomy, from their doses alone, so that no refit can hide a change."""

from collections.abc import Sequence

import numpy as np

from monitor.plans.profiles import top_dose_gy
from monitor.plans.records import DTH_EDGES_MM, PlanRecord
from monitor.stats.contrast import Contrast, contrast

LEAST_SD = 0.01  # of log dose, so that near-identical plans still give an interval
LEAST_SHARE = 0.01  # of the prescription, so that an organ out of the beam has a logarithm


def _row(record: PlanRecord, organ: str) -> list[float]:
    """Log dose, and then how much of the organ lies near the targets."""
    geometry = record.organs[organ]
    # The shares within 15, 0 and 40 mm. The 0.1 gives a distant organ a logarithm.
    near = np.log(np.interp([15, 0, 40], DTH_EDGES_MM, geometry.union.dth) + 0.1)
    near_highest = np.log(np.interp(15, DTH_EDGES_MM, geometry.highest.dth) + 0.1)
    share = max(record.dvhs[organ].mean_gy / top_dose_gy(record), LEAST_SHARE)
    return [np.log(share), *near, near_highest, np.log(max(geometry.union.target_cc, 1))]


def compare_organ(first: Sequence[PlanRecord], second: Sequence[PlanRecord], organ: str) -> Contrast | None:
    """The log of the organ's mean dose in the `second` plans over the `first`, as shares of their prescriptions."""
    rows = [
        [side, *_row(record, organ)]
        for side, records in enumerate((first, second))
        for record in records
        if organ in record.dvhs and organ in record.organs
    ]
    table = np.array(rows, float).reshape(-1, 7)
    table = table[np.isfinite(table).all(axis=1)]
    plans = np.arange(len(table))
    return contrast(table[:, 1], table[:, 0] > 0, table[:, 2:], np.zeros_like(plans), plans, LEAST_SD)
