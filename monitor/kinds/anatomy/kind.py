"""Fractions' displacement fields as a kind of record. A course is watched afresh each time, so no model is kept."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from sqlalchemy import Connection

from monitor.anatomy.assess import assess
from monitor.anatomy.course import MAX_FRACTIONS
from monitor.anatomy.records import Fraction, FractionRecord
from monitor.config.methods import AnatomySettings
from monitor.config.site import ComputeSettings
from monitor.config.sources import Source
from monitor.errors import UserError
from monitor.findings.figures import Section, Table
from monitor.findings.finding import Assessment, case_label
from monitor.findings.wording import counted
from monitor.kinds.anatomy.importing import extract_fraction, import_fraction, read_organs
from monitor.kinds.documents import DocumentBatch, DocumentKind, WaitingDocuments
from monitor.kinds.importing import import_rows
from monitor.kinds.record_kind import Rules
from monitor.kinds.run import Run
from monitor.kinds.worklist import Audited, Batch, GivenWorklist
from monitor.progress import Progress
from monitor.rulepacks import RulePacks
from monitor.sources.batch import Batch as SourceBatch
from monitor.sources.batch import Mark
from monitor.sources.columns.convert import Reading
from monitor.sources.columns.schemas import ANATOMY
from monitor.sources.deformations.listing import list_course, list_fields
from monitor.store import documents, findings, queue


@dataclass(frozen=True)
class CourseBatch(DocumentBatch):
    """Its records are the whole course so far, and its name is the cause of the course's finding."""

    detailed: bool = False


class WaitingCourses(WaitingDocuments):
    def batches(self) -> Iterator[Batch]:
        site = self.run.site
        if unread := [one for one in self.arrivals if not one.extracted]:
            yield CourseBatch([], arrivals=unread)
        new = {one.id for one in self.arrivals}
        courses = defaultdict(list)
        with site.store.read() as db:
            removed = set(findings.untrainable(db, "anatomy").tolist())
            for document in documents.latest(db, "anatomy"):
                if document.extracted:
                    courses[document.source, document.stream].append(document)
        for course in courses.values():
            if arrivals := [one for one in course if one.id in new]:
                with site.store.read() as db:
                    name = _course_name(db, [one.case for one in course])
                usable = [one for one in course if one.id in new or one.case not in removed]
                with self.run.step(name, self.kind.entry.audience):  # a course that cannot be loaded stops no other
                    yield CourseBatch(self.kind.load_cases(site, usable), self.run.news_since, name, arrivals)


def _course_name(db: Connection, cases: Sequence[int]) -> str:
    """After its first case. Once it has a finding, the name stays, even if an earlier case turns up."""
    known = [entry.id for case in cases for entry in queue.with_case(db, case)]
    finding = queue.load(db, min(known)) if known else None
    return finding.cause if finding else f"Course of {case_label(min(cases))}"


class Fractions(DocumentKind):
    name = "anatomy"
    schema = ANATOMY
    time_field = "acquired_at"
    identifiers: Mapping[str, str] = {"course_id": "Course", "path": "Files"}
    scores_table = "anatomy_scores"
    settings_type = AnatomySettings
    record_type = FractionRecord
    case_type = Fraction
    is_routine = False  # few courses are watched, and no model judges the first fractions of any
    why_not_rescored = "A fraction is judged against its own course, so there is no archived model to apply."

    extract = staticmethod(extract_fraction)

    def list_folder(self, source: Source, reached: Mark, reading: Reading, *, full: bool) -> SourceBatch:
        assert source.path and reading.zone
        return SourceBatch(list_fields([source.path], zone=reading.zone), {})

    def waiting(self, run: Run) -> WaitingCourses:
        return WaitingCourses(self, run)

    def assess(
        self, batch: CourseBatch, models: Mapping[str, Any], charts: Any, rules: Rules
    ) -> tuple[Assessment, None]:
        assessment = assess(batch.records, batch.name, rules.settings, detailed=batch.detailed)
        if not assessment.findings and any(one.corrected and one.extracted for one in batch.arrivals):
            return replace(assessment, recovered=(batch.name,)), None
        return assessment if _is_news(batch, assessment.scores) else replace(assessment, findings=()), None

    def companions(self, db: Connection, case_ids: Sequence[int]) -> Iterable[int]:
        listings = documents.listings(db, self.name)
        course_of = {case: (source, row["course_id"]) for case, source, row in listings if "course_id" in row}
        courses = {course_of[case] for case in case_ids if case in course_of}
        return [case for case, course in course_of.items() if course in courses]


def _is_news(batch: CourseBatch, scores: pd.DataFrame) -> bool:
    """Whether a change stands at a recent fraction, no earlier than the first that has just arrived."""
    if batch.news_since is None:
        return True
    since_arrival = scores["case"].isin([one.case for one in batch.arrivals]).cummax()
    recent = scores["case"].isin([one.case for one in batch.records if one.acquired_at >= batch.news_since])
    return bool(scores.loc[since_arrival & recent, "movement_mm"].notna().any())


class GivenCourse(GivenWorklist):
    def __init__(self, paths: Sequence[Path], structures: Path | None, packs: RulePacks, progress: Progress) -> None:
        super().__init__()
        rows, self.other_files = list_course(paths, structures)
        if len(rows) > MAX_FRACTIONS:
            raise UserError(
                f"There are {len(rows):,} fields, and a course has at most {MAX_FRACTIONS}. Give one course."
            )
        self.rows = rows.sort_values("fraction", kind="stable").set_axis(pd.RangeIndex(1, len(rows) + 1, name="case"))
        structure_set = self.rows.at[1, "structures"]
        organs = read_organs(Path(structure_set), packs) if structure_set else None
        # A field is read in less time than a worker takes to start.
        records = import_rows(self.rows, partial(import_fraction, organs=organs), ComputeSettings(workers=1), progress)
        times = self.rows["acquired_at"]
        self.fractions = [Fraction(case, times[case].to_pydatetime(), record) for case, record in records.items()]

    def batches(self) -> Iterator[Batch]:
        yield CourseBatch(self.fractions, name="This course", detailed=True)

    def outcome(self) -> Audited:
        [assessment] = self.assessments
        unread = self.rows.loc[self.rows["status"] != "", ["fraction", "status", "reason"]].reset_index()
        scores = pd.concat([assessment.scores, unread.assign(flags="")])
        scores = scores.astype({"case": int, "fraction": "Int64"}).sort_values("case")
        rejected = scores[scores["status"] == "rejected"]
        if len(rejected) == len(scores):
            raise UserError("\n".join(["None of the fields can be used.", *rejected["reason"].unique()]))

        problems: tuple[str, ...] = ()
        if len(rejected):
            problems = (f"{counted(len(rejected), 'field')} of {len(scores)} could not be used.",)
            cells = tuple(zip(rejected["fraction"].to_numpy(object, na_value=None), rejected["reason"], strict=True))
            section = Section("Fields not used", tables=(Table(("Fraction", "Reason"), cells),))
            assessment = replace(assessment, sections=(section, *assessment.sections))
        if self.other_files:
            note = f"Skipped {counted(self.other_files, 'file')} that held no displacement field."
            assessment = replace(assessment, notes=(note, *assessment.notes))
        names = {case: Path(path).name for case, path in self.rows["path"].items()}
        scores["file"] = scores["case"].map(names)
        return Audited(KIND.name, scores, assessment, names, problems)


KIND = Fractions()
