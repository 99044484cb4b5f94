"""Making 3σ mean what it says: σ pooled across thin groups, and tails measured instead of assumed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln

from monitor.stats.groups import group_sum

PARENT_DOF = 10.0  # a parent's variance ratio starts at 1, with the weight of this many rows
PRIOR_DOFS = (3, 5, 8, 13, 20, 35, 60, 120)  # with the scales, the grid of priors that is searched
PRIOR_SCALES = (0.4, 0.55, 0.7, 0.85, 1.0)
GROSS_Z = 5.0  # beyond it a value is a fault, not a tail
SHOULDER = (2.5, 3.5)  # in σ
SHOULDER_SHARE = 0.012  # of a normal distribution
TAIL_ROWS = 400  # ten beyond each 2.5% point
MAX_STRETCH = 2.5  # so that limits can still fail
SUSPECT_SHARE = 0.08  # of a sample: the outliers that a tail limit withstands


@dataclass(frozen=True)
class PooledVariance:
    """Arrays of groups or parents × classes, where a class is a kind of row with a spread of its own."""

    base: np.ndarray
    ratios: tuple[np.ndarray, ...]
    prior: np.ndarray
    prior_dof: np.ndarray


def pool_variances(
    squares: np.ndarray, dof: np.ndarray, parents: Sequence[np.ndarray], fallback: float
) -> PooledVariance:
    """A prior for each group's variance: the product of its parents' ratios, worth as many rows as groups agree."""
    base = (squares.sum(axis=0) + fallback) / (dof.sum(axis=0) + 1)
    prior = np.tile(base, (len(dof), 1))
    ratios = []
    for codes in parents:
        size = int(codes.max()) + 1
        seen = np.column_stack([group_sum(codes, column, size) for column in (squares / prior).T])
        expected = np.column_stack([group_sum(codes, column, size) for column in dof.T])
        ratios.append((seen + PARENT_DOF) / (expected + PARENT_DOF))
        prior *= ratios[-1][codes]
    informative = dof >= 2
    scale, agreement = _best_prior((squares / prior)[informative], dof[informative])
    elsewhere = dof.sum(axis=0) - dof + 2
    return PooledVariance(base * scale, tuple(ratios), prior * scale, 1 / (1 / agreement + 1 / elsewhere))


def _best_prior(squares: np.ndarray, dof: np.ndarray) -> tuple[float, float]:
    """The scaled inverse χ² prior under which the groups' sums of squares are likeliest."""
    if len(dof) < 5:
        return 1.0, 8.0
    step = len(dof) // 3000 + 1
    squares, dof = squares[::step], dof[::step]
    likelihoods = {}
    for prior_dof in PRIOR_DOFS:
        normaliser = betaln(dof / 2, prior_dof / 2).sum()
        for scale in PRIOR_SCALES:
            total = scale * prior_dof
            fit = -(dof.sum() * np.log(total) + (dof + prior_dof) @ np.log1p(squares / total)) / 2
            likelihoods[scale, float(prior_dof)] = fit - normaliser
    return max(likelihoods, key=likelihoods.__getitem__)


def normal_equivalent(t: np.ndarray, dof: np.ndarray) -> np.ndarray:
    """The normal deviate that is as rare as Student's t, by Wallace's approximation."""
    return np.sign(t) * np.sqrt((dof - 0.5) * np.log1p(t**2 / dof))


def t_equivalent(z: np.ndarray, dof: np.ndarray) -> np.ndarray:
    return np.sign(z) * np.sqrt(dof * np.expm1(np.minimum(z**2 / (dof - 0.5), 50)))


def has_heavy_tails(z: np.ndarray) -> bool:
    """Heavy tails show on both sides, and crowd the values near 3σ too. Faults are mostly high, or lie beyond a gap."""
    near = ((np.abs(z) > SHOULDER[0]) & (np.abs(z) < SHOULDER[1])).sum()
    expected = SHOULDER_SHARE * len(z)
    return bool(near > expected + 1.5 * np.sqrt(expected) and (z > 3).sum() <= 3 * (z < -3).sum())


def tail_stretches(z: np.ndarray, kind: np.ndarray, kinds: int) -> np.ndarray:
    """How much longer than normal the low and the high tail are, for each kind of row.

    It is read from the 2.5% points, where faults are too few to matter, and gross outliers are left out.
    """
    ordinary = np.abs(z) < GROSS_Z
    z, kind = z[ordinary], kind[ordinary]
    overall = _stretch(z)
    return np.array([_stretch(z[kind == one]) if (kind == one).sum() >= TAIL_ROWS else overall for one in range(kinds)])


def _stretch(z: np.ndarray) -> np.ndarray:
    if len(z) < 40:
        return np.ones(2)
    excess = (np.abs(np.quantile(z, [0.025, 0.975])) - 1) / (1.96 - 1) - 1
    standard_error = 2.8 / np.sqrt(len(z))
    # Narrower limits need more evidence than wider ones.
    credible = np.maximum(excess - standard_error / 2, 0) + np.minimum(excess + 2 * standard_error, 0) / 2
    return np.clip(1 + credible, 0.9, MAX_STRETCH)


def unstretched(z: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Pull in what lies beyond 1σ, by the stretch of its side."""
    core = np.clip(z, -1, 1)
    return core + (z - core) / np.where(z < 0, low, high)


def stretched(z: float, stretch: np.ndarray) -> np.ndarray:
    """Where a calibrated z of 1 or more lies on the raw scale."""
    return 1 + (z - 1) * stretch


def tail_limit(values: np.ndarray, rate: float) -> float:
    """The value that a new draw exceeds with probability `rate`; infinite for fewer than five values.

    The upper tail is taken as exponential. The largest few values count only as "at least this large", so outliers do
    not raise the limit, and the limit allows for the error in the tail's scale, so small samples do not lower it.
    """
    ranked = np.sort(values[~np.isnan(values)])[::-1]
    count = len(ranked)
    if count < 5:
        return np.inf
    tail = min(count // 2, max(count // 4, 20))
    suspects = int(SUSPECT_SHARE * count + 0.5)
    excess = np.minimum(ranked[:tail], ranked[suspects]) - ranked[tail]
    factor = ((tail + 1) / (count + 1) / rate) ** (1 / (tail - suspects)) - 1
    return float(ranked[tail] + factor * excess.sum())
