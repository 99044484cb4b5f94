import io
import re
import struct
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa

from monitor.archive.erase import Request, erase
from monitor.archive.inspection import write_pack
from monitor.demo.courses import CourseDesign, write_course
from monitor.findings.periods import Period
from monitor.findings.redact import Mentions
from monitor.plans.control import PlanCharts
from monitor.plans.model.stream_model import PlanModel
from monitor.store import models, queue
from monitor.store.database import Busy
from tests.archive.site import PATIENT, command, faults, finding_of, query, tamper
from tests.servers import execute
from tests.sites import Hospital, overdose


def store_bytes(site):
    """Every file of the store as it lies on disk, and every packed body unzipped."""
    with site.store.read() as db:
        if site.store.file:
            paths = site.store.file.parent.glob(f"{site.store.file.name}*")
        else:
            db.exec_driver_sql("CHECKPOINT")
            folder = "current_setting('data_directory') || '/base/' || oid"
            paths = Path(
                db.scalar(sa.text(f"SELECT {folder} FROM pg_database WHERE datname = current_database()"))
            ).iterdir()
        bodies = [
            b
            for table in ("finding_versions", "models", "extracts", "remarks")
            for b in db.scalars(sa.text(f"SELECT body FROM {table}"))
            if b
        ]
        return b"".join(
            [*(path.read_bytes() for path in paths), *(np.load(io.BytesIO(b))["json"].tobytes() for b in bodies)]
        )


def cases_of(hospital, patient_id):
    return [case for (case,) in query(hospital, f"SELECT id FROM cases WHERE patient_id = '{patient_id}'")]


def test_nothing_of_an_erased_patient_is_left_in_the_stores_bytes(archived):
    scores = archived.scores()
    own = scores[scores["patient_id"] == PATIENT["patient_id"]]
    incident, drift = finding_of(archived, disposition="incident"), finding_of(archived, kind="drift", records="ct")
    with archived.site() as site:  # kept open, as the daemon would, so that SQLite's log is not removed on closing
        with site.store.write() as db:
            db.execute(sa.text("UPDATE cases SET patient_name = patient_name"))
            db.execute(sa.text("ANALYZE"))
        double = ">d" if site.store.file else "<d"
        texts = [
            *PATIENT.values(),
            *own["event_id"],
            "Quillfeather",
            "rx 77310",
            "Hip replaced",
            incident.summary[:90],
            "10:41:27",
        ]
        traces = [
            *(text.encode() for text in texts),
            *(struct.pack(double, z) for z in own["z"]),
            struct.pack(double, own["ctdivol_mgy"].max()),
        ]
        before = store_bytes(site)
        assert [trace for trace in traces if trace not in before] == []

        extent = erase(site, Request(patient_id=" rx-0077310 "), by="Dee")
        after = store_bytes(site)
        assert [trace for trace in traces if trace in after] == []
        with site.store.read() as db:
            assert queue.load(db, incident.id) is None
            assert set(queue.load(db, drift.id).cases).isdisjoint(own["case"])
    assert (extent.records, extent.findings) == ({"ct": 2}, 1)
    assert len(archived.scores()) == len(scores) - 2
    assert finding_of(archived, id=incident.id).disposition == "incident"
    assert finding_of(archived, id=drift.id).summary == drift.summary
    assert b"was set at the <b>service</b> visit" in after
    assert faults(archived) == []


def test_an_erased_scan_leaves_other_patients_charts(archived):
    def other_scans():
        with archived.site() as site, site.store.read() as db:
            chart = queue.load(db, finding_of(archived, disposition="incident").id).charts[0]
        return next(list(zip(s.x, s.y, strict=True)) for s in chart.series if s.role == "context")

    point, scores = other_scans()[3], archived.scores()
    patient = scores.loc[(scores["weight_kg"] == point[0]) & (scores["ctdivol_mgy"] == point[1]), "patient_id"].iloc[0]
    assert command(archived, "erase", "--patient", patient, "--yes").exit_code == 0
    assert point not in other_scans() and len(other_scans()) > 20
    assert faults(archived) == []


def test_erased_records_are_not_read_again_and_later_ones_are_scored(archived):
    newest = archived.scores().nlargest(1, "version").iloc[0]
    for patient in (PATIENT["patient_id"], newest["patient_id"], "MRN-POOR-4471"):
        assert command(archived, "erase", "--patient", patient, "--yes").exit_code == 0
    kept = len(archived.scores())
    archived.wait(days=8)  # the weekly reconcile reads every row again
    archived.sql(f"UPDATE ct_events SET patient_id = NULL, weight_kg = 99 WHERE event_id = '{newest['event_id']}'")
    archived.add(overdose("RETURNS", archived.now).assign(patient_id=PATIENT["patient_id"].lower()))
    archived.add(overdose("OTHER", archived.now))
    archived.add_plan("NEXT", seed=41)
    archived.run()
    scores = archived.scores()
    assert len(scores) == kept + 1
    assert scores.iloc[-1][["event_id", "status"]].tolist() == ["OTHER", "modelled"]
    assert scores.iloc[-1]["version"] > newest["version"]
    assert query(archived, "SELECT status FROM documents WHERE latest ORDER BY id DESC") == [("modelled",)] * 22
    assert archived.problems() == faults(archived) == []


def test_an_erased_plan_leaves_every_stored_model_and_chart(archived):
    def remembered():
        with archived.site() as site, site.store.read() as db:
            found = set()
            for model_id, role in db.execute(sa.text("SELECT id, role FROM models WHERE records = 'plans'")).all():
                if role == "model":
                    found.update(models.load(db, model_id, PlanModel).held_out.cases)
                else:
                    found.update(
                        p.case for chart in models.load(db, model_id, PlanCharts).streams.values() for p in chart.points
                    )
            return found, store_bytes(site)

    (case,), (before, bytes_before) = cases_of(archived, "MRN-POOR-4471"), remembered()
    result = command(archived, "erase", "--patient", "MRN-POOR-4471", "--yes")
    after, bytes_after = remembered()
    assert "Erased 1 plan, and the figures of 1 finding (1 not yet reviewed)." in result.output
    assert before - after == {case}
    assert b"POOR-4471" in bytes_before and b"POOR-4471" not in bytes_after
    assert not re.search(rf'"case":{case}\b|C-{case:06d}'.encode(), bytes_after)
    assert finding_of(archived, records="plans", kind="outlier", state="ended").dose_ratio is None
    assert faults(archived) == []


@pytest.mark.parametrize("before", [date(2026, 3, 2), date(2026, 4, 2)], ids=["some", "all"])
def test_erasing_by_age_keeps_newer_records_and_a_working_site(archived, tmp_path, before):
    scores, cut = archived.scores(), datetime(before.year, before.month, before.day, tzinfo=UTC)
    archived.wait(days=8)
    with archived.site() as site:
        erase(site, Request(before=before), by="Dee")
        assert PATIENT["patient_id"].encode() not in store_bytes(site)
    archived.add(overdose("NEW", archived.now))
    archived.run()
    assert set(archived.scores()["event_id"]) == {*scores.loc[scores["acquired_at"] >= cut, "event_id"], "NEW"}
    assert query(archived, "SELECT count(*) FROM extracts") == [(0,)]
    assert archived.problems() == faults(archived) == []
    with archived.site() as site:
        assert f"records before {before}" in write_pack(
            site, Period.month_of(date(2026, 3, 1)), tmp_path / "pack"
        ).read_text("utf-8")


def test_a_course_is_exported_and_then_erased_whole(tmp_path, store_url):
    source = '[[sources]]\nname = "fields"\nrecords = "anatomy"\npath = "fields"\n[compute]\nworkers = 1\n'
    clinic = Hospital(tmp_path, store_url=store_url, sources=source)
    design = CourseDesign(fractions=14, change="shrinkage", change_mm=14)
    write_course(tmp_path / "fields" / "Quillfeather", design, start=date(2026, 2, 9), patient_id="RX-5150", seed=1)
    clinic.run()
    assert command(clinic, "report", "committee").exit_code == 0
    for name, options in (("plain", []), ("named", ["--identifiers"])):
        assert command(clinic, "export", "--out", tmp_path / name, *options).exit_code == 0
        table = (tmp_path / name / "anatomy_scores.csv").read_text("utf-8")
        assert table.count("\nC-") == 14 and ("RX-5150" in table) == ("Quillfeather" in table) == bool(options)

    result = command(clinic, "erase", "--patient", "RX-5150", "--yes")
    assert "Erased 14 fractions, and the figures of 1 finding" in result.output
    clinic.wait(days=8)
    clinic.run()
    with clinic.site() as site:
        assert not re.search(rb"Quillfeather|RX-5150", store_bytes(site))
    assert query(clinic, "SELECT count(*) FROM extracts") == [(0,)]
    assert faults(clinic) == []


def test_a_limit_finding_outlives_one_of_its_patients_in_a_database_that_its_login_owns(tmp_path, postgres_url):
    execute(
        postgres_url, "CREATE ROLE keeper LOGIN", f"ALTER DATABASE {postgres_url.rpartition('/')[2]} OWNER TO keeper"
    )
    hospital = Hospital(tmp_path, store_url=postgres_url.replace("postgres@", "keeper@"))
    for name, dose in (("FIRST", 61.5), ("SECOND", 77.7)):
        hospital.add(overdose(name, hospital.now - timedelta(days=1)).assign(ctdivol_mgy=dose))
    hospital.run()
    (before,) = hospital.findings()
    assert command(hospital, "erase", "--patient", "MRN-SECOND", "--yes").exit_code == 0
    (after,) = hospital.findings()
    assert "77.7" in before.summary and "77.7" not in after.summary and after.state == "open"
    assert command(hospital, "erase", "--patient", "MRN-FIRST", "--yes").exit_code == 0
    assert hospital.findings()[0].state == "ended"
    assert faults(hospital) == []


def test_an_erasure_does_not_hide_an_earlier_edit(archived):
    [(review,)] = query(archived, "SELECT id FROM reviews WHERE disposition = 'incident'")
    tamper(archived, f"UPDATE reviews SET disposition = 'justified' WHERE id = {review}")
    assert command(archived, "erase", "--patient", PATIENT["patient_id"], "--yes").exit_code == 0
    assert faults(archived) == [f"reviews row {review} was changed"]


def test_erase_waits_its_turn(archived):
    with archived.site() as site, archived.site() as daemon, daemon.store.exclusive(), pytest.raises(Busy):
        erase(site, Request(patient_id=PATIENT["patient_id"]), by="Dee")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "just one of"),
        (["--patient", "RX-0077310", "--older-than", "1"], "just one of"),
        (["--patient", " ", "--yes"], "is blank"),
        (["--patient", "RX-77310", "--yes"], "No record has that patient ID"),
        (["--patient", "RX-0077310"], "Nothing was erased"),
        (["--before", "01/02/2026", "--yes"], "year first"),
        (["--before", "2126-01-01", "--yes"], "still to come"),
        (["--case", "F-0001", "--yes"], "takes a case number"),
        (["--case", "C-999999", "--yes"], "no record C-999999"),
    ],
)
def test_a_doubtful_request_erases_nothing(original, arguments, message):
    error = str(command(original, "erase", *arguments).exception)
    assert message in error and "77310" not in error
    assert query(original, "SELECT count(*) FROM erasures") == [(0,)]


@pytest.mark.parametrize(
    ("text", "partly", "named"),
    [
        ("see rx-0077310, left side", False, True),
        ("acc99120455", False, True),
        ("number 77310", False, True),
        ("zebedee QUILLFEATHER again", False, True),
        ("Mr Quillfeather's hip", False, False),
        ("Mr Quillfeather's hip", True, True),
        ("120 kV, 77 kg", True, False),
    ],
)
def test_a_patient_is_recognised_as_reviewers_type(text, partly, named):
    assert Mentions.of([PATIENT]).found_in(text, partly=partly) == named
