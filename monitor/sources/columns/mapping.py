"""Finding the column, and its unit, for each field; or else the setting that would."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from monitor.config.sources import Conventions
from monitor.errors import Rejected, UserError
from monitor.sources.columns.schemas import Field, Schema

_BRACKETED = re.compile(r"(.*)[(\[]([^()\[\]]*)[)\]]\W*", re.DOTALL)
_LONGEST_HEADER = 200  # a longer "header" is a sentence
_FIELDS_OF_AN_EXPORT = 3  # fewer may match by chance


class Unsettled(UserError):
    """The table can be read in more than one way, and a setting must choose."""


class OtherContent(Rejected):
    """A sound file or query that does not hold the records wanted."""


class Unmapped(OtherContent):
    """A table with some of the fields wanted, but not all that are needed."""


@dataclass(frozen=True)
class Column:
    position: int
    header: str
    unit: str = ""  # as the header gives it


Layout = dict[str, list[Column]]  # each field's columns, best first


def setting(key: str, value: str, field: str = "") -> str:
    """How to give one setting, both in the config and to `audit`."""
    option = {"columns": "map", "units": "unit"}.get(key, key.replace("_", "-"))
    toml = f'{{ {field} = "{value}" }}' if field else f'"{value}"'
    argument = f"{field}={value}" if field else value
    return f"Set {key} = {toml} for this source in dosewarden.toml, or give audit --{option} {argument}"


def squash(name: str) -> str:
    letters = unicodedata.normalize("NFKC", name[:_LONGEST_HEADER]).casefold().replace("μ", "u")
    return "".join(filter(str.isalnum, letters))


def unit_named(spelling: str, field: Field) -> str | None:
    return next((unit for unit in field.units if unit.lower() == squash(spelling)), None)


def position_of(name: str, headers: Sequence[str]) -> int | None:
    for spelt in (str.strip, squash):
        names = [spelt(header) for header in headers]
        if spelt(name) in names:
            return names.index(spelt(name))
    return None


def check_conventions(schema: Schema, conventions: Conventions) -> None:
    for name in (*conventions.columns, *conventions.units):
        if name not in schema.fields:
            raise UserError(f'"{name}" is not a field. The fields are {", ".join(schema.fields)}.')
    for name, unit in conventions.units.items():
        if not unit_named(unit, schema.fields[name]):
            known = ", ".join(schema.fields[name].units) or "none"
            raise UserError(f'"{unit}" is not a unit of {name}. Its units are: {known}.')


def match(headers: Sequence[str], schema: Schema, conventions: Conventions) -> Layout:
    """The user's mapping comes first. Mapping a field to "" leaves it unread."""
    mapped = {name: position_of(header, headers) for name, header in conventions.columns.items() if header}
    parts = [(position, header, *_parts(header)) for position, header in enumerate(headers) if header]
    layout: Layout = {}
    for name, field in schema.fields.items():
        spellings = _spellings(name, field.names, tuple(field.units))
        ranked = []
        for position, header, whole, stem, bracket in parts:
            is_mapped = position == mapped.get(name)
            if whole in spellings:
                rank, unit = spellings[whole]
            elif stem in spellings:
                rank, unit = spellings[stem][0] + 0.5, unit_named(bracket, field) or bracket
            elif is_mapped:
                rank, unit = 0, unit_named(bracket or _last_word(header), field) or ""
            else:
                continue
            if is_mapped or position not in mapped.values():
                ranked.append((not is_mapped, rank, position, header, unit))
        if ranked and conventions.columns.get(name) != "":
            layout[name] = [Column(*found[2:]) for found in sorted(ranked)]
    return layout


def chosen(layout: Layout, conventions: Conventions) -> dict[str, Column]:
    """Each field's best column. Study time goes with study date; a lone "Acquisition time" may be a duration."""
    columns = {name: found[0] for name, found in layout.items()}
    if "age_years" in columns:
        columns.pop("birth_date", None)
    if "time_of_day" in columns and "acquired_at" in columns and "time_of_day" not in conventions.columns:
        day = columns["acquired_at"]
        others = [column for column in layout["time_of_day"] if column.position != day.position]
        stem = squash(day.header).partition("date")[0] + "time"
        paired = [column for column in others if squash(column.header).startswith(stem)]
        paired += [column for column in others if "acquisition" not in squash(column.header)]
        del columns["time_of_day"]
        if paired:
            columns["time_of_day"] = paired[0]
    return columns


def lacking(layout: Layout, schema: Schema) -> list[str]:
    return [group[0] for group in schema.needs if not any(name in layout for name in group)]


def absent(mapping: Mapping[str, str], headers: Sequence[str]) -> dict[str, str]:
    return {name: header for name, header in mapping.items() if header and position_of(header, headers) is None}


def require_needs(layout: Layout, schema: Schema, absent: Mapping[str, str]) -> None:
    if missing := lacking(layout, schema):
        mistyped = "".join(f' No column is called "{header}".' for header in absent.values())
        names = " or ".join(missing).replace("ctdivol_mgy", "ctdivol_mgy (nor dlp_mgycm)")
        problem = Unmapped if len(layout) >= _FIELDS_OF_AN_EXPORT else OtherContent
        raise problem(f"no column was found for {names}.{mistyped} {setting('columns', 'COLUMN', missing[0])}")


def require_mapped(absent: Mapping[str, str]) -> None:
    for name, header in absent.items():
        raise Unsettled(f'{name} is mapped to "{header}", but no column is called that. Check its spelling.')


def _parts(header: str) -> tuple[str, str, str]:
    found = _BRACKETED.fullmatch(header[:_LONGEST_HEADER])
    return (squash(header), squash(found[1]), found[2].strip()) if found else (squash(header), "", "")


def _last_word(header: str) -> str:
    return "".join(re.findall(r"[\s_]([^\s_]{2,})\s*$", header[:_LONGEST_HEADER]))


@cache
def _spellings(name: str, names: str, units: tuple[str, ...]) -> dict[str, tuple[float, str]]:
    spellings: dict[str, tuple[float, str]] = {}
    for rank, stem in enumerate(filter(None, map(squash, [name, *names.split(",")]))):
        spellings.setdefault(stem, (rank, ""))
        for unit in units:
            if rank:
                spellings.setdefault(stem + unit.lower(), (rank, unit))
                spellings.setdefault(f"{stem}in{unit.lower()}", (rank, unit))
    return spellings
