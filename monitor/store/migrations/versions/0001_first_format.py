"""The first format. It shares nothing with `schema.py`, which moves on."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, DateTime, Double, Integer, LargeBinary, Text, UniqueConstraint

revision = "0001"
down_revision = None

Columns = list[Column[Any]]
INDEXED = {
    "ct_events": ("acquired_s", "case_id"),
    "documents": ("case_id",),
    "finding_cases": ("case_id",),
    "finding_versions": ("finding_id", "run_id"),
    "findings": ("state",),
    "outbox": ("state",),
    "remarks": ("run_id",),
    "reviews": ("finding_id",),
    "tallies": ("run_id",),
}


def required(kind: Any, names: str) -> Columns:
    return [Column(name, kind, nullable=False) for name in names.split()]


def optional(kind: Any, names: str) -> Columns:
    return [Column(name, kind) for name in names.split()]


def table(name: str, columns: Columns, *, key: str = "id", key_type: Any = Integer, unique: str = "") -> None:
    keys = (Column(part, key_type, primary_key=True, autoincrement=False) for part in key.split())
    op.create_table(name, *keys, *columns, *map(UniqueConstraint, unique.split()))
    for column in INDEXED.get(name, ()):
        op.create_index(f"ix_{name}_{column}", name, [column])


def upgrade() -> None:
    _runs()
    _records()
    _queue()
    _archive()


def _runs() -> None:
    table("runs", required(DateTime, "started_at") + optional(DateTime, "finished_at") + required(Text, "version"))
    feed = required(JSON, "mark notes") + optional(DateTime, "read_at reconciled_at fed_at newest_at")
    table("feeds", feed, key="source", key_type=Text)
    problem = required(Text, "audience message") + required(DateTime, "since") + required(Integer, "failures")
    table("problems", problem, key="topic", key_type=Text)
    tally = required(Integer, "run_id") + required(Text, "records source status reason")
    table("tallies", tally + required(Boolean, "history corrected") + required(Integer, "total"))
    table("remarks", required(Integer, "run_id") + required(Text, "records") + required(LargeBinary, "body"))
    table("accounts", required(Text, "name role password_hash"), unique="name")
    table("unfiled", required(LargeBinary, "body"))
    letter = required(Text, "audience") + required(DateTime, "created_at") + required(Text, "state")
    letter += required(JSON, "recipients findings") + required(Integer, "attempts") + required(DateTime, "due_at")
    table("outbox", letter + required(Text, "error") + optional(LargeBinary, "body"))


def _version() -> Columns:
    origin = required(Integer, "case_id run_id") + required(Text, "source") + required(BigInteger, "content")
    return origin + required(Boolean, "latest corrected") + required(Text, "status reason")


def _records() -> None:
    case = required(Text, "records") + required(BigInteger, "key_digest") + required(Boolean, "erased")
    case += optional(Text, "event_id exam_id accession patient_id patient_name") + optional(JSON, "listing")
    table("cases", case, unique="key_digest")
    table("erased_patients", [], key="digest", key_type=BigInteger)

    event = _version() + required(BigInteger, "stream exam") + optional(BigInteger, "acquired_s")
    event += required(Text, "scanner manufacturer protocol range_name region modulation acquisition_type sex")
    event += optional(Double, "phantom_cm age_years weight_kg height_cm diameter_cm kvp tube_current_ma reference_mas")
    event += optional(Double, "rotation_time_s pitch collimation_mm scan_length_mm ctdivol_mgy dlp_mgycm")
    table("ct_events", event + required(Text, "predictors"))
    op.create_index("ix_ct_events_stream", "ct_events", ["stream", "acquired_s"])
    score = required(Integer, "run_id") + optional(Integer, "model_id") + required(Text, "status reason")
    score += optional(Double, "expected_mgy low_mgy high_mgy z leverage ssde_mgy")
    score += optional(Double, "expected_dlp_mgycm low_dlp_mgycm high_dlp_mgycm")
    table("ct_scores", score + required(Text, "flags"))

    document = _version() + required(Text, "records") + optional(DateTime, "occurred_at retry_since")
    document += required(Text, "stream") + optional(Integer, "scored_run_id model_id")
    table("documents", document + optional(JSON, "scores"))
    table("extracts", required(LargeBinary, "body"))


def _queue() -> None:
    finding = required(Text, "cause records kind state disposition") + optional(Text, "assignee")
    finding += required(Text, "scanner protocol") + required(DateTime, "onset detected_at opened_at")
    finding += optional(Double, "dose_ratio") + required(Double, "severity") + required(Boolean, "urgent")
    finding += required(Text, "summary") + required(Integer, "case_count version_id")
    finding += required(Double, "known_severity") + required(Text, "news") + required(Boolean, "accepted")
    table("findings", finding, unique="cause")
    table("finding_cases", [], key="finding_id case_id")


def _archive() -> None:
    version = required(Integer, "finding_id run_id") + required(DateTime, "at") + required(Text, "change")
    table("finding_versions", version + optional(LargeBinary, "body"))
    model = required(Integer, "run_id") + required(DateTime, "at") + required(Text, "records role stream")
    model += required(Integer, "trained_on") + required(Text, "training")
    table("models", model + required(LargeBinary, "body"))
    table("rule_packs", required(Integer, "run_id") + required(DateTime, "at") + required(Text, "name text"))
    report = optional(Integer, "run_id") + required(DateTime, "at") + required(Text, "audience title file sha256")
    table("reports", report, unique="file")
    review = required(Integer, "finding_id") + required(DateTime, "at")
    review += required(Text, "by step disposition cause comment assignee action action_owner")
    table("reviews", review + optional(Text, "action_due action_done"))
    table("erasures", required(DateTime, "at") + required(Text, "by scope") + required(JSON, "cases blanked"))
    table("chain", required(Text, "subject") + required(Integer, "row_id") + required(Text, "digest head"))
