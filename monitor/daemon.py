"""The service: APScheduler wakes it, and the store's ledger says whether anything is due."""

import signal
import threading
from datetime import datetime, timedelta
from types import FrameType

from apscheduler.schedulers.background import BackgroundScheduler

from monitor.errors import log, safe_message
from monitor.service.delivery import alert_without_store
from monitor.service.run import do_what_is_due
from monitor.site import Site
from monitor.store.database import Busy

WAKE_EVERY_S = 30.0
FAILURES_BEFORE_ALERT = 5
ALERT_EVERY = timedelta(days=1)


class Stop(BaseException):
    """Unwinds whatever is under way. Its transaction is rolled back, and the next start carries on from there."""


class Service:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.failures = 0
        self.alerted_at: datetime | None = None
        self.stopping = False

    def wake(self) -> None:
        try:
            do_what_is_due(self.site)
            self.failures = 0
        except Busy:
            log.debug("another process holds the store")
        except Exception as error:
            self.failures += 1
            log.error("the run failed: %s", safe_message(error))
            now = self.site.clock()
            untold = self.alerted_at is None or now - self.alerted_at >= ALERT_EVERY
            persists = self.failures >= FAILURES_BEFORE_ALERT
            if persists and untold and alert_without_store(self.site, safe_message(error)):
                self.alerted_at = now

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if not self.stopping:
            self.stopping = True
            raise Stop

    def serve(self) -> None:
        """Work in the main thread, so that a signal can interrupt a long fit."""
        schedule, alarm = self.site.config.schedule, threading.Event()
        scheduler = BackgroundScheduler(timezone=self.site.config.zone, job_defaults={"misfire_grace_time": None})
        scheduler.add_job(alarm.set, "cron", hour=schedule.daily.hour, minute=schedule.daily.minute)
        scheduler.add_job(alarm.set, "interval", seconds=min(WAKE_EVERY_S, 60 * (schedule.every_minutes or 1)))
        scheduler.start()
        alarm.set()
        try:
            for name in ("SIGTERM", "SIGINT", "SIGBREAK"):
                if hasattr(signal, name):
                    signal.signal(getattr(signal, name), self._on_signal)
            log.info("serving: the daily run is at %s, %s", f"{schedule.daily:%H:%M}", self.site.config.timezone)
            while not self.stopping:
                if alarm.wait(1):  # on Windows an endless wait would ignore signals
                    alarm.clear()
                    self.wake()
        except Stop:
            pass
        finally:
            scheduler.shutdown(wait=False)
        log.info("stopped")
