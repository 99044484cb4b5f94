"""The CT events in tables and dose reports, and a watched file or folder of them."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from monitor.errors import Rejected, UserError
from monitor.sources.batch import BATCH_ROWS, Batch, Mark
from monitor.sources.columns.convert import Reading, convert_records
from monitor.sources.columns.identity import Tally, digest, newest_only
from monitor.sources.columns.mapping import OtherContent, Unmapped
from monitor.sources.files import RADIOTHERAPY, STRUCTURED_REPORTS, newest_first, sop_class
from monitor.sources.tables.table import Table, is_table, read_table

if TYPE_CHECKING:
    from monitor.sources.dose_reports import DoseReport

# These two bound the memory that a back-fill takes.
_EVENTS_AT_ONCE = 20_000
_FILES_AT_ONCE = 8_000
# Workers start at 16 jobs, or about 1,000 files. Reading those takes 2.5 s, and starting a worker 0.7 s.
_FILES_IN_A_JOB = 64


class Radiotherapy(OtherContent):
    """A DICOM-RT file, which another reader takes."""


@dataclass(frozen=True)
class Skipped:
    path: Path
    problem: UserError | OSError

    @property
    def reason(self) -> str:
        if isinstance(self.problem, OSError):
            return f"it cannot be read: {self.problem.strerror}."
        return str(self.problem)


Outcome: TypeAlias = "Table | DoseReport | Skipped"


def read_files(paths: Sequence[Path], reading: Reading) -> Iterator[Table | Skipped]:
    """Each table by itself, and dose reports many at a time. Within a Table, later rows come from earlier paths."""
    others = _read_on_workers([path for path in paths if not is_table(path)], reading)
    reports: dict[Path, DoseReport] = {}
    event_count = 0
    for path in paths:
        outcome = _read_file(path, reading) if is_table(path) else next(others)
        if isinstance(outcome, Table | Skipped):
            yield outcome
        else:
            reports[path] = outcome
            event_count += len(outcome.events)
        if event_count >= _EVENTS_AT_ONCE:
            yield _convert_reports(reports, reading)
            reports, event_count = {}, 0
    if reports:
        yield _convert_reports(reports, reading)


def _read_on_workers(paths: Sequence[Path], reading: Reading) -> Iterator[Outcome]:
    from monitor.sources.workers import attempt_each  # tables should not wait for joblib

    for start in range(0, len(paths), _FILES_AT_ONCE):
        some = paths[start : start + _FILES_AT_ONCE]
        jobs = [some[first : first + _FILES_IN_A_JOB] for first in range(0, len(some), _FILES_IN_A_JOB)]
        for outcomes in list(attempt_each(lambda job: [_read_file(p, reading) for p in job], jobs, reading.compute)):
            if isinstance(outcomes, Rejected):
                raise outcomes
            yield from outcomes


def _read_file(path: Path, reading: Reading) -> Outcome:
    try:
        if is_table(path):
            return read_table(path, reading)
        kind = sop_class(path)
        if kind is None:
            raise OtherContent("neither a table (CSV or xlsx) nor a DICOM file.")
        if kind.startswith(RADIOTHERAPY):
            raise Radiotherapy("a DICOM-RT file, not a CT dose report.")
        if not kind.startswith(STRUCTURED_REPORTS):
            raise OtherContent("a DICOM image or other object, not a CT dose report.")
        from monitor.sources.dose_reports import read_dose_report  # nor for pydicom

        return read_dose_report(path)
    except (UserError, OSError) as problem:
        return Skipped(path, problem.with_traceback(None))


def _convert_reports(reports: dict[Path, "DoseReport"], reading: Reading) -> Table:
    rows = convert_records([event for report in reversed(reports.values()) for event in report.events], reading)
    uneven = sum(not report.adds_up for report in reports.values())
    note = f"{uneven:,} dose reports do not add up to the event count or total DLP that they declare."
    return Table(list(reports), rows, [note] if uneven else [])


def read_folder(root: Path, files: dict[Path, os.stat_result], mark: Mark, reading: Reading) -> Iterator[Batch]:
    """New and changed files, the newest first: of two exports with one record, the later one counts."""
    stamps = {path: digest(path.relative_to(root), stat.st_size, stat.st_mtime_ns) for path, stat in files.items()}
    done = set(mark.get("files", ())) & set(stamps.values())
    tally = Tally()
    skipped = []
    for outcome in read_files([path for path in newest_first(files) if stamps[path] not in done], reading):
        if isinstance(outcome, Skipped):
            skipped.append(outcome)
            continue
        rows = newest_only(outcome.rows, tally)
        for start in range(0, len(rows), BATCH_ROWS):
            some = rows.iloc[start : start + BATCH_ROWS].reset_index(drop=True)
            yield Batch(some, mark, () if start else tuple(outcome.notes))
        done.update(stamps[path] for path in outcome.paths)

    read = [path for path in files if stamps[path] in done]
    stuck = [file for file in skipped if _fails_the_source(file, root, read)]
    passed = [file for file in skipped if not _fails_the_source(file, root, read)]
    # A table of something else is looked at on every run, in case it is the export with its columns renamed.
    done.update(stamps[file.path] for file in passed if not is_table(file.path))
    damaged = [file for file in passed if not isinstance(file.problem, OtherContent)]
    rows = convert_records([{"key": f"file-{digest(file.path.relative_to(root))}"} for file in damaged], reading)
    rows = rows.assign(event_id=rows["exam_id"], reason=[file.reason.rstrip(".") for file in damaged])
    others = Counter(file.reason for file in passed if isinstance(file.problem, OtherContent))
    notes = tuple(f"{count:,} of the files were skipped: {reason}" for reason, count in others.items())
    named = tuple((file.path, file.reason) for file in skipped)
    yield Batch(rows.astype({"reason": str}), {"files": sorted(done)}, notes, named)
    if stuck and stuck[0].path == root:
        raise UserError(stuck[0].reason)
    if stuck:
        raise UserError(f"{len(stuck):,} of the files wait unread (`dosewarden check` names them): {stuck[0].reason}")


def _fails_the_source(file: Skipped, root: Path, read: list[Path]) -> bool:
    """Such a file fails the source until it can be read, because its records would be lost without a sign."""
    if not isinstance(file.problem, OtherContent):
        return is_table(file.path) or not isinstance(file.problem, Rejected)
    like_the_exports = isinstance(file.problem, Unmapped) and any(map(is_table, read))
    return file.path == root or like_the_exports or (is_table(file.path) and not read)
