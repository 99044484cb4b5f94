"""Files and folders that appear complete or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from monitor.errors import UserError


def partial_name(name: str) -> str:
    """What a crash may leave behind, until the file is written again."""
    return f".{name}.partial"


@contextmanager
def whole_file(target: Path) -> Iterator[Path]:
    """An empty, private file beside the target. What is written there becomes the target, or is removed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(partial_name(target.name))
    partial.unlink(missing_ok=True)
    partial.touch(0o600)
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(target: Path, body: bytes) -> None:
    with whole_file(target) as partial:
        partial.write_bytes(body)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """On the same disk as the result, and not in the system's temporary folder, since it holds patient data."""
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=parent) as folder:
        yield Path(folder)


@contextmanager
def whole_folder(target: Path) -> Iterator[Path]:
    """A folder that becomes the target when it is complete. An earlier export's identifiers must not be left in it."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} exists and is not an empty folder. Give --out a new one.")
    with scratch_folder(target) as folder:
        yield folder
        for path in list(folder.iterdir()):
            path.rename(target / path.name)


def list_files(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir()}
