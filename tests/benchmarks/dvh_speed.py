"""All DVHs of a plan, file reading included, against dicompyler-core 0.5.6; and the import of OpenKBP plans.

    python -m venv dicompyler && dicompyler/bin/pip install dicompyler-core==0.5.6 "pydicom<3"
    python -m tests.benchmarks.dvh_speed ../shared/data/rt dicompyler/bin/python [OPENKBP_AS_DICOM]

Both sides report the least CPU time of their runs, after their imports.
"""

import subprocess
import sys
import time
from datetime import UTC
from pathlib import Path

import numpy as np

from monitor import dvh
from monitor.kinds.plans.importing import import_plan
from monitor.rulepacks import RulePacks
from monitor.sources.dicom_rt import headers
from monitor.sources.dicom_rt.listing import list_plans
from monitor.store.packing import pack

CASES = {
    "eclipse_breast_dicompyler": "RD.dcm",
    "eclipse_ent_rando": "RD.dcm",
    "eclipse_prostate_rando": "RD.dcm",
    "monaco_lung_sbrt": "RD_vmat.dcm",
    "raystation_brain_srs": "RD_vmat.dcm",
    "raystation_proton_phantom": "RD_plan.dcm",
}
# It is given datasets that are read once, which is its quickest way.
RIVAL = """
import sys, time, pydicom
from dicompylercore import dicomparser, dvhcalc
seconds = []
for _ in range(2):
    start = time.process_time()
    structures, dose = (pydicom.dcmread(path, force=True) for path in sys.argv[1:])
    for dataset in (structures, dose):
        dataset.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    for roi in dicomparser.DicomParser(structures).GetStructures():
        dvhcalc.get_dvh(structures, dose, roi)
    seconds.append(time.process_time() - start)
print(min(seconds))
"""


def cpu_seconds(job, *arguments, **options):
    headers._header.cache_clear()
    start = time.process_time()
    result = job(*arguments, **options)
    return time.process_time() - start, result


def compare(folder, python):
    print("| Case | dosewarden, s | dicompyler-core, s | Ratio |\n|---|---|---|---|")
    for case, dose in CASES.items():
        files = (folder / case / "RS.dcm", folder / case / dose)
        ours = min(cpu_seconds(dvh.from_dicom, *files)[0] for _ in range(3))
        theirs = float(subprocess.run([python, "-c", RIVAL, *files], capture_output=True, check=True).stdout)
        print(f"| {case} | {ours:.3f} | {theirs:.2f} | {theirs / ours:.1f} |")


def import_all(folder):
    packs, memory = RulePacks.load(), {}
    first, rows = cpu_seconds(list_plans, [folder], approved_only=True, zone=UTC, memory=memory)
    nightly, _ = cpu_seconds(list_plans, [folder], approved_only=True, zone=UTC, memory=memory, full=False)
    print(f"Listing {len(rows)} plans: {first:.2f} s, and {nightly:.3f} s when nothing has changed")
    seconds, sizes = [], []
    for row in rows.to_dict("records"):
        taken, plan = cpu_seconds(import_plan, row, packs)
        seconds.append(taken)
        sizes.append(len(pack(plan.record)) / 1e6)
    print(f"Import: median {np.median(seconds):.2f} s, most {max(seconds):.2f} s; stored, at most {max(sizes):.2f} MB")


if __name__ == "__main__":
    compare(Path(sys.argv[1]), sys.argv[2])
    if len(sys.argv) > 3:
        import_all(Path(sys.argv[3]))
