"""A period's findings for the committee: drifts, causes, actions, and how many proved real.

The report is mailed and archived, so it holds nothing that a reviewer typed, and it names nobody.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta

from sqlalchemy import Connection, select

from monitor.findings.figures import Cell, Section, Table
from monitor.findings.finding import finding_label
from monitor.findings.periods import Period
from monitor.findings.queue import DISPOSITIONS, Entry
from monitor.findings.review import Action
from monitor.findings.wording import counted, day
from monitor.review.action_effects import Effect, action_effect
from monitor.rulepacks import RulePacks
from monitor.site import Site
from monitor.store import findings, reviews, schema

REAL = ("improve", "incident")
DRIFTS, ACTIONS, CAUSES, OUTCOMES = "Drifts and standing findings", "Actions", "Causes", "How many findings proved real"
EFFECTS_SHOWN_FOR, MOST_EFFECTS = timedelta(days=183), 40
MOST_ROWS, DRIFT_CHARTS = 60, 4


def subject_of(entry: Entry) -> str:
    scanner = entry.scanner if entry.records == "ct" else ""
    return ", ".join(filter(None, (scanner, entry.protocol))) or {"ct": "All scanners", "plans": "Plans"}.get(
        entry.records, "Anatomy"
    )


def _capped(columns: tuple[str, ...], rows: Sequence[tuple[Cell, ...]], caption: str) -> Table:
    return Table(
        columns,
        tuple(rows[:MOST_ROWS]),
        f"{caption}: the first {MOST_ROWS} of {len(rows):,}" if len(rows) > MOST_ROWS else caption,
    )


class Reviewed:
    """The findings detected up to a period's end, with their reviews and actions as they stand today."""

    def __init__(self, db: Connection, site: Site, packs: RulePacks, period: Period, today: date) -> None:
        self.db, self.site, self.period, self.today = db, site, period, today
        self.start, end = period.bounds(site.config.zone)
        self.entries = {entry.id: entry for entry in findings.entries(db) if entry.detected_at < end}
        self.new = [entry for entry in self.entries.values() if entry.detected_at >= self.start]
        self.of_year = [e for e in self.entries.values() if e.detected_at >= min(self.start, end - timedelta(days=365))]
        self.verdicts = reviews.verdicts(db)
        # One that was reviewed after its own month's report must still come before the committee.
        reviewed_now = {number for number, verdict in self.verdicts.items() if self.start <= verdict.at < end}
        self.incidents = [
            entry
            for entry in self.entries.values()
            if entry.disposition == "incident" and (entry.detected_at >= self.start or entry.id in reviewed_now)
        ]
        actions = [action for action in reviews.actions(db) if action.finding_id in self.entries]
        self.open_actions = [action for action in actions if action.done is None]
        since = min(period.first, period.last - EFFECTS_SHOWN_FOR)
        self.done = sorted(
            ((a.done, a) for a in actions if a.done and a.done >= since), key=lambda pair: pair[0], reverse=True
        )
        self.effects: list[tuple[Action, Effect]] = [
            (action, action_effect(db, site, self.entries[action.finding_id], done, packs))
            for done, action in self.done[:MOST_EFFECTS]
        ]
        versions = schema.finding_versions.c
        changed = set(db.scalars(select(versions.finding_id).where(versions.at >= self.start, versions.at < end)))
        lasting = (e for e in self.entries.values() if e.kind in ("drift", "peer", "silent", "anatomy"))
        self.standing = sorted(
            (e for e in lasting if e.state == "open" or e.detected_at >= self.start or e.id in changed),
            key=lambda e: (e.state != "open", e.kind != "drift", -e.severity),
        )

    def cause_of(self, finding_id: int) -> str | None:
        return self.verdicts[finding_id].listed_cause if finding_id in self.verdicts else None

    def count_causes(self, entries: Sequence[Entry], dispositions: Sequence[str] = DISPOSITIONS) -> Counter[str]:
        return Counter(str(self.cause_of(entry.id)) for entry in entries if entry.disposition in dispositions)

    def drifts(self) -> Section:
        rows = [
            (
                finding_label(e.id),
                e.summary,
                e.kind,
                e.disposition if e.state == "closed" else e.state,
                self.cause_of(e.id),
            )
            for e in self.standing
        ]
        shown = (findings.load(self.db, e.id) for e in [e for e in self.standing if e.kind == "drift"][:DRIFT_CHARTS])
        charts = tuple(
            replace(f.charts[0], title=f"{f.scanner}, {f.protocol or 'the whole scanner'}")
            if f.records == "ct"
            else f.charts[0]
            for f in shown
            if f and f.charts
        )
        text = (
            "Those that ran in this period, and older ones that are still open."
            if rows
            else "None was detected in this period, and none is open."
        )
        return Section(
            DRIFTS, text, (_capped(("Finding", "Summary", "Kind", "State", "Cause"), rows, "Findings"),), charts
        )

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
            (finding_label(e.id), day(self.site.local(e.detected_at)), subject_of(e), e.dose_ratio, self.cause_of(e.id))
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
            return (
                finding_label(action.finding_id),
                subject_of(self.entries[action.finding_id]),
                self.cause_of(action.finding_id),
            )

        waiting = [(*about(a), day(a.due), "OVERDUE" if a.due < self.today else "open") for a in self.open_actions]
        done = tuple((*about(action), day(action.done), effect.sentence) for action, effect in self.effects)
        caption = "Done in the last six months" + (
            f": the latest {len(done)} of {len(self.done):,}" if len(self.done) > len(done) else ""
        )
        tables = (
            _capped(("Finding", "Where", "Cause", "Due", "State"), waiting, "Open"),
            Table(("Finding", "Where", "Cause", "Done", "Effect"), done, caption),
        )
        text = "Each action's wording and owner are on its finding's page, because typed text may name a patient."
        return Section(
            ACTIONS, text if waiting or done else "None is open, and none was done in the last six months.", tables
        )

    def outcomes(self) -> Section:
        def row(name: str, entries: Sequence[Entry]) -> tuple[Cell, ...]:
            verdicts = Counter(entry.disposition for entry in entries)
            reviewed, real = len(entries) - verdicts[""], sum(verdicts[name] for name in REAL)
            still_open = sum(entry.state == "open" for entry in entries)
            share = f"{real / reviewed:.0%}" if reviewed else None
            return name, len(entries), still_open, reviewed, *(verdicts[name] for name in DISPOSITIONS), share

        def table(entries: Sequence[Entry], caption: str) -> Table:
            areas = {"ct": "CT ", "plans": "Plan ", "anatomy": ""}
            kinds = sorted({(entry.records, entry.kind) for entry in entries})
            rows = [
                row(areas[area] + kind, [e for e in entries if (e.records, e.kind) == (area, kind)])
                for area, kind in kinds
            ]
            columns = (
                "Kind",
                "Findings",
                "Open",
                "Reviewed",
                *(name.replace("-", " ").capitalize() for name in DISPOSITIONS),
                "Real",
            )
            return Table(columns, (*rows, *[row("All", entries)] * (len(rows) > 1)), caption)

        text = (
            f"{self.real_share} Real means closed as improve or incident. "
            "A justified finding was a true departure with a good reason, and only a not-applicable "
            "one was a false alarm."
        )
        return Section(
            OUTCOMES,
            text,
            (table(self.new, "This period"), *[table(self.of_year, "Last 12 months")] * (self.of_year != self.new)),
        )

    @property
    def real(self) -> tuple[int, int]:
        """Among the period's findings: the real ones, and the reviewed ones."""
        return sum(e.disposition in REAL for e in self.new), sum(e.disposition != "" for e in self.new)

    @property
    def real_share(self) -> str:
        real, reviewed = self.real
        return (
            f"Of {counted(len(self.new), 'finding')} in this period, {reviewed:,} have been reviewed and "
            f"{real:,} proved real."
        )
