"""The dose that a stream's plans would reach for a structure set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from monitor.plans.model.predictor import Predictor
from monitor.plans.profiles import CURVE, NEAR_MAX, SHARES, near_max_share, top_dose_gy
from monitor.plans.records import PlanCase, PlanRecord
from monitor.plans.streams import stream_of

SAME_DOSE = 0.05  # prescriptions within this share of each other
MATCHING_ROUNDS = 2  # structures overlap, so shaping one unsettles another


def as_planned_in(record: PlanRecord, streams: Mapping[str, Sequence[PlanCase]]) -> PlanRecord:
    """With the site, technique and fractions that it does not state taken from the largest stream that it then fits."""
    if stream_of(record) in streams:
        return record
    for stream, plans in sorted(streams.items(), key=lambda item: -len(item[1])):
        like = min((plan.record for plan in plans), key=lambda other: abs(top_dose_gy(other) - top_dose_gy(record)))
        known = set(record.organs) <= {organ for plan in plans for organ in plan.record.organs}
        same_dose = abs(top_dose_gy(record) / top_dose_gy(like) - 1) < SAME_DOSE
        filled = replace(
            record,
            site=record.site or (like.site if known and same_dose else ""),
            technique=record.technique or like.technique,
            fractions=record.fractions or like.fractions,
        )
        if stream_of(filled) == stream:
            return filled
    return record


def achievable_dose_gy(predictor: Predictor, record: PlanRecord, fold: int | None = None) -> np.ndarray:
    """On the record's grid. A network's dose is too smooth, so each structure's is stretched to its expected DVH."""
    voxels = record.voxels
    reader = predictor.dose_reader(record, fold)
    assert voxels is not None and reader is not None and predictor.on_voxels is not None
    masks = {name: voxels.mask(name) for name in voxels.packed_masks}
    tissue = np.flatnonzero(np.any(list(masks.values()), axis=0))
    dose_gy = np.zeros(voxels.grid.shape, np.float32)
    dose_gy.flat[tissue] = reader(tissue)

    shares = predictor.on_voxels.correct(*predictor.uncorrected(record, predictor.dvh.score(record), fold))
    wanted_gy = dict(zip(predictor.organs + predictor.targets, top_dose_gy(record) * shares, strict=True))
    order = [*predictor.organs, *(target.name for target in reversed(record.targets))]
    for name in order * MATCHING_ROUNDS:
        if name in wanted_gy and np.isfinite(wanted_gy[name]).all():
            dose_gy[masks[name]] = _stretched(dose_gy[masks[name]], wanted_gy[name], voxels.grid.voxel_cc)
    return dose_gy


def _stretched(doses_gy: np.ndarray, profile_gy: np.ndarray, voxel_cc: float) -> np.ndarray:
    """The same voxels in the same order of dose, with the profile's percentiles and near maximum."""
    hottest = near_max_share(len(doses_gy) * voxel_cc)
    apart = abs(SHARES - hottest) > hottest / 2
    wanted_gy = np.sort(np.append(profile_gy[CURVE][apart], profile_gy[NEAR_MAX]))
    have_gy = np.sort(np.quantile(doses_gy, 1 - np.append(SHARES[apart], hottest)))
    return np.maximum(doses_gy + np.interp(doses_gy, have_gy, wanted_gy - have_gy), 0)
