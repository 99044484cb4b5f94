"""Taking a review, from the command line or the site."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, get_args

from sqlalchemy import Connection

from monitor.config.kinds import KINDS
from monitor.errors import UserError
from monitor.findings.finding import Kind, finding_label
from monitor.findings.periods import read_date
from monitor.findings.queue import DISPOSITIONS, STATES
from monitor.findings.review import CAUSES, Action
from monitor.site import Site
from monitor.store import accounts, queue, reviews
from monitor.store.queue import Filters, Listed

MAX_TEXT = 10_000
Step = tuple[str, dict[str, Any]]


class Changed(UserError):
    """A run or another reviewer changed a finding while it was being read."""


@dataclass(frozen=True)
class Submission:
    """What is left blank stays as it was."""

    by: str
    disposition: str = ""
    cause: str = ""
    comment: str = ""
    assignee: str | None = None  # "" takes the finding away from its assignee
    reopen: bool = False
    action: str = ""
    owner: str = ""
    due: date | None = None
    done: date | None = None
    drop_action: bool = False


def one_of(typed: str, choices: Sequence[str], what: str) -> str:
    word = re.sub(r"[\s_]+", "-", typed.strip().lower())
    if word and word not in choices:
        near = difflib.get_close_matches(word, choices, n=1)
        guess = f' Did you mean "{near[0]}"?' if near else ""
        raise UserError(f"The {what} is one of {', '.join(choices)}.{guess}")
    return word


def read_filters(site: Site, typed: Mapping[str, str]) -> Filters:
    """From the site's address or the command's options, by the names of the fields of Filters."""
    choices = {"state": (*STATES, "all"), "area": list(KINDS), "kind": get_args(Kind), "disposition": DISPOSITIONS}
    values: dict[str, Any] = {name: _text(text, name) for name, text in typed.items()}
    values |= {name: one_of(values.get(name, ""), words, name) for name, words in choices.items()}
    values |= {name: read_date(values.get(name, ""), site.today()) for name in ("since", "until")}
    values.update(state=values["state"].removeprefix("all"), urgent=bool(values.get("urgent")))
    return Filters(**values, zone=site.config.zone)


def _text(typed: str, what: str) -> str:
    if len(typed) > MAX_TEXT:
        raise UserError(f"The {what} is over {MAX_TEXT:,} characters long. Shorten it.")
    return "\n".join(typed.replace("\0", "").splitlines()).strip()


def _person(db: Connection, typed: str) -> str:
    """Someone who has a login goes by its spelling."""
    account = accounts.find(db, _text(typed, "name")) if typed else None
    return account.name if account else " ".join(_text(typed, "name").split())


def _verdict_steps(db: Connection, said: Submission, finding: Listed) -> list[Step]:
    disposition = one_of(said.disposition, DISPOSITIONS, "disposition")
    cause = _text(said.cause, "cause")
    if disposition and said.reopen:
        raise UserError("A review closes a finding or reopens it, not both.")
    if cause and finding.state == "closed" and not said.reopen:
        disposition = disposition or finding.disposition
    if cause and not disposition:
        raise UserError("A cause goes with a disposition. Choose one.")
    if said.reopen and finding.state == "open":
        raise UserError(f"{finding_label(finding.id)} is open already.")
    if disposition == finding.disposition and finding.state == "closed" and not cause:
        cause = reviews.verdicts(db, finding.id)[finding.id].cause
    if disposition:
        return [("closed", {"disposition": disposition, "cause": cause.lower() if cause.lower() in CAUSES else cause})]
    return [("reopened", {})] if said.reopen else []


def _action_steps(db: Connection, said: Submission, finding: Listed, today: date) -> list[Step]:
    steps: list[Step] = []
    actions = reviews.actions(db, finding.id)
    pending: Action | None = next((action for action in actions if action.done is None), None)
    given = (_text(said.action, "action"), _person(db, said.owner), said.due)
    if any(given):
        standing = (pending.text, pending.owner, pending.due) if pending else ("", "", None)
        text, owner, due = (new or old for new, old in zip(given, standing, strict=True))
        if not (text and owner and due):
            raise UserError("An action needs all three of what is to be done, an owner and a due date.")
        if (text, owner, due) != standing:
            steps.append(("action-set", {"action": text, "action_owner": owner, "action_due": due}))
    if (said.done or said.drop_action) and not (actions or steps):
        raise UserError(f"{finding_label(finding.id)} has no action.")
    if said.done and said.drop_action:
        raise UserError("An action is done or dropped, not both.")
    if said.done and said.done > today:
        raise UserError("An action cannot have been done on a day still to come. Check the date.")
    if said.done:
        steps.append(("action-done", {"action_done": said.done}))
    return [*steps, ("action-dropped", {})] if said.drop_action else steps


def _steps(db: Connection, said: Submission, finding: Listed, today: date) -> list[Step]:
    steps = _verdict_steps(db, said, finding) + _action_steps(db, said, finding, today)
    if said.assignee is not None and (assignee := _person(db, said.assignee)) != finding.assignee:
        steps.append(("assigned", {"assignee": assignee}))
    if comment := _text(said.comment, "comment"):
        steps = steps or [("commented", {})]
        steps[0][1]["comment"] = comment
    return steps


def submit(site: Site, finding_ids: Sequence[int], said: Submission, seen: Mapping[int, str] | None = None) -> None:
    """Review all of the findings or none. `seen` holds the `stamp` of each as its reviewer read it."""
    now = site.now()
    with site.store.write() as db:
        if not (by := _person(db, said.by)):
            raise UserError("A review needs the name of its reviewer.")
        written = False
        for finding_id in dict.fromkeys(finding_ids):
            finding = queue.get(db, finding_id)
            if seen is not None and seen.get(finding_id) != finding.stamp:
                raise Changed(
                    f"{finding_label(finding_id)} changed while you were reading it, so nothing was saved. "
                    "Check it as it now stands, and save again."
                )
            for step, fields in _steps(db, said, finding, now.date()):
                reviews.add(db, finding_id, step, at=now, by=by, **fields)
                written = True
        if not written:
            raise UserError("There is nothing to record. Give a disposition, a comment, an assignee or an action.")
