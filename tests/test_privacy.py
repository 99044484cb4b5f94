"""An identifier is planted in every field that can hold one. None may leave the store."""

import re
from datetime import UTC, datetime, timedelta

import pandas as pd
import pydicom

from monitor.demo.courses import CourseDesign, write_course
from monitor.demo.plan_files import write_plan
from monitor.demo.plan_simulator import simulate_plan
from tests.sites import CT_SOURCE, PLAN_SOURCE, TODAY, Hospital, clean_events, dosewarden, overdose, parse_mail

NAME, NUMBER = "Zebedee", "90817263"
FOLDERS = """
[[sources]]
name = "exports"
records = "ct"
path = "tables"

[[sources]]
name = "watched"
records = "plans"
path = "watched"

[[sources]]
name = "registrations"
records = "anatomy"
path = "fields"

[[sources]]
name = "unreachable"
records = "ct"
url = "sqlite:///hospital.db"
query = "SELECT json_extract('1', patient_name) AS ctdivol_mgy, acquired_at FROM ct_events"
"""


def time_of_scan(now):
    """Reports may give the time of their run, so this is far from it on the clock."""
    return (now - timedelta(hours=36)).replace(minute=47, second=59)


def plant_in_events(hospital, now):
    events = clean_events().assign(acquired_at=lambda rows: rows["acquired_at"] + (now - TODAY) - timedelta(days=30))
    high = overdose("high", time_of_scan(now))
    events = pd.concat([events, high], ignore_index=True)
    for name in ("event_id", "exam_id", "accession", "patient_id"):
        events[name] = NUMBER + events[name]
    events = events.assign(patient_name=f"{NAME}^Anne", comment=NAME)
    typed = [name for name in high if name not in ("scanner", "protocol", "event_id")]
    slips = [events.iloc[[-1]].astype(object).assign(event_id=f"slip {name}", **{name: NAME}) for name in typed]
    table = pd.concat([events, *slips]).astype(str)
    hospital.add(table)
    (hospital.folder / "tables").mkdir()
    table.tail(200).assign(event_id=lambda rows: "csv" + rows["event_id"]).to_csv(
        hospital.folder / f"tables/{NAME}.csv"
    )
    (hospital.folder / f"tables/{NUMBER}.csv").write_text(f"{NAME},{NUMBER}\n1,2\n")
    (hospital.folder / f"tables/{NUMBER}.dcm").write_bytes(bytes(128) + b"DICM" + NAME.encode())


def plant_in_dicom(folder):
    def plant(dataset, element):
        if element.keyword == "ROIName":
            element.value = (
                f"{element.value} {NAME}" if "PTV" in element.value or "Fem" in element.value else element.value
            )
        elif element.VR == "PN" or element.keyword.endswith(("Label", "Description", "BeamName", "PlanName")):
            element.value = NAME

    for file in folder.glob("*.dcm"):
        dataset = pydicom.dcmread(file)
        dataset.update({"PatientName": NAME, "AccessionNumber": NUMBER, "StudyDescription": NAME})
        dataset.walk(plant)
        dataset.save_as(file)


def plant_in_plans(hospital, now):
    rows = []
    for seed, root in enumerate(("plans", "plans", "plans", "watched", "watched")):
        folder = hospital.folder / root / f"{NAME}{seed}"
        write_plan(simulate_plan("prostate", seed, "underdosed_target"), folder, patient_id=NUMBER, approved_at=now)
        plant_in_dicom(folder)
        if seed in (2, 4):
            (folder / "RS.dcm").write_bytes((folder / "RS.dcm").read_bytes()[:3000])
        if root == "plans":
            rows.append(
                {"plan_id": f"{NAME}{seed}", "finished_at": str(now), "path": str(folder), "patient_id": NUMBER}
            )
    rows[0] |= {"site": f"Mrs {NAME}", "technique": NAME}
    slips = [
        rows[1] | {"plan_id": name, name: NAME} for name in ("finished_at", "path", "prescription_gy", "fractions")
    ]
    hospital.add(pd.DataFrame(rows + slips), "plans")
    course = hospital.folder / "fields" / NAME
    design = CourseDesign(fractions=12, change="global step", change_mm=12, onset=8)
    write_course(course, design, start=now.date() - timedelta(days=20), patient_id=NUMBER, seed=1)
    plant_in_dicom(course)


def test_no_identifier_reaches_mail_reports_logs_metrics_or_errors(tmp_path, caplog, capfd):
    hospital, now = Hospital(tmp_path, sources=CT_SOURCE + PLAN_SOURCE + FOLDERS), datetime.now(UTC)
    plant_in_events(hospital, now)
    plant_in_plans(hospital, now)

    run = dosewarden("run", cwd=tmp_path)
    assert run.returncode in (0, 1), run.stderr
    said = {"run": run.stdout + run.stderr}
    hospital.now = datetime.now(UTC)
    for command in ("status", "status --prometheus", "findings --csv", "report committee", "verify"):
        result = hospital.command(*command.split(), catch_exceptions=False)
        assert result.exit_code in (0, 1), result.output
        said[command] = result.output
    said["log"] = caplog.text + "".join(capfd.readouterr())
    findings = said.pop("findings --csv")
    assert {"outlier", "limit", "anatomy"} <= set(re.findall(r"\w+", findings))
    assert 'PROBLEM source "unreachable"' in said["status"] and "unexpected" not in said["status"]
    said["findings"] = re.sub(r"\d\d:\d\d:\d\d", "", findings)  # its onset column is exact, by design
    for file in tmp_path.glob("archive/*/*"):
        parts = parse_mail(file.read_bytes()).walk() if file.suffix == ".eml" else ()
        texts = [part.get_content() for part in parts if part.get_content_maintype() == "text"]
        said[file.name] = re.sub(r"base64,[^\"]+", "", "".join(texts) or file.read_text("utf-8"))

    leak = re.compile(
        rf"({NAME}|{NUMBER}|{time_of_scan(now):%H:%M}|\b[12]\.\d+\.\d+\.\d+\.\d+).{{0,80}}", re.IGNORECASE
    )
    assert {where: found[0] for where, text in said.items() if (found := leak.search(text))} == {}
    assert NUMBER in hospital.command("show", "F-0001").stdout
