"""Errors written for a physicist: where, what, the likely cause and the mend.

Their text reaches mail and logs, so it never holds a patient identifier, a UID, a cell's content or a
patient's file path. Any other exception is reported by its type and place alone.
"""

import difflib
import logging
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError

log = logging.getLogger("dosewarden")


class UserError(Exception):
    """Something that the user can mend: a setting, a source, a file or an argument."""


class Rejected(UserError):
    """One record cannot be used. The others go on."""


class Incomplete(Rejected):
    """One record cannot be used yet, because its files are missing or still arriving."""


class NotFound(UserError):
    """Nothing in the store has that number."""


class FitError(UserError):
    """A model could not be fitted, or failed its checks."""


def safe_message(error: BaseException) -> str:
    """Describe any exception without the values that it may quote."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    package = Path(__file__).parent
    ours = [frame for frame in traceback.extract_tb(error.__traceback__) if package in Path(frame.filename).parents]
    place = f" in {Path(ours[-1].filename).relative_to(package).as_posix()}, line {ours[-1].lineno}" if ours else ""
    return f"unexpected {type(error).__name__}{place}"


def describe_invalid(file: str, error: "ValidationError", schema: "type[BaseModel]") -> str:
    """One line per mistake in a TOML file, naming the key and the mend. Values may be secrets, and are left out."""
    layout = schema.model_json_schema()
    known = {key for table in (layout, *layout.get("$defs", {}).values()) for key in table.get("properties", ())}
    lines = []
    for mistake in error.errors():
        key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in mistake["loc"]).lstrip(".")
        if mistake["type"] == "extra_forbidden":
            typed = str(mistake["loc"][-1])
            near = difflib.get_close_matches(typed.lower(), known, n=1)
            mend = "It belongs under another heading." if typed in known else "Remove it."
            text = "is not a known key. " + (f'Did you mean "{near[0]}"?' if near and typed not in known else mend)
        elif mistake["type"] == "missing":
            text = "is missing. Add it."
        else:
            text = mistake["msg"].removeprefix("Value error, ").removeprefix("Input ")
        lines.append(f"{file}: {key} {text}" if key else f"{file}: {text}")
    return "\n".join(lines)
