"""Scoring an old record again, with the model, rules and settings that the archive holds for its run."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import pandas as pd
from sqlalchemy import Connection

from monitor.config.base import Settings
from monitor.config.ct import CtSettings
from monitor.config.plans import PlanSettings
from monitor.ct.assess import rescore
from monitor.ct.checks.limits import limits_in_force
from monitor.ct.model.models import CtModel
from monitor.findings.figures import Cell, Table
from monitor.findings.wording import figure
from monitor.kinds.ct.scoring import window_start
from monitor.plans.assess import assess
from monitor.plans.model.stream_model import PlanModel
from monitor.plans.records import PlanCase, PlanRecord
from monitor.rulepacks import RulePacks
from monitor.site import Site
from monitor.store import ct, documents, models, review_records, schema
from monitor.store.review_records import Version

Kind = TypeVar("Kind", bound=Settings)
Scores = Sequence[Mapping[str, Any]]
TOLERANCE = 1e-4  # single-precision sums differ in their last digits between processors
NO_DIFFERENCES = Table((), ())


@dataclass(frozen=True)
class Replay:
    agrees: bool | None  # None when the two cannot be compared
    sentence: str
    differences: Table = NO_DIFFERENCES


@dataclass(frozen=True)
class _Then:
    """What one run worked with."""

    packs: RulePacks
    config: dict[str, Any]

    @classmethod
    def of(cls, db: Connection, run_id: int) -> "_Then":
        texts = models.rules_at(db, run_id)
        config = json.loads(texts.pop("settings"))
        return cls(RulePacks(dict(sorted(texts.items()))), config)

    def settings(self, table: str, kind: type[Kind]) -> Kind:
        """Without any key that a later release has dropped."""
        return kind.model_validate(
            {key: value for key, value in self.config[table].items() if key in kind.model_fields}
        )

    def events(self, db: Connection, versions: Sequence[int]) -> pd.DataFrame:
        zone, predictors = ZoneInfo(self.config["timezone"]), self.config["ct"]["predictors"]
        events = ct.scored(db, zone, schema.ct_events.c.id.in_(versions), predictors=predictors, every_version=True)
        return events.assign(new=True, corrected=False, trainable=True)


def _was_judged(version: Version) -> bool:
    return version.status in ("modelled", "rules_only")


def ct_limits(db: Connection, version: Version) -> Table:
    if not _was_judged(version):
        return NO_DIFFERENCES
    then = _Then.of(db, version.run_id)
    return limits_in_force(then.events(db, [version.id]), then.packs)


def _as_stored(scores: pd.DataFrame) -> Scores:
    return list(json.loads(scores.to_json(orient="records")))


def _learnt_from(db: Connection, version: Version, events: pd.DataFrame, settings: CtSettings) -> pd.Series:
    """Which events the model had been fitted on: those of earlier runs, and for a first model its own run's too."""
    fitted = review_records.model_rows(db, schema.models.c.id == version.model_id)[0]
    learnt = events["run_id"] <= fitted.run_id
    if (events["acquired_at"][learnt] < window_start(fitted.at, settings)).any():
        learnt &= events["acquired_at"] >= window_start(review_records.newest_by(db, fitted.run_id), settings)
    return learnt


def _ct_scores(db: Connection, version: Version, then: _Then) -> Scores:
    events, settings = then.events(db, review_records.exam_as_scored(db, version)), then.settings("ct", CtSettings)
    model = None if version.model_id is None else models.load(db, version.model_id, CtModel)
    if model:
        events["trainable"] = _learnt_from(db, version, events, settings)
    scores = rescore(events, model, learnt=model is not None, settings=settings, packs=then.packs)
    return _as_stored(scores[scores["case"] == version.case])


def _plan_scores(db: Connection, site: Site, version: Version, then: _Then) -> Scores:
    plan = PlanCase(
        version.case, site.local(version.at or site.clock()), documents.load_extract(db, version.id, PlanRecord)
    )
    used = review_records.model_rows(db, schema.models.c.id == version.model_id)
    in_force = {row.stream: models.load(db, row.id, PlanModel) for row in used}
    settings = then.settings("plans", PlanSettings)
    assessment, _ = assess([plan], in_force, {}, None, news_since=None, settings=settings, packs=then.packs)
    return _as_stored(assessment.scores)


def _same(stored: Any, again: Any) -> bool:
    if isinstance(stored, int | float) and isinstance(again, int | float):
        return math.isclose(stored, again, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    return bool(stored == again)


def differences(stored: Scores, again: Scores) -> Table:
    def by_name(scores: Scores) -> dict[str, Mapping[str, Any]]:
        return {f"{row.get('structure') or ''} {row.get('metric') or ''}": row for row in scores}

    fresh = by_name(again)
    rows: list[tuple[Cell, ...]] = [
        (f"{name} {field}".strip(), value, new)
        for name, row in by_name(stored).items()
        for field, value in row.items()
        if not _same(value, new := fresh.get(name, {}).get(field))
    ]
    return Table(("Value", "Stored", "Scored again"), tuple(rows))


def _gist(scores: Scores) -> str:
    top = max(scores, key=lambda row: abs(row.get("z") or 0))
    if top.get("z") is None:
        return "the same flags"
    if "structure" in top:
        return f"{top['structure']} {top['metric']}, expected {figure(top['expected'])}, z {figure(top['z'])}"
    expected = (
        f"{figure(top['expected_mgy'])} mGy" if top["expected_mgy"] else f"{figure(top['expected_dlp_mgycm'])} mGy·cm"
    )
    return f"expected {expected}, z {figure(top['z'])}"


def replay(db: Connection, site: Site, version: Version) -> Replay:
    if version.records == "anatomy":
        return Replay(None, "A fraction is judged against its own course, so there is no archived model to apply.")
    if not _was_judged(version):
        return Replay(None, f"This record was {version.status}, so it has no score.")
    then = _Then.of(db, version.run_id)
    again = _ct_scores(db, version, then) if version.records == "ct" else _plan_scores(db, site, version, then)
    changed = differences(version.scores, again)
    means = f"model version {version.model_id}" if version.model_id else "the archived rules"
    if not changed.rows:
        return Replay(True, f"Reproduced from {means}: {_gist(again)}.")
    if "drift" in version.reason:
        return Replay(None, f"This event was {version.reason}. By {means} alone: {_gist(again)}.", changed)
    if review_records.lost_to_erasure(db, version.model_id):
        return Replay(None, f"An erasure has since taken a patient out of {means}, so these values differ.", changed)
    release = review_records.run(db, version.run_id).version
    return Replay(
        False,
        f"NOT reproduced from {means}. Release {release} scored it. If that is this release, run `dosewarden verify`.",
        changed,
    )
