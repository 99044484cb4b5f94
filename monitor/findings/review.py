"""What a reviewer can say of a finding, and the actions that follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, datetime

from monitor.findings.wording import day

MEANINGS = {
    "justified": "Right for this patient, or an intended change",
    "improve": "Acceptable, but could have been better",
    "incident": "Should not have happened",
    "data-error": "The record is wrong",
    "not-applicable": "The check does not fit this case",
}
RUN_CHANGES = {
    "opened": "Raised",
    "updated": "Updated",
    "reopened": "Reopened, because it came back or got worse",
    "superseded": "Superseded, because its records were corrected",
    "ended": "Ended, because its cause has gone",
}
CAUSES = (
    "patient size or anatomy",
    "positioning",
    "implant or metal",
    "clinical need",
    "repeat or extended scan",
    "wrong protocol",
    "manual setting",
    "protocol edit",
    "equipment",
    "contouring",
    "plan optimisation",
    "prescription",
    "data entry",
    "data transfer",
    "other",
)


@dataclass(frozen=True)
class Review:
    """One step in a finding's review. What people type may name a patient, so it stays out of mail and reports."""

    id: int
    finding_id: int
    at: datetime
    by: str
    step: str  # assigned, commented, closed, reopened, action-set, action-done or action-dropped
    disposition: str
    cause: str
    comment: str
    assignee: str
    action: str
    action_owner: str
    action_due: date | None
    action_done: date | None

    @property
    def listed_cause(self) -> str:
        """The cause in words that are safe to mail."""
        if not self.cause:
            return "not given"
        return self.cause if self.cause in CAUSES else "other"

    @property
    def what(self) -> str:
        """The step in words, without its comment."""
        match self.step:
            case "closed":
                verdict = f"Closed as {self.disposition} ({MEANINGS.get(self.disposition, '').lower()})"
                return f"{verdict}. Cause: {self.cause}" if self.cause else verdict
            case "assigned":
                return f"Assigned to {self.assignee or 'nobody'}"
            case "action-set":
                return f"Action for {self.action_owner}, due {day(self.action_due)}: {self.action}"
            case "action-done":
                return f"Action done on {day(self.action_done)}"
        return self.step.replace("-", " ").capitalize()


@dataclass(frozen=True)
class Action:
    finding_id: int
    text: str
    owner: str
    due: date
    done: date | None = None

    def state(self, today: date) -> str:
        if self.done:
            return f"done {day(self.done)}"
        return "OVERDUE" if self.due < today else "open"


def actions_of(reviews: Iterable[Review]) -> list[Action]:
    """A finding has at most one open action: setting another corrects it. Reviews come oldest first."""
    by_finding: dict[int, list[Action]] = {}
    for review in reviews:
        own = by_finding.setdefault(review.finding_id, [])
        if review.step == "action-done" and own:
            own[-1] = replace(own[-1], done=review.action_done)
        elif review.step == "action-dropped" and own:
            own.pop()
        elif review.step == "action-set" and review.action_due:
            if own and own[-1].done is None:
                own.pop()
            own.append(Action(review.finding_id, review.action, review.action_owner, review.action_due))
    return sorted((action for own in by_finding.values() for action in own), key=lambda a: (a.due, a.finding_id))
