"""Every model on one stream's own plans: errors, false flags, injected poor plans and a learning curve."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from monitor.config.plans import Method, PlanSettings
from monitor.errors import FitError
from monitor.findings.figures import Cell, Chart, Section, Series, Table
from monitor.plans.checks.excess import excesses
from monitor.plans.dvh import dvh_of_samples
from monitor.plans.metrics import doses_at
from monitor.plans.model.predictor import BAND_SDS, METHOD_NAMES, DvhVerdict, Expectation, Predictor
from monitor.plans.model.selection import FOLDS, Contest
from monitor.plans.model.stream_model import choose
from monitor.plans.profiles import MEAN, NEAR_MAX, top_dose_gy
from monitor.plans.records import PlanCase, PlanRecord

EXTRAS_GY = (5.0, 8.0)
CURVE_SIZES = (12, 20, 40, 80, 160)
CURVE_METHODS: tuple[Method, ...] = ("network", "dvh", "svdl")
CURVE_TEST_PLANS = 40


@dataclass(frozen=True)
class Trial:
    """One model's out-of-fold results. Each list of `caught` has an entry for each poor plan made."""

    expectations: list[Expectation]
    flagged: list[bool]
    caught: dict[tuple[str, float], list[bool]]

    def share_caught(self, extra_gy: float, organ: str | None = None) -> float | None:
        found = [
            hit for (name, gy), hits in self.caught.items() if gy == extra_gy and organ in (None, name) for hit in hits
        ]
        return _percent(found)


def validate_stream(stream: str, plans: Sequence[PlanCase], settings: PlanSettings) -> list[Section]:
    """The first section's first table compares the models."""
    contest = Contest([plan.record for plan in plans], settings)
    chosen, _ = choose(contest, [plan.case for plan in plans], settings)
    methods = [method for method in METHOD_NAMES if method == "dvh" or len(contest.contoured)]
    trials = {method: _try(contest, method, settings) for method in methods}
    rows: list[tuple[Cell, ...]] = [
        (
            METHOD_NAMES[method] + " (in use)" * (method == chosen),
            contest.error_gy(method),
            _mean_error_gy(trial.expectations, NEAR_MAX),
            _percent(trial.flagged),
            *map(trial.share_caught, EXTRAS_GY),
        )
        for method, trial in trials.items()
    ]
    rows.append(("Each organ's median", contest.guess_error_gy(), *(None,) * (2 + len(EXTRAS_GY))))
    caught = tuple(f"+{gy:g} Gy caught (%)" for gy in EXTRAS_GY)
    best = trials[chosen]
    comparison = Section(
        f"{stream}: the models compared",
        f"{len(plans)} plans in {FOLDS} patient-wise folds. A poor plan is made by raising one organ's mean dose "
        "outside the targets, and is caught when that organ gets a residual flag. Untouched plans may really be poor. "
        f"{_percent([found.unusual for found in best.expectations]):.1f}% of plans have high leverage, "
        "and are never flagged for dose.",
        (
            Table(("Model", "Mean error (Gy)", "Near-maximum error (Gy)", "Flagged (%)", *caught), tuple(rows), stream),
            Table(
                ("Organ", "Plans", "Mean error (Gy)", "Near-maximum error (Gy)", "Within the 95% band (%)", *caught),
                tuple(_organ_rows(contest.organs, best)),
                f"{METHOD_NAMES[chosen]}, by organ",
            ),
        ),
        (_scatter(best.expectations),),
    )
    return [comparison, *_learning_curve(stream, contest, settings)]


def _try(contest: Contest, method: Method, settings: PlanSettings) -> Trial:
    predictor, trial = contest.predictor(method), Trial([], [], {})
    limits = settings.min_excess_gy, contest.dvh.limits.studentized
    for place in contest.comparable:
        record, expected = contest.records[place], contest.enter(method).expected[place]
        verdicts = {organ: DvhVerdict.of(score) for organ, score in contest.dvh.held_out[place].items()}
        trial.expectations.append(predictor.compare(record, expected, verdicts, None))
        trial.flagged.append(bool(excesses(trial.expectations[-1], *limits)))
        for organ in (name for name, result in trial.expectations[-1].organs.items() if result.planned_gy[MEAN] >= 0):
            for extra_gy in EXTRAS_GY:
                if organ in record.organs and (poor := with_raised_mean(record, organ, extra_gy)):
                    found = excesses(predictor.compare(poor, expected, verdicts, None), *limits)
                    hit = any(excess.organ == organ and excess.flag == "residual" for excess in found)
                    trial.caught.setdefault((organ, extra_gy), []).append(hit)
    return trial


def _percent(outcomes: Sequence[bool]) -> float | None:
    return 100 * float(np.mean(outcomes)) if outcomes else None


def _pairs_gy(expectations: Sequence[Expectation], metric: int, organs: Sequence[str] = ()) -> np.ndarray:
    """Rows of planned dose, expected dose and z, for these organs or else for all."""
    found = [result for plan in expectations for name, result in plan.organs.items() if not organs or name in organs]
    rows = np.array([(result.planned_gy[metric], result.gy[metric], result.z[metric]) for result in found]).reshape(
        -1, 3
    )
    return rows[np.isfinite(rows[:, 0])]


def _mean_error_gy(expectations: Sequence[Expectation], metric: int, organs: Sequence[str] = ()) -> float | None:
    planned_gy, expected_gy, _ = _pairs_gy(expectations, metric, organs).T
    return float(abs(planned_gy - expected_gy).mean()) if len(planned_gy) else None


def _organ_rows(organs: Sequence[str], trial: Trial) -> Iterator[tuple[Cell, ...]]:
    for organ in organs:
        within = (abs(_pairs_gy(trial.expectations, MEAN, [organ])[:, 2]) <= BAND_SDS).tolist()
        errors_gy = (_mean_error_gy(trial.expectations, metric, [organ]) for metric in (MEAN, NEAR_MAX))
        yield organ, len(within), *errors_gy, _percent(within), *(trial.share_caught(gy, organ) for gy in EXTRAS_GY)


def _scatter(expectations: Sequence[Expectation]) -> Chart:
    planned_gy, expected_gy, _ = _pairs_gy(expectations, MEAN).round(1).T
    ends_gy = [0.0, float(planned_gy.max(initial=1))]
    series = (
        Series("points", "context", expected_gy.tolist(), planned_gy.tolist()),
        Series("line", "expected", ends_gy, ends_gy),
    )
    return Chart("Organ mean doses, out of fold", "Expected (Gy)", "Planned (Gy)", series)


def _learning_curve(stream: str, contest: Contest, settings: PlanSettings) -> Iterator[Section]:
    order = np.random.default_rng(0).permutation(contest.comparable)
    records = [contest.records[place] for place in order]
    count = min(len(records) // 3, CURVE_TEST_PLANS)
    tests, pool = records[:count], records[count:]
    methods = [method for method in CURVE_METHODS if method in contest.entries]
    results: dict[int, list[list[Expectation]]] = {}
    for size in [size for size in CURVE_SIZES if size < 0.8 * len(pool)] + [len(pool)]:
        try:
            smaller = Contest(pool[:size], settings.model_copy(update={"min_plans": size}))
        except FitError:  # so few plans may share no organ
            continue
        predictors: list[Predictor] = [smaller.predictor(method) for method in methods]
        results[size] = [[*map(predictor.expect, tests)] for predictor in predictors]
    known = [{name for plan in found for name in plan.organs} for row in results.values() for found in row]
    if organs := sorted(set.intersection(*known) if known else ()):
        errors_gy = {size: [_mean_error_gy(found, MEAN, organs) for found in row] for size, row in results.items()}
        names = [METHOD_NAMES[method] for method in methods]
        series = tuple(
            Series(
                "line", "category", list(map(float, errors_gy)), [row[n] or np.nan for row in errors_gy.values()], name
            )
            for n, name in enumerate(names)
        )
        yield Section(
            f"{stream}: learning curve",
            f"The error in organ mean dose, in Gy, on the same {count} plans, which no fit saw; with few it is rough. "
            f"It covers the organs that every fit could model: {', '.join(organs)}.",
            (Table(("Training plans", *names), tuple((size, *row) for size, row in errors_gy.items())),),
            (Chart("Error by number of training plans", "Training plans", "Organ mean-dose error (Gy)", series),),
        )


_SHARES = (np.arange(500) + 0.5) / 500


def with_raised_mean(record: PlanRecord, organ: str, extra_gy: float) -> PlanRecord | None:
    """The organ's DVH with its mean raised, most where it was coldest and not at all inside the targets.

    None when the part outside the targets cannot take that much without passing the prescription.
    """
    dvh = record.dvhs[organ]
    doses_gy = doses_at(dvh, _SHARES)
    edge_gy = (
        doses_at(dvh, np.array(record.organs[organ].union.overlap)) if record.organs[organ].union.overlap else np.inf
    )
    headroom_gy = np.maximum(min(top_dose_gy(record), float(edge_gy)) - doses_gy, 0)
    if headroom_gy.mean() <= extra_gy:
        return None
    raised = dvh_of_samples(doses_gy + headroom_gy * extra_gy / headroom_gy.mean(), 1.0)
    raised = replace(raised, volume_cc=dvh.volume_cc, covered=dvh.covered, mean_gy=dvh.mean_gy + extra_gy)
    return replace(record, dvhs=record.dvhs | {organ: raised})
