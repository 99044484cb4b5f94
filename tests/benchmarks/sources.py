"""Ingestion beside what a script would do: python -m tests.benchmarks.sources [reports|sqlite|postgres|table] [ROWS]

Each figure comes from a fresh process, after its imports. The rows are simulated; the dose reports are copies of the
real ones in ../shared/data, with new UIDs.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import sqlalchemy as sa

from monitor.config.site import Config
from monitor.service.ingest import ingest
from monitor.service.run import start
from monitor.site import open_site
from monitor.sources.reading import read_paths
from tests.servers import postgres_server

QUERY = "SELECT * FROM ct_events"
REAL_REPORTS = Path(__file__).parents[3] / "shared" / "data" / "ct_rdsr"


def simulated(first, count):
    random, number = np.random.default_rng(first), np.arange(first, first + count)
    ctdivol, length = random.lognormal(2.2, 0.5, count).round(2), random.integers(150, 700, count).astype(float)
    times = pd.Timestamp("2022-01-01") + pd.to_timedelta(number * 97, "s")

    def names(stem, kinds):
        return pd.Series(random.integers(0, kinds, count)).map(f"{stem} {{}}".format)

    return pd.DataFrame(
        {
            "event_id": [f"1.3.6.1.4.1.9999.{n}" for n in number],
            "accession": [f"A{n // 2:08d}" for n in number],
            "acquired_at": times,
            "updated_at": times + pd.Timedelta(minutes=5),
            **{name: names(name, n) for name, n in (("scanner", 11), ("manufacturer", 4), ("protocol", 300))},
            **{name: names(name, n) for name, n in (("range_name", 400), ("region", 9), ("modulation", 3))},
            "sex": random.choice(["F", "M"], count),
            "phantom_cm": 32,
            "age_years": random.integers(18, 95, count),
            "weight_kg": np.where(random.random(count) < 0.1, np.nan, random.normal(78, 15, count).round(1)),
            "height_cm": random.normal(170, 9, count).round(),
            "kvp": random.choice([100, 120], count),
            "tube_current_ma": random.integers(50, 700, count).astype(float),
            "rotation_time_s": 0.5,
            "pitch": random.choice([0.8, 1.0, 1.2], count),
            "collimation_mm": 38.4,
            "scan_length_mm": length,
            "ctdivol_mgy": ctdivol,
            "dlp_mgycm": (ctdivol * length / 10).round(1),
        }
    )


def parts(rows):
    return (simulated(first, min(50_000, rows - first)) for first in range(0, rows, 50_000))


def fill_database(url, rows):
    for part in parts(rows):
        part.to_sql("ct_events", url, index=False, if_exists="append")


def fill_table(path, rows):
    for part in parts(rows):
        part.to_csv(path, mode="a", header=not path.exists(), index=False)


def with_pandas(url, folder):
    return pd.read_sql(QUERY, url).to_sql("events", sa.create_engine(f"sqlite:///{folder}/pandas.db"), index=False)


def with_pydicom(folder):
    with warnings.catch_warnings(action="ignore"):
        return sum(sum(1 for _ in pydicom.dcmread(path).iterall()) for path in folder.iterdir())


def into_store(folder, keys):
    table = {"timezone": "Europe/London", "sources": [{"name": "ris", "records": "ct", **keys}]}
    with open_site(Config.model_validate(table, context={"folder": folder}), create=True) as site:
        ingest(start(site))
        with site.store.read() as db:
            return db.exec_driver_sql("SELECT COUNT(*) FROM ct_events").scalar()


def read_table(path):
    return len(read_paths([path]).events)


def _timed(job, arguments):
    cpu, wall = time.process_time(), time.perf_counter()
    result = job(*arguments)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return time.process_time() - cpu, time.perf_counter() - wall, peak_mb, result


def measure(label, job, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        cpu_s, wall_s, peak_mb, result = pool.apply(_timed, (job, arguments))
    if label:
        print(f"{label:34} {cpu_s:7.2f} CPU s {wall_s:7.2f} s {peak_mb:6} MB at peak  -> {result:,}", flush=True)
    return cpu_s


def main(what="sqlite", rows=1_000_000):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if what == "table":
            measure("", fill_table, folder / "events.csv", int(rows))
            measure("read a CSV file", read_table, folder / "events.csv")
        elif what == "reports":
            (folder / "in").mkdir()
            for copy in range(1000, 1050):
                for path in REAL_REPORTS.glob("CT-*SR*.dcm"):
                    renamed = path.read_bytes().replace(b".5962.99.", b".%d.99." % copy)
                    (folder / "in" / f"{copy}-{path.name}").write_bytes(renamed)
            print(len(list((folder / "in").iterdir())), "dose reports")
            theirs = measure("pydicom visits every element", with_pydicom, folder / "in")
            print(
                f"{theirs / measure('dosewarden stores the events', into_store, folder, {'path': 'in'}):.1f}× as fast"
            )
        else:
            url = stack.enter_context(postgres_server())() if what == "postgres" else f"sqlite:///{folder}/ris.db"
            measure("", fill_database, url, int(rows))
            keys = {"url": url, "query": QUERY, "cursor": "updated_at"}
            theirs = measure("pandas.read_sql and to_sql", with_pandas, url, folder)
            print(f"{measure('dosewarden, first run', into_store, folder, keys) / theirs:.2f} of pandas's CPU time")
            measure("dosewarden, next run", into_store, folder, keys)


if __name__ == "__main__":
    main(*sys.argv[1:])
