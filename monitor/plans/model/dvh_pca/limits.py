"""The pelvic paper's DVH model for one stream, with limits calibrated per plan on out-of-fold results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from monitor.plans.model.dvh_pca.organ import STUDENTIZED_LIMIT, Cleaning, OrganModel, fit_cleaned, fit_organ
from monitor.plans.model.dvh_pca.table import OrganTable, curve_as_dvh, organ_table, training_tables
from monitor.plans.records import Dvh, PlanRecord
from monitor.stats.limits import tail_limit

MIN_PLANS = 10
FOLDS = 10
# The shares of ordinary plans, over all their organs, that the limits aim to flag.
LEVERAGE_RATE = 0.025
STUDENTIZED_RATE = 0.008
# Calibration may not go below the textbook's 3p/n, nor so high that a few odd training plans switch the check off.
HAT_RATIO_RANGE = (3.0, 25.0)
MIN_EXCESS_GY = 2.0
BAND_SDS = 1.96


@dataclass(frozen=True)
class OrganScore:
    expected: Dvh
    curve_sd: np.ndarray  # of the volume fraction, at each of `expected`'s doses
    mean_gy: float | None  # as planned; None without a dose
    mean_sd_gy: float
    hat: float
    hat_limit: float
    studentized: float | None
    studentized_limit: float
    out_of_range: tuple[str, ...]
    plan_unusual: bool = False  # in this organ or another: one patient's organs share their targets

    @property
    def low_gy(self) -> float:
        return max(self.expected.mean_gy - BAND_SDS * self.mean_sd_gy, 0.0)

    @property
    def high_gy(self) -> float:
        return self.expected.mean_gy + BAND_SDS * self.mean_sd_gy

    @property
    def leverage(self) -> float:
        """The plan's diagonal of the hat matrix, were it added to the training plans."""
        return 1 - 1 / (1 + self.hat)

    @property
    def leverage_limit(self) -> float:
        return 1 - 1 / (1 + self.hat_limit)

    @property
    def unusual(self) -> bool:
        return self.hat > self.hat_limit

    @property
    def poorly_spared(self) -> bool:
        if self.plan_unusual or self.studentized is None or self.mean_gy is None:
            return False
        return self.studentized > self.studentized_limit and self.mean_gy - self.expected.mean_gy >= MIN_EXCESS_GY

    def band(self) -> tuple[Dvh, Dvh]:
        """The expected DVH's 95% band, dose by dose."""
        low, high = ((self.expected.fraction + side * BAND_SDS * self.curve_sd).clip(0, 1) for side in (-1, 1))
        return (
            replace(self.expected, mean_gy=self.low_gy, fraction=np.minimum.accumulate(low)),
            replace(self.expected, mean_gy=self.high_gy, fraction=np.maximum.accumulate(high[::-1])[::-1]),
        )


@dataclass(frozen=True)
class Limits:
    hat_ratio: float = np.inf  # a plan's hat value over the mean leverage, p/n
    studentized: float = np.inf
    spread: float = 1.0  # out-of-fold errors over those that the fits expect, which stepwise selection flatters


@dataclass(frozen=True)
class DvhModel:
    organs: dict[str, Cleaning]
    limits: Limits
    leverage_limits: dict[str, float]  # by organ, from labelled groups; these replace the calibrated limit
    held_out: tuple[dict[str, OrganScore], ...] = ()  # each training plan, by a fit that left it out

    def score(self, record: PlanRecord) -> dict[str, OrganScore]:
        """Every modelled organ that the plan has. It needs neither voxels nor a dose."""
        scores = {}
        for organ, cleaning in self.organs.items():
            table = organ_table([record], organ)
            if len(table):
                scores[organ] = self._score(cleaning.model, table, [record], organ)[0]
        return _as_one_plan(scores)

    def clean(self, organ: str, table: OrganTable) -> Cleaning:
        """Fit one organ afresh, removing geometric outliers by this model's limit."""
        if organ in self.leverage_limits:
            return fit_cleaned(table, leverage_limit=self.leverage_limits[organ])
        return fit_cleaned(table, self.limits.hat_ratio)

    def _score(
        self, model: OrganModel, table: OrganTable, records: Sequence[PlanRecord], organ: str
    ) -> list[OrganScore]:
        x = model.features.of(table)
        curves, hats, studentized = model.curves(x), model.hat(x), model.studentized(x, table.curves)
        variances = (self.limits.spread * model.score_sds(x)) ** 2
        curve_sds = np.sqrt(variances @ model.dvh.components**2)
        sum_sds = np.sqrt(variances @ model.dvh.components.sum(axis=1) ** 2)
        cut = self.leverage_limits.get(organ)
        hat_limit = self.limits.hat_ratio * model.mean_leverage if cut is None else cut / (1 - cut)
        scores = []
        for row, place in enumerate(table.plans):
            record, dosed = records[place], not np.isnan(studentized[row])
            expected = curve_as_dvh(curves[row], float(table.prescription_gy[row]), record.organs[organ].volume_cc)
            scores.append(
                OrganScore(
                    expected=replace(expected, fraction=expected.fraction.astype(np.float32)),
                    curve_sd=np.pad((curve_sds[row, 1:] + curve_sds[row, :-1]) / 2, 1).astype(np.float32),
                    mean_gy=record.dvhs[organ].mean_gy if dosed else None,
                    mean_sd_gy=float(sum_sds[row] * expected.bin_gy),
                    hat=float(hats[row]),
                    hat_limit=hat_limit,
                    studentized=float(studentized[row]) if dosed else None,
                    studentized_limit=self.limits.studentized,
                    out_of_range=model.out_of_range(x[row]),
                )
            )
        return scores


def fit_dvh_model(
    records: Sequence[PlanRecord], leverage_limits: Mapping[str, float] | None = None, *, calibrate: bool = True
) -> DvhModel:
    """Model each organ that has a dose in MIN_PLANS plans.

    Without `calibrate` it is twenty times quicker, for comparing predictions: it flags nothing and holds nothing out.
    """
    cuts = dict(leverage_limits or {})
    tables = training_tables(records, MIN_PLANS)
    if not calibrate or not tables:
        unscored: tuple[dict[str, OrganScore], ...] = tuple({} for _ in records)
        return DvhModel({organ: fit_cleaned(table) for organ, table in tables.items()}, Limits(), {}, unscored)

    raw = [(fit_organ(rest, 1), held) for table in tables.values() for rest, held in table.folds(FOLDS)]
    clean = DvhModel({}, _calibrate(raw, len(records)), cuts).clean
    folds = [(organ, clean(organ, rest).model, held) for organ in tables for rest, held in tables[organ].folds(FOLDS)]
    limits = _calibrate([(model, held) for _, model, held in folds], len(records))
    fitted = DvhModel({organ: clean(organ, table) for organ, table in tables.items()}, limits, cuts)
    held_out: tuple[dict[str, OrganScore], ...] = tuple({} for _ in records)
    for organ, model, held in folds:
        for place, score in zip(held.plans, fitted._score(model, held, records, organ), strict=True):
            held_out[place][organ] = score
    return replace(fitted, held_out=tuple(map(_as_one_plan, held_out)))


def fitting_streams(record: PlanRecord, models: Mapping[str, DvhModel]) -> list[str]:
    """The streams whose models know most of the plan's organs and find none unusual, the closest fit first."""
    strain = {}
    for stream, model in models.items():
        scores = model.score(record).values()
        if 2 * len(scores) > len(record.organs) and not any(score.unusual for score in scores):
            strain[stream] = max(score.hat / score.hat_limit for score in scores)
    return sorted(strain, key=strain.__getitem__)


def _as_one_plan(scores: dict[str, OrganScore]) -> dict[str, OrganScore]:
    unusual = any(score.unusual for score in scores.values())
    return {organ: replace(score, plan_unusual=unusual) for organ, score in scores.items()}


def _calibrate(folds: Sequence[tuple[OrganModel, OrganTable]], plans: int) -> Limits:
    """Limits on each plan's worst organ, so that a site with many organs gets no more false flags."""
    hat_ratios, worst, residuals = np.full(plans, np.nan), np.full(plans, np.nan), []
    for model, held in folds:
        x = model.features.of(held)
        residuals.append(model.studentized(x, held.curves))
        np.fmax.at(hat_ratios, held.plans, model.hat(x) / model.mean_leverage)
        np.fmax.at(worst, held.plans, residuals[-1])
    return Limits(
        hat_ratio=float(np.clip(np.exp(tail_limit(np.log(hat_ratios), LEVERAGE_RATE)), *HAT_RATIO_RANGE)),
        studentized=max(tail_limit(worst, STUDENTIZED_RATE), STUDENTIZED_LIMIT),
        spread=max(float(np.quantile(np.abs(np.concatenate(residuals)), 0.9)) / 1.645, 1.0),
    )
