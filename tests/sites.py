"""A small hospital with a dosewarden site beside it, under a clock that the test moves."""

import email
import email.policy
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from functools import cache
from unittest import mock

import pandas as pd
import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from monitor.cli.app import app
from monitor.config.site import load_config
from monitor.service.run import do_what_is_due, run_now
from monitor.service.status import read_status
from monitor.site import open_site
from monitor.store import ct_scores, queue
from tests.ct.simulated import Design, simulate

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


@cache
def _typical_chest():
    chest = clean_events().query("region == 'Chest' and 70 < weight_kg < 80 and height_cm > 0")
    return chest.sort_values("ctdivol_mgy").iloc[[len(chest) // 2]]


def overdose(event_id, at, ratio=4.0):
    """A typical chest exam, given `ratio` times its tube current."""
    event = _typical_chest()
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
        source = sources.format(url=source_url or "sqlite:///hospital.db")  # a copy of the site reads its own
        self.config.write_text(f'timezone = "{zone}"\n{store}{settings}\n{source}')
        self.store_url, self._options = store_url, {"sources": sources, "settings": settings, "zone": zone}
        self._read, self._scanned_until = set(), pd.Timestamp.min

    def copy(self, folder, store_url=""):
        """On PostgreSQL, `store_url` names a copy of its store."""
        shutil.copytree(self.folder, folder)
        other = Hospital(folder, store_url=store_url, **self._options)
        other.now, other._scanned_until = self.now, self._scanned_until
        other._read = set(folder.glob("outbox/*.eml"))
        return other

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

    def as_wall_clock(self):
        """For code that opens the site itself, and would read the real date."""
        return mock.patch("monitor.site.datetime", now=lambda zone: self.now)

    def command(self, *arguments, **options):
        """Run the command in this process. A UserError comes back as the result's exception."""
        with self.as_wall_clock():
            return CliRunner().invoke(app, [*map(str, arguments), "--config", str(self.config)], **options)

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


def without_tokens(text):
    """Less its pictures, digests and form tokens, in which any short word turns up by chance."""
    return re.sub(r"[\w+/=.-]{40,}", "", text)


def dosewarden(*arguments, **options):
    """Run the command in a process of its own."""
    command = [sys.executable, "-m", "monitor", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)


def _new_sqlite(copy_of=""):
    return ""  # it lies in the site's folder


@pytest.fixture(params=["sqlite", "postgresql"])
def new_store(request):
    return request.getfixturevalue("new_postgres") if request.param == "postgresql" else _new_sqlite


@pytest.fixture
def store_url(new_store):
    return new_store()


@pytest.fixture(scope="session")
def _built():
    return {}


@pytest.fixture
def copy_of(_built, new_store, tmp_path, tmp_path_factory):
    """The test's own copy of a hospital that `build(folder, store_url, ...)` makes once for each kind of store."""

    def copy(build, *arguments):
        if (build, new_store) not in _built:
            _built[build, new_store] = build(tmp_path_factory.mktemp("built"), new_store(), *arguments)
        built = _built[build, new_store]
        return built.copy(tmp_path / "site", new_store(built.store_url))

    return copy


@pytest.fixture
def hospital(tmp_path):
    """On SQLite, with 120 days of clean history that has not been read yet."""
    hospital = Hospital(tmp_path / "site")
    hospital.scan_until_now()
    return hospital


def after_a_first_run(folder, store_url=""):
    hospital = Hospital(folder, store_url=store_url)
    hospital.scan_until_now()
    hospital.run()
    hospital.wait(days=1)
    return hospital


@pytest.fixture
def running(copy_of):
    """On each kind of store, a day after a first run over clean history."""
    return copy_of(after_a_first_run)
