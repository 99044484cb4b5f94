"""The lines in which `check` says what would become of a source's records."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import pandas as pd

Level = Literal["heading", "ok", "note", "warning", "FAILED"]


@dataclass(frozen=True)
class Line:
    level: Level
    text: str


def status_lines(rows: pd.DataFrame) -> Iterator[Line]:
    """The records that no model would see, by reason."""
    left_out = rows[~rows["status"].isin(["", "modelled"])]
    for (status, reason), count in Counter(zip(left_out["status"], left_out["reason"], strict=True)).most_common():
        yield Line("warning" if status == "rejected" else "note", f"{count:,} would be {status}: {reason}")
    if (rows["status"] == "rejected").mean() > 0.5:
        yield Line("FAILED", "Most records would be rejected.")


def listed(title: str, names: list[str], most: int) -> str:
    rest = [f"and {len(names) - most:,} more"] if len(names) > most else []
    return "\n".join([title, *names[:most], *rest])
