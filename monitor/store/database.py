"""Connections, transactions and the lock that keeps runs from overlapping."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, OperationalError

from monitor.config.base import read_secret
from monitor.config.site import Config
from monitor.errors import UserError

WRITE_LOCK, RUN_LOCK = 0x646F7365, 0x646F7366  # PostgreSQL advisory locks
BUSY_TIMEOUT_S = 300


class Busy(UserError):
    """Another process is in the middle of a run."""


class StoreError(UserError):
    """The store's database is down, full or locked."""


def store_url(config: Config) -> URL:
    try:
        url = make_url(config.store.url or "sqlite:///dosewarden.db")
    except (ArgumentError, ValueError):
        raise UserError('store.url is not a URL. Write it like "postgresql://dosewarden@host/dosewarden".') from None
    if url.get_backend_name() == "sqlite":
        return url.set(database=str(config.folder / (url.database or "dosewarden.db")))
    password = read_secret(config.store.password_env, config.store.password_file)
    return url.set(drivername="postgresql+psycopg", password=password or url.password)


def _prepare_sqlite(connection: Any, _record: Any) -> None:
    connection.isolation_level = None  # BEGIN is explicit, or DDL would survive a rollback
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON", "cache_size=-65536"):
        connection.execute(f"PRAGMA {pragma}")


class Store:
    def __init__(self, url: URL) -> None:
        self.url = url
        self.file = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
        self._dry_run: Connection | None = None
        arguments = {"timeout": BUSY_TIMEOUT_S} if self.file else {"connect_timeout": 30}
        try:
            self.engine = create_engine(url, hide_parameters=True, pool_pre_ping=True, connect_args=arguments)
        except ImportError:
            raise UserError('store.url needs the PostgreSQL driver: pip install "psycopg[binary]"') from None
        if self.file:
            event.listen(self.engine, "connect", _prepare_sqlite)

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _failures_explained(self) -> Iterator[None]:
        try:
            yield
        except OperationalError as error:
            # The first line is the server's fixed text; later ones may quote a row.
            raise StoreError(f"The store cannot be used: {str(error.orig).splitlines()[0]}") from None

    @contextmanager
    def _transaction(self, *, writing: bool) -> Iterator[Connection]:
        with self._failures_explained():
            if self._dry_run is not None:
                with self._dry_run.begin_nested():
                    yield self._dry_run
                return
            with self.engine.connect() as db:
                if self.file:
                    db.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
                elif writing:
                    db.execute(select(func.pg_advisory_xact_lock(WRITE_LOCK)))
                else:
                    db.execution_options(isolation_level="REPEATABLE READ")
                yield db
                db.commit()

    def read(self) -> AbstractContextManager[Connection]:
        """One consistent view of the store, which waits for no writer."""
        return self._transaction(writing=False)

    def write(self) -> AbstractContextManager[Connection]:
        """All or nothing, and one writer at a time. Never open one inside another."""
        return self._transaction(writing=True)

    @contextmanager
    def dry_run(self) -> Iterator[None]:
        """Undo, at the end, everything that was written inside."""
        with self.write() as db:
            self._dry_run = db
            try:
                yield
            finally:
                self._dry_run = None
                db.rollback()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold the run lock. The system frees it when its holder dies."""
        busy = Busy("Another dosewarden process is in the middle of a run on this store. Try again when it ends.")
        if self.file:
            try:
                lock = FileLock(self.file.with_suffix(".lock"), mode=0o600).acquire(timeout=0)
            except Timeout:
                raise busy from None
            with lock:
                yield
            return
        with self._failures_explained(), self.engine.connect() as db:
            db.execution_options(isolation_level="AUTOCOMMIT")
            try:
                if not db.scalar(select(func.pg_try_advisory_lock(RUN_LOCK))):
                    raise busy
                yield
            finally:
                db.invalidate()  # ending the session frees the lock
