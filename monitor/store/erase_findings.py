"""Taking erased records out of findings and reviews. That a finding was raised, and its verdict, remain."""

import re
from collections.abc import Set
from dataclasses import replace
from datetime import datetime, tzinfo

import numpy as np
from sqlalchemy import Connection, func, select

from monitor.ct.streams import EPOCH
from monitor.findings.figures import Series
from monitor.findings.finding import Finding
from monitor.findings.review import CAUSES
from monitor.store import chain
from monitor.store.bulk import chunks
from monitor.store.cases import identifiers
from monitor.store.packing import pack, unpack
from monitor.store.replay import ERASED, Replay
from monitor.store.schema import cases, ct_events, finding_cases, finding_versions, findings, reviews, runs
from monitor.store.tombstone import Tombstone
from monitor.store.typed_text import Mentions

ABOUT_PATIENTS = ("outlier", "limit", "anatomy")  # the other kinds state a stream's averages
TYPED = ("comment", "cause", "action")
GONE = "(erased)"
Point = tuple[float, float]


def _names(text: object, erased: Set[int]) -> bool:
    return any(int(number) in erased for number in re.findall(r"\bC-(\d{6,})", str(text)))


def _plotted(db: Connection, erased: Set[int], zone: tzinfo) -> set[Point]:
    """Where these events would lie among the other scans on a finding's chart of dose against size, or date."""
    own = ct_events.c
    query = select(own.acquired_s, own.weight_kg, own.diameter_cm, own.ctdivol_mgy, own.dlp_mgycm)
    points = set()
    for part in chunks(sorted(erased)):
        for seconds, weight, diameter, ctdivol, dlp in db.execute(query.where(own.case_id.in_(part), own.status == "")):
            day = (datetime.fromtimestamp(seconds, zone).date() - EPOCH).days
            points |= {tuple(np.round([x, ctdivol or dlp], 3).tolist()) for x in (weight, diameter, day) if x}
    return points


def _unplotted(series: Series, points: Set[Point]) -> Series:
    pairs = list(zip(series.x, series.y, strict=False))
    if series.mark != "points" or series.role != "context" or points.isdisjoint(pairs):
        return series
    kept = [pair for pair in pairs if pair not in points]
    return replace(series, x=[x for x, _ in kept], y=[y for _, y in kept])


def _without(finding: Finding, erased: Set[int], points: Set[Point], zone: tzinfo) -> Finding | None:
    """None when it was about nothing else. If it was about them too, its charts go: they show these records."""
    charts = tuple(replace(c, series=tuple(_unplotted(one, points) for one in c.series)) for c in finding.charts)
    if charts != finding.charts:
        finding = replace(finding, charts=charts)
    if _names(finding.tables, erased):
        tables = (replace(t, rows=tuple(row for row in t.rows if not _names(row, erased))) for t in finding.tables)
        finding = replace(finding, tables=tuple(tables))
    if _names(finding.advice, erased):
        finding = replace(finding, advice="")
    if _names(finding.summary, erased):
        finding = replace(finding, summary=str(ERASED["summary"]))
    kept = tuple(case for case in finding.cases if case not in erased)
    if kept == finding.cases:
        return finding
    if finding.kind in ABOUT_PATIENTS:
        if not kept:
            return None
        named = tuple(table for table in finding.tables if re.search(r"\bC-\d", str(table.rows)))
        finding = replace(finding, tables=named, **ERASED)  # type: ignore[arg-type]
    onset, detected_at = (
        at.astimezone(zone).replace(hour=0, minute=0, second=0, microsecond=0)
        for at in (finding.onset, finding.detected_at)
    )
    return replace(finding, cases=kept, charts=(), onset=onset, detected_at=detected_at)


def _rewrite_versions(
    db: Connection, erased: Set[int], points: Set[Point], zone: tzinfo, tombstone: Tombstone
) -> set[int]:
    """Every version is opened, because one may name a record that has left its finding since."""
    changed, own = set(), finding_versions.c
    for version_id, finding_id in db.execute(select(own.id, own.finding_id).where(own.body.is_not(None))).all():
        finding = unpack(db.execute(select(own.body).where(own.id == version_id)).scalar_one(), Finding)
        if (rest := _without(finding, erased, points, zone)) is not finding:
            tombstone.rewrite(finding_versions, version_id, body=rest and pack(rest))
            changed.add(finding_id)
    return changed


def _restate(db: Connection, finding_id: int, *, emptied: bool, at: datetime) -> None:
    replay, own, row = Replay(), finding_versions.c, findings.c.id == finding_id
    for version in db.execute(select(finding_versions).where(own.finding_id == finding_id).order_by(own.id)).all():
        replay.take_version(version)
    values = {name: replay.values[name] for name in (*ERASED, "onset", "detected_at")}
    if "cause" not in replay.values:
        values["known_severity"] = values["severity"]
        if emptied:
            values["cause"] = f"erased {finding_id}"  # an outlier's cause holds a digest of its exam's id
    if emptied and db.scalar(select(findings.c.state).where(row)) == "open":
        run_id = db.scalar(select(func.max(runs.c.id)))
        chain.append(db, finding_versions, finding_id=finding_id, run_id=run_id, at=at, change="ended", body=None)
        values |= {"state": "ended", "news": ""}
    db.execute(findings.update().where(row).values(**values))


def _rewrite_reviews(
    db: Connection, mentions: Mentions, touched: Set[int], emptied: Set[int], tombstone: Tombstone
) -> None:
    for review in db.execute(select(*reviews.c[("id", "finding_id", *TYPED)])).mappings().all():
        finding_id = review["finding_id"]
        gone = {
            name: GONE
            for name in TYPED
            if review[name] not in ("", GONE, *CAUSES)
            and (finding_id in emptied or mentions.found_in(review[name], partly=finding_id in touched))
        }
        if gone:
            tombstone.rewrite(reviews, review["id"], **gone)


def left_empty(db: Connection, erased: Set[int]) -> set[int]:
    """The findings that are about these records and no others that remain."""
    links = select(finding_cases).join(findings, findings.c.id == finding_cases.c.finding_id)
    links = links.join(cases, cases.c.id == finding_cases.c.case_id)
    rows = db.execute(links.where(findings.c.kind.in_(ABOUT_PATIENTS), ~cases.c.erased)).all()
    return {row.finding_id for row in rows} - {row.finding_id for row in rows if row.case_id not in erased}


def erase_from_findings(
    db: Connection, erased: Set[int], tombstone: Tombstone, *, one_patient: bool, zone: tzinfo, at: datetime
) -> None:
    """Call it while the cases still have their identifiers."""
    emptied = left_empty(db, erased)
    links = [(finding_id, case) for finding_id, case in db.execute(select(finding_cases)) if case in erased]
    # Years of records would match nearly any point on a chart, and any number in a comment.
    named = erased if one_patient else {case for _, case in links}
    touched = {finding_id for finding_id, _ in links}
    for finding_id in sorted(touched | _rewrite_versions(db, erased, _plotted(db, named, zone), zone, tombstone)):
        _restate(db, finding_id, emptied=finding_id in emptied, at=at)
    _rewrite_reviews(db, Mentions.of(identifiers(db, sorted(named)).values()), touched, emptied, tombstone)
