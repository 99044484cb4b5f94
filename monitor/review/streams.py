"""The streams that a site has, and the control charts of each."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection, select

from monitor.ct.assess import CtCharts
from monitor.ct.model.models import CtModel
from monitor.ct.report.daily import control_charts as ct_charts
from monitor.ct.rules import plain
from monitor.findings.figures import Section
from monitor.kinds.ct.scoring import window_start
from monitor.plans.assess import PlanCharts
from monitor.plans.report.daily import control_charts as plan_charts
from monitor.site import Site
from monitor.store import ct, models, review_records, schema
from monitor.store.ct_streams import nearest_usable, stream_names

CHARTED_EVENTS = 2000


@dataclass(frozen=True)
class Stream:
    area: str
    scanner: str  # "" for plans
    name: str
    latest: datetime
    open_findings: int
    drifting: bool


def _ct_names(db: Connection) -> list[tuple[str, str, datetime]]:
    """An event without a protocol goes by its region. Of several spellings, the latest is shown."""
    stored, named = stream_names(db), {}
    times = review_records.newest_s(db, [stream for stream, _, _ in stored])
    for seconds, (stream, scanner, protocol) in sorted(pair for pair in zip(times, stored, strict=True) if pair[0]):
        for name in [protocol] if protocol else review_records.regions(db, stream, CHARTED_EVENTS):
            named[plain(scanner), plain(name)] = (scanner, name, datetime.fromtimestamp(seconds or 0, UTC))
    return [named[key] for key in sorted(named)]


def list_streams(db: Connection, search: str = "") -> list[Stream]:
    """Those with an open drift come first."""
    own, waiting, drifting = schema.findings.c, Counter[tuple[str, str, str]](), set()
    for area, scanner, protocol, kind in db.execute(
        select(own.records, own.scanner, own.protocol, own.kind).where(own.state == "open")
    ):
        key = (area, plain(scanner) if area == "ct" else "", plain(protocol))
        waiting[key] += 1
        if kind == "drift":
            drifting.add(key)
    names = [("ct", *name) for name in _ct_names(db)]
    names += [("plans", "", stream, latest) for stream, latest in review_records.plan_streams(db)]
    streams = []
    for area, scanner, name, latest in names:
        key = (area, plain(scanner), plain(name))
        if all(word in " ".join(key[1:]) for word in plain(search).split()):
            streams.append(Stream(area, scanner, name, latest, waiting[key], bool({key, (*key[:2], "")} & drifting)))
    return sorted(streams, key=lambda stream: not stream.drifting)


def control_charts(db: Connection, site: Site, area: str, scanner: str, name: str) -> Section:
    if area == "plans":
        return plan_charts(models.load_charts(db, "plans", PlanCharts) or PlanCharts({}), name)
    config, newest = site.config, ct.newest(db) or site.clock()
    own = [(stream, plain(protocol)) for stream, its, protocol in stream_names(db) if plain(its) == plain(scanner)]
    wanted = plain(name) if any(protocol == plain(name) for _, protocol in own) else ""
    period = window_start(newest, config.ct), datetime(9000, 1, 1, tzinfo=UTC)
    versions = nearest_usable(
        db, [s for s, protocol in own if protocol == wanted], *period, most=CHARTED_EVENTS, latest=True
    )
    events = ct.scored(db, config.zone, schema.ct_events.c.id.in_(versions), predictors=config.ct.predictors)
    events = events.assign(new=False, trainable=True)  # a chart shows what happened, whatever its review
    version = models.in_force(db, "ct").get("")
    model = models.load(db, version.id, CtModel) if version else None
    return ct_charts(events, model, models.load_charts(db, "ct", CtCharts), scanner, name, site.packs())
