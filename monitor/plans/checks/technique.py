"""The plan is far more complex than the others of its stream."""

from collections.abc import Iterator

from monitor.findings.figures import Table
from monitor.plans.checks.base import Breach, Cells, PlanCheck, Scored
from monitor.plans.model.complexity_peers import Unusual, check_complexity


def _past_limits(scored: Scored) -> tuple[Unusual, ...]:
    return check_complexity(scored.plan.record, scored.model.peers) if scored.model else ()


class Technique(PlanCheck):
    flag = "technique"
    tier = "model"
    rank = 40
    detail_rank = 200  # after every check of the dose
    kind = "outlier"
    for_committee = False  # its report is of doses

    def test(self, evidence: Scored) -> Iterator[Breach]:
        for past in _past_limits(evidence):
            value, median = (f"{number:.{0 if number >= 100 else 2}f}" for number in (past.value, past.median))
            yield Breach(f"{past.metric} {value}, against a median of {median}", past.severity, metric=past.metric)

    def sentences(self, failure: Scored) -> Iterator[str]:
        yield f"more complex than its peers: {failure.breaches[self][0].text}"

    def advice(self, failure: Scored) -> str:
        return "Check that the modulation is needed, and the plan's measurement before treatment."

    def tables(self, scored: Scored) -> Iterator[Table]:
        if rows := tuple((past.metric, past.value, past.median, past.limit) for past in _past_limits(scored)):
            yield Table(("Metric", "This plan", "Median", "Limit"), rows, "Complexity")

    def cells(self, scored: Scored) -> Cells:
        yield from (("", metric, {"value": value}) for metric, value in scored.plan.record.complexity.items())
        yield from (("", past.metric, {"expected": past.median}) for past in _past_limits(scored))


CHECK = Technique()
