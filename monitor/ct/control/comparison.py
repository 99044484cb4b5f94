"""Two sets of events compared at equal patient size, from their doses alone, so that no refit can hide a change."""

import numpy as np
import pandas as pd

from monitor.ct.size import TERMS, Sizes
from monitor.ct.streams import Scans
from monitor.stats.contrast import Contrast, contrast

_LEAST_SD = 0.01  # of log dose: a fixed-current protocol has no spread at all
# Small samples can afford only the first few.
_ADJUSTED_FOR = (
    "size",
    "no size recorded",
    "size squared",
    "male",
    "male, no size recorded",
    "diameter recorded",
    "size from diameter",
    "weight alone recorded",
    "size from weight alone",
    "age",
    "age, no size recorded",
)


def compare_doses(
    scans: Scans, sizes: Sizes, rows: np.ndarray, second: np.ndarray, stratum: np.ndarray
) -> Contrast | None:
    """The log of the dose of those `rows` that are `second`, over the others', within each stratum."""
    terms = sizes.terms[rows][:, [TERMS.index(name) for name in _ADJUSTED_FOR]]
    # Dose follows size steeply in the trunk, and hardly at all in the head.
    parts = pd.factorize(scans.streams["part"])[0][scans.stream[rows]]
    own_slopes = terms[:, :1] * (parts[:, None] == np.unique(parts)[1:])
    covariates = np.column_stack([terms[:, :1], own_slopes, terms[:, 1:]])
    return contrast(np.log(scans.dose[rows]), second, covariates, stratum, scans.exam[rows], _LEAST_SD)
