"""Reading the files behind a source's rows, and keeping what was extracted."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from monitor.errors import Rejected
from monitor.kinds.steps import Run
from monitor.sources.workers import attempt_each
from monitor.store import documents

RETRY_DAILY_FOR = timedelta(days=30)  # and on Sundays after that


def import_waiting(run: Run, records: str, extract: Callable[..., Any]) -> None:
    """`extract(listing, packs)` runs in workers. Its result has a packed body, stream, patient_id and patient_name."""
    site = run.site
    with site.store.read() as db:
        waiting = documents.to_extract(db, records, None if run.now.isoweekday() == 7 else run.now - RETRY_DAILY_FOR)
        listings = [documents.listing(db, document) for document in waiting]
    results = attempt_each(partial(extract, packs=run.packs), listings, site.config.compute)
    with site.progress(f"Importing {records}", len(waiting)) as advance:
        for document, result in zip(waiting, results, strict=True):
            with site.store.write() as db:
                if isinstance(result, Rejected):
                    documents.save_failure(db, document, str(result), run.now)
                elif documents.save_patient(db, document, result.patient_id, result.patient_name):
                    documents.save_extract(db, document.id, result.body, result.stream)
            advance(1)
