"""The pelvic paper's DVH model for one stream, cleaned of outliers, with limits from out-of-fold results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from monitor.plans.model.dvh_pca.organ import DOSE_STEP, OrganModel, OrganTable, fit_organ, organ_table, training_tables
from monitor.plans.records import Dvh, PlanRecord
from monitor.stats.limits import tail_limit

FOLDS = 10
STUDENTIZED_LIMIT = 3.0  # as in the paper
# Each kind of cleaning removes at most this share, so that it cannot whittle a site down to its dullest plans.
MAX_CLEANED_SHARE = 0.15
# The shares of ordinary plans, over all their organs, that the limits aim to flag.
LEVERAGE_RATE = 0.025
STUDENTIZED_RATE = 0.008
# Calibration may not go below the textbook's 3p/n, nor so high that a few odd training plans switch the check off.
HAT_RATIO_RANGE = (3.0, 25.0)
MIN_EXCESS_GY = 2.0  # in mean dose; less is not worth a flag


@dataclass(frozen=True)
class OrganScore:
    expected: Dvh
    mean_gy: float  # as planned; NaN without a dose
    hat: float
    hat_limit: float
    studentized: float | None
    poorly_spared: bool
    out_of_range: tuple[str, ...]

    @property
    def leverage(self) -> float:
        """The plan's diagonal of the hat matrix, were it added to the training plans."""
        return 1 - 1 / (1 + self.hat)

    @property
    def unusual(self) -> bool:
        return self.hat > self.hat_limit


Scores = dict[str, OrganScore]  # one plan's, by organ


@dataclass(frozen=True)
class Cleaning:
    """A model fitted after the paper's cleaning, and the places of the plans that each step removed."""

    model: OrganModel
    geometric: tuple[int, ...]
    dosimetric: tuple[int, ...]


@dataclass(frozen=True)
class Limits:
    hat_ratio: float = np.inf  # a plan's hat value over the mean leverage, p/n
    studentized: float = np.inf
    spread: float = 1.0  # unused, but format 0001 stored it


@dataclass(frozen=True)
class DvhModel:
    organs: dict[str, Cleaning]
    limits: Limits
    leverage_limits: dict[str, float]  # by organ, from labelled groups; these replace the calibrated limit
    held_out: tuple[Scores, ...] = ()  # each training plan, by a fit that left it out

    def score(self, record: PlanRecord) -> Scores:
        """Every modelled organ that the plan has. It needs neither voxels nor a dose."""
        scores = {}
        for organ, cleaning in self.organs.items():
            if table := organ_table([record], organ):
                scores[organ] = next(self._scores(organ, cleaning.model, table, [record]))
        return _as_one_plan(scores)

    def clean(self, organ: str, table: OrganTable) -> Cleaning:
        """Fit one organ without its geometric outliers, then without poorly spared plans until none is left."""
        allowance = int(MAX_CLEANED_SHARE * len(table))
        model = fit_organ(table, 1)
        found = model.influence(table)
        removed = _worst(found.leverage, 1 - 1 / (1 + self._hat_limit(organ, model)), allowance)
        geometric = table.plans[removed].tolist()
        dosimetric: list[int] = []
        while True:
            if removed.any():
                table = table[~removed]
                found = fit_organ(table, 1).influence(table)
            removed = _worst(found.studentized, STUDENTIZED_LIMIT, allowance - len(dosimetric))
            if not removed.any():
                return Cleaning(fit_organ(table), tuple(geometric), tuple(dosimetric))
            dosimetric += table.plans[removed].tolist()

    def _hat_limit(self, organ: str, model: OrganModel) -> float:
        cut = self.leverage_limits.get(organ)
        return self.limits.hat_ratio * model.mean_leverage if cut is None else cut / (1 - cut)

    def _scores(
        self, organ: str, model: OrganModel, table: OrganTable, records: Sequence[PlanRecord]
    ) -> Iterator[OrganScore]:
        x = model.features.of(table)
        curves = model.curves(x)
        hats, studentized = model.diagnose(x, table.curves)
        for row, place in enumerate(table.plans):
            record = records[place]
            expected = _as_dvh(curves[row], float(table.prescription_gy[row]), record.organs[organ].volume_cc)
            residual = float(studentized[row])
            mean_gy = np.nan if np.isnan(residual) else record.dvhs[organ].mean_gy
            yield OrganScore(
                expected=expected,
                mean_gy=mean_gy,
                hat=float(hats[row]),
                hat_limit=self._hat_limit(organ, model),
                studentized=None if np.isnan(residual) else residual,
                poorly_spared=residual > self.limits.studentized and mean_gy - expected.mean_gy >= MIN_EXCESS_GY,
                out_of_range=model.out_of_range(x[row]),
            )


def fit_dvh_model(records: Sequence[PlanRecord], leverage_limits: Mapping[str, float] | None = None) -> DvhModel:
    tables = training_tables(records)
    held_out: list[Scores] = [{} for _ in records]
    if not tables:
        return DvhModel({}, Limits(), {}, tuple(held_out))

    # Cleaning needs a limit on leverage, so the first limits come from fits without it.
    splits = [(organ, rest, held) for organ, table in tables.items() for rest, held in table.folds(FOLDS)]
    limits = _calibrate([(fit_organ(rest, 1), held) for _, rest, held in splits], len(records))
    first = DvhModel({}, limits, dict(leverage_limits or {}))
    folds = [(organ, first.clean(organ, rest).model, held) for organ, rest, held in splits]
    limits = _calibrate([(model, held) for _, model, held in folds], len(records))
    fitted = replace(first, organs={organ: first.clean(organ, tables[organ]) for organ in tables}, limits=limits)
    for organ, model, held in folds:
        for place, score in zip(held.plans, fitted._scores(organ, model, held, records), strict=True):
            held_out[place][organ] = score
    return replace(fitted, held_out=tuple(map(_as_one_plan, held_out)))


def fitting_streams(record: PlanRecord, models: Mapping[str, DvhModel]) -> list[str]:
    """The streams whose models know most of the plan's organs and find none unusual, the closest fit first."""
    worst_hat = {}
    for stream, model in models.items():
        scores = model.score(record).values()
        if 2 * len(scores) > len(record.organs) and not any(score.unusual for score in scores):
            worst_hat[stream] = max(score.hat / score.hat_limit for score in scores)
    return sorted(worst_hat, key=worst_hat.__getitem__)


def _as_dvh(curve: np.ndarray, prescription_gy: float, volume_cc: float) -> Dvh:
    """The nearest valid DVH to a curve, which a regression may have left rising or outside 0 to 1."""
    curve = np.sort(curve.clip(0, 1))[::-1]
    fraction = np.concatenate([[1], (curve[:-1] + curve[1:]) / 2, [0]])
    bin_gy = DOSE_STEP * prescription_gy
    return Dvh(volume_cc, 1.0, float(curve.sum() * bin_gy), bin_gy, fraction.astype(np.float32))


def _as_one_plan(scores: Scores) -> Scores:
    """A patient's organs share their targets, so none is called poorly spared when any is unusual."""
    if any(score.unusual for score in scores.values()):
        return {organ: replace(score, poorly_spared=False) for organ, score in scores.items()}
    return scores


def _worst(values: np.ndarray, limit: float, at_most: int) -> np.ndarray:
    return (values > limit) & (np.argsort(np.argsort(-values)) < at_most)


def _calibrate(folds: Sequence[tuple[OrganModel, OrganTable]], plans: int) -> Limits:
    """Limits on each plan's worst organ, so that a site with many organs gets no more false flags."""
    hat_ratios, worst = np.full((2, plans), np.nan)
    for model, held in folds:
        hats, studentized = model.diagnose(model.features.of(held), held.curves)
        np.fmax.at(hat_ratios, held.plans, hats / model.mean_leverage)
        np.fmax.at(worst, held.plans, studentized)
    return Limits(
        hat_ratio=float(np.clip(np.exp(tail_limit(np.log(hat_ratios), LEVERAGE_RATE)), *HAT_RATIO_RANGE)),
        studentized=max(tail_limit(worst, STUDENTIZED_RATE), STUDENTIZED_LIMIT),
    )
