"""From the cells of any table or query to records."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import reduce

import numpy as np
import pandas as pd

from monitor.config.site import ComputeSettings
from monitor.config.sources import Conventions
from monitor.sources.columns import mapping
from monitor.sources.columns import numbers as units
from monitor.sources.columns.cells import BLANKS, BROKEN, Cells, as_text, clear_winner, column_of
from monitor.sources.columns.ct_words import finish_events
from monitor.sources.columns.identity import Tally, content_keys, hash_content
from monitor.sources.columns.mapping import Column, Unsettled, position_of, setting, unit_named
from monitor.sources.columns.numbers import NumberColumn
from monitor.sources.columns.schemas import Schema
from monitor.sources.columns.times import TimeReader

# Fewer different values than this may be one heavy patient, not a wrong unit.
_VALUES_TO_STOP = 12
ONE_MACHINE = ComputeSettings()


@dataclass(frozen=True)
class Reading:
    """What is wanted from a source, and how its user says to read it."""

    schema: Schema
    conventions: Conventions
    zone: tzinfo | None
    shared: Collection[str] = ()  # fields whose mapping may be meant for another table
    compute: ComputeSettings = ONE_MACHINE  # for a back-fill of many files


class Converter:
    """Converts the rows of one table, all at once or batch by batch."""

    def __init__(self, headers: Sequence[str], reading: Reading, *, usual_mark: str | None = ".") -> None:
        self._schema = reading.schema
        self._conventions = reading.conventions
        self._zone = reading.zone
        self._usual_mark = usual_mark
        self._found = mapping.match(headers, self._schema, self._conventions)
        unmapped = mapping.absent(self._conventions.columns, headers)
        mapping.require_needs(self._found, self._schema, unmapped)
        mapping.require_mapped({name: header for name, header in unmapped.items() if name not in reading.shared})
        self.headers = list(headers)
        self._key = self._key_position()
        self._times: dict[str, TimeReader] = {}
        self._votes: Counter[str] = Counter()
        self._tally = Tally()
        self._unreadable: Counter[str] = Counter()
        self._notes: dict[str, None] = {}
        self.columns = mapping.chosen(self._found, self._conventions)

    @property
    def positions(self) -> list[int]:
        """The columns that `convert` needs."""
        used = {column.position for columns in self._found.values() for column in columns}
        return sorted(used if self._key is None else {*used, self._key})

    @property
    def keyed(self) -> bool:
        return self._key is not None or all(name in self.columns for name in self._schema.key)

    @property
    def date_order(self) -> str | None:
        return next((reader.order for reader in self._times.values()), None)

    @property
    def decimal(self) -> str | None:
        return self._conventions.decimal or clear_winner(self._votes)

    @property
    def notes(self) -> list[str]:
        note = '{:,} cells of column "{}" are not numbers, and count as missing.'
        return [*self._notes, *(note.format(count, header) for header, count in self._unreadable.items())]

    def convert(self, cells: Cells) -> pd.DataFrame:
        """Every field, `key`, `status` and `reason`."""
        self._refuse_repeated_headers(cells)
        blank = pd.Series("", next(iter(cells.values())).index, dtype=str)
        nothing = pd.Series(np.nan, blank.index)
        numbers, unreadable = self._numbers(cells)
        values: dict[str, pd.Series | np.ndarray] = {}
        for name, field in self._schema.fields.items():
            if name in numbers or (name not in self.columns and field.holds in ("number", "either")):
                values[name] = numbers.get(name, nothing)
            elif field.holds == "time":
                values[name] = self._time(name, cells, blank.index)
            elif field.holds != "clock":
                values[name] = self._text(name, cells) if name in self.columns else blank
        rows = pd.DataFrame(values, copy=False)
        rows["reason"] = self._reasons(rows, unreadable, cells.get(BROKEN, blank))
        rows["status"] = blank.mask(rows["reason"] != "", "rejected")
        if "ctdivol_mgy" in rows:
            rows = finish_events(rows)
        return self._with_keys(rows, cells) if self._schema.key else rows

    def _key_position(self) -> int | None:
        key = self._conventions.key
        if key is None or ((key,) == self._schema.key and position_of(key, self.headers) is None):
            return None
        position = self.locate(key)
        if position is None:
            raise Unsettled(f'key = "{key}" names no column. Name a column that is unique to each row, or remove key.')
        return position

    def locate(self, name: str) -> int | None:
        """Where a column is, given its header or its field."""
        position = position_of(name, self.headers)
        return self._found[name][0].position if position is None and name in self._found else position

    def _refuse_repeated_headers(self, cells: Cells) -> None:
        for name, (best, *others) in self._found.items():
            for repeat in (other for other in others if other.header == best.header):
                if not as_text(cells[best.position]).equals(as_text(cells[repeat.position])):
                    raise Unsettled(f'two columns are called "{best.header}". Rename the one that is not {name}.')

    def _text(self, name: str, cells: Cells) -> pd.Series:
        columns = self._found[name] if name == "scanner" else [self.columns[name]]  # rooms are often left blank
        texts = (as_text(cells[column.position]) for column in columns)
        return reduce(lambda best, other: best.mask(best == "", other), texts)

    def _time(self, name: str, cells: Cells, index: pd.Index) -> pd.Series:
        if name not in self.columns:
            return pd.Series(pd.NaT, index, pd.DatetimeTZDtype("us", self._zone or "UTC"))
        column, clock = self.columns[name], self.columns.get("time_of_day")
        if name not in self._times:
            self._times[name] = TimeReader(column.header, self._conventions.date_order or self.date_order, self._zone)
        return self._times[name].read(cells[column.position], clock and cells[clock.position])

    def _numbers(self, cells: Cells) -> tuple[units.Numbers, dict[str, np.ndarray]]:
        fields = self._schema.fields
        parsed = {
            name: NumberColumn(cells[column.position], column.header, fields[name])
            for name, column in self.columns.items()
            if fields[name].holds in ("number", "either")
        }
        for column in parsed.values():
            self._votes += column.votes
        table_mark = clear_winner(self._votes) if self._votes else self._usual_mark
        numbers, unreadable = {}, {}
        for name, column in parsed.items():
            values, bad = column.read(self._factor(name, self.columns[name]), self._conventions.decimal, table_mark)
            # A site's own predictor is text if over a fifth of its cells are no numbers.
            if fields[name].holds == "number" or bad.sum() * 4 <= np.isfinite(values).sum():
                numbers[name], unreadable[name] = values, bad
                self._unreadable += Counter({self.columns[name].header: int(bad.sum())})
        self._judge_units(numbers)
        return numbers, unreadable

    def _factor(self, name: str, column: Column) -> float:
        field = self._schema.fields[name]
        spelling = self._conventions.units.get(name, column.unit)
        if not spelling or not field.units:
            return 1.0
        if unit := unit_named(spelling, field):
            return field.units[unit]
        raise Unsettled(
            f'column "{column.header}" gives no known unit of {name} ({", ".join(field.units)}). '
            f"{setting('units', field.unit, name)} with the right unit."
        )

    def _judge_units(self, numbers: units.Numbers) -> None:
        self._notes |= dict.fromkeys(units.convert_certain(numbers, self._conventions.units))
        stop = False
        for name, values, looks_like, unit in units.suspect_units(numbers):
            if name not in self._conventions.units:
                header = self.columns[name].header
                column = name if header == name else f'{name} (column "{header}")'
                mend = f'{setting("units", unit, name)} (or "{self._schema.fields[name].unit}", if that is right).'
                doubt = f"{column} has a median of {np.median(values):.3g}, which looks like {looks_like}. {mend}"
                self._notes[doubt] = None
                stop |= len(np.unique(values)) >= _VALUES_TO_STOP
        if stop:
            raise Unsettled("\n".join(self._notes))

    def _reasons(self, rows: pd.DataFrame, unreadable: dict[str, np.ndarray], reasons: pd.Series) -> pd.Series:
        for group in self._schema.needs:
            first = rows[group[0]]
            if len(group) > 1:  # a dose: localisers have none, so only an unreadable one is a fault here
                bad = np.any([unreadable[name] for name in group if name in unreadable], axis=0)
                bad &= rows[list(group)].isna().all(axis=1).to_numpy() | unreadable.get(group[0], False)
                reason = "the dose is not a number"
            else:
                bad = (first.isna() | (first == "")).to_numpy()
                reason = f"{group[0]} is missing or cannot be read"
            if bad.any():
                reasons = reasons.mask(bad & (reasons == ""), reason)
        return reasons

    def _with_keys(self, rows: pd.DataFrame, cells: Cells) -> pd.DataFrame:
        own = self._schema.key
        if self._key is not None:
            keys = as_text(cells[self._key])
            if own == ("event_id",) and "event_id" not in self.columns:
                rows["event_id"] = keys
        else:
            parts = [as_text(rows[name]) for name in own]
            keys = reduce(lambda left, right: (left + "/" + right).mask((left == "") | (right == ""), ""), parts)
        # A spreadsheet turns long numbers into 1.23E+15, which many rows then share.
        keyless = keys.str.lower().isin(BLANKS) | keys.str.fullmatch(r"\d[.,]\d+[eE]\+\d+")
        if self._key is None and own == ("event_id",):
            keyless |= self._counts_within_exams(rows, keys)
        rows["key"] = keys.mask(keyless, content_keys(rows[keyless], self._tally)) if keyless.any() else keys
        return rows

    @staticmethod
    def _counts_within_exams(rows: pd.DataFrame, keys: pd.Series) -> bool:
        """An "Event ID" of 1, 2, 3 in every exam identifies nothing."""
        if not keys.str.fullmatch(r"\d{0,3}").all():
            return False
        different = len(np.unique(hash_content(rows[["event_id", "accession", "acquired_at"]])))
        return bool(different > 2 * keys.nunique())


def convert_records(records: Sequence[Mapping[str, object]], reading: Reading) -> pd.DataFrame:
    """Records that a reader has already put under the fields' names, each with its `key`."""
    fields = reading.schema.fields
    # DICOM's height is in metres, but scanners also write centimetres: its size decides.
    own_units = {name: field.unit for name, field in fields.items() if field.units and name != "height_cm"}
    conventions = Conventions(units=own_units, decimal=".", date_order="ymd", key="key")
    headers = [*fields, "key"]
    converter = Converter(headers, Reading(reading.schema, conventions, reading.zone))
    return converter.convert({at: column_of([row.get(headers[at]) for row in records]) for at in converter.positions})
