"""Each page of the review site, on a simulated site with a million events and 10,000 findings.

python -m tests.benchmarks.review_site [FOLDER]      a folder keeps the site for the next time
"""

import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

import sqlalchemy as sa

from monitor.config.site import load_config
from monitor.ct.events import screen
from monitor.findings.finding import Finding
from monitor.service.run import start
from monitor.service.scoring import score
from monitor.site import open_site
from monitor.store import accounts, ct_events, findings, reports, schema
from monitor.web import browse as streams
from monitor.web.app import create_app
from tests.benchmarks.archive import CONFIG, NOW, as_read, fill
from tests.ct.simulated import Design, simulate
from tests.review.helpers import PASSWORD, Visitor

EVENTS, FINDINGS, REPEATS = 1_000_000, 10_000, 5


def busiest_stream(db):
    own = schema.ct_events.c
    return db.execute(
        sa.select(own.scanner, own.protocol).group_by(own.scanner, own.protocol).order_by(sa.func.count().desc())
    ).first()


def build(site):
    """The archive benchmark's site, with a real model, one real day, two years of reports and one very long drift."""
    fill(site, EVENTS, FINDINGS)
    day = as_read(simulate(Design(1400, NOW.date() - timedelta(1), 1, scanners=12, protocols=60)).events)
    run = start(site)
    with site.store.write() as db:
        day = day.assign(key="new " + day["key"], exam_id="new " + day["exam_id"])
        ct_events.add_events(db, day, screen, source="ris", run_id=run.id, predictors=())
    score(run)
    with site.store.write() as db:
        (scanner, protocol), since = busiest_stream(db), NOW - timedelta(90)
        drift = Finding("long", "ct", "drift", "A drift.", since, since, 2, tuple(range(1, 5001)), scanner, protocol)
        findings.record(db, drift, (), run_id=run.id, at=NOW)
        for back in range(730 * 4):
            at = NOW - timedelta(730 - back // 4)
            reports.add(db, b"<p>A report.</p>", ".html", audience="ct", title="CT dose review", at=at, run_id=run.id)
        accounts.add(db, "Ann", "reviewer", PASSWORD)
    reports.file_waiting(site.store, site.archive)


def pages(db):
    scanner, protocol = busiest_stream(db)
    stream = urlencode({"area": "ct", "scanner": scanner, "name": protocol})
    case, drift = (db.scalar(sa.select(sa.func.max(table.c.id))) for table in (schema.cases, schema.findings))
    return {
        "queue": "/",
        "queue, last page of all": "/?state=all&page=999",
        "queue, searched": f"/?search=dose+high&scanner={scanner}",
        "finding": "/findings/5005",
        "finding with an action's effect": "/findings/5001",
        "finding with 5,000 records": f"/findings/{drift}",
        "finding's chart": "/findings/versions/5005/0.png",
        "case": f"/cases/{case}",
        "case, reproduced": f"/cases/{case}?reproduce={case}",
        "actions": "/actions",
        "streams": "/streams",
        "busiest stream": f"/streams/charts?{stream}",
        "busiest stream's chart": f"/streams/charts/0.png?{stream}",
        "models": "/models",
        "archive": "/archive",
        "archived report": "/archive/1",
        "metrics": "/metrics",
    }


def measure(visitor, name, path):
    times_ms = []
    for _ in range(REPEATS):
        if name == "busiest stream":
            streams._section_at.cache_clear()
        began = time.process_time()
        assert visitor.get(path).status_code == 200, path
        times_ms.append(1000 * (time.process_time() - began))
    print(f"{name:36} {median(times_ms):5.0f} CPU ms   first visit {times_ms[0]:5.0f}", flush=True)


def main(folder):
    config = folder / "dosewarden.toml"
    if fresh := not config.exists():
        folder.mkdir(parents=True, exist_ok=True)
        config.write_text(CONFIG)
    with open_site(load_config(config), create=True, clock=lambda: NOW) as site:
        if fresh:
            build(site)
        with site.store.read() as db:
            paths = pages(db)
        visitor = Visitor(create_app(site))
        visitor.log_in()
        for name, path in paths.items():
            measure(visitor, name, path)
        with site.store.dry_run():
            with site.store.write() as db:
                db.execute(schema.findings.update().values(state="open", urgent=schema.findings.c.id % 10 == 0))
            for name in ("queue", "actions", "streams"):
                measure(visitor, f"{name}, with all findings open", paths[name])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as spare:
        main(Path(sys.argv[1] if sys.argv[1:] else spare))
