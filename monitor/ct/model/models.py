"""What is learnt from a site's CT history, and which patients are too unlike it to be judged well."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtri

from monitor.config.methods import CtSettings
from monitor.ct.model.fit import fit_regression
from monitor.ct.model.quantities import dose_rows, group_exams, length_rows, technique_rows
from monitor.ct.model.regression import Prediction, Regression, Rows
from monitor.ct.model.usual_settings import UsualSettings, learn_usual_settings
from monitor.ct.size import DIAMETER, TERMS, measurements, patient_sizes
from monitor.ct.streams import Scans, sort_into_streams
from monitor.errors import FitError
from monitor.rulepacks import RulePacks
from monitor.stats.least_squares import LinearFit, fit_linear

_MARKED_SHARE = 0.005  # few enough to list in a report
_MOST_EVENTS = 50_000  # more would cost time, and not move the limit
LEAST_EVENTS = 20  # in one population: an age band, with CTDIvol or with DLP alone
_CHECKED_EVENTS, _LEAST_CHECKED = 1000, 200  # with fewer, two median errors could differ by chance

Regressions = dict[str, Regression]  # by population


@dataclass(frozen=True)
class Hat:
    """For the events of one age band that record the same predictors."""

    fit: LinearFit
    thinning: float  # events for each one that was fitted
    limit: float


def fit_hats(scans: Scans, dose: Rows, usable: np.ndarray) -> dict[str, Hat]:
    hats = {}
    for name, rows, x in _alike(scans, dose, usable):
        if len(rows) >= LEAST_EVENTS:
            sample = x[:: len(x) // _MOST_EVENTS + 1]
            fit = fit_linear(sample, np.zeros(len(sample)))
            # In a small table, the share would mark the least ordinary patient, however ordinary.
            if_normal = (1 + chdtri(max(fit.parameters - 1, 1), _MARKED_SHARE)) / fit.rows
            limit = max(float(np.quantile(fit.hat(sample), 1 - _MARKED_SHARE)), float(if_normal))
            hats[name] = Hat(fit, len(x) / len(sample), limit)
    return hats


def leverage(hats: dict[str, Hat], scans: Scans, dose: Rows, learnt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each event's leverage, and whether it is high."""
    values, high = np.full(len(scans), np.nan), np.zeros(len(scans), bool)
    for name, rows, x in _alike(scans, dose, np.ones(len(scans), bool)):
        if hat := hats.get(name):
            distance = hat.fit.hat(x)
            high[rows] = distance > hat.limit * (1 + 1e-9)
            distance /= hat.thinning
            values[rows] = np.where(learnt[rows], distance, distance / (1 + distance))
    return values, high


def _alike(scans: Scans, dose: Rows, chosen: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    predictors = measurements(scans)
    by_diameter = dose.spread == DIAMETER
    predictors["diameter_cm"] = np.where(by_diameter, dose.terms[:, 0], np.nan)  # heads and trunks on one scale
    for name in ("weight_kg", "height_cm"):
        predictors[name][by_diameter] = np.nan
    predictors |= {name: scans.numbers(name) for name in dose.term_names[len(TERMS) :: 2]}
    bands, band = np.unique(scans.streams["band"].to_numpy(str), return_inverse=True)
    pattern = band[scans.stream]
    for values in predictors.values():
        pattern = 2 * pattern + np.isfinite(values)
    for code in np.unique(pattern[chosen]):
        rows = np.flatnonzero(chosen & (pattern == code))
        if names := [name for name, values in predictors.items() if np.isfinite(values[rows[0]])]:
            label = "|".join([bands[band[scans.stream[rows[0]]]], *names])
            yield label, rows, np.column_stack([predictors[name][rows] for name in names])


@dataclass(frozen=True)
class CtModel:
    dose: Regressions
    technique: Regressions
    length: Regressions
    exam_dlp: Regressions
    habits: UsualSettings
    hats: dict[str, Hat]
    most_current_ma: dict[str, float]  # by scanner, where its tube's limit shows in the data
    predictors: tuple[str, ...]
    events: int
    last_case: int


NO_MODEL = CtModel({}, {}, {}, {}, UsualSettings((), {}), {}, {}, (), 0, -1)


def fit(
    events: pd.DataFrame, settings: CtSettings, packs: RulePacks, previous: CtModel | None = None
) -> CtModel | None:
    """None when there is too little data. Flagged events are trained on too: the fits are robust."""
    if len(events) < LEAST_EVENTS:
        return None
    scans = sort_into_streams(events, packs)
    sizes = patient_sizes(scans)
    exams = group_exams(scans)
    usable = scans.mask("trainable")

    def fit_each(rows: Rows, usable: np.ndarray, most_rows: int, most_slope_rows: int) -> Regressions:
        """The numbers of rows bound the time that a fit takes. The dose matters most, so it gets most."""
        return {
            name: fit_regression(rows, chosen, most_rows, most_slope_rows, settings.min_dose_ratio)
            for name, chosen in _populations(rows, usable)
            if len(chosen) >= LEAST_EVENTS
        }

    rows = dose_rows(scans, sizes, settings.predictors)
    dose = fit_each(rows, usable, 400_000, 45_000)
    if not dose:
        return None
    _check(dose, rows, usable, previous)
    # Where each exam is one event with only a DLP, the dose model is the exam model.
    adds_to_dose = len(exams.first) < len(scans) or (scans.streams["measure"] == "CTDIvol").any()
    exam_rows = replace(rows, y=np.log(exams.dlp_mgycm))
    return CtModel(
        dose=dose,
        technique=fit_each(technique_rows(scans, rows), usable, 100_000, 20_000),
        length=fit_each(length_rows(scans, rows), usable, 100_000, 10_000),
        exam_dlp=fit_each(exam_rows, exams.throughout(usable), 100_000, 20_000) if adds_to_dose else {},
        habits=learn_usual_settings(scans, sizes.size_class, exams, usable),
        hats=fit_hats(scans, rows, usable),
        most_current_ma=_tube_limits(scans, usable),
        predictors=settings.predictors,
        events=int(usable.sum()),
        last_case=int(scans.case[usable].max()),
    )


def predict(regressions: Regressions, rows: Rows, learnt: np.ndarray, caution: np.ndarray | None = None) -> Prediction:
    """NaN for a row that no regression covers."""
    expected, low, high, excess, z = np.full((5, len(rows)), np.nan)
    prediction = Prediction(expected, low, high, excess, z, np.full(len(rows), -1, np.int32))
    for name, chosen in _populations(rows, np.ones(len(rows), bool)):
        if name in regressions:
            widening = 1.0 if caution is None else caution[chosen]
            prediction.fill(chosen, regressions[name].predict(rows.take(chosen), learnt[chosen], widening))
    return prediction


def _populations(rows: Rows, usable: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    codes, names = pd.factorize(rows.streams["population"])
    population = np.where(usable & np.isfinite(rows.y), codes[rows.stream], -1)
    for code, name in enumerate(names):
        if len(chosen := np.flatnonzero(population == code)):
            yield name, chosen


def _tube_limits(scans: Scans, usable: np.ndarray) -> dict[str, float]:
    """A highest current that modulation reached exactly, three times, is the tube's limit."""
    modulated = usable & ~scans.of_stream("fixed")
    current_ma = pd.Series(scans.positive("tube_current_ma")[modulated])
    by_scanner = current_ma.groupby(scans.of_stream("scanner_key")[modulated])
    return {str(key): float(ma.max()) for key, ma in by_scanner if (ma == ma.max()).sum() >= 3}


def _check(dose: Regressions, rows: Rows, usable: np.ndarray, previous: CtModel | None) -> None:
    """A new model must be finite, and predict the latest events about as well as the one in force."""
    if not all(np.isfinite(one.fits.lines.level).all() and np.isfinite(one.fits.sd).all() for one in dose.values()):
        raise FitError("The CT dose model could not be fitted. Run `dosewarden check` to look at the doses and units.")
    if previous is None:
        return
    latest = rows.take(np.flatnonzero(usable)[-_CHECKED_EVENTS:])
    new = np.abs(predict(dose, latest, np.ones(len(latest), bool)).excess)
    old = np.abs(predict(previous.dose, latest, np.zeros(len(latest), bool)).excess)
    both = np.isfinite(new + old)
    if both.sum() < _LEAST_CHECKED:
        return
    error, before = np.median(new[both]), np.median(old[both])
    if error > 1.5 * before + 0.03:
        raise FitError(
            f"The refitted CT model misses the latest doses by {np.expm1(error):.0%}, and the one in force by "
            f"{np.expm1(before):.0%}. Older records may have arrived in other units. Run `dosewarden check`."
        )
