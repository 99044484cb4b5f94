"""`run --dry-run`."""

from pathlib import Path
from tempfile import TemporaryDirectory

from monitor.config.site import Config, StoreSettings
from monitor.progress import Progress
from monitor.service.daily_report import post_daily_reports
from monitor.service.ingest import ingest
from monitor.service.run import start
from monitor.service.scoring import score
from monitor.site import Site, open_site
from monitor.store import outbox
from monitor.store.upgrade import NoStore


def _messages(site: Site) -> list[bytes]:
    with site.store.exclusive(), site.store.dry_run():
        with site.store.read() as db:
            earlier = {letter.id for letter in outbox.waiting(db)}
        run = start(site)
        ingest(run)
        score(run)
        post_daily_reports(run, site.config.audiences, always=True)
        with site.store.read() as db:
            return [outbox.body(db, letter) for letter in outbox.waiting(db) if letter.id not in earlier]


def dry_run(config: Config, progress: Progress) -> list[bytes]:
    """The messages that a run would send now. The store is left as it was, or absent if it was absent."""
    try:
        with open_site(config, progress=progress) as site:
            return _messages(site)
    except NoStore:
        with TemporaryDirectory() as folder:
            store = StoreSettings(url=f"sqlite:///{Path(folder, 'dry-run.db').as_posix()}")
            with open_site(config.model_copy(update={"store": store}), create=True, progress=progress) as site:
                return _messages(site)
