"""Checking the queue, which is not chained, by replaying the versions and reviews that are."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, select

from monitor.findings.finding import finding_label
from monitor.store import schema
from monitor.store.findings import case_ids
from monitor.store.transitions import QueueRow
from monitor.store.verify import UNREADABLE


def _same(stored: Any, replayed: Any) -> bool:
    if isinstance(replayed, float) and math.isnan(replayed):
        return stored is None or stored != stored
    if isinstance(replayed, str) and "\0" not in stored:
        replayed = replayed.replace("\0", "")  # PostgreSQL's text cannot hold NUL
    return bool(stored == replayed)


def _differences(db: Connection, finding_id: int, replay: QueueRow, erased: set[int], corrected: set[int]) -> list[str]:
    try:
        row = db.execute(select(schema.findings).where(schema.findings.c.id == finding_id)).mappings().one()
        # A closed limit finding gives up its cause, by a suffix, when later exceedances open another.
        stored = {**row, "cause": row["cause"].removesuffix(f" #{finding_id}")}
        different = [name for name, value in replay.values.items() if not _same(stored[name], value)]
    except (*UNREADABLE, AttributeError):
        return ["types of value"]
    linked = set(case_ids(db, finding_id))
    # A corrected record that passes leaves its finding, and an erased one leaves the finding's versions.
    if row["case_count"] != len(linked) or linked - replay.cases - erased or replay.cases - linked - corrected:
        different.append("records (finding_cases)")
    return different


def check_queue(
    db: Connection, order: Sequence[tuple[str, int]], damaged: Collection[tuple[str, int]]
) -> Iterator[str]:
    """A finding with a damaged row in its history is passed over: that row is named already."""
    versions, reviews = schema.finding_versions, schema.reviews
    owners = {
        (table.name, row_id): finding_id
        for table in (versions, reviews)
        for row_id, finding_id in db.execute(select(table.c.id, table.c.finding_id))
    }
    histories = defaultdict(list)
    for link in order:
        if link in owners:
            histories[owners[link]].append(link)
    queued = set(db.scalars(select(schema.findings.c.id)))
    for finding_id in sorted(queued - set(histories)):
        yield f"findings row {finding_id} ({finding_label(finding_id)}) has no history in the chain"
    named = select(schema.finding_cases.c.case_id)
    erased = set(db.scalars(select(schema.cases.c.id).where(schema.cases.c.erased, schema.cases.c.id.in_(named))))
    corrected = {
        case
        for table in (schema.ct_events, schema.documents)
        for case in db.scalars(select(table.c.case_id).where(table.c.corrected))
    }
    passed_over = {owners.get(link) for link in damaged}
    for finding_id, history in histories.items():
        if finding_id in passed_over:
            continue
        row = f"findings row {finding_id} ({finding_label(finding_id)})"
        if finding_id not in queued:
            yield f"{row} was deleted"
            continue
        replay = QueueRow()
        steps = {
            (table.name, step.id): step
            for table in (versions, reviews)
            for step in db.execute(select(table).where(table.c.finding_id == finding_id))
        }
        for link in history:
            take = replay.take_version if link[0] == versions.name else replay.take_review
            take(steps[link])
        if different := _differences(db, finding_id, replay, erased, corrected):
            yield f"{row} disagrees with its history in: {', '.join(different)}"
