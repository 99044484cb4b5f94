"""Finding the files in folders, and telling which of them are DICOM."""

import os
from pathlib import Path

from monitor.errors import UserError

# The roots of SOP class UIDs (PS3.4 B.5).
STRUCTURED_REPORTS = "1.2.840.10008.5.1.4.1.1.88."
RADIOTHERAPY = "1.2.840.10008.5.1.4.1.1.481."
# Office's lock files, copies in progress, Windows's own files, and what an earlier audit wrote.
_IGNORED_START = "~$"
_IGNORED_ENDS = (".tmp", ".part", ".crdownload", "thumbs.db", "desktop.ini", "ct_scores.csv")
NO_SUCH_PATH = "path does not exist. Check its spelling, and that its drive is mounted."


def walk(top: Path, hidden: str, *, follow_links: bool, recurse: bool = True) -> tuple[list[Path], dict[Path, OSError]]:
    """The files under a folder, and the folders that cannot be listed. Names that start with `hidden` are left out."""
    files, unlisted = [], {}
    waiting, seen = [top], {top.resolve()}
    while waiting:
        folder = waiting.pop()
        try:
            entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(hidden)]
            files += [Path(entry) for entry in entries if entry.is_file()]
            inner = [Path(entry) for entry in entries if recurse and entry.is_dir(follow_symlinks=follow_links)]
        except OSError as error:
            unlisted[folder] = error
            continue
        by_real_path = {path.resolve(): path for path in inner}
        waiting += [path for real, path in by_real_path.items() if real not in seen]
        seen.update(by_real_path)
    return sorted(files), unlisted


def files_under(path: Path) -> dict[Path, os.stat_result]:
    """Every file at or under a path. A folder that cannot be listed is an error: its files would be missed."""
    if not path.exists():
        raise UserError(NO_SUCH_PATH)
    files = [path]
    if path.is_dir():
        files, unlisted = walk(path, hidden=".", follow_links=False)
        for error in unlisted.values():
            raise UserError(f"a folder under path cannot be listed: {error.strerror}.")
        files = [f for f in files if not (f.name.startswith(_IGNORED_START) or f.name.lower().endswith(_IGNORED_ENDS))]
    return {file: file.stat() for file in files if file.is_file()}


def newest_first(files: dict[Path, os.stat_result]) -> list[Path]:
    return sorted(files, key=lambda path: (files[path].st_mtime_ns, path), reverse=True)


def is_dicom(path: Path) -> bool:
    """By the preamble (PS3.10 7.1). Monaco and XiO write none, and begin with group 2 or 8."""
    with path.open("rb") as file:
        head = file.read(132)
    return head[128:] == b"DICM" or head[:2] in (b"\x02\x00", b"\x08\x00")


def sop_class(path: Path) -> str | None:
    """None for a file that is not DICOM."""
    if not is_dicom(path):
        return None
    from monitor.sources.dicom import read_sop_class  # tables should not wait for pydicom

    return read_sop_class(path)
