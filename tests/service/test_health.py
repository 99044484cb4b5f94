"""No failure may read as a clean day."""

import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

from prometheus_client.parser import text_string_to_metric_families

from monitor.errors import FitError
from monitor.service.status import metrics, read_status
from tests.sites import dosewarden, overdose, text_of


def test_a_dead_source_heads_the_email_until_it_is_back(running):
    running.sql("ALTER TABLE ct_events RENAME TO elsewhere")
    [message] = running.run()
    assert "Needs attention" in message["Subject"]
    assert text_of(message).index('! source "ris"') < text_of(message).index("ris: FAILING")
    assert len(running.problems()) == 1
    running.sql("ALTER TABLE elsewhere RENAME TO ct_events")
    running.run()
    assert running.problems() == []


def test_a_source_that_answers_but_is_no_longer_fed_is_dead_too(hospital):
    hospital.run()
    hospital.wait(days=4)
    assert "Needs attention" not in hospital.run()[0]["Subject"]
    hospital.wait(days=1)
    assert "has given nothing new since 2 Mar 2026" in text_of(hospital.run()[0])


def test_a_jump_in_unmodelled_records_stands_until_records_are_usual_again(hospital):
    hospital.run()
    hospital.wait(days=2)
    hospital.scan_until_now()
    hospital.sql("UPDATE ct_events SET ctdivol_mgy = 0, dlp_mgycm = 0 WHERE updated_at > '2026-03-03'")
    assert "new records were rejected (100%, against 0% before). Most often: zero dose" in text_of(hospital.run()[0])
    hospital.run()
    assert len(hospital.problems()) == 1
    hospital.wait(days=1)
    hospital.scan_until_now()
    hospital.run()
    assert hospital.problems() == []


def test_a_failed_refit_is_reported_and_the_old_model_goes_on(hospital, monkeypatch):
    def fail(*arguments):
        raise FitError("it predicts worse than the model in force")

    hospital.run()
    mail = []
    with monkeypatch.context() as patch:
        patch.setattr("monitor.kinds.ct.kind.fit", fail)
        for _ in range(2):
            hospital.wait(days=1)
            hospital.scan_until_now()
            mail.append(["! CT refit: it predicts worse" in text_of(message) for message in hospital.run()])
    assert mail == [[False, True], [True]]  # the first day's report had left before the refit began
    assert set(hospital.scores()["status"]) == {"modelled"} and len(hospital.problems()) == 1
    [mended] = hospital.run()
    assert hospital.problems() == [] and "Needs attention" not in mended["Subject"]


def test_a_refit_that_starts_to_fail_shows_in_a_dry_run_and_hides_no_finding_from_the_console(running, monkeypatch):
    def fail(*arguments):
        raise FitError("no fit")

    monkeypatch.setattr("monitor.kinds.ct.kind.fit", fail)
    running.add(overdose("X1", running.now - timedelta(hours=2)))
    for arguments in (["--dry-run"], []):
        printed = running.command("run", *arguments).output
        assert "1 finding to review, 1 urgent" in printed and "CT refit: no fit" in printed


def test_a_fault_in_scoring_loses_no_record_and_quotes_none(hospital, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("monitor.kinds.ct.kind.assess", lambda *arguments, **more: float("MRN123"))
        text = text_of(hospital.run()[0])
    assert "! ct scoring: unexpected ValueError in kinds/ct/kind.py" in text and "MRN123" not in text
    hospital.run()
    assert len(hospital.scores()) > 900 and hospital.problems() == []


def test_a_broken_template_is_told_without_it(hospital):
    (hospital.folder / "reports").mkdir()
    (hospital.folder / "reports" / "email.html.j2").write_text("{% if %}")
    [message] = hospital.run()
    assert "reports/email.html.j2" in text_of(message)


def test_status_fails_when_runs_have_stopped(hospital):
    assert dosewarden("status", "--config", hospital.config).returncode == 2
    assert not (hospital.folder / "dosewarden.db").exists()
    hospital.run()  # by the test's clock, long ago
    stale = dosewarden("status", "--config", hospital.config)
    assert (stale.returncode, stale.stdout.split(":")[0]) == (1, "PROBLEM schedule")


def test_an_operator_hears_once_a_day_of_a_source_that_keeps_failing(hospital):
    hospital.configure('[mail]\nto.operator = "it@hospital.example"')
    hospital.sql("DROP TABLE ct_events")
    subjects = []
    for _ in range(6):
        subjects += [(message["To"], message["Subject"]) for message in hospital.wake()]
        hospital.wait(hours=1)
    assert len(subjects) == 2 and subjects[1] == ("it@hospital.example", "dosewarden needs attention")


def test_metrics_count_what_was_received(running):
    with running.site() as site:
        families = text_string_to_metric_families(metrics(read_status(site)))
    values = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert values["dosewarden_records", "ris", "modelled"] == len(running.scores())
    assert (values["dosewarden_source_up", "ris"], values["dosewarden_problems",]) == (1, 0)


def test_the_heartbeat_stops_when_anything_is_wrong(hospital):
    beats = []

    class Watchdog(BaseHTTPRequestHandler):
        def do_GET(self):
            beats.append(self.path)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Watchdog) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hospital.configure(f'[schedule]\nheartbeat_url = "http://127.0.0.1:{server.server_port}/ping"')
        hospital.run()
        hospital.sql("DROP TABLE ct_events")
        hospital.run()
        server.shutdown()
    assert beats == ["/ping"]


def test_a_source_that_was_removed_stops_being_a_problem(hospital):
    working = hospital.config.read_text()
    hospital.configure('[[sources]]\nname = "old"\nrecords = "ct"\npath = "nowhere"')
    hospital.run()
    assert len(hospital.problems()) == 1
    hospital.config.write_text(working)
    assert "Needs attention" not in hospital.run()[0]["Subject"]


def test_an_empty_source_is_no_clean_day(hospital):
    hospital.sql("DELETE FROM ct_events")
    assert "has never given a record" in text_of(hospital.run()[0]) and len(hospital.problems()) == 1
