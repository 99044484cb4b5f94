"""Plans for the lifecycle: a site's new ones and each stream's latest, or those in some folders."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pandas as pd
from sqlalchemy import Connection

from monitor.config.methods import PlanSettings
from monitor.config.site import ComputeSettings
from monitor.kinds.documents import DocumentBatch, DocumentKind, WaitingDocuments
from monitor.kinds.given import TABLES
from monitor.kinds.importing import import_rows
from monitor.kinds.plans.importing import import_plan
from monitor.kinds.run import Run
from monitor.kinds.worklist import Audited, Batch, GivenWorklist, TrainingSet, digest_of
from monitor.plans.records import PlanCase
from monitor.plans.streams import by_stream
from monitor.progress import Progress
from monitor.rulepacks import RulePacks
from monitor.sources.dicom_rt.listing import list_plans
from monitor.store import documents, findings
from monitor.store.documents import StoredDocument


def training_plans(db: Connection, settings: PlanSettings) -> dict[str, list[StoredDocument]]:
    """Each stream's latest plans, less those that a review has removed."""
    untrainable = set(findings.untrainable(db, "plans").tolist())
    streams = defaultdict(list)
    for plan in documents.last_readable(db, "plans"):
        if plan.stream and plan.case not in untrainable:
            streams[plan.stream].append(plan)
    return {stream: plans[-settings.window_plans :] for stream, plans in streams.items()}


class WaitingPlans(WaitingDocuments):
    def __init__(self, kind: DocumentKind, run: Run) -> None:
        super().__init__(kind, run)
        settings = run.site.config.plans
        with run.site.store.read() as db:
            streams = training_plans(db, settings)
        self.stream_sizes = {stream: len(plans) for stream, plans in streams.items()}
        self.training_sets = []
        for stream, plans in streams.items():
            if len(plans) >= settings.min_plans:
                digest = digest_of([plan.id for plan in plans], settings)
                load = partial(kind.load_cases, run.site, plans)
                self.training_sets.append(TrainingSet(stream, len(plans), load, digest))


@dataclass(frozen=True)
class PlanFiles:
    rows: pd.DataFrame  # one for each plan found, with case, plan_id, patient_id, status and reason
    cases: list[PlanCase]  # those that could be read, oldest first

    def with_scores(self, scores: pd.DataFrame) -> pd.DataFrame:
        """The table of plan_scores.csv. A plan that could not be read has one row."""
        unread = self.rows.loc[self.rows["status"] != "", ["case", "status", "reason"]]
        table = pd.concat([scores, unread]).merge(self.rows[["case", "plan_id", "patient_id"]], on="case")
        return table[TABLES["plan_scores"]].sort_values("case", kind="stable")


def read_plan_files(
    paths: Sequence[Path], packs: RulePacks, progress: Progress, first_case: int = 1, need_dose: bool = True
) -> PlanFiles:
    rows = list_plans(paths, approved_only=False, zone=UTC, need_dose=need_dose).reset_index(drop=True)
    rows["case"] = first_case + rows.index
    imported = import_rows(rows, partial(import_plan, packs=packs, need_dose=need_dose), ComputeSettings(), progress)
    now = datetime.now(UTC)
    cases = []
    for index, plan in imported.items():
        rows.loc[index, "patient_id"] = plan.patient_id
        finished_at = rows.at[index, "finished_at"]
        cases.append(PlanCase(first_case + index, now if pd.isna(finished_at) else finished_at, plan.record))
    return PlanFiles(rows, sorted(cases, key=lambda plan: plan.finished_at))


class GivenPlans(GivenWorklist):
    def __init__(self, files: PlanFiles, training: Sequence[PlanCase], until: datetime | None = None) -> None:
        super().__init__()
        self.size = len(files.rows)
        self.files = files
        self.until = until
        streams = by_stream(training)
        self.stream_sizes: Mapping[str, int] = {stream: len(plans) for stream, plans in streams.items()}
        windows = {stream: plans[-PlanSettings().window_plans :] for stream, plans in streams.items()}
        self.training_sets = [TrainingSet(stream, len(plans), plans.copy) for stream, plans in windows.items()]

    def batches(self) -> Iterator[Batch]:
        yield DocumentBatch(self.files.cases, self.until, stream_sizes=self.stream_sizes)

    def outcome(self) -> Audited:
        [assessment] = self.assessments
        names = self.files.rows.set_index("case")["plan_id"].astype("str").fillna("").to_dict()
        return Audited("plans", self.files.with_scores(assessment.scores), assessment, names)
