"""The anatomy steps of a run. A course is watched afresh from its stored fractions, so there is no model to keep."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
from sqlalchemy import Connection

from monitor.anatomy.assess import assess
from monitor.anatomy.records import Fraction, FractionRecord
from monitor.findings.assessment import Assessment
from monitor.findings.finding import case_label
from monitor.kinds.anatomy.importing import extract_fraction
from monitor.kinds.steps import Run
from monitor.kinds.waiting import import_waiting
from monitor.store import documents, findings, schema
from monitor.store.documents import StoredDocument


def score_courses(run: Run) -> None:
    with run.step("field import", "plans"):
        import_waiting(run, "anatomy", extract_fraction)
    with run.site.store.read() as db:
        waiting = documents.unscored(db, "anatomy")
        stored = documents.find(db, "anatomy")
        removed = set(findings.untrainable(db, "anatomy").tolist())
        entries = findings.entries(db, schema.findings.c.records == "anatomy")
        finding_of = {case: entry.id for entry in entries for case in findings.case_ids(db, entry.id)}
    _settle(run, [each for each in waiting if each.status and not each.extracted], Assessment(pd.DataFrame()))
    new = {each.id for each in waiting}
    courses = defaultdict(list)
    for document in stored:
        if document.extracted:
            courses[document.source, document.stream].append(document)
    for course in courses.values():
        if arrivals := [each for each in course if each.id in new]:
            with run.site.store.read() as db:
                name = _name(db, [each.case for each in course], finding_of)
            with run.step(name, "plans"):
                usable = [each for each in course if each.id in new or each.case not in removed]
                _settle(run, arrivals, _assess(run, name, usable, arrivals))


def _name(db: Connection, cases: Sequence[int], finding_of: dict[int, int]) -> str:
    """After its first case. It is the finding's cause, so it stays when an earlier case turns up later."""
    known = [finding_of[case] for case in cases if case in finding_of]
    finding = findings.load(db, min(known)) if known else None
    return finding.cause if finding else f"Course of {case_label(min(cases))}"


def _assess(run: Run, name: str, course: Sequence[StoredDocument], arrivals: Sequence[StoredDocument]) -> Assessment:
    site = run.site
    with site.store.read() as db:
        fractions = [
            Fraction(
                each.case, site.local(each.occurred_at or run.now), documents.load_extract(db, each.id, FractionRecord)
            )
            for each in course
        ]
    assessment = assess(fractions, name, site.config.anatomy)
    if not assessment.findings and any(each.corrected for each in arrivals):
        return replace(assessment, recovered=(name,))
    # A sign counts as news when it stands at a recent fraction, no earlier than the first that has just arrived.
    scores = assessment.scores
    since_arrival = scores["case"].isin([each.case for each in arrivals]).cummax()
    recent = scores["case"].isin([each.case for each in fractions if each.acquired_at >= run.news_since])
    is_news = scores.loc[since_arrival & recent, "movement_mm"].notna().any()
    return assessment if is_news else replace(assessment, findings=())


def _settle(run: Run, arrivals: Sequence[StoredDocument], assessment: Assessment) -> None:
    if arrivals:
        with run.site.store.write() as db:
            settled = documents.save_scores(db, arrivals, assessment.scores, run_id=run.id, model_ids={})
            run.settle(db, "anatomy", settled, assessment)
