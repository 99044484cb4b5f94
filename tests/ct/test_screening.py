import numpy as np
import pandas as pd
import pytest

from monitor.ct.events import exam_keys, screen
from tests.ct.hospital import as_read

QA = "test patient or quality control scan"


def one(**fields):
    return as_read(pd.DataFrame([{"acquired_at": "2025-01-01 10:00", "ctdivol_mgy": 10.0} | fields]))


@pytest.mark.parametrize(
    ("fields", "status", "reason"),
    [
        ({"acquisition_type": "localiser", "ctdivol_mgy": np.nan}, "excluded", "localiser"),
        ({"protocol": "Topogram AP"}, "excluded", "localiser"),
        ({"range_name": "Scout 1"}, "excluded", "localiser"),
        ({"protocol": "Chest with scout"}, "", ""),
        ({"patient_name": "TEST^PATIENT"}, "excluded", QA),
        ({"patient_id": "zz_physics_01"}, "excluded", QA),
        ({"protocol": "Daily_QA"}, "excluded", QA),
        ({"patient_name": "Testa^Maria"}, "", ""),
        ({"patient_name": "Service^Robert"}, "", ""),
        ({"patient_name": "Qasim^Ali"}, "", ""),
        ({"ctdivol_mgy": np.nan}, "rejected", "no dose: neither CTDIvol nor DLP"),
        ({"ctdivol_mgy": 0}, "rejected", "zero dose"),
        ({"ctdivol_mgy": -3}, "rejected", "negative dose"),
        ({"ctdivol_mgy": np.inf}, "rejected", "impossibly large dose"),
        ({"ctdivol_mgy": 0, "dlp_mgycm": 300}, "", ""),
        ({"ctdivol_mgy": 4000}, "", ""),
        ({"ctdivol_mgy": 0, "status": "rejected", "reason": "bad date"}, "rejected", "bad date"),
    ],
)
def test_each_event_that_is_left_out_has_its_reason(fields, status, reason):
    assert screen(one(**fields))[["status", "reason"]].iloc[0].tolist() == [status, reason]


def test_an_accession_number_joins_events_only_for_one_patient_and_day():
    table = pd.DataFrame(
        {
            "acquired_at": ["2025-01-01"] * 3 + ["2025-02-01"] * 3,
            "accession": ["A1", "A1", "A1", "A1", "0", "0"],
            "patient_id": ["P", "P", "Q", "P", "", ""],
        }
    )
    assert pd.factorize(exam_keys(as_read(table)))[0].tolist() == [0, 0, 1, 2, 3, 4]
