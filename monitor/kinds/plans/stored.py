"""The plan steps of a run."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection

from monitor.kinds.plans.plan_extract import extract_plan
from monitor.kinds.steps import Run, fingerprint
from monitor.kinds.waiting import import_waiting
from monitor.plans.assess import PlanCharts, accept, assess
from monitor.plans.model.stream_model import PlanModel, fit
from monitor.plans.records import PlanCase, PlanRecord
from monitor.site import Site
from monitor.store import documents, findings, models
from monitor.store.documents import StoredDocument

SCORED_AT_ONCE = 100


def load_cases(db: Connection, site: Site, plans: Sequence[StoredDocument]) -> list[PlanCase]:
    return [
        PlanCase(
            plan.case, site.local(plan.occurred_at or site.clock()), documents.load_extract(db, plan.id, PlanRecord)
        )
        for plan in plans
    ]


def training_sets(db: Connection, site: Site) -> dict[str, list[StoredDocument]]:
    """Each stream's latest plans, less those that a review has removed."""
    untrainable = set(findings.untrainable(db, "plans").tolist())
    streams = defaultdict(list)
    for plan in documents.last_readable(db, "plans"):
        if plan.stream and plan.case not in untrainable:
            streams[plan.stream].append(plan)
    return {stream: plans[-site.config.plans.window_plans :] for stream, plans in streams.items()}


def _refit(run: Run, stream: str, plans: list[StoredDocument]) -> None:
    site = run.site
    training = fingerprint([plan.id for plan in plans], site.config.plans)
    with run.step(f"{stream} refit", "plans"):
        with site.store.read() as db:
            version = models.in_force(db, "plans").get(stream)
            if len(plans) < site.config.plans.min_plans or (version and version.training == training):
                return
            previous = models.load(db, version.id, PlanModel) if version else None
            cases = load_cases(db, site, plans)
        with site.progress(f"Fitting {stream}", None):
            model = fit(cases, site.config.plans, previous)
        if model is not None:
            with site.store.write() as db:
                models.save(
                    db,
                    model,
                    run_id=run.id,
                    at=run.now,
                    records="plans",
                    stream=stream,
                    trained_on=len(plans),
                    training=training,
                )


def _score(run: Run, waiting: Sequence[StoredDocument], counts: dict[str, int]) -> None:
    site = run.site
    with site.store.read() as db:
        cases = load_cases(db, site, [plan for plan in waiting if plan.extracted])
        model_ids = {stream: version.id for stream, version in models.in_force(db, "plans").items()}
        in_force = {stream: models.load(db, model_id, PlanModel) for stream, model_id in model_ids.items()}
        charts = models.load_charts(db, "plans", PlanCharts)
        accepted = findings.accepted_drifts(db, "plans")
    if charts is not None:
        for cause in accepted.values():
            charts = accept(charts, cause)
    assessment, charts = assess(
        cases, in_force, counts, charts, news_since=run.news_since, settings=site.config.plans, packs=run.packs
    )
    with site.store.write() as db:
        settled = documents.save_scores(db, waiting, assessment.scores, run_id=run.id, model_ids=model_ids)
        run.settle(db, "plans", settled, assessment)
        models.save_charts(db, charts, run_id=run.id, at=run.now, records="plans")
        findings.mark_accepted(db, accepted)


def score_and_refit(run: Run) -> None:
    site = run.site
    with run.step("plan import", "plans"):
        import_waiting(run, "plans", extract_plan)
    with site.store.read() as db:
        waiting = [plan for plan in documents.unscored(db, "plans") if plan.extracted or plan.status]
        streams = training_sets(db, site)
        in_force = models.in_force(db, "plans")
        first = [stream for stream in streams if stream not in in_force]
    for stream in first:  # a first model scores its own plans out of fold
        _refit(run, stream, streams[stream])
    counts = {stream: len(plans) for stream, plans in streams.items()}
    with site.progress("Scoring plans", len(waiting)) as advance:
        for start in range(0, max(len(waiting), 1), SCORED_AT_ONCE):
            _score(run, waiting[start : start + SCORED_AT_ONCE], counts)
            advance(SCORED_AT_ONCE)
    for stream, plans in streams.items():
        if stream not in first:
            _refit(run, stream, plans)
