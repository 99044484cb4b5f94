"""Sorting files into tables, dose reports and the rest, and reading the CT events in them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from monitor.errors import UserError
from monitor.sources.columns.convert import Converter, Reading, convert_records
from monitor.sources.columns.mapping import OtherContent
from monitor.sources.dicom import sop_class
from monitor.sources.dose_reports import STRUCTURED_REPORTS, read_dose_report
from monitor.sources.tables.table import is_table, read_table

RADIOTHERAPY = "1.2.840.10008.5.1.4.1.1.481."
_EVENTS_AT_ONCE = 20_000
# Hidden files, Office's lock files, copies in progress, and what an earlier audit wrote.
_IGNORED_STARTS = (".", "~$")
_IGNORED_ENDS = (".tmp", ".part", ".crdownload", "thumbs.db", "desktop.ini", "ct_scores.csv")


class Radiotherapy(OtherContent):
    """A DICOM-RT file, which another reader takes."""


@dataclass(frozen=True)
class Read:
    paths: list[Path]
    rows: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    converter: Converter | None = None  # for a table


@dataclass(frozen=True)
class Skipped:
    path: Path
    problem: UserError | OSError

    @property
    def reason(self) -> str:
        return (
            f"it cannot be read: {self.problem.strerror}." if isinstance(self.problem, OSError) else str(self.problem)
        )


def files_under(path: Path) -> dict[Path, os.stat_result]:
    """Every file at or under a path. A folder that cannot be listed is an error: its files would be missed."""

    def fail(error: OSError) -> None:
        raise UserError(f"a folder under path cannot be listed: {error.strerror}.")

    if not path.exists():
        raise UserError("path does not exist. Check its spelling, and that its drive is mounted.")
    found = [] if path.is_dir() else [path]
    for folder, folders, names in os.walk(path, onerror=fail) if path.is_dir() else ():
        folders[:] = [name for name in folders if not name.startswith(".")]
        wanted = (n for n in names if not n.startswith(_IGNORED_STARTS) and not n.lower().endswith(_IGNORED_ENDS))
        found += [Path(folder, name) for name in wanted]
    return {file: file.stat() for file in found if file.is_file()}


def newest_first(files: dict[Path, os.stat_result]) -> list[Path]:
    return sorted(files, key=lambda path: (files[path].st_mtime_ns, path), reverse=True)


def read_files(paths: Sequence[Path], reading: Reading) -> Iterator[Read | Skipped]:
    """Each table by itself, and dose reports many at a time. Within a Read, later rows come from earlier paths."""
    reports: dict[Path, list[dict[str, object]]] = {}
    events = uneven = 0
    for position, path in enumerate(paths, start=1):
        try:
            if is_table(path):
                table = read_table(path, reading)
                yield Read([path], table.rows, table.notes, table.converter)
            else:
                _require_report(path)
                report = read_dose_report(path)
                reports[path] = report.events
                events, uneven = events + len(report.events), uneven + (not report.adds_up)
        except (UserError, OSError) as problem:
            yield Skipped(path, problem.with_traceback(None))
        if reports and (events >= _EVENTS_AT_ONCE or position == len(paths)):
            rows = convert_records([event for some in reversed(reports.values()) for event in some], reading)
            note = f"{uneven:,} dose reports do not add up to the event count or total DLP that they declare."
            yield Read(list(reports), rows, [note] if uneven else [])
            reports, events, uneven = {}, 0, 0


def _require_report(path: Path) -> None:
    kind = sop_class(path)
    if kind is None:
        raise OtherContent("neither a table (CSV or xlsx) nor a DICOM file.")
    if kind.startswith(RADIOTHERAPY):
        raise Radiotherapy("a DICOM-RT file, not a CT dose report.")
    if not kind.startswith(STRUCTURED_REPORTS):
        raise OtherContent("a DICOM image or other object, not a CT dose report.")
