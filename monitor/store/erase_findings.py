"""Taking erased records out of findings and reviews. That a finding was raised, and its verdict, remain."""

from collections.abc import Set
from datetime import datetime, tzinfo

from sqlalchemy import Connection, select

from monitor.findings.finding import ABOUT_PATIENTS, Finding
from monitor.findings.redact import ERASED, Mentions, without_cases
from monitor.findings.review import CAUSES
from monitor.store import first_format, runs
from monitor.store.cases import identifiers
from monitor.store.findings import close, update
from monitor.store.packing import pack, unpack
from monitor.store.schema import cases, finding_cases, finding_versions, findings, reviews
from monitor.store.tombstone import Tombstone
from monitor.store.transitions import QueueRow

TYPED = ("comment", "cause", "action")
GONE = "(erased)"


def left_empty(db: Connection, erased: Set[int]) -> dict[int, str]:
    """The findings that are about these records and no others that remain, with their states."""
    links = select(finding_cases, findings.c.state).join(findings, findings.c.id == finding_cases.c.finding_id)
    links = links.join(cases, cases.c.id == finding_cases.c.case_id)
    rows = db.execute(links.where(findings.c.kind.in_(ABOUT_PATIENTS), ~cases.c.erased)).all()
    shared = {row.finding_id for row in rows if row.case_id not in erased}
    return {row.finding_id: row.state for row in rows if row.finding_id not in shared}


def erase_from_findings(
    db: Connection, erased: Set[int], tombstone: Tombstone, *, one_patient: bool, zone: tzinfo, at: datetime
) -> None:
    """Call it while the cases still have their identifiers."""
    emptied = left_empty(db, erased)
    links = [link for link in db.execute(select(finding_cases)) if link.case_id in erased]
    touched = {link.finding_id for link in links}
    # Years of records would match nearly any number in a comment, and any position on a chart.
    searched = erased if one_patient else {link.case_id for link in links}
    positions = first_format.chart_positions(db, searched, zone)
    rewritten = _rewrite_versions(db, erased, positions, zone, tombstone)
    for finding_id in sorted(touched | rewritten):
        _restate(db, finding_id, emptied=finding_id in emptied)
        if emptied.get(finding_id) == "open":
            close(db, finding_id, "ended", run_id=runs.last_started(db), at=at)
    mentions = Mentions.of(identifiers(db, sorted(searched)).values())
    _rewrite_reviews(db, mentions, touched, emptied.keys(), tombstone)


def _rewrite_versions(
    db: Connection, erased: Set[int], positions: first_format.Positions, zone: tzinfo, tombstone: Tombstone
) -> set[int]:
    """Every version is opened, because one may show a record that is not, or no longer, among its finding's."""
    own = finding_versions.c
    changed = set()
    for version_id, finding_id in db.execute(select(own.id, own.finding_id).where(own.body.is_not(None))).all():
        body = db.execute(select(own.body).where(own.id == version_id)).scalar_one()
        finding = first_format.with_point_cases(unpack(body, Finding), positions)
        rest = without_cases(finding, erased, zone)
        if rest is not finding:
            tombstone.rewrite(finding_versions, version_id, body=rest and pack(rest))
            changed.add(finding_id)
    return changed


def _restate(db: Connection, finding_id: int, *, emptied: bool) -> None:
    """Bring a row of the queue into line with its rewritten versions."""
    own = finding_versions.c
    row = QueueRow()
    for version in db.execute(select(finding_versions).where(own.finding_id == finding_id).order_by(own.id)).all():
        row.take_version(version)
    values = {name: row.values[name] for name in (*ERASED, "onset", "detected_at")}
    if "cause" not in row.values:
        values["known_severity"] = values["severity"]
        if emptied:
            values["cause"] = f"erased {finding_id}"  # an outlier's cause holds a digest of its exam's id
    update(db, finding_id, **values)


def _rewrite_reviews(
    db: Connection, mentions: Mentions, touched: Set[int], emptied: Set[int], tombstone: Tombstone
) -> None:
    for review in db.execute(select(*reviews.c[("id", "finding_id", *TYPED)])).mappings().all():
        finding_id = review["finding_id"]
        gone = [name for name in TYPED if review[name] not in ("", GONE, *CAUSES)]
        if finding_id not in emptied:
            gone = [name for name in gone if mentions.found_in(review[name], partly=finding_id in touched)]
        if gone:
            tombstone.rewrite(reviews, review["id"], **dict.fromkeys(gone, GONE))
