"""Noticing when records stop reaching the models, as when a column is renamed or a unit changes."""

from datetime import timedelta

import pandas as pd
from scipy.special import bdtrc

from monitor.config.sources import Source
from monitor.errors import UserError
from monitor.kinds.run import Run
from monitor.store import runs

USUAL_PERIOD = timedelta(days=90)
# A jump has to matter, and be beyond chance: at one look a day, this chance is a false alarm in three years.
SMALLEST_JUMP = 0.2
CHANCE = 1e-3
FEWEST_RECORDS = 3


def coverage_topic(source: str) -> str:
    return f'coverage of "{source}"'


def _jump(new: pd.DataFrame, earlier: pd.DataFrame, statuses: tuple[str, ...], what: str) -> str | None:
    hit = new[new["status"].isin(statuses)]
    count, total = int(hit["total"].sum()), int(new["total"].sum())
    usual = (earlier.loc[earlier["status"].isin(statuses), "total"].sum() + 0.5) / (earlier["total"].sum() + 1)
    if count < FEWEST_RECORDS:
        return None
    if earlier.empty:
        # With nothing to compare against, only a feed that is mostly unreadable is a fault.
        if statuses != ("rejected",) or count <= total / 2:
            return None
    elif count / total < usual + SMALLEST_JUMP or bdtrc(count - 1, total, usual) > CHANCE:
        return None
    reason = hit.groupby("reason")["total"].sum().idxmax()
    before = "" if earlier.empty else f", against {usual:.0%} before"
    return f"{count:,} of {total:,} new records were {what} ({count / total:.0%}{before}). Most often: {reason}"


def watch_coverage(run: Run, source: Source) -> None:
    """The problem stands until a later run brings records from that source that are as usual."""
    with run.site.store.read() as db:
        tallies = runs.read_tallies(db, since=run.now - USUAL_PERIOD)
    tallies = tallies[(tallies["source"] == source.name) & ~tallies["corrected"]]
    new = tallies[tallies["run_id"] == run.id]
    earlier = tallies[tallies["run_id"] < run.id]
    if new.empty:
        return
    with run.step(coverage_topic(source.name), source.audience):
        rejected = _jump(new, earlier, ("rejected",), "rejected")
        if message := rejected or _jump(new, earlier, ("rules_only", "excluded", "rejected"), "not modelled"):
            raise UserError(message)
