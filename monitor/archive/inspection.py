"""The inspection pack: a period's archive as a folder that opens without dosewarden."""

import shutil
from collections.abc import Iterator
from datetime import datetime
from hashlib import file_digest
from itertools import pairwise
from pathlib import Path

import pandas as pd
from sqlalchemy import Connection, select

from monitor.archive.export import refuse_archive, write_csv_files
from monitor.archive.export_tables import Disclosure, Tables
from monitor.archive.inspection_findings import finding_files
from monitor.archive.verify import Verdict, verify
from monitor.committee.report import AUDIENCE, count_records
from monitor.errors import UserError
from monitor.files import whole_file, whole_folder
from monitor.findings.figures import Table
from monitor.findings.periods import DAY, Period
from monitor.findings.wording import counted, day
from monitor.reporting.inspection import FiledReport, Pack, RuleVersion, write_pages
from monitor.reporting.mail_preview import preview
from monitor.reporting.spreadsheets import write_csv
from monitor.site import Site
from monitor.store import reports, schema
from monitor.store.bulk import read_frame
from monitor.store.verify import list_files

COMMITTEE_LAG = 31 * DAY  # a month's report is written in the next
LISTED_GAPS = 10
ANONYMOUS = Disclosure()


def _disclosure(disclosure: Disclosure) -> str:
    if disclosure.identifiers:
        return "This pack identifies patients."
    if disclosure.comments:
        return "Patients appear as case numbers. Reviewers' own words are included, and could name a patient."
    return (
        "Patients appear as case numbers. Reviewers' own words could name one, and are withheld; the "
        "hospital can export them."
    )


def _rule_versions(db: Connection, site: Site) -> Iterator[RuleVersion]:
    own = schema.rule_packs.c
    rows = db.execute(select(own.name, own.at, own.text, own.id).order_by(own.name, own.id)).all()
    for row, later in pairwise([*rows, None]):
        if row and row.text:
            until = site.local(later.at) if later and later.name == row.name else None
            yield RuleVersion(row.name, site.local(row.at), until, row.text, row.id)


def _copy_reports(db: Connection, site: Site, start: datetime, end: datetime, folder: Path) -> Iterator[FiledReport]:
    own, sent = schema.reports.c, schema.outbox.c
    dated = (own.at < end) | ((own.audience == AUDIENCE) & (own.at < end + COMMITTEE_LAG))
    query = select(own.at, own.audience, own.title, own.file, sent.state).outerjoin(schema.outbox, sent.id == own.id)
    filed = list_files(site.archive)
    for at, audience, title, file, state in db.execute(query.where(own.at >= start, dated).order_by(own.id)):
        copy, shown = folder / "archive" / file, ""
        if file in filed:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(site.archive / file, copy)
            if copy.suffix == ".eml" and b"Content-Type: text/html" in (message := copy.read_bytes()):
                shown = f"emails/{copy.stem}.html"
                (folder / "emails").mkdir(exist_ok=True)
                (folder / shown).write_text(preview(message), "utf-8")
        delivery = state if state in ("waiting", "refused") else ""
        yield FiledReport(site.local(at), audience, title, f"archive/{file}" * (file in filed), shown, delivery)


def _runs(db: Connection, site: Site, period: Period) -> str:
    """Days without a run are named, so that a gap in the checks cannot pass for a quiet spell."""
    own = schema.runs.c
    ran = {site.local(at).date() for at in db.scalars(select(own.started_at).where(own.finished_at.is_not(None)))}
    last = min(period.last, site.local(site.clock()).date())
    days = sorted(when for when in ran if period.first <= when <= last)
    gaps = [Period(a + DAY, b - DAY) for a, b in pairwise([period.first - DAY, *days, last + DAY]) if b - a > DAY]
    names = [day(gap.first) if gap.first == gap.last else gap.name for gap in gaps[:LISTED_GAPS]]
    text = f"The checks ran on {len(days):,} of {counted(max((last - period.first).days + 1, 0), 'day')}."
    more = f"; and {len(gaps) - len(names):,} more gaps" * (len(gaps) > len(names))
    return (
        text
        + f" They did not run on: {'; '.join(names)}{more}. A later run checks the records of such days." * bool(gaps)
    )


def _models(db: Connection, site: Site, start: datetime, end: datetime, folder: Path) -> Table:
    """Every version goes in models.csv, and the page has a line for each stream."""
    own = schema.models.c
    query = select(own.id, own.at, own.records, own.stream, own.trained_on).where(own.role == "model", own.at < end)
    versions = pd.DataFrame(
        db.execute(query.order_by(own.id)).all(), columns=["model_id", "at", "records", "stream", "trained_on"]
    )
    versions["at"] = pd.to_datetime(versions["at"], utc=True).dt.tz_convert(site.config.zone).dt.as_unit("s")
    replaced_at = versions.groupby(["records", "stream"])["at"].shift(-1)
    versions = versions[~(replaced_at <= start)]
    write_csv(versions, folder / "models.csv")
    rows = tuple(
        (
            str(stream) or "CT",
            len(own),
            day(own["at"].iloc[0]),
            day(own["at"].iloc[-1]),
            int(own["trained_on"].iloc[-1]),
        )
        for stream, own in versions.groupby("stream")
    )
    return Table(("Model", "Versions in force", "First fitted", "Last fitted", "Records in the last"), rows)


def _erasures(db: Connection, site: Site, start: datetime) -> Table:
    own = schema.erasures.c
    erasures = db.execute(select(own.at, own.by, own.scope, own.cases).where(own.at >= start).order_by(own.id))
    rows = tuple(
        (day(site.local(at)), by, scope, sum(last - first + 1 for first, last in spans))
        for at, by, scope, spans in erasures
    )
    return Table(("Date", "By", "What", "Records"), rows)


def _write_checksums(folder: Path) -> None:
    lines = []
    for name in sorted(list_files(folder)):
        with (folder / name).open("rb") as file:
            lines.append(f"{file_digest(file, 'sha256').hexdigest()}  {name}\n")
    (folder / "SHA256SUMS").write_bytes("".join(lines).encode())


def _fill(folder: Path, site: Site, period: Period, disclosure: Disclosure, verdict: Verdict) -> None:
    start, end = period.bounds(site.config.zone)
    (data := folder / "tables").mkdir()
    with site.store.read() as db:
        tables, rules = Tables(db, site, period, disclosure), list(_rule_versions(db, site))
        files = list(finding_files(tables, rules))
        cited = {rule.id for file in files for rule in file.rules}
        write_csv(
            read_frame(db, select(schema.chain).where(schema.chain.c.id <= verdict.links).order_by(schema.chain.c.id)),
            data / "chain.csv",
        )
        pack = Pack(
            hospital=site.config.name,
            period=period.name,
            timezone=site.config.timezone,
            written=site.local(site.clock()).date(),
            disclosure=_disclosure(disclosure),
            verdict=verdict.sentence,
            faults=verdict.faults,
            head=verdict.head,
            counts=list(count_records(db, site, period).values()),
            runs=_runs(db, site, period),
            findings=files,
            rules=[r for r in rules if r.id in cited or (r.since < end and (r.until is None or r.until > start))],
            reports=list(_copy_reports(db, site, start, end, folder)),
            models=_models(db, site, start, end, data),
            erasures=_erasures(db, site, start),
            tables=[*write_csv_files(tables, data), "models.csv", "chain.csv"],
        )
    write_pages(pack, folder, site.templates)
    _write_checksums(folder)


def write_pack(site: Site, period: Period, out: Path, disclosure: Disclosure = ANONYMOUS) -> Path:
    """Into a new folder, or a file ending in .zip. Return what to open. A damaged archive is an error, at the end."""
    refuse_archive(site, out)
    reports.file_waiting(site.store, site.archive)
    verdict = verify(site)
    with site.progress("Writing the inspection pack", None):
        if out.suffix.lower() == ".zip":
            with whole_file(out) as partial:
                (folder := partial.with_name("pack")).mkdir()
                _fill(folder, site, period, disclosure, verdict)
                Path(shutil.make_archive(str(partial), "zip", folder)).replace(partial)
        else:
            with whole_folder(out) as folder:
                _fill(folder, site, period, disclosure, verdict)
            out /= "index.html"
    if verdict.faults:
        raise UserError(f"{verdict.sentence} The pack was written all the same, and names them: {out}")
    return out
