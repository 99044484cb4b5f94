"""Whole days on the site's clock, for a report or an export."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo

from monitor.errors import UserError
from monitor.findings.wording import day

DAY = timedelta(days=1)


def midnight(when: date, zone: tzinfo) -> datetime:
    return datetime.combine(when, time(), zone)


@dataclass(frozen=True)
class Period:
    first: date
    last: date

    def __post_init__(self) -> None:
        if self.first > self.last:
            raise UserError(f"The period would start on {day(self.first)}, after its end on {day(self.last)}.")

    @classmethod
    def month_of(cls, when: date) -> "Period":
        first = when.replace(day=1)
        return cls(first, (first + 31 * DAY).replace(day=1) - DAY)

    @classmethod
    def month_before(cls, when: date) -> "Period":
        return cls.month_of(when.replace(day=1) - DAY)

    @classmethod
    def read(cls, text: str, option: str) -> "Period":
        """A year, a month or a day, with the year first: 03/04 would be ambiguous."""
        parts = re.fullmatch(r"\s*((?:19[7-9]|2[01]\d)\d)(?:[-/.](\d\d?)(?:[-/.](\d\d?))?)?\s*", text)
        try:
            if parts:
                first = date(*(int(part or 1) for part in parts.groups()))
                return (
                    cls(first, first)
                    if parts[3]
                    else cls.month_of(first)
                    if parts[2]
                    else cls(first, date(first.year, 12, 31))
                )
        except ValueError:
            pass
        raise UserError(f"{option} is not a date with the year first. Write it like 2026-03-31, 2026-03 or 2026.")

    @property
    def name(self) -> str:
        return f"{self.first:%B %Y}" if self == self.month_of(self.first) else f"{day(self.first)} to {day(self.last)}"

    def bounds(self, zone: tzinfo) -> tuple[datetime, datetime]:
        """Its first moment, and the first one after it."""
        return midnight(self.first, zone), midnight(self.last + DAY, zone)

    def holds(self, moment: datetime, zone: tzinfo) -> bool:
        return self.first <= moment.astimezone(zone).date() <= self.last
