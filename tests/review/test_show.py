import csv
import io
from dataclasses import replace
from datetime import timedelta

import pandas as pd
import pytest
import sqlalchemy as sa

from monitor.archive.erase import Request, erase
from monitor.errors import UserError
from monitor.kinds import kind_named
from monitor.review.browse import list_streams
from monitor.review.case_page import versions_of
from monitor.review.documents import finding_document
from monitor.review.reproduce import reproduce
from monitor.review.submit import Submission, submit
from monitor.store import models, queue, schema
from tests.sites import PLAN_SOURCE, Hospital, clean_events, overdose


def test_review_closes_findings_however_their_numbers_are_typed(command):
    said = command("review", "F-0001", "f2,", "--disposition", "Data_Error", "--by", "Bo")
    assert "F-0002: recorded. It is closed as data-error." in said.output
    rows = csv.DictReader(io.StringIO(command("findings", "--csv").stdout))
    assert {row["finding_id"]: row["state"] for row in rows} == {
        "F-0001": "closed",
        "F-0002": "closed",
        "F-0003": "open",
    }
    listing = command("findings").output
    assert "F-0003" in listing
    assert "F-0001" not in listing
    assert "MRN" not in listing
    with pytest.raises(UserError, match="like F-0142"):
        command("review", "C-1", "--disposition", "justified", "--by", "Bo")


def test_show_gives_an_old_finding_as_it_was_judged(flagged, command):
    with flagged.site() as site:
        submit(site, [1], Submission("Bo", "incident", "manual setting", "Told\x1b[2J the lead."))
    pack = flagged.folder / "rules" / "ct" / "site.toml"
    pack.parent.mkdir(parents=True)
    pack.write_text('[[range]]\nprotocol = "Chest routine"\nmax_ctdivol_mgy = 9.75\n')
    flagged.configure("[ct]\nmin_dose_ratio = 3")
    flagged.sql("UPDATE ct_events SET weight_kg = 181, updated_at = '2026-03-04' WHERE event_id = 'URGENT1'")
    flagged.wait(days=1)
    flagged.run()

    shown = command("show", "1")
    assert shown.exit_code == 0
    now, then = shown.output.split("before a correction")
    assert all(text in now for text in ("MRN-URGENT1", "ACC-URGENT1", "Closed as incident", "manual setting", "9.75"))
    assert all(text in then for text in ("Reproduced from model version 1:", "adult torso", "ct/limits.toml"))
    assert "9.75" not in then
    assert shown.output.count("Reproduced from") == 2
    assert "\x1b" not in shown.output


def test_show_fails_when_a_stored_score_is_not_what_its_model_gives(site, command):
    with site.store.write() as db:
        db.execute(schema.ct_scores.update().values(z=0.5))
    shown = command("show", "F-0002")
    assert shown.exit_code == 1
    assert "NOT reproduced" in shown.output


def test_scores_of_a_first_fit_and_of_later_runs_are_reproduced(running):
    running.wait(days=2)
    running.scan_until_now()
    running.run()
    with running.site() as site, site.store.read() as db:
        last = db.scalar(sa.select(sa.func.max(schema.cases.c.id)))
        versions = versions_of(db, [*range(1, last, 150), *range(last - 5, last)])
        assert {version.run_id for version in versions} == {1, 2}
        assert [reproduce(db, version).differences.rows for version in versions] == [()] * len(versions)


@pytest.mark.parametrize(
    ("ratio", "changes", "said"),
    [
        (0.4, {}, "a fixed tube current"),
        (4, {}, "new on this scanner"),
        (1, {"protocol": "Chest routine", "kvp": 140}, "usual"),
    ],
    ids=["a new protocol at a near-constant dose", "at four times the dose", "a setting that has become usual"],
)
def test_scores_that_their_run_adjusted_are_reproduced_and_explained(flagged, command, ratio, changes, said):
    events = (overdose(f"NEW{n}", flagged.now - timedelta(minutes=60 - n), ratio * (1 + n / 1000)) for n in range(12))
    flagged.add(pd.concat(events).assign(**{"protocol": "Chest new", **changes}))
    flagged.run()
    scores = flagged.scores().query("event_id.str.startswith('NEW')")
    shown = [command("show", f"C-{case}") for case in scores["case"]]
    assert [(one.exit_code, "Reproduced from" in one.output) for one in shown] == [(0, True)] * 12
    assert scores["adjustments"].iloc[-1] and said in shown[-1].output
    assert scores["expected_mgy"].max() == pytest.approx(
        scores["expected_mgy"].min()
    )  # the model's, for equal patients

    with flagged.site() as site, site.store.write() as db:  # as format 0001 had them
        db.execute(schema.ct_scores.update().values(adjustments=None))
        reason = "new or rare on this scanner: borrows from similar protocols and scanners"
        db.execute(
            schema.ct_scores.update().where(schema.ct_scores.c.reason.startswith("new on")).values(reason=reason)
        )
    earlier = command("show", f"C-{scores['case'].iloc[-1]}")
    assert earlier.exit_code == 0 and "did not record how its run adjusted" in earlier.output


def test_a_limit_that_format_0001_took_from_the_streams_region_is_no_failure_to_reproduce(running):
    running.add(overdose("HEAD", running.now - timedelta(hours=2), 1).assign(region="Head", ctdivol_mgy=55.0))
    running.run()
    score = running.scores().set_index("event_id").loc["HEAD"]
    assert "limit" in score["flags"] and "usual_region" in score["adjustments"]
    with running.site() as site, site.store.write() as db:
        db.execute(schema.ct_scores.update().values(adjustments=None))
    shown = running.command("show", f"C-{score['case']}")
    assert shown.exit_code == 0 and "did not record how its run adjusted" in shown.output


@pytest.mark.parametrize("days_apart", [9, 1000])
@pytest.mark.parametrize("one_run", [True, False])
def test_an_exam_is_the_same_to_show_as_to_its_run_however_far_apart_its_events(running, days_apart, one_run):
    for number, days in enumerate((days_apart, 0)):
        running.add(overdose(f"X{number}", running.now - timedelta(days=days, hours=2), 1).assign(exam_id="SAME"))
        if number or not one_run:
            running.run()
    scores = running.scores().set_index("event_id").loc[["X0", "X1"]]
    assert ("repeat" in "".join(scores["flags"])) == (one_run or days_apart == 9)
    with running.site() as site, site.store.read() as db:
        assert [reproduce(db, version).agrees for version in versions_of(db, scores["case"].tolist())] == [True] * 2


def test_history_from_before_the_training_window_is_reproduced(hospital):
    hospital.add(overdose("OLD", hospital.now - timedelta(days=900), 5))
    hospital.run()
    with hospital.site() as site, site.store.read() as db:
        assert [one.agrees for one in finding_document(db, site, 1, every=False)[1]] == [True]


def test_a_plans_score_is_reproduced_after_its_files_and_its_model_are_gone(tmp_path):
    hospital = Hospital(
        tmp_path, sources=PLAN_SOURCE, settings='[plans]\nmodel = "dvh"\nmin_plans = 14\n[compute]\nworkers = 1'
    )
    for seed in range(14):
        hospital.add_plan(f"P{seed}", seed=seed, days_ago=60)
    hospital.run()
    hospital.add_plan("POOR", seed=14, fault="poor_sparing")
    hospital.run()
    for file in tmp_path.glob("plans/*/*.dcm"):
        file.unlink()
    with hospital.site() as site, site.store.read() as db:
        versions = versions_of(db, [1, 15])
        assert models.in_force(db, "plans")[list_streams(db, site)[0].name].id != versions[1].model_id
        assert [reproduce(db, version).differences.rows for version in versions] == [(), ()]
        assert "POOR" in repr(finding_document(db, site, queue.entries(db)[-1].id, every=False)[0])

    with hospital.site() as site:
        erase(site, Request(patient_id="MRN-P3"), by="Ann")
        with site.store.write() as db:
            altered = replace(versions[1], scores=[row | {"z": 0.0} for row in versions[1].scores])
            assert "An erasure has since" in reproduce(db, altered).sentence


@pytest.mark.parametrize(("disposition", "moves"), [("justified", True), ("improve", False)])
def test_accepting_a_drift_moves_its_baseline(flagged, site, disposition, moves):
    later = clean_events().query("protocol == 'Chest routine' and acquired_at > '2026-03-03'")
    flagged.wait(days=29)
    flagged.add(later.assign(**{name: later[name] * 1.5 for name in ("ctdivol_mgy", "dlp_mgycm", "tube_current_ma")}))
    flagged.run()
    (drift,) = (entry for entry in flagged.findings() if entry.kind == "drift")
    submit(site, [drift.id], Submission("Ann", disposition))
    flagged.run()
    with site.store.read() as db:
        individuals = kind_named("ct").control_charts(db, site, "ct1", "chest routine").charts[2]
        [each_exam] = (series.y for series in individuals.series if series.role == "context")
        assert not any(one.agrees is False for one in finding_document(db, site, drift.id, every=False)[1])
    assert (abs(sum(each_exam[-20:]) / 20) < 1) == moves


def test_events_without_a_protocol_are_charted_by_region(hospital):
    hospital.sql("UPDATE ct_events SET protocol = NULL")
    hospital.run()
    with hospital.site() as site, site.store.read() as db:
        assert [stream.name for stream in list_streams(db, site)] == sorted(set(clean_events()["region"]))
        assert kind_named("ct").control_charts(db, site, "CT1", "Chest").charts


def test_the_command_line_has_the_sites_other_pages(flagged, command, tmp_path):
    command("review", 1, "--by", "Bo", "--action", "Teach", "--owner", "Bo", "--due", "2026-03-05")
    flagged.wait(days=3)
    assert "OVERDUE" in command("actions").output
    assert "Chest routine" in command("streams").output
    command("streams", "chest", "routine", "--out", tmp_path / "charts.html")
    assert "CUSUM" in (tmp_path / "charts.html").read_text("utf-8")
    assert "ct/limits.toml" in command("models", "--on", "2026-03-02").output
    assert "had not run yet" in command("models", "--on", "2026-03-01").output
    assert "alert_ctdivol_mgy" in command("models", "--pack", 2).output
    assert "2026-03-03-ct" in command("archive").output
    assert "2026-03-03-ct" not in command("archive", "--until", "2026-03-02").output


def test_an_erased_patients_finding_still_opens_and_shows_nothing_of_them(ann, command):
    ann.submit(
        "/findings/1",
        disposition="incident",
        comment="Rang MRN-URGENT1",
        action="Ring MRN-URGENT1",
        owner="Bo",
        due="2026-03-05",
    )
    assert command("erase", "--patient", "MRN-URGENT1", "--yes").exit_code == 0
    pages = [ann.get(path) for path in ("/findings/1", "/actions", "/?state=all")]
    assert [page.status_code for page in pages] == [200] * 3
    shown = command("show", 1).output
    assert "erased" in shown
    assert "URGENT1" not in shown + "".join(page.text for page in pages)
    assert command("review", 1, "--by", "Bo", "--done", "2026-03-01").exit_code == 0
    assert command("verify").exit_code == 0
