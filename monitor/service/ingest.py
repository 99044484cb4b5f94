"""From the sources into the store. Each batch and its mark are saved together, so a crash loses and doubles nothing."""

from datetime import timedelta

from monitor.config.sources import Source
from monitor.errors import log
from monitor.health import source_topic
from monitor.kinds import kind_named
from monitor.kinds.run import Run
from monitor.sources.reading import read
from monitor.store import health

RECONCILE_EVERY = timedelta(days=7)  # a full read finds the rows that a cursor has missed


def ingest(run: Run) -> None:
    for source in run.site.config.sources:
        with run.step(source_topic(source.name), source.audience):
            _ingest_source(run, source)


def _ingest_source(run: Run, source: Source) -> None:
    site = run.site
    kind = kind_named(source.records)
    with site.store.read() as db:
        feed = health.load_feed(db, source.name)
    full = feed.reconciled_at is None or run.now - feed.reconciled_at >= RECONCILE_EVERY
    feed.notes = []
    total = 0
    batches = read(source, feed.mark, kind.reading(source, site.config), kind.read_path, full=full, packs=run.packs)
    with site.progress(f"Reading {source.name}", None) as advance:
        for batch in batches:
            feed.mark = batch.mark
            feed.notes = list(dict.fromkeys([*feed.notes, *batch.notes]))
            with site.store.write() as db:
                if len(batch.rows) and (added := kind.save_rows(db, batch.rows, source.name, run)):
                    total += added
                    feed.fed_at = run.now
                    times = batch.rows[kind.time_field].dropna()
                    if len(times) and len(plausible := times[times <= run.latest_plausible]):
                        feed.newest_at = max(filter(None, (plausible.max(), feed.newest_at)))
                health.save_feed(db, feed)
            advance(len(batch.rows))
    feed.read_at = run.now
    if full:
        feed.reconciled_at = run.now
    with site.store.write() as db:
        health.save_feed(db, feed)
    log.info('source "%s": %d new or changed records', source.name, total)
