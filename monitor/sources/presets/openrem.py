"""OpenREM's database.

No table there has an import time, and weights are added to old studies. So each run sums up the studies in blocks,
and reads the blocks whose sums have changed.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from monitor.config.sources import Source
from monitor.errors import UserError
from monitor.sources.batch import Batch, Mark
from monitor.sources.columns.convert import Reading, convert_records
from monitor.sources.columns.identity import Tally, digest, newest_only
from monitor.sources.database import connect

TABLE = "remapp_ctirradiationeventdata"

_BLOCK_STUDIES = 1000
_EVENTS_AT_ONCE = 20_000
_SUMS = f"""
SELECT g.id - g.id % {_BLOCK_STUDIES}, COUNT(*), SUM(e.id), SUM(e.mean_ctdivol), SUM(e.dlp),
  COUNT(p.id), COUNT(p.not_patient_indicator), SUM(ps.patient_weight * (1 + g.id % 97)), SUM(ps.patient_size)
FROM remapp_generalstudymoduleattr g
JOIN remapp_ctradiationdose r ON r.general_study_module_attributes_id = g.id
JOIN {TABLE} e ON e.ct_radiation_dose_id = r.id
LEFT JOIN remapp_patientstudymoduleattr ps ON ps.general_study_module_attributes_id = g.id
LEFT JOIN remapp_patientmoduleattr p ON p.general_study_module_attributes_id = g.id
GROUP BY 1 ORDER BY 1 DESC
"""
_NO_TABLES = "this database has no OpenREM CT tables, or the login cannot see them. Check the end of url."
# For a dose screen that has no event UIDs, OpenREM makes up new ones under pydicom's root at each import.
_MADE_UP = "1.2.826.0.1.3680043.8.498."


def read_openrem(source: Source, mark: Mark, reading: Reading) -> Iterator[Batch]:
    """The latest import first, so that it counts when an event is stored twice."""
    query = Path(__file__).with_suffix(".sql").read_text("utf-8")
    events: list[dict[str, Any]] = []
    tally = Tally()
    unfinished = set()
    with connect(source) as database:
        if TABLE not in database.tables():
            raise UserError(_NO_TABLES)
        sums = {str(row[0]): digest(*row[1:]) for row in database.rows(_SUMS)}
        for block in (block for block in sums if mark.get(block) != sums[block]):
            rows = database.rows(query, {"first": int(block), "beyond": int(block) + _BLOCK_STUDIES})
            stored = [row._asdict() for row in rows]
            # The patient is imported last, and an import is no transaction.
            unfinished |= {row["study_pk"] for row in stored if row["patient_pk"] is None}
            events = _keyed([row for row in stored if row["patient_pk"] is not None]) + events
            if len(events) >= _EVENTS_AT_ONCE:
                yield Batch(newest_only(convert_records(events, reading), tally), mark)
                events = []
    note = f"{len(unfinished):,} studies are not fully imported into OpenREM, and will be read when they are."
    yield Batch(newest_only(convert_records(events, reading), tally), sums, (note,) if unfinished else ())


def _keyed(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    places: Counter[int] = Counter()
    for event in events:
        if event["acquired_at"] is None:
            event |= {"acquired_at": event["irradiation_start"], "time_of_day": None}
        places[event["study_pk"]] += 1
        event["key"] = event["event_id"]
        if not event["event_id"] or event["event_id"].startswith(_MADE_UP):
            study = digest(event["exam_id"], event["acquired_at"], float(event["dlp_mgycm"] or 0))
            event |= {"event_id": "", "key": f"{study}/{places[event['study_pk']]}"}
    return events
