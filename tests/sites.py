"""A small hospital with a dosewarden site beside it, under a clock that the test moves."""

import email
import email.policy
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from functools import cache

import pandas as pd
import pytest
import sqlalchemy as sa

from monitor.config.site import load_config
from monitor.demo.ct_hospital import Design, simulate
from monitor.service.run import do_what_is_due, run_now
from monitor.service.status import read_status
from monitor.site import open_site
from monitor.store import ct_scores, queue

TODAY = datetime(2026, 3, 2, 7, tzinfo=UTC)
CT_SOURCE = """
[[sources]]
name = "ris"
records = "ct"
url = "{url}"
query = "SELECT * FROM ct_events"
cursor = "updated_at"
"""
PLAN_SOURCE = """
[[sources]]
name = "tps"
records = "plans"
url = "{url}"
query = "SELECT * FROM plans"
"""


@cache
def clean_events():
    """Fault-free events of one scanner and three protocols, from 120 days before TODAY to 30 days after."""
    start = date(2025, 11, 2)
    design = Design(1200, start, 150, scanners=1, protocols=3, fault_share=0, edit_ratios=(), child_share=0, seed=3)
    return simulate(design).events


def overdose(event_id, at, ratio=4.0):
    """A typical chest exam, given `ratio` times its tube current."""
    chest = clean_events().query("region == 'Chest' and 70 < weight_kg < 80 and height_cm > 0")
    event = chest.sort_values("ctdivol_mgy").iloc[[len(chest) // 2]]
    raised = {name: event[name] * ratio for name in ("tube_current_ma", "ctdivol_mgy", "dlp_mgycm")}
    names = {"event_id": event_id, "exam_id": f"EXAM-{event_id}", "accession": f"ACC-{event_id}"}
    return event.assign(acquired_at=pd.Timestamp(at).tz_localize(None), patient_id=f"MRN-{event_id}", **names, **raised)


class Hospital:
    def __init__(self, folder, *, store_url="", source_url="", sources=CT_SOURCE, settings="", zone="UTC"):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.now = folder, TODAY
        self.url = source_url or f"sqlite:///{(folder / 'hospital.db').as_posix()}"
        self.engine = sa.create_engine(self.url, poolclass=sa.NullPool)
        self.config = folder / "dosewarden.toml"
        store = f'[store]\nurl = "{store_url}"\n' if store_url else ""
        self.config.write_text(f'timezone = "{zone}"\n{store}{settings}\n{sources.format(url=self.url)}')
        self._read, self._scanned_until = set(), pd.Timestamp.min

    def configure(self, settings):
        self.config.write_text(f"{self.config.read_text()}\n{settings}\n")

    def add(self, rows, table="ct_events"):
        rows.assign(updated_at=self.now.replace(tzinfo=None)).to_sql(
            table, self.engine, if_exists="append", index=False
        )

    def scan_until_now(self):
        """Add the clean events that have happened since the last call."""
        now = pd.Timestamp(self.now).tz_localize(None)
        self.add(clean_events()[clean_events()["acquired_at"].between(self._scanned_until, now, inclusive="right")])
        self._scanned_until = now

    def add_plan(self, plan_id, *, seed, fault=None, site="prostate", days_ago=1, files=True):
        from monitor.demo.plan_files import write_plan
        from monitor.demo.plan_simulator import simulate_plan

        folder, at = self.folder / "plans" / plan_id, self.now.replace(tzinfo=None) - timedelta(days=days_ago)
        if files:
            write_plan(simulate_plan(site, seed, fault), folder, patient_id=f"MRN-{plan_id}", approved_at=at)
        self.add(pd.DataFrame([{"plan_id": plan_id, "finished_at": at, "path": str(folder)}]), "plans")

    def sql(self, statement):
        with self.engine.begin() as connection:
            connection.execute(sa.text(statement))

    def wait(self, **time):
        self.now += timedelta(**time)

    @contextmanager
    def site(self):
        with open_site(load_config(self.config), create=True, clock=lambda: self.now) as site:
            yield site

    def run(self):
        """Run now, and return the new messages in outbox/."""
        with self.site() as site:
            run_now(site)
        return self.new_mail()

    def wake(self):
        """Do what the daemon does when its timer fires."""
        with self.site() as site:
            do_what_is_due(site)
        return self.new_mail()

    def new_mail(self):
        files = sorted(set(self.folder.glob("outbox/*.eml")) - self._read)
        self._read.update(files)
        return [parse_mail(file.read_bytes()) for file in files]

    def findings(self):
        with self.site() as site, site.store.read() as db:
            return queue.entries(db)

    def scores(self):
        with self.site() as site, site.store.read() as db:
            return pd.concat(ct_scores.in_parts(db, None, site.config, identified=True), ignore_index=True)

    def problems(self):
        with self.site() as site:
            return [problem.message for problem in read_status(site).problems]


def parse_mail(raw):
    return email.message_from_bytes(raw, policy=email.policy.default)


def text_of(message, kind="plain"):
    return message.get_body((kind,)).get_content()


def dosewarden(*arguments, **options):
    """Run the command in a process of its own."""
    command = [sys.executable, "-m", "monitor", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgresql" else ""


@pytest.fixture
def hospital(tmp_path):
    """On SQLite, with 120 days of clean history that has not been read yet."""
    hospital = Hospital(tmp_path / "site")
    hospital.scan_until_now()
    return hospital


@pytest.fixture
def running(tmp_path, store_url):
    """On each kind of store, a day after a first run over clean history."""
    hospital = Hospital(tmp_path / "site", store_url=store_url)
    hospital.scan_until_now()
    hospital.run()
    hospital.wait(days=1)
    return hospital
