"""The cost of one night, and of each command, at a site with a large archive.

python -m tests.benchmarks.nightly FOLDER [EVENTS] [YEARS] [PLANS]
"""

import os
import subprocess
import sys
import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from tests.ct.simulated import Design, simulate
from tests.sites import CT_SOURCE, PLAN_SOURCE, Hospital

NEW_EVENTS, NEW_PLANS = 500, 10
SITES = ("prostate", "lung", "head_neck")


def measure(label, *arguments):
    # A fork counts its parent's memory, so a small launcher stands in between.
    launcher = (
        "import resource, subprocess, sys; subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_utime + used.ru_stime, used.ru_maxrss)"
    )
    start = time.monotonic()
    used = subprocess.check_output([sys.executable, "-c", launcher, sys.executable, "-m", "monitor", *arguments])
    cpu_s, peak_kb = map(float, used.split())
    print(f"{label:<28}{time.monotonic() - start:8.2f} s{cpu_s:8.2f} CPU s{peak_kb / 1024:8.0f} MB", flush=True)


def main(folder, events=2_000_000, years=2, plans=0):
    folder, events, days, plans = Path(folder).resolve(), int(events), int(float(years) * 365), int(plans)
    sources = CT_SOURCE + (PLAN_SOURCE if plans else "")
    hospital = Hospital(folder, sources=sources, settings="[schedule]\ncommittee_day = 0")
    os.chdir(folder)
    scanners = max(3, min(40, events // 20_000))
    table = simulate(
        Design(events, date.today() - timedelta(days), days, scanners, protocols=300 if events > 50_000 else 30)
    ).events
    table = table.iloc[-events - NEW_EVENTS :].assign(updated_at=lambda rows: rows["acquired_at"])
    table.iloc[:-NEW_EVENTS].to_sql("ct_events", hospital.engine, index=False, chunksize=50_000)
    hospital.sql("CREATE INDEX by_update ON ct_events (updated_at)")
    hospital.now = datetime.now(UTC)
    for seed in range(plans):
        hospital.add_plan(f"P{seed}", seed=seed, site=SITES[seed % 3], days_ago=days * (1 - seed / plans))
    measure("--help", "--help")
    measure(f"first run, {events:,} events", "run")
    hospital.add(table.iloc[-NEW_EVENTS:])
    measure(f"night, {NEW_EVENTS} events", "run")
    if plans:
        for seed in range(plans, plans + NEW_PLANS):
            hospital.add_plan(f"P{seed}", seed=seed, site=SITES[seed % 3])
        measure(f"night, {NEW_PLANS} plans", "run")
    measure("night, nothing new", "run")
    for command in ("status", "findings --csv", "show F-0001", "report committee", "verify"):
        measure(command, *command.split())
    print(f"store: {(folder / 'dosewarden.db').stat().st_size / 1e6:,.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
