"""Summaries by group, where groups are numbered from 0. A group with no rows gives NaN."""

import numpy as np
import pandas as pd


def group_sum(group: np.ndarray, values: np.ndarray | None, groups: int) -> np.ndarray:
    """Without values, the number of rows."""
    return np.bincount(group, values, groups).astype(float)


def group_mean(group: np.ndarray, values: np.ndarray, groups: int, weights: np.ndarray | None = None) -> np.ndarray:
    total = group_sum(group, weights, groups)
    sums = group_sum(group, values if weights is None else values * weights, groups)
    return sums / np.where(total > 0, total, np.nan)


def group_ranked(group: np.ndarray, values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Each group's value at its rank, counted from 0 upwards."""
    counts = np.bincount(group, minlength=len(ranks))
    held = np.flatnonzero((ranks >= 0) & (ranks < counts))
    # Each group gets a stretch of the number line to itself, so that one quick sort orders them all.
    span = 2 * float(np.abs(values).max(initial=0)) + 1
    ordered = np.sort(group * span + values)
    at = (np.cumsum(counts) - counts + ranks)[held].astype(int)
    result = np.full(len(ranks), np.nan)
    result[held] = ordered[at] - held * span
    return result


def group_median(group: np.ndarray, values: np.ndarray, groups: int) -> np.ndarray:
    """Values that are not finite are left out."""
    finite = pd.Series(np.where(np.isfinite(values), values, np.nan), dtype=float)
    by_group = finite.groupby(pd.Categorical.from_codes(group, pd.RangeIndex(groups)), observed=False)
    return by_group.median().to_numpy(copy=True)


def group_mode(group: np.ndarray, codes: np.ndarray, groups: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Each group's commonest code; -1 for a group with no rows."""
    width = int(codes.max(initial=0)) + 1
    paired = group.astype(np.int64) * width + codes
    pairs, counts = np.unique(paired, return_counts=True)
    if weights is not None:
        counts = np.bincount(np.searchsorted(pairs, paired), weights)
    owner, code = np.divmod(pairs[np.argsort(-counts, kind="stable")], width)
    present, first = np.unique(owner, return_index=True)
    mode = np.full(groups, -1)
    mode[present] = code[first]
    return mode


def split_by(rows: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """The rows that share each key, in order of the keys."""
    return [rows[own] for own in pd.Series(rows).groupby(keys).indices.values()]


class Members:
    """The rows of each group, in their original order."""

    def __init__(self, group: np.ndarray, groups: int) -> None:
        self.order = np.argsort(group.astype(np.uint16) if groups < 2**16 else group, kind="stable")
        self.counts = np.bincount(group, minlength=groups)
        self.starts = np.concatenate([[0], np.cumsum(self.counts)])

    def __getitem__(self, group: int) -> np.ndarray:
        return self.order[self.starts[group] : self.starts[group + 1]]

    def ranks(self) -> np.ndarray:
        """How many rows of its group come before each row."""
        ranks = np.empty(len(self.order), np.int64)
        ranks[self.order] = np.arange(len(self.order)) - np.repeat(self.starts[:-1], self.counts)
        return ranks
