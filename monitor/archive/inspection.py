"""The inspection pack: a period's archive as a folder that opens without dosewarden."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from hashlib import file_digest
from itertools import pairwise
from pathlib import Path

import pandas as pd
from sqlalchemy import Connection

from monitor.archive.export import Disclosure, Tables, refuse_archive, write_csv_files
from monitor.archive.verify import Verdict, verify
from monitor.committee.report import AUDIENCE, count_records
from monitor.config.kinds import model_name
from monitor.errors import UserError
from monitor.files import list_files, scratch_folder, whole_file, whole_folder
from monitor.findings.figures import Cell, Table
from monitor.findings.finding import case_label
from monitor.findings.periods import DAY, Period
from monitor.findings.queue import Entry, priority
from monitor.findings.review import RUN_CHANGES, Review, actions_of
from monitor.findings.wording import counted, day
from monitor.kinds import kind_named
from monitor.mail import preview
from monitor.reporting.inspection import FiledReport, FindingFile, Pack, RuleVersion, write_pages
from monitor.reporting.spreadsheets import local_times, write_csv
from monitor.review.finding_page import action_effect
from monitor.rulepacks import RulePacks
from monitor.site import Site
from monitor.store import cases, chain, findings, models, queue, reports, rules, runs
from monitor.store.rules import bears_on
from monitor.store.tombstone import erasures_since

COMMITTEE_LAG = 31 * DAY  # a month's report is written in the next
LISTED_GAPS = 10
ANONYMOUS = Disclosure()
CHARTED_FINDINGS = 40  # the others' charts are in the daily reports
LISTED_RECORDS = 12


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
    for row, later in pairwise([*rules.every_version(db), None]):
        if row and row.text:
            until = site.local(later.at) if later and later.name == row.name else None
            yield RuleVersion(row.name, site.local(row.at), until, row.text, row.id)


def _copy_reports(db: Connection, site: Site, start: datetime, end: datetime, folder: Path) -> Iterator[FiledReport]:
    filed = list_files(site.archive)
    for report in reports.with_delivery(db, start, end + COMMITTEE_LAG):
        if report.at >= end and report.audience != AUDIENCE:
            continue
        file = shown = ""
        if report.file in filed:
            file = f"archive/{report.file}"
            copy = folder / file
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(site.archive / report.file, copy)
            if copy.suffix == ".eml" and b"Content-Type: text/html" in (message := copy.read_bytes()):
                shown = f"emails/{copy.stem}.html"
                (folder / "emails").mkdir(exist_ok=True)
                (folder / shown).write_text(preview(message), "utf-8")
        delivery = report.state if report.state in ("waiting", "refused") else ""
        yield FiledReport(site.local(report.at), report.audience, report.title, file, shown, delivery)


def _runs(db: Connection, site: Site, period: Period) -> str:
    """Days without a run are named, so that a gap in the checks cannot pass for a quiet spell."""
    ran = {site.local(at).date() for at in runs.finished_starts(db)}
    last = min(period.last, site.today())
    days = sorted(when for when in ran if period.first <= when <= last)
    text = f"The checks ran on {len(days):,} of {counted(max((last - period.first).days + 1, 0), 'day')}."
    gaps = [Period(a + DAY, b - DAY) for a, b in pairwise([period.first - DAY, *days, last + DAY]) if b - a > DAY]
    if not gaps:
        return text
    names = [day(gap.first) if gap.first == gap.last else gap.name for gap in gaps[:LISTED_GAPS]]
    if len(gaps) > LISTED_GAPS:
        names.append(f"and {len(gaps) - LISTED_GAPS:,} more gaps")
    return f"{text} They did not run on: {'; '.join(names)}. A later run checks the records of such days."


def _models(db: Connection, site: Site, start: datetime, end: datetime, folder: Path) -> Table:
    """Every version goes in models.csv, and the page has a line for each stream."""
    columns = ["id", "at", "records", "stream", "trained_on"]
    versions = pd.DataFrame(map(vars, models.fitted_before(db, end)), columns=columns)
    versions["at"] = local_times(versions["at"], site.config.zone)
    replaced_at = versions.groupby(["records", "stream"])["at"].shift(-1)
    versions = versions[~(replaced_at <= start)]
    write_csv(versions.rename(columns={"id": "model_id"}), folder / "models.csv")
    rows = []
    for (stream, records), own in versions.groupby(["stream", "records"]):
        first, last = own.iloc[0], own.iloc[-1]
        rows.append((model_name(records, stream), len(own), day(first["at"]), day(last["at"]), int(last["trained_on"])))
    return Table(("Model", "Versions in force", "First fitted", "Last fitted", "Records in the last"), tuple(rows))


def _erasures(db: Connection, site: Site, start: datetime) -> Table:
    rows = tuple((day(site.local(at)), by, scope, count) for at, by, scope, count in erasures_since(db, start))
    return Table(("Date", "By", "What", "Records"), rows)


def _write_checksums(folder: Path) -> None:
    lines = []
    for name in sorted(list_files(folder)):
        with (folder / name).open("rb") as file:
            lines.append(f"{file_digest(file, 'sha256').hexdigest()}  {name}\n")
    (folder / "SHA256SUMS").write_bytes("".join(lines).encode())


def _fill(folder: Path, site: Site, period: Period, disclosure: Disclosure, verdict: Verdict) -> None:
    start, end = period.bounds(site.config.zone)
    data = folder / "tables"
    data.mkdir(parents=True)
    with site.store.read() as db:
        tables = Tables(db, site, period, disclosure)
        packs = list(_rule_versions(db, site))
        files = list(finding_files(tables, packs))
        cited = {rule.id for file in files for rule in file.rules}
        write_csv(chain.first_links(db, verdict.links), data / "chain.csv")
        pack = Pack(
            hospital=site.config.name,
            period=period.name,
            timezone=site.config.timezone,
            written=site.today(),
            disclosure=_disclosure(disclosure),
            verdict=verdict.sentence,
            faults=verdict.faults,
            head=verdict.head,
            counts=list(count_records(db, site, period).values()),
            runs=_runs(db, site, period),
            findings=files,
            rules=[r for r in packs if r.id in cited or (r.since < end and (r.until is None or r.until > start))],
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
            with scratch_folder(out.parent) as scratch, whole_file(out) as partial:
                _fill(scratch / "pack", site, period, disclosure, verdict)
                Path(shutil.make_archive(str(scratch / "pack"), "zip", scratch / "pack")).replace(partial)
        else:
            with whole_folder(out) as folder:
                _fill(folder, site, period, disclosure, verdict)
            out /= "index.html"
    if verdict.faults:
        raise UserError(f"{verdict.sentence} The pack was written all the same, and names them: {out}")
    return out


def _records(tables: Tables, entry: Entry) -> Table:
    case_ids = findings.case_ids(tables.db, entry.id)
    shown = case_ids[:LISTED_RECORDS]
    caption = counted(len(case_ids), "record")
    if shown != case_ids:
        caption += " (finding_records.csv lists them all)"
    if not tables.disclosure.identifiers:
        return Table((), (), f"{caption}: {', '.join(map(case_label, shown))}" if shown else "")
    kind = kind_named(entry.records)
    known = cases.identifiers(tables.db, shown)
    names = ("patient_id", "patient_name", kind.id_field)
    rows = tuple((case_label(case), *(known[case].get(name) for name in names)) for case in shown)
    return Table(("Case", "Patient ID", "Name", kind.identifiers[kind.id_field]), rows, caption if shown else "")


def _history(tables: Tables, packs: RulePacks, entry: Entry, steps: Sequence[Review]) -> Table:
    changes = (version for version in queue.versions(tables.db, entry.id) if version.change != "updated")
    events = [(version.at, "dosewarden", f"{RUN_CHANGES[version.change]}.") for version in changes]
    for review in steps:
        comment = f" Comment: {review.comment}" if review.comment else ""
        events.append((review.at, review.by, f"{review.what.removesuffix('.')}.{comment}"))
    events.sort(key=lambda event: event[0])
    rows: list[tuple[Cell, ...]] = [(day(tables.site.local(at)), by, what) for at, by, what in events]
    for action in actions_of(steps):
        if action.done:
            effect = action_effect(tables.db, tables.site, entry, action.done, packs)
            rows.append((None, "dosewarden", f"Effect of the action of {day(action.done)}. {effect.sentence}"))
    return Table(("Date", "By", "What"), tuple(rows), "History")


def finding_files(tables: Tables, rules: Sequence[RuleVersion]) -> Iterator[FindingFile]:
    local = tables.site.local
    packs = tables.site.packs()
    steps = defaultdict(list)
    for review in tables.reviews:
        steps[review.finding_id].append(review)
    gravest = sorted(tables.entries, key=lambda entry: (entry.disposition != "incident", *priority(entry)))
    charted = {entry.id for entry in gravest[:CHARTED_FINDINGS]}
    for entry in tables.entries:
        finding = queue.load(tables.db, entry.id)
        at = entry.opened_at
        closers = [step.by for step in steps[entry.id] if step.step == "closed"]
        in_force = (rule for rule in rules if rule.since <= at and (rule.until is None or at < rule.until))
        yield FindingFile(
            entry=replace(entry, detected_at=local(entry.detected_at), opened_at=local(at), news=""),
            reviewer=closers[-1] if closers and entry.disposition else "",
            rules=[rule for rule in in_force if bears_on(rule.name, entry.records)],
            records=_records(tables, entry),
            figures=finding.tables if finding else (),
            charts=finding.charts[:1] if finding and entry.id in charted else (),
            history=_history(tables, packs, entry, steps[entry.id]),
        )
