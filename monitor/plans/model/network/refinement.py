"""Kernel refinement: regressions on whole structures adjust the key numbers of each DVH.

A network sees one voxel at a time. These see a structure's average features beside its plan's, and err differently.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitor.plans.model.sampling import spaced
from monitor.plans.profiles import CURVE, MEAN, NEAR_MAX, ORGAN_METRICS, SHARES, TARGET_METRICS
from monitor.stats.kernels import KernelRidge, fit_kernel_ridge

MAX_ROWS = 2500  # time grows with their cube
MAX_GAP = 0.15  # the most that a regression may differ from the networks
BLENDS = np.arange(7) / 10


@dataclass(frozen=True)
class Summary:
    """One structure of one plan. Doses are shares of the highest target's."""

    is_target: bool
    average: np.ndarray  # its features, and its plan's
    hottest: np.ndarray  # the same, over the part that the networks expect to be hottest
    profile: np.ndarray  # by the networks

    def row(self, metric: int) -> np.ndarray:
        return self.hottest if metric == NEAR_MAX else self.average


@dataclass(frozen=True)
class Refiner:
    metric: int
    regression: KernelRidge
    blend: float  # how far the metric moves from the networks' value to the regression's


def fit_refiners(summaries: Sequence[Summary], planned: np.ndarray, folds: np.ndarray) -> tuple[Refiner, ...]:
    """Each summary comes with its planned profile and its fold, and was made by networks that left that fold out."""
    is_target = np.array([summary.is_target for summary in summaries])
    refiners = []
    for metric in (*ORGAN_METRICS, *TARGET_METRICS):
        rows = spaced(np.flatnonzero(is_target == (metric in TARGET_METRICS)), MAX_ROWS)
        if len(rows):
            x = np.array([summaries[row].row(metric) for row in rows])
            own = np.array([summaries[row].profile[metric] for row in rows])
            regression = fit_kernel_ridge(x, planned[rows, metric], folds[rows], folds.max() + 1, knee=0.02)
            gaps = _gaps(regression.predict(x)[np.arange(len(rows)), folds[rows]], own)
            errors = planned[rows, metric] - own - BLENDS[:, None] * gaps
            spreads = abs(errors - np.median(errors, axis=1, keepdims=True)).mean(axis=1)
            refiners.append(Refiner(metric, regression, float(BLENDS[spreads.argmin()])))
    return tuple(refiners)


def refine(refiners: Sequence[Refiner], summaries: Sequence[Summary], fold: int | None) -> np.ndarray:
    """The profiles, moved at their key numbers and smoothly between them."""
    profiles = np.array([summary.profile for summary in summaries])
    moves = np.zeros(profiles.shape)
    for refiner in refiners:
        each = refiner.regression.predict(np.array([summary.row(refiner.metric) for summary in summaries]))
        regressed = each.mean(axis=1) if fold is None else each[:, fold]
        moves[:, refiner.metric] = refiner.blend * _gaps(regressed, profiles[:, refiner.metric])
    for summary, move in zip(summaries, moves, strict=True):
        if summary.is_target:
            metrics = np.array(TARGET_METRICS)
            move[CURVE] = np.interp(SHARES, SHARES[metrics - CURVE.start], move[metrics])
            move[MEAN], move[NEAR_MAX] = move[CURVE].mean(), move[CURVE][0]
        else:
            curve = summary.profile[CURVE]
            top = np.interp(SHARES, (0, 0.1), (1, 0))  # the hottest tenth follows the near maximum
            leeway = curve * np.maximum(1.1 - curve, 0.1) + 1e-6  # most where the dose falls off
            move[CURVE] = top * move[NEAR_MAX] + (1 - top) * move[MEAN] * leeway / leeway.mean()
    return profiles + moves


def _gaps(regressed: np.ndarray, own: np.ndarray) -> np.ndarray:
    reach = np.minimum(own / 2, MAX_GAP)
    return np.clip(regressed - own, -reach, reach)
