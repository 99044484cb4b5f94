"""A new kind of record, or a new check, is one module. Everything else follows from it."""

import csv
from datetime import timedelta
from pathlib import Path

import pytest

import monitor.ct.checks
from monitor.config.kinds import KINDS, KindEntry
from monitor.config.site import load_config
from monitor.ct.checks.scoring import checks
from monitor.errors import UserError
from monitor.kinds import kind_named
from tests.archive.site import command
from tests.sites import CT_SOURCE, Hospital, overdose, text_of

TOYS = Path(__file__).parents[1] / "toys"
MAMMOGRAPHY = '[[sources]]\nname = "screening"\nrecords = "mammography"\npath = "exposures.csv"\n'
EXPOSURES = """image_id,patient_id,taken_at,dose_mgy
IMG-1,MRN-1,2026-02-27 09:10,1.4
IMG-2,MRN-2,2026-02-27 09:40,6.25
"""


def exported(hospital, folder, table):
    assert command(hospital, "export", "--out", folder, "--identifiers").exit_code == 0
    with (folder / f"{table}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def assert_erased(hospital, patient_id, figure):
    assert "Erased 1 " in command(hospital, "erase", "--patient", patient_id, "--yes").output
    shown = command(hospital, "show", "F-0001").output
    assert "erased" in shown and patient_id not in shown and figure not in shown
    assert command(hospital, "verify").exit_code == 0


def test_a_fourth_kind_reaches_the_email_show_export_and_erase(tmp_path, monkeypatch):
    entry = KindEntry("tests.toys.mammography", "Mammography", "mammogram", audience="ct", quiet_days=7)
    monkeypatch.setitem(KINDS, "mammography", entry)
    hospital = Hospital(tmp_path / "site", sources=MAMMOGRAPHY)
    (hospital.folder / "exposures.csv").write_text(EXPOSURES)
    assert "Records read: 2, dated 2026-02-27" in command(hospital, "check").output

    [message] = hospital.run()
    assert "CT dose review" in message["Subject"] and "1 finding to review" in message["Subject"]
    assert "2 mammograms: 0 modelled, 2 rules only" in text_of(message)
    assert "The glandular dose was 6.25 mGy" in text_of(message) and "MRN-2" not in message.as_string()
    shown = command(hospital, "show", "F-0001")
    assert shown.exit_code == 0 and all(text in shown.output for text in ("MRN-2", "IMG-2", "Reproduced from"))
    rows = exported(hospital, tmp_path / "before", "mammography_scores")
    assert [(row["image_id"], row["flags"]) for row in rows] == [("IMG-1", ""), ("IMG-2", "limit")]
    report = command(hospital, "report", "committee", "--month", "2026-02").output.strip()
    assert "mammograms checked" in Path(report).read_text("utf-8")

    assert_erased(hospital, "MRN-2", "6.25")
    hospital.wait(days=8)  # the weekly reconcile reads every row again
    hospital.run()
    assert [row["image_id"] for row in exported(hospital, tmp_path / "after", "mammography_scores")] == ["IMG-1"]


@pytest.fixture
def add_toy_check(monkeypatch):
    def add():
        monkeypatch.setattr(monitor.ct.checks, "__path__", [*monitor.ct.checks.__path__, str(TOYS / "ct_checks")])
        checks.cache_clear()

    yield add
    checks.cache_clear()


def test_a_new_check_reaches_the_email_show_export_and_erase(hospital, tmp_path, add_toy_check):
    def steep(event_id):
        event = overdose(event_id, hospital.now - timedelta(hours=2), 1)
        return event.assign(pitch=3.25, tube_current_ma=event["tube_current_ma"] * 3.25 / event["pitch"])

    hospital.add(steep("EARLIER"))
    hospital.run()
    add_toy_check()
    hospital.wait(days=1)
    hospital.add(steep("STEEP"))
    [message] = hospital.run()
    assert "itch was 3.25, above the limit of 3" in text_of(message)
    assert "Check the images for gaps." in text_of(message)
    shown = command(hospital, "show", "F-0001")
    assert shown.exit_code == 0 and all(text in shown.output for text in ("MRN-STEEP", "high_pitch", "Reproduced from"))
    rows = {row["event_id"]: row for row in exported(hospital, tmp_path / "out", "ct_scores")}
    assert (rows["EARLIER"]["flags"], rows["STEEP"]["flags"]) == ("", "high_pitch")
    assert "Reproduced from" in command(hospital, "show", rows["EARLIER"]["case"]).output  # its run had no such check
    assert_erased(hospital, "MRN-STEEP", "3.25")


def test_an_unknown_kind_is_refused_and_never_taken_for_another(tmp_path):
    hospital = Hospital(tmp_path, sources=CT_SOURCE.replace('"ct"', '"mammography"'))
    with pytest.raises(UserError, match=r"sources\[1\].records should be 'ct', 'plans' or 'anatomy'"):
        load_config(hospital.config)
    with pytest.raises(UserError, match="no such kind"):
        kind_named("mammography")


@pytest.mark.parametrize("name", KINDS)
def test_each_line_of_the_table_leads_to_its_kind(name):
    assert kind_named(name).name == name
