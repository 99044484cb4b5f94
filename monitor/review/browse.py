"""A site's streams, the models and rules in force on any date, and the archived reports."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from hashlib import sha256

from sqlalchemy import Connection

from monitor.config.kinds import KINDS, model_name
from monitor.errors import NotFound, UserError
from monitor.findings.figures import Table
from monitor.findings.periods import DAY, midnight
from monitor.findings.wording import day, plain
from monitor.kinds import kind_named
from monitor.kinds.record_kind import RecordKind
from monitor.site import Site
from monitor.store import models, queue, reports, rules, runs
from monitor.store.models import ModelVersion


@dataclass(frozen=True)
class Stream:
    area: str
    scanner: str  # "" where streams are not by scanner
    name: str
    latest: datetime
    open_findings: int
    drifting: bool


@dataclass(frozen=True)
class ReportFilters:
    audience: str = ""
    until: date | None = None


def kinds_at(db: Connection, site: Site) -> list[RecordKind]:
    """Those that the site reads, or has ever had."""
    present = runs.kinds_received(db).union(site.config.kinds)
    return [kind_named(name) for name in KINDS if name in present]


def list_streams(db: Connection, site: Site, search: str = "") -> list[Stream]:
    """Those with an open drift come first."""
    streams = []
    for kind in kinds_at(db, site):
        still_open = queue.entries(db, records=kind.name, state="open")
        keys = [tuple(map(plain, kind.stream_of(entry))) for entry in still_open]
        waiting = Counter(keys)
        drifting = {key for key, entry in zip(keys, still_open, strict=True) if entry.kind == "drift"}
        for scanner, name, latest in kind.streams(db):
            key, whole_scanner = (plain(scanner), plain(name)), (plain(scanner), "")
            if all(word in " ".join(key) for word in plain(search).split()):
                is_drifting = key in drifting or whole_scanner in drifting
                streams.append(Stream(kind.name, scanner, name, latest, waiting[key], is_drifting))
    return sorted(streams, key=lambda stream: not stream.drifting)


def end_of(site: Site, on: date | None) -> datetime | None:
    return midnight(on + DAY, site.config.zone) if on else None


def model_table(site: Site, versions: Sequence[ModelVersion], caption: str = "") -> Table:
    rows = ((one.id, model_name(one.records, one.stream), day(site.local(one.at)), one.trained_on) for one in versions)
    return Table(("Version", "Model", "Fitted", "Trained on"), tuple(rows), caption)


def pack_table(db: Connection, site: Site, run_id: int, records: str | None = None, caption: str = "") -> Table:
    """The first column is the number by which a pack's text is found."""
    used = (pack for pack in rules.used_by(db, run_id) if not records or rules.bears_on(pack.name, records))
    rows = tuple((pack.id, pack.name, day(site.local(pack.at))) for pack in used)
    return Table(("Version", "Rule pack", "In force since"), rows, caption)


def in_force(db: Connection, site: Site, on: date | None) -> tuple[Table, Table]:
    """The models and the rule packs, now or at the end of a day."""
    run_id = runs.last_started(db, before=end_of(site, on))
    return model_table(site, models.in_force_after(db, run_id)), pack_table(db, site, run_id)


def read_report(db: Connection, site: Site, report_id: int) -> tuple[str, bytes]:
    """Its file's name and content, only if that is still what was archived."""
    report = reports.get(db, report_id)
    path = site.archive / report.file
    if not path.is_file():
        raise NotFound(f"archive/{report.file} is missing, or is still being written. Run `dosewarden verify`.")
    body = path.read_bytes()
    if sha256(body).hexdigest() != report.sha256:
        raise UserError(f"archive/{report.file} has changed since it was archived. Run `dosewarden verify`.")
    return path.name, body
