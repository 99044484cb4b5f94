"""The only way in which a chained row may change: an erasure rewrites it, and chains its new digest."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
from sqlalchemy import Connection, Table, select

from monitor.store import chain
from monitor.store.packing import pack
from monitor.store.schema import erasures, models
from monitor.store.verify import read_links, stored_digest


def _spans(numbers: Sequence[int]) -> list[list[int]]:
    ordered = np.unique(numbers)
    spans = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    return [[int(span[0]), int(span[-1])] for span in spans if len(span)]


class Tombstone:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._linked = read_links(db).digests
        self._blanked: dict[str, dict[str, str]] = defaultdict(dict)

    def rewrite(self, table: Table, row_id: int, **values: Any) -> None:
        """A row that had been tampered with gets no new digest, so that an erasure cannot hide that."""
        intact = stored_digest(self._db, table, row_id) == self._linked[table.name].get(row_id)
        self._db.execute(table.update().where(table.c.id == row_id).values(**values))
        if intact:
            digest = stored_digest(self._db, table, row_id)
            self._linked[table.name][row_id] = self._blanked[table.name][str(row_id)] = digest

    def rewrite_model(self, model_id: int, model: object | None) -> None:
        """None empties it."""
        self.rewrite(models, model_id, body=b"" if model is None else pack(model))

    def chain(self, cases: Sequence[int], *, scope: str, by: str, at: datetime) -> None:
        """Cases are kept as spans of [first, last]."""
        chain.append(self._db, erasures, at=at, by=by, scope=scope, cases=_spans(cases), blanked=dict(self._blanked))


def erasures_since(db: Connection, start: datetime) -> list[tuple[datetime, str, str, int]]:
    """When, by whom, of what, and how many records."""
    rows = db.execute(select(erasures).where(erasures.c.at >= start).order_by(erasures.c.id))
    return [(row.at, row.by, row.scope, sum(last - first + 1 for first, last in row.cases)) for row in rows]
