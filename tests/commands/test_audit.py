"""`audit`, through the command."""

import pandas as pd
import pytest
from typer.testing import CliRunner

from monitor.cli.app import app
from monitor.demo.plan_files import write_plan
from monitor.demo.plan_simulator import simulate_plan
from tests.sites import TODAY, clean_events, dosewarden, overdose

FINDING_COLUMNS = "finding_id kind state scanner protocol onset detected_at dose_ratio records summary"
PLAN_COLUMNS = "plan_id patient_id structure metric value expected low high z studentized leverage status flags"


def audit(folder, *arguments):
    result = CliRunner().invoke(
        app, ["audit", *map(str, arguments), "--out", str(folder / "out")], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return [pd.read_csv(folder / "out" / f"{name}.csv") for name in ("findings", "ct_scores", "plan_scores")]


@pytest.fixture
def events():
    planted = [overdose("EARLY", "2025-12-01 10:00"), overdose("LATE", "2026-03-20 10:00")]
    return pd.concat([clean_events(), *planted, overdose("BAD", TODAY).assign(ctdivol_mgy=None, dlp_mgycm=None)])


def test_every_record_is_news_and_has_one_status(tmp_path, events):
    events.rename(columns={"scanner": "Raum"}).to_csv(tmp_path / "events.csv", index=False)
    findings, scores, plans = audit(tmp_path, tmp_path / "events.csv", "--map", "scanner=Raum")
    assert list(findings.columns[:10]) == FINDING_COLUMNS.split() and list(plans.columns[:13]) == PLAN_COLUMNS.split()
    urgent = findings[findings["urgent"]]
    assert urgent[["record_ids", "detected_at", "scanner"]].to_numpy().tolist() == [
        ["EARLY", "2025-12-01 10:00:00", "CT1"],
        ["LATE", "2026-03-20 10:00:00", "CT1"],
    ]
    assert scores["status"].value_counts().to_dict() == {"modelled": len(events) - 1, "rejected": 1}
    assert urgent["finding_id"].iloc[0] in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_both_kinds_of_baseline_give_the_same_scores(tmp_path, events):
    early = events["acquired_at"] < "2026-02-01"
    for name, table in (("all", events), ("early", events[early]), ("late", events[~early])):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    by_date = audit(tmp_path, tmp_path / "all.csv", "--baseline-until", "2026-02-01")
    by_file = audit(tmp_path, tmp_path / "late.csv", "--baseline", tmp_path / "early.csv")
    for findings, _, _ in (by_date, by_file):
        assert findings.loc[findings["urgent"], "record_ids"].tolist() == ["LATE"]
    late = by_file[1].set_index("event_id")["z"]
    pd.testing.assert_series_equal(by_date[1].set_index("event_id")["z"][late.index], late, atol=0.02)


def test_plans_are_audited_beside_a_broken_one(tmp_path):
    for seed, fault in enumerate([None, None, "underdosed_target"]):
        write_plan(
            simulate_plan("prostate", seed, fault), tmp_path / f"rt/{seed}", patient_id=f"MRN{seed}", approved_at=None
        )
    (tmp_path / "rt/0/RD.dcm").unlink()
    findings, _, plans = audit(tmp_path, tmp_path / "rt")
    assert plans.groupby("patient_id")["status"].first().to_dict() == {
        "MRN0": "rejected",
        "MRN1": "rules_only",
        "MRN2": "rules_only",
    }
    assert "limit" in set(findings["kind"])


def test_nothing_to_audit_is_an_error_with_the_reason(tmp_path):
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    result = dosewarden("audit", tmp_path / "notes.csv", "--out", tmp_path / "out")
    assert result.returncode == 2 and "notes.csv" in result.stderr and "Traceback" not in result.stderr


def test_a_real_table_without_sizes(tmp_path, shared_data):
    _, scores, _ = audit(tmp_path, shared_data / "ct_tables" / "covid_ctset.csv")
    assert len(scores) == 377 and (scores["status"] == "modelled").mean() > 0.9
