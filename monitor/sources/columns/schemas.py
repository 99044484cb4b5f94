"""The fields of each kind of record, with the headers and units under which they come.

Names and units are compared by their letters and digits alone, so "Patient weight" is also PatientWeight.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal


@dataclass(frozen=True)
class Field:
    holds: Literal["text", "number", "time", "clock", "either"]
    names: str = ""  # other headers, best first, separated by commas
    units: Mapping[str, float] = field(default_factory=dict)  # factors to the field's own unit, which comes first

    @property
    def unit(self) -> str:
        return next(iter(self.units))


@dataclass(frozen=True)
class Schema:
    fields: Mapping[str, Field]
    needs: tuple[tuple[str, ...], ...]  # one field of each group
    key: tuple[str, ...]

    def with_predictors(self, names: Sequence[str]) -> "Schema":
        return replace(self, fields={**self.fields, **{n: Field("either") for n in names if n not in self.fields}})


def _units(**factors: float) -> dict[str, float]:
    return {spelling: factor for spellings, factor in factors.items() for spelling in spellings.split("_")}


_MM = _units(mm=1, cm=10, m_metres_meters=1000, in_inch_inches=25.4)
_CM = {"cm": 1.0} | {unit: factor / 10 for unit, factor in _MM.items()}
_MGY = _units(mGy=1, cGy_rad=10, Gy=1000, uGy=0.001)
_MGY_CM = _units(mGycm_mGyxcm=1, cGycm=10, Gycm=1000, uGycm=0.001, mGymm=0.1, mGym=100)
_KG = _units(kg_kgs_kilograms=1, lb_lbs_pounds=0.45359237, g=0.001, st_stone=6.35029318)
_YEARS = _units(years_year_y_yr_yrs_a=1, months_month_m_mo=1 / 12, weeks_w=7 / 365.25, days_d=1 / 365.25)

_ACCESSION = Field("text", "accession number, accession no, accession nr, acc no, acc number, accession id")
_PATIENT_ID = Field("text", "mrn, patient mrn, medical record number, hospital number, patient number")
_WEIGHT = Field("number", "weight, patient weight, patients weight, body weight, mass, patient mass", _KG)
_HEIGHT = Field("number", "height, patient height, patients height, patient size, patients size, body height", _CM)

CT = Schema(
    {
        "event_id": Field("text", "irradiation event uid, event uid, irradiation event id, irradiation uid"),
        "exam_id": Field("text", "study instance uid, study uid, examination id"),
        "accession": _ACCESSION,
        "patient_id": _PATIENT_ID,
        "patient_name": Field("text", "patients name"),
        "acquired_at": Field(
            "time",
            "acquisition datetime, datetime started, start of xray irradiation, irradiation start, series datetime,"
            "study datetime, exam datetime, scan datetime, acquisition date, series date, study date, exam date,"
            "examination date, scan date, date of exam, date of examination, date of scan, date performed,"
            "performed date, procedure date, datetime, date and time, timestamp, date, content date,"
            "acquisition time, study time, exam time, scan time, time",
        ),
        "time_of_day": Field("clock", "acquisition time, series time, study time, exam time, examination time, time"),
        "scanner": Field(
            "text",
            "scanner name, scanner id, display name, device, device name, equipment, equipment name, station name,"
            "station, ae title, aet, room, machine, scanner model, manufacturer model name, model name, model",
        ),
        "manufacturer": Field("text", "vendor, device manufacturer, make"),
        "protocol": Field(
            "text",
            "acquisition protocol name, acquisition protocol, series protocol name, series protocol, protocol name,"
            "scan protocol, ct protocol, study protocol name, study protocol, exam protocol, study description,"
            "local study description, exam description, examination, exam type, exam name, procedure",
        ),
        "range_name": Field("text", "scan range name, series description"),
        "region": Field("text", "target region, body part examined, body part, body region, anatomic region"),
        "modulation": Field(
            "text", "modulation type, xray modulation type, ma modulation type, exposure modulation type"
        ),
        "acquisition_type": Field("text", "ct acquisition type, series type, scan type, scan mode"),
        "sex": Field("text", "patient sex, patients sex, gender, patient gender"),
        "phantom_cm": Field(
            "text", "phantom, phantom type, ctdi phantom type, ctdiw phantom type, ctdi phantom, phantom size", _CM
        ),
        "age_years": Field("number", "age, patient age, patients age, age at exam, age at study", _YEARS),
        "birth_date": Field("time", "date of birth, dob, patient birth date, patients birth date, patient dob"),
        "weight_kg": _WEIGHT,
        "height_cm": _HEIGHT,
        "diameter_cm": Field(
            "number", "water equivalent diameter, wed, dw, effective diameter, patient diameter, diameter", _CM
        ),
        "kvp": Field("number", "kv, tube voltage, voltage, tube potential, s1 kvp", _units(kV_kVp=1, V=0.001)),
        "tube_current_ma": Field(
            "number",
            "tube current, xray tube current, xray tube current in, mean tube current, mean xray tube current,"
            "average tube current, mean ma, average ma, ma, s1 ma",
            _units(mA=1, uA=0.001),
        ),
        "reference_mas": Field("number", "ref mas, quality reference mas, quality ref mas, qref mas", _units(mAs=1)),
        "rotation_time_s": Field(
            "number",
            "rotation time, revolution time, exposure time per rotation, s1 exposure time per rotation,"
            "s1 exposure time rotation",
            _units(s_sec_seconds=1, ms=0.001),
        ),
        "pitch": Field("number", "pitch factor, spiral pitch factor, spiral pitch"),
        "collimation_mm": Field(
            "number", "total collimation, total collimation width, nominal total collimation width, collimation", _MM
        ),
        "scan_length_mm": Field("number", "scan length, scanning length", _MM),
        "ctdivol_mgy": Field("number", "ctdivol, mean ctdivol, ctdivol mean, average ctdivol, ctdiv, ctdi", _MGY),
        "ctdivol_body_mgy": Field("number", "ctdivol body, body ctdivol, mean ctdivol body", _MGY),
        "ctdivol_head_mgy": Field("number", "ctdivol head, head ctdivol, mean ctdivol head", _MGY),
        "dlp_mgycm": Field("number", "dlp, series dlp, event dlp, acquisition dlp, dose length product", _MGY_CM),
        "dlp_body_mgycm": Field("number", "dlp body, body dlp", _MGY_CM),
        "dlp_head_mgycm": Field("number", "dlp head, head dlp", _MGY_CM),
        "total_dlp_mgycm": Field(
            "number", "total dlp, dlp total, exam dlp, study dlp, ct dose length product total", _MGY_CM
        ),
        "test_patient": Field("text", "not patient indicator"),
    },
    needs=(
        ("acquired_at",),
        (
            *("ctdivol_mgy", "ctdivol_body_mgy", "ctdivol_head_mgy"),
            *("dlp_mgycm", "dlp_body_mgycm", "dlp_head_mgycm", "total_dlp_mgycm"),
        ),
    ),
    key=("event_id",),
)

WEIGHTS = Schema(
    {"accession": _ACCESSION, "weight_kg": _WEIGHT, "height_cm": _HEIGHT},
    needs=(("accession",), ("weight_kg",)),
    key=(),
)

PLANS = Schema(
    {
        "plan_id": Field("text", "plan uid"),
        "finished_at": Field("time", "approved at, approval date, completed at, plan date, date"),
        "path": Field("text", "dicom path, dicom folder, folder, directory"),
        "site": Field("text", "treatment site, tx site"),
        "technique": Field("text"),
        "prescription_gy": Field("number", "prescription, prescribed dose, rx dose", _units(Gy=1, cGy=0.01)),
        "fractions": Field("number", "number of fractions, fxs"),
        "patient_id": _PATIENT_ID,
    },
    needs=(("plan_id",), ("finished_at",), ("path",)),
    key=("plan_id",),
)

ANATOMY = Schema(
    {
        "course_id": Field("text", "course"),
        "fraction": Field("number", "fraction number"),
        "acquired_at": Field("time", "treated at, date"),
        "path": Field("text", "field path"),
        "structures": Field("text", "structure set"),
        "patient_id": _PATIENT_ID,
    },
    needs=(("course_id",), ("fraction",), ("path",)),
    key=("course_id", "fraction"),
)

SCHEMAS = {"ct": CT, "plans": PLANS, "anatomy": ANATOMY}
