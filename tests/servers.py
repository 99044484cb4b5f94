"""Throwaway PostgreSQL and MariaDB servers, each in its own folder and on its own port."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa


def program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, debian)]))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def execute(url, *statements):
    engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as connection:
        for statement in statements:
            connection.execute(sa.text(statement))


@contextmanager
def _server(install, start, url, stop_signal):
    """Yield a function that makes a database and returns its URL. It is empty, or on PostgreSQL a copy of another."""
    with tempfile.TemporaryDirectory(prefix="dosewarden-") as folder, tempfile.TemporaryFile("w+") as log:
        options = {"cwd": folder, "stdout": log, "stderr": log}
        if os.name == "posix" and os.geteuid() == 0:  # neither server runs as root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"

        def failure():
            log.seek(0)
            return RuntimeError(f"the server did not start:\n{log.read()}")

        if subprocess.run([part.format(folder) for part in install], **options).returncode:
            raise failure()
        process = subprocess.Popen([part.format(folder) for part in start], **options)
        try:
            deadline = time.monotonic() + 120
            while not _answers(url):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise failure()
                time.sleep(0.1)
            names = (f"hospital_{number}" for number in itertools.count())

            def new_database(copy_of=""):
                name = next(names)
                template = f"TEMPLATE {copy_of.rpartition('/')[2]}" if copy_of else ""
                execute(url, f"CREATE DATABASE {name} {template}")
                return f"{url.rpartition('/')[0]}/{name}"

            yield new_database
        finally:
            process.send_signal(stop_signal if os.name == "posix" else signal.SIGTERM)
            process.wait()


def _answers(url):
    try:
        execute(url, "SELECT 1")
    except sa.exc.OperationalError:
        return False
    return True


def postgres_server():
    port = free_port()
    install = [program("initdb"), "-D", "{}/data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "-N"]
    start = [program("postgres"), "-D", "{}/data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
    start += ["--autovacuum=off", "--full-page-writes=off"]
    return _server(install, start, f"postgresql+psycopg://postgres@127.0.0.1:{port}/postgres", signal.SIGINT)


def mariadb_server():
    port = free_port()
    shared = ["--no-defaults", "--datadir={}/data", "--tmpdir={}", "--innodb-log-file-size=8M"]
    install = [program("mariadb-install-db"), *shared, "--auth-root-authentication-method=normal", "--skip-test-db"]
    start = [program("mariadbd"), *shared, f"--port={port}", "--bind-address=127.0.0.1", "--socket={}/socket"]
    start += ["--character-set-server=utf8mb4", "--innodb-flush-log-at-trx-commit=0"]
    return _server(install, start, f"mysql+pymysql://root@127.0.0.1:{port}/mysql", signal.SIGTERM)


@pytest.fixture(scope="session")
def new_postgres():
    with postgres_server() as new_database:
        yield new_database


@pytest.fixture(scope="session")
def new_mariadb():
    with mariadb_server() as new_database:
        yield new_database


@pytest.fixture
def postgres_url(new_postgres):
    return new_postgres()


@pytest.fixture
def mariadb_url(new_mariadb):
    return new_mariadb()
