"""One stream's model: chosen by cross-validation, checked, and kept with its out-of-fold results."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import compress

import numpy as np

from monitor.config.methods import Method, PlanSettings
from monitor.errors import FitError
from monitor.plans.model.complexity_peers import ComplexityPeers, fit_peers
from monitor.plans.model.lung_bound import LungBound, Room, fit_lung_bound
from monitor.plans.model.predictor import DvhVerdict, Expectation, Predictor
from monitor.plans.model.selection import ModelSelection
from monitor.plans.profiles import MEAN
from monitor.plans.records import PlanCase, PlanRecord
from monitor.stats.control_charts import CLIP

RECHOOSE_SHARE = 0.25  # of the training plans, unseen by the last choice of model


@dataclass(frozen=True)
class Point:
    """A plan on its stream's control chart."""

    case: int
    at: datetime
    z: float  # the average over the plan's organ means
    excess_gy: dict[str, float]
    expected_gy: dict[str, float]
    live: bool = False  # it came after the reference, as news, and so moves the sums


@dataclass(frozen=True)
class HeldOut:
    """Each training plan, as seen by fits that left it out."""

    cases: tuple[int, ...]
    digests: tuple[str, ...]
    folds: np.ndarray
    expected: np.ndarray
    verdicts: tuple[dict[str, DvhVerdict], ...]
    points: tuple[Point, ...]

    def place_of(self, plan: PlanCase) -> int | None:
        content = digest(plan.record)
        if content in self.digests:
            return self.digests.index(content)
        return self.cases.index(plan.case) if plan.case in self.cases else None


@dataclass(frozen=True)
class Choice:
    errors_gy: dict[Method, float]  # each tried model's cross-validated error in organ mean dose
    cases: tuple[int, ...]  # the plans that it was made on; none when the model was set in the config


@dataclass(frozen=True)
class PlanModel:
    predictor: Predictor
    error_gy: float
    choice: Choice
    held_out: HeldOut
    lung_bound: LungBound | None
    peers: ComplexityPeers

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.held_out.expected.tobytes()).hexdigest()[:16]

    def expect(self, plan: PlanCase) -> Expectation:
        """Never by a fit that has seen this plan's dose. A corrected plan goes to the networks that left it out."""
        held = self.held_out
        place = held.place_of(plan)
        fold = None if place is None else int(held.folds[place])
        if place is None or held.digests[place] != digest(plan.record):
            return self.predictor.expect(plan.record, fold)
        return self.predictor.compare(plan.record, held.expected[place], held.verdicts[place], fold)

    def lung_room(self, plan: PlanCase) -> tuple[Room, ...]:
        return self.lung_bound.without(self.held_out.place_of(plan)).room(plan.record) if self.lung_bound else ()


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


def digest(record: PlanRecord) -> str:
    """Changes with anything that the models read."""
    numbers = [target.dose_gy for target in record.targets] + [x for beam in record.beam_directions for x in beam]
    for name, dvh in sorted(record.dvhs.items()):
        numbers += [dvh.volume_cc, dvh.mean_gy, float(dvh.fraction.sum(dtype=float))]
        numbers += [float(record.organs[name].union.dth.sum(dtype=float))] if name in record.organs else []
    labels = repr((sorted(record.dvhs), sorted(record.organs), record.voxels is None))
    return hashlib.sha256(labels.encode() + np.array(numbers, np.float32).tobytes()).hexdigest()[:16]


def fit(plans: Sequence[PlanCase], settings: PlanSettings, previous: PlanModel | None = None) -> PlanModel | None:
    """None with too few plans. `previous` saves choosing the model again, until a quarter of the plans are new."""
    if len(plans) < settings.min_plans:
        return None
    records = [plan.record for plan in plans]
    cases = tuple(int(plan.case) for plan in plans)
    selection = ModelSelection(records, settings)
    method, choice = choose(selection, cases, settings, previous)
    error_gy = selection.error_gy(method)
    # Wide margins, so that a small, noisy stream does not fail.
    if not error_gy <= 1.5 * selection.guess_error_gy() + 0.5:
        raise FitError(
            "it predicts organ doses worse than their medians do. Check that these plans share one site and technique."
        )
    if previous and error_gy > 2 * previous.error_gy + 1:
        raise FitError(
            f"its error in organ mean dose rose from {previous.error_gy:.1f} to {error_gy:.1f} Gy. "
            "Look for new plans with the wrong site, prescription or dose, and review them as data-error."
        )
    expected = selection.results["dvh"].expected.copy()
    expected[selection.contoured] = selection.results[method].expected[selection.contoured]
    predictor = selection.predictor(method)
    expectations = map(predictor.compare, records, expected, selection.verdicts)
    points = tuple(filter(None, map(point_of, plans, expectations)))
    held_out = HeldOut(cases, tuple(map(digest, records)), selection.folds, expected, selection.verdicts, points)
    return PlanModel(predictor, error_gy, choice, held_out, fit_lung_bound(records), fit_peers(records))


def choose(
    selection: ModelSelection, cases: Sequence[int], settings: PlanSettings, previous: PlanModel | None = None
) -> tuple[Method, Choice]:
    if not len(selection.contoured):
        return "dvh", Choice({}, ())
    if settings.model != "auto":
        return settings.model, Choice({}, ())
    if previous and len(set(cases) - set(previous.choice.cases)) < RECHOOSE_SHARE * len(cases):
        return previous.predictor.method, previous.choice
    method = selection.best_method()
    return method, Choice({name: selection.error_gy(name) for name in selection.results}, tuple(cases))


def forget(model: PlanModel, cases: set[int]) -> PlanModel:
    """The model without what it holds of these plans one by one. It is the same object when it holds nothing."""
    held, bound = model.held_out, model.lung_bound
    kept = np.array([case not in cases for case in held.cases], bool)
    if kept.all() and cases.isdisjoint(model.choice.cases):
        return model
    if bound:
        rows = kept[bound.plans]
        bound = LungBound((np.cumsum(kept) - 1)[bound.plans[rows]], bound.near_fractions[rows], bound.curves[rows])
    held = HeldOut(
        tuple(compress(held.cases, kept)),
        tuple(compress(held.digests, kept)),
        held.folds[kept],
        held.expected[kept],
        tuple(compress(held.verdicts, kept)),
        tuple(point for point in held.points if point.case not in cases),
    )
    choice = replace(model.choice, cases=tuple(case for case in model.choice.cases if case not in cases))
    return replace(model, choice=choice, held_out=held, lung_bound=bound)
