"""The median dose of each protocol on each scanner, against national diagnostic reference levels."""

from functools import cache

import pandas as pd

from monitor.ct import rules
from monitor.ct.model.quantities import group_exams
from monitor.ct.rules import found
from monitor.ct.streams import UNITS, Scans
from monitor.findings.figures import Cell, Section, Table
from monitor.rulepacks import RulePacks
from monitor.stats.groups import group_median, group_sum

LEAST_EXAMS = 20
TITLE = "CT reference levels"
_MOST_ROWS = 60


def benchmarks(scans: Scans, packs: RulePacks) -> pd.DataFrame:
    """A row for each stream, pack and measure of dose that has a level."""
    references = rules.reference_packs(packs)
    rows = []
    for group in _medians(scans, packs).itertuples():
        for pack in references:
            level = pack.levels.get(group.examination)
            if level is None or group.phantom_cm not in (0, level.phantom_cm):
                continue
            for measure, field in (("CTDIvol", "ctdivol_mgy"), ("DLP", "dlp_mgycm")):
                value, median = getattr(level, field), getattr(group, field)
                if value and median > 0:
                    rows.append((group.Index, group.examination, int(group.exams), pack.name, measure, median, value))
    return pd.DataFrame(rows, columns=["stream", "examination", "exams", "pack", "measure", "median", "level"])


def reference_section(scans: Scans, packs: RulePacks) -> Section:
    table, references = benchmarks(scans, packs), rules.reference_packs(packs)
    if table.empty:
        return Section(TITLE, f"No protocol with a reference level has {LEAST_EXAMS} adult exams on one scanner.")
    worst = (table["median"] / table["level"]).groupby(table["stream"]).max().sort_values(ascending=False)
    entries = {(row.stream, row.pack, row.measure): row for row in table.itertuples()}
    rows: list[tuple[Cell, ...]] = []
    for stream in worst.index[:_MOST_ROWS]:
        own = [[entries.get((stream, pack.name, measure)) for measure in UNITS] for pack in references]
        known = [row for pair in own for row in pair if row]
        medians = (next((row.median for row in known if row.measure == measure), None) for measure in UNITS)
        levels = (" / ".join(f"{row.level:g}" if row else "–" for row in pair) for pair in own)
        above = ", ".join(dict.fromkeys(row.pack for row in known if row.median > row.level))
        rows.append((scans.title(stream), known[0].examination, known[0].exams, *medians, *levels, above))
    text = (
        f"{(worst > 1).sum()} of {len(worst)} groups with at least {LEAST_EXAMS} adult exams have a median above a "
        "reference level. Levels are CTDIvol in mGy / exam DLP in mGy·cm. They apply to a group, never to one patient. "
        f"Sources: {'; '.join(pack.source for pack in references)}."
    )
    named = (f"{pack.name} level" for pack in references)
    columns = ("Group", "Examination", "Exams", "Median CTDIvol", "Median DLP", *named, "Above")
    caption = f"The {_MOST_ROWS} highest" if len(worst) > _MOST_ROWS else ""
    return Section(TITLE, text, (Table(columns, tuple(rows), caption),))


def _medians(scans: Scans, packs: RulePacks) -> pd.DataFrame:
    exams, count = group_exams(scans), len(scans.streams)
    groups = scans.streams.assign(
        exams=group_sum(scans.stream[exams.first], None, count),
        ctdivol_mgy=group_median(scans.stream, scans.positive("ctdivol_mgy"), count),
        dlp_mgycm=group_median(scans.stream, exams.dlp_mgycm, count),
    )
    moving = groups["acquisition_type"] != "stationary"
    groups = groups[(groups["exams"] >= LEAST_EXAMS) & (groups["band"] == "adult") & moving]
    kinds = rules.examinations(packs)
    named = cache(lambda text: next((kind.name for kind in kinds if found(kind.pattern, text)), ""))
    names = zip(groups["protocol"], groups["region"], strict=True)
    return groups.assign(examination=[named(protocol) or named(region) for protocol, region in names])
