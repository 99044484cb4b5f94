import random
import shutil

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel
from pydicom import uid

from monitor.config.site import ComputeSettings
from monitor.config.sources import Conventions
from monitor.sources import folder, workers
from monitor.sources.columns.convert import Reading
from monitor.sources.columns.schemas import CT
from monitor.sources.paths import find
from monitor.sources.reading import read_paths
from tests.sources.ct_files import Feed, acquisition, item, number, write_report

SYNTAXES = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
]


@pytest.mark.parametrize("undefined_lengths", [False, True])
@pytest.mark.parametrize("syntax", SYNTAXES)
def test_an_event_is_read_by_its_codes_in_every_encoding(tmp_path, syntax, undefined_lengths):
    event = acquisition("2.25.11", protocol="Schädel", extra=[item("113930", number("113980", 285, "mm"))])
    write_report(tmp_path / "IM0001", event, syntax=syntax, undefined_lengths=undefined_lengths)
    row = read_paths([tmp_path]).events.iloc[0].dropna()
    assert row[row != ""].to_dict() == {
        **{"key": "2.25.11", "event_id": "2.25.11", "exam_id": "2.25.7", "patient_id": "P-123"},
        **{"acquired_at": pd.Timestamp("2025-07-04 10:15:00.25", tz="UTC"), "scanner": "CT1"},
        **{"protocol": "Schädel", "region": "Chest", "acquisition_type": "spiral", "phantom_cm": 32},
        **{"age_years": 53, "weight_kg": 81, "height_cm": 180, "diameter_cm": 28.5},
        **{"kvp": 100, "tube_current_ma": 210, "pitch": 0.9, "scan_length_mm": 470},
        **{"ctdivol_mgy": 8.5, "dlp_mgycm": 400},
    }


def test_a_report_without_its_preamble_is_read(tmp_path):
    data = write_report(tmp_path / "a", acquisition("2.25.11"), syntax=uid.ImplicitVRLittleEndian).read_bytes()
    (tmp_path / "a").write_bytes(data[data.index(b"\x08\x00\x05\x00") :])
    assert read_paths([tmp_path]).events["ctdivol_mgy"].tolist() == [8.5]


def test_reports_that_repeat_each_other_give_each_event_once_and_equal_events_stay(tmp_path):
    write_report(tmp_path / "1.dcm", acquisition("2.25.11"))
    write_report(tmp_path / "2.dcm", acquisition("2.25.11"), acquisition("2.25.12"))
    write_report(tmp_path / "3.dcm", acquisition("2.25.13"), acquisition("2.25.13"), acquisition(""))
    assert len(read_paths([tmp_path]).events) == len(Feed(path=tmp_path).run()) == 5


def test_a_dose_is_converted_from_its_unit_or_rejected(tmp_path):
    units = [acquisition("2.25.1", "0.0085", unit="Gy"), acquisition("2.25.2", unit="R"), acquisition("2.25.3", "7.77")]
    path = write_report(tmp_path / "a", *units, acquisition("2.25.4", None))
    path.write_bytes(path.read_bytes().replace(b"7.77", b"7/77"))
    events = read_paths([path]).events
    assert events["ctdivol_mgy"][0] == pytest.approx(8.5)
    assert events["status"].tolist() == ["", "rejected", "rejected", ""]


@pytest.mark.parametrize(
    ("stated", "born", "years"),
    [("053Y", "19720101", 53.5), ("053Y", "19990101", 53), ("", "19000101", np.nan), ("006M", "20250101", 0.5)],
)
def test_a_placeholder_birth_date_gives_no_age(tmp_path, stated, born, years):
    write_report(tmp_path / "a", acquisition("2.25.1"), PatientAge=stated, PatientBirthDate=born)
    np.testing.assert_equal(read_paths([tmp_path]).events["age_years"][0], years)


def test_a_report_that_misses_its_own_totals_is_noted(tmp_path):
    write_report(tmp_path / "a", item("113811", number("113812", 2, "{events}")), acquisition("2.25.1"))
    assert "do not add up" in read_paths([tmp_path]).notes[0]


def test_other_files_are_skipped_with_their_reasons(tmp_path):
    write_report(tmp_path / "a", item("113706"))
    write_report(tmp_path / "b", SOPClassUID=uid.CTImageStorage)
    write_report(tmp_path / "c", SOPClassUID=uid.RTPlanStorage)
    (tmp_path / "d.pdf").write_bytes(b"%PDF-1.7")
    found = read_paths([tmp_path])
    assert found.events.empty
    assert found.plan_paths == [tmp_path]
    assert {file.path.name: file.reason for file in found.skipped} == {
        "a": "a DICOM report, but no CT dose report.",
        "b": "a DICOM image or other object, not a CT dose report.",
        "d.pdf": "neither a table (CSV or xlsx) nor a DICOM file.",
    }


def test_a_back_fill_on_workers_gives_the_same_as_one_process(tmp_path, monkeypatch):
    for n in range(workers.WORTH_WORKERS - 1):
        write_report(tmp_path / str(n), item("113819", item("113769", UID=f"2.25.{n}")))
    (tmp_path / "cut").write_bytes((tmp_path / "0").read_bytes()[:-9])
    pools = []
    monkeypatch.setattr(workers, "Parallel", lambda count, **options: pools.append(count) or Parallel(count, **options))
    reading = Reading(CT, Conventions(), None, compute=ComputeSettings(workers=2))
    alone = find([tmp_path], reading)
    monkeypatch.setattr(folder, "_FILES_IN_A_JOB", 1)
    shared = find([tmp_path], reading)
    assert pools == [1, 2]
    pd.testing.assert_frame_equal(shared.events, alone.events)
    assert [file.reason for file in shared.skipped] == ["the DICOM file is damaged or incomplete."]


def assert_as_expected(events, shared_data):
    expected = pd.read_csv(shared_data / "ct_rdsr" / "expected.csv").drop_duplicates("event_uid").set_index("event_uid")
    expected = expected.assign(
        phantom_cm=expected["phantom"].str[-2:].astype(float),
        height_cm=expected["height_m"] * 100,
        acquisition_type=expected["acquisition_type"].replace("constant_angle", "localiser"),
    ).rename(columns={"target_region": "region", "study_uid": "exam_id"})
    events = events.loc[expected.index]
    for name in expected.columns.intersection(events.columns):
        if events[name].dtype == float:
            wanted = expected[name].mask((expected[name] == 0) & (name not in ("ctdivol_mgy", "dlp_mgycm")))
            np.testing.assert_allclose(events[name], wanted, atol=0.051 if name == "age_years" else 1e-6, err_msg=name)
        else:
            assert events[name].tolist() == expected[name].fillna("").tolist(), name
    return len(expected)


@pytest.mark.parametrize("seed", range(3))
def test_every_real_event_is_read_right_and_once_in_any_order(shared_data, tmp_path, seed):
    paths = sorted((shared_data / "ct_rdsr").glob("*.dcm"))
    random.Random(seed).shuffle(paths)
    feed, delivered = Feed(path=tmp_path), []
    for position, path in enumerate(paths):
        shutil.copy(path, tmp_path / str(position))
        delivered.append(feed.run())
    found = read_paths([tmp_path])
    assert assert_as_expected(found.events.set_index("key"), shared_data) == len(found.events)
    assert len(found.skipped) == 3
    assert not any("add up" in note for note in found.notes)
    assert len(pd.concat(delivered).reset_index().drop_duplicates()) == len(found.events)
