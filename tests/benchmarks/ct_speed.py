"""CT speed in CPU seconds, beside scikit-learn: python -m tests.benchmarks.ct_speed fits|scale|nightly [TABLE]

Without a table, `fits` simulates one of the paper's size.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
from sklearn.linear_model import HuberRegressor, LassoCV

from monitor.ct.model.models import fit
from monitor.ct.validation import paper_methods as paper
from monitor.kinds.ct.commissioning import read_events
from monitor.stats.lasso import Design, consecutive_folds, lasso_cv
from monitor.stats.robust import wasserstein_cv
from tests.ct.hospital import PACKS, SETTINGS, assessed, usable
from tests.ct.simulated import Design as Hospital
from tests.ct.simulated import simulate


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def simulated(events, protocols=300):
    return simulate(Hospital(events, days=546, scanners=11, protocols=protocols, two_phase_share=0)).events


def audit(table, folder):
    """CPU seconds and peak megabytes of the whole command."""
    command = [sys.executable, "-m", "monitor", "audit", table, "--out", folder / "audit"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def ours(x, y):
    design, _ = Design.with_intercept(x).standardised()
    lasso = lasso_cv(design, y, consecutive_folds(len(y)))
    chosen = np.flatnonzero(lasso.coefficients)
    wasserstein_cv(design.columns(chosen), y, lasso.coefficients[chosen])
    return lasso, y.mean() + design.centred(design.x @ lasso.coefficients)


def theirs(x, y):
    lasso, selecting = timed(lambda: LassoCV(cv=5).fit(x, y))
    with warnings.catch_warnings(action="ignore"):
        _, fitting = timed(lambda: HuberRegressor().fit(x[:, lasso.coef_ != 0], y))
    return lasso, selecting, fitting


def fits(folder, table=None):
    if table is None:
        simulated(88_566, protocols=570).to_csv(table := folder / "events.csv", index=False)
    events = read_events([Path(table)])
    x, dose = paper.learn_encoding(events)(events), events["ctdivol_mgy"].to_numpy()
    dense = x.toarray()
    dense = (dense - dense.mean(axis=0)) / np.maximum(dense.std(axis=0), 1e-9)
    ours(x[:500], dose[:500])  # loads the compiled code
    print(f"{x.shape[0]:,} events by {x.shape[1]} predictors")
    for name, y in (("as recorded", dose), ("noisier", dose + np.random.default_rng(0).normal(0, 60, len(dose)))):
        (lasso, predicted), seconds = timed(lambda y=y: ours(x, y))
        reference, selecting, fitting = theirs(dense, y)
        difference = np.abs(predicted - reference.predict(dense))
        print(
            f"{name}: {seconds:.2f} s against {selecting:.1f} + {fitting:.1f} s, "
            f"{(selecting + fitting) / seconds:.1f} times faster; α {lasso.alpha:.6g} against {reference.alpha_:.6g} "
            f"(step {lasso.errors.argmin() + 1} of 100); "
            f"predictions differ by {difference.mean():.2g} mGy on average, and {difference.max():.2g} at most"
        )
        if name == "as recorded":
            whole = audit(table, folder)[0]
            print(f"audit: {whole:.1f} s, {(selecting + fitting) / whole:.1f} times faster than those two fits")


def scale(folder):
    for events in (100_000, 1_000_000):
        simulated(events).to_csv(folder / "events.csv", index=False)
        print("{:,} events: {:.1f} s, {:.0f} MB".format(events, *audit(folder / "events.csv", folder)))


def nightly(_folder):
    events = usable(simulated(1_000_000))
    events = events.astype(dict.fromkeys(events.select_dtypes("str"), "category"))
    tonight = events.assign(new=np.arange(len(events)) >= len(events) - 2000)
    model, fitting = timed(lambda: fit(events[:-2000], SETTINGS, PACKS))
    _, scoring = timed(lambda: assessed(tonight, model))
    tracemalloc.start()
    assessed(tonight, fit(events, SETTINGS, PACKS))
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    print(f"2,000 new events in a window of 1,000,000: fit {fitting:.1f} s, assess {scoring:.1f} s, {peak:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"fits": fits, "scale": scale, "nightly": nightly}[sys.argv[1]](Path(scratch), *sys.argv[2:])
