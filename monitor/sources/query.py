"""A site's own query, read from a little before where the last run ended."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from monitor.config.sources import Source
from monitor.errors import UserError
from monitor.sources.batch import BATCH_ROWS, Batch, Mark
from monitor.sources.columns.cells import cells_of
from monitor.sources.columns.convert import Converter, Reading
from monitor.sources.columns.identity import Tally, newest_only
from monitor.sources.database import Database, connect, one_select, verbatim

# Reading this many rows again catches late commits, and a few rows dated in the future cannot blind the feed.
OVERLAP_ROWS = 1000
_FROM_MARK: dict[str, Any] = {"date": date.fromisoformat, "bytes": bytes.fromhex, "number": int, "text": str}


def read_query(source: Source, mark: Mark, reading: Reading) -> Iterator[Batch]:
    """Newest first, so that of several rows with one key the latest is taken. The mark moves with the last batch."""
    query = one_select(source.query or "")
    with connect(source) as database:
        converter = Converter(database.headers(query), reading)
        cursor = _cursor_position(source, converter)
        newest: list[Any] = []
        tally = Tally()
        repeats = 0
        for page in _pages(database, query, None if cursor is None else converter.headers[cursor], mark):
            if cursor is not None and len(newest) < OVERLAP_ROWS:
                newest += [row[cursor] for row in page if row[cursor] is not None][:OVERLAP_ROWS]
            converted = converter.convert(cells_of(page if cursor is None else page[::-1], converter.positions))
            rows = newest_only(converted, tally)
            repeats += len(converted) - len(rows)
            if len(page) == BATCH_ROWS:
                yield Batch(rows, mark)
    notes = converter.notes
    if repeats:
        notes.append(f"{repeats:,} rows repeat another row's key, and count once. Is key unique to each record?")
    yield Batch(rows, _next_mark(newest, source.overlap_days), tuple(notes))


def _cursor_position(source: Source, converter: Converter) -> int | None:
    if source.cursor is None:
        return None
    position = converter.locate(source.cursor)
    if position is None:
        raise UserError(f'cursor = "{source.cursor}" names no column of the query. Select it, or remove cursor.')
    # Equal rows without a key are told apart by counting them, which takes the whole table.
    return position if converter.keyed else None


def _pages(database: Database, query: str, cursor: str | None, mark: Mark) -> Iterator[Sequence[Any]]:
    everything = f"SELECT * FROM ({query}) q"
    if cursor is None:
        return database.pages(everything, {}, BATCH_ROWS)
    column = f"q.{verbatim(database.quote(cursor))}"
    if "since" in mark:
        since = {"since": _FROM_MARK[mark["type"]](mark["since"])}
        recent = f"{everything} WHERE {column} >= :since"
        # With fewer rows than last time, the table was restored or renumbered.
        if database.rows(f"SELECT COUNT(*) FROM ({recent}) r", since)[0][0] >= OVERLAP_ROWS:
            return database.pages(f"{recent} OR {column} IS NULL ORDER BY {column} DESC", since, BATCH_ROWS)
    return database.pages(f"{everything} ORDER BY {column} DESC", {}, BATCH_ROWS)


def _next_mark(newest: list[Any], overlap_days: int) -> Mark:
    """Where the next run starts, rounded down so that it identifies no record. Empty means the beginning."""
    if len(newest) < OVERLAP_ROWS:
        return {}
    last = newest[OVERLAP_ROWS - 1]
    if isinstance(last, int | float | Decimal) and abs(float(last)) < float("inf"):
        return {"type": "number", "since": int(last) // 100 * 100}
    if isinstance(last, bytes):  # SQL Server's rowversion
        return {"type": "bytes", "since": last.hex()}
    if day := _day(last):
        latest = min(_day(newest[0]) or day, date.today())
        # A day's margin, because text with a UTC offset does not sort in the order of time.
        since = min(day - timedelta(days=1), latest - timedelta(days=overlap_days))
        return {"type": "text" if isinstance(last, str) else "date", "since": since.isoformat()}
    return {}  # other text, such as 31/01/2025 or A9 and A10, does not sort as it grows


def _day(value: Any) -> date | None:
    text = str(value)
    try:
        return date.fromisoformat(text[:10]) if re.match(r"(19|20)\d\d-", text) else None
    except ValueError:
        return None
