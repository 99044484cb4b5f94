"""Dose-volume histograms of regions and of plain voxel values."""

import math

import numpy as np

from monitor.geometry.dose import Dose
from monitor.geometry.scanlines import Region, centres_inside, fill
from monitor.plans.records import Dvh

STORED_BINS = 2_000  # at most: about 0.05 Gy each, which keeps a record small
FINE_BINS = 20_000  # for DVHs that are printed and not kept


def dvh_of_region(region: Region, dose: Dose, bins: int = STORED_BINS) -> Dvh:
    # Numba takes half a second to load, which callers with plain voxel values need not pay.
    from monitor.geometry.histogram import integrate

    rods = fill(region, section_mm2=dose.grid.spacing_mm[0] * dose.grid.spacing_mm[1] / 1.5)
    bin_gy = _bin_gy(dose.max_gy, bins)
    histogram = integrate(rods, dose, bin_gy)
    dosed_cc = float(histogram.at_least_cc[0])
    if dosed_cc <= 0:
        return dvh_without_dose(rods.volume_cc)
    fraction = histogram.at_least_cc[: np.count_nonzero(histogram.at_least_cc) + 1] / dosed_cc
    least_gy, most_gy = _extremes_gy(region, dose)
    return Dvh(
        volume_cc=rods.volume_cc,
        covered=min(round(dosed_cc / rods.volume_cc, 4), 1.0),
        mean_gy=max(float(histogram.integral_gy_cc) / dosed_cc, 0.0),
        bin_gy=bin_gy,
        fraction=fraction.astype(np.float32),
        min_gy=max(min(histogram.min_gy, least_gy), 0.0),
        max_gy=max(histogram.max_gy, most_gy, 0.0),
    )


def dvh_of_samples(doses_gy: np.ndarray, voxel_cc: float, bins: int = STORED_BINS) -> Dvh:
    """Each value stands for one whole voxel, with no interpolation. NaN is an unknown dose."""
    known_gy = np.maximum(doses_gy[np.isfinite(doses_gy)], 0).astype(float)
    if not known_gy.size:
        return dvh_without_dose(doses_gy.size * voxel_cc)
    bin_gy = _bin_gy(known_gy.max(), bins)
    # The nudge puts a dose on a bin's edge into that bin, despite rounding.
    counts = np.append(np.bincount((known_gy / bin_gy + 0.002).astype(np.intp)), 0)
    return Dvh(
        volume_cc=doses_gy.size * voxel_cc,
        covered=known_gy.size / doses_gy.size,
        mean_gy=float(known_gy.mean()),
        bin_gy=bin_gy,
        fraction=(np.cumsum(counts[::-1])[::-1] / known_gy.size).astype(np.float32),
        min_gy=float(known_gy.min()),
        max_gy=float(known_gy.max()),
    )


def dvh_without_dose(volume_cc: float) -> Dvh:
    return Dvh(volume_cc, covered=0.0, mean_gy=math.nan, bin_gy=1.0, fraction=np.zeros(1, np.float32))


def _bin_gy(max_gy: float, bins: int) -> float:
    """A round width, so that round doses fall on bin edges."""
    least_gy = max(max_gy, 1e-3) / bins
    decade = 10.0 ** math.floor(math.log10(least_gy))
    return next(step * decade for step in (1, 2, 5, 10, 20) if step * decade >= least_gy)


def _extremes_gy(region: Region, dose: Dose) -> tuple[float, float]:
    """Trilinear dose peaks at voxel centres, which the rods pass between."""
    start, stop = centres_inside(region, *dose.axes_mm)
    if not len(start):
        return math.inf, -math.inf
    edges = np.stack([start, stop], 1).ravel()[:-1]
    values = dose.gy.ravel()[: stop[-1]]
    least, most = (ufunc.reduceat(values, edges)[::2] for ufunc in (np.minimum, np.maximum))
    return float(np.fmin.reduce(least, initial=math.inf)), float(np.fmax.reduce(most, initial=-math.inf))
