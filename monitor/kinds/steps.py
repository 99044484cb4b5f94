"""What the steps of one run share: its number, its time, its rules, and how a step fails."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from hashlib import sha256

import pandas as pd
from sqlalchemy import Connection

from monitor.errors import safe_message
from monitor.findings.assessment import Assessment
from monitor.findings.queue import NEWS_WINDOW
from monitor.rulepacks import RulePacks
from monitor.site import Site
from monitor.store import findings, health, runs
from monitor.store.database import StoreError

log = logging.getLogger("dosewarden")


@dataclass(frozen=True)
class Run:
    site: Site
    id: int
    now: datetime  # in the site's zone
    failed: set[str] = field(default_factory=set)

    @cached_property
    def packs(self) -> RulePacks:
        return self.site.packs()

    @property
    def news_since(self) -> datetime:
        return self.now - NEWS_WINDOW

    @contextmanager
    def step(self, topic: str, audience: str) -> Iterator[None]:
        """A failure becomes a problem that heads the email until the step succeeds, and the run goes on."""
        try:
            yield
        except StoreError:
            raise
        except Exception as error:
            message = f"{topic}: {safe_message(error)}"
            log.error("%s", message)
            self.failed.add(topic)
            with self.site.store.write() as db:
                health.raise_problem(db, topic, audience, message, self.now)
        else:
            with self.site.store.write() as db:
                health.clear_problems(db, [topic])

    def settle(self, db: Connection, records: str, settled: pd.DataFrame, assessment: Assessment) -> None:
        """Count the records just scored, and queue their findings.

        `settled` has a row for each record: case, source, at, corrected, status, reason and flags.
        """
        corrected = settled[settled["corrected"]]
        corrected_cases = set(corrected["case"])
        for finding in sorted(assessment.findings, key=lambda finding: finding.detected_at):
            findings.record(db, finding, corrected_cases, run_id=self.id, at=self.now)
        # An exclusion (a test patient, say) clears a record; a version that cannot be read clears nothing.
        passing = corrected["flags"].str.fullmatch("(leverage|;)*") & (corrected["status"] != "rejected")
        findings.supersede(db, corrected.loc[passing, "case"].tolist(), run_id=self.id, at=self.now)
        findings.end(db, records, assessment.recovered, run_id=self.id, at=self.now)
        history = pd.to_datetime(settled["at"], utc=True) < self.news_since
        runs.add_tallies(db, settled.assign(history=history), run_id=self.id, records=records)
        remarks = runs.Remarks(assessment.notes, assessment.sections, assessment.counts)
        runs.add_remarks(db, remarks, run_id=self.id, records=records)


def fingerprint(*parts: object) -> str:
    """Stands for a training set and its settings: while it stays the same, there is nothing to refit."""
    return sha256(repr(parts).encode()).hexdigest()
