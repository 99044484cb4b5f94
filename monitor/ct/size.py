"""The patient's size, by the best measure that each record has. Nothing is imputed."""

from dataclasses import dataclass

import numpy as np

from monitor.ct.streams import AGE_BANDS, Scans, age_years, text_codes

MEASURES = ("diameter", "weight and height", "weight", "age and sex")
DIAMETER, BUILD, WEIGHT, UNMEASURED = range(4)
SIZE_CLASSES = 5
UNKNOWN, SMALL, MEDIUM, LARGE, VERY_LARGE = range(SIZE_CLASSES)

# These may also vary by scanner and by protocol; the other terms only by body region.
LOCAL_TERMS = ("size", "size squared", "no size recorded", "diameter recorded", "male, no size recorded")
_MEASURE_TERMS = ("weight alone recorded", "size from weight alone", "size from diameter")
TERMS = (*LOCAL_TERMS, *_MEASURE_TERMS, "male", "age", "age, no size recorded", "height")

# A middling patient of each age band. These only centre the terms: every slope and offset is fitted.
_TRUNK_CM = np.array([13.0, 16, 19, 23, 26, 28])
_HEAD_CM = np.array([13.0, 15, 16, 16.5, 17, 17])
_WEIGHT_KG = np.array([7.0, 14, 25, 45, 62, 76])
_HEIGHT_CM = np.array([65.0, 95, 125, 153, 168, 170])
_AGE_YEARS = np.array([0.5, 3, 7.5, 12.5, 16.5, 60])
_AGE_SPAN_YEARS = np.array([1.0, 4, 5, 5, 5, 40])
_GIRTH_EXPONENT = 0.42  # below a half, because heavier people are also taller

# SSDE = CTDIvol·a·exp(−b·D), from AAPM reports 204 (body) and 293 (head).
_SSDE_32, _SSDE_16, _SSDE_HEAD = (3.704369, 0.03671937), (1.874799, 0.03871313), (1.9852, 0.0486)


@dataclass(frozen=True)
class Sizes:
    measure: np.ndarray  # an index into MEASURES
    terms: np.ndarray  # events × TERMS; all zero for a middling patient

    def take(self, rows: np.ndarray) -> "Sizes":
        return Sizes(self.measure[rows], self.terms[rows])

    @property
    def size(self) -> np.ndarray:
        """In tens of centimetres of diameter, from the middling patient's."""
        return self.terms[:, 0]

    @property
    def size_class(self) -> np.ndarray:
        return np.where(self.measure == UNMEASURED, UNKNOWN, SMALL + np.searchsorted([-0.25, 0.25, 0.55], self.size))


def measurements(scans: Scans) -> dict[str, np.ndarray]:
    """A value that no patient could have counts as not recorded."""
    ranges = {"diameter_cm": (4, 80), "weight_kg": (0.3, 450), "height_cm": (25, 240)}
    kept = {}
    for name, (least, most) in ranges.items():
        values = scans.numbers(name)
        kept[name] = np.where((values >= least) & (values <= most), values, np.nan)
    return kept | {"age_years": age_years(scans.events)}


def patient_sizes(scans: Scans) -> Sizes:
    diameter, weight, height, age = measurements(scans).values()
    band = scans.streams["band"].map(AGE_BANDS.index).to_numpy(np.int8)[scans.stream]
    head = scans.in_streams("part", "head")
    # From here on, height and weight are relative to the middling patient's.
    height, weight = height / _HEIGHT_CM[band], weight / _WEIGHT_KG[band]
    height[np.abs(np.log(height)) >= 0.4] = np.nan  # off by half, and so mistyped
    measure = np.select([diameter > 0, weight * height > 0, weight > 0], [DIAMETER, BUILD, WEIGHT], UNMEASURED)
    # A cylinder of the patient's weight and height has a diameter in proportion to √(weight / height).
    girth = np.where(measure == BUILD, np.sqrt(weight / height), weight**_GIRTH_EXPONENT)
    middling_cm = np.where(head, _HEAD_CM[band], _TRUNK_CM[band])
    size = np.nan_to_num(np.where(measure == DIAMETER, diameter - middling_cm, _TRUNK_CM[band] * (girth - 1)) / 10)
    codes, sexes = text_codes(scans.events["sex"])
    male = np.array([{"M": 0.5, "F": -0.5}.get(sex[:1].upper(), 0) for sex in sexes])[codes]
    older = np.nan_to_num((age - _AGE_YEARS[band]) / _AGE_SPAN_YEARS[band])
    unmeasured = measure == UNMEASURED

    terms = np.zeros((len(scans), len(TERMS)), np.float32, order="F")
    term = dict(zip(TERMS, terms.T, strict=True))
    term["size"][:] = size
    term["size squared"][:] = _squared(size)
    term["no size recorded"][:] = unmeasured
    term["diameter recorded"][:] = measure == DIAMETER
    term["male, no size recorded"][:] = male * unmeasured
    term["weight alone recorded"][:] = measure == WEIGHT
    term["size from weight alone"][:] = size * (measure == WEIGHT)
    term["size from diameter"][:] = size * (measure == DIAMETER)
    term["male"][:] = male * ~unmeasured
    term["age"][:] = older * ~unmeasured
    term["age, no size recorded"][:] = older * unmeasured
    term["height"][:] = np.nan_to_num(np.log(height))
    return Sizes(measure.astype(np.int8), terms)


def resized(size: float, band: str, measure: int, recorded: float, others: np.ndarray) -> np.ndarray:
    """The first two terms for patients like this one, but of other diameters or weights."""
    trunk = _TRUNK_CM[AGE_BANDS.index(band)] / 10
    if measure == DIAMETER:
        sizes = size + (others - recorded) / 10
    else:
        sizes = (size + trunk) * (others / recorded) ** _GIRTH_EXPONENT - trunk
    return np.column_stack([sizes, _squared(sizes)])


def _squared(size: np.ndarray) -> np.ndarray:
    bend = np.clip(size, -1, 1.2)  # beyond this, the curve goes on as a straight line
    return bend * (2 * size - bend)


def ssde_mgy(scans: Scans) -> np.ndarray:
    """The size-specific dose estimate, where the diameter and the phantom are known."""
    phantom = scans.streams["phantom_cm"].to_numpy()
    head = (scans.streams["part"] == "head").to_numpy()
    fits = np.array([_SSDE_HEAD, _SSDE_16, _SSDE_32, (np.nan, np.nan)])
    fit = np.select([head & (phantom == 16), phantom == 16, ~head & (phantom == 32)], [0, 1, 2], 3)[scans.stream]
    return scans.positive("ctdivol_mgy") * fits[fit, 0] * np.exp(-fits[fit, 1] * measurements(scans)["diameter_cm"])
