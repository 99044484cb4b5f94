"""A site's own query, over a connection that can only read, from a little before where the last run ended."""

import re
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import date, timedelta
from decimal import Decimal
from operator import methodcaller
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from monitor.config.base import read_secret
from monitor.config.sources import Source
from monitor.errors import UserError
from monitor.sources.batch import BATCH_ROWS, Batch, Mark
from monitor.sources.columns.cells import cells_of
from monitor.sources.columns.convert import Converter, Reading
from monitor.sources.columns.identity import Tally, newest_only

_CONNECT_TIMEOUT_S = 20  # a server that is up answers well within this
_DRIVERS = {"postgresql": "psycopg", "mysql": "pymysql", "mariadb": "pymysql", "oracle": "oracledb"}
_EXTRAS = {**_DRIVERS, "mssql": "pyodbc"}  # SQLAlchemy picks that one by itself
_QUOTED = re.compile(r"""('[^']*'|"[^"]*"|`[^`]*`)|--[^\n]*|/\*.*?\*/""", re.DOTALL)

# Patterns over the driver's code and text: SQLSTATEs, MySQL's and Oracle's numbers, and SQLite's wording.
_CAUSES = {
    r"^(57014|HYT00|1969|3024)\b|interrupted|during query \(timed out|DPY-4024": (
        "the database did not answer the query within {timeout_s} s. Index its cursor column, or raise timeout_s."
    ),
    r"^(25006|1792|0A000)\b|readonly|ORA-01456": "the query tries to write or lock. A source is only ever read.",
    r"^22\w{3}\b|ORA-01722": "the query failed on a value in one of the rows. Look at its casts and divisions.",
    r"^(28\w{3}|1045|1698)\b|authentication failed|no password supplied|role .* does not exist|pg_hba|ORA-01017": (
        "the database refused the login. Check the user in url, and password_env or password_file."
    ),
    r"^(3D000|1049)\b|database .* does not exist": "the server has no such database. Check the end of url.",
    r"^(42501|1044|1142|1143)\b|permission denied|ORA-01031": "the login may not read this data. Grant it SELECT.",
    r"^(42P01|42S02|1146)\b|no such table|ORA-00942": "the query names a table that does not exist{name}.",
    r"^(42703|42S22|1054)\b|no such column|ORA-00904": "the query names a column that does not exist{name}.",
    r"^(42702|1052|1060)\b|ambiguous": "the query has two columns of one name{name}. Rename one with AS.",
    r"^(42\w{3}|1064|1305)\b|syntax error|no such function|incomplete input|ORA-009": (
        "the query is not valid SQL{name}."
    ),
    r"is locked": "another program has locked the SQLite file.",
    r"not a database|malformed|unable to open": (
        "the file in url is no SQLite database, is damaged, or may not be read."
    ),
    r"^IM002\b": "the ODBC driver that url names is not installed.",
    r"\bssl\b|certificate": "the encrypted connection failed. Check the TLS options in url.",
    r"^(08\w{3}|57P0\d|200[2356]|2013)\b|connect|resolve|host name|DPY-6005": (
        "the database server cannot be reached, or hung up. Check that it is running, and the host and port in url."
    ),
}
_NAMED = re.compile(r"""(?:relation|column|table|function|near):? ["']?([\w.]+)""", re.IGNORECASE)
# Reading this many rows again catches late commits, and a few rows dated in the future cannot blind the feed.
OVERLAP_ROWS = 1000
_FROM_MARK: dict[str, Any] = {"date": date.fromisoformat, "bytes": bytes.fromhex, "number": int, "text": str}


def one_select(query: str) -> str:
    """The query without its comments and last semicolon, ready to be wrapped in another."""
    bare = _QUOTED.sub(lambda found: found[1] or " ", query).strip().rstrip("; \t\r\n")
    if ";" in _QUOTED.sub("", bare) or not re.match(r"[(\s]*(select|with)\b", bare, re.IGNORECASE):
        raise UserError("query must be one SELECT statement: a source is only ever read.")
    return verbatim(bare)


def verbatim(sql: str) -> str:
    """SQLAlchemy would take a colon for the start of a parameter."""
    return sql.replace(":", r"\:")


class Database:
    def __init__(self, connection: sa.Connection, timeout_s: int) -> None:
        self._connection, self._timeout_s = connection, timeout_s
        self._restart_clock()
        self._restrict()

    def quote(self, name: str) -> str:
        return self._connection.dialect.identifier_preparer.quote(name).replace("%%", "%")

    def tables(self) -> list[str]:
        inspector = sa.inspect(self._connection)
        return [*inspector.get_table_names(), *inspector.get_view_names()]

    def columns(self, table: str) -> list[str]:
        """From the catalogue, which answers even where the login may not read the table."""
        return [column["name"] for column in sa.inspect(self._connection).get_columns(table)]

    def primary_key(self, table: str) -> list[str]:
        return sa.inspect(self._connection).get_pk_constraint(table)["constrained_columns"]

    def headers(self, query: str) -> list[str]:
        with self._execute(f"SELECT * FROM ({query}) q WHERE 1 = 0", {}) as result:
            return list(result.keys())

    def rows(self, query: str, values: Mapping[str, Any] | None = None) -> list[sa.Row[Any]]:
        return list(self._execute(query, values or {}))

    def pages(self, query: str, values: Mapping[str, Any], size: int) -> Iterator[Sequence[sa.Row[Any]]]:
        """One statement, fetched in parts: there is no page edge at which tied rows could be lost."""
        with self._execute(query, values) as result:
            while len(page := result.fetchmany(size)) == size:
                yield page
                self._restart_clock()
        yield page

    def _execute(self, query: str, values: Mapping[str, Any]) -> sa.CursorResult[Any]:
        self._restart_clock()
        return self._connection.execute(sa.text(query), values, execution_options={"stream_results": True})

    def _restart_clock(self) -> None:
        self._deadline = time.monotonic() + self._timeout_s

    def _restrict(self) -> None:
        run, dialect = self._connection.exec_driver_sql, self._connection.dialect
        driver: Any = self._connection.connection.driver_connection
        if dialect.name == "sqlite":
            run("PRAGMA query_only = ON")
            driver.set_progress_handler(lambda: time.monotonic() > self._deadline, 100_000)
            driver.text_factory = methodcaller("decode", "utf-8", "replace")
        elif dialect.name == "postgresql":
            run("SET TRANSACTION READ ONLY")
            run(f"SET LOCAL statement_timeout = {self._timeout_s * 1000}")
            run("SET LOCAL DateStyle = ISO")
            run("SET LOCAL cursor_tuple_fraction = 1")
            if dialect.driver == "psycopg":
                _load_plainly(driver)
        elif dialect.name in ("mysql", "mariadb"):
            run("SET SESSION net_write_timeout = 3600")  # the server waits while a batch is stored
            # The client's timeout does not stop a query on the server. This does, and also counts that waiting.
            mariadb = getattr(dialect, "is_mariadb", False)
            limit, per_second = ("max_statement_time", 1) if mariadb else ("max_execution_time", 1000)
            run(f"SET SESSION {limit} = {10 * self._timeout_s * per_second}")
            run("START TRANSACTION READ ONLY")
        elif dialect.name == "oracle":
            run("SET TRANSACTION READ ONLY")
            driver.call_timeout = self._timeout_s * 1000
        elif dialect.driver == "pyodbc":
            driver.timeout = self._timeout_s


def _load_plainly(driver: Any) -> None:
    """Times come as text, so that one 'infinity' cannot fail a whole query; and NUMERIC as float."""
    from psycopg.types.numeric import FloatLoader
    from psycopg.types.string import TextLoader

    for name in ("date", "time", "timestamp", "timestamptz"):
        driver.adapters.register_loader(name, TextLoader)
    driver.adapters.register_loader("numeric", FloatLoader)


@contextmanager
def connect(source: Source) -> Iterator[Database]:
    """Nothing is ever committed. A driver's error leaves as a UserError that quotes no value."""
    url = parse_url(source.url or "")
    password = read_secret(source.password_env, source.password_file)
    if source.password_env and password is None:
        raise UserError("the variable that password_env names is not set in this environment.")
    url = url.set(password=password)
    try:
        engine = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True, **_options(url, source))
    except (ImportError, sa.exc.NoSuchModuleError):
        raise UserError(_missing_driver(url)) from None
    except (sa.exc.ArgumentError, ValueError, TypeError):
        raise UserError("url has a part that its driver does not accept. Check what follows the ?.") from None
    try:
        with closing(engine.connect()) as connection:
            yield Database(connection, source.timeout_s)
    except sa.exc.SQLAlchemyError as error:
        raise UserError(_explain(error, source)) from None


def parse_url(text: str) -> sa.URL:
    try:
        url = sa.make_url(text.strip())
    except (sa.exc.ArgumentError, ValueError):
        raise UserError('url is not a database URL. One looks like "postgresql://reader@host/database".') from None
    backend = "postgresql" if url.drivername == "postgres" else url.drivername
    return url.set(drivername=f"{backend}+{_DRIVERS[backend]}") if backend in _DRIVERS else url


def _options(url: sa.URL, source: Source) -> dict[str, Any]:
    wait_s = min(source.timeout_s, _CONNECT_TIMEOUT_S)
    if url.get_backend_name() == "sqlite":
        path = (source.folder / Path((url.database or "").removeprefix("file:")).expanduser()).absolute()
        if not path.is_file():
            raise UserError("the SQLite file in url does not exist. A relative path starts at the config file.")
        return {"creator": lambda: sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=wait_s)}
    timeouts = {"connect_timeout": wait_s}
    libpq = {**timeouts, "keepalives_idle": 60, "application_name": "dosewarden", "client_encoding": "utf8"}
    mysql = {**timeouts, "read_timeout": source.timeout_s, "write_timeout": source.timeout_s}
    by_driver: dict[str, dict[str, Any]] = {
        "psycopg": libpq,
        "psycopg2": libpq,
        "pymysql": {**mysql, "password": str(url.password or "").encode()},  # it would send text as Latin-1
        "mysqldb": mysql,
        "pyodbc": {"timeout": wait_s},
        "pymssql": {"login_timeout": wait_s, "timeout": source.timeout_s},
    }
    defaults = by_driver.get(url.get_driver_name(), {})
    return {"connect_args": {name: value for name, value in defaults.items() if name not in url.query}}


def _explain(error: sa.exc.SQLAlchemyError, source: Source) -> str:
    cause = getattr(error, "orig", None) or error
    first = cause.args[0] if cause.args else ""
    state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
    code = str(first if isinstance(first, int) or not state else state)
    code = code if re.fullmatch(r"[0-9A-Z]{4,5}", code) else ""
    text = f"{code} {cause}"
    # A name is repeated only when the user's own query holds it.
    names = [found.rpartition(".")[2] for found in _NAMED.findall(text)]
    own = [name for name in names if name and re.search(rf"\b{name}\b", source.query or "", re.IGNORECASE)]
    for pattern, message in _CAUSES.items():
        if re.search(pattern, text, re.IGNORECASE):
            return message.format(timeout_s=source.timeout_s, name=f' (see "{own[0]}")' if own else "")
    return f"the database reported {type(cause).__name__} {code}".strip() + ". Try the query in its own client."


def _missing_driver(url: sa.URL) -> str:
    backend, _, driver = url.drivername.replace("mariadb", "mysql", 1).partition("+")
    if backend not in _EXTRAS:
        mend = "Check the start of url, or install its SQLAlchemy dialect."
        return f'no driver is installed for "{url.drivername}". {mend}'
    mend = f'Install it with: pip install "dosewarden[{backend}]"'
    if driver not in ("", _EXTRAS[backend]):
        mend += f', and start url with "{backend}+{_EXTRAS[backend]}://"'
    return f"the {backend} driver is not installed. {mend}"


def read_query(source: Source, mark: Mark, reading: Reading) -> Iterator[Batch]:
    """Newest first, so that of several rows with one key the latest is taken. The mark moves with the last batch."""
    query = one_select(source.query or "")
    with connect(source) as database:
        converter = Converter(database.headers(query), reading)
        cursor = None if source.cursor is None else converter.locate(source.cursor)
        if source.cursor is not None and cursor is None:
            raise UserError(f'cursor = "{source.cursor}" names no column of the query. Select it, or remove cursor.')
        if not converter.keyed:
            cursor = None  # equal rows without a key are told apart by counting them, which takes the whole table
        newest: list[Any] = []
        tally = Tally()
        repeats = 0
        for page in _pages(database, query, None if cursor is None else converter.headers[cursor], mark):
            if cursor is not None and len(newest) < OVERLAP_ROWS:
                newest += [row[cursor] for row in page if row[cursor] is not None][:OVERLAP_ROWS]
            converted = converter.convert(cells_of(page if cursor is None else page[::-1], converter.positions))
            rows = newest_only(converted, tally)
            repeats += len(converted) - len(rows)
            if len(page) == BATCH_ROWS:
                yield Batch(rows, mark)
    notes = converter.notes
    if repeats:
        notes.append(f"{repeats:,} rows repeat another row's key, and count once. Is key unique to each record?")
    yield Batch(rows, _next_mark(newest, source.overlap_days), tuple(notes))


def _pages(database: Database, query: str, cursor: str | None, mark: Mark) -> Iterator[Sequence[Any]]:
    everything = f"SELECT * FROM ({query}) q"
    if cursor is None:
        return database.pages(everything, {}, BATCH_ROWS)
    column = f"q.{verbatim(database.quote(cursor))}"
    if "since" in mark:
        since = {"since": _FROM_MARK[mark["type"]](mark["since"])}
        recent = f"{everything} WHERE {column} >= :since"
        # With fewer rows than last time, the table was restored or renumbered.
        if database.rows(f"SELECT COUNT(*) FROM ({recent}) r", since)[0][0] >= OVERLAP_ROWS:
            return database.pages(f"{recent} OR {column} IS NULL ORDER BY {column} DESC", since, BATCH_ROWS)
    return database.pages(f"{everything} ORDER BY {column} DESC", {}, BATCH_ROWS)


def _next_mark(newest: list[Any], overlap_days: int) -> Mark:
    """Where the next run starts, rounded down so that it identifies no record. Empty means the beginning."""
    if len(newest) < OVERLAP_ROWS:
        return {}
    last = newest[OVERLAP_ROWS - 1]
    if isinstance(last, int | float | Decimal) and abs(float(last)) < float("inf"):
        return {"type": "number", "since": int(last) // 100 * 100}
    if isinstance(last, bytes):  # SQL Server's rowversion
        return {"type": "bytes", "since": last.hex()}
    if day := _day(last):
        latest = min(_day(newest[0]) or day, date.today())
        # A day's margin, because text with a UTC offset does not sort in the order of time.
        since = min(day - timedelta(days=1), latest - timedelta(days=overlap_days))
        return {"type": "text" if isinstance(last, str) else "date", "since": since.isoformat()}
    return {}  # other text, such as 31/01/2025 or A9 and A10, does not sort as it grows


def _day(value: Any) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(str(value)[:10]) if re.match(r"(19|20)\d\d-", str(value)) else None
    return None
