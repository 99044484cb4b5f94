"""How each stream is usually set up for patients of each size, and how rare a departure from that is."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from monitor.ct.model.quantities import KVP_EXPONENT, Exams
from monitor.ct.size import LARGE, MEDIUM, SIZE_CLASSES, UNKNOWN, VERY_LARGE
from monitor.ct.streams import Scans, modulation_off, text_codes
from monitor.stats.groups import group_mode, group_sum


@dataclass(frozen=True)
class Setting:
    label: str
    unit: str
    power: float  # in CTDIvol, with everything else unchanged


SETTINGS = {
    "kvp": Setting("tube voltage", " kV", KVP_EXPONENT),
    "reference_mas": Setting("reference mAs", "", 1),
    "rotation_time_s": Setting("rotation time", " s", 1),
    "pitch": Setting("pitch", "", -1),
    "collimation_mm": Setting("collimation", " mm", -0.2),
    "modulation": Setting("tube current modulation", "", 0),
}
ACQUISITIONS = "acquisitions"
OFF, ON = 1.0, 2.0  # modulation as a number

_STEPS_PER_LOG, _CODES = 20, 1024  # values within about 5% are one value
_THIN = (4, 15)  # streams of up to so many events say less about what is usual
_UNIFORM_SHARE = 0.9  # a stream that keeps to one value this often is taken to have only one
_STEP_EDGES = (-0.25, 0, 0.25)  # in logs: one step of tube voltage is another matter than two
_SITE_EVENTS = 50  # what the site's other streams count for, beside a stream's own events
_FOLLOWS_SIZE = 0.05  # a step that so many of the largest patients get is too frequent for a slip


@dataclass(frozen=True)
class UsualValues:
    """One setting. Streams are numbered as in `UsualSettings.keys`."""

    cells: np.ndarray  # sorted codes of (stream, value, size class)
    counts: np.ndarray
    usual: np.ndarray  # streams × size classes
    departure_rate: np.ndarray  # thinness × size class × step, in streams that otherwise keep to one value

    def rarity(self, stream: np.ndarray, size: np.ndarray, values: np.ndarray, learnt: np.ndarray) -> np.ndarray:
        """The chance of such a value, erring high. A row that was learnt does not vouch for itself."""
        running = np.concatenate([[0], np.cumsum(self.counts)])

        def count(start: np.ndarray, width: int) -> np.ndarray:
            return running[np.searchsorted(self.cells, start + width)] - running[np.searchsorted(self.cells, start)]

        usual = self.usual[stream, size]
        totals = group_sum(_class_cell(self.cells), self.counts, self.usual.size).reshape(self.usual.shape)
        in_stream, in_class = totals.sum(axis=1)[stream] - learnt, totals[stream, size] - learnt
        cell = _cell(stream, values)
        in_stream_alike, in_class_alike = count(cell, SIZE_CLASSES) - learnt, count(cell + size, 1) - learnt
        own = np.maximum(in_stream_alike / np.maximum(in_stream, 1), np.maximum(in_class_alike, 1) / (in_class + 2))
        uniform = (in_stream >= 2) & (count(_cell(stream, usual), SIZE_CLASSES) >= _UNIFORM_SHARE * in_stream)
        elsewhere = self.departure_rate[np.searchsorted(_THIN, in_stream), size, _step(values, usual)]
        # One other event with this value may have been a fault too.
        pooled = (np.maximum(in_class_alike - 1, 0) + _SITE_EVENTS * elsewhere) / (in_class + _SITE_EVENTS)
        return np.where(uniform, np.minimum(pooled, own), own)

    def suits_large_patients(self, values: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """Whether this site takes such a step for its largest patients, and hardly for others."""
        largest, middling = self.departure_rate[-1, [VERY_LARGE, MEDIUM]]
        return ((largest > _FOLLOWS_SIZE) & (largest > 10 * middling))[_step(values, usual)] & (values > usual)


@dataclass(frozen=True)
class Departure:
    """For each event. Where it keeps to the usual value, or none is known, the rarity is 1."""

    value: np.ndarray
    usual: np.ndarray
    rarity: np.ndarray
    for_size: np.ndarray  # the site's step for large patients, in one who is large or was not measured


@dataclass(frozen=True)
class UsualSettings:
    keys: tuple[str, ...]
    settings: dict[str, UsualValues]

    def departure(self, name: str, scans: Scans, size: np.ndarray, values: np.ndarray, learnt: np.ndarray) -> Departure:
        usual = np.full(len(scans), np.nan)
        rarity = np.ones(len(scans))
        for_size = np.zeros(len(scans), bool)
        if learnt_values := self.settings.get(name):
            stream = pd.Index(self.keys).get_indexer(scans.streams["key"])[scans.stream]
            usual = np.where(stream >= 0, learnt_values.usual[stream, size], np.nan)
            rows = np.flatnonzero(np.abs(np.log(values / usual)) > 1 / _STEPS_PER_LOG)
            rarity[rows] = learnt_values.rarity(stream[rows], size[rows], values[rows], learnt[rows])
            may_be_large = np.isin(size[rows], (UNKNOWN, LARGE, VERY_LARGE))
            for_size[rows] = may_be_large & learnt_values.suits_large_patients(values[rows], usual[rows])
        return Departure(values, usual, rarity, for_size)


def setting_values(scans: Scans, name: str) -> np.ndarray:
    if name != "modulation":
        return scans.positive(name)
    codes, names = text_codes(scans.events[name])
    recorded = (np.array(names) != "")[codes]
    return np.select([modulation_off(scans.events), recorded], [OFF, ON], np.nan)


def learn_usual_settings(scans: Scans, size: np.ndarray, exams: Exams, usable: np.ndarray) -> UsualSettings:
    settings = {}
    for name in (*SETTINGS, ACQUISITIONS):
        values = exams.acquisitions if name == ACQUISITIONS else setting_values(scans, name)
        if (known := usable & (values > 0)).any():
            settings[name] = _learn(scans.stream[known], size[known], values[known], len(scans.streams))
    return UsualSettings(tuple(scans.streams["key"]), settings)


def _learn(stream: np.ndarray, size: np.ndarray, values: np.ndarray, streams: int) -> UsualValues:
    of_row, cells = pd.factorize(_cell(stream, values) + size, sort=True)
    counts = np.bincount(of_row)
    typical = np.zeros(len(cells))
    typical[of_row] = values
    owner, size, value = cells // (_CODES * SIZE_CLASSES), cells % SIZE_CLASSES, cells // SIZE_CLASSES

    first_of_value = np.searchsorted(value, value)
    overall = group_mode(owner, first_of_value, streams, counts)
    by_class = group_mode(_class_cell(cells), np.arange(len(cells)), streams * SIZE_CLASSES, counts)
    by_class = by_class.reshape(streams, SIZE_CLASSES)
    usual = np.where((by_class >= 0) & (counts[by_class] >= 4), by_class, overall[:, None])

    departs = first_of_value != overall[owner]
    others = group_sum(owner, counts, streams)[owner] - 1
    agreeing = group_sum(owner, counts * ~departs, streams)[owner] - ~departs
    uniform = counts * ((others >= 2) & (agreeing >= _UNIFORM_SHARE * others))
    kinds, steps = (len(_THIN) + 1) * SIZE_CLASSES, len(_STEP_EDGES) + 1
    kind = np.searchsorted(_THIN, others) * SIZE_CLASSES + size
    step = _step(typical, typical[overall[owner]])
    departures = group_sum(kind * steps + step, uniform * departs, kinds * steps).reshape(kinds, steps)
    rate = (departures + 0.5) / (group_sum(kind, uniform, kinds)[:, None] + 1)
    usual_values = np.where(usual >= 0, typical[usual], np.nan)
    return UsualValues(cells, counts, usual_values, rate.reshape(-1, SIZE_CLASSES, steps))


def _step(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    return np.searchsorted(_STEP_EDGES, np.log(values / usual))


def _cell(stream: np.ndarray, values: np.ndarray) -> np.ndarray:
    code = np.clip(np.rint(np.log(values) * _STEPS_PER_LOG) + _CODES // 2, 0, _CODES - 1).astype(np.int64)
    return (stream.astype(np.int64) * _CODES + code) * SIZE_CLASSES


def _class_cell(cells: np.ndarray) -> np.ndarray:
    return cells // (_CODES * SIZE_CLASSES) * SIZE_CLASSES + cells % SIZE_CLASSES
