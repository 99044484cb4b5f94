"""The rows of a CSV file, whatever its separator."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from monitor.errors import Rejected
from monitor.sources.columns.cells import Cells
from monitor.sources.columns.mapping import setting
from monitor.sources.tables import limits

_SEPARATORS = ",;\t|"
_TOP_BYTES = 2_000_000
_ROWS_AT_ONCE = 20_000


class Delimited:
    """A file as split by one separator."""

    name = ""

    def __init__(self, data: bytes, separator: str) -> None:
        self._data, self._separator = data, separator
        self.usual_mark = "." if separator == "," else None
        self._lines = io.StringIO(data[:_TOP_BYTES].decode(errors="ignore"), newline="").readlines()
        self.top: list[list[str]] = []
        self._ends: list[int] = []
        reader = csv.reader(self._lines, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            for row in islice(reader, limits.HEADER_WITHIN_ROWS):
                self.top.append(row)
                self._ends.append(reader.line_num)

    def body(self, header_row: int, width: int, positions: Sequence[int]) -> tuple[Cells, pd.Series | None]:
        """The cells below the header, and why any row is broken."""
        start = len("".join(self._lines[: self._ends[header_row]]).encode())
        # Arrow is many times faster, but only takes a regular table.
        if self._data.count(b'"', start) % 2 == 0 and f'{self._separator} "'.encode() not in self._data:
            with suppress(pa.ArrowInvalid):
                return self._regular(start, width, positions), None
        return self._ragged(start, width, positions)

    def _regular(self, start: int, width: int, positions: Sequence[int]) -> Cells:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(self._data)[start:]),
            pyarrow.csv.ReadOptions(column_names=[str(n) for n in range(width)], use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=self._separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                include_columns=[str(n) for n in positions],
                column_types={str(n): pa.dictionary(pa.int32(), pa.string()) for n in positions},
            ),
        )
        columns = dict(zip(positions, table.columns, strict=True))
        del table  # so that each column is freed once it is converted
        return {position: _compact(columns.pop(position)) for position in positions}

    def _ragged(self, start: int, width: int, positions: Sequence[int]) -> tuple[Cells, pd.Series]:
        rows = self._rows(self._data[start:].splitlines(keepends=True), width)
        parts: list[list[pa.Array]] = [[] for _ in range(width + 1)]
        while some := list(islice(rows, max(1, _ROWS_AT_ONCE * 25 // width))):
            for position in (*positions, width):
                parts[position].append(pa.array([row[position] for row in some], pa.string()).dictionary_encode())
        kind = pa.dictionary(pa.int32(), pa.string())
        cells = {position: _compact(pa.chunked_array(parts[position], kind)) for position in (*positions, width)}
        return cells, cells.pop(width).astype(str)

    def _rows(self, lines: list[bytes], width: int) -> Iterator[list[str]]:
        """Each row with `width` cells, and after them the reason why it is broken."""
        at = 0
        while at < len(lines):
            first = at
            reader = csv.reader(
                (lines[n].decode() for n in range(first, len(lines))), delimiter=self._separator, skipinitialspace=True
            )
            with suppress(csv.Error):
                for row in reader:
                    end = first + reader.line_num
                    if end - at > 1 and any(self._swallowed_rows(cell, width) for cell in row):
                        break
                    at, reason = end, ""
                    if any(cell.strip() for cell in row[width:]):
                        reason = "the row has more cells than the header"
                    elif 1 < len(row) < width and at == len(lines) and not lines[-1].endswith((b"\n", b"\r")):
                        reason = "the file ends in the middle of this row"
                    if row:
                        yield [*row[:width], *[""] * (width - len(row)), reason]
            if at < len(lines):
                cells = lines[at].decode().split(self._separator)[:width]
                yield [*cells, *[""] * (width - len(cells)), "the row has a quote that is never closed"]
                at += 1

    def _swallowed_rows(self, cell: str, width: int) -> bool:
        return "\n" in cell.replace("\r", "\n") and cell.count(self._separator) >= max(width - 1, 1)


def _compact(column: pa.ChunkedArray) -> pd.Series:
    """Repeated values as categories; mostly different ones, such as ids and times, as plain text."""
    if sum(len(chunk.dictionary) for chunk in column.chunks) * 2 > len(column):
        column = column.cast(pa.large_string())
    return column.to_pandas()


def open_delimited(path: Path, encoding: str | None) -> list[Delimited]:
    """The file under each separator that it might use."""
    data = _utf8(path, encoding)
    limits.refuse_beyond(max(data.count(b"\n"), data.count(b"\r")) - 1, limits.MAX_ROWS, "rows")
    declared = re.match(rb'"?sep=([,;\t|])', data)
    present = [separator for separator in _SEPARATORS if separator.encode() in data[:_TOP_BYTES]]
    return [Delimited(data, separator) for separator in ([declared[1].decode()] if declared else present)]


def _utf8(path: Path, encoding: str | None) -> bytes:
    limits.refuse_beyond(path.stat().st_size, limits.MAX_TEXT_BYTES, "bytes")
    try:
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as stream:
                whole = io.BytesIO()
                while part := stream.read(1 << 22):
                    limits.refuse_beyond(whole.tell() + whole.write(part), limits.MAX_TEXT_BYTES, "bytes")
            data = whole.getvalue()
        else:
            data = path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise Rejected("the compressed file is damaged or incomplete.") from None
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    text = charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=10, preemptive_behaviour=False).best()
    if text is None:
        raise Rejected(f"the file is not text in a known encoding. {setting('encoding', 'NAME')}")
    return data if text.encoding == "utf_8" and not text.bom else text.output()
