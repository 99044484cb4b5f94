"""A model on one stream's own plans: errors, false flags, injected poor plans and a learning curve."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from monitor.config.methods import Method, PlanSettings
from monitor.errors import FitError
from monitor.plans.checks.excess import excesses
from monitor.plans.dvh import doses_at, dvh_of_samples
from monitor.plans.model.predictor import Expectation
from monitor.plans.model.selection import ModelSelection
from monitor.plans.profiles import MEAN, top_dose_gy
from monitor.plans.records import PlanRecord

EXTRAS_GY = (5.0, 8.0)
CURVE_SIZES = (12, 20, 40, 80, 160)
CURVE_METHODS: tuple[Method, ...] = ("network", "dvh", "svdl")
CURVE_TEST_PLANS = 40

Curves = dict[Method, dict[int, list[Expectation]]]


@dataclass(frozen=True)
class Performance:
    """One model's out-of-fold results."""

    expectations: list[Expectation]
    flagged: list[bool]
    caught: list[tuple[str, float, bool]]  # for each poor plan made: its organ, its extra dose, and the outcome

    def percents_caught(self, organ: str | None = None) -> list[float | None]:
        chosen = [(gy, hit) for name, gy, hit in self.caught if organ in (None, name)]
        return [percent([hit for gy, hit in chosen if gy == extra_gy]) for extra_gy in EXTRAS_GY]


def measure(selection: ModelSelection, method: Method, settings: PlanSettings) -> Performance:
    predictor = selection.predictor(method)
    limits = settings.min_excess_gy, selection.dvh.limits.studentized
    result = Performance([], [], [])
    for place in selection.comparable:
        record = selection.records[place]
        held_out = selection.results[method].expected[place], selection.verdicts[place]
        expectation = predictor.compare(record, *held_out)
        result.expectations.append(expectation)
        result.flagged.append(bool(excesses(expectation, *limits)))
        organs = [name for name, organ in expectation.organs.items() if organ.planned_gy[MEAN] >= 0]
        for organ, extra_gy in product(organs, EXTRAS_GY):
            if organ in record.organs and (poor := with_raised_mean(record, organ, extra_gy)):
                found = excesses(predictor.compare(poor, *held_out), *limits)
                hit = any(excess.organ == organ and excess.flag == "residual" for excess in found)
                result.caught.append((organ, extra_gy, hit))
    return result


def with_raised_mean(record: PlanRecord, organ: str, extra_gy: float) -> PlanRecord | None:
    """The organ's DVH with its mean raised, most where it was coldest and not at all inside the targets.

    None when the part outside the targets cannot take that much without passing the prescription.
    """
    dvh = record.dvhs[organ]
    doses_gy = doses_at(dvh, (np.arange(500) + 0.5) / 500)
    overlap = record.organs[organ].union.overlap
    edge_gy = float(doses_at(dvh, np.array(overlap))) if overlap else np.inf
    headroom_gy = np.maximum(min(top_dose_gy(record), edge_gy) - doses_gy, 0)
    if headroom_gy.mean() <= extra_gy:
        return None
    raised = dvh_of_samples(doses_gy + headroom_gy * extra_gy / headroom_gy.mean(), 1.0)
    raised = replace(raised, volume_cc=dvh.volume_cc, covered=dvh.covered, mean_gy=dvh.mean_gy + extra_gy)
    return replace(record, dvhs=record.dvhs | {organ: raised})


def learning_curve(selection: ModelSelection, settings: PlanSettings) -> Curves:
    """What each method expects of the same test plans, by the number of plans that it was trained on."""
    records = [selection.records[place] for place in np.random.default_rng(0).permutation(selection.comparable)]
    count = min(len(records) // 3, CURVE_TEST_PLANS)
    tests, pool = records[:count], records[count:]
    curves: Curves = {name: {} for name in CURVE_METHODS if name in selection.results}
    for size in [size for size in CURVE_SIZES if size < 0.8 * len(pool)] + [len(pool)]:
        try:
            smaller = ModelSelection(pool[:size], settings.model_copy(update={"min_plans": size}))
        except FitError:  # so few plans may share no organ
            continue
        for method, curve in curves.items():
            curve[size] = list(map(smaller.predictor(method).expect, tests))
    return curves


def organ_doses(expectations: Sequence[Expectation], metric: int, organs: Sequence[str] = ()) -> np.ndarray:
    """Planned doses, expected doses and z, for these organs or else for all."""
    found = [organ for plan in expectations for name, organ in plan.organs.items() if not organs or name in organs]
    rows = np.reshape([(organ.planned_gy[metric], organ.gy[metric], organ.z[metric]) for organ in found], (-1, 3))
    return rows[np.isfinite(rows[:, 0])].T


def mean_error_gy(expectations: Sequence[Expectation], metric: int, organs: Sequence[str] = ()) -> float | None:
    planned_gy, expected_gy, _ = organ_doses(expectations, metric, organs)
    return float(abs(planned_gy - expected_gy).mean()) if len(planned_gy) else None


def percent(outcomes: Sequence[bool]) -> float | None:
    return 100 * float(np.mean(outcomes)) if outcomes else None
