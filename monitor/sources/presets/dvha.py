"""DVH Analytics' database. One study is one record: DVH Analytics sums the doses of a study's plans."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from monitor.config.sources import Source
from monitor.errors import Rejected, UserError
from monitor.rulepacks import RulePacks
from monitor.sources.batch import Batch, Mark
from monitor.sources.columns.convert import Reading, convert_records
from monitor.sources.columns.identity import digest
from monitor.sources.database import Database, connect
from monitor.sources.presets.dvha_records import Row, plan_record

TABLES = {"plans", "dvhs"}

_STUDIES_AT_ONCE = 50
_UID = "study_instance_uid"
_PLAN = ("mrn", "tx_site", "rx_dose", "fxs", "ptv_volume", "tx_modality", "plan_time_stamp", "import_time_stamp")
_BEAM = ("control_point_count", "treatment_machine")
_STRUCTURE = ("roi_name", "physician_roi", "institutional_roi", "roi_type", "volume", "mean_dose", "ptv_overlap")
_CURVES = ("dvh_string", "ovh_string", "min_dose", "max_dose", "import_time_stamp")


def read_dvha(source: Source, mark: Mark, reading: Reading, packs: RulePacks) -> Iterator[Batch]:
    """Studies are edited, and get their histograms, long after their import. So each run compares their summaries."""
    rules = digest([packs.texts[name] for name in packs.names("plans")])
    with connect(source) as database:
        tables = {name.lower(): name for name in database.tables()}
        if not tables.keys() >= TABLES:
            raise UserError("this database has no Plans and DVHs tables, or the login cannot see them. Check url.")
        plans = _by_study(database, tables["plans"], _PLAN)
        beams = _by_study(database, tables["beams"], _BEAM) if "beams" in tables else {}
        outlines = _by_study(database, tables["dvhs"], _STRUCTURE, lengths=_CURVES[:2])
        stamps = {
            uid: digest(uid, rules, sorted(map(digest, [*plans[uid], *outlines.get(uid, ())]))) for uid in plans if uid
        }
        done = set(mark.get("studies", ())) & set(stamps.values())
        changed = [uid for uid, stamp in stamps.items() if stamp not in done]
        for start in range(0, max(len(changed), 1), _STUDIES_AT_ONCE):
            uids = changed[start : start + _STUDIES_AT_ONCE]
            structures = _by_study(database, tables["dvhs"], _STRUCTURE + _CURVES, uids=uids) if uids else {}
            rows = convert_records([_listing(uid, plans[uid]) for uid in uids], reading)
            done.update(stamps[uid] for uid in uids)
            yield Batch(_with_records(rows, uids, plans, structures, beams, packs), {"studies": sorted(done)})


def _by_study(
    database: Database, table: str, names: Sequence[str], lengths: Sequence[str] = (), uids: Sequence[str] = ()
) -> dict[str, list[Row]]:
    """A column that an older version lacks is None. `lengths` are long columns, of which only the length is fetched."""
    present = {name.lower() for name in database.columns(table)}
    selected = [name if name in present else "NULL" for name in names]
    selected += [f"LENGTH({name})" if name in present else "NULL" for name in lengths]
    values = {f"uid{number}": uid for number, uid in enumerate(uids)}
    some = f" WHERE {_UID} IN ({', '.join(f':{name}' for name in values)})" if uids else ""
    studies: dict[str, list[Row]] = defaultdict(list)
    for row in database.rows(f"SELECT {_UID}, {', '.join(selected)} FROM {database.quote(table)}{some}", values):
        studies[row[0]].append(dict(zip((*names, *lengths), row[1:], strict=True)))
    return studies


def _listing(uid: str, plans: Sequence[Row]) -> dict[str, object]:
    def total(name: str) -> float | None:
        return sum(plan[name] for plan in plans if isinstance(plan[name], int | float)) or None

    times = (max(str(plan[name] or "") for plan in plans) for name in ("plan_time_stamp", "import_time_stamp"))
    site = str(plans[0]["tx_site"] or "")
    return {
        **{"key": uid, "plan_id": uid, "patient_id": plans[0]["mrn"], "path": "-"},
        "finished_at": next((time for time in times if time > "1971"), None),
        "site": "" if site.lower() in ("none", "uncategorized") else site,
        "prescription_gy": total("rx_dose"),
        "fractions": total("fxs"),
    }


def _with_records(
    rows: pd.DataFrame,
    uids: Sequence[str],
    plans: Mapping[str, list[Row]],
    structures: Mapping[str, list[Row]],
    beams: Mapping[str, list[Row]],
    packs: RulePacks,
) -> pd.DataFrame:
    records: list[Any] = [None] * len(rows)
    for index, (uid, row) in enumerate(zip(uids, rows.to_dict("records"), strict=True)):
        try:
            if not row["status"]:
                records[index] = plan_record(row, plans[uid], structures.get(uid, ()), beams.get(uid, ()), packs)
        except Rejected as problem:
            rows.loc[index, ["status", "reason"]] = "rejected", str(problem)
    return rows.assign(path="", record=pd.Series(records, dtype=object))
