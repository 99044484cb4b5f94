"""35 fields of 256×256×100 vectors: the model beside scikit-learn's PCA, and the `anatomy` command.

Run as `python -m tests.benchmarks.anatomy_speed FOLDER`, on Linux. It needs 3 GB in FOLDER, and scikit-learn needs
about 11 GB of memory. Each step has a process of its own, so that its peak memory is its own.
"""

import subprocess
import sys
import tempfile
import time
from datetime import date
from pathlib import Path

import numpy as np

SHAPE, SPACING_MM, FRACTIONS = (100, 256, 256), (2.5, 1.5, 1.5), 35
DATA_BYTES = 12 * int(np.prod(SHAPE))


class OnDisk:
    """The vectors inside the DICOM files, which are the last thing in each."""

    def __init__(self, folder):
        self.paths = sorted(folder.glob("fx*.dcm"))
        self.files = [path.open("rb", buffering=0) for path in self.paths]
        self.shape = len(self.paths), DATA_BYTES // 4

    def __getitem__(self, index):
        start, stop, _ = index[1].indices(self.shape[1])
        block = np.empty((self.shape[0], stop - start), np.float32)
        for file, row in zip(self.files, block, strict=True):
            file.seek(4 * start - DATA_BYTES, 2)
            file.readinto(row)
        return block


def write(folder):
    from monitor.demo.courses import CourseDesign, write_course

    design = CourseDesign(FRACTIONS, SHAPE, SPACING_MM, smoothness_mm=15, change="local step")
    write_course(folder, design, start=date(2026, 3, 2), patient_id="P1", seed=0)
    (folder / "structures.dcm").unlink()


def report(what, started):
    peak_kb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(f"{what:<46} {time.process_time() - started:6.1f} CPU s {peak_kb / 1e6:6.2f} GB peak", flush=True)


def ours(folder):
    from monitor.anatomy.model import fit_model, summarise

    fields, started = OnDisk(folder), time.process_time()
    model = fit_model(fields)
    report("Fit, reading included", started)
    for _ in model.blocks():
        pass
    report("Fit, and form the mean and every mode", started)
    started = time.process_time()
    summarise(model, model.draw(1000, np.random.default_rng(0)))
    report("Summarise 1,000 synthetic fields", started)
    errors = (np.abs(mean + model.coefficients @ modes - fields[:, at]).max() for at, mean, modes in model.blocks())
    print(f"  reconstructed to {max(errors):.1e} mm; first variances {model.variances[:3].round()}")


def scikit_learn(folder):
    from sklearn.decomposition import PCA

    rows, started = OnDisk(folder)[:, :], time.process_time()
    model = PCA(copy=False).fit(rows)
    report("scikit-learn PCA, reading not included", started)
    print(f"  first variances {model.explained_variance_[:3].round()}")


def command(folder):
    from monitor.cli.app import app

    app(["anatomy", str(folder), "--out", str(folder / "out")], standalone_mode=False)
    report("The anatomy command", 0)


STEPS = {step.__name__: step for step in (write, ours, scikit_learn, command)}

if __name__ == "__main__":
    if len(sys.argv) == 3:
        STEPS[sys.argv[2]](Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
            for name in STEPS:
                subprocess.run([sys.executable, "-m", "tests.benchmarks.anatomy_speed", scratch, name], check=True)
