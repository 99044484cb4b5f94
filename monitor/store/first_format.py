"""What format 0001 did not keep as data. Its findings and rules are chained, so no migration can add it."""

from collections import Counter
from collections.abc import Set
from dataclasses import replace
from datetime import date, datetime, tzinfo

import numpy as np
from sqlalchemy import Connection, select

from monitor.findings.figures import Series
from monitor.findings.finding import Finding, flags_in
from monitor.store.bulk import chunks
from monitor.store.cases import Version
from monitor.store.schema import ct_events, documents

RECIPE = 1
FLAGS = ("residual", "studentized", "leverage", "technique", "setting", "limit", "length", "repeat", "exam_dlp")
Positions = dict[tuple[float, float], int]


def may_have_adjusted(version: Version, model_flags: str) -> bool:
    """Whether a CT score's run may have judged it by a drift's level, or by its stream's level, setting or region."""
    if version.adjustments is not None:
        return False
    stored, again = set(flags_in(version.scores[0]["flags"])), set(flags_in(model_flags))
    by_level = "drift" in version.reason or version.reason.startswith("new or rare")
    return by_level or again - stored == {"setting"} or again ^ stored == {"limit"}


def subject_of(db: Connection, finding: Finding) -> str:
    """The organ that moved most in a drift, which heads its table, or else the one that a plan was flagged for most."""
    if finding.kind == "drift":
        return str(finding.tables[0].rows[0][0]) if finding.tables else ""
    plans = db.scalars(select(documents.c.scores).where(documents.c.latest, documents.c.case_id.in_(finding.cases)))
    rows = sorted((row for scores in plans for row in scores or ()), key=lambda row: -(row["z"] or 0))
    flagged = (row["structure"] for row in rows if {"residual", "studentized", "limit"} & set(flags_in(row["flags"])))
    organs = Counter(name for name in flagged if name and not name.startswith(("PTV", "CTV")))
    return max(organs, key=organs.__getitem__, default="")


def chart_positions(db: Connection, cases: Set[int], zone: tzinfo) -> Positions:
    """Where these cases' CT events lie on a chart of dose against size, or against date."""
    own = ct_events.c
    query = select(own.case_id, own.acquired_s, own.weight_kg, own.diameter_cm, own.ctdivol_mgy, own.dlp_mgycm)
    positions = {}
    for part in chunks(sorted(cases)):
        for event in db.execute(query.where(own.case_id.in_(part), own.status == "")):
            day = (datetime.fromtimestamp(event.acquired_s, zone).date() - date(1970, 1, 1)).days
            for x in filter(None, (event.weight_kg, event.diameter_cm, day)):
                position = np.round([x, event.ctdivol_mgy or event.dlp_mgycm], 3)
                positions[tuple(position.tolist())] = event.case_id
    return positions


def with_point_cases(finding: Finding, positions: Positions) -> Finding:
    """Give the points at those positions their cases. The others get 0, which is nobody's."""

    def named(series: Series) -> Series:
        if any(series.cases or ()) or (series.mark, series.role) != ("points", "context"):
            return series
        cases = [positions.get(point, 0) for point in zip(series.x, series.y, strict=True)]
        return replace(series, cases=cases)

    charts = tuple(replace(chart, series=tuple(map(named, chart.series))) for chart in finding.charts)
    return replace(finding, charts=charts)
