"""Checking the archive's rows against the chain, its files against their rows, and the queue against its history."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from hashlib import file_digest, sha256
from pathlib import Path, PurePosixPath
from typing import Any

from sqlalchemy import Connection, Table, select

from monitor.files import partial_name
from monitor.findings.finding import finding_label
from monitor.store import schema
from monitor.store.chain import FIRST_HEAD, next_head, row_digest
from monitor.store.findings import case_ids
from monitor.store.transitions import QueueRow

CHAINED = (schema.finding_versions, schema.models, schema.rule_packs, schema.reports, schema.reviews, schema.erasures)
UNREADABLE = (TypeError, ValueError)  # SQLite lets any value into any column


@dataclass(frozen=True)
class Links:
    """What the chain says that the archive holds."""

    digests: dict[str, dict[int, str]]  # by table, then by id
    order: list[tuple[str, int]]
    heads: list[str]  # recomputed; the one at place n follows link n
    faults: list[str]


def stored_digest(db: Connection, table: Table, row_id: int) -> str:
    """Empty for a row that is absent or cannot be read."""
    try:
        row = db.execute(select(table).where(table.c.id == row_id)).mappings().first()
        return row_digest(row) if row else ""
    except UNREADABLE:
        return ""


def read_links(db: Connection) -> Links:
    """A row that an erasure rewrote goes by the digest in its tombstone, as long as that tombstone is intact."""
    links = Links(defaultdict(dict), [], [FIRST_HEAD], [])
    last_id, last_head = 0, FIRST_HEAD
    for link_id, subject, row_id, digest, head in db.execute(select(schema.chain).order_by(schema.chain.c.id)).all():
        link = f"chain link {link_id}, for {subject} row {row_id},"
        if link_id > last_id + 1:
            extent = f", up to link {link_id - 1}" if link_id > last_id + 2 else ""
            links.faults.append(f"chain link {last_id + 1} was deleted{extent}")
        elif link_id < 1 or head != next_head(last_head, subject, row_id, digest):
            links.faults.append(f"{link} does not follow from the one before")
        if row_id in links.digests[subject] or subject not in {table.name for table in CHAINED}:
            links.faults.append(f"{link} is none that dosewarden would write")
        links.digests[subject].setdefault(row_id, digest)
        links.order.append((subject, row_id))
        links.heads.append(next_head(links.heads[-1], subject, row_id, digest))
        last_id, last_head = link_id, head
    for row_id, digest in list(links.digests["erasures"].items()):
        if stored_digest(db, schema.erasures, row_id) == digest:
            blanked = db.execute(select(schema.erasures.c.blanked).where(schema.erasures.c.id == row_id)).scalar_one()
            for subject, digests in blanked.items():
                links.digests[subject] |= {int(blanked_id): after for blanked_id, after in digests.items()}
    return links


def _stored_digests(db: Connection, table: Table) -> dict[int, str]:
    try:
        with db.execute(select(table).execution_options(yield_per=20 if "body" in table.c else 2000)) as rows:
            return {row["id"]: row_digest(row) for row in rows.mappings()}
    except UNREADABLE:
        return {row_id: stored_digest(db, table, row_id) for row_id in db.scalars(select(table.c.id)).all()}


def check_rows(db: Connection, links: Links) -> dict[tuple[str, int], str]:
    """What has happened to each row that is not as it was linked."""
    damage = {}
    for table in CHAINED:
        linked, stored = links.digests[table.name], _stored_digests(db, table)
        for row_id in linked | stored:
            if row_id not in stored:
                damage[table.name, row_id] = "was deleted"
            elif row_id not in linked:
                damage[table.name, row_id] = "is not in the chain: it was inserted, or its link was deleted"
            elif stored[row_id] != linked[row_id]:
                damage[table.name, row_id] = "was changed"
    return damage


def _file_fault(path: Path, digest: str) -> str:
    try:
        with path.open("rb") as file:
            return "" if file_digest(file, "sha256").hexdigest() == digest else "was changed"
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return "is missing"
    except OSError as error:
        return f"cannot be read: {error.strerror}"


def check_files(db: Connection, archive: Path, listed: Collection[str]) -> Iterator[str]:
    """`listed` must be older than `db`'s view, or a report that a run has just filed would seem foreign."""
    reports = {row.id: row for row in db.execute(select(*schema.reports.c["id", "file", "sha256"]))}
    for table in (schema.unfiled, schema.outbox):
        for report_id, body in db.execute(select(table.c.id, table.c.body).where(table.c.body.is_not(None))).all():
            digest = sha256(body).hexdigest() if isinstance(body, bytes) else ""
            if report_id not in reports or digest != reports[report_id].sha256:
                yield f"{table.name} row {report_id} is not the report that was archived"
    unfiled = set(db.scalars(select(schema.unfiled.c.id)))
    known = set()
    for report in reports.values():
        file = PurePosixPath(str(report.file))
        known.add(str(file))
        fault = _file_fault(archive / file, report.sha256)
        partial = file.parent / partial_name(file.name)
        if report.id in unfiled or not (archive / partial).exists():
            known.add(str(partial))
        if fault and not (fault == "is missing" and report.id in unfiled):
            yield f"archive/{file} {fault}"
    for name in sorted(set(listed) - known):
        yield f"archive/{name} is no report of this store"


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
