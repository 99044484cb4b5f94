"""A site: its configuration and its store, with the clock and the progress display that it runs under."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path

from monitor.config.site import Config
from monitor.progress import Progress, no_progress
from monitor.rulepacks import RulePacks
from monitor.store.database import Store, store_url
from monitor.store.snapshot import snapshot
from monitor.store.upgrade import open_store


def wall_clock() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Site:
    config: Config
    store: Store
    clock: Callable[[], datetime] = wall_clock
    progress: Progress = no_progress

    @property
    def archive(self) -> Path:
        return self.config.folder / "archive"

    @property
    def templates(self) -> Path:
        return self.config.folder / "reports"

    def packs(self) -> RulePacks:
        return RulePacks.load(self.config.folder / "rules")

    def local(self, time: datetime) -> datetime:
        return time.astimezone(self.config.zone)

    def now(self) -> datetime:
        return self.local(self.clock())

    def today(self) -> date:
        return self.now().date()

    @property
    def url(self) -> str:
        """Of the review site, or "" when it is off."""
        return self.config.web.url if self.config.web.enabled else ""


@contextmanager
def open_site(
    config: Config,
    *,
    create: bool = False,
    clock: Callable[[], datetime] = wall_clock,
    progress: Progress = no_progress,
) -> Iterator[Site]:
    def back_up(store: Store, old_format: str) -> None:
        snapshot(store, config.folder / "backups" / f"before-upgrade-from-{old_format}.db")

    with closing(open_store(store_url(config), create=create, back_up=back_up)) as store:
        yield Site(config, store, clock, progress)
