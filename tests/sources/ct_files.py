"""Small CT tables and dose reports, and a run of the reader over a source."""

import json
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pydicom import Dataset, FileMetaDataset, dcmwrite
from pydicom.uid import ExplicitVRLittleEndian, XRayRadiationDoseSRStorage

from monitor.config.site import Config
from monitor.config.sources import Source
from monitor.kinds import kind_named
from monitor.rulepacks import RulePacks
from monitor.sources.reading import read, read_paths

LONDON = ZoneInfo("Europe/London")


class Feed:
    """Reads a source run after run, keeping its mark as the store would."""

    def __init__(self, folder=None, predictors=(), **keys):
        table = {"name": "ris"} | ({} if "preset" in keys else {"records": "ct"}) | keys
        self.source = Source.model_validate(table, context=folder and {"folder": folder})
        self.predictors, self.packs = predictors, RulePacks.load()
        self.mark, self.notes, self.delivered = {}, [], []

    def run(self, full=False):
        self.notes, self.delivered = [], []
        kind = kind_named(self.source.records)
        config = Config(timezone=LONDON.key, ct={"predictors": self.predictors}, sources=[self.source])
        reading = kind.reading(self.source, config)
        for batch in read(self.source, self.mark, reading, kind.read_path, full=full, packs=self.packs):
            self.mark = json.loads(json.dumps(batch.mark))
            self.notes += batch.notes
            self.delivered.append(batch.rows)
        rows = pd.concat(self.delivered).set_index("key")
        assert rows.index.is_unique
        return rows


def events(count=40, seed=0):
    random = np.random.default_rng(seed)
    weight_kg = random.normal(78, 14, count).round(1)
    ctdivol = (9 * np.exp(0.015 * (weight_kg - 78) + random.normal(0, 0.08, count))).round(2)
    return pd.DataFrame(
        {
            "event_id": [f"e{number}" for number in range(count)],
            "accession": [f"00{71000 + number}" for number in range(count)],
            "acquired_at": pd.date_range("2025-03-01 08:15:30", periods=count, freq="871min"),
            "scanner": random.choice(["CT1", "Röntgen 2"], count),
            "protocol": random.choice(["Abdomen, routine", "NA"], count),
            "age_years": random.integers(20, 90, count),
            "weight_kg": weight_kg,
            "height_cm": random.integers(150, 195, count),
            "ctdivol_mgy": ctdivol,
            "dlp_mgycm": (ctdivol * 95).round(1),
        }
    )


def read_text(folder, text, **options):
    (folder / "export.csv").write_text(text, "utf-8")
    return read_paths([folder / "export.csv"], **options)


def code(value, meaning="any wording"):
    return [dataset(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)]


def dataset(**values):
    made = Dataset()
    made.update(values)
    return made


def item(concept, *children, **values):
    return dataset(
        ConceptNameCodeSequence=code(concept), **values, **{"ContentSequence": list(children)} if children else {}
    )


def number(concept, value, unit):
    return item(concept, MeasuredValueSequence=[dataset(NumericValue=value, MeasurementUnitsCodeSequence=code(unit))])


def acquisition(uid, ctdivol="8.5", dlp="400", protocol="Chest", unit="mGy", extra=()):
    tubes = [
        item("113831", number("113733", kv, "kV"), number("113734", ma, "mA")) for kv, ma in ((100, 210), (140, 90))
    ]
    dose = [number("113830", ctdivol, unit), item("113835", ConceptCodeSequence=code("113691"))]
    return item(
        "113819",
        item("125203", TextValue=protocol),
        item("123014", ConceptCodeSequence=code("T-D3000", "Chest")),
        item("113820", ConceptCodeSequence=code("116152004")),
        item("113769", UID=uid),
        item(
            "113822", number("113825", 470, "mm"), number("113827", 0, "mm"), number("113828", 0.9, "{ratio}"), *tubes
        ),
        item("113829", *dose, number("113838", dlp, "mGy.cm"), *extra),
    )


def write_report(path, *content, syntax=ExplicitVRLittleEndian, undefined_lengths=False, **header):
    report = item("113701", item("113809", DateTime="20250704101500.25"), *content)
    report.update(
        {
            "SOPClassUID": XRayRadiationDoseSRStorage,
            "SOPInstanceUID": "2.25.1",
            "StudyInstanceUID": "2.25.7",
            "StudyDate": "20250704",
            "StationName": "CT1",
            "PatientID": "P-123",
            "PatientAge": "053Y",
            "PatientSize": "1.8",
            "PatientWeight": "81",
            "SpecificCharacterSet": "ISO_IR 100",
            "ProcedureCodeSequence": code("CTCHEST"),
            **header,
        }
    )
    for element in report.iterall() if undefined_lengths else ():
        if element.VR == "SQ":
            element.is_undefined_length = True
            for child in element.value:
                child.is_undefined_length_sequence_item = True
    report.file_meta = FileMetaDataset()
    report.file_meta.TransferSyntaxUID = syntax
    dcmwrite(path, report, enforce_file_format=True)
    return path
