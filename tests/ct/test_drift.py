import pandas as pd
import pytest

from monitor.ct.assess import accept
from monitor.ct.control.baselines import CtCharts
from monitor.ct.report.daily import control_charts
from monitor.store.packing import pack, unpack
from tests.ct.hospital import (
    PACKS,
    assessed,
    audited,
    clean,
    early_model,
    flagged,
    kind,
    nightly,
    of,
    scaled,
    since,
    with_site_rules,
)

JUNE = "2025-06-01"


def edited(ratio, start="2025-06-20", end="2026-01-01", scanner="CT1"):
    events = clean()
    rows = of(events, scanner) & since(events, start) & ~since(events, end)
    return scaled(events, rows, ratio, ("tube_current_ma", "reference_mas")), rows


def fallen(ratio=0.7, end="2026-01-01"):
    events = clean()
    return scaled(events, (events["scanner"] == "CT2") & since(events, "2025-06-20") & ~since(events, end), ratio)


def from_june(events, charts=None, **options):
    return assessed(events.assign(new=since(events, JUNE)), early_model(), charts, **options)


def open_outliers(nights, rows):
    """The outlier findings among these rows that no later night took back."""
    cases, standing = set(rows.index[rows]), set()
    for night in nights:
        standing |= {finding.cause for finding in kind(night, "outlier") if cases & set(finding.cases)}
        standing -= set(night.recovered)
    return standing


@pytest.mark.parametrize("until", [None, JUNE])
def test_a_protocol_edit_is_one_finding_with_its_onset_ratio_and_setting(until):
    events, rows = edited(1.7)
    result = audited(events, until)
    (drift,) = kind(result, "drift")
    assert (drift.scanner, drift.protocol) == ("CT1", "Chest routine")
    assert drift.dose_ratio == pytest.approx(1.7, rel=0.06)
    assert abs(drift.onset - events["acquired_at"][rows].min()) < pd.Timedelta(days=3)
    assert (events["acquired_at"][rows] <= drift.detected_at).sum() <= 8
    assert "Reference mAs went from" in drift.summary
    assert len(open_outliers([result], rows)) <= 1


@pytest.mark.parametrize("until", [None, JUNE])
def test_a_whole_scanner_that_falls_is_one_finding(until):
    result = audited(fallen(), until)
    (drift,) = kind(result, "drift")
    assert (drift.scanner, drift.protocol, drift.dose_ratio) == ("CT2", "", pytest.approx(0.7, rel=0.04))
    assert flagged(result).mean() < 0.01
    assert not kind(result, "peer")


@pytest.mark.parametrize("whole_scanner", [False, True])
@pytest.mark.parametrize("undone", [False, True])
def test_alarms_are_the_same_in_one_batch_and_night_by_night(whole_scanner, undone):
    if whole_scanner:
        events = fallen(end="2025-07-20") if undone else fallen()
    else:
        events, _ = edited(1.5, end="2025-07-15") if undone else edited(1.3)
    # Runs end before the change, around its alarm, and around its undoing.
    evenings = ["06-19", "06-21", "06-22", "06-24", "06-28", "07-17", "07-22", "07-28", "09-01"]

    def stored(_, charts):
        return unpack(pack(charts), CtCharts)

    nights = list(nightly(events, JUNE, early_model(), evenings, review=stored))
    by_night = {
        one.cause: (one.onset, one.detected_at, "returned" in one.summary)
        for night in nights
        for one in kind(night, "drift")
    }
    batch = {
        one.cause: (one.onset, one.detected_at, "returned" in one.summary)
        for one in kind(from_june(events)[0], "drift")
    }
    assert len(batch) == 1
    assert batch.items() <= by_night.items()
    assert set(by_night) - set(batch) <= {cause for night in nights for cause in night.recovered}


def test_a_drift_stays_open_through_refits_and_its_undoing_raises_no_outliers():
    events, _ = edited(1.6, end="2025-08-01")
    events = events[events["scanner"] == "CT1"]
    evenings = ["06-25", "06-30", "07-05", "07-12", "07-19", "07-25", "07-31", "08-07", "08-15", "09-01"]
    nights = list(nightly(events, "2025-06-15", evenings=evenings))
    drifts = [finding for night in nights for finding in kind(night, "drift")]
    assert len({finding.cause for finding in drifts}) == 1
    assert [one.dose_ratio for one in drifts[2:7]] == pytest.approx([1.6] * 5, rel=0.08)
    assert "returned to its baseline" in drifts[-1].summary
    assert drifts[-1].cause in {cause for night in nights for cause in night.recovered}
    assert len(open_outliers(nights, of(events, "CT1") & since(events, "2025-06-20"))) <= 2


def test_accepting_a_drift_moves_the_baseline():
    events, rows = edited(1.7)
    first, charts = from_june(events[~since(events, "2025-07-20")])
    charts = accept(charts, kind(first, "drift")[0].cause)
    later, _ = assessed(events.assign(new=since(events, "2025-07-20")), early_model(), charts)
    assert not kind(later, "drift")
    assert len(open_outliers([later], rows)) <= 1


def test_an_urgent_exam_within_a_drift_keeps_its_own_finding():
    events, rows = edited(1.5)
    row = rows.index[rows & events["weight_kg"].between(60, 90)][-1]
    result, _ = from_june(scaled(events, row, 3))
    assert [one.cases for one in kind(result, "outlier") if one.urgent] == [(row,)]


def test_history_trips_no_chart_and_raises_only_what_is_urgent():
    events, _ = edited(1.7, end="2025-07-25")
    row = events.index[of(events, "CT3") & since(events, JUNE) & events["weight_kg"].between(60, 90)][0]
    result, _ = from_june(scaled(events, row, 5), news_since=pd.Timestamp("2025-09-01", tz="UTC"))
    assert [(one.kind, one.cases) for one in result.findings] == [("outlier", (row,))]


def test_late_events_of_an_exam_add_no_chart_point_and_no_second_finding():
    events = clean()
    row = events.index[of(events, "CT1") & events["weight_kg"].between(60, 90)][-1]
    events = scaled(events, row, 2.5)
    first, charts = from_june(events)
    late = pd.concat([events.assign(new=False), events.loc[[row]].assign(case=10**6)]).sort_values(
        "acquired_at", kind="stable"
    )
    second, after = assessed(late, early_model(), charts)
    assert after == charts
    (again,) = kind(second, "outlier")
    assert again.cause in {one.cause for one in first.findings}
    assert set(again.cases) == {row, 10**6}


def test_a_correction_takes_its_finding_back():
    events = clean()
    row = events.index[of(events, "CT1") & events["weight_kg"].between(60, 90)][-1]
    first, charts = from_june(scaled(events, row, 2.5))
    second, _ = assessed(events.assign(new=events.index == row, corrected=events.index == row), early_model(), charts)
    assert second.recovered == tuple(one.cause for one in first.findings if row in one.cases)


def test_a_lasting_change_of_voltage_that_leaves_the_dose_alone_is_not_flagged_on_every_exam():
    events, rows = edited(1, scanner="CT2")
    events.loc[rows, "tube_current_ma"] *= (events["kvp"][rows] / 80) ** 2.6
    events.loc[rows, "kvp"] = 80
    assert 1 <= len(open_outliers([from_june(events)[0]], rows)) <= 7


def renamed(ratio):
    events, rows = edited(ratio)
    events.loc[rows, "protocol"] = "Thorax"
    return events


def test_a_rename_cannot_hide_a_rise():
    assert not kind(from_june(renamed(1))[0], "peer")
    (peer,) = kind(from_june(renamed(1.3))[0], "peer")
    assert (peer.protocol, peer.dose_ratio) == ("Thorax", pytest.approx(1.3, rel=0.07))
    assert '"Chest routine"' in peer.summary


def test_a_declared_rename_keeps_the_chart_running():
    packs = with_site_rules('[[rename]]\nscanner = "ct1"\nprotocol = "Chest routine"\nto = "Thorax"\ndate = 2025-06-20')
    result, _ = from_june(renamed(1.3), packs=packs)
    assert [one.protocol for one in kind(result, "drift")] == ["Thorax"]
    assert not kind(result, "peer")


def test_a_declared_replacement_is_no_drift():
    packs = with_site_rules('[[replacement]]\nscanner = "CT2"\ndate = 2025-06-20')
    assert not kind(audited(fallen(), packs=packs), "drift")
    assert [one.scanner for one in kind(audited(fallen(1.6), packs=packs), "peer")] == ["CT2"]


def test_a_scanner_that_was_always_high_is_a_peer_finding():
    events = clean()
    (peer,) = kind(audited(scaled(events, of(events, "CT3"), 1.9)), "peer")
    assert (peer.scanner, peer.protocol) == ("CT3", "Chest routine")


def test_a_silent_scanner_is_reported_until_it_is_back_or_retired():
    events, now = clean().assign(new=False), pd.Timestamp("2025-08-29 06:00", tz="UTC")
    quiet = events[~((events["scanner"] == "CT3") & since(events, "2025-08-23"))]
    result, charts = assessed(quiet, early_model(), now=now)
    assert [(one.kind, one.scanner) for one in result.findings] == [("silent", "CT3")]
    assert assessed(events, early_model(), charts, now=now)[0].recovered == (result.findings[0].cause,)
    retired = with_site_rules('[[retirement]]\nscanner = "CT3"\ndate = 2025-08-23')
    assert not assessed(quiet, early_model(), now=now, packs=retired)[0].findings


def test_a_weekend_is_no_silence_and_a_stalled_feed_is_one_finding():
    events = clean().assign(new=False)
    weekdays = events[(events["acquired_at"].dt.day_of_week < 5) & ~since(events, "2025-08-23")]
    assert not assessed(weekdays, None, now=pd.Timestamp("2025-08-25 06:00", tz="UTC"))[0].findings
    (finding,) = assessed(weekdays, None, now=pd.Timestamp("2025-08-29 06:00", tz="UTC"))[0].findings
    assert finding.summary.startswith("No scanner has sent a scan since 22 August 2025")


def test_control_charts_show_a_drift_against_the_pinned_baseline():
    events, _ = edited(1.4)
    section = control_charts(events, early_model(), from_june(events)[1], "CT1", "chest routine", PACKS)
    assert [chart.title.split(": ")[1] for chart in section.charts] == ["CUSUM", "EWMA", "each exam"]
    limits, rising, _ = section.charts[0].series
    assert rising.y[-1] > limits.y_high[-1] > rising.y[0]
