"""The table of kinds of record: what `records` may say in a source, and where each kind's code is."""

from dataclasses import dataclass

AUDIENCES = {"ct": "CT dose review", "plans": "Plan review"}  # keys of mail.to, and the title of each one's report


@dataclass(frozen=True)
class KindEntry:
    """What is known of a kind without importing it: a CT site should not pay for the DICOM-RT and voxel code."""

    module: str  # holds its RecordKind as `KIND`
    title: str
    noun: str
    audience: str
    quiet_days: int  # without a new record, after which a feed counts as dead


KINDS = {
    # A long weekend passes, and a lost week of CT does not.
    "ct": KindEntry("monitor.kinds.ct.kind", "CT", "CT event", audience="ct", quiet_days=4),
    "plans": KindEntry("monitor.kinds.plans.kind", "Plan", "plan", audience="plans", quiet_days=14),
    "anatomy": KindEntry("monitor.kinds.anatomy.kind", "Anatomy", "fraction", audience="plans", quiet_days=30),
}


def model_name(records: str, stream: str) -> str:
    """A kind with one model for all of its streams stores it under ""."""
    return stream or KINDS[records].title
