"""What the findings, reviews and actions give the committee to discuss."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta

from monitor.committee.reviews import ACTIONS, CAUSES, DRIFTS, OUTCOMES, REAL, Reviewed, subject_of
from monitor.findings.agenda import Topic
from monitor.findings.queue import Entry
from monitor.findings.wording import day
from monitor.review.action_effects import percent

RECURRING = 3


def _commonest(entries: Sequence[Entry]) -> str:
    return "; ".join(
        f"{name} ({count})" if count > 1 else name for name, count in Counter(map(subject_of, entries)).most_common(3)
    )


def _key(entry: Entry) -> tuple[str, str]:
    return entry.scanner if entry.records == "ct" else "", entry.protocol


def review_topics(reviewed: Reviewed) -> Iterator[Topic]:
    yield from _finding_topics(reviewed)
    yield from _action_topics(reviewed)
    for cause, count in reviewed.count_causes(reviewed.new, REAL).items():
        if count >= RECURRING and cause not in ("other", "not given"):
            own = [e for e in reviewed.new if e.disposition in REAL and reviewed.cause_of(e.id) == cause]
            detail = f"Most were in: {_commonest(own)}. Would a change of procedure prevent them?"
            yield Topic(
                "cause",
                f"{cause.capitalize()} caused {count} real findings",
                detail,
                CAUSES,
                count / 10,
                findings=tuple(e.id for e in own),
            )


def _finding_topics(reviewed: Reviewed) -> Iterator[Topic]:
    waiting = [entry for entry in reviewed.entries.values() if entry.state == "open"]
    if incidents := reviewed.incidents:
        causes = ", ".join(cause for cause, _ in reviewed.count_causes(incidents).most_common(3))
        detail = f"Where: {_commonest(incidents)}. Cause: {causes}. Has each been reported, and could it happen again?"
        yield Topic(
            "incident",
            f"Incidents: {len(incidents):,}",
            detail,
            CAUSES,
            findings=tuple(e.id for e in incidents),
        )
    if urgent := [entry for entry in waiting if entry.urgent]:
        detail = (
            f"Where: {_commonest(urgent)}. The oldest dates from "
            f"{day(reviewed.site.local(min(e.detected_at for e in urgent)))}."
        )
        yield Topic(
            "urgent",
            f"Urgent findings not reviewed: {len(urgent):,}",
            detail,
            OUTCOMES,
            findings=tuple(e.id for e in urgent),
        )
    acted_on = {action.finding_id for action in (*reviewed.open_actions, *(action for _, action in reviewed.done))}
    for entry in reviewed.standing:
        unanswered = entry.state == "open" or (entry.disposition in REAL and entry.id not in acted_on)
        if unanswered and entry.kind in ("drift", "peer") and entry.dose_ratio:
            what = "has drifted" if entry.kind == "drift" else "differs from its peers"
            state = (
                "It has not been reviewed." if entry.state == "open" else "It proved real, and no action has been set."
            )
            size = 2 * math.log(entry.dose_ratio) if entry.dose_ratio > 1 else -1 - math.log(entry.dose_ratio)
            headline = f"{subject_of(entry)} {what}: {percent(entry.dose_ratio)}"
            yield Topic(
                entry.kind,
                headline,
                f"{entry.summary.removeprefix(f'{subject_of(entry)}: ')} {state}",
                DRIFTS,
                size,
                _key(entry),
                (entry.id,),
            )
        elif unanswered and entry.kind == "silent":
            yield Topic(
                "coverage",
                f"{subject_of(entry)}: doses are not being checked",
                entry.summary,
                DRIFTS,
                1,
                findings=(entry.id,),
            )
    if routine := [entry for entry in waiting if not entry.urgent and entry.kind in ("outlier", "limit", "anatomy")]:
        detail = (
            f"Most are in: {_commonest(routine)}. The oldest dates from "
            f"{day(reviewed.site.local(min(e.detected_at for e in routine)))}."
        )
        yield Topic(
            "backlog",
            f"Findings on single records that await review: {len(routine):,}",
            detail,
            OUTCOMES,
            len(routine) / 100,
        )


def _action_topics(reviewed: Reviewed) -> Iterator[Topic]:
    if late := [action for action in reviewed.open_actions if action.due < reviewed.today]:
        detail = (
            f"Where: {_commonest([reviewed.entries[a.finding_id] for a in late])}. The first was due on "
            f"{day(late[0].due)}."
        )
        yield Topic(
            "overdue",
            f"Actions overdue: {len(late):,}",
            detail,
            ACTIONS,
            findings=tuple(a.finding_id for a in late),
        )
    for action, effect in reviewed.effects:
        entry, detail = reviewed.entries[action.finding_id], f"It was done on {day(action.done)}. {effect.sentence}"
        if effect.ratio is None or not action.done or action.done < reviewed.period.first - timedelta(days=31):
            continue
        too_high = (entry.dose_ratio or 2) > 1
        if effect.is_clear and (effect.ratio < 1) == too_high:
            headline = f"The action on {subject_of(entry)} worked: {percent(effect.ratio)}"
            yield Topic("effect", headline, detail, ACTIONS, 3 * abs(math.log(effect.ratio)), _key(entry), (entry.id,))
        elif entry.kind in ("drift", "peer"):  # an action on one exam's fault is not meant to move its stream
            yield Topic(
                "no effect",
                f"The action on {subject_of(entry)} has not shown its effect",
                detail,
                ACTIONS,
                0,
                _key(entry),
                (entry.id,),
            )
