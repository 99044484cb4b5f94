"""`anatomy`: one course's files through the same watch as the daily run, with no store and no mail."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from monitor.anatomy.assess import assess
from monitor.anatomy.course import MAX_FRACTIONS
from monitor.anatomy.records import Fraction
from monitor.config.anatomy import AnatomySettings
from monitor.errors import Rejected, UserError
from monitor.findings.figures import Section, Table
from monitor.findings.wording import counted
from monitor.kinds.anatomy.importing import import_fraction, read_organs
from monitor.oneoff.audit_output import Audited, write_audit
from monitor.progress import Progress, no_progress
from monitor.reporting.digest import Digest
from monitor.rulepacks import RulePacks
from monitor.sources.deformations import list_course


def audit_course(
    paths: Sequence[Path],
    out: Path,
    *,
    structures: Path | None,
    settings: AnatomySettings,
    packs: RulePacks,
    progress: Progress = no_progress,
) -> Digest:
    rows, other_files = list_course(paths, structures)
    if len(rows) > MAX_FRACTIONS:
        raise UserError(f"There are {len(rows):,} fields, and a course has at most {MAX_FRACTIONS}. Give one course.")
    rows = rows.sort_values("fraction", kind="stable").set_axis(pd.RangeIndex(1, len(rows) + 1, name="case"))
    organs = read_organs(Path(rows.at[1, "structures"]), packs) if rows.at[1, "structures"] else None
    fractions = []
    with progress("Reading fields", len(rows)) as advance:
        for case, row in rows[rows["status"] == ""].to_dict("index").items():
            try:
                fractions.append(Fraction(case, row["acquired_at"].to_pydatetime(), import_fraction(row, organs)))
            except Rejected as error:
                rows.loc[case, ["status", "reason"]] = "rejected", str(error)
            advance(1)
    with progress("Watching the course", None):
        assessment = assess(fractions, "This course", settings, detailed=True)
    unread = rows.loc[rows["status"] != "", ["fraction", "status", "reason"]].reset_index().assign(flags="")
    scores = pd.concat([assessment.scores, unread]).astype({"case": int, "fraction": "Int64"}).sort_values("case")
    rejected = scores[scores["status"] == "rejected"]
    if len(rejected) == len(scores):
        raise UserError("\n".join(["None of the fields can be used.", *rejected["reason"].unique()]))

    names = {case: Path(path).name for case, path in rows["path"].items()}
    problems: tuple[str, ...] = ()
    if len(rejected):
        problems = (f"{counted(len(rejected), 'field')} of {len(scores)} could not be used.",)
        cells = tuple(
            (None if pd.isna(row.fraction) else int(row.fraction), row.reason) for row in rejected.itertuples()
        )
        section = Section("Fields not used", tables=(Table(("Fraction", "Reason"), cells),))
        assessment = replace(assessment, sections=(section, *assessment.sections))
    notes = [f"Skipped {counted(other_files, 'file')} that held no displacement field."] if other_files else []
    part = Audited(
        "anatomy", "anatomy_scores.csv", scores.assign(file=scores["case"].map(names)), assessment, names, problems
    )
    return write_audit(out, "Anatomy watch", [part], notes=notes)
