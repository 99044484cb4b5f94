"""A consistent copy of a store that is in use, as one SQLite file, and the way back from such a file."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from sqlalchemy import JSON, URL, Column, Connection, DateTime, MetaData, Text, cast, func, inspect, select

from monitor.errors import UserError
from monitor.files import whole_file
from monitor.store.bulk import CHUNK_ROWS, insert_frame
from monitor.store.database import Store
from monitor.store.upgrade import migrate, store_format

BODIES_AT_ONCE = 20


@contextmanager
def open_snapshot(file: Path) -> Iterator[Store]:
    with closing(Store(URL.create("sqlite", database=str(file)))) as store:
        yield store


@contextmanager
def outside_transaction(store: Store) -> Iterator[Connection]:
    """Neither database can VACUUM inside one."""
    with store.read() as db:
        if store.file:
            db.exec_driver_sql("COMMIT")
        else:
            db.execution_options(isolation_level="AUTOCOMMIT")
        yield db


def _portable(column: Column[Any], db: Connection) -> Any:
    """Times and JSON travel as the text that SQLite keeps, which PostgreSQL reads too."""
    if isinstance(column.type, DateTime) and db.dialect.name == "postgresql":
        return func.to_char(column, "YYYY-MM-DD HH24:MI:SS.US")
    return cast(column, Text) if isinstance(column.type, JSON) else column


def _pages(db: Connection, columns: list[Column[Any]]) -> Iterator[pd.DataFrame]:
    """Through the driver's own cursor, which on PostgreSQL must be named or it would fetch a whole table."""
    names = [column.name for column in columns]
    query = select(*(_portable(column, db) for column in columns)).compile(db, compile_kwargs={"literal_binds": True})
    cursor_name = ["copy"] if db.dialect.name == "postgresql" else []
    with closing(db.connection.cursor(*cursor_name)) as cursor:
        cursor.execute(str(query))
        while rows := cursor.fetchmany(BODIES_AT_ONCE if "body" in names else CHUNK_ROWS):
            yield pd.DataFrame(rows, columns=names, dtype=object)


def _copy(source: Store, target: Store) -> None:
    """The migrations build the target's tables, in the source's format, so that later ones find what they expect."""
    with source.read() as origin, target.write() as copy:
        migrate(copy, store_format(origin))
        tables = MetaData()
        tables.reflect(copy)
        for table in tables.sorted_tables:
            if table.name != "alembic_version":
                for page in _pages(origin, list(table.columns)):
                    insert_frame(copy, table, page)


def snapshot(store: Store, target: Path) -> None:
    with whole_file(target) as partial:
        if store.file:
            with outside_transaction(store) as db:
                db.exec_driver_sql("VACUUM INTO ?", (str(partial),))  # a copy of the file alone would lose commits
        else:
            with open_snapshot(partial) as copy:
                _copy(store, copy)


def require_empty(store: Store) -> None:
    if store.file:
        # A log left beside the restored file would be replayed into it.
        names = (store.file, store.file.with_name(f"{store.file.name}-wal"))
        if found := next((file for file in names if file.exists()), None):
            raise UserError(f"{found} exists, and a restore overwrites nothing. Move it away, or use a new folder.")
        return
    with store.read() as db:
        if inspect(db).get_table_names():
            raise UserError(
                "The database in store.url has tables, and a restore overwrites nothing. "
                "Empty it, or restore beside a config that names a new database."
            )


def load_snapshot(file: Path, store: Store) -> None:
    """Into an empty store. `file` is used up."""
    if store.file:
        store.file.parent.mkdir(parents=True, exist_ok=True)
        file.chmod(0o600)
        shutil.move(file, store.file)
        return
    with open_snapshot(file) as source:
        _copy(source, store)
