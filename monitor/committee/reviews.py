"""A period's findings and reviews for the committee: drifts, causes, actions, and what they give it to discuss.

The report is mailed and archived, so it holds nothing that a reviewer typed, and it names nobody.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta

from sqlalchemy import Connection

from monitor.config.kinds import KINDS
from monitor.findings.committee import Effect, Topic
from monitor.findings.figures import Cell, Section, Table
from monitor.findings.finding import ABOUT_LEVELS, ABOUT_PATIENTS, finding_label
from monitor.findings.periods import Period
from monitor.findings.queue import DISPOSITIONS, Entry
from monitor.findings.review import Action
from monitor.findings.wording import counted, day, percent_change
from monitor.kinds import kind_named
from monitor.review.finding_page import action_effect
from monitor.site import Site
from monitor.store import queue, reviews

REAL = ("improve", "incident")
DRIFTS, ACTIONS, CAUSES, OUTCOMES = "Drifts and standing findings", "Actions", "Causes", "How many findings proved real"
YEAR = timedelta(days=365)
EFFECTS_SHOWN_FOR = timedelta(days=183)
# These keep the report readable in a meeting, and quick to write.
MOST_EFFECTS = 40
MOST_ROWS = 60
DRIFT_CHARTS = 4
RECURRING = 3  # real findings with one cause, at which it is a pattern
RECENT = timedelta(days=31)  # before the period: an action's effect takes about a month of exams to show


def stream_of(entry: Entry) -> tuple[str, str]:
    return kind_named(entry.records).stream_of(entry)


def place_of(entry: Entry) -> str:
    kind = kind_named(entry.records)
    return ", ".join(filter(None, stream_of(entry))) or kind.all_streams or kind.entry.title


def _capped(columns: tuple[str, ...], rows: Sequence[tuple[Cell, ...]], caption: str) -> Table:
    if len(rows) > MOST_ROWS:
        caption = f"{caption}: the first {MOST_ROWS} of {len(rows):,}"
    return Table(columns, tuple(rows[:MOST_ROWS]), caption)


class Reviewed:
    """The findings detected up to a period's end, with their reviews and actions as they stand today."""

    def __init__(self, db: Connection, site: Site, period: Period, today: date) -> None:
        self.db = db
        self.site = site
        self.period = period
        self.today = today
        start, end = period.bounds(site.config.zone)
        self.entries = {entry.id: entry for entry in queue.entries(db) if entry.detected_at < end}
        self.new = [entry for entry in self.entries.values() if entry.detected_at >= start]
        self.of_year = [entry for entry in self.entries.values() if entry.detected_at >= min(start, end - YEAR)]
        self.verdicts = reviews.verdicts(db)
        # One that was reviewed after its own month's report must still come before the committee.
        reviewed_now = {number for number, verdict in self.verdicts.items() if start <= verdict.at < end}
        self.incidents = [
            entry
            for entry in self.entries.values()
            if entry.disposition == "incident" and (entry.detected_at >= start or entry.id in reviewed_now)
        ]
        actions = [action for action in reviews.actions(db) if action.finding_id in self.entries]
        self.open_actions = [action for action in actions if action.done is None]
        since = min(period.first, period.last - EFFECTS_SHOWN_FOR)
        done = [(action.done, action) for action in actions if action.done and action.done >= since]
        self.done = sorted(done, key=lambda pair: pair[0], reverse=True)
        packs = site.packs()
        self.effects: list[tuple[Action, Effect]] = [
            (action, action_effect(db, site, self.entries[action.finding_id], day_done, packs))
            for day_done, action in self.done[:MOST_EFFECTS]
        ]
        changed = queue.changed_during(db, (start, end))
        current = [e for e in self.entries.values() if e.state == "open" or e.detected_at >= start or e.id in changed]
        standing = (entry for entry in current if entry.standing)
        self.standing = sorted(
            standing, key=lambda entry: (entry.state != "open", entry.kind != "drift", -entry.severity)
        )

    def cause_of(self, finding_id: int) -> str | None:
        return self.verdicts[finding_id].listed_cause if finding_id in self.verdicts else None

    def count_causes(self, entries: Sequence[Entry], dispositions: Sequence[str] = DISPOSITIONS) -> Counter[str]:
        return Counter(str(self.cause_of(entry.id)) for entry in entries if entry.disposition in dispositions)

    def drifts(self) -> Section:
        rows = []
        for entry in self.standing:
            state = entry.disposition if entry.state == "closed" else entry.state
            rows.append((finding_label(entry.id), entry.summary, entry.kind, state, self.cause_of(entry.id)))
        charts = []
        for entry in [entry for entry in self.standing if entry.kind == "drift"][:DRIFT_CHARTS]:
            finding = queue.load(self.db, entry.id)
            if finding and finding.charts:
                scanner, name = stream_of(entry)
                title = f"{scanner}, {name or 'the whole scanner'}" if scanner else finding.charts[0].title
                charts.append(replace(finding.charts[0], title=title))
        text = "Those that ran in this period, and older ones that are still open."
        if not rows:
            text = "None was detected in this period, and none is open."
        table = _capped(("Finding", "Summary", "Kind", "State", "Cause"), rows, "Findings")
        return Section(DRIFTS, text, (table,), tuple(charts))

    def causes(self) -> Section:
        counts = [
            self.count_causes(self.new),
            self.count_causes(self.new, REAL),
            self.count_causes(self.of_year),
            self.count_causes(self.of_year, REAL),
        ]
        order = sorted(counts[2], key=lambda cause: [-count[cause] for count in counts])
        columns = ("Cause", "This period", "of them real", "Last 12 months", "of them real")
        incidents = [
            (finding_label(e.id), day(self.site.local(e.detected_at)), place_of(e), e.dose_ratio, self.cause_of(e.id))
            for e in self.incidents
        ]
        tables = (
            Table(columns, tuple((cause, *(count[cause] for count in counts)) for cause in order)),
            _capped(
                ("Finding", "Date", "Where", "Dose ÷ expected", "Cause"),
                incidents,
                "Incidents dated or reviewed in this period",
            ),
        )
        return Section(CAUSES, "As given by reviewers." if order else "No finding has been reviewed.", tables)

    def actions(self) -> Section:
        def about(action: Action) -> tuple[Cell, ...]:
            number = action.finding_id
            return finding_label(number), place_of(self.entries[number]), self.cause_of(number)

        waiting = [(*about(a), day(a.due), a.state(self.today)) for a in self.open_actions]
        done = tuple((*about(action), day(action.done), effect.sentence) for action, effect in self.effects)
        caption = "Done in the last six months"
        if len(self.done) > len(done):
            caption += f": the latest {len(done)} of {len(self.done):,}"
        tables = (
            _capped(("Finding", "Where", "Cause", "Due", "State"), waiting, "Open"),
            Table(("Finding", "Where", "Cause", "Done", "Effect"), done, caption),
        )
        text = "Each action's wording and owner are on its finding's page, because typed text may name a patient."
        if not (waiting or done):
            text = "None is open, and none was done in the last six months."
        return Section(ACTIONS, text, tables)

    def outcomes(self) -> Section:
        def row(name: str, entries: Sequence[Entry]) -> tuple[Cell, ...]:
            verdicts = Counter(entry.disposition for entry in entries)
            reviewed = len(entries) - verdicts[""]
            real = sum(verdicts[name] for name in REAL)
            still_open = sum(entry.state == "open" for entry in entries)
            share = f"{real / reviewed:.0%}" if reviewed else None
            return name, len(entries), still_open, reviewed, *(verdicts[name] for name in DISPOSITIONS), share

        def table(entries: Sequence[Entry], caption: str) -> Table:
            rows = []
            for records, kind in sorted({(entry.records, entry.kind) for entry in entries}):
                name = kind if kind == records else f"{KINDS[records].title} {kind}"
                rows.append(row(name, [entry for entry in entries if (entry.records, entry.kind) == (records, kind)]))
            if len(rows) > 1:
                rows.append(row("All", entries))
            verdicts = (name.replace("-", " ").capitalize() for name in DISPOSITIONS)
            return Table(("Kind", "Findings", "Open", "Reviewed", *verdicts, "Real"), tuple(rows), caption)

        real, reviewed = self.real
        text = (
            f"Of {counted(len(self.new), 'finding')} in this period, {reviewed:,} have been reviewed and {real:,} "
            "proved real. Real means closed as improve or incident. A justified finding was a true departure with a "
            "good reason, and only a not-applicable one was a false alarm."
        )
        tables = [table(self.new, "This period")]
        if self.of_year != self.new:
            tables.append(table(self.of_year, "Last 12 months"))
        return Section(OUTCOMES, text, tuple(tables))

    @property
    def real(self) -> tuple[int, int]:
        """Among the period's findings: the real ones, and the reviewed ones."""
        return sum(e.disposition in REAL for e in self.new), sum(e.disposition != "" for e in self.new)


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
            own = [one for one in reviewed.new if one.disposition in REAL and reviewed.cause_of(one.id) == cause]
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
