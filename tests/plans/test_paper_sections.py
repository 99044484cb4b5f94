from dataclasses import replace
from datetime import UTC, datetime

from monitor.findings.figures import Document
from monitor.plans.records import PlanCase
from monitor.plans.validation.report import paper_sections, voxel_section
from monitor.reporting.templates import write_document
from tests.plans.cohorts import cohort, plan


def cases(records, organs, voxels=False):
    records = [
        replace(r, organs={o: r.organs[o] for o in organs}, voxels=r.voxels if voxels else None) for r in records
    ]
    return [PlanCase(number, datetime(2026, 1, 1, tzinfo=UTC), record) for number, record in enumerate(records)]


def test_the_workflow_names_outliers_thresholds_and_room(tmp_path):
    planted = [plan("prostate_nodes", 100), plan("prostate", 100, "conformal_arc")]
    streams = {
        "gland": cases([*planted, *cohort("prostate", 30)], ["Bladder"]),
        "nodes": cases(cohort("prostate_nodes", 30), ["Bladder"]),
        "lung": cases([plan("lung", 100, "poor_sparing"), *cohort("lung", 15)], ["Lungs"]),
        "new": cases(cohort("prostate_bed", 3), ["Bladder"]),
    }
    sections = {section.title: section for section in paper_sections(streams, {})}
    outliers = {row[0]: row for row in sections["gland: cleaning the DVH model"].tables[1].rows}
    assert (outliers["C-000000"][2], outliers["C-000000"][-1]) == ("geometric", "nodes")
    assert outliers["C-000001"][2] == "dosimetric"
    groups = sections["Leverage thresholds from labelled groups"].tables[0].rows
    assert [row[:2] for row in groups] == [("gland", "nodes"), ("nodes", "gland")] and groups[0][3] > 0.9
    assert sections["lung: room to spare the lungs"].tables[1].rows[0][0] == "C-000000"
    assert not any(title.startswith("new") for title in sections)
    write_document(Document("Papers", "", tuple(sections.values())), tmp_path / "report.html")
    assert "Youden" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_voxel_models_are_compared_on_held_out_plans():
    rows = voxel_section("gland", cases(cohort("prostate", 10), ["Femur_Head_L"], voxels=True)).tables[0].rows
    assert len(rows) == 5 and rows[0][0] == "SVDL"
    assert all(0 < mae_gy < rmse_gy < 4 for _, rmse_gy, mae_gy, _ in rows)
