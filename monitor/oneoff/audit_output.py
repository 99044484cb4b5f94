"""What a one-off audit leaves in its folder. Unlike mail and the archive, its tables name the records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date
from pathlib import Path

import pandas as pd

from monitor.findings.assessment import Assessment, count_lines
from monitor.findings.figures import Section
from monitor.findings.finding import Finding, case_label
from monitor.findings.queue import Entry, by_priority
from monitor.reporting.digest import Counts, Digest, render_report
from monitor.reporting.finding_table import finding_table
from monitor.reporting.spreadsheets import write_csv

PLAN_COLUMNS = ["plan_id", "patient_id", "structure", "metric", "value", "expected", "low", "high", "z", "studentized"]
PLAN_COLUMNS += ["leverage", "status", "flags", "reason", "case"]
NAMES_PER_FINDING = 200  # keeps the cell within a spreadsheet's 32,767 characters


@dataclass(frozen=True)
class Audited:
    """The outcome for one kind of record."""

    records: str
    scores_file: str
    scores: pd.DataFrame  # with case, status and reason; a case may have several rows
    assessment: Assessment
    names: Mapping[int, str]  # each case's own id
    problems: tuple[str, ...] = ()

    @classmethod
    def nothing(cls, records: str, scores_file: str, columns: Sequence[str]) -> "Audited":
        scores = pd.DataFrame(columns=list(dict.fromkeys([*columns, "case"])))
        return cls(records, scores_file, scores, Assessment(scores), {})


def _entry(number: int, finding: Finding) -> Entry:
    shared = {name: getattr(finding, name) for name in Entry.__dataclass_fields__ if hasattr(finding, name)}
    standing = {"state": "open", "disposition": "", "news": "new", "opened_at": finding.detected_at}
    return Entry(id=number, case_count=len(finding.cases), **shared, **standing)  # type: ignore[arg-type]


def _counts(part: Audited) -> Counts:
    settled = part.scores[["case", "status", "reason"]].drop_duplicates("case")
    return Counts.of(part.records, settled.assign(total=1, history=False, corrected=False))


def write_audit(
    out: Path, title: str, parts: Sequence[Audited], *, notes: Sequence[str] = (), sections: Sequence[Section] = ()
) -> Digest:
    """Write report.html, findings.csv and each part's scores."""
    found = sorted(
        ((f, part) for part in parts for f in part.assessment.findings), key=lambda pair: pair[0].detected_at
    )
    entries = [_entry(number, finding) for number, (finding, _) in enumerate(found, 1)]
    digest = Digest(
        title=title,
        date=date.today(),
        counts=[_counts(part) for part in parts if len(part.scores)],
        news=by_priority(entries),
        load=lambda number: found[number - 1][0],
        problems=[problem for part in parts for problem in part.problems],
        notes=[
            *notes,
            *(note for part in parts for note in (*part.assessment.notes, *count_lines(part.assessment.counts))),
        ],
        sections=[*(section for part in parts for section in part.assessment.sections), *sections],
    )
    out.mkdir(parents=True, exist_ok=True)
    names = [";".join(part.names[case] for case in finding.cases[:NAMES_PER_FINDING]) for finding, part in found]
    write_csv(finding_table(entries, UTC).assign(record_ids=names), out / "findings.csv")
    for part in parts:
        write_csv(
            part.scores.assign(case=[case_label(case) for case in part.scores["case"].tolist()]), out / part.scores_file
        )
    (out / "report.html").write_text(render_report(digest), "utf-8")
    return digest
