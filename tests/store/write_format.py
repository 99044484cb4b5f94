"""Write a small simulated site in this release's format, for later releases' tests to open.

python -m tests.store.write_format
"""

import contextlib
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from alembic.script import ScriptDirectory

from monitor.archive.backup import back_up
from monitor.demo.courses import CourseDesign, write_course
from monitor.review.submit import Submission, submit
from monitor.store import accounts
from monitor.store.upgrade import MIGRATIONS
from tests.sites import CT_SOURCE, PLAN_SOURCE, Hospital, overdose

FORMATS = Path(__file__).parent / "formats"
ANATOMY_SOURCE = '\n[[sources]]\nname = "fields"\nrecords = "anatomy"\npath = "fields"\n'
SETTINGS = '[plans]\nmin_plans = 10\nmodel = "network"\n[schedule]\ncommittee_day = 0'


def hospital_here(**options):
    """In the working directory, so that its configuration holds no absolute path."""
    return Hospital(Path(), sources=CT_SOURCE + PLAN_SOURCE + ANATOMY_SOURCE, settings=SETTINGS, **options)


def main():
    target = (FORMATS / f"{ScriptDirectory(MIGRATIONS).get_current_head()}.zip").resolve()
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        hospital = hospital_here()
        hospital.scan_until_now()
        hospital.add(overdose("HIGH", hospital.now - timedelta(hours=5)))
        hospital.sql(
            "UPDATE ct_events SET ctdivol_mgy = 1.4 * ctdivol_mgy, dlp_mgycm = 1.4 * dlp_mgycm,"
            " tube_current_ma = 1.4 * tube_current_ma WHERE region = 'Head' AND acquired_at > '2026-02-10'"
        )
        for seed in range(10):
            hospital.add_plan(f"P{seed}", seed=seed, fault="underdosed_target" if seed == 9 else None)
        course = CourseDesign(
            fractions=10, shape=(8, 10, 10), spacing_mm=(16, 16, 16), change="global step", change_mm=12, onset=7
        )
        write_course(Path("fields/one"), course, start=hospital.now.date() - timedelta(20), patient_id="RT1", seed=1)
        hospital.run()
        [urgent] = [finding.id for finding in hospital.findings() if finding.urgent and finding.records == "ct"]
        with hospital.site() as site:
            submit(
                site,
                [urgent],
                Submission("physicist", "incident", action="Retrain.", owner="physicist", due=hospital.now.date()),
            )
            with site.store.write() as db:
                accounts.add(db, "physicist", "reviewer", "simulated-site")
            back_up(site, hospital.config, target)


if __name__ == "__main__":
    main()
