"""One course's files, for the `anatomy` command."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from monitor.anatomy.course import MAX_FRACTIONS
from monitor.anatomy.records import Fraction
from monitor.config.site import ComputeSettings
from monitor.errors import UserError
from monitor.findings.figures import Section, Table
from monitor.findings.wording import counted
from monitor.kinds.anatomy.importing import import_fraction, read_organs
from monitor.kinds.anatomy.kind import KIND, CourseBatch
from monitor.kinds.importing import import_rows
from monitor.kinds.worklist import Audited, Batch, GivenWorklist
from monitor.progress import Progress
from monitor.rulepacks import RulePacks
from monitor.sources.deformations.listing import list_course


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
            cells = tuple(
                (None if pd.isna(row.fraction) else int(row.fraction), row.reason) for row in rejected.itertuples()
            )
            section = Section("Fields not used", tables=(Table(("Fraction", "Reason"), cells),))
            assessment = replace(assessment, sections=(section, *assessment.sections))
        if self.other_files:
            note = f"Skipped {counted(self.other_files, 'file')} that held no displacement field."
            assessment = replace(assessment, notes=(note, *assessment.notes))
        names = {case: Path(path).name for case, path in self.rows["path"].items()}
        return Audited(
            KIND.name, KIND.scores_table, scores.assign(file=scores["case"].map(names)), assessment, names, problems
        )
