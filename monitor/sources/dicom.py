"""The data elements of a DICOM file (PS3.5 section 7), as plain dictionaries of bytes.

A dose report is thousands of tiny nested items. pydicom builds several objects for each, and has no limit on nesting.
"""

import struct
import zlib
from pathlib import Path
from typing import Any

from monitor.errors import Rejected

MAX_BYTES = 20_000_000
MAX_NESTING = 32

Elements = dict[int, Any]  # by tag: bytes, or a sequence's list of Elements

_HEAD_BYTES = 8192
_MEDIA_CLASS, _TRANSFER_SYNTAX, _SOP_CLASS = 0x00020002, 0x00020010, 0x00080016
_ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
_UNDEFINED = 0xFFFFFFFF
_LONG_VRS = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_DEFLATED, _BIG_ENDIAN = "1.2.840.10008.1.2.1.99", "1.2.840.10008.1.2.2"
_DAMAGED = "the DICOM file is damaged or incomplete."

CONCEPT_NAME, CONCEPT_CODE, MEASURED_VALUE, UNITS, CONTENT = 0x0040A043, 0x0040A168, 0x0040A300, 0x004008EA, 0x0040A730
_SEQUENCES = frozenset((CONCEPT_NAME, CONCEPT_CODE, MEASURED_VALUE, UNITS, CONTENT))


def sop_class(path: Path) -> str | None:
    """What kind of DICOM file this is, from its first bytes; None when it is not DICOM."""
    with path.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if head[128:132] != b"DICM" and head[:2] not in (b"\x02\x00", b"\x08\x00"):
        return None
    meta, start = _meta(head)
    return _uid(meta.get(_MEDIA_CLASS)) or _uid(_data_set(head, meta, start, last=_SOP_CLASS).get(_SOP_CLASS))


def read_elements(path: Path) -> Elements:
    _refuse_large(path.stat().st_size)
    data = path.read_bytes()
    return _data_set(data, *_meta(data), last=CONTENT)


def _refuse_large(size: int) -> None:
    if size > MAX_BYTES:
        raise Rejected(f"the DICOM report is larger than {MAX_BYTES // 1_000_000} MB.")


def _uid(value: Any) -> str:
    return value.decode("latin-1").strip("\0 ") if isinstance(value, bytes) else ""


def _meta(data: bytes) -> tuple[Elements, int]:
    return _parse(data, 132 if data[128:132] == b"DICM" else 0, "<", last=0x0002FFFF)


def _data_set(data: bytes, meta: Elements, start: int, last: int) -> Elements:
    syntax = _uid(meta.get(_TRANSFER_SYNTAX))
    if syntax == _DEFLATED:
        try:
            data, start = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data[start:], MAX_BYTES + 1), 0
        except zlib.error:
            raise Rejected(_DAMAGED) from None
        _refuse_large(len(data))
    return _parse(data, start, ">" if syntax == _BIG_ENDIAN else "<", last)[0]


def _parse(data: bytes, start: int, order: str, last: int) -> tuple[Elements, int]:
    """The elements up to the tag `last`, and where they end."""
    explicit_header = struct.Struct(order + "HH2sH").unpack_from
    implicit_header = struct.Struct(order + "HHI").unpack_from
    long_length = struct.Struct(order + "I").unpack_from

    def elements(at: int, end: int, depth: int, explicit: bool) -> tuple[Elements, int]:
        found: Elements = {}
        while at < end:
            group, number, vr, length = explicit_header(data, at)
            tag = group << 16 | number
            if tag == _ITEM_END and depth:
                return found, at + 8
            # The file meta group is followed by other bytes altogether when the data set is deflated or big-endian.
            if not depth and (tag > last or (last >> 16 == 2 and group != 2)):
                break
            if not explicit:
                length, at = long_length(data, at + 4)[0], at + 8
            elif vr in _LONG_VRS:
                length, at = long_length(data, at + 8)[0], at + 12
            else:
                at += 8
            if length == _UNDEFINED:
                found[tag], at = items(at, end, depth + 1, explicit and vr != b"UN", delimited=True)
            elif at + length > end:
                raise Rejected(_DAMAGED)
            elif tag in _SEQUENCES:
                found[tag] = items(at, at + length, depth + 1, explicit and vr != b"UN", delimited=False)[0]
                at += length
            else:
                found[tag] = data[at : (at := at + length)]
        return found, at

    def items(at: int, end: int, depth: int, explicit: bool, delimited: bool) -> tuple[list[Elements], int]:
        if depth > MAX_NESTING:
            raise Rejected(f"the DICOM report nests more than {MAX_NESTING} sequences.")
        found: list[Elements] = []
        while at < end:
            group, number, length = implicit_header(data, at)
            tag, at = group << 16 | number, at + 8
            if tag == _SEQUENCE_END:
                return found, at
            if tag != _ITEM or (length != _UNDEFINED and at + length > end):
                raise Rejected(_DAMAGED)
            item, at = elements(at, end if length == _UNDEFINED else at + length, depth, explicit)
            found.append(item)
        if delimited:
            raise Rejected(_DAMAGED)
        return found, at

    try:
        # Some files declare one VR encoding and use the other, so the first element decides.
        first_vr = data[start + 4 : start + 6]
        return elements(start, len(data), 0, first_vr.isalpha() and first_vr.isupper())
    except struct.error:
        raise Rejected(_DAMAGED) from None
