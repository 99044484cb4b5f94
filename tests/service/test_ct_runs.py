"""What happens to CT records and their findings from one run to the next."""

from datetime import timedelta

import numpy as np
import pandas as pd

from monitor.config.site import load_config
from monitor.progress import no_progress
from monitor.service.run import dry_run
from monitor.store import chain, models
from tests.sites import TODAY, Hospital, clean_events, overdose, parse_mail, text_of


def recent(hospital, event_id="X1", ratio=4.0):
    return overdose(event_id, hospital.now - timedelta(hours=3), ratio)


def outliers(hospital):
    return [finding for finding in hospital.findings() if finding.kind == "outlier" and finding.dose_ratio > 1.9]


def model_id(hospital):
    with hospital.site() as site, site.store.read() as db:
        return models.in_force(db, "ct")[""].id


def dry_run_of(hospital):
    with hospital.as_wall_clock():
        return dry_run(load_config(hospital.config), no_progress)


def test_history_is_learnt_from_and_only_the_urgent_is_news(hospital):
    hospital.add(overdose("OLD-MILD", TODAY - timedelta(days=60), 2.2))
    hospital.add(overdose("OLD-URGENT", TODAY - timedelta(days=61), 5))
    [message] = hospital.run()
    scores = hospital.scores().set_index("event_id")
    assert "residual" in scores.loc["OLD-MILD", "flags"]
    assert [finding.urgent for finding in outliers(hospital)] == [True]
    assert f"{len(scores):,} CT events: {len(scores):,} modelled, 0 rules only, 0 excluded, 0 rejected" in text_of(
        message
    )
    assert "Older than 30 days" in text_of(message)


def test_an_overdose_is_mailed_once_with_its_chart(running):
    running.add(recent(running))
    [message] = running.run()
    [finding] = outliers(running)
    assert "1 finding to review, 1 urgent" in message["Subject"]
    assert finding.summary in text_of(message)
    [picture] = [part for part in message.walk() if part.get_content_type() == "image/png"]
    assert f'src="cid:{picture["Content-ID"][1:-1]}"' in text_of(message, "html")

    [again] = running.run()
    assert "No new records" in again["Subject"]
    assert len(outliers(running)) == 1 and not running.problems()


def test_the_archive_holds_the_report_and_the_message_as_sent(running):
    running.run()
    sent = sorted(running.folder.glob("outbox/*.eml"))[-1]
    [kept] = running.folder.glob(f"archive/*/{sent.name}")
    report = text_of(parse_mail(kept.read_bytes())).split("Full report: ")[1].split()[0]
    assert kept.read_bytes() == sent.read_bytes()
    assert "No new records" in (running.folder / report).read_text("utf-8")


def test_late_tied_and_repeated_rows_are_each_taken_once(running):
    before = len(running.scores())
    late = recent(running, "LATE", 1)
    running.add(pd.concat([late, late, recent(running, "TIED", 1)]))
    running.sql("UPDATE ct_events SET updated_at = '2026-03-01 00:00:00' WHERE event_id = 'LATE'")
    assert "2 CT events" in text_of(running.run()[0])
    running.wait(days=8)  # the weekly reconcile reads everything again
    assert "0 CT events" in text_of(running.run()[0])
    assert len(running.scores()) == before + 2


def test_a_correction_supersedes_its_finding_and_a_second_one_reopens_it(running):
    running.add(recent(running))
    running.run()
    scale = "UPDATE ct_events SET ctdivol_mgy = ctdivol_mgy * {0}, dlp_mgycm = dlp_mgycm * {0},"
    scale += " tube_current_ma = tube_current_ma * {0} WHERE event_id = 'X1'"
    running.sql(scale.format(0.25))
    assert "Corrections of earlier records: 1" in text_of(running.run()[0])
    assert [finding.state for finding in outliers(running)] == ["superseded"]
    running.sql(scale.format(4))
    assert "reopened" in text_of(running.run()[0])
    assert [finding.state for finding in outliers(running)] == ["open"]
    assert (running.scores()["event_id"] == "X1").sum() == 1


def test_a_finding_is_mailed_again_only_when_materially_worse(running):
    running.add(recent(running, ratio=2.2))
    running.run()
    running.sql("UPDATE ct_events SET ctdivol_mgy = ctdivol_mgy * 1.01 WHERE event_id = 'X1'")
    assert "to review" not in running.run()[0]["Subject"]
    running.sql("UPDATE ct_events SET ctdivol_mgy = ctdivol_mgy * 2 WHERE event_id = 'X1'")
    assert "outlier, worse" in text_of(running.run()[0])
    assert len(outliers(running)) == 1


def test_a_deletion_or_a_blank_erases_nothing(running):
    running.add(pd.concat([recent(running, "GONE"), recent(running, "BLANKED")]))
    running.run()
    before = running.scores()
    running.sql("DELETE FROM ct_events WHERE event_id = 'GONE'")
    running.sql(
        "UPDATE ct_events SET weight_kg = NULL, ctdivol_mgy = NULL, acquired_at = NULL WHERE event_id = 'BLANKED'"
    )
    running.run()
    pd.testing.assert_frame_equal(running.scores(), before)
    assert [finding.state for finding in outliers(running)] == ["open", "open"]


def test_bad_rows_are_counted_with_their_reasons_and_the_rest_go_on(running):
    bad = [
        recent(running, "NO-DOSE").assign(ctdivol_mgy=None, dlp_mgycm=None),
        recent(running, "FUTURE").assign(acquired_at=pd.Timestamp("2062-03-01")),
        recent(running, "SCOUT").assign(acquisition_type="localiser"),
    ]
    running.add(pd.concat([*bad, recent(running)]))
    text = text_of(running.run()[0])
    assert "4 CT events: 1 modelled, 0 rules only, 1 excluded, 2 rejected" in text
    assert "1 rejected: dated in the future" in text and "1 rejected: no dose" in text
    assert len(outliers(running)) == 1


def test_a_record_is_scored_before_it_is_learnt_and_a_refit_needs_new_data(running):
    first = model_id(running)
    running.run()
    assert model_id(running) == first
    running.add(recent(running))
    running.run()
    assert running.scores().set_index("event_id").loc["X1", "model_id"] == first
    assert model_id(running) != first


def test_a_protocol_edit_is_one_finding_through_nightly_refits(hospital):
    hospital.run()
    later = clean_events()[clean_events()["acquired_at"] > TODAY.replace(tzinfo=None)].copy()
    later.loc[later["region"] == "Chest", ["reference_mas", "tube_current_ma", "ctdivol_mgy", "dlp_mgycm"]] *= 1.35
    mailed = 0
    for _, events in later.groupby(pd.Grouper(key="acquired_at", freq="3D")):
        hospital.wait(days=3)
        hospital.add(events)
        mailed += "  drift" in text_of(hospital.run()[0])
    [drift] = [finding for finding in hospital.findings() if finding.kind == "drift"]
    assert drift.state == "open" and 1.25 < drift.dose_ratio < 1.45 and drift.case_count > 50
    assert 1 <= mailed <= 2


def test_times_without_an_offset_are_on_the_sites_clock(tmp_path):
    hospital = Hospital(tmp_path, zone="America/New_York")
    hospital.add(overdose("X1", "2026-03-01 23:30"))
    hospital.run()
    assert hospital.scores()["acquired_at"].iloc[0] == pd.Timestamp("2026-03-02 04:30Z")


def test_a_dry_run_shows_the_email_and_changes_nothing(running):
    running.add(overdose("X1", running.now - timedelta(days=90), 6))

    def state():
        with running.site() as site, site.store.read() as db:
            return chain.head(db), len(running.scores()), sorted(running.folder.glob("*/**/*"))

    before = state()
    [message] = dry_run_of(running)
    assert "URGENT" in text_of(parse_mail(message))
    assert state() == before


def test_a_first_dry_run_leaves_no_store(hospital):
    before = sorted(hospital.folder.iterdir())
    assert len(dry_run_of(hospital)) == 1
    assert sorted(hospital.folder.iterdir()) == before


def test_a_changed_query_is_read_from_the_start(hospital):
    hospital.wait(days=30)
    hospital.scan_until_now()
    hospital.sql("UPDATE ct_events SET updated_at = acquired_at")
    everything = hospital.config.read_text()
    hospital.config.write_text(everything.replace("FROM ct_events", "FROM ct_events WHERE acquired_at > '2025-11-15'"))
    hospital.run()
    hospital.config.write_text(everything)
    hospital.run()
    assert len(hospital.scores()) == len(clean_events())


def test_refits_cannot_learn_an_overdose_out_of_being_urgent(hospital):
    hospital.run()
    for day in range(7):
        hospital.wait(days=1)
        hospital.add(pd.concat([recent(hospital, f"{day}-{n}", 5 if n % 2 else 1) for n in range(4)]))
        hospital.run()
    assert [finding.urgent and finding.dose_ratio > 4 for finding in outliers(hospital)] == [True] * 14


def test_a_report_adds_up_the_runs_that_had_nothing_to_tell(tmp_path):
    hospital = Hospital(tmp_path, settings="[schedule]\nevery_minutes = 60")
    mail = []
    for number, hours in enumerate((0, 1, 1, 22)):
        hospital.wait(hours=hours)
        hospital.add(recent(hospital, f"X{number}", 1).assign(protocol="Knee", region="Extremity"))
        mail += hospital.wake()
    _, second = map(text_of, mail)
    assert "3 CT events: 0 modelled, 3 rules only" in second and "apart from the alert value: 3." in second


def test_a_sites_own_predictors_are_stored_and_explain_their_share(tmp_path, store_url):
    def with_arms(events, down):
        ratio = np.where(down, 1.7, 1)
        raised = {name: events[name] * ratio for name in ("tube_current_ma", "ctdivol_mgy", "dlp_mgycm")}
        return events.assign(arms=np.where(down, "down", "up"), offset_cm=np.where(down, np.nan, 1.5), **raised)

    hospital = Hospital(tmp_path, store_url=store_url, settings='[ct]\npredictors = ["arms", "offset_cm"]')
    history = clean_events().query("acquired_at < '2026-03-01'")
    hospital.add(with_arms(history, np.arange(len(history)) % 7 == 0))
    hospital.run()
    hospital.add(
        with_arms(pd.concat([recent(hospital, "DOWN", 1), recent(hospital, "UP", 1.7)]), np.array([True, False]))
    )
    hospital.sql("UPDATE ct_events SET arms = NULL WHERE arms = 'down' AND event_id <> 'DOWN'")
    assert "2 CT events: 2 modelled" in text_of(hospital.run()[0])
    flags = hospital.scores().set_index("event_id")["flags"]
    assert "residual" in flags["UP"] and "residual" not in flags["DOWN"]


def test_a_protocols_name_stays_text_in_the_email(running):
    running.add(recent(running, ratio=400).assign(protocol="<script>x</script>\nBcc: a@b.example =1+1"))
    [message] = running.run()
    assert "<script>x</script>" in text_of(message) and "<script>" not in text_of(message, "html")
    assert message["Bcc"] is None


def test_a_table_without_keys_counts_equal_rows_and_never_twice(tmp_path):
    hospital = Hospital(tmp_path, sources='[[sources]]\nname = "export"\nrecords = "ct"\npath = "export.csv"')
    rows = "date;DLP\n28.02.2026;410,5\n28.02.2026;410,5\nnever;12,5\n"
    (tmp_path / "export.csv").write_text(rows)
    assert "3 CT events: 0 modelled, 2 rules only, 0 excluded, 1 rejected" in text_of(hospital.run()[0])
    (tmp_path / "export.csv").write_text(f"{rows}28.02.2026;410,5\n")
    assert "1 CT event: 0 modelled, 1 rules only" in text_of(hospital.run()[0])
