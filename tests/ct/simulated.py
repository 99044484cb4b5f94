"""The demo's CT department, with protocol edits, and the answers to what was planted in it."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pandas as pd

from monitor.demo import ct_hospital


@dataclass(frozen=True)
class Design(ct_hospital.Design):
    edit_ratios: tuple[float, ...] = (1.3,)  # each is planted in one of the busiest streams
    edits_from: float = 0.75  # the share of the period before the first edit


@dataclass(frozen=True)
class Hospital:
    events: pd.DataFrame
    faults: pd.DataFrame  # event_id, fault, dose_ratio
    edits: pd.DataFrame  # scanner, protocol, from_date, dose_ratio


def simulate(design):
    random = np.random.default_rng(design.seed)
    exams, streams = ct_hospital.book_exams(design, random)
    edits = _edit_protocols(exams, streams, design, random)
    events = ct_hospital.scan(exams, design, random)
    faults = events.loc[events["fault"] != "", ["event_id", "fault", "dose_ratio"]]
    return Hospital(events.drop(columns=["fault", "dose_ratio"]), faults.reset_index(drop=True), edits)


def _edit_protocols(exams, streams, design, random):
    busiest = streams.nlargest(3 * len(design.edit_ratios), "share").sample(frac=1, random_state=random)
    edits = []
    for ratio, scanner, protocol in zip(design.edit_ratios, busiest["scanner"], busiest["protocol"], strict=False):
        elapsed = design.edits_from + random.uniform(0, 0.4) * (1 - design.edits_from)
        day = design.start + timedelta(days=int(elapsed * design.days))
        edited = (exams["scanner"] == scanner) & (exams["protocol"] == protocol) & (exams["acquired_at"] >= str(day))
        exams.loc[edited, "reference_mas"] = (exams.loc[edited, "reference_mas"] * ratio).round()
        edits.append((scanner, protocol, day.isoformat(), ratio))
    return pd.DataFrame(edits, columns=["scanner", "protocol", "from_date", "dose_ratio"])
