from dataclasses import dataclass

import pandas as pd

from monitor.findings.finding import Assessment, Finding
from monitor.kinds.documents import DocumentKind
from monitor.kinds.importing import Imported
from monitor.sources.columns.schemas import Field, Schema


@dataclass(frozen=True)
class Exposure:
    dose_mgy: float


class Mammography(DocumentKind):
    name = "mammography"
    fields = {
        "image_id": Field("text"),
        "patient_id": Field("text"),
        "taken_at": Field("time"),
        "dose_mgy": Field("number"),
    }
    schema = Schema(fields, needs=(("taken_at",), ("dose_mgy",)), key=("image_id",))
    time_field = "taken_at"
    identifiers = {"image_id": "Image"}
    scores_table = "mammography_scores"
    record_type = Exposure

    @staticmethod
    def extract(listing, packs):
        return Imported(Exposure(listing["dose_mgy"]))

    def assess(self, batch, models, charts, rules):
        scores, findings = [], []
        for case, at, exposure in batch.records:
            high = exposure.dose_mgy > 2.5
            scores.append((case, "rules_only", "", "limit" if high else "", exposure.dose_mgy))
            if high:
                summary = f"The glandular dose was {exposure.dose_mgy} mGy, above 2.5."
                findings.append(Finding(f"image:{case}", self.name, "limit", summary, at, at, 1, (case,)))
        table = pd.DataFrame(scores, columns=["case", "status", "reason", "flags", "dose_mgy"])
        return Assessment(table, tuple(findings)), None


KIND = Mammography()
