"""An organ's whole DVH is above what the pelvic paper's model expects."""

from collections.abc import Iterator

from monitor.plans.checks.base import Cells, Scored
from monitor.plans.checks.excess import Excess, ExcessCheck
from monitor.plans.model.predictor import Expectation
from monitor.plans.profiles import MEAN, METRICS


class Studentized(ExcessCheck):
    flag = "studentized"
    rank = detail_rank = 20

    def find(self, expectation: Expectation, min_excess_gy: float, studentized_limit: float) -> Iterator[Excess]:
        remark = ", with a DVH well above those of similar anatomies"
        for organ, doses in expectation.organs.items():
            verdict = expectation.verdicts.get(organ)
            # The DVH model's flag stands unless the stream's best model finds too little extra dose to matter.
            matters = doses.planned_gy[MEAN] - doses.gy[MEAN] >= min_excess_gy
            if verdict and verdict.poorly_spared and verdict.studentized and matters:
                yield Excess(organ, doses, MEAN, self.flag, verdict.studentized / studentized_limit, remark)

    def cells(self, scored: Scored) -> Cells:
        for organ, verdict in scored.verdicts.items():
            yield organ, METRICS[MEAN], {"studentized": verdict.studentized}


CHECK = Studentized()
