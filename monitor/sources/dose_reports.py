"""The irradiation events of a CT dose report (PS3.16, TID 10011 to 10013). Concepts are matched by code alone."""

import re
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from monitor.errors import Rejected
from monitor.sources.columns.mapping import OtherContent
from monitor.sources.columns.schemas import CT
from monitor.sources.dicom import CONCEPT_CODE, CONCEPT_NAME, CONTENT, MEASURED_VALUE, UNITS, Elements, read_elements

STRUCTURED_REPORTS = "1.2.840.10008.5.1.4.1.1.88."

_CHARACTER_SET, _CODE_VALUE, _CODE_MEANING = 0x00080005, 0x00080100, 0x00080104
_TEXT_VALUE, _DATETIME, _UID, _NUMERIC_VALUE = 0x0040A160, 0x0040A120, 0x0040A124, 0x0040A30A
_STUDY_DATE, _CONTENT_DATE, _STUDY_TIME, _CONTENT_TIME = 0x00080020, 0x00080023, 0x00080030, 0x00080033
_STATION, _MODEL, _SERIAL_NUMBER, _BIRTH_DATE, _AGE = 0x00081010, 0x00081090, 0x00181000, 0x00100030, 0x00101010
_STUDY_FIELDS = {
    "accession": 0x00080050,
    "manufacturer": 0x00080070,
    "patient_name": 0x00100010,
    "patient_id": 0x00100020,
    "sex": 0x00100040,
    "test_patient": 0x00100200,
    "height_cm": 0x00101020,
    "weight_kg": 0x00101030,
    "exam_id": 0x0020000D,
}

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

Concepts = dict[bytes, Elements]


@dataclass(frozen=True)
class DoseReport:
    events: list[dict[str, object]]
    adds_up: bool  # to the totals that the report declares


def read_dose_report(path: Path) -> DoseReport:
    root = read_elements(path)
    content = _sequence(root, CONTENT)
    acquisitions = [_concepts(item) for item in content if _code(item, CONCEPT_NAME) == _ACQUISITION]
    top = {_code(item, CONCEPT_NAME): item for item in content}
    if not acquisitions:
        if _ACCUMULATED in top or (not content and _code(root, CONCEPT_NAME) in (b"", _DOSE_REPORT)):
            raise Rejected("the DICOM report holds no irradiation event, or is incomplete.")
        raise OtherContent("a DICOM report, but no CT dose report.")
    report = _Report(root, top)
    events = [report.event(concepts) for concepts in acquisitions]
    # An event is known by its UID. Where a scanner repeats or omits that, its place in the report tells it apart.
    seen: Counter[object] = Counter()
    for event in events:
        name = event["event_id"] or f"{event['exam_id']}/{event['acquired_at']}/{event['scanner']}"
        event["key"] = f"{name}/{seen[name]}" if seen[name] else name
        seen[name] += 1
    return DoseReport(events, _adds_up(events, _concepts(top.get(_ACCUMULATED, {}))))


class _Report:
    def __init__(self, root: Elements, top: Concepts) -> None:
        self._character_sets = _bytes(root, _CHARACTER_SET).decode("latin-1").split("\\")
        text = self._text
        station = text(root, _STATION) or text(top.get(_DEVICE_NAME), _TEXT_VALUE) or text(root, _SERIAL_NUMBER)
        model = text(root, _MODEL)
        started = _first_time(
            text(top.get(_IRRADIATION_START), _DATETIME),
            text(root, _STUDY_DATE) + text(root, _STUDY_TIME).replace(":", ""),
            text(root, _CONTENT_DATE) + text(root, _CONTENT_TIME).replace(":", ""),
        )
        self._started = started
        self._study: dict[str, object] = {name: text(root, tag) for name, tag in _STUDY_FIELDS.items()} | {
            "scanner": f"{station} ({model})" if station and model else station or model,
            "age_years": _age(text(root, _AGE), text(root, _BIRTH_DATE), started),
        }

    def event(self, concepts: Concepts) -> dict[str, object]:
        text = self._text
        # Siemens gives the modulation inside a comment.
        commented = re.search(r"Modulation Type = (\w+)", text(concepts.get(_COMMENT), _TEXT_VALUE))
        numbers = {name: _measured(concepts[code], name) for code, name in _MEASUREMENTS.items() if code in concepts}
        return {
            **self._study,
            **numbers,
            "event_id": text(concepts.get(_EVENT_UID), _UID),
            "acquired_at": _first_time(text(concepts.get(_EVENT_START), _DATETIME), self._started),
            "protocol": text(concepts.get(_PROTOCOL), _TEXT_VALUE),
            "modulation": text(concepts.get(_MODULATION), _TEXT_VALUE) or (commented[1] if commented else ""),
            "region": self._meaning(concepts.get(_REGION, {})),
            "acquisition_type": self._meaning(concepts.get(_TYPE, {})),
            "phantom_cm": self._meaning(concepts.get(_PHANTOM, {})),
        }

    def _meaning(self, item: Elements) -> str:
        return _MEANINGS.get(_code(item, CONCEPT_CODE)) or self._text(_first(item, CONCEPT_CODE), _CODE_MEANING)

    def _text(self, item: Elements | None, tag: int) -> str:
        value = _bytes(item or {}, tag)
        if value.isascii() and b"\x1b" not in value:
            return value.decode()
        from pydicom import charset  # slow to import, and rarely needed

        with warnings.catch_warnings(action="ignore"), suppress(ValueError, LookupError):
            return charset.decode_bytes(value, charset.convert_encodings(self._character_sets), charset.TEXT_VR_DELIMS)
        return value.decode("latin-1")


def _bytes(item: Elements, tag: int) -> bytes:
    value = item.get(tag)
    return value.strip(b"\0 ") if isinstance(value, bytes) else b""


def _sequence(item: Elements, tag: int) -> list[Elements]:
    return item.get(tag, [])


def _first(item: Elements, tag: int) -> Elements:
    return next(iter(_sequence(item, tag)), {})


def _code(item: Elements, tag: int) -> bytes:
    return _bytes(_first(item, tag), _CODE_VALUE)


def _concepts(container: Elements) -> Concepts:
    """The first item of each concept at any depth: a dual-source event is described by its first tube."""
    found: Concepts = {}
    waiting = list(_sequence(container, CONTENT))
    for item in waiting:
        found.setdefault(_code(item, CONCEPT_NAME), item)
        waiting += _sequence(item, CONTENT)
    return found


def _measured(item: Elements, name: str) -> str:
    """The number with its unit, as a table's cell would hold it."""
    measured = _first(item, MEASURED_VALUE)
    number = _bytes(measured, _NUMERIC_VALUE).decode("latin-1").replace(",", ".")
    unit = _code(measured, UNITS).decode("latin-1") if CT.fields[name].units else ""
    return f"{number} {unit}".strip() if number else ""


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
    return count in (None, len(events)) and (total is None or abs(summed - total) <= 1 + 0.02 * total)
