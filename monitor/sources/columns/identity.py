"""What makes two rows the same record.

Keys are stored, so the hashes here must never change: a test pins them.
"""

import hashlib
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monitor.sources.columns.cells import distinct

# With an identifier or a time of day, these tell events apart. A weight added later then makes no second event.
_CORE = ("exam_id", "accession", "patient_id", "acquired_at", "scanner", "protocol", "ctdivol_mgy", "dlp_mgycm")


def digest(*parts: object) -> str:
    """A short name for something that may hold an identifier."""
    return hashlib.blake2b(json.dumps(parts, default=str, sort_keys=True).encode(), digest_size=8).hexdigest()


def hash_text(text: pd.Series) -> np.ndarray:
    return pd.util.hash_array(text.to_numpy(object), categorize=False)


def hash_content(rows: pd.DataFrame) -> np.ndarray:
    """Blank cells add nothing, so that a new field or an absent column changes no hash."""
    total = np.zeros(len(rows), np.uint64)
    for name, column in rows.items():
        if isinstance(column.dtype, pd.DatetimeTZDtype):
            filled, bits = column.notna(), column.dt.tz_localize(None).to_numpy("M8[s]").view(np.uint64)
        elif column.dtype == float:
            with np.errstate(over="ignore"):  # workbooks hold single precision where CSV holds decimals
                filled, bits = column.notna(), column.to_numpy(np.float32).view(np.uint32).astype(np.uint64)
        else:
            places, values = distinct(column)
            filled, bits = column != "", hash_text(values)[places]
        total += pd.util.hash_array(bits ^ np.uint64(int(digest(name), 16))) * filled.to_numpy()
    return total


class Tally:
    """Counts hashes across batches, in 8 bytes each."""

    def __init__(self) -> None:
        self._seen = np.empty(0, np.uint64)

    def earlier(self, hashes: np.ndarray) -> np.ndarray:
        """How often each hash has come before."""
        in_batch = pd.Series(hashes).groupby(hashes, sort=False).cumcount().to_numpy()
        before = np.searchsorted(self._seen, hashes, "right") - np.searchsorted(self._seen, hashes)
        self._seen = np.sort(np.append(self._seen, hashes), kind="stable")  # quick on what is mostly in order
        return before + in_batch


def content_keys(rows: pd.DataFrame, tally: Tally) -> pd.Series:
    """Keys for rows that have none: their content, and how many such rows came before."""
    core = [name for name in _CORE if name in rows]
    hashes = hash_content(rows[core])
    vague = np.ones(len(rows), bool)
    if len(core) == len(_CORE):
        times = rows["acquired_at"].dt.tz_localize(None)
        vague = ((rows[list(_CORE[:3])] == "").all(axis=1) & ~(times > times.dt.normalize())).to_numpy()
    hashes[vague] += hash_content(rows[vague].drop(columns=[*core, "status", "reason"]))
    parts = (pc.cast(pa.array(numbers), pa.string()) for numbers in (hashes, tally.earlier(hashes)))
    return pc.binary_join_element_wise("row", *parts, "-").to_pandas().set_axis(rows.index)


def newest_only(rows: pd.DataFrame, tally: Tally) -> pd.DataFrame:
    """One row for each key: the last in this batch, unless an earlier batch had the key."""
    first = tally.earlier(hash_text(rows["key"])[::-1])[::-1] == 0
    return rows if first.all() else rows[first].reset_index(drop=True)
