"""What a check of a plan is given and what it finds, with defaults so that a new one needs only `test` and `advice`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from monitor.config.methods import PlanSettings
from monitor.findings.check import Check
from monitor.findings.figures import Chart, Table
from monitor.findings.finding import Kind
from monitor.plans.checks.constraints import ConstraintReport
from monitor.plans.model.lung_bound import Room
from monitor.plans.model.predictor import DvhVerdict, Expectation
from monitor.plans.model.stream_model import PlanModel
from monitor.plans.records import PlanCase
from monitor.plans.report.pictures import dvh_chart
from monitor.rulepacks import RulePacks

MOST_NAMED = 3  # of one check's breaches, so that a finding can be read at a glance
Cells = Iterable[tuple[str, str, Mapping[str, float | None]]]  # structure, metric, and numbers by column


@dataclass(frozen=True)
class Breach:
    """One way in which a plan fails a check. Its flag goes on the row of scores for this structure and metric."""

    text: str = ""
    severity: float = 1.0  # 1 at the limit
    structure: str = ""
    metric: str = ""
    urgent: bool = False


@dataclass(frozen=True)
class Scored:
    """A plan, what the rules and its stream's model expect of it, and at last what the checks found."""

    plan: PlanCase
    stream: str
    settings: PlanSettings
    packs: RulePacks
    constraints: ConstraintReport
    model: PlanModel | None
    reason: str = ""  # why no model judged it
    expectation: Expectation | None = None
    lung_room: tuple[Room, ...] = ()
    breaches: dict["PlanCheck", list[Breach]] = field(default_factory=dict)  # of every check, in order of rank

    @property
    def failed(self) -> list["PlanCheck"]:
        """The checks that raise a finding on this plan."""
        return [check for check, breaches in self.breaches.items() if breaches and check.kind]

    @property
    def by_detail(self) -> list["PlanCheck"]:
        return sorted(self.breaches, key=lambda check: check.detail_rank)

    @property
    def urgent(self) -> bool:
        return any(check.urgent(self, self.breaches[check]) for check in self.failed)

    @property
    def dose_ratio(self) -> float | None:
        return next(filter(None, (check.dose_ratio(self) for check in self.failed)), None)

    @property
    def verdicts(self) -> dict[str, DvhVerdict]:
        return self.expectation.verdicts if self.expectation else {}

    @property
    def unusual(self) -> bool:
        return bool(self.expectation and self.expectation.unusual)

    @property
    def beams_assumed(self) -> bool:
        return bool(self.expectation and self.expectation.method == "network" and not self.plan.record.beam_directions)


class PlanCheck(Check[Scored, Iterable[Breach], Scored]):
    """`test` gives the worst breach first. Sentences, advice and charts are asked only of a check that failed."""

    rank = 100
    detail_rank = 100  # orders advice, tables, charts and rows of scores; the first to fail sets the finding's kind
    kind: Kind | None = "limit"  # None for a flag that raises no finding
    for_committee = True  # the monthly report counts its flags, by `kind`

    def urgent(self, evidence: Scored, result: Iterable[Breach]) -> bool:
        return any(breach.urgent for breach in result)

    def sentences(self, failure: Scored) -> Iterator[str]:
        breaches = failure.breaches[self]
        named = "; ".join(breach.text for breach in breaches[:MOST_NAMED])
        yield f"{named} (and {len(breaches) - MOST_NAMED} more)" if breaches[MOST_NAMED:] else named

    def charts(self, failure: Scored) -> Iterator[Chart]:
        """The DVH of each structure that is named, unless an earlier check failed it too."""
        dvhs = failure.plan.record.dvhs
        expectation = failure.expectation
        expected = expectation.organs | expectation.targets if expectation and not expectation.unusual else {}
        earlier = failure.failed[: failure.failed.index(self)]
        shown = {breach.structure for check in earlier for breach in failure.breaches[check]}
        for name in dict.fromkeys(breach.structure for breach in failure.breaches[self][:MOST_NAMED]):
            if name in dvhs and name not in shown:
                yield dvh_chart(name, dvhs[name], expected.get(name))

    def dose_ratio(self, failure: Scored) -> float | None:
        return None

    def context(self, scored: Scored) -> Iterable[str]:
        """What any finding of the plan says of this check, after the failures."""
        return ()

    def tables(self, scored: Scored) -> Iterable[Table]:
        """For any finding of the plan, whichever check raised it."""
        return ()

    def cells(self, scored: Scored) -> Cells:
        """For the scores of every plan."""
        return ()
