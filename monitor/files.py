"""Files and folders that appear complete or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from monitor.errors import UserError


@contextmanager
def whole_file(target: Path) -> Iterator[Path]:
    """A place to write in, beside the target and private. What is written there becomes the target, or is removed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
        partial = Path(folder, "partial")
        yield partial
        partial.chmod(0o600)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(target)


@contextmanager
def whole_folder(target: Path) -> Iterator[Path]:
    """A folder that becomes the target when it is complete. An earlier export's identifiers must not be left in it."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} exists and is not an empty folder. Give --out a new one.")
    target.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=target) as folder:
        yield Path(folder)
        for path in list(Path(folder).iterdir()):
            path.rename(target / path.name)
