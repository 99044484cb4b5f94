"""Against analytic answers and planning systems. Run with -s to see the figures."""

import numpy as np
import pandas as pd
import pytest

from monitor import dvh
from monitor.errors import UserError
from monitor.kinds.plans.dicom_tools import read_complexities, read_dvhs

METRICS = {"volume_cc": "Volume", "Dmean_Gy": "Mean", "D95_Gy": "D95%", "D5_Gy": "D5%", "D0.03cc_Gy": "D0.03cc"}


def test_nelms_shapes_are_within_3_percent(shared_data):
    folder, errors = shared_data / "rt" / "nelms", []
    expected = pd.read_csv(folder / "expected.csv").query("metric in @METRICS")
    for pair, rows in expected.groupby(["structure_file", "dose_file"]):
        [curve] = dvh.from_dicom(*(folder / name for name in pair)).values()
        errors += [abs(dvh.evaluate(curve, METRICS[row.metric]) / row.value - 1) for row in rows.itertuples()]
    print(f"Nelms: {np.mean(np.less(errors, 0.03)):.1%} of {len(errors)} within 3%, worst {max(errors):.2%}")
    assert np.mean(np.less(errors, 0.03)) >= 0.97


def test_the_quirks_are_within_half_a_percent(shared_data):
    errors = []
    for folder in (shared_data / "rt" / "synthetic_quirks").iterdir():
        if folder.name == "relative_units":
            with pytest.raises(UserError, match="relative units"):
                dvh.from_dicom(folder)
            continue
        curve, expected = dvh.from_dicom(folder)["Box"], pd.read_csv(folder / "expected.csv")
        errors += [abs(dvh.evaluate(curve, METRICS[row.metric]) / row.value - 1) for row in expected.itertuples()]
        assert (curve.covered < 1) == folder.name.startswith("outside")
    print(f"Quirks: worst of {len(errors)} is {max(errors):.3%}")
    assert max(errors) < 0.005


def test_mean_doses_are_within_0_3_gy_of_eclipse(shared_data):
    errors = []
    for folder in (shared_data / "rt").glob("eclipse_*"):
        curves = dvh.from_dicom(folder)
        expected = pd.read_csv(folder / "expected.csv").pivot(index="structure", columns="metric", values="value")
        errors += [abs(curves[name].mean_gy - gy) for name, gy in expected.query("volume_cc > 10")["Dmean_Gy"].items()]
    print(f"Eclipse: worst of {len(errors)} is {max(errors):.2f} Gy")
    assert max(errors) < 0.3


def test_every_vendors_file_gives_a_result_or_a_specific_reason(shared_data):
    for path in sorted((shared_data / "rt").glob("*/*.dcm")):
        if path.name.startswith("RP") or path.parent.name == "plans":
            [plan] = read_complexities([path], None)
            assert not plan.unreadable
            assert all(0 <= value < 1000 for value in plan.complexity.values.values())
        elif path.parent.name == "dose_only":
            with pytest.raises(UserError, match=r"No structure set|relative units|single plane"):
                read_dvhs([path])
        else:
            curves = read_dvhs([path], with_dose=path.name.startswith("RD")).dvhs
            assert max(curve.volume_cc for curve in curves.values()) > 0
