"""The plan models on OpenKBP, through DICOM-RT: python -m tests.benchmarks.plan_models DICOM_DIR NPZ_DIR [PART...]

Both folders hold train/ and validation/. The parts are budget, predict, flags and small. Run it on one thread.
"""

import resource
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pydicom
from scipy import ndimage

from monitor.config.methods import PlanSettings
from monitor.kinds.plans.predict import predict
from monitor.kinds.plans.worklists import read_plan_files
from monitor.plans.assess import assess
from monitor.plans.checks.excess import excesses
from monitor.plans.dvh import doses_at, dvh_of_samples
from monitor.plans.model.network import voxel_model
from monitor.plans.model.stream_model import fit
from monitor.plans.profiles import MEAN
from monitor.plans.streams import stream_of
from monitor.progress import no_progress
from monitor.rulepacks import RulePacks
from monitor.store.packing import pack

SETTINGS, NETWORK = PlanSettings(), PlanSettings(model="network")
SHARES = (np.arange(2000) + 0.5) / 2000


@cache
def plans_in(folder, first_case):
    plans = read_plan_files([folder], RulePacks.load(), no_progress, first_case=first_case).cases
    modelled = [plan for plan in plans if stream_of(plan.record)]
    print(f"{folder.name}: {len(modelled)} of {len(plans)} plans join a stream")
    return modelled


def both(dicom):
    return plans_in(dicom / "train", 1), plans_in(dicom / "validation", 1000)


@contextmanager
def remembered_features():
    """Draws share plans, so compute each one's features once. Nothing is timed under this."""
    known, compute = {}, voxel_model.sample_voxels

    def recall(record, kinds):
        if (id(record), kinds) not in known:
            known[id(record), kinds] = compute(record, kinds)
        return known[id(record), kinds]

    with mock.patch.object(voxel_model, "sample_voxels", recall):
        yield


def mean_error_gy(expectations):
    return np.nanmean([abs(o.planned_gy - o.gy)[MEAN] for found in expectations for o in found.organs.values()])


def flags_of(model, expectation):
    return excesses(expectation, SETTINGS.min_excess_gy, model.predictor.dvh.limits.studentized)


def flag_rates(model, expectations):
    return np.mean([(bool(flags_of(model, found)), found.unusual) for found in expectations], axis=0)


def budget(dicom, _):
    train, validation = both(dicom)
    plans = (train + validation)[:200]
    start = time.process_time()
    model = fit(plans, NETWORK)
    print(f"refit of {len(plans)}: {time.process_time() - start:.0f} CPU s", end="; ")
    print(
        f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB; model {len(pack(model)) / 1e6:.1f} MB"
    )
    models, packs, seconds = {stream_of(plans[0].record): model}, RulePacks.load(), []
    for plan in validation[-10:]:
        poor = replace(
            plan, record=raised(plan.record, max(plan.record.organs, key=lambda name: "Parotid" in name), 12)
        )
        start = time.process_time()
        assess([poor], models, {}, None, news_since=None, settings=SETTINGS, packs=packs)
        seconds.append(time.process_time() - start)
    print(f"scoring a poor plan, with its finding: median {np.median(seconds):.2f}, most {max(seconds):.2f} CPU s")
    print(f"largest stored plan: {max(len(pack(plan.record)) for plan in train + validation) / 1e6:.2f} MB")


def challenge_errors(dose_file, npz_file):
    """OpenKBP's own scoring, on its own voxels: the dose error, the DVH errors, and the organ mean errors."""
    file, dose = np.load(npz_file), pydicom.dcmread(dose_file)
    true_gy, (dy, dx, dz) = file["dose_cgy"] / 100, file["spacing_mm"]
    x0, y0, z0 = map(float, dose.ImagePositionPatient)
    y, x, z = np.indices(true_gy.shape, dtype=np.float32)
    steps_mm = float(dose.GridFrameOffsetVector[1]), *map(float, dose.PixelSpacing)
    at = [(mm / step).round(2) for mm, step in zip((-z * dz - z0, y * dy - y0, x * dx - x0), steps_mm, strict=True)]
    ours_gy = ndimage.map_coordinates(dose.pixel_array * float(dose.DoseGridScaling), at, order=1)
    dvh_errors, mean_errors = [], []
    for name in (name for name in file.files if name.startswith("mask_") and name != "mask_Body"):
        ours, true = ours_gy[file[name]], true_gy[file[name]]
        percentiles = [99, 5, 1]
        if "PTV" not in name:
            mean_errors.append(abs(ours.mean() - true.mean()))
            percentiles = [max(100 - 100 * max(1, round(100 / (dy * dx * dz))) / len(true), 0)]
        dvh_errors += list(abs(np.percentile(ours, percentiles) - np.percentile(true, percentiles)))
    return abs(ours_gy - true_gy).sum() / file["mask_Body"].sum(), dvh_errors + mean_errors, mean_errors


def predicted(dicom, npz):
    with tempfile.TemporaryDirectory() as name:
        sets, out = Path(name, "sets"), Path(name, "out")
        sets.mkdir()
        for folder in (dicom / "validation").iterdir():
            shutil.copy(folder / "RS.dcm", sets / f"{folder.name}.dcm")
        predict([sets], [dicom / "train"], out)
        scores = pd.read_csv(out / "plan_scores.csv", encoding="utf-8-sig")
        files = scores.drop_duplicates("case")
        errors = [
            challenge_errors(out / f.dose_file, npz / "validation" / f"{f.patient_id}.npz") for f in files.itertuples()
        ]
    dose, dvh, means = (np.hstack(column).mean() for column in zip(*errors, strict=True))
    print(f"{len(errors)} RTDOSE from contours: dose score {dose:.3f}, DVH score {dvh:.3f}, organ mean {means:.3f} Gy")


def raised(record, organ, extra_gy):
    """A smooth bump over the organ, outside the targets, that lifts its mean by `extra_gy`. Neighbours get some."""
    voxels = record.voxels
    masks, before_gy = {name: voxels.mask(name) for name in record.dvhs}, voxels.dose_gy()
    bump = ndimage.gaussian_filter(masks[organ].astype(np.float32), 6 / np.array(voxels.grid.spacing_mm))
    bump[np.any([masks[target.name] for target in record.targets], axis=0)] = 0
    after_gy = before_gy + bump * extra_gy / max(bump[masks[organ]].mean(), 1e-6)
    dvhs = {}
    for name, dvh in record.dvhs.items():
        before, after = (np.quantile(gy[masks[name]], 1 - SHARES) for gy in (before_gy, after_gy))
        moved = dvh_of_samples(doses_at(dvh, SHARES) + after - before, dvh.volume_cc / len(SHARES))
        dvhs[name] = replace(moved, covered=dvh.covered)
    return replace(
        record, dvhs=dvhs, voxels=replace(voxels, dose_cgy=(100 * after_gy).clip(0, 65535).astype(np.uint16))
    )


def flags(dicom, _):
    train, validation = both(dicom)
    plans = train + validation
    model = fit(plans, NETWORK)
    found = [model.expect(plan) for plan in plans]
    dose, leverage = flag_rates(model, found)
    print(f"{len(plans)} out of fold: {mean_error_gy(found):.2f} Gy; dose flag {dose:.1%}, leverage {leverage:.1%}")
    for extra_gy in (5, 8):
        caught, held = [], model.held_out
        for place, plan in enumerate(plans):
            if parotids := [name for name in plan.record.dvhs if name.startswith("Parotid")]:
                organ = parotids[place % len(parotids)]
                poor = model.predictor.compare(
                    raised(plan.record, organ, extra_gy), held.expected[place], held.verdicts[place], None
                )
                caught.append(any(flag.organ == organ and flag.flag == "residual" for flag in flags_of(model, poor)))
        print(f"a parotid raised by {extra_gy} Gy gets a residual flag in {np.mean(caught):.1%} of {len(caught)} plans")


def small(dicom, _):
    train, validation = both(dicom)
    with remembered_features():
        for size, draws in ((20, 10), (50, 5), (len(train), 1)):
            results, methods = [], []
            for seed in range(draws):
                order = np.random.default_rng(seed).permutation(len(train))
                model = fit([train[place] for place in sorted(order[:size])], SETTINGS)
                found = [model.expect(plan) for plan in validation + [train[place] for place in order[size:][:60]]]
                results.append((mean_error_gy(found[: len(validation)]), *flag_rates(model, found)))
                methods.append(model.predictor.method)
            error, dose, leverage = np.mean(results, axis=0)
            print(
                f"{size} plans, {draws} draws: validation error {error:.2f} Gy; on {len(found)} unseen plans", end=" "
            )
            print(
                f"dose flag {dose:.1%}, leverage {leverage:.1%}; chosen {pd.Series(methods).value_counts().to_dict()}"
            )
            print("  by draw:", np.round(results, 2).T.tolist(), "; last choice:", model.choice.errors_gy, flush=True)


if __name__ == "__main__":
    parts = {"budget": budget, "predict": predicted, "flags": flags, "small": small}
    for part in sys.argv[3:] or parts:
        parts[part](Path(sys.argv[1]), Path(sys.argv[2]))
