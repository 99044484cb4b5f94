"""The lung paper's lower bound: the least V5, V20 and mean dose that this site reaches for a given anatomy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from monitor.plans.model.dvh_pca.organ import DOSE_BINS, DOSE_STEP, MIN_PLANS, dose_curve, reference_dose_gy
from monitor.plans.records import DTH_EDGES_MM, PlanRecord

LUNGS = ("Lungs-GTV", "Lungs-ITV", "Lungs")
NEAR_MM = 50.0  # as in the paper
QUANTILE = 0.1  # low, but not set by one exceptional plan
# Lungs are drawn for breast and neck plans too. The bound is for targets that lie in them.
MIN_OVERLAP = 0.001
PAPER_PRESCRIPTION_GY = 55.0
# Each metric's unit, and the dose at which it reads the DVH.
METRICS: dict[str, tuple[str, float | None]] = {"V5Gy": ("%", 5.0), "V20Gy": ("%", 20.0), "Mean": ("Gy", None)}


@dataclass(frozen=True)
class Room:
    """How far one metric lies above the least that the site's plans reach."""

    structure: str
    metric: str
    unit: str
    value: float | None  # None without a dose
    bound: float
    extrapolated: bool  # no training plan had so much, or so little, lung near the target

    @property
    def room(self) -> float | None:
        return None if self.value is None else max(self.value - self.bound, 0.0)


@dataclass(frozen=True)
class LungBound:
    """The training plans' curves, on a dose axis relative to their prescriptions, so that lines exist for any other."""

    plans: np.ndarray  # their places among the records
    near_fractions: np.ndarray
    curves: np.ndarray

    def line(self, metric: str, prescription_gy: float) -> tuple[float, float]:
        """Equation 2's slope and intercept, had every training plan been scaled to this prescription."""
        # Quantile regression by its dual programme, since scoring must not wait for scikit-learn to load.
        near, values = self.near_fractions, metric_values(self.curves, metric, prescription_gy)
        design = np.vstack([near - near.mean(), np.ones(len(near))])
        dual = optimize.linprog(-values, A_eq=design, b_eq=np.zeros(2), bounds=(QUANTILE - 1, QUANTILE))
        slope, middle = -dual.eqlin.marginals
        return float(slope), float(middle - slope * near.mean())

    def room(self, record: PlanRecord, *, paper_scaling: bool = False) -> tuple[Room, ...]:
        """Empty without lungs or a prescription. `paper_scaling` is equation 4, which multiplies volumes too."""
        lungs = read_lungs(record)
        if lungs is None:
            return ()
        name, prescription_gy, near, curve = lungs
        outside = not self.near_fractions.min() <= near <= self.near_fractions.max()
        fitted_at_gy = PAPER_PRESCRIPTION_GY if paper_scaling else prescription_gy
        rooms = []
        for metric, (unit, _) in METRICS.items():
            slope, intercept = self.line(metric, fitted_at_gy)
            bound = (slope * near + intercept) * prescription_gy / fitted_at_gy
            bound = min(max(bound, 0.0), 100.0 if unit == "%" else prescription_gy)
            value = float(metric_values(curve[None], metric, prescription_gy)[0])
            rooms.append(Room(name, metric, unit, None if np.isnan(value) else value, bound, outside))
        return tuple(rooms)

    def without(self, place: int | None) -> "LungBound":
        """The bound that a training plan is judged against."""
        kept = self.plans != place
        return LungBound(self.plans[kept], self.near_fractions[kept], self.curves[kept])


def read_lungs(record: PlanRecord) -> tuple[str, float, float, np.ndarray] | None:
    """Their name, the prescription in Gy, their share near the target, and their dose curve."""
    name = next((name for name in LUNGS if name in record.organs), None)
    prescription_gy = reference_dose_gy(record)
    if not name or not prescription_gy:
        return None
    # Equation 1, (V2 − V1)/V2. The paper calls it the "residual" lung, though it is the part near the target.
    near = float(np.interp(NEAR_MM, DTH_EDGES_MM, record.organs[name].union.dth))
    return name, prescription_gy, near, dose_curve(record.dvhs.get(name), prescription_gy)


def metric_values(curves: np.ndarray, metric: str, prescription_gy: float) -> np.ndarray:
    step_gy = DOSE_STEP * prescription_gy
    _, dose_gy = METRICS[metric]
    if dose_gy is None:
        return curves.sum(axis=1, dtype=float) * step_gy
    doses_gy = (np.arange(DOSE_BINS) + 0.5) * step_gy
    return np.array([100 * np.interp(dose_gy, doses_gy, curve) for curve in curves])


def fit_lung_bound(records: Sequence[PlanRecord]) -> LungBound | None:
    """None unless MIN_PLANS plans have a lung dose and a prescription, and their targets lie in the lungs."""
    rows = []
    for place, record in enumerate(records):
        if lungs := read_lungs(record):
            name, _, near, curve = lungs
            if np.isfinite(near + curve.sum()):
                rows.append((place, near, curve, record.organs[name].union.overlap))
    if len(rows) < MIN_PLANS:
        return None
    plans, near_fractions, curves, overlaps = map(np.array, zip(*rows, strict=True))
    return LungBound(plans, near_fractions, curves.astype(np.float32)) if np.median(overlaps) > MIN_OVERLAP else None
