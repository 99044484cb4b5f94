"""The one finding that a plan may give, in plain words."""

from collections.abc import Iterator

import numpy as np

from monitor.findings.figures import Cell, Chart, Table
from monitor.findings.finding import Finding, case_label
from monitor.plans.checks.excess import Excess
from monitor.plans.checks.scoring import Scored
from monitor.plans.model.predictor import METHOD_NAMES, Expectation
from monitor.plans.model.stream_model import PlanModel
from monitor.plans.profiles import MEAN, METRICS, ORGAN_METRICS
from monitor.plans.report.pictures import capitalised, dvh_chart, plain_name, slice_chart

URGENT_RATIO = 3.0
NAMED_ORGANS = 3
ASSUMED_BEAMS = "The plan lists no beams, so nine equispaced coplanar ones were assumed."


def dose_ratio(expectation: Expectation, excess: Excess) -> float:
    organ = expectation.organs[excess.organ]
    return float(organ.planned_gy[excess.metric] / max(organ.gy[excess.metric], 0.1))


def is_urgent(scored: Scored) -> bool:
    expectation = scored.expectation
    return bool(expectation and any(dose_ratio(expectation, excess) >= URGENT_RATIO for excess in scored.excesses))


def plan_finding(scored: Scored, model: PlanModel | None) -> Finding | None:
    plan, expectation = scored.plan, scored.expectation
    broken = scored.constraints.broken
    severities = [cause.severity for causes in (scored.excesses, broken, scored.complexity) for cause in causes]
    if not severities:
        return None
    clauses = [*_excess_clauses(scored), *_rule_clauses(scored), _anatomy_clause(scored)]
    return Finding(
        cause=f"plan:{plan.case}",
        records="plans",
        kind="limit" if broken and not scored.excesses else "outlier",
        summary=f"{case_label(plan.case)}: {'; '.join(clauses)}.",
        onset=plan.finished_at,
        detected_at=plan.finished_at,
        severity=max(severities),
        cases=(plan.case,),
        scanner=plan.record.machine,
        protocol=scored.stream,
        dose_ratio=dose_ratio(expectation, scored.excesses[0]) if expectation and scored.excesses else None,
        urgent=is_urgent(scored),
        advice=" ".join(_advice(scored)),
        tables=tuple(_tables(scored)),
        charts=tuple(_charts(scored, model)),
    )


def _worst_by_organ(scored: Scored) -> list[Excess]:
    worst: dict[str, Excess] = {}
    for excess in scored.excesses:
        worst.setdefault(excess.organ, excess)
    return list(worst.values())


def _excess_clauses(scored: Scored) -> Iterator[str]:
    worst = _worst_by_organ(scored)
    for excess in worst[:NAMED_ORGANS]:
        assert scored.expectation
        organ, metric = scored.expectation.organs[excess.organ], excess.metric
        planned, expected, low, high = (
            f"{gy[metric]:.{int(organ.sd_gy[metric] < 0.8)}f}"
            for gy in (organ.planned_gy, organ.gy, organ.low_gy, organ.high_gy)
        )
        what = f"{plain_name(excess.organ)} {'mean' if metric == MEAN else 'near maximum'}"
        shape = ", with a DVH well above those of similar anatomies" if excess.flag == "studentized" else ""
        yield f"{what} {planned} Gy, expected {expected} ({low}–{high}){shape}"
    if len(worst) > NAMED_ORGANS:
        yield f"also high: {', '.join(plain_name(excess.organ) for excess in worst[NAMED_ORGANS:])}"


def _rule_clauses(scored: Scored) -> Iterator[str]:
    report = scored.constraints
    if scored.complexity:
        yield f"more complex than its peers: {scored.complexity[0].text}"
    if report.broken:
        more = f" (and {extra} more)" if (extra := len(report.broken) - NAMED_ORGANS) > 0 else ""
        yield "; ".join(check.text for check in report.broken[:NAMED_ORGANS]) + more
    elif not any(not check.coverage for check in report.checked):
        yield "organ constraints not checked"
    else:
        yield "the constraints that could be checked are met" if report.not_checked else "constraints met"


def _anatomy_clause(scored: Scored) -> str:
    if not scored.expectation:
        return f"no model judged it, as {scored.reason}"
    if scored.expectation.unusual:
        return "anatomy outside the model's range, so its sparing was not judged"
    if scored.excesses:
        return "anatomy within the model's range"
    return "no organ dose stands out for this anatomy"


def _advice(scored: Scored) -> Iterator[str]:
    record = scored.plan.record
    if scored.excesses and scored.expectation:
        yield (
            "Similar anatomies got less. Check the contour and objectives of the "
            f"{plain_name(scored.excesses[0].organ)}, and whether it was given up on purpose."
        )
        if scored.expectation.method == "network" and not record.beam_directions:
            yield ASSUMED_BEAMS
    if scored.constraints.underdosed:
        yield "A target is underdosed, so low organ doses do not mean good sparing."
    elif scored.constraints.broken:
        yield "Check whether the prescriber accepted the broken limits."
    if scored.complexity:
        yield "Check that the modulation is needed, and the plan's measurement before treatment."
    yield from (*scored.constraints.not_checked, *record.notes)


def organ_table(expectation: Expectation, caption: str) -> Table:
    rows: list[tuple[Cell, ...]] = []
    for name, organ in expectation.organs.items():
        for metric in ORGAN_METRICS:
            numbers = (gy[metric] for gy in (organ.planned_gy, organ.gy, organ.low_gy, organ.high_gy, organ.z))
            rows.append((name, METRICS[metric], *(round(float(x), 1) if np.isfinite(x) else None for x in numbers)))
    return Table(("Organ", "Metric", "Planned", "Expected", "95% from", "to", "z"), tuple(rows), caption)


def _tables(scored: Scored) -> Iterator[Table]:
    if scored.expectation and not scored.expectation.unusual:
        yield organ_table(scored.expectation, f"Organ doses. Model: {METHOD_NAMES[scored.expectation.method]}")
    if checks := sorted(scored.constraints.checked, key=lambda check: (check.met, check.goal)):
        lines = tuple(
            (check.text, "met" if check.met else "missed" if check.goal else "broken", check.pack) for check in checks
        )
        yield Table(("Constraint", "Result", "Pack"), lines, "Constraints")
    if scored.complexity:
        metrics = tuple((unusual.metric, unusual.value, unusual.median, unusual.limit) for unusual in scored.complexity)
        yield Table(("Metric", "This plan", "Median", "Limit"), metrics, "Complexity")
    if scored.lung_room:
        rows = tuple(
            (capitalised(plain_name(room.structure)), f"{room.metric}[{room.unit}]", room.value, room.bound, room.room)
            for room in scored.lung_room
        )
        caption = "Room to spare the lungs" + (" (extrapolated)" if scored.lung_room[0].extrapolated else "")
        yield Table(("Organ", "Metric", "Planned", "Lower bound", "Room"), rows, caption)


def _charts(scored: Scored, model: PlanModel | None) -> Iterator[Chart]:
    record, expectation = scored.plan.record, scored.expectation
    for number, excess in enumerate(_worst_by_organ(scored)[:NAMED_ORGANS]):
        assert expectation and model
        yield dvh_chart(excess.organ, record.dvhs[excess.organ], expectation.organs[excess.organ])
        if number == 0:
            reader = None if expectation.method == "dvh" else model.predictor.dose_reader(record, expectation.fold)
            if picture := slice_chart(record, excess.organ, reader, hottest=excess.metric != MEAN):
                yield picture
    shown = {excess.organ for excess in scored.excesses}
    usual = expectation.organs | expectation.targets if expectation and not expectation.unusual else {}
    for name in dict.fromkeys(check.structure for check in scored.constraints.broken[:NAMED_ORGANS]):
        if name not in shown:
            yield dvh_chart(name, record.dvhs[name], usual.get(name))
