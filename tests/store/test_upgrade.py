import shutil
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from monitor.config.site import load_config
from monitor.errors import UserError
from monitor.store import reports, runs, upgrade
from monitor.store.database import Store
from monitor.store.database import store_url as url_of
from monitor.store.schema import metadata
from tests.sites import Hospital, dosewarden, overdose

NEXT_FORMAT = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "next", "{head}"

def upgrade():
    op.add_column("runs", sa.Column("later", sa.Text))
    {ending}
"""


def add_migration(hospital, monkeypatch, ending):
    with hospital.site() as site, site.store.read() as db:
        head = MigrationContext.configure(db).get_current_revision()
    scripts = shutil.copytree(upgrade.MIGRATIONS, hospital.folder / "migrations")
    (scripts / "versions" / "next.py").write_text(NEXT_FORMAT.format(head=head, ending=ending))
    monkeypatch.setattr(upgrade, "MIGRATIONS", scripts)


def test_the_migrations_build_the_schema(tmp_path, store_url):
    with Hospital(tmp_path, store_url=store_url).site() as site, site.store.read() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []


def test_a_migration_backs_up_first(running, monkeypatch):
    add_migration(running, monkeypatch, "pass")
    events = len(running.scores())
    [backup] = running.folder.glob("backups/before-upgrade-*.db")
    with sa.create_engine(f"sqlite:///{backup}", poolclass=sa.NullPool).connect() as db:
        assert db.exec_driver_sql("SELECT COUNT(*) FROM ct_events").scalar() == events


def test_a_migration_that_fails_changes_nothing(running, monkeypatch):
    with monkeypatch.context() as patch:
        add_migration(running, patch, "1 / 0")
        with pytest.raises(ZeroDivisionError):
            running.run()
    with running.site() as site, site.store.read() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []


def test_the_months_that_the_first_format_mailed_are_not_mailed_again(tmp_path, store_url):
    hospital = Hospital(tmp_path, store_url=store_url)
    hospital.scan_until_now()
    with closing(Store(url_of(load_config(hospital.config)))) as store, store.write() as db:
        upgrade.migrate(db, "0001")
        runs.start(db, datetime(2025, 12, 20, tzinfo=UTC))
        for month, suffix in (("December 2025", ".eml"), ("January 2026", ".eml"), ("February 2026", ".html")):
            title = f"St May 2020: Dose committee report, {month}"
            reports.add(db, b"sent", suffix, audience="committee", title=title, at=hospital.now, run_id=1)
    subjects = [message["Subject"] for _ in range(2) for message in hospital.run()]
    assert [subject for subject in subjects if "committee" in subject] == ["Dose committee report, February 2026"]


def test_a_store_from_a_newer_release_is_refused(running):
    with running.site() as site, site.store.write() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UserError, match="newer release"):
        running.run()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes")
def test_what_a_run_writes_is_private_to_its_owner(tmp_path):
    hospital = Hospital(tmp_path)
    hospital.add(overdose("X1", hospital.now))
    before = set(hospital.folder.rglob("*"))
    dosewarden("run", "--config", hospital.config, umask=0)
    written = set(hospital.folder.rglob("*")) - before
    assert {"dosewarden.db", "archive", "outbox"} <= {path.name for path in written}
    assert [path for path in written if path.stat().st_mode & 0o077] == []
