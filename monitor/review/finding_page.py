"""Everything about one finding, for `show` and for its page on the site."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from sqlalchemy import Connection

from monitor.findings.committee import NO_STREAM, Effect
from monitor.findings.finding import ABOUT_LEVELS, Finding
from monitor.findings.periods import Period
from monitor.findings.queue import MOVES_BASELINE, NOT_FOR_TRAINING, Entry
from monitor.findings.review import RUN_CHANGES, Action, Review
from monitor.kinds import kind_named
from monitor.rulepacks import RulePacks
from monitor.site import Site
from monitor.store import findings, queue, reviews
from monitor.store.queue import Listed


@dataclass(frozen=True)
class HistoryLine:
    at: datetime
    by: str
    what: str
    text: str = ""


@dataclass(frozen=True)
class FindingPage:
    entry: Listed
    finding: Finding | None  # None after an erasure
    cases: list[int]
    history: list[HistoryLine]
    actions: list[Action]
    raised_in_run: int

    @property
    def open_action(self) -> Action | None:
        return next((action for action in self.actions if action.done is None), None)

    @property
    def stream(self) -> tuple[str, str]:
        return kind_named(self.entry.records).stream_of(self.entry)

    def consequence(self, disposition: str) -> str:
        if disposition in NOT_FOR_TRAINING and self.cases:
            return f"takes {'the record' if len(self.cases) == 1 else 'these records'} out of training"
        return "moves the baseline" if disposition in MOVES_BASELINE and self.entry.kind in ABOUT_LEVELS else ""


def read_finding(db: Connection, finding_id: int) -> FindingPage:
    entry = queue.get(db, finding_id)
    changes = queue.versions(db, finding_id)
    return FindingPage(
        entry=entry,
        finding=queue.load(db, finding_id),
        cases=findings.case_ids(db, finding_id),
        history=_history(db, changes, reviews.read(db, finding_id=finding_id)),
        actions=reviews.actions(db, finding_id),
        raised_in_run=changes[0].run_id,
    )


def _history(db: Connection, changes: Sequence[Any], steps: Sequence[Review]) -> list[HistoryLine]:
    """Of a run of daily updates only the last is told: the one that a reviewer then saw."""
    merged = sorted([*changes, *steps], key=lambda item: item.at)
    history = []
    for item, following in zip(merged, [*merged[1:], None], strict=True):
        if isinstance(item, Review):
            history.append(HistoryLine(item.at, item.by, item.what, item.comment))
        elif not item.change == "updated" == getattr(following, "change", ""):
            then = queue.load_version(db, item.id)
            history.append(HistoryLine(item.at, "dosewarden", RUN_CHANGES[item.change], then.summary if then else ""))
    return history


def action_effect(db: Connection, site: Site, entry: Entry, done: date, packs: RulePacks | None = None) -> Effect:
    """The day of the action counts on neither side. Before a drift's action means since that drift began."""
    kind = kind_named(entry.records)
    if kind.effect_window is None or entry.kind == "silent":
        return NO_STREAM
    day_start, day_end = Period(done, done).bounds(site.config.zone)
    start = day_start - kind.effect_window
    if entry.kind == "drift" and entry.onset < day_start:
        start = max(start, entry.onset)
    before, after = (start, day_start), (day_end, day_end + kind.effect_window)
    return kind.action_effect(db, site, packs or site.packs(), entry, before, after)
