"""What an action achieved: its stream's doses after it against those before, at equal patient size or anatomy."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
from sqlalchemy import Connection, select

from monitor.ct import rules
from monitor.ct.control.comparison import compare_doses
from monitor.ct.rules import plain
from monitor.ct.size import UNMEASURED, patient_sizes
from monitor.ct.streams import sort_into_streams
from monitor.findings.periods import Period
from monitor.findings.queue import Entry
from monitor.plans.control.comparison import compare_organ
from monitor.plans.records import PlanRecord
from monitor.plans.report.pictures import plain_name
from monitor.rulepacks import RulePacks
from monitor.site import Site
from monitor.stats.contrast import LEAST_PER_SIDE, Contrast
from monitor.store import ct, documents, findings, schema
from monitor.store.ct_streams import nearest_usable, stream_names

WINDOW = {"ct": timedelta(days=90), "plans": timedelta(days=365)}
MOST_EVENTS, MOST_PLANS = 1000, 30  # on each side
ROUNDING = 0.005  # of recorded doses: a fixed-current protocol's interval has no width


@dataclass(frozen=True)
class Effect:
    """After over before, with its 95% interval; None while it cannot be measured."""

    sentence: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    is_clear: bool = False


def percent(ratio: float) -> str:
    change = 100 * (ratio - 1)
    return f"{round(change, 0 if abs(change) >= 3 else 1) + 0.0:+g}%".replace("-", "−").replace("+0%", "0%")


def _effect(found: Contrast | None, what: str, adjusted: str, noun: str) -> Effect:
    if found is None:
        return Effect(f"Not measured yet: it takes {LEAST_PER_SIDE} {noun} on each side of the action's date.")
    ratio, low, high = (math.exp(value) for value in (found.estimate, found.low, found.high))
    is_clear = high < 1 - ROUNDING or low > 1 + ROUNDING
    verdict = ("fell" if ratio < 1 else "rose") if is_clear else "shows no clear change"
    return Effect(
        f"{what} {verdict}: {percent(ratio)} {adjusted} (95% interval {percent(low)} to {percent(high)}; "
        f"{found.first:,} {noun} before, {found.second:,} after).",
        ratio,
        low,
        high,
        is_clear,
    )


def _spellings(name: str, renames: list[tuple[str, str]]) -> set[str]:
    names = {plain(name)}
    for _ in renames:
        names = names.union(*(pair for old, new in renames if not names.isdisjoint(pair := (plain(old), plain(new)))))
    return names


def _ct_effect(
    db: Connection, site: Site, packs: RulePacks, entry: Entry, spans: list[tuple[datetime, datetime]]
) -> Effect:
    renames = rules.site_rules(packs).rename
    scanners = _spellings(entry.scanner, [(rule.scanner, rule.to) for rule in renames if not rule.protocol])
    protocol = "" if entry.protocol == "no protocol" else entry.protocol
    protocols = _spellings(protocol, [(rule.protocol, rule.to) for rule in renames if rule.protocol])
    streams = [  # an event without a protocol goes by its region
        stream
        for stream, scanner, name in stream_names(db)
        if (not entry.scanner or plain(scanner) in scanners) and (not entry.protocol or plain(name) in {"", *protocols})
    ]
    before = nearest_usable(db, streams, *spans[0], most=MOST_EVENTS, latest=True)
    after = nearest_usable(db, streams, *spans[1], most=MOST_EVENTS, latest=False)
    if min(len(before), len(after)) < LEAST_PER_SIDE:
        return _effect(None, "", "", "exams")
    events = ct.scored(db, site.config.zone, schema.ct_events.c.id.in_(before + after))
    scans = sort_into_streams(events[events["status"].isin(("modelled", "rules_only"))], packs)
    own = scans.streams["protocol"].map(plain).isin(protocols) | (not entry.protocol)
    rows, sizes = np.flatnonzero(own.to_numpy()[scans.stream]), patient_sizes(scans)
    ranges, names = pd.factorize(scans.events["range_name"])
    stratum = (scans.stream.astype(np.int64) * len(names) + ranges)[rows]
    found = compare_doses(scans, sizes, rows, scans.events["version"].isin(after).to_numpy()[rows], stratum)
    sized = 2 * np.count_nonzero(sizes.measure[rows] != UNMEASURED) >= len(rows)
    return _effect(found, "Dose", "at equal patient size" if sized else "with most sizes unrecorded", "exams")


def _organ_in_question(db: Connection, entry: Entry) -> str:
    """The one that moved most in a drift, or else the one that the finding's plans were flagged for most."""
    finding = findings.load(db, entry.id)
    if entry.kind == "drift":
        return str(finding.tables[0].rows[0][0]) if finding and finding.tables else ""
    own = schema.documents.c
    scores = db.scalars(select(own.scores).where(own.latest, own.case_id.in_(findings.case_ids(db, entry.id))))
    flagged = Counter(
        row["structure"]
        for plan in scores
        for row in sorted(plan or (), key=lambda row: -(row["z"] or 0))
        if {"residual", "studentized", "limit"} & set(row["flags"].split(";"))
        and row["structure"]
        and not row["structure"].startswith(("PTV", "CTV"))
    )
    return str(flagged.most_common(1)[0][0]) if flagged else ""


def _plan_effect(db: Connection, entry: Entry, spans: list[tuple[datetime, datetime]]) -> Effect:
    if not (entry.protocol and (organ := _organ_in_question(db, entry))):
        return Effect("Not measured: the finding concerns no organ's dose in a stream of plans.")
    own = schema.documents.c
    before, after = (
        documents.find(db, "plans", own.stream == entry.protocol, own.occurred_at >= start, own.occurred_at < end)
        for start, end in spans
    )
    if min(len(before), len(after)) < LEAST_PER_SIDE:
        return _effect(None, "", "", "plans")
    first, second = (
        [documents.load_extract(db, plan.id, PlanRecord) for plan in side]
        for side in (before[-MOST_PLANS:], after[:MOST_PLANS])
    )
    return _effect(compare_organ(first, second, organ), f"Mean {plain_name(organ)} dose", "at equal anatomy", "plans")


def action_effect(db: Connection, site: Site, entry: Entry, done: date, packs: RulePacks | None = None) -> Effect:
    """The day of the action counts on neither side. Before a drift's action means since that drift began."""
    if entry.records not in WINDOW or entry.kind == "silent":
        return Effect("Not measured: the finding concerns no stream's dose.")
    day_start, day_end = Period(done, done).bounds(site.config.zone)
    start = day_start - WINDOW[entry.records]
    if entry.kind == "drift" and entry.onset < day_start:
        start = max(start, entry.onset)
    spans = [(start, day_start), (day_end, day_end + WINDOW[entry.records])]
    return (
        _ct_effect(db, site, packs or site.packs(), entry, spans)
        if entry.records == "ct"
        else _plan_effect(db, entry, spans)
    )
