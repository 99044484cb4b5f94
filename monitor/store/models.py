"""Every version of every model and control-chart state. The latest of each is in force."""

from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, func, select

from monitor.store import chain, first_format
from monitor.store.packing import pack, unpack
from monitor.store.schema import erasures, models

Model = TypeVar("Model")
own = models.c


@dataclass(frozen=True)
class ModelVersion:
    id: int
    run_id: int
    at: datetime
    records: str
    role: str
    stream: str  # "" for one that covers all of its kind's streams
    trained_on: int
    training: str
    recipe: int


def _versions(db: Connection, *conditions: ColumnElement[bool]) -> list[ModelVersion]:
    labels = (column for column in own if column.name not in ("body", "recipe"))
    query = select(*labels, func.coalesce(own.recipe, first_format.RECIPE).label("recipe"))
    return [ModelVersion(**row) for row in db.execute(query.where(*conditions).order_by(own.id)).mappings()]


def _latest(db: Connection, *conditions: ColumnElement[bool]) -> list[ModelVersion]:
    latest = select(func.max(own.id)).where(*conditions).group_by(own.records, own.stream)
    return sorted(_versions(db, own.id.in_(latest)), key=lambda version: (version.records, version.stream))


def get(db: Connection, model_id: int | None) -> ModelVersion | None:
    return next(iter(_versions(db, own.id == model_id)), None)


def in_force(db: Connection, records: str, role: str = "model") -> dict[str, ModelVersion]:
    """By stream."""
    return {version.stream: version for version in _latest(db, own.records == records, own.role == role)}


def in_force_after(db: Connection, run_id: int) -> list[ModelVersion]:
    """Every kind's models, once that run had ended."""
    return _latest(db, own.run_id <= run_id, own.role == "model")


def fitted_before(db: Connection, end: datetime) -> list[ModelVersion]:
    return _versions(db, own.role == "model", own.at < end)


def saved_since(db: Connection, records: str, run_id: int) -> list[ModelVersion]:
    """Models and charts."""
    return _versions(db, own.records == records, own.run_id >= run_id)


def load(db: Connection, model_id: int, model_type: type[Model]) -> Model:
    return unpack(db.execute(select(own.body).where(own.id == model_id)).scalar_one(), model_type)


def save(db: Connection, model: object, **labels: Any) -> ModelVersion:
    model_id = chain.append(db, models, body=pack(model), role="model", **labels)
    return ModelVersion(model_id, role="model", **labels)


def load_charts(db: Connection, records: str, recipe: int, charts_type: type[Model]) -> Model | None:
    """None when there are none of this recipe, so that the baselines have to be pinned."""
    version = in_force(db, records, "charts").get("")
    return load(db, version.id, charts_type) if version and version.recipe == recipe else None


def save_charts(db: Connection, charts: object, *, run_id: int, at: datetime, records: str, recipe: int) -> None:
    body = pack(charts)
    digest = sha256(body).hexdigest()
    last = in_force(db, records, "charts").get("")
    if last is None or (last.training, last.recipe) != (digest, recipe):
        labels = {"records": records, "role": "charts", "stream": "", "trained_on": 0, "training": digest}
        chain.append(db, models, run_id=run_id, at=at, recipe=recipe, body=body, **labels)


def lost_to_erasure(db: Connection, model_id: int) -> bool:
    """Whether an erasure has taken a patient's rows out of this model."""
    return any(str(model_id) in blanked.get(models.name, ()) for blanked in db.scalars(select(erasures.c.blanked)))
