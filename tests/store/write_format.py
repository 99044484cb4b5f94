"""Write a small simulated site in this release's format, for later releases' tests to open.

python -m tests.store.write_format

NNNN.zip is its backup. NNNN-release.zip has the release's rule packs and templates, its export of the site, and what
the site's plan model expects of each plan.
"""

import contextlib
import shutil
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from alembic.script import ScriptDirectory

from monitor.archive.backup import back_up
from monitor.archive.export import Disclosure, export_csv
from monitor.demo.courses import CourseDesign, write_course
from monitor.kinds.plans.validate import plan_history
from monitor.plans.model.stream_model import PlanModel
from monitor.plans.profiles import MEAN
from monitor.review.submit import Submission, submit
from monitor.rulepacks import shipped
from monitor.store import accounts, models
from monitor.store.upgrade import MIGRATIONS
from tests.sites import CT_SOURCE, PLAN_SOURCE, Hospital, overdose

FORMATS = Path(__file__).parent / "formats"
ANATOMY_SOURCE = '\n[[sources]]\nname = "fields"\nrecords = "anatomy"\npath = "fields"\n'
SETTINGS = '[plans]\nmin_plans = 10\nmodel = "network"\n[schedule]\ncommittee_day = 0'


def hospital_here(**options):
    """In the working directory, so that its configuration holds no absolute path."""
    return Hospital(Path(), sources=CT_SOURCE + PLAN_SOURCE + ANATOMY_SOURCE, settings=SETTINGS, **options)


def predictions(site):
    """Each plan as if it were new. Its own score comes from stored out-of-fold results, and touches no feature."""
    [(stream, plans)] = plan_history(site.config).items()
    with site.store.read() as db:
        model = models.load(db, models.in_force(db, "plans")[stream].id, PlanModel)
    rows = []
    for plan in plans:
        expected = model.predictor.expect(plan.record)
        for name, organ in expected.organs.items():
            verdict = expected.verdicts[name]
            rows.append((plan.case, name, organ.gy[MEAN], organ.high_gy[MEAN], verdict.leverage, verdict.studentized))
    return pd.DataFrame(rows, columns=["case", "organ", "mean_gy", "high_gy", "leverage", "studentized"])


def write_release(site, name):
    with TemporaryDirectory() as folder:
        for part in ("rules", "reports"):
            shutil.copytree(shipped(part), Path(folder, part))
        export_csv(site, None, Path(folder, "export"), Disclosure(identifiers=True))
        predictions(site).to_csv(Path(folder, "predictions.csv"), index=False)
        shutil.make_archive(str(FORMATS / f"{name}-release"), "zip", folder)


def main():
    name = ScriptDirectory(MIGRATIONS).get_current_head()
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
            back_up(site, hospital.config, FORMATS / f"{name}.zip")
            write_release(site, name)


if __name__ == "__main__":
    main()
