"""One site with a past (a drift that was put right, an incident, plans, reviews), built once and copied per test."""

import shutil
from datetime import UTC, date, datetime

import pandas as pd
import pytest
import sqlalchemy as sa
from filelock import FileLock

from monitor.archive.backup import back_up, restore
from monitor.archive.verify import verify
from monitor.review.submit import Submission, submit
from tests.sites import CT_SOURCE, PLAN_SOURCE, Hospital, clean_events, overdose

SETTINGS = '[plans]\nmodel = "dvh"\n[compute]\nworkers = 1\n'
SOURCES = f"{CT_SOURCE}quiet_days = 90\n{PLAN_SOURCE}quiet_days = 90\n"
PATIENT = {"patient_id": "RX-0077310", "patient_name": "Quillfeather^Zebedee", "accession": "ACC-99120455"}
ODD_PROTOCOLS = ("<script>alert(1)</script>", "=1+1", "Line\nBcc: x@y.example", "<r>&</r>")
EDIT_RATIO, EDITED, MENDED = 1.4, datetime(2026, 2, 6), datetime(2026, 3, 2)
LAST_RUN = datetime(2026, 4, 1, 7, tzinfo=UTC)


def _events():
    events = clean_events().assign(patient_name="")
    edited = (events["region"] == "Chest") & events["acquired_at"].between(EDITED, MENDED)
    for name in ("ctdivol_mgy", "dlp_mgycm", "tube_current_ma"):
        events[name] = events[name].mask(edited, (events[name] * EDIT_RATIO).round(2))
    heads = events.index[(events["region"] == "Head") & (events["acquired_at"] > "2026-03-03")]
    events.loc[heads[: len(ODD_PROTOCOLS)], ["protocol", "ctdivol_mgy"]] = [[name, 1200.0] for name in ODD_PROTOCOLS]
    # The patient has an ordinary scan within the drift too.
    events.loc[events.index[edited][5], list(PATIENT)] = [*list(PATIENT.values())[:2], "ACC-99120001"]
    return pd.concat([events, overdose("1.2.826.0.1.777", datetime(2026, 3, 1, 10, 41, 27), 7.0).assign(**PATIENT)])


def finding_of(hospital, **values):
    return next(entry for entry in hospital.findings() if all(getattr(entry, k) == v for k, v in values.items()))


def _live_through_the_past(hospital, backup):
    events, scanned = _events(), datetime.min

    def run_on(*day):
        nonlocal scanned
        hospital.now, until = datetime(*day, 7, tzinfo=UTC), datetime(*day, 7)
        hospital.add(events[(events["acquired_at"] > scanned) & (events["acquired_at"] <= until)])
        scanned = until
        hospital.run()

    for number in range(21):
        hospital.add_plan(f"P{number}", seed=number, days_ago=150 - 5 * number)
    run_on(2026, 2, 5)
    hospital.now = datetime(2026, 3, 2, 7, tzinfo=UTC)
    hospital.add_plan("POOR-4471", seed=40, fault="poor_sparing", days_ago=1)
    run_on(2026, 3, 2)
    drift, incident = (
        finding_of(hospital, kind="drift"),
        finding_of(hospital, kind="outlier", urgent=True, records="ct"),
    )
    mended = {"action": "Restore the reference mAs", "owner": "Ben", "due": MENDED.date(), "done": MENDED.date()}
    late = {"action": "Phone Mr Quillfeather", "owner": "Ben", "due": date(2026, 3, 9)}
    with hospital.site() as site:
        submit(
            site, [drift.id], Submission("Ada Okafor", "improve", "protocol edit", "Seen in rx 77310 too.", **mended)
        )
        submit(
            site,
            [incident.id],
            Submission("Ada Okafor", "incident", "manual setting", "Hip replaced,\nin 2019.", **late),
        )
        submit(
            site,
            [drift.id],
            Submission("Ada Okafor", comment="=2+2 was set at the <b>service</b> visit.", assignee="Ben"),
        )
    run_on(LAST_RUN.year, LAST_RUN.month, LAST_RUN.day)
    assert not (problems := hospital.problems()), problems
    (hospital.folder / "rules/ct").mkdir(parents=True)
    (hospital.folder / "rules/ct/site.toml").write_text("# ours\n")
    with hospital.site() as site:
        back_up(site, hospital.config, backup)


@pytest.fixture(scope="session")
def original(session_folder, tmp_path_factory):
    """One worker builds it. Each takes a copy, since even a refused command may hold the site's lock."""
    backup = session_folder / "original.zip"
    with FileLock(session_folder / "original.lock"):
        built = Hospital(session_folder / "original", sources=SOURCES, settings=SETTINGS)
        if not backup.exists():
            _live_through_the_past(built, backup)
        hospital = built.copy(tmp_path_factory.mktemp("copy") / "site")
    hospital.now, hospital.backup = LAST_RUN, backup
    return hospital


def _restored(folder, store_url, original):
    hospital = Hospital(folder, store_url=store_url, sources=SOURCES, settings=SETTINGS)
    shutil.copy(original.folder / "hospital.db", hospital.folder)
    assert restore(original.backup, hospital.config).faults == ()
    hospital.now = original.now
    return hospital


@pytest.fixture
def archived(original, copy_of):
    """On each kind of store, just after the run of 1 April 2026."""
    return copy_of(_restored, original)


def faults(hospital, head=None):
    with hospital.site() as site:
        return list(verify(site, head).faults)


def tamper(hospital, *statements):
    with hospital.site() as site, site.store.write() as db:
        for statement in statements:
            db.execute(sa.text(statement) if isinstance(statement, str) else statement)


def query(hospital, statement):
    with hospital.site() as site, site.store.read() as db:
        return db.execute(sa.text(statement)).all()


command = Hospital.command
