"""What a run knew of an event that the event and the model do not show, as plain data that is stored with its score."""

import json
from collections.abc import Iterable
from typing import Literal, NamedTuple

Rule = Literal[
    # These judge the dose against another level than the model's.
    "new_stream",  # the level of a stream that the model has hardly seen
    "pinned_baseline",  # the level before a drift that no review has accepted
    "drift",  # the level that a drift has reached
    "approved_level",  # the level that a drift left, or that a review accepted
    # These give a `value` that the stream's other exams showed.
    "usual_setting",
    "fixed_current",
    "usual_region",
]
_STORED_DIGITS = 6


class Adjustment(NamedTuple):
    """The rules and the names of the fields after `row` are stored, so they never change."""

    row: int
    rule: Rule
    level: float = 0.0  # a dose, for this patient's size
    unit: str = ""
    three_sigma_factor: float = 0.0  # the room on either side of the level
    setting: str = ""
    value: float | bool | str | None = None


def as_texts(adjustments: Iterable[Adjustment]) -> dict[int, str]:
    """By row: a JSON list of its adjustments in the order in which they were applied, less any default values."""
    by_row: dict[int, list[dict[str, object]]] = {}
    defaults = Adjustment._field_defaults
    for adjustment in adjustments:
        fields = adjustment._asdict()
        own = by_row.setdefault(fields.pop("row"), [])
        own.append({name: _rounded(value) for name, value in fields.items() if value != defaults.get(name)})
    return {row: json.dumps(own, ensure_ascii=False, separators=(",", ":")) for row, own in by_row.items()}


def from_texts(texts: Iterable[object]) -> list[Adjustment]:
    """From a column with a text for each row. An empty or missing one holds none."""
    return [
        Adjustment(row, **fields)
        for row, text in enumerate(texts)
        if isinstance(text, str) and text
        for fields in json.loads(text)
    ]


def _rounded(value: object) -> object:
    return float(f"{value:.{_STORED_DIGITS}g}") if isinstance(value, float) else value
