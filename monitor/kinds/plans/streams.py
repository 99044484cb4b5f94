"""A site's streams of plans over time: for the committee, and before and after an action."""

from datetime import timedelta

import pandas as pd
from sqlalchemy import Connection

from monitor.findings.committee import Effect, Topic, measured, too_few
from monitor.findings.figures import Section
from monitor.findings.finding import JUDGED
from monitor.findings.periods import Period, Span
from monitor.findings.queue import Entry
from monitor.findings.wording import day
from monitor.plans.control import compare_organ
from monitor.plans.records import PlanRecord
from monitor.plans.report.monthly import review_plans
from monitor.plans.report.pictures import plain_name
from monitor.rulepacks import RulePacks
from monitor.site import Site
from monitor.stats.contrast import LEAST_PER_SIDE
from monitor.store import documents, first_format, queue

YEAR = timedelta(days=365)
COMPARED_PLANS = 30  # on each side of an action: each has to be unpacked


def committee_part(db: Connection, site: Site, period: Period) -> tuple[list[Section], list[Topic]]:
    """A month has too few plans for quartiles, so organ doses go back a year."""
    start, end = period.bounds(site.config.zone)
    since = min(start, end - YEAR)
    rows = [
        score | {"case": plan.case, "stream": stream, "status": plan.status, "recent": plan.at >= start}
        for plan, stream in documents.scored_during(db, "plans", (since, end))
        if plan.status in JUDGED and plan.at
        for score in plan.scores
    ]
    if not rows:
        return [], []
    scores = pd.DataFrame(rows).astype(dict.fromkeys(("value", "expected", "low", "high"), float))
    section, topics = review_plans(scores, period.name if since == start else f"the 12 months to {day(period.last)}")
    return [section], topics


def action_effect(db: Connection, site: Site, packs: RulePacks, entry: Entry, before: Span, after: Span) -> Effect:
    finding = queue.load(db, entry.id)
    organ = finding and (finding.subject or first_format.subject_of(db, finding))
    if not (entry.protocol and organ):
        return Effect("Not measured: the finding concerns no organ's dose in a stream of plans.")
    earlier = documents.in_stream(db, "plans", entry.protocol, before)[-COMPARED_PLANS:]
    later = documents.in_stream(db, "plans", entry.protocol, after)[:COMPARED_PLANS]
    if min(len(earlier), len(later)) < LEAST_PER_SIDE:
        return too_few("plans")
    first, second = ([documents.load_extract(db, plan.id, PlanRecord) for plan in side] for side in (earlier, later))
    contrast = compare_organ(first, second, organ)
    return measured(contrast, f"Mean {plain_name(organ)} dose", "at equal anatomy", "plans")
