from pathlib import Path

import pytest

import monitor.ct.checks
from monitor.ct.checks.scoring import checks
from tests.ct.hospital import assessed, clean, early_model, kind, of, scaled, since

TOYS = Path(__file__).parents[1] / "toys" / "ct_checks"


@pytest.fixture
def toy_check(monkeypatch):
    monkeypatch.setattr(monitor.ct.checks, "__path__", [*monitor.ct.checks.__path__, str(TOYS)])
    checks.cache_clear()
    yield
    checks.cache_clear()


def test_the_flags_keep_their_order():
    flags = ["residual", "leverage", "technique", "setting", "limit", "length", "repeat", "exam_dlp"]
    assert [check.flag for check in checks()] == flags


@pytest.mark.parametrize("modelled", [True, False])
def test_one_module_adds_a_check(toy_check, modelled):
    events = clean()
    row = events.index[of(events, "CT1")][-1]
    events.loc[row, "tube_current_ma"] *= 3.2 / events["pitch"][row]
    events.loc[row, "pitch"] = 3.2
    result, _ = assessed(events.assign(new=events.index == row), early_model() if modelled else None)
    assert result.scores["flags"].tolist() == ["high_pitch"]
    (finding,) = result.findings
    assert (finding.kind, finding.cases, finding.urgent) == ("outlier", (row,), False)
    assert finding.summary.endswith(" Pitch was 3.2, above the limit of 3.")
    assert finding.advice == "Check the images for gaps."
    assert len(finding.charts) == 1
    assert ("high_pitch", 1) in result.sections[0].tables[1].rows


def test_a_drift_does_not_explain_a_new_check_away(toy_check):
    events = clean()
    rows = of(events, "CT1") & since(events, "2025-06-20")
    events = scaled(events, rows, 1.5).assign(new=since(events, "2025-06-01"))
    row = events.index[rows][-1]
    events.loc[row, "tube_current_ma"] *= 3.2 / events["pitch"][row]
    events.loc[row, "pitch"] = 3.2
    result, _ = assessed(events, early_model())
    assert kind(result, "drift")
    assert [one.cases for one in result.findings if "Pitch was 3.2, above" in one.summary] == [(row,)]


def test_every_point_of_a_findings_chart_names_its_case():
    events = clean()
    rows = of(events, "CT1") & since(events, "2025-06-20")
    events = scaled(scaled(events, rows, 1.5), events.index[rows][-1], 4)
    result, _ = assessed(events.assign(new=since(events, "2025-06-01")), early_model())
    assert {"drift", "outlier"} <= {one.kind for one in result.findings}
    for finding in result.findings:
        for series in (one for chart in finding.charts for one in chart.series if one.mark == "points"):
            own = events.loc[series.cases]
            if finding.kind == "drift":
                assert series.x == [time.timestamp() // 86_400 for time in own["acquired_at"]]
            else:
                assert series.y == pytest.approx(own["ctdivol_mgy"].tolist(), abs=1e-3)
