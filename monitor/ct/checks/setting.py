"""A setting is rare for this protocol and patient size."""

from collections.abc import Iterator

import numpy as np

from monitor.ct.checks.base import CtCheck, Evidence, Failure
from monitor.ct.model.usual_settings import OFF, SETTINGS
from monitor.ct.report.wording import setting_text

# Shares of like exams. A setting that is merely rare must also show in the dose, by so many σ.
_VERY_RARE, _RARE = 0.007, 0.04
_SHOWS_Z = 2.0


def is_unusual(evidence: Evidence, name: str, rows: np.ndarray | slice | int = slice(None)) -> np.ndarray:
    departure, excess = evidence.departures[name], evidence.dose.excess[rows]
    very_rare = departure.rarity[rows] < _VERY_RARE
    shows = (np.abs(evidence.dose.z[rows]) >= _SHOWS_Z) & (np.abs(excess) >= evidence.least_excess)
    shows &= departure.rarity[rows] < _RARE
    if name == "modulation":
        return (departure.value[rows] == OFF) & (very_rare | shows)
    effect = SETTINGS[name].power * np.log(departure.value[rows] / departure.usual[rows])
    unusual = shows & (effect * excess > 0)
    # Modulation makes up for the other settings, so those matter only if the dose moved with them.
    if name in ("kvp", "reference_mas"):
        unusual |= very_rare
    return unusual & (np.abs(effect) >= evidence.least_excess) & ~departure.for_size[rows]


class RareSetting(CtCheck):
    flag = "setting"
    tier = "model"
    rank = 40
    sentence_rank = 60
    advice_rank = 20
    scope = "worst scan"
    of_dose = True
    waived_by = ("drift", "approved_level")

    def test(self, evidence: Evidence) -> np.ndarray:
        return np.any([is_unusual(evidence, name) for name in SETTINGS], axis=0)

    def speaks_of(self, failure: Failure) -> bool:
        return True  # a rare setting is worth naming even where its flag was waived

    def sentences(self, failure: Failure) -> Iterator[str]:
        for name, setting in SETTINGS.items():
            departure, row = failure.evidence.departures[name], failure.row
            if departure.rarity[row] < _RARE and is_unusual(failure.evidence, name, row):
                value, usual = setting_text(name, departure.value[row]), setting_text(name, departure.usual[row])
                yield f"{setting.label} was {value}, where {usual} is usual"

    def advice(self, failure: Failure) -> str:
        return "Ask why the protocol's settings were changed for this exam."


CHECK = RareSetting()
