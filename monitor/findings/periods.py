"""Whole days on the site's clock, for a report or an export."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo

from monitor.errors import UserError
from monitor.findings.wording import day

DAY = timedelta(days=1)
Span = tuple[datetime, datetime]  # a first moment, and the first one after the end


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
        """A year, a month or a day."""
        if period := _typed_period(text):
            return period
        raise UserError(f"{option} is not a date with the year first. Write it like 2026-03-31, 2026-03 or 2026.")

    @property
    def name(self) -> str:
        return f"{self.first:%B %Y}" if self == self.month_of(self.first) else f"{day(self.first)} to {day(self.last)}"

    def bounds(self, zone: tzinfo) -> Span:
        return midnight(self.first, zone), midnight(self.last + DAY, zone)


def _typed_period(text: str) -> Period | None:
    """The year comes first, since 03/04 would be ambiguous, and is from 1970 to 2199."""
    parts = re.fullmatch(r"\s*((?:19[7-9]|2[01]\d)\d)(?:[-/.](\d\d?)(?:[-/.](\d\d?))?)?\s*", text)
    if not parts:
        return None
    year, month, day_of_month = parts.groups()
    try:
        first = date(int(year), int(month or 1), int(day_of_month or 1))
    except ValueError:
        return None
    if day_of_month:
        return Period(first, first)
    return Period.month_of(first) if month else Period(first, date(first.year, 12, 31))


def read_date(text: str, today: date) -> date | None:
    """None for a blank."""
    if not text.strip():
        return None
    if text.strip().lower() == "today":
        return today
    period = _typed_period(text)
    if period is None or period.first != period.last:
        raise UserError(f"That is not a date with the year first. Write it like {today}.")
    return period.first
