"""A watched file or folder of tables and dose reports."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from monitor.errors import Rejected, UserError
from monitor.sources.batch import BATCH_ROWS, Batch, Mark
from monitor.sources.columns.convert import Reading, convert_records
from monitor.sources.columns.identity import Tally, digest, newest_only
from monitor.sources.columns.mapping import OtherContent, Unmapped
from monitor.sources.files import Skipped, newest_first, read_files
from monitor.sources.tables.table import is_table


def read_folder(root: Path, files: dict[Path, os.stat_result], mark: Mark, reading: Reading) -> Iterator[Batch]:
    """New and changed files, the newest first: of two exports with one record, the later one counts."""
    stamps = {path: digest(path.relative_to(root), stat.st_size, stat.st_mtime_ns) for path, stat in files.items()}
    done = set(mark.get("files", ())) & set(stamps.values())
    tally, skipped = Tally(), []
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
    stuck = [file for file in skipped if _needs_mending(file, root, read)]
    passed = [file for file in skipped if not _needs_mending(file, root, read)]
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


def _needs_mending(file: Skipped, root: Path, read: list[Path]) -> bool:
    """Such a file fails the source until it can be read, because its records would be lost without a sign."""
    if not isinstance(file.problem, OtherContent):
        return is_table(file.path) or not isinstance(file.problem, Rejected)
    like_the_exports = isinstance(file.problem, Unmapped) and any(map(is_table, read))
    return file.path == root or like_the_exports or (is_table(file.path) and not read)
