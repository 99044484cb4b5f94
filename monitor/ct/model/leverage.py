"""Patients so unlike the rest that the model cannot judge them well: hat values of the continuous predictors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from monitor.ct.model.regression import Rows
from monitor.ct.size import DIAMETER, TERMS, measurements
from monitor.ct.streams import Scans
from monitor.stats.least_squares import LinearFit, fit_linear

_MARKED_SHARE = 0.005  # few enough to list in a report
_LEAST_EVENTS, _MOST_EVENTS = 20, 50_000  # more would cost time, and not move the limit


@dataclass(frozen=True)
class Hat:
    """For the events of one age band that record the same predictors."""

    fit: LinearFit
    thinning: float  # events for each one that was fitted
    limit: float


def fit_hats(scans: Scans, dose: Rows, usable: np.ndarray) -> dict[str, Hat]:
    hats = {}
    for name, rows, x in _alike(scans, dose, usable):
        if len(rows) >= _LEAST_EVENTS:
            sample = x[:: len(x) // _MOST_EVENTS + 1]
            fit = fit_linear(sample, np.zeros(len(sample)))
            # In a small table, the share would mark the least ordinary patient, however ordinary.
            if_normal = (1 + chdtri(max(fit.parameters - 1, 1), _MARKED_SHARE)) / fit.rows
            limit = max(float(np.quantile(fit.hat(sample), 1 - _MARKED_SHARE)), float(if_normal))
            hats[name] = Hat(fit, len(x) / len(sample), limit)
    return hats


def leverage(hats: dict[str, Hat], scans: Scans, dose: Rows, learnt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each event's leverage, and whether it is high."""
    values, high = np.full(len(scans), np.nan), np.zeros(len(scans), bool)
    for name, rows, x in _alike(scans, dose, np.ones(len(scans), bool)):
        if hat := hats.get(name):
            distance = hat.fit.hat(x)
            high[rows] = distance > hat.limit * (1 + 1e-9)
            distance /= hat.thinning
            values[rows] = np.where(learnt[rows], distance, distance / (1 + distance))
    return values, high


def _alike(scans: Scans, dose: Rows, chosen: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    predictors = measurements(scans)
    by_diameter = dose.spread == DIAMETER
    predictors["diameter_cm"] = np.where(by_diameter, dose.terms[:, 0], np.nan)  # heads and trunks on one scale
    for name in ("weight_kg", "height_cm"):
        predictors[name][by_diameter] = np.nan
    predictors |= {name: scans.numbers(name) for name in dose.term_names[len(TERMS) :: 2]}
    bands, band = np.unique(scans.streams["band"].to_numpy(str), return_inverse=True)
    pattern = band[scans.stream]
    for values in predictors.values():
        pattern = 2 * pattern + np.isfinite(values)
    for code in np.unique(pattern[chosen]):
        rows = np.flatnonzero(chosen & (pattern == code))
        if names := [name for name, values in predictors.items() if np.isfinite(values[rows[0]])]:
            label = "|".join([bands[band[scans.stream[rows[0]]]], *names])
            yield label, rows, np.column_stack([predictors[name][rows] for name in names])
