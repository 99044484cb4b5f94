"""An organ's mean or near maximum is above what the stream's best model expects."""

from collections.abc import Iterator

from monitor.findings.figures import Table
from monitor.plans.checks.base import Cells, Scored
from monitor.plans.checks.excess import Excess, ExcessCheck
from monitor.plans.model.predictor import METHOD_NAMES, Expectation
from monitor.plans.profiles import METRICS, ORGAN_METRICS, scored_metrics
from monitor.plans.report.finding import organ_table


class Residual(ExcessCheck):
    flag = "residual"
    rank = detail_rank = 10

    def find(self, expectation: Expectation, min_excess_gy: float, studentized_limit: float) -> Iterator[Excess]:
        for organ, doses in expectation.organs.items():
            matters = (doses.planned_gy - doses.gy >= min_excess_gy) & (doses.planned_gy > doses.high_gy)
            for metric in ORGAN_METRICS:
                if matters[metric] and doses.severity[metric] > 1:
                    yield Excess(organ, doses, metric, self.flag, float(doses.severity[metric]))

    def tables(self, scored: Scored) -> Iterator[Table]:
        if scored.expectation and not scored.expectation.unusual:
            yield organ_table(scored.expectation, f"Organ doses. Model: {METHOD_NAMES[scored.expectation.method]}")

    def cells(self, scored: Scored) -> Cells:
        if scored.expectation:
            for name, doses in (scored.expectation.organs | scored.expectation.targets).items():
                columns = {"expected": doses.gy, "low": doses.low_gy, "high": doses.high_gy, "z": doses.z}
                for metric in scored_metrics(scored.plan.record, name):
                    yield name, METRICS[metric], {column: values[metric] for column, values in columns.items()}


CHECK = Residual()
