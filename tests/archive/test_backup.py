import os
import sqlite3
import zipfile
from contextlib import closing

import pytest
import sqlalchemy as sa

from monitor.archive import backup
from monitor.archive.backup import back_up, restore
from monitor.errors import UserError
from monitor.service.run import run_now
from monitor.store import chain, schema
from tests.archive.site import SETTINGS, SOURCES, command, faults
from tests.sites import Hospital, overdose


def every_row(hospital):
    with hospital.site() as site, site.store.read() as db:
        return {
            name: db.execute(sa.select(table).order_by(*table.primary_key)).all()
            for name, table in schema.metadata.tables.items()
        }


def files(folder):
    return {
        path.relative_to(folder): path.read_bytes()
        for name in ("archive", "rules", "reports")
        for path in (folder / name).rglob("*.*")
    }


def test_a_site_comes_back_whole_from_either_store_and_runs_on(original, archived, tmp_path):
    (archived.folder / "reports").mkdir()
    (archived.folder / "reports" / "committee.css").write_text("h1 { color: teal }")
    (archived.folder / "ris.password").write_text("secret")
    assert command(archived, "backup", "--out", tmp_path / "site.zip").exit_code == 0
    assert os.name == "nt" or (tmp_path / "site.zip").stat().st_mode & 0o077 == 0
    with zipfile.ZipFile(tmp_path / "site.zip") as bundle:
        assert bundle.read("dosewarden.toml") == archived.config.read_bytes()
        assert "ris.password" not in bundle.namelist()

    again = Hospital(tmp_path / "again", source_url=archived.url, sources=SOURCES, settings=SETTINGS)
    result = command(again, "restore", tmp_path / "site.zip")
    assert result.exit_code == 0 and "The archive is intact" in result.output
    assert every_row(again) == every_row(archived) == every_row(original)
    assert files(again.folder) == files(archived.folder)

    again.now = archived.now
    again.add(overdose("LATER", again.now))
    again.wait(days=1)
    again.run()
    assert len(again.scores()) == len(archived.scores()) + 1
    assert again.problems() == faults(again) == []


def test_a_run_in_the_middle_of_a_backup_is_wholly_left_out(archived, tmp_path, monkeypatch):
    take_snapshot = backup.snapshot
    with archived.site() as site:

        def snapshot_during_a_write_and_then_run(store, target):
            with store.write() as db:
                db.execute(schema.reviews.delete())
                take_snapshot(store, target)
                db.rollback()
            run_now(site)

        with site.store.read() as db:
            head = chain.head(db)
        monkeypatch.setattr(backup, "snapshot", snapshot_during_a_write_and_then_run)
        done = back_up(site, archived.config)
    again = Hospital(tmp_path / "again")
    verdict = restore(done.file, again.config)
    assert (verdict.faults, verdict.head, done.head) == ((), head, head)
    assert len(files(again.folder)) < len(files(archived.folder))


def test_a_restore_into_a_new_folder_brings_the_config(original, tmp_path):
    assert restore(original.backup, tmp_path / "new" / "dosewarden.toml").faults == ()
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == [
        "archive",
        "dosewarden.db",
        "dosewarden.toml",
        "rules",
    ]


def test_a_restore_overwrites_nothing(original, archived, tmp_path):
    with pytest.raises(UserError, match="overwrites nothing"):
        restore(original.backup, archived.config)
    other = Hospital(tmp_path / "other")
    (other.folder / "rules/ct").mkdir(parents=True)
    (other.folder / "rules/ct/site.toml").write_text("# newer")
    with pytest.raises(UserError, match=r"rules/ct/site\.toml differs"):
        restore(original.backup, other.config)
    assert not (other.folder / "archive").exists()


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:5000] + bytes(64) + b[5064:], lambda b: b""]
)
def test_a_damaged_backup_is_refused_and_leaves_nothing(original, tmp_path, damage):
    (tmp_path / "bad.zip").write_bytes(damage(original.backup.read_bytes()))
    with pytest.raises(UserError, match="is damaged"):
        restore(tmp_path / "bad.zip", tmp_path / "new" / "dosewarden.toml")
    assert list((tmp_path / "new").iterdir()) == []


def test_a_backup_from_a_newer_release_is_refused(original, tmp_path):
    with zipfile.ZipFile(original.backup) as bundle:
        store = bundle.extract("store.db", tmp_path)
    with closing(sqlite3.connect(store)) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    with zipfile.ZipFile(tmp_path / "newer.zip", "w") as bundle:
        bundle.write(store, "store.db")
        bundle.write(original.config, "dosewarden.toml")
    with pytest.raises(UserError, match="newer release"):
        restore(tmp_path / "newer.zip", tmp_path / "new" / "dosewarden.toml")


def test_a_lost_report_is_named_and_the_rest_is_saved(archived):
    lost = next(archived.folder.glob("archive/*/*.html"))
    lost.unlink()
    result = command(archived, "backup")
    assert result.exit_code == 1 and f"{lost.name} is missing" in result.output
    assert len(list(archived.folder.glob("backups/*"))) == 1
