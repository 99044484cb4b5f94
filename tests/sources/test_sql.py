import re
import sqlite3
import sys
import time

import pandas as pd
import pytest
import sqlalchemy as sa
from pydantic import ValidationError

from monitor.errors import UserError
from monitor.sources import database as query
from tests.servers import execute, free_port
from tests.sources.ct_files import LONDON, Feed

EVERYTHING = "SELECT * FROM ct_events"


@pytest.fixture(scope="module")
def databases():
    """One for each server: making a database costs more than most of these tests."""
    return {}


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def url(request, databases, tmp_path, monkeypatch):
    monkeypatch.setattr(query, "BATCH_ROWS", 25)
    monkeypatch.setattr(query, "OVERLAP_ROWS", 10)
    if request.param != "sqlite" and request.param not in databases:
        databases[request.param] = request.getfixturevalue(f"{request.param}_url")
    url = databases.get(request.param, f"sqlite:///{tmp_path}/ris.db")
    stamp = "DATETIME" if request.param == "mariadb" else "TIMESTAMP"
    columns = (
        f"event_id VARCHAR(20), acquired_at {stamp}, ctdivol_mgy NUMERIC(8, 2), updated_at {stamp}, serial INTEGER"
    )
    execute(url, "DROP TABLE IF EXISTS ct_events", f"CREATE TABLE ct_events ({columns})")
    return url


def insert(url, *rows):
    """Rows of id, day of change since New Year, and dose."""
    start, one_day = pd.Timestamp("2025-01-01 09:00"), pd.Timedelta(days=1)
    values = [f"('{n}', '2025-07-01 10:00:00', {dose}, '{start + day * one_day}', {day * 50})" for n, day, dose in rows]
    execute(url, f"INSERT INTO ct_events VALUES {', '.join(values)}")


def history(url, count=100):
    insert(url, *((f"e{day}", day, 7.25) for day in range(count)))


@pytest.mark.parametrize("cursor", ["UPDATED_AT", "serial"])
def test_a_later_run_takes_new_late_and_corrected_rows_but_not_history(url, cursor):
    history(url)
    feed = Feed(url=url, query=EVERYTHING, cursor=cursor)
    first = feed.run()
    assert len(first) == 100
    assert first.loc["e3", ["acquired_at", "ctdivol_mgy"]].tolist() == [
        pd.Timestamp("2025-07-01 10:00", tz=LONDON),
        7.25,
    ]
    insert(url, ("new", 100, 8), ("late", 95, 9), ("very late", 2, 9))
    execute(
        url,
        "UPDATE ct_events SET ctdivol_mgy = 3, updated_at = '2025-04-12 00:00:00', serial = 5050 WHERE event_id = 'e3'",
        "INSERT INTO ct_events VALUES ('unstamped', '2025-07-01 10:00:00', 5, NULL, NULL)",
    )
    second = feed.run()
    assert second.loc[["new", "late", "e3", "unstamped"], "ctdivol_mgy"].tolist() == [8, 9, 3, 5]
    assert len(second) < 20
    assert len(feed.run(full=True)) == 104


def test_rows_tied_across_batches_are_all_taken(url):
    insert(url, *((f"e{number}", 5, 7) for number in range(75)))
    feed = Feed(url=url, query=EVERYTHING, cursor="updated_at")
    assert len(feed.run()) == 75
    insert(url, ("tied", 5, 7))
    assert "tied" in feed.run().index


def test_of_rows_with_one_key_the_latest_counts(url):
    insert(url, ("e50", 300, 1), ("e99", 301, 2))
    history(url)
    feed = Feed(url=url, query=EVERYTHING, cursor="updated_at")
    assert feed.run().loc[["e50", "e99"], "ctdivol_mgy"].tolist() == [1, 2]
    assert feed.notes[0].startswith("2 rows repeat")


def test_equal_rows_without_a_key_are_all_kept_under_the_same_keys_each_run(url):
    history(url, 60)
    feed = Feed(url=url, query="SELECT acquired_at, ctdivol_mgy, updated_at FROM ct_events", cursor="updated_at")
    first = set(feed.run().index)
    insert(url, ("new", 100, 7.25))
    assert len(first) == 60
    assert len(set(feed.run().index) - first) == 1


def test_a_row_stamped_in_the_future_does_not_blind_the_feed(url):
    history(url)
    insert(url, ("typo", 4000, 7))
    feed = Feed(url=url, query=EVERYTHING, cursor="updated_at")
    feed.run()
    insert(url, ("new", 100, 8))
    assert "new" in feed.run().index


def test_a_renumbered_table_is_read_again(url):
    history(url)
    feed = Feed(url=url, query=EVERYTHING, cursor="serial")
    feed.run()
    execute(url, "DELETE FROM ct_events")
    insert(url, ("again", 1, 8))
    assert feed.run().index.tolist() == ["again"]


def test_a_cursor_that_is_an_identifier_stays_out_of_the_mark(url):
    history(url)
    feed = Feed(url=url, query=EVERYTHING, cursor="event_id")
    feed.run()
    assert re.fullmatch("[0-9a-f]{16}", feed.mark["stamp"])
    assert feed.mark == {"stamp": feed.mark["stamp"], "reached": {}}
    insert(url, ("e100", 100, 8))  # as text, this sorts before e99
    assert "e100" in feed.run().index


def test_a_query_is_taken_as_people_write_it(url):
    history(url)
    text = """-- the physicist's view; do not edit
        WITH recent AS (SELECT * FROM ct_events WHERE event_id LIKE 'e%' AND event_id <> 'a :b; --')
        SELECT serial AS "Row", acquired_at AS "Study date", ctdivol_mgy AS "CTDIvol (cGy)", updated_at AS "Changed %"
        FROM recent /* all; of it */ ORDER BY 1; -- done"""
    feed = Feed(url=url, query=text, key="row", cursor="Changed %")
    assert feed.run().loc["50", "ctdivol_mgy"] == 72.5
    assert len(feed.run()) < 20


def test_an_empty_table_is_no_failure(url):
    assert Feed(url=url, query=EVERYTHING, cursor="serial").run().empty


@pytest.mark.parametrize(
    "text",
    [
        "DELETE FROM ct_events",
        "SELECT * FROM ct_events; COMMIT; DELETE FROM ct_events",
        "WITH gone AS (DELETE FROM ct_events RETURNING *) SELECT * FROM gone",
        "WITH kept AS (SELECT 1) DELETE FROM ct_events RETURNING *",
    ],
)
def test_a_query_that_writes_is_refused(url, text):
    history(url, 3)
    with pytest.raises(UserError, match="query"):
        Feed(url=url, query=text).run()
    assert len(Feed(url=url, query=EVERYTHING).run()) == 3


@pytest.mark.parametrize("url", ["postgres", "mariadb"], indirect=True)
def test_the_server_refuses_a_function_that_writes(url):
    history(url, 3)
    bodies = {
        "post": "LANGUAGE sql AS 'DELETE FROM ct_events; SELECT 1'",
        "mysq": "BEGIN INSERT INTO visits VALUES (1); RETURN 1; END",
    }
    execute(url, "CREATE TABLE visits (n INTEGER)", f"CREATE FUNCTION tidy() RETURNS INTEGER {bodies[url[:4]]}")
    with pytest.raises(UserError, match="only ever read"):
        Feed(url=url, query="SELECT e.*, tidy() AS pitch FROM ct_events e").run()


def test_a_slow_query_times_out(url):
    history(url, 100)
    slow = {"post": "pg_sleep(30) IS NULL", "mysq": "SLEEP(3) = 1"}.get(url[:4]) or (
        "(SELECT COUNT(*) FROM ct_events a, ct_events b, ct_events c, ct_events d, ct_events f) = 0"
    )
    started = time.monotonic()
    with pytest.raises(UserError, match="within 1 s"):
        Feed(url=url, query=f"{EVERYTHING} WHERE event_id = 'e1' AND {slow}", timeout_s=1).run()
    assert time.monotonic() - started < 20


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"query": "SELECT * FROM ct_evnets"}, 'table that does not exist .see "ct_evnets"'),
        ({"query": "SELECT dose FROM ct_events"}, 'column that does not exist .see "dose"'),
        ({"query": "SELECT * FROM WHERE"}, "not valid SQL"),
        ({"query": "SELECT event_id, ctdivol_mgy FROM ct_events"}, "no column was found for acquired_at"),
        ({"query": EVERYTHING, "cursor": "changed"}, 'cursor = "changed" names no column'),
        ({"query": EVERYTHING, "key": "id"}, 'key = "id" names no column'),
    ],
)
def test_a_mistake_in_the_source_is_named(url, keys, message):
    with pytest.raises(UserError, match=message):
        Feed(url=url, **keys).run()


def test_a_drivers_error_quotes_no_patient(postgres_url):
    text = "SELECT now() AS acquired_at, name::int AS dlp FROM people"
    execute(postgres_url, "CREATE TABLE people AS SELECT 'Ada Lovelace'::text AS name")
    with pytest.raises(UserError, match="failed on a value") as caught:
        Feed(url=postgres_url, query=text).run()
    assert "Lovelace" not in str(caught.value)
    assert caught.value.__suppress_context__


def test_one_impossible_value_rejects_only_its_row(url):
    history(url, 3)
    never = {"post": "infinity", "mysq": "0000-00-00 00:00:00"}.get(url[:4], "soon")
    execute(url, f"INSERT INTO ct_events VALUES ('odd', '{never}', 7, '{never}', 1)")
    rows = Feed(url=url, query=EVERYTHING, cursor="updated_at").run()
    assert rows["status"].to_dict() == {"e0": "", "e1": "", "e2": "", "odd": "rejected"}


def test_passwords_come_from_the_environment_or_a_file(mariadb_url, tmp_path, monkeypatch):
    execute(
        mariadb_url,
        "CREATE TABLE ct_events AS SELECT DATE '2025-01-05' AS study_date, TIME '10:30:00' AS study_time, 400 AS dlp",
        "CREATE OR REPLACE USER reader@localhost IDENTIFIED BY 'p@ss/wörd'",
        "GRANT SELECT ON ct_events TO reader@localhost",
    )
    keys = {"url": mariadb_url.replace("+pymysql://root", "://reader"), "query": EVERYTHING}
    (tmp_path / "secret").write_text("p@ss/wörd\r\n", "utf-8-sig")
    rows = Feed(tmp_path, password_file="secret", **keys).run()
    assert rows["acquired_at"].tolist() == [pd.Timestamp("2025-01-05 10:30", tz=LONDON)]
    feed = Feed(password_env="RIS_PASSWORD", **keys)
    with pytest.raises(UserError, match="password_env names is not set"):
        feed.run()
    monkeypatch.setenv("RIS_PASSWORD", "wrong")
    with pytest.raises(UserError, match="refused the login"):
        feed.run()
    monkeypatch.setenv("RIS_PASSWORD", "p@ss/wörd")
    assert len(feed.run()) == 1


@pytest.mark.parametrize("url", ["postgres", "mariadb"], indirect=True)
def test_a_dead_server_or_a_wrong_database_is_named_without_the_password(url):
    def failure(**changes):
        changed = sa.make_url(url).set(**changes).render_as_string(hide_password=False)
        with pytest.raises(UserError) as caught:
            Feed(url=changed, query=EVERYTHING).run()
        return str(caught.value)

    dead = failure(port=free_port(), password="hunter2")
    assert "cannot be reached" in dead
    assert "hunter2" not in dead
    assert "no such database" in failure(database="mistyped")


@pytest.mark.parametrize(
    ("address", "driver", "extra"),
    [
        ("postgres", "psycopg", "postgresql"),
        ("mariadb", "pymysql", "mysql"),
        ("mssql", "pyodbc", "mssql"),
        ("oracle", "oracledb", "oracle"),
    ],
)
def test_a_missing_driver_gets_its_install_command(monkeypatch, address, driver, extra):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(UserError, match=rf'pip install "dosewarden\[{extra}\]"'):
        Feed(url=f"{address}://reader@127.0.0.1:{free_port()}/dose", query=EVERYTHING).run()


def test_a_mistyped_sqlite_path_creates_nothing(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        Feed(tmp_path, url="sqlite:///ris.db", query=EVERYTHING).run()
    assert not list(tmp_path.iterdir())


def test_sqlites_mixed_and_miscoded_cells_spoil_nothing_else(tmp_path):
    execute(
        f"sqlite:///{tmp_path}/ris.db",
        "CREATE TABLE ct_events (event_id, acquired_at, protocol, dlp)",
        "INSERT INTO ct_events VALUES (9007199254740993, '2025-01-05', CAST(x'4bf6' AS TEXT), '1,5'),"
        " ('b', '2025-01-05T10:00:00Z', 7, 2.125), (NULL, 20250105, NULL, 'high')",
    )
    rows = Feed(tmp_path, url="sqlite:///ris.db", query=EVERYTHING).run()
    assert rows.loc[["9007199254740993", "b"], "dlp_mgycm"].tolist() == [1.5, 2.125]
    assert rows["reason"].tolist() == ["", "", "the dose is not a number"]


def test_plan_rows_point_to_files_beside_the_config(tmp_path):
    rows = pd.DataFrame({"plan_id": [1, 2], "finished_at": "2025-01-05", "path": ["rt/1", None], "rx_dose": [6000, 55]})
    database = sqlite3.connect(tmp_path / "tps #1.db")
    rows.to_sql("plans", database)
    database.close()
    read = Feed(tmp_path, records="plans", url="sqlite:///tps #1.db", query="SELECT * FROM plans").run()
    assert read.loc["1", ["path", "prescription_gy", "status"]].tolist() == [str(tmp_path / "rt" / "1"), 60, ""]
    assert read.loc["2", "reason"] == "path is missing or cannot be read"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "either url"),
        ({"url": "sqlite:///a"}, "needs a query"),
        ({"path": "a", "cursor": "b"}, "only goes with url"),
        ({"url": "sqlite:///a", "preset": "dvha", "records": "ct"}, 'records = "plans"'),
    ],
)
def test_keys_that_do_not_go_together_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        Feed(**keys)
