"""A second opinion on the key numbers of each DVH, from kernel regressions on whole structures.

A network sees one voxel at a time. These see a structure's average features beside its plan's, and err differently.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitor.plans.model.sampling import spaced
from monitor.plans.profiles import CURVE, MEAN, NEAR_MAX, ORGAN_METRICS, SHARES, TARGET_METRICS
from monitor.stats.kernels import KernelRidge, fit_kernel_ridge

MAX_ROWS = 2500
MAX_GAP = 0.15
BLENDS = np.arange(7) / 10


@dataclass(frozen=True)
class Summary:
    """One structure of one plan. Doses are shares of the highest target's."""

    is_target: bool
    average: np.ndarray  # its features, and its plan's
    hottest: np.ndarray  # the same, over the part that the networks expect to be hottest
    profile: np.ndarray  # by the networks

    @property
    def metrics(self) -> tuple[int, ...]:
        return TARGET_METRICS if self.is_target else ORGAN_METRICS

    def row(self, metric: int) -> np.ndarray:
        return self.hottest if metric == NEAR_MAX else self.average


@dataclass(frozen=True)
class Opinion:
    metric: int
    regression: KernelRidge
    blend: float  # how far the metric moves from the networks' value to the regression's


def fit_opinions(summaries: Sequence[Summary], planned: np.ndarray, folds: np.ndarray) -> tuple[Opinion, ...]:
    """Each summary comes with its planned profile and its fold, and was made by networks that left that fold out."""
    opinions = []
    for metric in (*ORGAN_METRICS, *TARGET_METRICS):
        rows = spaced(np.flatnonzero([metric in summary.metrics for summary in summaries]), MAX_ROWS)
        if len(rows):
            x, own = (
                np.array([summaries[row].row(metric) for row in rows]),
                np.array([summaries[row].profile[metric] for row in rows]),
            )
            regression = fit_kernel_ridge(x, planned[rows, metric], folds[rows], folds.max() + 1, knee=0.02)
            gaps = _gaps(regression.predict(x)[np.arange(len(rows)), folds[rows]], own)
            errors = planned[rows, metric] - own - BLENDS[:, None] * gaps
            spreads = abs(errors - np.median(errors, axis=1, keepdims=True)).mean(axis=1)
            opinions.append(Opinion(metric, regression, float(BLENDS[spreads.argmin()])))
    return tuple(opinions)


def refine(opinions: Sequence[Opinion], summaries: Sequence[Summary], fold: int | None) -> list[np.ndarray]:
    """The profiles, moved at their key numbers and smoothly between them."""
    moves = np.zeros((len(summaries), len(summaries[0].profile)))
    for opinion in opinions:
        each = opinion.regression.predict(np.array([summary.row(opinion.metric) for summary in summaries]))
        own = np.array([summary.profile[opinion.metric] for summary in summaries])
        moves[:, opinion.metric] = opinion.blend * _gaps(each.mean(axis=1) if fold is None else each[:, fold], own)
    for summary, move in zip(summaries, moves, strict=True):
        if summary.is_target:
            metrics = np.array(TARGET_METRICS)
            move[CURVE] = np.interp(SHARES, SHARES[metrics - CURVE.start], move[metrics])
            move[MEAN], move[NEAR_MAX] = move[CURVE].mean(), move[CURVE][0]
        else:
            curve, top = summary.profile[CURVE], np.interp(SHARES, (0, 0.1), (1, 0))
            leeway = curve * np.maximum(1.1 - curve, 0.1) + 1e-6  # most where the dose falls off
            move[CURVE] = top * move[NEAR_MAX] + (1 - top) * move[MEAN] * leeway / leeway.mean()
    return [summary.profile + move for summary, move in zip(summaries, moves, strict=True)]


def _gaps(second: np.ndarray, own: np.ndarray) -> np.ndarray:
    reach = np.minimum(own / 2, MAX_GAP)
    return np.clip(second - own, -reach, reach)
