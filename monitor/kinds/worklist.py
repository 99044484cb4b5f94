"""The records that one pass of the lifecycle trains on and scores: a site's new ones, or those in some files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Any

import pandas as pd
from sqlalchemy import Connection

from monitor.findings.finding import Assessment


@dataclass(frozen=True)
class TrainingSet:
    stream: str  # "" when one model covers all streams
    size: int
    load: Callable[[], Any]  # what the kind's `fit` takes; called only if there is something to fit
    digest: str = ""  # of the records and the settings: while it stays the same, there is nothing to refit


def digest_of(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()


@dataclass(frozen=True)
class Batch:
    """Records that are assessed, and settled, together. A kind's subclass adds what its `assess` needs."""

    records: Any
    news_since: datetime | None = None  # earlier records are history, and raise a finding only when urgent
    name: str = ""  # when it should fail as a problem of its own


class Worklist(ABC):
    training_sets: Sequence[TrainingSet] = ()

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """Asked for after the first fits. Each is settled before the next is made."""


class StoredWorklist(Worklist):
    @abstractmethod
    def save_scores(self, db: Connection, batch: Any, scores: pd.DataFrame, model_ids: dict[str, int]) -> pd.DataFrame:
        """Return a row for each record: case, source, at, corrected, status, reason and flags."""


@dataclass(frozen=True)
class Audited:
    """What became of the given records of one kind."""

    records: str
    scores: pd.DataFrame  # with case, status and reason; a case may have several rows
    assessment: Assessment
    names: Mapping[int, str]  # each case's own id
    problems: tuple[str, ...] = ()


class GivenWorklist(Worklist):
    """Records from files. They are numbered from a first case, and nothing is stored."""

    size = 0

    def __init__(self) -> None:
        self.assessments: list[Assessment] = []  # of the batches so far

    @abstractmethod
    def outcome(self) -> Audited: ...
