"""Plans straight from folders, for the commands that need no site."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pandas as pd

from monitor.config.site import ComputeSettings
from monitor.errors import Rejected
from monitor.kinds.plans.importing import import_plan
from monitor.plans.records import PlanCase
from monitor.progress import Progress, no_progress
from monitor.rulepacks import RulePacks
from monitor.sources.dicom_rt import list_plans
from monitor.sources.workers import attempt_each


@dataclass(frozen=True)
class PlanFiles:
    rows: pd.DataFrame  # one for each plan found, with case, plan_id, patient_id, status and reason
    cases: list[PlanCase]  # those that could be read, oldest first


def read_plan_files(
    paths: Sequence[Path],
    packs: RulePacks,
    progress: Progress = no_progress,
    *,
    first_case: int = 1,
    need_dose: bool = True,
) -> PlanFiles:
    rows = list_plans(paths, approved_only=False, zone=UTC, need_dose=need_dose).reset_index(drop=True)
    rows = rows.assign(case=first_case + rows.index)
    wanted = rows[rows["status"] == ""].to_dict("index")
    results = attempt_each(
        partial(import_plan, packs=packs, need_dose=need_dose), list(wanted.values()), ComputeSettings()
    )
    cases, now = [], datetime.now(UTC)
    with progress("Importing plans", len(wanted)) as advance:
        for (index, row), plan in zip(wanted.items(), results, strict=True):
            if isinstance(plan, Rejected):
                rows.loc[index, ["status", "reason"]] = ["rejected", str(plan)]
            else:
                rows.loc[index, "patient_id"] = plan.patient_id
                cases.append(
                    PlanCase(row["case"], now if pd.isna(row["finished_at"]) else row["finished_at"], plan.record)
                )
            advance(1)
    return PlanFiles(rows, sorted(cases, key=lambda plan: plan.finished_at))
