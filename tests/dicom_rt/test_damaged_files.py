import os
import tracemalloc
from datetime import UTC

import numpy as np
import pydicom
import pytest

from monitor.errors import Rejected
from monitor.kinds.plans.importing import import_plan
from monitor.rulepacks import RulePacks
from monitor.sources import dicom
from monitor.sources.dicom_rt.listing import list_plans
from tests.rt_files import box, write_case, write_dose, write_structures

PACKS = RulePacks.load()


def reason(folder):
    with pytest.raises(Rejected) as caught:
        import_plan({"path": folder}, PACKS)
    return str(caught.value)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"DoseUnits": "RELATIVE"}, "relative units"),
        ({"FrameOfReferenceUID": "1.2.3"}, "different frames of reference"),
        ({"DoseGridScaling": None}, "Dose Grid Scaling"),
        ({"DoseGridScaling": 1e6}, "exceeds 100,000 Gy"),
        ({"DoseType": "ERROR"}, "not a dose"),
        ({"PixelData": None}, "no dose grid"),
        ({"Rows": 18}, "does not match its data"),
        ({"Rows": 60_000, "Columns": 60_000}, "limit of 128,000,000 voxels"),
        ({"NumberOfFrames": 1}, "single plane"),
        ({"PixelSpacing": [0, 3]}, "impossible"),
        ({"GridFrameOffsetVector": list(range(5, 24))}, "cannot be placed"),
        ({"ImagePositionPatient": [900, 0, 0]}, "reaches none of the structures"),
        ({"field": lambda x, y, z: 0 * x}, "zero everywhere"),
    ],
)
def test_an_unusable_dose_rejects_its_plan_with_the_cause(tmp_path, change, said):
    write_dose(write_case(tmp_path) / "RD.P1.dcm", **change)
    assert said in reason(tmp_path)


def test_structures_with_no_volume_say_why(tmp_path):
    write_structures(write_case(tmp_path) / "RS.P1.dcm", {"PTV": box()[:1]})
    assert "no two parallel planes" in reason(tmp_path)


@pytest.mark.parametrize("kind", ["RS", "RD", "RP"])
@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.8, 0.99])
def test_a_truncated_file_is_named_as_such(tmp_path, kind, share):
    path = write_case(tmp_path) / f"{kind}.P1.dcm"
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    assert "truncated" in reason(tmp_path)


def test_a_deflated_file_is_read_up_to_the_size_limit(tmp_path, monkeypatch):
    path = write_case(tmp_path) / "RD.P1.dcm"
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    dataset.add_new(0x7FE10010, "OB", bytes(2 << 20))
    dataset.save_as(path)
    assert import_plan({"path": tmp_path}, PACKS).record.prescription_gy == 50
    monkeypatch.setattr(dicom, "MAX_FILE_MB", 1)
    assert "limit of 1 MB" in reason(tmp_path)


def test_endless_nesting_is_refused(tmp_path):
    path = write_case(tmp_path) / "RP.P1.dcm"
    path.write_bytes(path.read_bytes() + b"\x0e\x30\x10\x00\xff\xff\xff\xff\xfe\xff\x00\xe0\xff\xff\xff\xff" * 20_000)
    assert "damaged" in reason(tmp_path)


def mutated(data, rng):
    data = bytearray(data)
    at = int(rng.integers(132, min(len(data), 4_000)))
    patches = [rng.bytes(1), rng.bytes(4), b"\xf0\xff\xff\x7f", b"\0\0\0\0", b"9e99", b"nan", b"-", b"9", b"\\"]
    patch = patches[rng.integers(len(patches))]
    data[at : at + (len(patch) if rng.random() < 0.9 else 40)] = patch
    return bytes(data)


@pytest.mark.parametrize("kind", ["RS", "RD", "RP"])
def test_seeded_mutations_give_a_result_or_a_reason_without_identifiers(tmp_path, kind):
    path = write_case(tmp_path, "Zebedee") / f"{kind}.Zebedee.dcm"
    write_structures(tmp_path / "RS.Zebedee.dcm", {"PTV": box(4), "Rectum": box(3, y=9)}, patient="Zebedee")
    original, rng, reasons = path.read_bytes(), np.random.default_rng(len(path.read_bytes())), []
    import_plan({"path": tmp_path}, PACKS)
    tracemalloc.start()
    for second in range(30):
        path.write_bytes(mutated(original, rng))
        os.utime(path, (second, second))  # headers are cached by their files' times
        for row in list_plans([tmp_path], approved_only=False, zone=UTC).to_dict("records"):
            try:
                record = import_plan(row, PACKS).record
                assert all(np.isfinite(curve.mean_gy) for curve in record.dvhs.values())
            except Rejected as error:
                reasons.append(str(error))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6
    assert reasons
    assert not any("Zebedee" in text or "1.2.8" in text for text in reasons)
