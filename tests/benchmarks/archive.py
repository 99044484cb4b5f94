"""The committee's report and the archive's commands on a large simulated site, and the coverage of effect intervals.

python -m tests.benchmarks.archive [EVENTS] [FINDINGS]
"""

import sys
import tempfile
import time
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from monitor.archive.backup import back_up, restore
from monitor.archive.erase import Request, erase
from monitor.archive.export import Disclosure, export_csv, export_workbook
from monitor.archive.inspection import write_pack
from monitor.archive.verify import verify
from monitor.committee.report import committee_report
from monitor.config.site import load_config
from monitor.ct.control.peers import compare_doses
from monitor.ct.events import FIELDS, NUMBERS, SCORE_NUMBERS, screen
from monitor.ct.size import patient_sizes
from monitor.ct.streams import sort_into_streams
from monitor.findings.figures import Chart, Series
from monitor.findings.finding import Finding
from monitor.findings.periods import Period
from monitor.findings.queue import DISPOSITIONS
from monitor.findings.review import CAUSES
from monitor.rulepacks import RulePacks
from monitor.site import open_site
from monitor.store import ct_events, findings, reviews, runs
from tests.ct.simulated import Design, simulate

START, NOW = date(2024, 1, 1), datetime(2026, 1, 1, 7, tzinfo=UTC)
DECEMBER = Period.month_of(date(2025, 12, 1))
CONFIG = 'timezone = "UTC"\n[[sources]]\nname = "ris"\nrecords = "ct"\npath = "exports"\n'


def as_read(events):
    blanks = {name: np.nan if name in NUMBERS else "" for name in FIELDS if name not in events}
    times = events["acquired_at"].dt.tz_localize(UTC)
    return events.assign(**blanks, acquired_at=times, key=events["event_id"], status="", reason="")


def fill(site, event_count, finding_count):
    """Scores and findings are made up, at their real sizes, because only reading them is timed."""
    events = as_read(simulate(Design(event_count, START, 731, scanners=12, protocols=60)).events.tail(event_count))
    random = np.random.default_rng(0)
    with site.store.write() as db:
        run_id = runs.start(db, NOW)
        ct_events.add_events(db, events, screen, source="ris", run_id=run_id, predictors=())
        dose = events["ctdivol_mgy"].to_numpy()
        scores = pd.DataFrame({name: dose * random.lognormal(0, 0.1, len(dose)) for name in SCORE_NUMBERS})
        scores = scores.assign(version=scores.index + 1, status="modelled", reason="", flags="")
        ct_events.add_scores(db, scores.assign(adjustments=""), run_id=run_id, model_id=None)
        runs.add_tallies(db, scores.assign(source="ris", history=True, corrected=False), run_id=run_id, records="ct")
        others = Series("points", "context", *random.uniform(1, 99, (2, 100)).round(3).tolist())
        for number, row in enumerate(np.linspace(0, len(events) - 1, finding_count).astype(int).tolist(), 1):
            event = events.iloc[row]
            at = event["acquired_at"].to_pydatetime()
            finding = Finding(f"exam:{row}", "ct", "outlier", "A dose was high. " * 10, at, at, 1.5, (row + 1,))
            finding = replace(finding, scanner=event["scanner"], protocol=event["protocol"], dose_ratio=1.6)
            finding = replace(
                finding, kind="outlier" if number % 100 else "drift", charts=(Chart("", "", "", (others,)),)
            )
            findings.record(db, finding, (), run_id=run_id, at=at)
            if number % 10 != 5:
                verdict = {"disposition": DISPOSITIONS[number % 4], "cause": CAUSES[number % 7], "comment": "Seen."}
                reviews.add(db, number, "closed", at=at, by="Ada", **verdict)
            if number % 20 == 1:
                reviews.add(
                    db, number, "action-set", at=at, by="Ada", action="Edit", action_owner="Ben", action_due=at.date()
                )
                reviews.add(db, number, "action-done", at=at, by="Ada", action_done=min(at + timedelta(7), NOW).date())
    return events["patient_id"].iloc[0]


def timed(name, job, *arguments, **options):
    start = time.process_time()
    result = job(*arguments, **options)
    print(f"{name:44} {time.process_time() - start:6.1f} CPU s", flush=True)
    return result


def commands(event_count, finding_count):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (config := folder / "dosewarden.toml").write_text(CONFIG)
        with open_site(load_config(config), create=True, clock=lambda: NOW) as site:
            patient = timed(
                f"building {event_count:,} events, {finding_count:,} findings", fill, site, event_count, finding_count
            )
            timed("committee report, a month", committee_report, site, DECEMBER)
            timed("committee report, a year", committee_report, site, Period.read("2025", ""))
            assert not timed("verify", verify, site).faults
            timed("export CSV, a month", export_csv, site, DECEMBER, folder / "csv", Disclosure())
            timed("export xlsx, a month", export_workbook, site, DECEMBER, folder / "out.xlsx", Disclosure())
            timed("inspection pack, a month, with verify", write_pack, site, DECEMBER, folder / "pack")
            backup = timed("backup", back_up, site, config).file
            timed("restore, with verify", restore, backup, folder / "new" / config.name)
            timed("erase a patient", erase, site, Request(patient_id=patient), by="Ada")


def coverage(repeats=400):
    """Dose falls by 20% while patients get heavier, by the share of heavy ones on each side."""
    events = as_read(simulate(Design(60_000, scanners=1, protocols=1, edit_ratios=(), child_share=0)).events)
    scans = sort_into_streams(events.assign(exam=events["exam_id"]), RulePacks.load())
    sizes, random = patient_sizes(scans), np.random.default_rng(0)
    heavy = np.exp(sizes.size) / np.exp(sizes.size).sum()
    for count in (10, 30, 200):
        found, raw = [], []
        for _ in range(repeats):
            rows = np.concatenate([random.choice(len(scans), count), random.choice(len(scans), count, p=heavy)])
            second = np.arange(2 * count) >= count
            part = scans.take(rows)
            part = replace(part, dose=part.dose * np.where(second, 0.8, 1))
            found.append(compare_doses(part, patient_sizes(part), np.arange(2 * count), second, 0 * rows))
            raw.append(np.median(part.dose[second]) / np.median(part.dose[~second]))
        held = np.mean([one.low < np.log(0.8) < one.high for one in found])
        ratio = np.exp(np.median([one.estimate for one in found]))
        print(
            f"{count} exams a side: ratio {ratio:.3f} (true 0.8, unadjusted {np.median(raw):.3f}), "
            f"interval holds {held:.1%}"
        )


if __name__ == "__main__":
    coverage()
    commands(*map(int, sys.argv[1:] or (1_000_000, 10_000)))
