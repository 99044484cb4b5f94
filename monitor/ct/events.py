"""The columns of a table of CT irradiation events, and which events are patients' scans with a usable dose.

Readers deliver every column: absent text is "", and an absent number is NaN. `acquired_at` is in the
site's time zone. `status` and `reason` are "" until a record is rejected, excluded or scored.
"""

import numpy as np
import pandas as pd

IDENTIFIERS = ("event_id", "exam_id", "accession", "patient_id", "patient_name")
TEXT = ("scanner", "manufacturer", "protocol", "range_name", "region", "modulation", "acquisition_type", "sex")
_PATIENT = ("age_years", "weight_kg", "height_cm", "diameter_cm")
_TECHNIQUE = ("kvp", "tube_current_ma", "reference_mas", "rotation_time_s", "pitch", "collimation_mm", "scan_length_mm")
DOSES = ("ctdivol_mgy", "dlp_mgycm")
NUMBERS = ("phantom_cm", *_PATIENT, *_TECHNIQUE, *DOSES)
FIELDS = (*IDENTIFIERS, "acquired_at", *TEXT, *NUMBERS)
STREAM = ("scanner", "protocol", "acquisition_type", "phantom_cm")

_CTDIVOL_BAND = ("expected_mgy", "low_mgy", "high_mgy")
_DLP_BAND = ("expected_dlp_mgycm", "low_dlp_mgycm", "high_dlp_mgycm")  # its ends only where DLP is the modelled dose
SCORE_NUMBERS = (*_CTDIVOL_BAND, "z", "leverage", "ssde_mgy", *_DLP_BAND)

MAX_CTDIVOL_MGY = 100_000.0  # far above any real overdose, which must be reported and never rejected
MAX_DLP_MGYCM = 1_000_000.0

_LOCALISER = r"topogram|scout|surview|scanogram|locali[sz]er"
_LOCALISER_ALONE = rf"^\W*(?:(?:ap|pa|lat|lateral|dual)\W+)?(?:{_LOCALISER}|topo)(?:\W+(?:ap|pa|lat|lateral|\d+))*\W*$"
_QA = r"qa|qc|phantom|catphan|calibration|constancy|warm ?up"
_TEST_WORD = rf"(?:{_QA}|test|testing|physics|service|dummy)"
_FILLER = r"(?:patient|daily|weekly|monthly|annual|ct|ctdi|water|acr|head|body|scan|z+|x+|\d+)"
# Test and Service are surnames too, so a name or an ID must consist of such words and nothing else.
_TEST_PATIENT = rf"^ ?(?:{_FILLER} ?)*{_TEST_WORD}(?: ?(?:{_TEST_WORD}|{_FILLER}))* ?$"
_PLAIN_TEST_PATIENT = r"(?:^| )(?:qa|qc|phantom|catphan)(?: |$)"
_QA_PROTOCOL = r"(?:^|[^a-z]|daily)(?:qa|qc|catphan|calibration|constancy|warm.?up)(?:[^a-z]|$)|^\W*phantom"
_PLACEHOLDER = r"^(?:0*|-+|none|null|n/?a|unknown|anon\D*)$"


def screen(events: pd.DataFrame) -> pd.DataFrame:
    """Give a status and a reason to each event that no model or limit should see."""
    ctdivol, dlp = events["ctdivol_mgy"], events["dlp_mgycm"]
    named_localiser = _matches(events["range_name"], _LOCALISER) | _matches(events["protocol"], _LOCALISER_ALONE)
    localiser = (events["acquisition_type"] == "localiser") | ((events["acquisition_type"] == "") & named_localiser)
    test_patient = _is_test_patient(events["patient_name"]) | _is_test_patient(events["patient_id"])
    test_patient |= _matches(events["protocol"], _QA_PROTOCOL)
    checks = (
        (events["acquired_at"].isna(), "rejected", "no time"),
        (localiser, "excluded", "localiser"),
        (test_patient, "excluded", "test patient or quality control scan"),
        ((ctdivol < 0) | ((dlp < 0) & ~(ctdivol > 0)), "rejected", "negative dose"),
        ((ctdivol > MAX_CTDIVOL_MGY) | (dlp > MAX_DLP_MGYCM), "rejected", "impossibly large dose"),
        (ctdivol.isna() & dlp.isna(), "rejected", "no dose: neither CTDIvol nor DLP"),
        (~(ctdivol > 0) & ~(dlp > 0), "rejected", "zero dose"),
    )
    status, reason = events["status"].astype(str), events["reason"].astype(str)
    for failed, verdict, why in checks:
        if (first_failure := failed & (status == "")).any():
            status, reason = status.mask(first_failure, verdict), reason.mask(first_failure, why)
    return events.assign(status=status, reason=reason)


def exam_keys(events: pd.DataFrame) -> pd.Series:
    """Text that the events of one exam share, whichever batch each arrives in.

    Accession numbers can be blank, shared or reused, so they hold only for one patient, scanner and day.
    """
    ids = (events[name] for name in ("exam_id", "accession", "patient_id"))
    exam, accession, patient = (texts.astype(str).mask(_matches(texts, _PLACEHOLDER), "") for texts in ids)
    day = events["acquired_at"].dt.tz_localize(None).to_numpy().astype("datetime64[D]").astype(np.int64)
    visit = events["scanner"].astype(str) + "|" + pd.Series(day, events.index).astype(str)
    alone = "event|" + events["key" if "key" in events else "event_id"].astype(str)
    keys = ("visit|" + accession + "|" + patient + "|" + visit).where((accession != "") | (patient != ""), alone)
    return ("exam|" + exam).where(exam != "", keys)


def _matches(texts: pd.Series, pattern: str) -> pd.Series:
    codes, distinct = pd.factorize(texts)
    found = pd.Series(distinct).astype(str).str.lower().str.contains(pattern).to_numpy(bool)
    return pd.Series(np.append(found, False)[codes], texts.index)


def _is_test_patient(texts: pd.Series) -> pd.Series:
    words = texts.astype(str).str.replace(r"[\s^_,.\-]+", " ", regex=True)
    return _matches(words, f"{_TEST_PATIENT}|{_PLAIN_TEST_PATIENT}")
