"""A period's records, findings and reviews as tables. Unless asked, they hold nothing that could name a patient."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property
from itertools import groupby
from typing import Any

import pandas as pd
from sqlalchemy import ColumnElement, Connection, and_, or_, select

from monitor.ct.events import IDENTIFIERS, NUMBERS, SCORE_NUMBERS, TEXT
from monitor.findings.finding import case_label, finding_label
from monitor.findings.periods import Period
from monitor.findings.queue import Entry
from monitor.findings.review import Review
from monitor.reporting.finding_table import finding_table
from monitor.site import Site
from monitor.store import cases, ct, findings, reviews, schema
from monitor.store.bulk import read_frame
from monitor.store.ct_streams import between
from monitor.store.typed_text import Mentions

EVENTS_AT_ONCE = 50_000
WITHHELD, NAMES_A_PATIENT = "(withheld)", "(withheld: it names a patient)"
DOCUMENT_IDS = {"plans": "plan_id", "anatomy": "course_id"}
DOCUMENT_TIMES = {"plans": "finished_at", "anatomy": "acquired_at"}


@dataclass(frozen=True)
class Disclosure:
    identifiers: bool = False  # with exact times, and all that reviewers typed
    comments: bool = False  # what reviewers typed, less what names a patient of that finding


@dataclass(frozen=True)
class Tables:
    db: Connection
    site: Site
    period: Period | None  # None: everything
    disclosure: Disclosure

    @property
    def zone(self) -> tzinfo:
        return self.site.config.zone

    def by_name(self) -> dict[str, Iterator[pd.DataFrame]]:
        """Each in one or more parts. A kind of record that the site has never had is left out."""
        kinds = {source.records for source in self.site.config.sources}
        kinds.update(self.db.scalars(select(schema.tallies.c.records).distinct()))
        makers: dict[str, Callable[[], Iterator[pd.DataFrame]]] = {
            "findings": self._findings,
            "reviews": self._reviews,
            "finding_records": self._finding_records,
        }
        if "ct" in kinds:
            makers["ct_scores"] = self._events
        if "plans" in kinds:
            makers["plan_scores"] = lambda: self._documents("plans")
        if "anatomy" in kinds:
            makers["anatomy_scores"] = lambda: self._documents("anatomy")
        return {name: map(self._disclosed, make()) for name, make in makers.items()}

    @cached_property
    def _concerned(self) -> ColumnElement[bool]:
        """Findings that were detected, open or reviewed at any time in the period."""
        own = schema.findings.c
        if self.period is None:
            return own.id > 0
        start, end = self.period.bounds(self.zone)
        since = (
            select(table.c.finding_id).where(table.c.at >= start) for table in (schema.finding_versions, schema.reviews)
        )
        alive = and_(own.opened_at < end, or_(own.state == "open", *(own.id.in_(ids) for ids in since)))
        return or_(alive, and_(own.detected_at >= start, own.detected_at < end))

    @cached_property
    def entries(self) -> list[Entry]:
        return findings.entries(self.db, self._concerned)

    @cached_property
    def reviews(self) -> list[Review]:
        """Every step of those findings' reviews, whenever it was taken."""
        steps = sorted(reviews.read(self.db, self._concerned), key=lambda review: review.finding_id)
        if self.disclosure.identifiers:
            return steps
        by_finding = groupby(steps, lambda review: review.finding_id)
        return [review for finding_id, own in by_finding for review in self._screened(finding_id, list(own))]

    def _screened(self, finding_id: int, steps: Sequence[Review]) -> Iterator[Review]:
        named = cases.identifiers(self.db, findings.case_ids(self.db, finding_id)) if self.disclosure.comments else {}
        mentions = Mentions.of(named.values())

        def shown(text: str) -> str:
            if text and not self.disclosure.comments:
                return WITHHELD
            return NAMES_A_PATIENT if mentions.found_in(text, partly=True) else text

        for step in steps:
            typed = step.cause not in ("", step.listed_cause)
            cause = step.cause if not typed else shown(step.cause) if self.disclosure.comments else step.listed_cause
            yield replace(step, cause=cause, comment=shown(step.comment), action=shown(step.action))

    def _disclosed(self, table: pd.DataFrame) -> pd.DataFrame:
        """An exam's exact time is enough to find its patient."""
        if "case" in table:
            table["case"] = pd.Series([case_label(case) for case in table["case"].tolist()], table.index, "str")
        if not self.disclosure.identifiers:
            for name in table.columns.intersection(["acquired_at", "finished_at", "onset", "detected_at"]):
                table[name] = table[name].dt.tz_localize(None).dt.normalize()
        return table

    def _local(self, times: pd.Series) -> pd.Series:
        return pd.to_datetime(times, utc=True).dt.tz_convert(self.zone).dt.as_unit("s")

    def _identified(self, table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
        if not self.disclosure.identifiers:
            return table
        known = cases.identifiers(self.db, sorted(set(table["case"].tolist())))
        return table.assign(**{name: [known.get(case, {}).get(name, "") for case in table["case"]] for name in names})

    def _findings(self) -> Iterator[pd.DataFrame]:
        opened_at = self._local(pd.Series([entry.opened_at for entry in self.entries]))
        yield finding_table(self.entries, self.zone).assign(opened_at=opened_at)

    def _reviews(self) -> Iterator[pd.DataFrame]:
        table = pd.DataFrame(map(vars, self.reviews), columns=list(Review.__dataclass_fields__)).drop(columns="id")
        dates = {name: pd.to_datetime(table[name]) for name in ("action_due", "action_done")}
        yield table.assign(finding_id=table["finding_id"].map(finding_label), at=self._local(table["at"]), **dates)

    def _finding_records(self) -> Iterator[pd.DataFrame]:
        own = schema.finding_cases.c
        query = select(own.finding_id, own.case_id.label("case")).join(
            schema.findings, schema.findings.c.id == own.finding_id
        )
        table = read_frame(self.db, query.where(self._concerned).order_by(own.finding_id, own.case_id))
        yield self._identified(
            table.assign(finding_id=table["finding_id"].map(finding_label)), [*IDENTIFIERS, *DOCUMENT_IDS.values()]
        )

    def _time_slices(self) -> Iterator[ColumnElement[bool]]:
        """In order, so that memory does not grow with the period. Events without a time belong to no period."""
        seconds = schema.ct_events.c.acquired_s
        within = between(*self.period.bounds(self.zone)) if self.period else seconds.is_not(None)
        rest = within
        while (
            edge := self.db.scalar(select(seconds).where(rest).order_by(seconds).offset(EVENTS_AT_ONCE).limit(1))
        ) is not None:
            yield rest & (seconds <= edge)
            rest = within & (seconds > edge)
        yield rest
        if self.period is None:
            yield seconds.is_(None)

    def _events(self) -> Iterator[pd.DataFrame]:
        predictors, identified = self.site.config.ct.predictors, self.disclosure.identifiers
        columns = ["case", *(IDENTIFIERS if identified else ()), "acquired_at", *TEXT, *NUMBERS, *predictors]
        for during in self._time_slices():
            events = ct.scored(self.db, self.zone, during, predictors=predictors, identified=identified)
            yield events[[*columns, "status", "reason", *SCORE_NUMBERS, "flags", "model_id"]].copy()

    def _documents(self, records: str) -> Iterator[pd.DataFrame]:
        own, time = schema.documents.c, DOCUMENT_TIMES[records]
        query = select(own.case_id, own.occurred_at, own.stream, own.status, own.reason, own.model_id, own.scores)
        query = query.where(own.records == records, own.latest, own.scored_run_id.is_not(None))
        if self.period:
            start, end = self.period.bounds(self.zone)
            query = query.where(own.occurred_at >= start, own.occurred_at < end)
        rows: list[dict[str, Any]] = []
        for case, at, stream, status, reason, model_id, scores in self.db.execute(
            query.order_by(own.occurred_at, own.id)
        ):
            settled = {"status": status, "reason": reason, time: at}
            of_plan = (
                {"stream": stream, "model_id": model_id} if records == "plans" else {}
            )  # a course's stream is its id's digest
            rows += [{"case": case, time: at} | score | settled | of_plan for score in scores or [{}]]
        table = pd.DataFrame(rows, columns=None if rows else ["case", time, "status", "reason"])
        yield self._identified(
            table.assign(**{time: self._local(table[time])}),
            [DOCUMENT_IDS[records], "patient_id", "patient_name", "path"],
        )
