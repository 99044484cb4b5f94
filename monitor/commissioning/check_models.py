"""Which models a source's records would feed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Literal

import pandas as pd

from monitor.config.site import Config
from monitor.ct.model.regression import OWN_EVENTS
from monitor.errors import Rejected
from monitor.kinds.ct.given import audit_ct
from monitor.kinds.ct.scoring import window_start
from monitor.kinds.plans.importing import import_plan
from monitor.plans.records import PlanRecord
from monitor.plans.streams import stream_of, why_no_stream
from monitor.progress import Progress
from monitor.rulepacks import RulePacks
from monitor.sources.workers import attempt_each

Level = Literal["heading", "ok", "note", "warning", "FAILED"]

_LISTED = 12
_UNMATCHED_NAMES = 60
# What is lost when every field of a group is missing.
_CT_FIELDS = {
    ("event_id",): "a corrected row may count as a new event",
    ("exam_id", "accession", "patient_id"): "events cannot be grouped into exams",
    ("scanner",): "all scanners count as one",
    ("protocol",): "events are grouped by region, or else not at all",
    ("weight_kg", "diameter_cm"): "limits are wider without the patient's size",
    ("age_years",): "children cannot be told from adults",
    ("ctdivol_mgy",): "only the DLP is judged",
    ("dlp_mgycm",): "exam totals are not judged",
    ("phantom_cm",): "limits that depend on the phantom may not apply",
    ("kvp", "tube_current_ma"): "an excess cannot be traced to a setting",
}


@dataclass(frozen=True)
class Line:
    level: Level
    text: str


def status_lines(rows: pd.DataFrame) -> Iterator[Line]:
    """The records that no model would see, by reason."""
    left_out = rows[~rows["status"].isin(["", "modelled"])]
    mostly_rejected = (rows["status"] == "rejected").mean() > 0.5
    for (status, reason), count in Counter(zip(left_out["status"], left_out["reason"], strict=True)).most_common():
        yield Line("warning" if status == "rejected" else "note", f"{count:,} would be {status}: {reason}")
    if mostly_rejected:
        yield Line("FAILED", "Most records would be rejected.")


def ct_lines(events: pd.DataFrame, config: Config, packs: RulePacks) -> Iterator[Line]:
    times = events["acquired_at"]
    if (past := times[times <= datetime.now(UTC)]).size:
        too_old = times < window_start(past.max(), config.ct)
        if too_old.any():
            yield Line(
                "note", f"{too_old.sum():,} are older than the training window (ct.window_months), and not judged here."
            )
            events = events[~too_old].reset_index(drop=True)
    scores = audit_ct(events, None, None, packs).scores
    used = scores["status"].isin(["modelled", "rules_only"])
    usable = events[used.to_numpy()]
    groups = _CT_FIELDS | {(name,): "this predictor is not used" for name in config.ct.predictors}
    for names, loss in groups.items() if len(usable) else ():
        missing = (usable[list(names)].isna() | (usable[list(names)] == "")).all(axis=1).mean()
        if missing >= 0.1:
            yield Line("warning", f"{' or '.join(names)} is missing in {missing:.0%} of the events: {loss}.")
    yield from status_lines(scores)
    streams = scores[used].assign(modelled=scores["status"] == "modelled").groupby(["scanner", "protocol"])["modelled"]
    counts = streams.agg(["mean", "size"]).sort_values("size", ascending=False)
    modelled, own = counts["mean"] > 0.5, counts["size"] >= OWN_EVENTS
    yield from _protocols("ok", "Enough data for the dose model", counts[modelled & own])
    yield from _protocols("note", "Rare, and judged with the help of similar protocols", counts[modelled & ~own])
    yield from _protocols("warning", "Too little data so far, and checked against limits only", counts[~modelled])


def _protocols(level: Level, verdict: str, counts: pd.DataFrame) -> Iterator[Line]:
    names = [f"{scanner or '?'}, {protocol or '?'} ({n:,})" for (scanner, protocol), n in counts["size"].items()]
    if names:
        yield Line(level, _listed(f"{verdict}. Scanner, protocol (events):", names, _LISTED))


def plan_lines(rows: pd.DataFrame, config: Config, packs: RulePacks, most: int, progress: Progress) -> Iterator[Line]:
    """Importing is slow, so the latest plans stand for the rest."""
    rows = rows.sort_values("finished_at", ascending=False, ignore_index=True)
    usable = rows[rows["status"] == ""]
    if "record" in rows:
        sample, records = usable, list(usable["record"])
    else:
        sample, records = usable[:most], []
        results = attempt_each(partial(import_plan, packs=packs), sample.to_dict("records"), config.compute)
        with progress("Importing plans", len(sample)) as advance:
            for index, plan in zip(sample.index, results, strict=True):
                if isinstance(plan, Rejected):
                    rows.loc[index, ["status", "reason"]] = ["rejected", str(plan)]
                else:
                    records.append(plan.record)
                advance(1)
    if len(sample) < len(usable):
        yield Line("note", f"Opened the latest {len(sample)} of {len(usable):,} plans. --plans opens more.")
    yield from status_lines(rows.drop(usable.index[len(sample) :]))
    if usable.empty and (rows["status"] == "excluded").any():
        yield Line(
            "warning", "No plan would be used. If plans are exported before approval, set approved_only = false."
        )
    if unmatched := Counter(name for record in records for name in record.unmatched):
        names = [f"{name} ({count})" for name, count in unmatched.most_common()]
        title = "Structures with no TG-263 name (plans). Add any that matter to rules/plans/names.toml:"
        yield Line("warning", _listed(title, names, _UNMATCHED_NAMES))
    yield from _stream_lines(records, len(usable) / max(len(sample), 1), config.plans.min_plans)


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


def _listed(title: str, names: list[str], most: int) -> str:
    return "\n".join([title, *names[:most], *([f"and {len(names) - most:,} more"] if len(names) > most else [])])
