"""Charts, tables and sections as plain data, so that one renderer serves mail, archive and review site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Mark = Literal["points", "line", "band", "bars"]
Role = Literal["observed", "expected", "context", "limit", "category"]
Cell = str | int | float | None


@dataclass(frozen=True)
class Series:
    """The role sets the colour. A band runs from `y` to `y_high`; a NaN breaks a line."""

    mark: Mark
    role: Role
    x: list[float]
    y: list[float]
    label: str = ""
    y_high: list[float] | None = None
    cases: list[int] | None = None  # whose each point is, so that an erasure can take it out


@dataclass(frozen=True)
class Heatmap:
    """A picture under the series. Its first row is drawn at the top, and NaN is left blank."""

    rows: list[list[float]]
    extent: tuple[float, float, float, float]  # left, right, bottom, top
    label: str
    diverging: bool = False


@dataclass(frozen=True)
class Chart:
    """On a "date" axis x counts whole days since 1970, so that no exact exam time leaves the store."""

    title: str
    x_label: str
    y_label: str
    series: tuple[Series, ...]
    x_scale: Literal["linear", "log", "date"] = "linear"
    y_scale: Literal["linear", "log"] = "linear"
    x_names: tuple[str, ...] = ()  # labels for x = 0, 1, ...
    heatmap: Heatmap | None = None


@dataclass(frozen=True)
class Table:
    """Numbers are shown to three significant figures, and None as a dash."""

    columns: tuple[str, ...]
    rows: tuple[tuple[Cell, ...], ...]
    caption: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    tables: tuple[Table, ...] = ()
    charts: tuple[Chart, ...] = ()


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    sections: tuple[Section, ...]


def table_of(rows: Sequence[Mapping[str, Cell]], caption: str = "") -> Table:
    """Without the columns that are blank throughout."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = tuple(name for name in names if any(row.get(name) not in (None, "") for row in rows))
    return Table(columns, tuple(tuple(row.get(name) for name in columns) for row in rows), caption)


def field_table(values: Mapping[str, Cell], caption: str) -> Table:
    """A row for each field that is not blank. Numbers have six digits, since a score is checked against them."""
    rows = ((name, f"{value:.6g}" if isinstance(value, float) else value) for name, value in values.items())
    return Table(("Field", "Value"), tuple(row for row in rows if row[1] not in (None, "")), caption)
