"""What happens to a course from one daily run to the next."""

import shutil
from dataclasses import replace
from datetime import date

import pandas as pd
import pytest
from sqlalchemy import select

from monitor.demo.courses import CourseDesign, write_course
from monitor.store import schema
from tests.sites import Hospital, text_of

DESIGN = CourseDesign(
    fractions=18, shape=(10, 12, 12), spacing_mm=(11.0, 11.0, 11.0), daily_mm=1, onset=11, change="global step"
)
START = date(2026, 2, 2)
SOURCE = '[[sources]]\nname = "registrations"\nrecords = "anatomy"\n'
ONE_WORKER = "[compute]\nworkers = 1"


@pytest.fixture
def clinic(tmp_path, store_url):
    (tmp_path / "export").mkdir()
    return Hospital(tmp_path, store_url=store_url, sources=SOURCE + 'path = "export"', settings=ONE_WORKER)


def test_a_course_gives_one_finding_with_a_picture_and_outlives_its_files(clinic):
    fields = write_course(clinic.folder / "all", DESIGN, start=START, patient_id="MRN-SECRET", seed=0)
    export = clinic.folder / "export" / "SMITH"

    def arrive(paths):
        shutil.rmtree(export, ignore_errors=True)
        export.mkdir()
        for path in [*paths, clinic.folder / "all" / "structures.dcm"]:
            shutil.copy(path, export)
        clinic.wait(days=1)
        return clinic.run()[0]

    assert "10 fractions: 5 modelled, 5 rules only" in text_of(arrive(fields[:10]))
    assert not clinic.findings()
    message = arrive(fields[10:16])
    assert "1 finding to review" in message["Subject"] and "since about fraction 11" in text_of(message)
    assert "image/png" in [part.get_content_type() for part in message.walk()]
    assert not any(secret in text_of(message) + text_of(message, "html") for secret in ("MRN-SECRET", "SMITH"))
    assert "No new findings in 2 fractions" in arrive(fields[16:])["Subject"]
    [finding] = clinic.findings()
    assert (finding.kind, finding.state, finding.case_count) == ("anatomy", "open", 8)
    assert not clinic.problems()


def test_an_old_course_is_history(tmp_path):
    clinic = Hospital(tmp_path, sources=SOURCE + 'path = "export"', settings=ONE_WORKER)
    write_course(tmp_path / "export", DESIGN, start=date(2025, 6, 2), patient_id="P1", seed=0)
    assert "18 fractions: 13 modelled" in text_of(clinic.run()[0])
    assert not clinic.findings()


def test_corrected_registrations_end_the_finding(tmp_path):
    clinic = Hospital(tmp_path, sources=SOURCE + 'path = "export"', settings=ONE_WORKER)
    for change, state in [("global step", "open"), ("none", "ended")]:
        write_course(tmp_path / "export", replace(DESIGN, change=change), start=START, patient_id="P1", seed=0)
        clinic.run()
        assert [finding.state for finding in clinic.findings()] == [state]


def test_a_database_lists_courses_and_a_late_file_is_retried(tmp_path):
    clinic = Hospital(tmp_path, sources=SOURCE + 'url = "{url}"\nquery = "SELECT * FROM fields"', settings=ONE_WORKER)
    for name, change in [("A", "none"), ("B", "global step")]:
        fields = write_course(
            tmp_path / name, replace(DESIGN, change=change), start=START, patient_id=f"MRN-{name}", seed=2
        )
        days = pd.bdate_range(START, periods=len(fields))
        rows = {"course_id": name, "fraction": range(1, 19), "acquired_at": days, "path": map(str, fields)}
        clinic.add(pd.DataFrame(rows), "fields")
    late = fields[0].rename(tmp_path / "late")
    assert "36 fractions: 25 modelled, 10 rules only, 0 excluded, 1 rejected" in text_of(clinic.run()[0])
    late.rename(fields[0])
    assert "1 fraction: 0 modelled, 1 rules only" in text_of(clinic.run()[0])
    assert len(clinic.findings()) == 1
    with clinic.site() as site, site.store.read() as db:
        assert set(db.scalars(select(schema.cases.c.patient_id))) == {"MRN-A", "MRN-B"}
