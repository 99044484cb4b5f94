"""A simulated CT department, with the faults that were planted in it.

Tube current follows the patient's water-equivalent diameter, up to the tube's limit. CTDIvol follows from the
current, rotation time, pitch, voltage and collimation. The records show only part of that, as real ones do.
"""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

# region: share of protocols, CTDIvol mGy at reference size, length mm, diameter relative to the abdomen, phantom cm
_REGIONS = {
    "Chest": (0.27, 7.5, 330, 0.92, 32),
    "Abdomen and pelvis": (0.27, 10.5, 470, 1.0, 32),
    "Head": (0.2, 46.0, 160, 0.0, 16),
    "Spine": (0.1, 15.0, 260, 0.95, 32),
    "Neck": (0.08, 11.0, 240, 0.45, 32),
    "Extremity": (0.08, 6.0, 250, 0.25, 32),
}
_VARIANTS = ("routine", "contrast", "follow-up", "trauma", "oncology", "angiogram")
# maker, mGy per 100 mAs at 120 kV, growth of current per cm of patient, most mA, collimation mm, picks kV by size
_MAKERS = (
    ("Aldermoor", 6.9, 0.075, 800, 38.4, True),
    ("Brightwell", 8.3, 0.105, 720, 40.0, False),
    ("Corvane", 6.4, 0.085, 660, 80.0, False),
)
_REFERENCE_CM = 28.0
_KVP_EXPONENT = 2.6
FAULTS = ("overdose", "underdose", "wrong_kvp", "modulation_off", "misreported")


@dataclass(frozen=True)
class Design:
    """The size and mix of a hospital. Shares are of exams."""

    exams: int = 6000
    start: date = date(2025, 1, 1)
    days: int = 180
    scanners: int = 3
    protocols: int = 12
    fault_share: float = 0.008
    weighed_share: float = 0.8
    diameter_share: float = 0.0
    child_share: float = 0.02
    two_phase_share: float = 0.15  # of body protocols
    localisers: bool = False
    noise: float = 0.08  # of log tube current, from positioning
    tail_degrees: float | None = None  # Student's t in place of normal noise
    seed: int = 0


def book_exams(design: Design, random: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each exam with its patient and its stream's settings, and the streams."""
    streams = _streams(design, random)
    chosen = random.choice(len(streams), design.exams, p=streams["share"] / streams["share"].sum())
    exams = streams.iloc[chosen].reset_index(drop=True).join(_patients(design, random))
    exams["acquired_at"] = _times(design, random)
    return exams, streams


def scan(exams: pd.DataFrame, design: Design, random: np.random.Generator) -> pd.DataFrame:
    """The events as a hospital's table holds them, in order of local time, with any `fault` and its `dose_ratio`."""
    events = exams.loc[exams.index.repeat(exams["phases"])].reset_index(names="exam")
    phase = events.groupby("exam").cumcount()
    events["acquired_at"] += pd.to_timedelta(70 * phase, "s")
    events["range_name"] = np.where(events["phases"] == 1, "Main", np.where(phase == 0, "Arterial", "Venous"))
    _expose(events, design, random)
    intended_mgy = _ctdivol(events)
    fault = _plant_faults(events, design, random)
    misreported = np.where(fault == "misreported", random.uniform(1.6, 2.6, len(events)), 1)
    output = random.normal(1, 0.01, len(events))
    events["ctdivol_mgy"] = (_ctdivol(events) * misreported * output).round(2)
    events["dlp_mgycm"] = (events["ctdivol_mgy"] * events["scan_length_mm"] / 10).round(1)
    events["fault"], events["dose_ratio"] = fault, (events["ctdivol_mgy"] / intended_mgy).round(2)
    return _as_recorded(events, design)


def _streams(design: Design, random: np.random.Generator) -> pd.DataFrame:
    regions = list(_REGIONS)
    drawn = random.choice(regions, design.protocols, p=[region[0] for region in _REGIONS.values()])
    scanner_level = random.normal(0, 0.06, design.scanners)
    scanner_share = random.uniform(0.6, 1.4, design.scanners)
    rows, seen = [], dict.fromkeys(regions, 0)
    for rank, region in enumerate([*regions, *drawn][: design.protocols]):
        _, usual_mgy, length_mm, girth, phantom_cm = _REGIONS[region]
        series, variant = divmod(seen[region], len(_VARIANTS))
        seen[region] += 1
        protocol_mgy = usual_mgy * random.lognormal(0, 0.08 if region == "Head" else 0.2)
        kvp = 100.0 if region != "Head" and random.random() < 0.3 else 120.0
        protocol = {
            "protocol": f"{region} {_VARIANTS[variant]}" + (f" {series + 1}" if series else ""),
            "region": region,
            "phantom_cm": phantom_cm,
            "girth": girth,
            "length_mm": length_mm * random.lognormal(0, 0.1),
            "phases": 2 if girth > 0.9 and rank > 2 and random.random() < design.two_phase_share else 1,
            "kvp": kvp,
            "rotation_time_s": 1.0 if region == "Head" else 0.5,
        }
        for scanner in range(design.scanners):
            maker, output, strength, most_ma, collimation_mm, picks_kv = _MAKERS[scanner % len(_MAKERS)]
            fixed = random.random() < (0.4 if girth < 0.3 else 0.03)
            output *= (2.1 if phantom_cm == 16 else 1) * (1 + 3 / collimation_mm) / 100
            mgy = protocol_mgy * random.lognormal(scanner_level[scanner], 0.06)
            stream = {
                "scanner": f"CT{scanner + 1}",
                "manufacturer": maker,
                "share": scanner_share[scanner] * random.lognormal(0, 0.3) / (rank + 1.5),
                "modulation": "NONE" if fixed else "XYZ",
                "strength": 0.0 if fixed else strength * random.normal(1, 0.08),
                "picks_kv": picks_kv and not fixed and girth > 0.9,
                "most_ma": most_ma,
                "mgy_per_mas": output,
                "collimation_mm": collimation_mm,
                "pitch": 0.6 if region == "Head" else random.choice([0.8, 1.0, 1.2]),
                "reference_mas": round(mgy / output / (kvp / 120) ** _KVP_EXPONENT),
            }
            rows.append(protocol | stream)
    return pd.DataFrame(rows).astype({"reference_mas": float})


def _patients(design: Design, random: np.random.Generator) -> pd.DataFrame:
    count = design.exams
    male, child = random.random(count) < 0.48, random.random(count) < design.child_share
    age = np.where(child, random.uniform(1, 17.9, count), random.normal(61, 16, count).clip(18, 98)).astype(int)
    grown = np.minimum(0.42 + 0.036 * age, 1)
    height_cm = random.normal(np.where(male, 176, 163), 7) * grown
    weight_kg = np.minimum(14.5 + 0.55 * age, 27) * random.lognormal(0, 0.19, count) * (height_cm / 100) ** 2
    abdomen_cm = 42 * np.sqrt(weight_kg / height_cm) * random.normal(1, 0.035, count)
    weighed = random.random(count) < design.weighed_share
    patients = {
        "patient": random.integers(10_000_000, 99_999_999, count),
        "sex": np.where(male, "M", "F"),
        "age_years": age,
        "weight_kg": np.where(weighed, weight_kg.round(1), np.nan),
        "height_cm": np.where(weighed & (random.random(count) < 0.8), height_cm.round(), np.nan),
        "abdomen_cm": abdomen_cm,
        "stature": height_cm / 170,
        "measured": random.random(count) < design.diameter_share,
    }
    return pd.DataFrame(patients)


def _times(design: Design, random: np.random.Generator) -> pd.DatetimeIndex:
    days = pd.date_range(design.start, periods=design.days)
    busy = np.where(days.day_of_week < 5, 1, 0.4)
    day = random.choice(design.days, design.exams, p=busy / busy.sum())
    hour = random.triangular(6, 11, 23, design.exams)
    return days[0] + pd.to_timedelta(np.sort(day * 86400 + (hour * 3600).astype(int)), "s")


def _expose(events: pd.DataFrame, design: Design, random: np.random.Generator) -> None:
    count = len(events)
    noise = random.standard_t(design.tail_degrees, count) if design.tail_degrees else random.normal(size=count)
    excess_cm = events["girth"] * (events["abdomen_cm"] - _REFERENCE_CM)
    response = np.where(events["strength"] > 0, np.exp(events["strength"] * excess_cm + design.noise * noise), 1)
    mas = events["reference_mas"] * response * np.where(events["range_name"] == "Arterial", 0.8, 1)
    mas *= np.minimum(0.45 + events["age_years"] / 30, 1)
    raised = events["picks_kv"] & (excess_cm > 6)
    mas *= np.where(raised, (events["kvp"] / (events["kvp"] + 20)) ** _KVP_EXPONENT, 1)
    events["kvp"] += 20 * raised
    events["tube_current_ma"] = (mas * events["pitch"] / events["rotation_time_s"]).clip(10, events["most_ma"]).round()
    events["scan_length_mm"] = (events["length_mm"] * events["stature"] * random.lognormal(0, 0.07, count)).round()
    diameter_cm = np.where(events["girth"] > 0, 12 + events["girth"] * (events["abdomen_cm"] - 12), 17)
    events["diameter_cm"] = np.where(events["measured"], random.normal(diameter_cm, 0.3).round(1), np.nan)


def _ctdivol(events: pd.DataFrame) -> pd.Series:
    mas = events["tube_current_ma"] * events["rotation_time_s"] / events["pitch"]
    return events["mgy_per_mas"] * mas * (events["kvp"] / 120) ** _KVP_EXPONENT


def _plant_faults(events: pd.DataFrame, design: Design, random: np.random.Generator) -> np.ndarray:
    count = len(events)
    kind = random.choice(FAULTS, count, p=[0.4, 0.15, 0.15, 0.15, 0.15])
    fault = np.where(random.random(count) < design.fault_share, kind, "")
    current, most = events["tube_current_ma"].to_numpy(), events["most_ma"].to_numpy()
    wanted = np.select(
        [fault == "overdose", fault == "underdose", fault == "modulation_off"],
        [current * random.uniform(1.8, 3.4, count), current * random.uniform(0.25, 0.5, count), 0.8 * most],
        current,
    )
    delivered = np.minimum(wanted, most).round()
    # A fault that the tube's limit or the protocol leaves without effect is no fault.
    idle = np.isin(fault, ["overdose", "modulation_off"]) & (delivered < 1.5 * current)
    fault[idle | (fault == "wrong_kvp") & (events["kvp"] >= 140)] = ""
    events["tube_current_ma"] = np.where(fault == "", current, delivered)
    events.loc[fault == "wrong_kvp", "kvp"] = 140.0
    events.loc[fault == "modulation_off", "modulation"] = "NONE"
    return fault


def _as_recorded(events: pd.DataFrame, design: Design) -> pd.DataFrame:
    events["acquisition_type"] = "spiral"
    events["reference_mas"] = events["reference_mas"].mask(events["manufacturer"] == "Brightwell")
    if design.localisers:
        localisers = events.drop_duplicates("exam").assign(
            acquisition_type="localiser", range_name="Topogram", tube_current_ma=35.0, fault=""
        )
        localisers = localisers.assign(ctdivol_mgy=0.13, dlp_mgycm=6.5)
        localisers["acquired_at"] -= pd.Timedelta(minutes=2)
        events = pd.concat([events, localisers])
    events = events.sort_values("acquired_at", kind="stable", ignore_index=True)
    exam = events["exam"].astype(str)
    identifiers = {
        "event_id": f"2.25.{design.seed + 1}.1." + events.index.to_series().astype(str),
        "exam_id": f"2.25.{design.seed + 1}.2." + exam,
        "accession": "ACC" + exam.str.zfill(7),
        "patient_id": "MRN" + events["patient"].astype(str),
    }
    shown = (
        "acquired_at scanner manufacturer protocol range_name region modulation acquisition_type phantom_cm sex "
        "age_years weight_kg height_cm diameter_cm kvp tube_current_ma reference_mas rotation_time_s pitch "
        "collimation_mm scan_length_mm ctdivol_mgy dlp_mgycm fault dose_ratio"
    )
    return pd.DataFrame(identifiers).join(events[shown.split()])
