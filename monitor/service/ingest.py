"""From a source into the store. Each batch and its mark are saved together, so a crash loses and doubles nothing."""

from datetime import timedelta

import pandas as pd
from sqlalchemy import Connection

from monitor.config.sources import Source
from monitor.ct.events import screen
from monitor.kinds.steps import Run, log
from monitor.plans.streams import stream_of
from monitor.sources.reading import read
from monitor.store import ct, documents, health

RECONCILE_EVERY = timedelta(days=7)
CLOCK_SLACK = timedelta(days=2)


def _screened(events: pd.DataFrame, run: Run) -> pd.DataFrame:
    # A mistyped year would otherwise drag the training window and the charts along with it.
    future = (events["acquired_at"] > run.now + CLOCK_SLACK) & (events["status"] == "")
    return screen(
        events.assign(
            status=events["status"].mask(future, "rejected"),
            reason=events["reason"].mask(future, "dated in the future"),
        )
    )


def _store_rows(db: Connection, rows: pd.DataFrame, source: Source, run: Run) -> int:
    if source.records == "ct":
        predictors = run.site.config.ct.predictors
        return ct.add_events(
            db, rows, lambda events: _screened(events, run), source=source.name, run_id=run.id, predictors=predictors
        )
    added = documents.add_listings(db, rows, records=source.records, source=source.name, run_id=run.id)
    for document_id, record in added:
        if record is not None:
            documents.save_extract(db, document_id, record, stream_of(record))
    return len(added)


def ingest(run: Run, source: Source) -> None:
    site = run.site
    with site.store.read() as db:
        feed = health.load_feed(db, source.name)
    full = feed.reconciled_at is None or run.now - feed.reconciled_at >= RECONCILE_EVERY
    feed.notes, total = [], 0
    batches = read(
        source, feed.mark, zone=site.config.zone, full=full, packs=run.packs, predictors=site.config.ct.predictors
    )
    with site.progress(f"Reading {source.name}", None) as advance:
        for batch in batches:
            feed.mark, feed.notes = batch.mark, list(dict.fromkeys([*feed.notes, *batch.notes]))
            with site.store.write() as db:
                if len(batch.rows) and (added := _store_rows(db, batch.rows, source, run)):
                    total += added
                    times = batch.rows["finished_at" if source.records == "plans" else "acquired_at"].dropna()
                    times = times[times <= run.now + CLOCK_SLACK] if len(times) else times
                    feed.fed_at = run.now
                    if len(times):
                        feed.newest_at = max(times.max(), feed.newest_at or times.max())
                health.save_feed(db, feed)
            advance(len(batch.rows))
    feed.read_at, feed.reconciled_at = run.now, run.now if full else feed.reconciled_at
    with site.store.write() as db:
        health.save_feed(db, feed)
    log.info('source "%s": %d new or changed records', source.name, total)
