"""A site's CT streams: their names, their control charts, and what an action did to their doses."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from monitor.ct.control.baselines import CtCharts
from monitor.ct.control.peers import compare_doses
from monitor.ct.model.models import CtModel
from monitor.ct.report.daily import control_charts
from monitor.ct.rules import site_rules
from monitor.ct.size import UNMEASURED, patient_sizes
from monitor.ct.streams import sort_into_streams
from monitor.findings.committee import Effect, measured, too_few
from monitor.findings.figures import Section
from monitor.findings.finding import JUDGED
from monitor.findings.periods import Span
from monitor.findings.queue import Entry
from monitor.findings.wording import plain
from monitor.kinds.ct.worklists import window_start
from monitor.rulepacks import RulePacks
from monitor.site import Site
from monitor.stats.contrast import LEAST_PER_SIDE
from monitor.store import ct_events, ct_scores, models

# Both keep a page quick at any size of site.
CHARTED_EVENTS = 2000
COMPARED_EVENTS = 1000  # on each side of an action
END_OF_TIME = datetime(9000, 1, 1, tzinfo=UTC)


def list_streams(db: Connection) -> list[tuple[str, str, datetime]]:
    """An event without a protocol goes by its region. Of several spellings, the latest is shown."""
    dated = [(at, *row) for row in ct_events.stream_names(db) if (at := ct_events.newest_in(db, row.stream))]
    named = {}
    for at, stream, scanner, protocol in sorted(dated):
        for name in [protocol] if protocol else ct_events.regions(db, stream, CHARTED_EVENTS):
            named[plain(scanner), plain(name)] = (scanner, name, at)
    return [named[key] for key in sorted(named)]


def charts_of(db: Connection, site: Site, scanner: str, name: str, recipe: int) -> Section:
    config = site.config
    of_scanner = [row for row in ct_events.stream_names(db) if plain(row.scanner) == plain(scanner)]
    named = [row.stream for row in of_scanner if plain(row.protocol) == plain(name)]
    unnamed = [row.stream for row in of_scanner if not plain(row.protocol)]
    window = window_start(ct_events.newest(db) or site.clock(), config.ct), END_OF_TIME
    versions = ct_events.nearest_usable(db, named or unnamed, window, most=CHARTED_EVENTS, latest=True)
    events = ct_scores.of_versions(db, versions, config.zone, config.ct.predictors)
    events = events.assign(new=False, trainable=True)  # a chart shows what happened, whatever its review
    fitted = models.in_force(db, "ct").get("")
    model = models.load(db, fitted.id, CtModel) if fitted and fitted.recipe == recipe else None
    return control_charts(events, model, models.load_charts(db, "ct", recipe, CtCharts), scanner, name, site.packs())


def _spellings(name: str, renames: list[tuple[str, str]]) -> set[str]:
    """The name, and all that a chain of renames ties it to."""
    names = {plain(name)}
    pairs = [{plain(old), plain(new)} for old, new in renames]
    for _ in pairs:
        names = names.union(*(pair for pair in pairs if pair & names))
    return names


def action_effect(db: Connection, site: Site, packs: RulePacks, entry: Entry, before: Span, after: Span) -> Effect:
    renames = site_rules(packs).rename
    scanners = _spellings(entry.scanner, [(rule.scanner, rule.to) for rule in renames if not rule.protocol])
    protocol = "" if entry.protocol == "no protocol" else entry.protocol
    protocols = _spellings(protocol, [(rule.protocol, rule.to) for rule in renames if rule.protocol])
    streams = [  # an event without a protocol goes by its region
        stream
        for stream, scanner, name in ct_events.stream_names(db)
        if (not entry.scanner or plain(scanner) in scanners) and (not entry.protocol or plain(name) in {"", *protocols})
    ]
    earlier = ct_events.nearest_usable(db, streams, before, most=COMPARED_EVENTS, latest=True)
    later = ct_events.nearest_usable(db, streams, after, most=COMPARED_EVENTS, latest=False)
    if min(len(earlier), len(later)) < LEAST_PER_SIDE:
        return too_few("exams")

    events = ct_scores.of_versions(db, earlier + later, site.config.zone)
    scans = sort_into_streams(events[events["status"].isin(JUDGED)], packs)
    wanted = scans.streams["protocol"].map(plain).isin(protocols) | (not entry.protocol)
    rows = np.flatnonzero(wanted.to_numpy()[scans.stream])
    sizes = patient_sizes(scans)
    ranges, range_names = pd.factorize(scans.events["range_name"])
    stratum = scans.stream.astype(np.int64) * len(range_names) + ranges
    is_later = scans.events["version"].isin(later).to_numpy()
    contrast = compare_doses(scans, sizes, rows, is_later[rows], stratum[rows])
    mostly_sized = 2 * np.count_nonzero(sizes.measure[rows] != UNMEASURED) >= len(rows)
    adjusted = "at equal patient size" if mostly_sized else "with most sizes unrecorded"
    return measured(contrast, "Dose", adjusted, "exams")
