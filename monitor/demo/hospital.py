"""The demo's hospital: a database and folders that fill up day by day, with a story planted in them."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from monitor.demo.courses import CourseDesign, write_course
from monitor.demo.ct_hospital import Design, book_exams, scan
from monitor.demo.plan_files import write_plan
from monitor.demo.plan_simulator import Fault, simulate_plan

HISTORY_DAYS = 150
PLANS_PER_SITE = 20
SITES = ("prostate", "lung", "head_neck")
EDIT_DAYS_AGO, MENDED_DAYS_AGO, SECOND_EDIT_DAYS_AGO = 62, 47, 3
LAST_WEEKS_FAULTS: tuple[Fault, ...] = ("poor_sparing", "unusual_anatomy")
TODAYS_FAULTS: tuple[Fault | None, ...] = ("poor_sparing", "underdosed_target", None)
DOSE_COLUMNS = ["tube_current_ma", "ctdivol_mgy", "dlp_mgycm"]


def _ct_events(now: datetime) -> pd.DataFrame:
    start = now.date() - timedelta(HISTORY_DAYS)
    design = Design(9000, start, HISTORY_DAYS + 1, protocols=8, fault_share=0.003, localisers=True)
    random = np.random.default_rng(design.seed)
    exams, _ = book_exams(design, random)
    events = scan(exams, design, random).drop(columns=["fault", "dose_ratio"])
    days_ago = (now - events["acquired_at"]) / timedelta(days=1)

    def raise_dose(rows: "pd.Series | pd.Index", columns: list[str], ratio: float) -> None:
        events.loc[rows, columns] = (events.loc[rows, columns] * ratio).round(2)

    scans = events["acquisition_type"] == "spiral"
    chest = scans & (events["scanner"] == "CT1") & (events["protocol"] == "Chest routine")
    abdomen = scans & (events["scanner"] == "CT3") & (events["protocol"] == "Abdomen and pelvis routine")
    raise_dose(chest & days_ago.between(MENDED_DAYS_AGO, EDIT_DAYS_AGO), ["reference_mas", *DOSE_COLUMNS], 1.35)
    raise_dose(abdomen & (days_ago < SECOND_EDIT_DAYS_AGO), ["reference_mas", *DOSE_COLUMNS], 1.24)
    slim = chest & (days_ago > 0) & events["weight_kg"].between(50, 75) & (events["age_years"] >= 18)
    last_slim = events.index[slim][-1:]
    raise_dose(last_slim, DOSE_COLUMNS, 3.6)
    # That exam arrives with today's, whenever it was scanned.
    events["updated_at"] = events["acquired_at"].mask(events.index.isin(last_slim), now)
    return events


class Hospital:
    """`now` is when the story ends, on the hospital's own clock and without a zone, as its database keeps time."""

    def __init__(self, folder: Path, now: datetime) -> None:
        self.folder, self.now = folder, now
        self._events = _ct_events(now)
        folder.mkdir(parents=True)
        self._plans = pd.DataFrame(self._write_plans(), columns=["plan_id", "finished_at", "path", "updated_at"])

    def _write_plans(self) -> Iterator[tuple]:
        plans: list[tuple[str, Fault | None, datetime]] = [
            (site, None, self.now - timedelta(days=HISTORY_DAYS - 7 * number))
            for number in range(PLANS_PER_SITE)
            for site in SITES
        ]
        plans += [("head_neck", fault, self.now - timedelta(days=8)) for fault in LAST_WEEKS_FAULTS]
        plans += [("prostate", fault, self.now - timedelta(hours=16)) for fault in TODAYS_FAULTS]
        for number, (site, fault, at) in enumerate(plans, 1):
            path = f"plans/{number:03d}"
            plan = simulate_plan(site, number, fault)
            write_plan(plan, self.folder / path, patient_id=f"RT{7000 + number}", approved_at=at)
            yield f"PLAN-{number:03d}", at, f"{self.folder.name}/{path}", at

    def work_until(self, time: datetime) -> None:
        """Make the database hold all that has happened by then."""
        with closing(sqlite3.connect(self.folder / "hospital.db")) as database:
            for table, rows in (("ct_events", self._events), ("plans", self._plans)):
                done = rows["updated_at"] <= time
                rows[done].to_sql(table, database, if_exists="append", index=False)
                rows.drop(rows.index[done], inplace=True)

    def register_course(self) -> None:
        """Four weeks of daily registrations of a patient who is losing weight."""
        design = CourseDesign(fractions=19, change="shrinkage", change_mm=9)
        start = self.now.date() - timedelta(days=28)
        write_course(self.folder / "registrations" / "001", design, start=start, patient_id="RT7100", seed=1)
