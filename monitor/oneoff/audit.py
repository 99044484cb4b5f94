"""`audit`: the service's readers, models and report over files, with no store and no mail."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from monitor.ct.events import FIELDS
from monitor.errors import UserError
from monitor.findings.figures import Section, Table
from monitor.findings.wording import counted
from monitor.kinds.ct.scoring import SCORE_COLUMNS
from monitor.oneoff.audit_output import PLAN_COLUMNS, Audited, write_audit
from monitor.progress import Progress, no_progress
from monitor.reporting.digest import Digest
from monitor.rulepacks import RulePacks
from monitor.sources.reading import read_paths


def audit(
    paths: Sequence[Path],
    out: Path,
    *,
    baseline: Sequence[Path] = (),
    baseline_until: datetime | None = None,
    rules: Path | None = None,
    progress: Progress = no_progress,
    **layout: Any,
) -> Digest:
    """`layout` settles how tables are read: see `read_paths`."""
    if baseline and baseline_until:
        raise UserError("Give --baseline or --baseline-until, not both.")
    packs = RulePacks.load(rules)
    with progress("Reading", None):
        found = read_paths(paths, **layout)
        reference = read_paths(baseline, **layout) if baseline else None
    for given, what in ((found, "to audit"), (reference, "in the baseline")):
        if given is not None and given.events.empty and not given.plan_paths:
            reasons = [f"{skipped.path}: {skipped.reason}" for skipped in given.skipped[:10]]
            raise UserError("\n".join([f"There is no CT event or DICOM-RT plan {what}.", *reasons]))

    ct = Audited.nothing("ct", "ct_scores.csv", [*FIELDS, *SCORE_COLUMNS])
    plans = Audited.nothing("plans", "plan_scores.csv", PLAN_COLUMNS)
    # Each half is imported on need: a table should not wait for the DICOM-RT and voxel code.
    if len(found.events):
        from monitor.kinds.ct.given import audit_ct

        with progress("Auditing CT events", None):
            ct = audit_ct(found.events, reference.events if reference else None, baseline_until, packs)
    if found.plan_paths:
        from monitor.kinds.plans.given import audit_plans

        fit_on, first_case = reference.plan_paths if reference else None, len(found.events) + 1
        plans = audit_plans(found.plan_paths, fit_on, baseline_until, packs, progress, first_case=first_case)

    skipped = [*found.skipped, *(reference.skipped if reference else ())]
    notes, sections = list(found.notes), []
    if skipped:
        notes.append(f"Skipped {counted(len(skipped), 'file')}: see the end of the report.")
        sections.append(
            Section(
                "Skipped files", tables=(Table(("File", "Reason"), tuple((str(s.path), s.reason) for s in skipped)),)
            )
        )
    with progress("Writing the report", None):
        return write_audit(out, "Dose audit", [ct, plans], notes=notes, sections=sections)
