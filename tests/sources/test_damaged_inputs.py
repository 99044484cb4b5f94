"""Whatever is wrong with a file, the outcome is records or a reason: any other exception fails these tests."""

import gzip
import io
import logging
import random
import struct
import zipfile
from contextlib import suppress
from functools import cache

import pytest
from pydicom import uid

from monitor.sources import dose_reports
from monitor.sources.columns.mapping import Unsettled
from monitor.sources.reading import read_paths
from monitor.sources.tables import limits
from tests.sources.ct_files import acquisition, events, item, number, write_report

TABLE = events(12)
SCRAPS = [b'"', b",", b";", b"\n", b"\r", b"\0", b"\xff\xff\xff\xff", b"9999999999", b"-", b"e999", b"\xc3", b"/", b":"]


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 3, 20])):
        at = chance.randrange(len(data) + 1)
        scrap = chance.choice([*SCRAPS, chance.randbytes(1), chance.randbytes(4), b""])
        data[at : at + chance.choice([0, len(scrap), len(scrap), len(scrap), 30])] = scrap
    return bytes(data[: chance.randrange(len(data) + 1)] if chance.random() < 0.15 else data)


@cache
def workbook_parts():
    """Less the part that holds the time of writing, which would move the seeded damage."""
    clean = io.BytesIO()
    TABLE.to_excel(clean, index=False, engine="xlsxwriter")
    with zipfile.ZipFile(clean) as source:
        return {name: source.read(name) for name in source.namelist() if name != "docProps/core.xml"}


def workbook(change_sheet=bytes):
    changed = io.BytesIO()
    with zipfile.ZipFile(changed, "w") as target:
        for name, part in workbook_parts().items():
            target.writestr(
                zipfile.ZipInfo(name), change_sheet(part) if "sheet1" in name else part, zipfile.ZIP_DEFLATED
            )
    return changed.getvalue()


@cache
def report(folder, syntax, undefined_lengths):
    path = write_report(folder / "a.dcm", acquisition("2.25.1"), syntax=syntax, undefined_lengths=undefined_lengths)
    return path.read_bytes()


def damaged_file(kind, folder, chance):
    if kind == "dicom":
        syntax = chance.choice(
            [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]
        )
        data = mutated(report(folder, syntax, chance.random() < 0.5), chance)
    elif kind == "xlsx":
        data = mutated(workbook(), chance) if chance.random() < 0.4 else workbook(lambda xml: mutated(xml, chance))
    else:
        text = TABLE.to_csv(index=False, date_format=chance.choice([None, "%d %b %Y %H:%M", "%Y%m%d"])).encode()
        data = mutated(gzip.compress(text, mtime=0) if kind == "csv.gz" else text, chance)
    (folder / f"a.{kind}").write_bytes(data)
    return folder / f"a.{kind}"


def assert_records_or_reason(path):
    with suppress(Unsettled):
        found = read_paths([path])
        assert len(found.events) or found.notes or found.plan_paths or found.skipped[0].reason
        assert ((found.events["status"] == "") == (found.events["reason"] == "")).all()
        assert found.events.loc[found.events["status"] == "", "acquired_at"].notna().all()
        assert found.events["key"].is_unique


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "xlsx", "dicom"])
def test_seeded_damage_gives_records_or_a_reason(tmp_path, kind):
    for seed in range(30):
        assert_records_or_reason(damaged_file(kind, tmp_path, random.Random(seed)))


def reason_for(path, data):
    path.write_bytes(data)
    return read_paths([path]).skipped[0].reason


def test_one_far_cell_in_a_workbook_is_refused_before_it_fills_the_memory(tmp_path):
    far = b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>'
    assert "30,000,000 cells" in reason_for(
        tmp_path / "a.xlsx", workbook(lambda xml: xml.replace(b"</sheetData>", far))
    )


@pytest.mark.parametrize(
    ("limit", "size", "what"),
    [("MAX_ROWS", 12, "rows"), ("MAX_COLUMNS", 10, "columns"), ("MAX_TEXT_BYTES", None, "bytes")],
)
def test_a_table_is_read_up_to_each_limit_and_refused_beyond(tmp_path, monkeypatch, limit, size, what):
    text = TABLE.to_csv(index=False).encode()
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text))
    monkeypatch.setattr(limits, limit, size or len(text))
    assert len(read_paths([tmp_path]).events) == 12
    monkeypatch.setattr(limits, limit, (size or len(text)) - 1)
    assert f"{what}. Export it in parts" in read_paths([tmp_path]).skipped[0].reason


@pytest.mark.parametrize("undefined_lengths", [False, True])
def test_dicom_nesting_is_read_up_to_its_limit_and_refused_beyond(tmp_path, undefined_lengths):
    nested = item("125203", TextValue="Chest")
    for _ in range(dose_reports.MAX_NESTING - 3):
        nested = item("1", nested)
    write_report(tmp_path / "a", item("113819", nested), undefined_lengths=undefined_lengths)
    assert read_paths([tmp_path]).events["protocol"].tolist() == ["Chest"]
    data = write_report(
        tmp_path / "a", item("113819", item("1", nested)), undefined_lengths=undefined_lengths
    ).read_bytes()
    assert "nests more than 32" in reason_for(tmp_path / "a", data)
    level = struct.pack("<HH2sHIHHI", 0x40, 0xA730, b"SQ", 0, 0xFFFFFFFF, 0xFFFE, 0xE000, 0xFFFFFFFF)
    assert "nests more than 32" in reason_for(tmp_path / "a", data[: data.index(level[:6])] + level * 100_000)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_a_huge_dicom_report_is_refused(tmp_path, syntax):
    write_report(
        tmp_path / "a", acquisition("2.25.1"), syntax=syntax, EncapsulatedDocument=bytes(dose_reports.MAX_BYTES)
    )
    assert "larger than 20 MB" in read_paths([tmp_path]).skipped[0].reason


@pytest.mark.parametrize("undefined_lengths", [False, True])
def test_a_report_cut_anywhere_gives_no_events(tmp_path, undefined_lengths):
    two_events = [item("113819", number("113830", dose, "mGy")) for dose in ("8.5", "12.5")]
    path = write_report(tmp_path / "a", *two_events, undefined_lengths=undefined_lengths)
    assert len(read_paths([path]).events) == 2
    data = path.read_bytes()
    for length in range(0, len(data), 2):
        (tmp_path / f"cut{length}").write_bytes(data[:length])
    path.unlink()
    found = read_paths([tmp_path])
    assert found.events.empty
    after_preamble = [file for file in found.skipped if file.path.stat().st_size >= 132]
    assert all("incomplete" in file.reason for file in after_preamble)


def test_pydicom_leaks_no_value_through_its_warnings_or_its_log(tmp_path, recwarn):
    path = write_report(tmp_path / "a", acquisition("2.25.1", protocol="Schädel"))
    path.write_bytes(path.read_bytes().replace(b"ISO_IR 100", b"LOVELACE^A"))
    assert read_paths([path]).events["protocol"].tolist() == ["Schädel"]
    assert not recwarn.list
    assert not logging.getLogger("pydicom").propagate
