"""The fields among some files, as a source's rows: sorted into courses, numbered, and paired with their structures."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
from pydicom.tag import Tag

from monitor.anatomy.course import MAX_FRACTIONS
from monitor.errors import Rejected, UserError
from monitor.sources.columns.identity import digest
from monitor.sources.deformations.formats import frame_digest, frames, is_itk
from monitor.sources.dicom import read_up_to, read_whole, reading, text
from monitor.sources.dicom_rt.headers import File, Header, dated, find_files, read_header
from monitor.sources.files import is_dicom

COLUMNS = "key status reason course_id fraction acquired_at path structures patient_id stamp"
LABELLED = re.compile(r"(?<![a-z])(?:fx|frac|fraction)[ _.-]?(\d{1,3})(?!\d)", re.IGNORECASE)
EXTENSION = re.compile(r"(\.[a-z]+)+$", re.IGNORECASE)
DIGITS = re.compile(r"([0-9]+)")
DAY_FOLDER = re.compile(r"20\d\d-?[01]\d-?[0-3]\d")
UNNUMBERED = "Its name holds no fraction number, though the others do. Rename it, or move it out."
NO_FIELD = "No displacement field was found. Give DICOM Deformable Spatial Registration, MHA, NRRD or NIfTI files."


@dataclass(frozen=True)
class FieldFile:
    file: File
    patient_id: str = ""
    frames: tuple[str, ...] = ()
    dated: datetime | None = None
    rigid: bool = False

    @property
    def folder(self) -> Path:
        """The course's folder, which may hold one folder for each day."""
        parent = self.file.path.parent
        return parent.parent if LABELLED.match(parent.name) or DAY_FOLDER.fullmatch(parent.name) else parent


def list_fields(paths: Iterable[Path], *, zone: tzinfo) -> pd.DataFrame:
    """A course is a patient's registrations to one planning image or, for other formats, a folder."""
    fields, structure_sets = _survey(find_files(paths))
    fields = [field for field in fields if not field.rigid]
    uses = Counter(frame for field in fields for frame in set(field.frames))
    uses.update({frame_digest(frame) for header in structure_sets for frame in header.frames})
    courses = defaultdict(list)
    for field in sorted(fields, key=lambda field: natural_key(field.file.path)):
        planning = max(field.frames, key=uses.__getitem__, default="")
        courses[(field.patient_id, planning) if planning else (str(field.folder), "")].append(field)
    rows: list[dict[str, Any]] = []
    for (owner, planning), course in courses.items():
        numbers = numbers_in([field.file.path for field in course])
        if numbers is None and not all(field.dated for field in course):
            numbers = list(range(1, len(course) + 1))
        in_frame = [header for header in structure_sets if planning in map(frame_digest, header.frames)]
        beside = [header for header in structure_sets if Path(owner) in header.file.path.parents]
        rows += _rows(digest(owner, planning), course, numbers, _first(in_frame if planning else beside), zone)
    return _frame(rows, zone)


def list_course(paths: Sequence[Path], structures: Path | None) -> tuple[pd.DataFrame, int]:
    """One course, named on the command line, and the count of other files. A structure set may be among them."""
    for place, path in enumerate(paths, start=1):
        if not path.exists():
            raise UserError(f"Path {place} of {len(paths)} does not exist. Check its spelling.")
    files = find_files(paths)
    fields, structure_sets = _survey(files)
    fields = [field for field in fields if not field.rigid] or fields
    if not fields:
        raise UserError(NO_FIELD)
    numbers = numbers_in([field.file.path for field in fields])
    if numbers is None:
        if any(path.is_dir() for path in paths) or is_shell_order([field.file.path for field in fields]):
            by_date = len({field.dated for field in fields} - {None}) == len(fields)
            fields.sort(key=lambda field: (by_date and field.dated, natural_key(field.file.path)))
        numbers = list(range(1, len(fields) + 1))
    elif len({field.folder for field in fields}) > 1 and len(set(numbers)) < len(numbers) - numbers.count(None):
        raise UserError("Fraction numbers repeat across folders, so these are several courses. Give one at a time.")
    chosen = structures or _first(structure_sets)
    return _frame(_rows("", fields, numbers, chosen, UTC), UTC), len(files) - len(fields) - bool(structure_sets)


def _survey(files: Iterable[File]) -> tuple[list[FieldFile], list[Header]]:
    fields, structure_sets = [], []
    for file in files:
        if is_itk(file.path):
            fields.append(FieldFile(file))
        elif header := read_header(file):
            if header.kind == "structure set":
                structure_sets.append(header)
            elif header.kind == "DICOM":  # too damaged to tell, so its import will say so
                fields.append(FieldFile(file))
        elif registration := _registration(file):
            fields.append(registration)
    return fields, structure_sets


@lru_cache(maxsize=20_000)
def _registration(file: File) -> FieldFile | None:
    found = FieldFile(file)
    with suppress(Rejected), reading("field"):
        if not is_dicom(file.path) or text(read_up_to(file.path, Tag("Modality")), "Modality") != "REG":
            return None
        dataset = read_whole(file.path, "field")
        found = FieldFile(file, text(dataset, "PatientID"), (), dated(dataset), "RegistrationSequence" in dataset)
        found = replace(found, frames=tuple(filter(None, frames(dataset))))
    return found


def _first(structure_sets: Sequence[Header]) -> Path | None:
    """Later sets are mostly copies made on the daily images."""
    by_date = sorted(structure_sets, key=lambda header: (header.dated or datetime.max, header.file.modified_ns))
    return by_date[0].file.path if by_date else None


def _rows(
    course_id: str, fields: list[FieldFile], numbers: list[int | None] | None, structures: Path | None, zone: tzinfo
) -> Iterator[dict[str, Any]]:
    for field, number in zip(fields, numbers or [None] * len(fields), strict=True):
        stray = bool(numbers) and number is None
        yield {
            "key": digest(field.file.path),
            "status": "rejected" if stray else "",
            "reason": UNNUMBERED if stray else "",
            "course_id": course_id,
            "fraction": number,
            "acquired_at": field.dated.replace(tzinfo=zone) if field.dated else field.file.modified,
            "path": str(field.file.path),
            "structures": str(structures or ""),
            "patient_id": field.patient_id,
            "stamp": digest(field.file.size, field.file.modified_ns),
        }


def _frame(rows: Iterable[dict[str, Any]], zone: tzinfo) -> pd.DataFrame:
    frame = pd.DataFrame(list(rows), columns=COLUMNS.split()).astype({"fraction": float})
    return frame.assign(acquired_at=pd.to_datetime(frame["acquired_at"], utc=True).dt.tz_convert(zone))


def numbers_in(paths: Sequence[Path]) -> list[int | None] | None:
    """Each file's fraction, if most of the names give one. Names that count from 0 are moved up by one."""
    shared = len(set(paths[0].parents).intersection(*(path.parents for path in paths)))
    names = [EXTENSION.sub("", "/".join(path.parts[shared:])) for path in paths]
    labelled = [int(found[-1]) if (found := LABELLED.findall(name)) else None for name in names]
    numbers = labelled if _most(labelled) else _sole_varying(names)
    if not _most(numbers):
        return None
    return [None if number is None else number + (0 in numbers) for number in numbers]


def natural_key(path: Path) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(DIGITS.split(str(path).casefold()))]


def is_shell_order(paths: Sequence[Path]) -> bool:
    """Some locales ignore case and punctuation."""
    names = list(map(str, paths))
    return any(keys == sorted(keys) for keys in (names, [re.sub(r"[\W_]", "", name).casefold() for name in names]))


def _most(numbers: Sequence[int | None]) -> bool:
    return 2 * numbers.count(None) < len(numbers) and len(set(numbers) - {None}) >= min(2, len(numbers))


def _sole_varying(names: Sequence[str]) -> list[int | None]:
    pattern = Counter(DIGITS.sub("#", name) for name in names).most_common(1)[0][0]
    alike = {name: list(map(int, DIGITS.findall(name))) for name in names if DIGITS.sub("#", name) == pattern}
    varying = [column for column in zip(*alike.values(), strict=False) if len(set(column)) > 1]
    usable = len(varying) == 1 and max(varying[0]) <= MAX_FRACTIONS
    found = dict(zip(alike, varying[0], strict=True)) if usable else {}
    return [found.get(name) for name in names]
