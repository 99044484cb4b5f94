"""The dose-volume integral along rods.

Trilinear dose is linear along a rod between two voxel centres, so each such piece is integrated exactly: it spreads
its volume evenly between the doses at its ends.
"""

import numba
import numpy as np

from monitor.geometry.grid import Dose
from monitor.geometry.scanlines import Rods

# In bins. It keeps a dose of exactly 60 Gy, stored as 59.999999, inside V60Gy.
NUDGE = 0.002


def integrate(rods: Rods, dose: Dose, bin_gy: float) -> tuple[np.ndarray, float, float, float]:
    """The cc that get at least each multiple of `bin_gy`, the integral in Gy·cc, and the least and greatest dose."""
    x_mm, step_mm = dose.grid.origin_mm[2], dose.grid.spacing_mm[2]
    columns = dose.gy.shape[2]
    k, j = dose.index(0, rods.z_mm), dose.index(1, rods.y_mm)
    start, stop = (np.clip((ends - x_mm) / step_mm, -0.5, columns - 0.5) for ends in (rods.start_mm, rods.stop_mm))
    inside = np.isfinite(k + j) & (stop > start)
    step_cc = rods.section_mm2[inside] * step_mm / 1000
    sums = np.zeros((int(dose.max_gy / bin_gy) + 3, 2))
    integral, least, most = _deposit(
        dose.gy, k[inside], j[inside], start[inside], stop[inside], step_cc, 1 / bin_gy, sums
    )
    level, slope = np.cumsum(sums[::-1], axis=0)[::-1].T
    at_least_cc = np.minimum.accumulate(np.maximum(level - np.arange(len(sums)) * slope, 0))
    at_least_cc[int(max(most, 0)) + 1 :] = 0
    integral_gy_cc = (integral - NUDGE * at_least_cc[0]) * bin_gy
    return at_least_cc, integral_gy_cc, (least - NUDGE) * bin_gy, (most - NUDGE) * bin_gy


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _deposit(
    gy: np.ndarray,
    ks: np.ndarray,
    js: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    step_cc: np.ndarray,
    bins_per_gy: float,
    sums: np.ndarray,
) -> tuple[float, float, float]:
    """The volume at or above edge e is the sum, over the bins from e up, of `sums[:, 0] - e * sums[:, 1]`."""
    frames, rows, columns = gy.shape
    integral, least, most = 0.0, np.inf, -np.inf
    for rod in range(len(ks)):
        k, j = min(int(ks[rod]), frames - 2), min(int(js[rod]), rows - 2)
        u, v = ks[rod] - k, js[rod] - j
        w00, w01 = (1 - u) * (1 - v) * bins_per_gy, (1 - u) * v * bins_per_gy
        w10, w11 = u * (1 - v) * bins_per_gy, u * v * bins_per_gy
        start, stop = starts[rod], stops[rod]
        first = int(start + 1) - 1
        left = 0.0
        for node in range(first, int(stop + 1) + 1):
            i = np.uint64(min(max(node, 0), columns - 1))
            right = NUDGE + w00 * gy[k, j, i] + w01 * gy[k, j + 1, i] + w10 * gy[k + 1, j, i]
            right += w11 * gy[k + 1, j + 1, i]
            a, b = max(start - node + 1, 0.0), min(stop - node + 1, 1.0)
            rise = right - left
            if node > first and b > a and not np.isnan(rise):
                volume = (b - a) * step_cc[rod]
                low, high = min(left + a * rise, left + b * rise), max(left + a * rise, left + b * rise)
                integral += volume * (low + high)
                least, most = min(least, low), max(most, high)
                low_bin, high_bin = np.uint64(low), np.uint64(high)
                if low_bin == high_bin or high - low < 1e-4:
                    sums[high_bin, 0] += volume
                else:
                    density = volume / (high - low)
                    sums[high_bin, 0] += density * high
                    sums[high_bin, 1] += density
                    sums[low_bin, 0] -= density * low
                    sums[low_bin, 1] -= density
            left = right
    return integral / 2, least, most
