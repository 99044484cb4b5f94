"""Opens DICOM files within stated limits, and turns any damage into a reason that names no patient or path."""

import io
import logging
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute
from pydicom import Dataset, FileDataset, filereader
from pydicom.tag import Tag
from pydicom.uid import DeflatedExplicitVRLittleEndian

from monitor.errors import Incomplete, Rejected

MAX_FILE_MB = 512
UNDEFINED_LENGTH = 0xFFFFFFFF
DAMAGED = "the DICOM file is damaged or incomplete."

# pydicom logs the values that it dislikes, and they can be names and UIDs.
logging.getLogger("pydicom").propagate = False


@contextmanager
def damage_as(rejection: Rejected) -> Iterator[None]:
    """pydicom parses lazily, raises almost anything and quotes values, so all use of a dataset goes inside this."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            yield
        except Exception as error:
            if isinstance(error, Rejected) or (isinstance(error, OSError) and error.strerror):
                raise
            raise rejection from None


@contextmanager
def reading(what: str) -> Iterator[None]:
    """For the files of a plan or a course, which are waited for when they are damaged or cannot be opened."""
    try:
        with damage_as(Incomplete(f"The {what} file is truncated or damaged. Export it again.")):
            yield
    except OSError as error:
        raise Incomplete(f"The {what} file cannot be opened: {error.strerror}.") from None


class _Bounded(io.BufferedReader):
    """A damaged length would have Python set aside gigabytes for the read."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(str(path)))
        self._size = path.stat().st_size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, self._size))


def inflates_beyond(path: Path, limit_bytes: int) -> bool:
    """pydicom inflates a deflated file (PS3.5 A.5) all at once, however little of it is wanted."""
    with _Bounded(path) as file:
        if DeflatedExplicitVRLittleEndian.encode() not in file.peek():
            return False
        filereader.read_preamble(file, force=True)
        filereader.read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag.group != 2)
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        while limit_bytes >= 0 and (chunk := file.read(io.DEFAULT_BUFFER_SIZE)):
            limit_bytes -= len(inflater.decompress(chunk))
    return limit_bytes < 0


def check_size(path: Path, what: str) -> None:
    if path.stat().st_size > MAX_FILE_MB << 20 or inflates_beyond(path, MAX_FILE_MB << 20):
        raise Rejected(f"The {what} file holds more than the limit of {MAX_FILE_MB} MB.")


def read_up_to(path: Path, last_tag: int) -> FileDataset:
    with _Bounded(path) as file:
        return filereader.read_partial(file, lambda tag, vr, length: int(tag) > last_tag, force=True)


def read_whole(path: Path, what: str) -> Dataset:
    check_size(path, what)
    dataset = filereader.dcmread(io.BytesIO(path.read_bytes()), force=True)
    check_complete(dataset, what)
    return dataset


def read_sop_class(path: Path) -> str:
    with damage_as(Rejected(DAMAGED)):
        if inflates_beyond(path, MAX_FILE_MB << 20):
            raise Rejected(f"the DICOM file is larger than {MAX_FILE_MB} MB.")
        dataset = read_up_to(path, Tag("SOPClassUID"))
        cut_short = is_cut_short(dataset.file_meta.values())
        found = text(dataset.file_meta, "MediaStorageSOPClassUID") or text(dataset, "SOPClassUID")
    if cut_short or (dataset.preamble and not found):
        raise Rejected(DAMAGED)
    return found


def is_cut_short(elements: Iterable[Any]) -> bool:
    """pydicom takes what there is of a value, and says nothing."""
    return any(e.is_raw and e.length != UNDEFINED_LENGTH and len(e.value or b"") < e.length for e in elements)


def check_complete(dataset: Dataset, what: str) -> None:
    if is_cut_short(dataset.values()):
        raise Incomplete(f"The {what} file is truncated, or still being written.")


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    return list(dataset.get(keyword) or ())


def text(dataset: Dataset, keyword: str) -> str:
    value = dataset.get(keyword)
    return "" if value is None else str(value).strip()


def raw(dataset: Dataset, keyword: str) -> bytes:
    """A numeric string as stored: pydicom's object for each number costs more than all the rest of a DVH."""
    element = dataset.get_item(keyword)
    return (element.value or b"").strip(b" \0") if element is not None else b""


def parse_numbers(joined: bytes) -> np.ndarray:
    if not joined:
        return np.empty(0)
    words = pyarrow.compute.split_pattern(pyarrow.array([joined.replace(b" ", b"")], pyarrow.binary()), b"\\")
    values = words.values.cast(pyarrow.float64()).to_numpy()
    if not np.isfinite(values).all():
        raise ValueError("not finite")
    return values


def numbers(dataset: Dataset, keyword: str) -> np.ndarray:
    return parse_numbers(raw(dataset, keyword))


def number(dataset: Dataset, keyword: str) -> float | None:
    stored = raw(dataset, keyword)
    if not stored:
        return None
    if not np.isfinite(value := float(stored)):
        raise ValueError("not finite")
    return value


def integer(dataset: Dataset, keyword: str) -> int | None:
    value = number(dataset, keyword)
    return None if value is None else int(value)
