"""The daemon as it is deployed: its own process, a real PostgreSQL and a real mail server."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

from monitor.daemon import FAILURES_BEFORE_ALERT, Service
from monitor.store.database import Busy, StoreError
from tests.mail_server import mail_server
from tests.sites import CT_SOURCE, PLAN_SOURCE, TODAY, Hospital, clean_events, overdose, text_of


@contextmanager
def serving(hospital):
    command = [sys.executable, "-m", "monitor", "serve", "--config", hospital.config]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            yield daemon
        finally:
            daemon.kill()


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_two_daemons_on_one_store_mail_new_rows_and_plans_once(tmp_path, new_postgres, store_url):
    with mail_server(tmp_path) as inbox:
        daily = datetime.now(UTC) + timedelta(hours=12)  # its email must not fall within the test
        schedule = f'[schedule]\ndaily = "{daily:%H:%M}"\nevery_minutes = 0.03\ncommittee_day = 0'
        settings = f"{inbox.settings}\n{schedule}\n[web]\nenabled = false"
        hospital = Hospital(
            tmp_path, store_url=store_url, source_url=new_postgres(), sources=CT_SOURCE + PLAN_SOURCE, settings=settings
        )
        hospital.now = datetime.now(UTC)
        history = clean_events()[clean_events()["acquired_at"] < TODAY.replace(tzinfo=None)]
        hospital.add(history.assign(acquired_at=history["acquired_at"] + (hospital.now - TODAY)))
        hospital.add_plan("FIRST", seed=1)

        def mail(address, words=""):
            return [message for to, message in inbox.received if address in to and words in text_of(message)]

        with serving(hospital) as one, serving(hospital) as other:
            wait_for(lambda: mail("ct@hospital.example") and mail("rt@hospital.example"))
            hospital.add(overdose("NEW", hospital.now - timedelta(minutes=5)))
            hospital.add_plan("COLD", seed=2, fault="underdosed_target")
            wait_for(lambda: mail("ct@hospital.example", "URGENT") and mail("rt@hospital.example", "PTV"))
            told = len(inbox.received), len(hospital.findings())
            with hospital.site() as site:

                def runs():
                    with site.store.read() as db:
                        return db.exec_driver_sql("SELECT COUNT(finished_at) FROM runs").scalar()

                so_far = runs()
                wait_for(lambda: runs() >= so_far + 2)
            for daemon in (one, other):
                daemon.send_signal(signal.SIGTERM)
                log = daemon.communicate(timeout=60)[1]
                assert daemon.returncode == 0 and "stopped" in log and "ERROR" not in log, log

    assert (len(inbox.received), len(hospital.findings())) == told
    assert len(mail("ct@hospital.example", "URGENT")) == 1
    assert len(hospital.scores()) == len(history) + 1


def test_runs_never_overlap(running):
    with running.site() as site, site.store.exclusive(), pytest.raises(Busy):
        running.run()
    assert len(running.run()) == 1


def test_a_week_down_is_caught_up_in_one_run(running):
    running.wait(days=7)
    running.scan_until_now()
    running.add(overdose("X1", running.now - timedelta(days=5)))
    [message] = [message for message in running.wake() if "CT dose review" in message["Subject"]]
    assert "URGENT" in text_of(message) and running.wake() == [] and running.problems() == []


@pytest.mark.parametrize("start", ["2026-03-27 12:00Z", "2026-10-23 12:00Z"])
def test_a_clock_change_neither_skips_nor_doubles_the_daily_email(tmp_path, start):
    hospital = Hospital(tmp_path, zone="Europe/London", settings='[schedule]\ndaily = "01:30"\ncommittee_day = 0')
    hospital.now = pd.Timestamp(start).to_pydatetime()
    hospital.add(overdose("X1", hospital.now, 1))
    with hospital.site() as site:
        for _ in range(3 * 48):
            Service(site).wake()
            hospital.wait(minutes=30)
    dates = [message["Date"].datetime.date() for message in hospital.new_mail()]
    assert dates == [pd.Timestamp(start).date() + timedelta(days) for days in range(4)]


def test_a_store_that_stays_down_is_mailed_without_it(tmp_path, monkeypatch):
    def down(site):
        raise StoreError("The store cannot be used: database or disk is full")

    monkeypatch.setattr("monitor.daemon.do_what_is_due", down)
    with mail_server(tmp_path) as inbox, Hospital(tmp_path, settings=inbox.settings).site() as site:
        service = Service(site)
        for _ in range(3 * FAILURES_BEFORE_ALERT):
            service.wake()
    [(recipients, message)] = inbox.received
    assert "disk is full" in text_of(message) and {"it@hospital.example", "ct@hospital.example"} <= set(recipients)
