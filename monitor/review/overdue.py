"""What should have been done by now. It is mailed, so it holds nothing that a reviewer typed."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from sqlalchemy import Connection

from monitor.findings.figures import Table
from monitor.findings.finding import finding_label
from monitor.findings.wording import day
from monitor.site import Site
from monitor.store import accounts, queue, reviews

URGENT_WITHIN = timedelta(days=7)
ASSIGNED_WITHIN = timedelta(days=14)


@dataclass(frozen=True)
class Overdue:
    finding_id: int
    what: str
    due: date
    who: str
    is_action: bool = False


def overdue(db: Connection, site: Site, now: datetime) -> list[Overdue]:
    """Actions first, then assigned findings, then urgent ones that nobody has; each the oldest first."""
    items = [
        Overdue(action.finding_id, "action not done", action.due, action.owner, is_action=True)
        for action in reviews.actions(db)
        if action.done is None
    ]
    assigned_at = reviews.last_times(db, "assigned")
    reopened_at = queue.last_reopened(db)
    unreviewed = []
    for entry in queue.urgent_or_assigned(db):
        opened = reopened_at.get(entry.id, entry.opened_at)
        if entry.urgent:
            what, due = "urgent finding not reviewed", opened + URGENT_WITHIN
        else:
            what, due = "assigned finding not reviewed", max(opened, assigned_at[entry.id]) + ASSIGNED_WITHIN
        unreviewed.append(Overdue(entry.id, what, site.local(due).date(), entry.assignee))
    items += sorted(unreviewed, key=lambda item: (not item.who, item.due, item.finding_id))
    return [item for item in items if item.due < site.local(now).date()]


def overdue_table(db: Connection, site: Site, kinds: Sequence[str], now: datetime, told_at: datetime | None) -> Table:
    """What is somebody's returns every day. What is nobody's returns once, since a site may review nothing.

    `told_at` is the time of the audience's last report. A person is named only by the name of a login.
    """
    logins = {account.name for account in accounts.everyone(db)}
    since = site.local(told_at).date() if told_at else date.min
    due_to_tell = [item for item in overdue(db, site, now) if item.who or item.due >= since]
    rows = tuple(
        (finding_label(item.finding_id), item.what, day(item.due), item.who if item.who in logins else None)
        for item in due_to_tell
        if queue.get(db, item.finding_id).records in kinds
    )
    return Table(("Finding", "What", "Due", "With"), rows, "Overdue")
