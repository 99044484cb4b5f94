"""What the findings, reviews and actions give the committee to discuss."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta

from monitor.committee.reviews import ACTIONS, CAUSES, DRIFTS, OUTCOMES, REAL, Reviewed, place_of, stream_of
from monitor.findings.agenda import Topic
from monitor.findings.finding import ABOUT_LEVELS, ABOUT_PATIENTS
from monitor.findings.queue import Entry
from monitor.findings.wording import day, percent_change

RECURRING = 3  # real findings with one cause, at which it is a pattern
RECENT = timedelta(days=31)  # before the period: an action's effect takes about a month of exams to show


def _commonest(entries: Sequence[Entry]) -> str:
    places = Counter(map(place_of, entries)).most_common(3)
    return "; ".join(f"{name} ({count})" if count > 1 else name for name, count in places)


def _numbers(entries: Sequence[Entry]) -> tuple[int, ...]:
    return tuple(entry.id for entry in entries)


def _oldest(reviewed: Reviewed, entries: Sequence[Entry]) -> str:
    return f"The oldest dates from {day(reviewed.site.local(min(entry.detected_at for entry in entries)))}."


def review_topics(reviewed: Reviewed) -> Iterator[Topic]:
    yield from _finding_topics(reviewed)
    yield from _action_topics(reviewed)
    for cause, count in reviewed.count_causes(reviewed.new, REAL).items():
        if count >= RECURRING and cause not in ("other", "not given"):
            own = [
                entry for entry in reviewed.new if entry.disposition in REAL and reviewed.cause_of(entry.id) == cause
            ]
            headline = f"{cause.capitalize()} caused {count} real findings"
            detail = f"Most were in: {_commonest(own)}. Would a change of procedure prevent them?"
            yield Topic("cause", headline, detail, CAUSES, count / 10, findings=_numbers(own))


def _finding_topics(reviewed: Reviewed) -> Iterator[Topic]:
    waiting = [entry for entry in reviewed.entries.values() if entry.state == "open"]
    if incidents := reviewed.incidents:
        causes = ", ".join(cause for cause, _ in reviewed.count_causes(incidents).most_common(3))
        detail = f"Where: {_commonest(incidents)}. Cause: {causes}. Has each been reported, and could it happen again?"
        yield Topic("incident", f"Incidents: {len(incidents):,}", detail, CAUSES, findings=_numbers(incidents))
    if urgent := [entry for entry in waiting if entry.urgent]:
        headline = f"Urgent findings not reviewed: {len(urgent):,}"
        detail = f"Where: {_commonest(urgent)}. {_oldest(reviewed, urgent)}"
        yield Topic("urgent", headline, detail, OUTCOMES, findings=_numbers(urgent))
    acted_on = {action.finding_id for action in (*reviewed.open_actions, *(action for _, action in reviewed.done))}
    for entry in reviewed.standing:
        if entry.state == "open" or (entry.disposition in REAL and entry.id not in acted_on):
            yield from _unanswered(entry)
    if routine := [entry for entry in waiting if not entry.urgent and entry.kind in ABOUT_PATIENTS]:
        headline = f"Findings on single records that await review: {len(routine):,}"
        detail = f"Most are in: {_commonest(routine)}. {_oldest(reviewed, routine)}"
        yield Topic("backlog", headline, detail, OUTCOMES, len(routine) / 100)


def _unanswered(entry: Entry) -> Iterator[Topic]:
    place = place_of(entry)
    if entry.kind == "silent":
        yield Topic("coverage", f"{place}: doses are not being checked", entry.summary, DRIFTS, 1, findings=(entry.id,))
    elif entry.kind in ABOUT_LEVELS and entry.dose_ratio:
        what = "has drifted" if entry.kind == "drift" else "differs from its peers"
        state = "It has not been reviewed." if entry.state == "open" else "It proved real, and no action has been set."
        change = math.log(entry.dose_ratio)
        size = 2 * change if change > 0 else -1 - change  # a rise comes before a fall
        headline = f"{place} {what}: {percent_change(entry.dose_ratio)}"
        detail = f"{entry.summary.removeprefix(f'{place}: ')} {state}"
        yield Topic(entry.kind, headline, detail, DRIFTS, size, stream_of(entry), (entry.id,))


def _action_topics(reviewed: Reviewed) -> Iterator[Topic]:
    if late := [action for action in reviewed.open_actions if action.due < reviewed.today]:
        entries = [reviewed.entries[action.finding_id] for action in late]
        detail = f"Where: {_commonest(entries)}. The first was due on {day(late[0].due)}."
        yield Topic("overdue", f"Actions overdue: {len(late):,}", detail, ACTIONS, findings=_numbers(entries))
    for action, effect in reviewed.effects:
        if effect.ratio is None or not action.done or action.done < reviewed.period.first - RECENT:
            continue
        entry = reviewed.entries[action.finding_id]
        detail = f"It was done on {day(action.done)}. {effect.sentence}"
        was_too_high = not entry.dose_ratio or entry.dose_ratio > 1
        if effect.is_clear and (effect.ratio < 1) == was_too_high:
            headline = f"The action on {place_of(entry)} worked: {percent_change(effect.ratio)}"
            size = 3 * abs(math.log(effect.ratio))
            yield Topic("effect", headline, detail, ACTIONS, size, stream_of(entry), (entry.id,))
        elif entry.kind in ABOUT_LEVELS:  # an action on one exam's fault is not meant to move its stream
            headline = f"The action on {place_of(entry)} has not shown its effect"
            yield Topic("no effect", headline, detail, ACTIONS, 0, stream_of(entry), (entry.id,))
