"""The irradiation events of a CT dose report (PS3.16, TID 10011 to 10013). Concepts are matched by code alone."""

import io
import re
import struct
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydicom import charset
from pydicom.datadict import keyword_dict as TAGS
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator, dcmread

from monitor.errors import Rejected
from monitor.sources.columns.mapping import OtherContent
from monitor.sources.columns.schemas import CT
from monitor.sources.dicom import DAMAGED, UNDEFINED_LENGTH, damage_as, inflates_beyond, is_cut_short

MAX_BYTES = 20_000_000
MAX_NESTING = 32
_ITEM, _SEQUENCE_END = 0xFFFEE000, 0xFFFEE0DD

_STUDY_FIELDS = {
    "accession": "AccessionNumber",
    "manufacturer": "Manufacturer",
    "patient_name": "PatientName",
    "patient_id": "PatientID",
    "sex": "PatientSex",
    "test_patient": "QualityControlSubject",
    "height_cm": "PatientSize",
    "weight_kg": "PatientWeight",
    "exam_id": "StudyInstanceUID",
}
_NEEDED = (
    *_STUDY_FIELDS.values(),
    *("StationName", "ManufacturerModelName", "DeviceSerialNumber", "PatientAge", "PatientBirthDate"),
    *("StudyDate", "StudyTime", "ContentDate", "ContentTime", "ConceptNameCodeSequence", "ContentSequence"),
)
_NEEDED_TAGS: list[Any] = [TAGS[keyword] for keyword in _NEEDED]

# Concept codes (PS3.16 annex D).
_DOSE_REPORT = b"113701"
_ACQUISITION, _ACCUMULATED, _EVENT_COUNT, _TOTAL_DLP = b"113819", b"113811", b"113812", b"113813"
_EVENT_UID, _PROTOCOL, _REGION, _TYPE, _PHANTOM = b"113769", b"125203", b"123014", b"113820", b"113835"
_MODULATION, _COMMENT, _DEVICE_NAME = b"113842", b"121106", b"121013"
_IRRADIATION_START, _EVENT_START = b"113809", b"111526"
_MEASUREMENTS = {
    b"113830": "ctdivol_mgy",
    b"113838": "dlp_mgycm",
    b"113733": "kvp",
    b"113734": "tube_current_ma",
    b"113834": "rotation_time_s",
    b"113828": "pitch",
    b"113827": "collimation_mm",
    b"113825": "scan_length_mm",
    b"113933": "diameter_cm",  # effective
    b"113980": "diameter_cm",  # water equivalent: the better one, so it comes last
}
_MEANINGS = {
    **dict.fromkeys((b"P5-08001", b"116152004", b"C0860888"), "spiral"),
    **dict.fromkeys((b"R-FB8F1", b"702569007"), "cone beam"),
    b"113804": "sequenced",
    b"113805": "localiser",
    b"113806": "stationary",
    b"113807": "free",
    b"113690": "16",
    b"113691": "32",
}
_OF_AN_EVENT = {_EVENT_UID, _EVENT_START, _PROTOCOL, _REGION, _TYPE, _PHANTOM, _MODULATION, _COMMENT, *_MEASUREMENTS}

Item = dict[int, Any]  # pydicom's elements by tag, with their values left as bytes
Concepts = dict[bytes, Item]


@dataclass(frozen=True)
class DoseReport:
    events: list[dict[str, object]]
    adds_up: bool  # to the totals that the report declares


def read_dose_report(path: Path) -> DoseReport:
    with damage_as(Rejected(DAMAGED)):
        if path.stat().st_size > MAX_BYTES or inflates_beyond(path, MAX_BYTES):
            raise Rejected(f"the DICOM report is larger than {MAX_BYTES // 1_000_000} MB.")
        try:
            dataset = dcmread(io.BytesIO(path.read_bytes()), force=True, specific_tags=_NEEDED_TAGS)
            return _dose_report(_item(dataset.values()), dataset.original_character_set)
        except RecursionError:  # pydicom's own, or that of _concepts
            raise Rejected(f"the DICOM report nests more than {MAX_NESTING} sequences.") from None


def _dose_report(root: Item, encodings: Any) -> DoseReport:
    content = _sequence(root, "ContentSequence")
    acquisitions = [item for item in content if _concept(item) == _ACQUISITION]
    top = {_concept(item): item for item in content}
    if not acquisitions:
        if _ACCUMULATED in top or (not content and _concept(root) in (b"", _DOSE_REPORT)):
            raise Rejected("the DICOM report holds no irradiation event, or is incomplete.")
        raise OtherContent("a DICOM report, but no CT dose report.")
    report = _Report(root, top, encodings)
    events = [report.event(_concepts(item, _OF_AN_EVENT)) for item in acquisitions]
    # An event is known by its UID. Where a scanner repeats or omits that, its place in the report tells it apart.
    seen: Counter[object] = Counter()
    for event in events:
        name = event["event_id"] or f"{event['exam_id']}/{event['acquired_at']}/{event['scanner']}"
        event["key"] = f"{name}/{seen[name]}" if seen[name] else name
        seen[name] += 1
    totals = _concepts(top.get(_ACCUMULATED, {}), {_EVENT_COUNT, _TOTAL_DLP})
    return DoseReport(events, _adds_up(events, totals))


class _Report:
    def __init__(self, root: Item, top: Concepts, encodings: Any) -> None:
        self._encodings = [encodings] if isinstance(encodings, str) else encodings
        text = self._text
        station = text(root, "StationName") or text(top.get(_DEVICE_NAME)) or text(root, "DeviceSerialNumber")
        model = text(root, "ManufacturerModelName")
        self._started = _first_time(
            text(top.get(_IRRADIATION_START), "DateTime"),
            text(root, "StudyDate") + text(root, "StudyTime").replace(":", ""),
            text(root, "ContentDate") + text(root, "ContentTime").replace(":", ""),
        )
        self._study: dict[str, object] = {name: text(root, keyword) for name, keyword in _STUDY_FIELDS.items()} | {
            "scanner": f"{station} ({model})" if station and model else station or model,
            "age_years": _age(text(root, "PatientAge"), text(root, "PatientBirthDate"), self._started),
        }

    def event(self, concepts: Concepts) -> dict[str, object]:
        text = self._text
        # Siemens gives the modulation inside a comment.
        commented = re.search(r"Modulation Type = (\w+)", text(concepts.get(_COMMENT)))
        numbers = {name: _measured(concepts[code], name) for code, name in _MEASUREMENTS.items() if code in concepts}
        return {
            **self._study,
            **numbers,
            "event_id": text(concepts.get(_EVENT_UID), "UID"),
            "acquired_at": _first_time(text(concepts.get(_EVENT_START), "DateTime"), self._started),
            "protocol": text(concepts.get(_PROTOCOL)),
            "modulation": text(concepts.get(_MODULATION)) or (commented[1] if commented else ""),
            "region": self._meaning(concepts.get(_REGION, {})),
            "acquisition_type": self._meaning(concepts.get(_TYPE, {})),
            "phantom_cm": self._meaning(concepts.get(_PHANTOM, {})),
        }

    def _meaning(self, item: Item) -> str:
        code = _first(item, "ConceptCodeSequence")
        return _MEANINGS.get(_bytes(code, "CodeValue")) or self._text(code, "CodeMeaning")

    def _text(self, item: Item | None, keyword: str = "TextValue") -> str:
        """Text may not match the character set that its file declares."""
        value = _bytes(item or {}, keyword)
        with suppress(ValueError, LookupError):
            if not value.isascii() or b"\x1b" in value:
                return charset.decode_bytes(value, self._encodings, charset.TEXT_VR_DELIMS)
        return value.decode("latin-1")


def _item(elements: Iterable[Any]) -> Item:
    item = {int(element.tag): element for element in elements}
    if _ITEM in item or is_cut_short(item.values()):  # a damaged length swallows the next item
        raise Rejected(DAMAGED)
    return item


def _sequence(item: Item, keyword: str) -> list[Item]:
    element = item.get(TAGS[keyword])
    if element is None or not element.value:
        return []
    if not element.is_raw:  # pydicom has to parse a sequence of undefined length to find its end
        return [_item(dataset.values()) for dataset in element.value]
    implicit = element.is_implicit_VR or element.VR == "UN"
    split = _split if keyword in ("ContentSequence", "MeasuredValueSequence") else _split_code
    return split(element.value, implicit, element.is_little_endian)


def _split(sequence: bytes, implicit: bool, little_endian: bool) -> list[Item]:
    """pydicom's own Sequence takes twice as long, and reads on past a damaged item (PS3.5 7.5)."""
    stream, items = io.BytesIO(sequence), []
    while header := stream.read(8):
        group, number, length = struct.unpack("<HHI" if little_endian else ">HHI", header)
        if group << 16 | number == _SEQUENCE_END:
            break
        if group << 16 | number != _ITEM or len(sequence) - stream.tell() < length < UNDEFINED_LENGTH:
            raise Rejected(DAMAGED)
        encoded = stream if length == UNDEFINED_LENGTH else io.BytesIO(stream.read(length))
        items.append(_item(data_element_generator(encoded, implicit, little_endian)))
    return items


_split_code = lru_cache(maxsize=500)(_split)  # every report repeats the same few codes


def _first(item: Item, keyword: str) -> Item:
    return next(iter(_sequence(item, keyword)), {})


def _bytes(item: Item, keyword: str) -> bytes:
    element = item.get(TAGS[keyword])
    return (element.value or b"").strip(b"\0 ") if isinstance(element, RawDataElement) else b""


def _concept(item: Item) -> bytes:
    return _bytes(_first(item, "ConceptNameCodeSequence"), "CodeValue")


def _concepts(container: Item, wanted: set[bytes]) -> Concepts:
    """The first item of each concept at any depth: a dual-source event is described by its first tube."""
    found: Concepts = {}
    waiting = [(container, 1)]
    for parent, depth in waiting:
        if depth >= MAX_NESTING:
            raise RecursionError
        content = parent.get(TAGS["ContentSequence"])
        if content is None or (content.is_raw and not any(code in (content.value or b"") for code in wanted)):
            continue  # no wanted code is anywhere in its bytes
        for item in _sequence(parent, "ContentSequence"):
            found.setdefault(_concept(item), item)
            waiting.append((item, depth + 1))
    return found


def _measured(item: Item, name: str) -> str:
    """The number with its unit, as a table's cell would hold it."""
    measured = _first(item, "MeasuredValueSequence")
    number = _bytes(measured, "NumericValue").decode("latin-1").replace(",", ".")
    unit = _bytes(_first(measured, "MeasurementUnitsCodeSequence"), "CodeValue").decode("latin-1")
    return f"{number} {unit}".strip() if number and CT.fields[name].units else number


def _first_time(*candidates: str) -> str:
    return next((text for text in candidates if _day(text)), "")


def _day(text: str) -> datetime | None:
    """None too for the placeholders that stand for an unknown date."""
    with suppress(ValueError):
        return datetime(int(text[:4]), int(text[4:6]), int(text[6:8])) if text[:8] > "19010101" else None
    return None


def _age(stated: str, birth_date: str, started: str) -> str:
    """The birth date gives the finer age, but may be a placeholder; so it must agree with any stated age."""
    born, scanned = _day(birth_date), _day(started)
    if born is None or scanned is None or born >= scanned:
        return stated
    years = (scanned - born).days / 365.25
    whole_years = re.fullmatch(r"(\d{1,3})Y", stated)
    if stated and not (whole_years and -0.5 < years - int(whole_years[1]) < 1.1):
        return stated
    return f"{years:.1f}" if years >= 1 else f"{years:.3f}"


def _adds_up(events: list[dict[str, object]], totals: Concepts) -> bool:
    def number(text: Any) -> float | None:
        found = re.match(r"\d+\.?\d*(?= |$)", text or "")
        return float(found[0]) if found else None

    count = number(_measured(totals.get(_EVENT_COUNT, {}), "dlp_mgycm"))
    total = number(_measured(totals.get(_TOTAL_DLP, {}), "dlp_mgycm"))
    summed = sum(number(event.get("dlp_mgycm")) or 0 for event in events)
    rounding_mgycm = 1 + 0.02 * (total or 0)
    return count in (None, len(events)) and (total is None or abs(summed - total) <= rounding_mgycm)
