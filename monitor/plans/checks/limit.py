"""The plan breaks a limit of its constraint packs."""

from collections.abc import Iterator

from monitor.findings.figures import Table
from monitor.plans.checks.base import Breach, Cells, PlanCheck, Scored


class Limit(PlanCheck):
    flag = "limit"
    tier = "protocol"
    rank = detail_rank = 50

    def test(self, evidence: Scored) -> list[Breach]:
        return [Breach(rule.text, rule.severity, rule.structure, rule.metric) for rule in evidence.constraints.broken]

    def advice(self, failure: Scored) -> str:
        if failure.constraints.underdosed:
            return "A target is underdosed, so low organ doses do not mean good sparing."
        return "Check whether the prescriber accepted the broken limits."

    def context(self, scored: Scored) -> Iterator[str]:
        report = scored.constraints
        if report.broken:
            return
        if all(rule.coverage for rule in report.checked):
            yield "organ constraints not checked"
        else:
            yield "the constraints that could be checked are met" if report.not_checked else "constraints met"

    def tables(self, scored: Scored) -> Iterator[Table]:
        checked = sorted(scored.constraints.checked, key=lambda rule: (rule.met, rule.goal))
        if rows := tuple((rule.text, rule.outcome, rule.pack) for rule in checked):
            yield Table(("Constraint", "Result", "Pack"), rows, "Constraints")

    def cells(self, scored: Scored) -> Cells:
        return [(rule.structure, rule.metric, {"value": rule.value}) for rule in scored.constraints.checked]


CHECK = Limit()
