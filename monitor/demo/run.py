"""`demo`: two months of the simulated hospital through the real service, with a physicist's reviews in between."""

import secrets
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

from tzlocal import get_localzone_name

from monitor.archive.export import Disclosure
from monitor.archive.inspection import write_pack
from monitor.committee.report import committee_report
from monitor.config.site import Config, load_config
from monitor.demo.hospital import MENDED_DAYS_AGO, SECOND_EDIT_DAYS_AGO, Hospital
from monitor.errors import UserError
from monitor.findings.periods import Period
from monitor.mail import preview
from monitor.progress import Progress
from monitor.review.submit import Submission, submit
from monitor.service.run import run_now
from monitor.service.status import read_status
from monitor.site import Site, open_site, wall_clock
from monitor.store import accounts, queue, reports

REVIEWER = "demo"
RUNS_DAYS_AGO = (66, MENDED_DAYS_AGO, 25, SECOND_EDIT_DAYS_AGO)
CONFIG = """\
# A simulated hospital. No patient in it is real.
name = "Demo hospital"
timezone = "{zone}"

[mail]  # without a host, messages are written to outbox/
sender = "dosewarden@hospital.example"
to.ct = ["ct-physics@hospital.example"]
to.plans = ["rt-physics@hospital.example"]
to.committee = ["protocol-committee@hospital.example"]

[[sources]]
name = "ris"
records = "ct"
url = "sqlite:///hospital/hospital.db"
query = "SELECT * FROM ct_events"
cursor = "updated_at"
"""
PLAN_SOURCE = """
[[sources]]
name = "planning"
records = "plans"
url = "sqlite:///hospital/hospital.db"
query = "SELECT * FROM plans"
"""
ANATOMY_SOURCE = """
[[sources]]
name = "registrations"
records = "anatomy"
path = "hospital/registrations"
"""


@dataclass(frozen=True)
class Demo:
    config: Path
    url: str
    emails: list[tuple[str, Path]]  # today's, by subject, as pages
    problems: list[str]
    committee_report: Path
    inspection_pack: Path
    password: str


def unused_folder() -> Path:
    names = (Path("dosewarden-demo" + (f"-{number}" if number > 1 else "")) for number in count(1))
    return next(name for name in names if not name.exists())


def _add_source(file: Path, source: str) -> Config:
    file.write_text(file.read_text("utf-8") + source, "utf-8")
    return load_config(file)


def _review(site: Site, mended: datetime) -> None:
    """Stand in for the physicist: act on a drift, and close the larger single findings."""
    with site.store.read() as db:
        entries = queue.entries(db, records="ct", state="open")
    for entry in entries:
        if entry.kind == "drift" and site.clock() >= mended:
            said = Submission(REVIEWER, "improve", "protocol edit", "Reference mAs was raised during a service visit.")
            said = replace(
                said, action="Restore the reference mAs.", owner=REVIEWER, due=mended.date(), done=mended.date()
            )
        elif entry.kind == "outlier" and entry.urgent:
            said = Submission(REVIEWER, "incident", "manual setting", "Tube current was set by hand.")
        elif entry.kind == "outlier" and (entry.dose_ratio or 1) > 1.6:
            said = Submission(REVIEWER, "improve", "positioning", "The patient lay off centre.")
        elif entry.kind == "outlier":
            said = Submission(REVIEWER, "justified", "clinical need")
        else:
            continue
        submit(site, [entry.id], said)


def _previews(site: Site, folder: Path) -> list[tuple[str, Path]]:
    previews = []
    with site.store.read() as db:
        for audience in site.config.audiences:
            if email := reports.latest(db, audience, ".eml"):
                page = folder / f"email-{audience}.html"
                page.write_text(preview((site.archive / email.file).read_bytes()), "utf-8")
                previews.append((email.title, page))
    return previews


def run_demo(folder: Path, progress: Progress) -> Demo:
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty. Name a new folder for the demo.")
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "dosewarden.toml"
    file.write_text(CONFIG.format(zone=get_localzone_name() or "UTC"), "utf-8")
    config = load_config(file)
    now = wall_clock().astimezone(config.zone).replace(microsecond=0)
    with progress("Simulating a hospital", None):
        hospital = Hospital(folder / "hospital", now.replace(tzinfo=None))

    for days_ago in RUNS_DAYS_AGO:
        if days_ago == RUNS_DAYS_AGO[-1]:
            config = _add_source(file, PLAN_SOURCE)
        then = now - timedelta(days=days_ago)
        hospital.work_until(then.replace(tzinfo=None))
        with open_site(config, create=True, clock=then.astimezone, progress=progress) as site:
            run_now(site)
            _review(site, now - timedelta(days=MENDED_DAYS_AGO))

    hospital.work_until(hospital.now)
    hospital.register_course()
    password = secrets.token_urlsafe(12)
    with open_site(_add_source(file, ANATOMY_SOURCE), progress=progress) as site:
        run_now(site)
        with site.store.write() as db:
            accounts.add(db, REVIEWER, "reviewer", password)
        period = Period(now.date() - timedelta(days=RUNS_DAYS_AGO[0]), now.date())
        committee = committee_report(site, period)
        pack = write_pack(site, period, folder / "inspection-pack", Disclosure(comments=True))
        problems = [problem.message for problem in read_status(site).problems]
        return Demo(file, config.web.url, _previews(site, folder), problems, committee, pack, password)
