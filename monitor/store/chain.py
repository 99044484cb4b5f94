"""The hash chain over the archive's tables: each link's head depends on every row before it."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

import pandas as pd
from sqlalchemy import Connection, Table, select

from monitor.store.bulk import next_id, read_frame
from monitor.store.schema import chain

FIRST_HEAD = "0" * 64


def _canonical(value: Any) -> str:
    return value.astimezone(UTC).isoformat() if isinstance(value, datetime) else sha256(value).hexdigest()


def row_digest(row: Mapping[Any, Any]) -> str:
    """NULLs are left out, so that a later release can add a column without breaking the chain."""
    values = {str(name): value for name, value in row.items() if value is not None}
    return sha256(json.dumps(values, sort_keys=True, default=_canonical).encode()).hexdigest()


def next_head(previous: str, subject: str, row_id: int, digest: str) -> str:
    return sha256(f"{previous} {subject} {row_id} {digest}".encode()).hexdigest()


def head(db: Connection) -> str:
    return db.scalar(select(chain.c.head).order_by(chain.c.id.desc()).limit(1)) or FIRST_HEAD


def append(db: Connection, table: Table, **values: Any) -> int:
    """Add a row to one of the archive's tables and link it. Values must read back as they are given."""
    row = {"id": next_id(db, table), **values}
    db.execute(table.insert(), row)
    link = {"subject": table.name, "row_id": row["id"], "digest": row_digest(row)}
    db.execute(chain.insert(), {"id": next_id(db, chain), "head": next_head(head(db), **link), **link})
    return int(row["id"])


def first_links(db: Connection, count: int) -> pd.DataFrame:
    return read_frame(db, select(chain).where(chain.c.id <= count).order_by(chain.c.id))
