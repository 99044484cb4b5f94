"""From one model's out-of-fold errors: a correction for each metric, its spread, and a limit for whole plans.

Tables are arrays of (plan, structure, metric), in shares of the highest target's dose, with NaN for what is absent.
"""

from dataclasses import dataclass

import numpy as np

from monitor.plans.model.dvh_pca.organ import MIN_PLANS, known_mean
from monitor.plans.profiles import CURVE, MEAN, NEAR_MAX, ORGAN_METRICS
from monitor.stats.limits import tail_limit
from monitor.stats.robust import huber_weights

FALSE_ALARM_RATES = (0.028, 0.004)  # of plans, over all their organs: for means, and for near maxima
LIMIT_RANGE = (3.0, 6.0)  # never below 3σ, nor so high that a few poor training plans switch the check off
COMMON_SDS = 1.5  # the most that any other organ counts toward a plan's common level
LEAST_SD = 0.004  # about 0.3 Gy, however alike the plans are
GROWTH_ENDS = 0.33  # errors grow with the expected dose only where it is low
POOLING_PLANS = 6  # the weight of all organs' spread in one organ's
RIDGE = np.array([2.0, 0.5, 0.1])  # on the intercept, the prediction, and the DVH model's difference from it


@dataclass(frozen=True)
class Calibration:
    pivot: np.ndarray  # the typical prediction
    coefficients: np.ndarray
    scale: np.ndarray  # NaN for a structure seen too seldom
    power: np.ndarray  # by metric: spread grows as this power of the expected dose
    correlation: np.ndarray  # between two organs' residuals in one plan, for the mean and the near maximum
    limits: np.ndarray  # on `standing_out`, for the same two

    def correct(self, predicted: np.ndarray, by_dvh: np.ndarray) -> np.ndarray:
        return _corrected(predicted, _design(predicted, by_dvh, self.pivot), self.coefficients)

    def sd(self, expected: np.ndarray) -> np.ndarray:
        return np.maximum(self.scale * _growth(expected, self.power), LEAST_SD)


def calibrate(
    planned: np.ndarray,
    predicted: np.ndarray,
    by_dvh: np.ndarray,
    folds: np.ndarray,
    organs: np.ndarray,
    matters: np.ndarray,
) -> tuple[Calibration, np.ndarray]:
    """The calibration, and each plan's expected doses under a correction fitted without its fold.

    `matters` is the least excess that may be flagged. Smaller ones cannot raise the limits, however many σ they are.
    """
    errors = planned - predicted
    pivot = known_mean(np.where(np.isfinite(errors), predicted, np.nan))
    design = _design(predicted, by_dvh, pivot)
    expected = np.empty_like(predicted)
    for fold in np.unique(folds):
        held = folds == fold
        expected[held] = _corrected(predicted[held], design[held], _regress(design[~held], errors[~held]))

    excess = planned - expected
    scale, power = _fit_spread(excess, expected, organs)
    z = (excess / np.maximum(scale * _growth(expected, power), LEAST_SD))[:, organs]
    correlation = _correlation(z)
    size = (excess / np.maximum(matters, 1e-9))[:, organs][..., ORGAN_METRICS]
    z = standing_out(z, correlation)
    worst = np.fmax.reduce(np.where(size < 1, np.minimum(z, LIMIT_RANGE[0] * size), z), axis=1)
    limits = np.clip([tail_limit(*pair) for pair in zip(worst.T, FALSE_ALARM_RATES, strict=True)], *LIMIT_RANGE)
    return Calibration(pivot, _regress(design, errors), scale, power, correlation, limits), expected


def standing_out(z: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Each organ's z for its mean and near maximum, given the same plan's other organs.

    Organs err together, as when a plan's dose falls off more slowly everywhere. Allowing for that sharpens the test
    of one organ. The allowance is capped, so a plan that is poor everywhere still stands out.
    """
    z = z[..., ORGAN_METRICS]
    capped = np.nan_to_num(z.clip(-COMMON_SDS, COMMON_SDS))
    others = np.isfinite(z).sum(axis=-2, keepdims=True) - np.isfinite(z)
    weight = correlation / (1 + (others - 1) * correlation)
    common = weight * (capped.sum(axis=-2, keepdims=True) - capped)
    return (z - common) / np.sqrt(1 - others * correlation * weight)


def known_median(values: np.ndarray) -> np.ndarray:
    return np.ma.median(np.ma.masked_invalid(values), axis=0).filled(0)


def _design(predicted: np.ndarray, by_dvh: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    columns = np.ones_like(predicted), predicted - pivot, (by_dvh - predicted).clip(-0.15, 0.15)
    return np.nan_to_num(np.stack(columns, axis=-1))


def _regress(design: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Huber ridge regressions, one for each structure and metric."""
    knee = 1.5 * known_median(abs(errors - known_median(errors))) + 1e-4
    known = np.isfinite(errors)
    errors = np.nan_to_num(errors)
    weights = known.astype(float)
    for _ in range(8):
        weighted = design * weights[..., None]
        gram = np.einsum("psma,psmb->smab", weighted, design) + np.diag(RIDGE)
        coefficients = np.linalg.solve(gram, np.einsum("psma,psm->sma", weighted, errors)[..., None])[..., 0]
        weights = known * huber_weights(errors - (design * coefficients).sum(axis=-1), knee)
    return coefficients


def _corrected(predicted: np.ndarray, design: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    expected = np.maximum(predicted + (design * coefficients).sum(axis=-1), 0)
    expected[..., CURVE] = -np.sort(-expected[..., CURVE])
    expected[..., NEAR_MAX] = np.maximum(expected[..., NEAR_MAX], expected[..., MEAN])
    return expected


def _growth(expected: np.ndarray, power: np.ndarray | float) -> np.ndarray:
    return (np.minimum(expected, GROWTH_ENDS) + 0.03) ** power


def _fit_spread(errors: np.ndarray, expected: np.ndarray, organs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Winsorised mean absolute errors, pooled toward all organs' when thin, under the likeliest power."""
    counts = np.isfinite(errors).sum(axis=0)
    powers = np.array([0.0, 0.25, 0.5, 0.75])
    scales, costs = [], []
    for power in powers:
        sizes = abs(errors) / _growth(expected, power)
        sizes = np.minimum(sizes, 4 * known_median(sizes) + LEAST_SD)
        own = known_mean(sizes)
        pooled = np.where(organs[:, None], known_mean(sizes[:, organs], (0, 1)), own)
        scale = (counts * own + POOLING_PLANS * pooled) / (counts + POOLING_PLANS) + 1e-9
        scales.append(scale * np.sqrt(np.pi / 2))
        costs.append(np.nansum((sizes / scale + np.log(scale * _growth(expected, power)))[:, organs], axis=(0, 1)))
    best = np.argmin(costs, axis=0)
    scale = np.take_along_axis(np.array(scales), best[None, None], axis=0)[0]
    return np.where(counts >= MIN_PLANS, scale, np.nan), powers[best]


def _correlation(z: np.ndarray) -> np.ndarray:
    z = z[..., ORGAN_METRICS].clip(-2.5, 2.5)
    counts = np.isfinite(z).sum(axis=1)
    products = (np.nansum(z, axis=1) ** 2 - np.nansum(z**2, axis=1)).sum(axis=0)
    pairs = np.maximum((counts * (counts - 1)).sum(axis=0), 1)
    return np.clip(products / pairs / np.maximum(known_mean(z**2, (0, 1)), 0.25), 0, 0.5)
