"""The DVH model's error and flag rates on real plans: python -m tests.benchmarks.dvh_model TRAIN_DIR VALIDATION_DIR"""

import sys
import time
from pathlib import Path

import numpy as np

from monitor.kinds.plans.worklists import read_plan_files
from monitor.plans.model.dvh_pca.limits import fit_dvh_model
from monitor.plans.model.voxel_regression.features import sample_plan
from monitor.plans.model.voxel_regression.regressors import METHODS
from monitor.plans.validation.paper_methods import cross_validate
from monitor.progress import no_progress
from monitor.rulepacks import RulePacks

DRAWS = 20


def load(folder):
    return [plan.record for plan in read_plan_files([Path(folder)], RulePacks.load(), no_progress).cases]


def figures(plans):
    organs = [score for plan in plans for score in plan.values() if score.studentized is not None]
    errors_gy = np.array([abs(score.mean_gy - score.expected.mean_gy) for score in organs])
    return (
        errors_gy.mean(),
        np.mean([any(score.unusual for score in plan.values()) for plan in plans]),
        np.mean([any(score.poorly_spared for score in plan.values()) for plan in plans]),
    )


def show(title, error_gy, leverage, studentized):
    print(f"{title}: {error_gy:.2f} Gy, leverage {leverage:.1%}, studentized {studentized:.1%}")


def main(training, validation):
    started = time.process_time()
    model = fit_dvh_model(training)
    print(f"Fit on {len(training)} plans: {time.process_time() - started:.2f} CPU s")
    show("Validation", *figures([model.score(record) for record in validation]))
    records, rng = training + validation, np.random.default_rng(0)
    show("All, out of fold", *figures(fit_dvh_model(records).held_out))
    for count in (20, 50):
        draws = []
        for _ in range(DRAWS):
            shuffled = [records[place] for place in rng.permutation(len(records))]
            model = fit_dvh_model(shuffled[:count])
            draws.append(figures([model.score(record) for record in shuffled[count:]]))
        show(f"{count} plans, mean of {DRAWS} draws", *np.mean(draws, axis=0))
        show(f"{count} plans, highest", *np.max(draws, axis=0))
    samples = [sample_plan(record) for record in records]
    for method, name in METHODS.items():
        errors = cross_validate(samples, method).mean()
        print(f"{name}: RMSE {errors.rmse_gy:.2f} Gy, DVH difference {errors.dvh_difference:.1f}%")


if __name__ == "__main__":
    main(*map(load, sys.argv[1:3]))
