"""Serving the review site beside the daemon. Nothing that goes wrong here may stop a run."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from waitress import create_server, wasyncore

from monitor.errors import log
from monitor.site import Site
from monitor.store import health
from monitor.store.database import StoreError
from monitor.web.app import MAX_REQUEST_BYTES, create_app

TOPIC = "review site"
RETRY_EVERY_S = 15.0
FAILURES_BEFORE_PROBLEM = 20  # a restart may overlap with the process that it replaces
THREADS = 6


class Server:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.port: int | None = None  # None until it listens
        self._failures = 0
        self._stopping = threading.Event()
        self._sockets: dict[int, Any] = {}
        self._thread = threading.Thread(target=self._serve, name=TOPIC, daemon=True)

    def _note_problem(self, message: str | None) -> None:
        with suppress(StoreError):  # the daemon reports that itself
            with self.site.store.read() as db:
                noted = any(problem.topic == TOPIC for problem in health.load_problems(db))
            if noted != bool(message):
                with self.site.store.write() as db:
                    if message:
                        health.raise_problem(db, TOPIC, "", message, self.site.clock())
                    else:
                        health.clear_problems(db, [TOPIC])

    def _listen(self) -> None:
        web = self.site.config.web
        family = socket.AF_INET6 if ":" in web.host else socket.AF_INET
        try:
            listener = socket.create_server((web.host, web.port), family=family)
        except OSError as error:
            self._failures += 1
            message = (
                f"{TOPIC}: cannot listen on {web.host}, port {web.port}: {error.strerror}. "
                "Free that port, or change web.host or web.port. The runs go on."
            )
            if self._failures == 1:
                log.error("%s", message)
            if self._failures >= FAILURES_BEFORE_PROBLEM:
                self._note_problem(message)
            return
        self._waitress = create_server(
            create_app(self.site),
            map=self._sockets,
            sockets=[listener],
            threads=THREADS,
            url_prefix=web.path,
            max_request_body_size=2 * MAX_REQUEST_BYTES,
            ident=None,
        )
        address, self.port = listener.getsockname()[:2]
        log.info("%s: %s", TOPIC, web.model_copy(update={"port": self.port}).url)
        if not (address.startswith("127.") or address == "::1" or web.public_url.startswith("https:")):
            log.warning("%s: passwords and identifiers cross the network unencrypted. Put it behind TLS.", TOPIC)
        self._note_problem(None)

    def _serve(self) -> None:
        while self.port is None and not self._stopping.wait(RETRY_EVERY_S):
            self._listen()
        if self.port is not None:
            while not self._stopping.is_set():
                wasyncore.loop(timeout=0.2, map=self._sockets, count=1)
            self._waitress.task_dispatcher.shutdown()
            wasyncore.close_all(self._sockets)

    def start(self) -> None:
        if self.site.config.web.enabled:
            self._listen()
            self._thread.start()
        else:
            self._note_problem(None)

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        if self._failures:
            self._note_problem(None)


@contextmanager
def serving(site: Site) -> Iterator[Server]:
    """Serve in a background thread, if web.enabled. A port that is in use is tried again until it is free."""
    server = Server(site)
    server.start()
    try:
        yield server
    finally:
        server.stop()
