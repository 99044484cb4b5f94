"""Every check of single events and whole exams."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from monitor.config.ct import CtSettings
from monitor.ct.checks.limits import LimitChecks, check_limits
from monitor.ct.model.leverage import leverage
from monitor.ct.model.models import LEAST_EVENTS, CtModel, predict
from monitor.ct.model.quantities import (
    KVP_EXPONENT,
    Exams,
    dose_rows,
    exam_rows,
    group_exams,
    length_rows,
    technique_rows,
)
from monitor.ct.model.regression import LIMIT_Z, OWN_EVENTS, Prediction
from monitor.ct.model.usual_settings import (
    ACQUISITIONS,
    OFF,
    SETTINGS,
    Departure,
    Habits,
    acquisition_counts,
    setting_values,
)
from monitor.ct.size import Sizes, ssde_mgy
from monitor.ct.streams import Scans
from monitor.rulepacks import RulePacks
from monitor.stats.groups import group_sum

FLAGS = ("residual", "leverage", "technique", "setting", "limit", "length", "repeat", "exam_dlp")
MODEL_FLAGS = ("residual", "technique", "setting", "length", "repeat", "exam_dlp")
URGENT_RATIO = 3.0
NO_MODEL = CtModel({}, {}, {}, {}, Habits((), {}), {}, {}, (), 0, -1)

_EXAM_Z = 4.0  # these checks overlap with the dose's own, and should add few findings to it
_EXAM_RATIO = 1.5
_LEVERAGE_CAUTION = 1.3
_SIZE_CAUTION = (-0.7, -0.25, 0.55, 0.8), (1.15, 1, 1, 1.25)  # the ends of each curve rest on few patients
_VERY_RARE, _RARE = 0.007, 0.04  # a setting that is merely rare must also show in the dose
_RARE_REPEAT = 0.02
_SHOWS_Z = 2.0


@dataclass(frozen=True)
class Scored:
    """Arrays with an entry for each event. Those about a whole exam are filled in the row of its first scan."""

    scans: Scans
    sizes: Sizes
    exams: Exams
    dose: Prediction
    misfit: np.ndarray  # log of the dose over what its own settings should give
    length: Prediction
    exam_dlp: Prediction
    leverage: np.ndarray
    departures: dict[str, Departure]
    unusual: dict[str, np.ndarray]  # the settings behind a "setting" flag
    limits: LimitChecks
    flags: dict[str, np.ndarray]
    follows_drift: np.ndarray  # rescored against the level that a drift has reached

    @property
    def ratio(self) -> np.ndarray:
        return self.scans.dose / np.exp(self.dose.expected)

    @property
    def outlying(self) -> np.ndarray:
        return np.logical_or.reduce([self.flags[name] for name in MODEL_FLAGS])

    @property
    def urgent(self) -> np.ndarray:
        dosed = self.flags["residual"] | self.flags["technique"] | self.flags["setting"]
        return self.limits.alert | dosed & (self.ratio >= URGENT_RATIO)


def score(
    scans: Scans, sizes: Sizes, model: CtModel, learnt: np.ndarray, settings: CtSettings, packs: RulePacks
) -> Scored:
    least = np.log(settings.min_dose_ratio)
    rows, exams = dose_rows(scans, sizes, model.predictors), group_exams(scans)
    hat, unlike = leverage(model.hats, scans, rows, learnt)
    caution = np.where(unlike, _LEVERAGE_CAUTION, np.interp(sizes.size, *_SIZE_CAUTION))
    dose = predict(model.dose, rows, learnt, caution)
    _allow_for_tube_limit(dose, rows.y, scans, model)
    size = sizes.size_class
    departures = {
        name: model.habits.departure(name, scans, size, setting_values(scans, name), learnt) for name in SETTINGS
    }
    _allow_for_voltage_step(dose, departures["kvp"])
    excess = rows.y - dose.expected

    def beyond(prediction: Prediction, y: np.ndarray, z: float, ratio: float) -> np.ndarray:
        return (prediction.z > z) & (y - prediction.expected >= np.log(ratio))

    techniques, lengths, totals = technique_rows(scans, rows), length_rows(scans, rows), exam_rows(exams, rows)
    technique = predict(model.technique, techniques, learnt)
    misfit = techniques.y - technique.expected
    length = predict(model.length, lengths, learnt, caution)
    all_learnt = (group_sum(exams.of_event, ~learnt, len(exams.first)) == 0)[exams.of_event]
    exam_dlp = predict(model.exam_dlp, totals, all_learnt, caution)

    unusual = {name: _is_unusual(name, departure, dose.z, excess, least) for name, departure in departures.items()}
    counts = model.habits.departure(ACQUISITIONS, scans, size, acquisition_counts(scans, exams), all_learnt)
    repeated = (counts.value > counts.usual) & (counts.rarity < _RARE_REPEAT)
    repeated &= ~(totals.y - exam_dlp.expected < least / 2)
    limits = check_limits(scans, packs)

    def at_last_scan(of_exam: np.ndarray) -> np.ndarray:
        flagged = np.zeros(len(scans), bool)
        flagged[exams.last] = of_exam[exams.first]
        return flagged

    flags = {
        "residual": (np.abs(dose.z) > LIMIT_Z) & (np.abs(excess) >= least),
        "leverage": unlike & dose.judged,
        "technique": (np.abs(technique.z) > LIMIT_Z) & (np.abs(misfit) >= least),
        "setting": np.logical_or.reduce(list(unusual.values())),
        "limit": limits.broken >= 0,
        "length": beyond(length, lengths.y, _EXAM_Z, settings.min_dose_ratio),
        "repeat": at_last_scan(repeated),
        "exam_dlp": at_last_scan(beyond(exam_dlp, totals.y, _EXAM_Z, max(_EXAM_RATIO, settings.min_dose_ratio))),
    }
    departures[ACQUISITIONS] = counts
    follows_drift = np.zeros(len(scans), bool)
    return Scored(
        scans, sizes, exams, dose, misfit, length, exam_dlp, hat, departures, unusual, limits, flags, follows_drift
    )


def score_table(scored: Scored, model: CtModel, settings: CtSettings) -> pd.DataFrame:
    """The band is where a dose would be flagged: beyond both 3σ and the least ratio that matters."""
    scans, dose, least = scored.scans, scored.dose, np.log(settings.min_dose_ratio)
    band = np.exp(
        [dose.expected, np.minimum(dose.low, dose.expected - least), np.maximum(dose.high, dose.expected + least)]
    )
    by_dlp = (scans.streams["measure"] == "DLP").to_numpy()[scans.stream]
    has_model = scans.streams["population"].isin(model.dose).to_numpy()[scans.stream]
    child = (scans.streams["band"] != "adult").to_numpy()[scans.stream]
    reasons = {
        f"fewer than {LEAST_EVENTS} events in this child's age band": ~has_model & child,
        f"fewer than {LEAST_EVENTS} events with only a DLP": ~has_model & by_dlp & bool(model.dose),
        f"fewer than {LEAST_EVENTS} events to learn from": ~has_model,
        "too few comparable scans of this type and phantom": ~dose.judged,
        "judged against its control chart's level, after a drift": scored.follows_drift,
        "new or rare on this scanner: borrows from similar protocols and scanners": dose.own_events < OWN_EVENTS,
    }
    reason = np.select(list(reasons.values()), range(len(reasons)), len(reasons))
    combinations, combination = np.unique(
        sum(scored.flags[name] << bit for bit, name in enumerate(FLAGS)), return_inverse=True
    )
    joined = [";".join(name for bit, name in enumerate(FLAGS) if code >> bit & 1) for code in combinations]
    columns = {
        "case": scans.case,
        "status": pd.array(["rules_only", "modelled"], "str").take(dose.judged.astype(int)),
        "reason": pd.array([*reasons, ""], "str").take(reason),
        **dict(zip(("expected_mgy", "low_mgy", "high_mgy"), np.where(by_dlp, np.nan, band), strict=True)),
        "z": dose.z,
        "leverage": scored.leverage,
        "flags": pd.array(joined, "str").take(combination),
        "ssde_mgy": ssde_mgy(scans),
        "expected_dlp_mgycm": np.where(by_dlp, band[0], band[0] * np.exp(scored.length.expected) / 10),
        **dict(zip(("low_dlp_mgycm", "high_dlp_mgycm"), np.where(by_dlp, band[1:], np.nan), strict=True)),
    }
    return pd.DataFrame(columns)


def _allow_for_tube_limit(dose: Prediction, y: np.ndarray, scans: Scans, model: CtModel) -> None:
    """A tube at its limit gave all that it could, so no more is expected of it."""
    most = scans.streams["scanner_key"].map(model.most_current_ma).to_numpy(float)[scans.stream]
    unmodulated = setting_values(scans, "modulation") == OFF
    capped = (scans.numbers("tube_current_ma") >= most) & (dose.z < 0) & ~unmodulated
    dose.low[capped] += (y - dose.expected)[capped]
    dose.expected[capped], dose.z[capped] = y[capped], 0


def _allow_for_voltage_step(dose: Prediction, kvp: Departure) -> None:
    """Where a site raises the voltage for large patients, the upper limit rises with it."""
    rows = np.flatnonzero(kvp.for_size)
    room = (dose.high - dose.expected)[rows]
    effect = KVP_EXPONENT * np.log(kvp.value[rows] / kvp.usual[rows])
    dose.high[rows] += effect
    dose.z[rows] *= np.where(dose.z[rows] > 0, room / (room + effect), 1)


def _is_unusual(name: str, departure: Departure, z: np.ndarray, excess: np.ndarray, least: float) -> np.ndarray:
    shows = (np.abs(z) >= _SHOWS_Z) & (np.abs(excess) >= least)
    if name == "modulation":
        return (departure.value == OFF) & ((departure.rarity < _VERY_RARE) | (departure.rarity < _RARE) & shows)
    effect = SETTINGS[name].power * np.log(departure.value / departure.usual)
    # Modulation makes up for pitch and rotation time, so those matter only if the dose moved with them.
    speaks_for_itself = (departure.rarity < _VERY_RARE) & (name in ("kvp", "reference_mas"))
    rare = speaks_for_itself | (departure.rarity < _RARE) & shows & (effect * excess > 0)
    return rare & (np.abs(effect) >= least) & ~departure.for_size
