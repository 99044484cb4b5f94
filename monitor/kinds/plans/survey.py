"""For `check`: which models a source's plans would feed."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import pandas as pd

from monitor.config.site import Config
from monitor.kinds.importing import import_rows
from monitor.kinds.plans.importing import import_plan
from monitor.kinds.record_kind import Line, listed, status_lines
from monitor.plans.records import PlanRecord
from monitor.plans.streams import stream_of, why_no_stream
from monitor.progress import Progress
from monitor.rulepacks import RulePacks

LISTED_NAMES = 60


def survey_plans(rows: pd.DataFrame, config: Config, packs: RulePacks, most: int, progress: Progress) -> Iterator[Line]:
    """Importing is slow, so the latest plans stand for the rest."""
    rows = rows.sort_values("finished_at", ascending=False, ignore_index=True)
    usable = rows.index[rows["status"] == ""]
    if "record" in rows:
        opened = len(usable)
        records = list(rows.loc[usable, "record"])
    else:
        opened = min(most, len(usable))
        rows = rows.drop(usable[most:])
        imported = import_rows(rows, partial(import_plan, packs=packs), config.compute, progress)
        records = [plan.record for plan in imported.values()]
    if opened < len(usable):
        yield Line("note", f"Opened the latest {opened} of {len(usable):,} plans. --plans opens more.")
    yield from status_lines(rows)
    if usable.empty and (rows["status"] == "excluded").any():
        yield Line(
            "warning", "No plan would be used. If plans are exported before approval, set approved_only = false."
        )
    if unmatched := Counter(name for record in records for name in record.unmatched):
        names = [f"{name} ({count})" for name, count in unmatched.most_common()]
        title = "Structures with no TG-263 name (plans). Add any that matter to rules/plans/names.toml:"
        yield Line("warning", listed(title, names, LISTED_NAMES))
    yield from _stream_lines(records, len(usable) / max(opened, 1), config.plans.min_plans)


def _stream_lines(records: list[PlanRecord], scale: float, needed: int) -> Iterator[Line]:
    about = "about " if scale > 1 else ""
    for reason, count in Counter(filter(None, map(why_no_stream, records))).most_common():
        yield Line("warning", f"{about}{round(count * scale):,} plans can join no model: {reason}.")
    for stream, count in Counter(filter(None, map(stream_of, records))).most_common():
        plans = round(count * scale)
        if plans >= needed:
            yield Line("ok", f"{stream}: {about}{plans:,} plans, enough for a model.")
        else:
            yield Line("warning", f"{stream}: {about}{plans:,} plans. A model needs {needed - plans} more.")
