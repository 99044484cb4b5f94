"""One plan against its stream's model and the rules, and its rows of scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from monitor.config.plans import PlanSettings
from monitor.errors import safe_message
from monitor.plans.checks.constraints import ConstraintReport, check_constraints
from monitor.plans.checks.excess import Excess, excesses
from monitor.plans.model.complexity_peers import Unusual, check_complexity
from monitor.plans.model.lung_bound import Room
from monitor.plans.model.predictor import Expectation
from monitor.plans.model.stream_model import PlanModel
from monitor.plans.profiles import MEAN, METRICS, ORGAN_METRICS, TARGET_METRICS, planned_profiles
from monitor.plans.records import PlanCase
from monitor.plans.streams import stream_of, why_no_stream
from monitor.rulepacks import RulePacks

NUMBERS = ["value", "expected", "low", "high", "z", "studentized", "leverage"]
FLAGS = ("residual", "studentized", "leverage", "technique", "limit")


@dataclass(frozen=True)
class Scored:
    plan: PlanCase
    stream: str
    constraints: ConstraintReport
    reason: str = ""  # why no model judged it
    expectation: Expectation | None = None
    excesses: tuple[Excess, ...] = ()
    lung_room: tuple[Room, ...] = ()
    complexity: tuple[Unusual, ...] = ()


def score(
    plan: PlanCase, models: Mapping[str, PlanModel], counts: Mapping[str, int], settings: PlanSettings, packs: RulePacks
) -> Scored:
    stream = stream_of(plan.record)
    scored = Scored(plan, stream, check_constraints(plan.record, packs))
    if not stream:
        return replace(scored, reason=why_no_stream(plan.record))
    if stream not in models:
        few = counts.get(stream, 0) < settings.min_plans
        return replace(
            scored, reason=f"its stream has under {settings.min_plans} plans" if few else "its stream has no model yet"
        )
    model = models[stream]
    scored = replace(scored, complexity=check_complexity(plan.record, model.peers))
    try:
        expectation, lung_room = model.expect(plan), model.lung_room(plan)
    except Exception as error:  # one odd plan must not stop the others, and its reason is counted in every report
        return replace(scored, reason=f"the model could not score it: {safe_message(error)}")
    if not any(organ.planned_gy[MEAN] >= 0 or not plan.record.dvhs for organ in expectation.organs.values()):
        return replace(scored, reason="none of the organs that its stream's model knows is drawn inside the dose grid")
    found = excesses(expectation, settings.min_excess_gy, model.predictor.dvh.limits.studentized)
    return replace(scored, expectation=expectation, excesses=tuple(found), lung_room=lung_room)


def score_table(results: Sequence[Scored]) -> pd.DataFrame:
    """A row for each structure and metric, and at least one for each plan."""
    rows = []
    for scored in results:
        status = "rules_only" if scored.reason else "modelled"
        for (structure, metric), cells in (_cells(scored) or {("", ""): {}}).items():
            flags = ";".join(flag for flag in FLAGS if cells.get(flag + "_flag"))
            place = {"case": scored.plan.case, "structure": structure, "metric": metric}
            rows.append(place | cells | {"status": status, "reason": scored.reason, "flags": flags})
    columns = ["case", "structure", "metric", *NUMBERS, "status", "reason", "flags"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(NUMBERS, float))


def _cells(scored: Scored) -> dict[tuple[str, str], dict[str, Any]]:
    cells: dict[tuple[str, str], dict[str, Any]] = {}
    for structure, metric, values in _values(scored):
        cells.setdefault((structure, metric), {}).update(values)
    return cells


def _values(scored: Scored) -> Iterator[tuple[str, str, dict[str, Any]]]:
    record, expectation = scored.plan.record, scored.expectation
    targets = {target.name for target in record.targets}
    for name, planned_gy in planned_profiles(record).items():
        for metric in TARGET_METRICS if name in targets else ORGAN_METRICS:
            yield name, METRICS[metric], {"value": planned_gy[metric]}
    if expectation:
        for name, result in (expectation.organs | expectation.targets).items():
            numbers = {"expected": result.gy, "low": result.low_gy, "high": result.high_gy, "z": result.z}
            for metric in TARGET_METRICS if name in targets else ORGAN_METRICS:
                yield name, METRICS[metric], {column: values[metric] for column, values in numbers.items()}
        for name, verdict in expectation.verdicts.items():
            influence = {"studentized": verdict.studentized, "leverage": verdict.leverage}
            yield name, METRICS[MEAN], influence | {"leverage_flag": verdict.unusual}
    for excess in scored.excesses:
        yield excess.organ, METRICS[excess.metric], {f"{excess.flag}_flag": True}
    for check in scored.constraints.checked:
        yield check.structure, check.metric, {"value": check.value}
    for check in scored.constraints.broken:
        yield check.structure, check.metric, {"limit_flag": True}
    for name, value in record.complexity.items():
        yield "", name, {"value": value}
    for unusual in scored.complexity:
        yield "", unusual.metric, {"expected": unusual.median, "technique_flag": True}
    for room in scored.lung_room:
        yield room.structure, f"{room.metric}[{room.unit}] lower bound", {"value": room.value, "expected": room.bound}
