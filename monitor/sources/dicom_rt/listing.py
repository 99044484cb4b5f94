"""The plans in some folders as a source's rows, and the way back from a row to its files."""

import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from datetime import tzinfo
from pathlib import Path
from typing import Any

import pandas as pd

from monitor.errors import Incomplete, Rejected, UserError
from monitor.sources.dicom_rt.headers import File, Header, find_files, read_headers
from monitor.sources.dicom_rt.linking import PlanFiles, link, link_around

COLUMNS = ["key", "status", "reason", "plan_id", "finished_at", "path", "patient_id", "files", "stamp"]
# Allows for a file server's clock, and for a copy in progress.
SETTLING_NS = 600 * 10**9


def list_plans(
    paths: Iterable[Path],
    *,
    approved_only: bool,
    zone: tzinfo,
    need_dose: bool = True,
    memory: dict[str, Any] | None = None,
    full: bool = True,
) -> pd.DataFrame:
    """One row for each plan. A set that is still arriving is listed as usable, and its import says what it lacks.

    A watched folder passes `memory`, which is updated in place. Unless `full`, only what has changed is then listed.
    """
    paths = [Path(path) for path in paths]
    if not all(path.exists() for path in paths):
        raise UserError("The folder or file of plans does not exist. Check the path, and that its drive is mounted.")
    started_ns = time.time_ns()
    since_ns = 0 if full or memory is None else memory.get("since_ns", 0)
    headers, groups = _changed(find_files(paths), since_ns)
    rows: dict[str, dict[str, Any]] = {}
    for files in sorted(groups, key=lambda files: files.headers[0].file.modified_ns):
        if files.plan or files.doses or memory is None:
            key = _key(files, memory)
            rows[key] = _row(key, files.headers, zone) | _verdict(files, approved_only, need_dose)
    for header in headers:
        if header.kind == "DICOM" and (memory is None or header.file.arrived_ns < started_ns - SETTLING_NS):
            key = _digest(header.file.path)
            rows[key] = _row(key, (header,), zone) | {"status": "rejected", "reason": header.damage}
    if memory is not None:
        memory["since_ns"] = started_ns - SETTLING_NS
    frame = pd.DataFrame(list(rows.values()), columns=COLUMNS)
    frame["finished_at"] = pd.to_datetime(frame["finished_at"], utc=True).dt.tz_convert(zone)
    return frame.sort_values(["finished_at", "plan_id"], ignore_index=True)


def _changed(files: list[File], since_ns: int) -> tuple[list[Header], list[PlanFiles]]:
    """Old files are opened only when the new ones do not make whole plans by themselves."""
    headers = read_headers(file for file in files if file.arrived_ns >= since_ns)
    groups = link(headers)
    if since_ns and not all(map(_is_whole, groups)):
        groups = link(read_headers(files))
    return headers, [group for group in groups if any(h.file.arrived_ns >= since_ns for h in group.headers)]


def _is_whole(files: PlanFiles) -> bool:
    try:
        plan, doses, structure_set = files.plan, files.summed_doses(), files.structure_set()
    except Rejected:
        return False
    return plan is not None and plan.structure_set == structure_set.uid and doses[0].plans == (plan.uid,)


def _key(files: PlanFiles, memory: dict[str, Any] | None) -> str:
    plan = files.plan
    # Two sums or trials without a plan file may name the same plan.
    place = "" if plan or memory is not None else files.headers[0].file.path
    key = _digest(files.uid, files.headers[0].patient_id, place)
    if memory is None or not plan or not (plan.approved and plan.patient_id and plan.label):
        return key
    # Some systems give every export a new UID.
    keys = memory.setdefault("keys", {})
    alike = _digest(plan.patient_id, plan.study, plan.label, plan.fractions)
    keys[key] = keys[alike] = keys.get(key) or keys.get(alike) or key
    return keys[key]


def _verdict(files: PlanFiles, approved_only: bool, need_dose: bool) -> dict[str, str]:
    plan = files.plan
    if plan and not plan.damage and approved_only and (plan.verification or not plan.approved):
        reason = "The plan is for verification." if plan.verification else "The plan is not approved."
        return {"status": "excluded", "reason": reason}
    if not plan and not files.doses and need_dose:
        return {"status": "rejected", "reason": files.headers[0].damage or "The structure set has no plan and no dose."}
    if approved_only and len(files.headers[0].plans) > 1:
        return {"status": "excluded", "reason": "The dose is a sum of several plans."}
    if not plan and approved_only:
        return {"status": "rejected", "reason": files.headers[0].damage or "No plan file has arrived for the dose."}
    return {"status": "", "reason": ""}


def _row(key: str, headers: tuple[Header, ...], zone: tzinfo) -> dict[str, Any]:
    first = headers[0]
    dated = next((header.dated for header in headers if header.dated), None)
    return {
        "key": key,
        "plan_id": "/".join(filter(None, (first.patient_id, first.label or first.file.path.stem))),
        "finished_at": dated.replace(tzinfo=zone) if dated else first.file.modified,
        "path": str(first.file.path),
        "patient_id": first.patient_id,
        "files": json.dumps([str(header.file.path) for header in headers]),
        "stamp": _digest(*((header.uid, header.file.size, header.file.modified_ns) for header in headers)),
    }


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:20]


def locate(row: Mapping[str, Any]) -> PlanFiles:
    """The files of a row from `list_plans`, or of a database's row, whose `path` is a folder or any one of them."""
    if not isinstance(row.get("path"), str | Path) or not str(row["path"]).strip():
        raise Rejected("The row has no path to the plan's DICOM-RT files.")
    path = Path(str(row["path"]).strip()).absolute()
    try:
        is_folder, is_file = path.is_dir(), path.is_file()
    except OSError as error:
        raise Incomplete(f"The plan's path cannot be opened: {error.strerror}.") from None
    if not is_folder and not is_file:
        raise Incomplete("The plan's path does not exist. Its files may not have been exported yet.")
    if isinstance(row.get("files"), str) and row["files"]:
        found = find_files(map(Path, json.loads(row["files"])))
    else:
        found = find_files([path if is_folder else path.parent], recurse=is_folder)
    headers = read_headers(found)
    groups = link_around(path, headers) if is_file else link(headers)
    chosen = _choose(groups, str(row.get("plan_id", ""))) if groups else None
    damage = next((header.damage for header in headers if header.kind == "DICOM"), "")
    if damage and not (chosen and chosen.doses and chosen.structure_sets and (chosen.plan or is_file)):
        raise Incomplete(damage)
    if not chosen:
        raise Incomplete("The plan's path holds no DICOM-RT files.")
    return chosen


def _choose(groups: list[PlanFiles], name: str) -> PlanFiles:
    """The plan with this UID or label, or else the only one that has a plan file, is approved and has a dose."""
    groups = [files for files in groups if name in (files.uid, files.label)] or groups
    groups = [files for files in groups if files.plan and not files.plan.verification] or groups
    groups = [files for files in groups if files.plan and files.plan.approved] or groups
    groups = [files for files in groups if files.doses] or groups
    if len(groups) > 1:
        raise Rejected(
            f"The path holds {len(groups)} plans. Point it at the plan's own file, or make plan_id its label or UID."
        )
    return groups[0]
