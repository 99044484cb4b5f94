"""From the files behind a source's rows to what is kept of them. Workers import this, so it loads no store."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import pandas as pd

from monitor.config.site import ComputeSettings
from monitor.errors import Rejected
from monitor.progress import Progress
from monitor.sources.workers import attempt_each
from monitor.store.packing import pack

Record = TypeVar("Record")
Listing = Mapping[str, Any]


@dataclass(frozen=True)
class Imported(Generic[Record]):
    record: Record
    stream: str = ""
    patient_id: str = ""  # as the files give them
    patient_name: str = ""


def packed(extract: Callable[[Listing], Imported[Any]], listing: Listing) -> Imported[bytes]:
    """Compressing is slow too, so the worker does it."""
    imported = extract(listing)
    return replace(imported, record=pack(imported.record))


def import_rows(
    rows: pd.DataFrame, extract: Callable[[Listing], Record], compute: ComputeSettings, progress: Progress
) -> dict[Any, Record]:
    """The result of each usable row, by its index. One that fails is marked as rejected in `rows`."""
    usable = rows[rows["status"] == ""].to_dict("index")
    imported = {}
    for index, result in zip(usable, attempt_each(extract, list(usable.values()), compute, progress), strict=True):
        if isinstance(result, Rejected):
            rows.loc[index, ["status", "reason"]] = ["rejected", str(result)]
        else:
            imported[index] = result
    return imported
