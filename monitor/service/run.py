"""One run: ingest, score, refit, report, deliver."""

from datetime import timedelta

from monitor.committee.report import post_monthly_report
from monitor.config.site import audience_of
from monitor.kinds.steps import Run, log
from monitor.service.alerts import alert_operator, heartbeat
from monitor.service.coverage import coverage_topic, watch_coverage
from monitor.service.daily_report import report
from monitor.service.delivery import deliver
from monitor.service.health import source_topic
from monitor.service.ingest import ingest
from monitor.site import Site
from monitor.store import health, models, reports, runs

RETRY_SOURCE_AFTER = timedelta(hours=1)


def _score_and_refit(run: Run, records: str) -> None:
    # Imported on need: a CT site should not pay, in time or memory, for the DICOM-RT and voxel code.
    if records == "ct":
        from monitor.kinds.ct import stored as ct

        ct.score_and_refit(run)
    elif records == "plans":
        from monitor.kinds.plans import stored as plans

        plans.score_and_refit(run)
    else:
        from monitor.kinds.anatomy import stored as anatomy

        anatomy.score_courses(run)


def _retire_problems(run: Run) -> None:
    """Forget the failures of sources and streams that are no longer there to succeed."""
    standing = run.failed | {coverage_topic(source.name) for source in run.site.config.sources}
    with run.site.store.write() as db:
        health.clear_problems(
            db, {problem.topic for problem in health.load_problems(db) if problem.audience} - standing
        )


def prepare_reports(site: Site, *, always_report: bool) -> Run:
    config, now = site.config, site.local(site.clock())
    with site.store.write() as db:
        run = Run(site, runs.start(db, now), now)
        settings = config.model_dump_json(include={"timezone", "ct", "plans", "anatomy"}, indent=1)
        models.save_rules(db, {**run.packs.texts, "settings": settings}, run_id=run.id, at=now)
    for source in config.sources:
        with run.step(source_topic(source.name), audience_of(source.records)):
            ingest(run, source)
    for records in dict.fromkeys(source.records for source in config.sources):
        with run.step(f"{records} scoring", audience_of(records)):
            _score_and_refit(run, records)
    for source in config.sources:
        watch_coverage(run, source.name, audience_of(source.records))
    _retire_problems(run)
    for audience in config.audiences:
        with run.step(f"{audience} report", ""):
            report(run, audience, always=always_report)
    return run


def _run(site: Site, *, always_report: bool) -> None:
    run = prepare_reports(site, always_report=always_report)
    with run.step("committee report", ""):
        post_monthly_report(run)
    with run.step("archive", ""):
        reports.file_waiting(site.store, site.archive)
    alert_operator(run)
    with run.step("delivery", ""):
        deliver(site, at_once=True)
    if "archive" not in run.failed:
        reports.file_waiting(site.store, site.archive)
    with site.store.write() as db:
        runs.finish(db, run.id, site.clock())
    log.info("run %d finished", run.id)
    heartbeat(site)


def run_now(site: Site) -> None:
    with site.store.exclusive():
        _run(site, always_report=True)


def _is_due(site: Site) -> bool:
    """The ledger decides, not the timer, so downtime and a killed run catch up by themselves."""
    schedule, now = site.config.schedule, site.clock()
    with site.store.read() as db:
        last = runs.last_finished(db)
        failing = {problem.topic for problem in health.load_problems(db)}
    if last is None or last < schedule.last_due(now, site.config.zone):
        return True
    if schedule.every_minutes and now - last >= timedelta(minutes=schedule.every_minutes):
        return True
    return now - last >= RETRY_SOURCE_AFTER and any(source_topic(s.name) in failing for s in site.config.sources)


def do_what_is_due(site: Site) -> None:
    with site.store.exclusive():
        if _is_due(site):
            _run(site, always_report=False)
        else:
            deliver(site)
