import csv
import hashlib
import re
import zipfile
from datetime import datetime
from html import escape, unescape

import openpyxl
import pandas as pd
import pytest

from monitor.reporting import spreadsheets as workbook
from monitor.store import ct_scores
from tests.archive.site import ODD_PROTOCOLS, PATIENT, command, finding_of, query

PRIVATE = [*PATIENT.values(), "Quillfeather", "rx 77310", "1.2.826.0.1.777", "10:41", "POOR-4471"]


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def text_in(folder):
    return "".join(
        re.sub(r'"data:image[^"]*"', "", p.read_text("utf-8"))
        for p in folder.rglob("*")
        if p.suffix in (".csv", ".html")
    )


def test_csv_has_every_record_once_in_order_and_names_nobody(archived, tmp_path, monkeypatch):
    monkeypatch.setattr(ct_scores, "EVENTS_AT_ONCE", 300)
    assert command(archived, "export", "--out", tmp_path / "out").exit_code == 0
    events, scores = rows_of(tmp_path / "out/ct_scores.csv"), archived.scores()
    assert [(row["case"], float(row["ctdivol_mgy"])) for row in events] == [
        (f"C-{case:06d}", pytest.approx(dose)) for case, dose in zip(scores["case"], scores["ctdivol_mgy"], strict=True)
    ]
    assert {"'=1+1", ODD_PROTOCOLS[0]} <= {row["protocol"] for row in events}
    assert min(float(row["z"]) for row in events if row["z"]) < 0
    assert len({row["case"] for row in rows_of(tmp_path / "out/plan_scores.csv")}) == 22
    assert len(rows_of(tmp_path / "out/findings.csv")) == len(archived.findings())
    assert [word for word in [*PRIVATE, "Hip replaced"] if word in text_in(tmp_path / "out")] == []


def test_identifiers_and_exact_times_come_when_asked_and_only_for_the_period(archived, tmp_path):
    command(
        archived, "export", "--out", tmp_path / "out", "--identifiers", "--from", "2026-03-01", "--to", "2026-03-02"
    )
    events = rows_of(tmp_path / "out/ct_scores.csv")
    assert {row["acquired_at"][:10] for row in events} == {"2026-03-01", "2026-03-02"}
    assert "Hip replaced,\nin 2019." in [row["comment"] for row in rows_of(tmp_path / "out/reviews.csv")]
    assert (
        next(row for row in events if row["accession"] == PATIENT["accession"])["acquired_at"] == "2026-03-01 10:41:27"
    )
    assert [word for word in PRIVATE if word not in text_in(tmp_path / "out")] == []


def test_a_workbook_holds_text_numbers_and_dates_and_no_formula(archived, tmp_path):
    command(archived, "export", "--out", tmp_path / "out.xlsx", "--month", "2026-03", "--comments")
    book = openpyxl.load_workbook(tmp_path / "out.xlsx")
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    texts = {cell.value for cell in cells if cell.data_type == "s"}
    assert not [cell for cell in cells if cell.data_type == "f"]
    assert {"=1+1", ODD_PROTOCOLS[0], "=2+2 was set at the <b>service</b> visit.", "Hip replaced,\nin 2019."} <= texts
    assert [word for word in PRIVATE if word in "".join(texts)] == []
    first = dict(zip(*book["ct_scores"].iter_rows(max_row=2, values_only=True), strict=True))
    assert first["acquired_at"] == datetime(2026, 3, 1) and first["ctdivol_mgy"] > 0


def test_a_long_table_runs_on_over_sheets(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "ROWS_PER_SHEET", 3)
    parts = [
        pd.DataFrame(
            {"name": ["<r>&</r>", "{=1}", "a\nb", "http://x.example"], "z": [-1.5, float("nan"), float("inf"), 0]}
        )
    ] * 2
    workbook.write_workbook({"t": parts}, tmp_path / "t.xlsx")
    sheets = [list(sheet.iter_rows(values_only=True)) for sheet in openpyxl.load_workbook(tmp_path / "t.xlsx")]
    assert [len(rows) for rows in sheets] == [4, 4, 3]
    assert sheets[0] == [("name", "z"), ("<r>&</r> ", -1.5), ("{=1}", None), ("a\nb", None)]


def test_a_pack_stands_alone(archived, tmp_path):
    assert (
        command(archived, "export", "--out", tmp_path / "pack.zip", "--month", "2026-03", "--comments").exit_code == 0
    )
    with zipfile.ZipFile(tmp_path / "pack.zip") as bundle:
        bundle.extractall(pack := tmp_path / "pack")
    pages = {path.name: path.read_text("utf-8") for path in pack.glob("*.html")}
    for name, page in pages.items():
        for file, anchor in re.findall(r'(?:href|src)="(?!data:)([^"#]*)#?([^"]*)"', page):
            assert (pack / (file or name)).is_file() and (not anchor or f'id="{anchor}"' in pages[file or name])
    listed = dict(line.split("  ")[::-1] for line in (pack / "SHA256SUMS").read_text().splitlines())
    assert len(listed) == sum(path.is_file() for path in pack.rglob("*")) - 1
    assert all(hashlib.sha256((pack / name).read_bytes()).hexdigest() == digest for name, digest in listed.items())
    sent = dict(
        query(
            archived,
            "SELECT 'archive/' || file, sha256 FROM reports WHERE file LIKE '%-03-02-%' OR file LIKE '%committee%'",
        )
    )
    assert sent == {name: digest for name, digest in listed.items() if name.startswith("archive/")}

    incident = finding_of(archived, disposition="incident")
    story = unescape(
        pages["findings-1.html"].partition(f'id="F-{incident.id:04d}"')[2].partition('<div class="finding')[0]
    )
    for told in (
        incident.summary,
        "Ada Okafor",
        "Closed as incident",
        "Hip replaced",
        "Action for Ben",
        "ct/limits.toml",
    ):
        assert told in story
    assert "Effect of the action of 2 Mar 2026. Dose fell" in pages["findings-1.html"]
    assert "alert_ctdivol_mgy = 1000" in pages["rules.html"]
    assert "The archive is intact" in pages["index.html"] and "ran on 1 of 31 days" in pages["index.html"]
    assert escape(ODD_PROTOCOLS[0]) in pages["index.html"] and not any(
        "<script" in page or "<b>service" in page for page in pages.values()
    )
    assert [word for word in PRIVATE if word in text_in(pack)] == []


def test_a_pack_of_a_damaged_archive_says_so(archived, tmp_path):
    lost = next(archived.folder.glob("archive/2026/2026-02-05-ct-*.html"))
    lost.unlink()
    result = command(
        archived, "export", "--format", "pack", "--out", tmp_path / "pack", "--from", "2026-02-01", "--to", "2026-02-05"
    )
    assert "NOT intact" in str(result.exception)
    assert f"{lost.name} is missing" in (tmp_path / "pack/index.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "{}"], "not an empty folder"),
        (["--out", "{}/archive/out"], "inside archive/"),
        (["--out", "{}/out.csv"], "a folder for csv"),
        (["--out", "{}/out.zip"], "covers a period"),
        (["--out", "{}/out", "--from", "2026-03", "--to", "2026-02"], "after its end"),
    ],
)
def test_a_doubtful_request_writes_nothing(original, arguments, message):
    assert message in str(command(original, "export", *(part.format(original.folder) for part in arguments)).exception)
    assert not [*original.folder.rglob("out"), *original.folder.rglob("out.*")]
