"""The store's tables. A change here needs a migration in `migrations/versions`.

Writers take turns (see `Store.write`), so ids are handed out by `next_id` and have no gaps.
"""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Column, Dialect, Index, MetaData, Table
from sqlalchemy.types import JSON, BigInteger, Boolean, DateTime, Double, Integer, LargeBinary, Text, TypeDecorator

from monitor.ct.events import IDENTIFIERS, NUMBERS, SCORE_NUMBERS, TEXT


class UtcTime(TypeDecorator[datetime]):
    """SQLite drops an offset without converting it, so times are converted here."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and datetime(*value.astimezone(UTC).timetuple()[:6], value.microsecond)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = MetaData()


def table(name: str, *columns: Any) -> Table:
    return Table(name, metadata, Column("id", Integer, primary_key=True, autoincrement=False), *columns)


def required(name: str, kind: Any, *, index: bool = False, unique: bool = False) -> Column[Any]:
    return Column(name, kind, nullable=False, index=index, unique=unique)


# --- Runs and health

runs = table(
    "runs",
    required("started_at", UtcTime),
    Column("finished_at", UtcTime),
    required("version", Text),
)
feeds = Table(
    "feeds",
    metadata,
    Column("source", Text, primary_key=True),
    required("mark", JSON),
    required("notes", JSON),
    Column("read_at", UtcTime),
    Column("reconciled_at", UtcTime),
    Column("fed_at", UtcTime),  # when it last gave a new or changed record
    Column("newest_at", UtcTime),
)
problems = Table(
    "problems",
    metadata,
    Column("topic", Text, primary_key=True),
    required("audience", Text),
    required("message", Text),
    required("since", UtcTime),
    required("failures", Integer),
)
tallies = table(
    "tallies",
    required("run_id", Integer, index=True),
    required("records", Text),
    required("source", Text),
    required("status", Text),
    required("reason", Text),
    required("history", Boolean),
    required("corrected", Boolean),
    required("total", Integer),
)
remarks = table(
    "remarks", required("run_id", Integer, index=True), required("records", Text), required("body", LargeBinary)
)

# --- Records. `cases` is the only table that holds identifiers.

cases = table(
    "cases",
    required("records", Text),
    required("key_digest", BigInteger, unique=True),  # outlives erasure, and so blocks re-import
    required("erased", Boolean),
    *(Column(name, Text) for name in IDENTIFIERS),
    Column("listing", JSON(none_as_null=True)),  # a plan's or a field's row in its source, with its id and path
)
erased_patients = Table(
    "erased_patients", metadata, Column("digest", BigInteger, primary_key=True, autoincrement=False)
)


def _version_columns() -> list[Column[Any]]:
    return [
        required("case_id", Integer, index=True),
        required("run_id", Integer),
        required("source", Text),
        required("content", BigInteger),  # a digest of the row as the source gave it
        required("latest", Boolean),
        required("corrected", Boolean),
        required("status", Text),  # "" while it waits to be scored
        required("reason", Text),
    ]


ct_events = table(
    "ct_events",
    *_version_columns(),
    required("stream", BigInteger),
    required("exam", BigInteger, index=True),
    Column("acquired_s", BigInteger, index=True),  # seconds since 1970, UTC
    *(required(name, Text) for name in TEXT),
    *(Column(name, Double) for name in NUMBERS),
    required("predictors", Text),  # the site's further predictors as JSON, or ""
    Index("ix_ct_events_stream", "stream", "acquired_s"),
)
ct_scores = table(  # its id is that of the event's version
    "ct_scores",
    required("run_id", Integer),
    Column("model_id", Integer),
    required("status", Text),
    required("reason", Text),
    *(Column(name, Double) for name in SCORE_NUMBERS),
    required("flags", Text),
    Column("adjustments", Text),  # JSON, or "" for none; NULL in format 0001, which did not record them
)
documents = table(  # records that live in files: plans, and displacement fields
    "documents",
    *_version_columns(),
    required("records", Text),
    Column("occurred_at", UtcTime),
    Column("retry_since", UtcTime),  # set while its files cannot be read
    required("stream", Text),
    Column("scored_run_id", Integer),
    Column("model_id", Integer),
    Column("scores", JSON(none_as_null=True)),
)
extracts = table("extracts", required("body", LargeBinary))  # its id is that of the document

# --- The queue: the present state of what `finding_versions` and `reviews` record

findings = table(
    "findings",
    required("cause", Text, unique=True),
    required("records", Text),
    required("kind", Text),
    required("state", Text, index=True),  # open, closed, superseded or ended
    required("disposition", Text),
    Column("assignee", Text),
    required("scanner", Text),
    required("protocol", Text),
    required("onset", UtcTime),
    required("detected_at", UtcTime),
    required("opened_at", UtcTime),
    Column("dose_ratio", Double),
    required("severity", Double),
    required("urgent", Boolean),
    required("summary", Text),
    required("case_count", Integer),
    required("version_id", Integer),
    required("known_severity", Double),  # when it was last mailed or reviewed
    required("news", Text),  # "new", "worse" or "reopened" until it has been mailed
    required("accepted", Boolean),  # its control chart has taken the review into account
)
finding_cases = Table(
    "finding_cases",
    metadata,
    Column("finding_id", Integer, primary_key=True, autoincrement=False),
    Column("case_id", Integer, primary_key=True, autoincrement=False, index=True),
)

# --- The archive: append-only, each row linked into `chain`

finding_versions = table(
    "finding_versions",
    required("finding_id", Integer, index=True),
    required("run_id", Integer, index=True),
    required("at", UtcTime),
    required("change", Text),  # opened, updated, reopened, superseded or ended
    Column("body", LargeBinary),
)
models = table(
    "models",
    required("run_id", Integer),
    required("at", UtcTime),
    required("records", Text),
    required("role", Text),  # "model" or "charts"
    required("stream", Text),
    required("trained_on", Integer),
    required("training", Text),  # a digest of the training set and the settings
    required("body", LargeBinary),
    Column("recipe", Integer),  # see RecordKind.recipe; NULL in format 0001
)
rule_packs = table(  # also holds the model settings, under the name "settings"
    "rule_packs", required("run_id", Integer), required("at", UtcTime), required("name", Text), required("text", Text)
)
reports = table(
    "reports",
    Column("run_id", Integer),
    required("at", UtcTime),
    required("audience", Text),
    required("title", Text),
    required("file", Text, unique=True),  # under archive/
    required("sha256", Text),
)
reviews = table(  # a correction is a further row
    "reviews",
    required("finding_id", Integer, index=True),
    required("at", UtcTime),
    required("by", Text),
    required("step", Text),  # assigned, commented, closed, reopened, action-set, action-done or action-dropped
    required("disposition", Text),
    required("cause", Text),
    required("comment", Text),
    required("assignee", Text),
    required("action", Text),
    required("action_owner", Text),
    Column("action_due", Text),  # an ISO date
    Column("action_done", Text),  # an ISO date
)
erasures = table(  # the tombstone of an erasure
    "erasures",
    required("at", UtcTime),
    required("by", Text),
    required("scope", Text),
    required("cases", JSON),
    required("blanked", JSON),  # by table, then by id: the digest of each archived row after its data was removed
)
chain = table(
    "chain",
    required("subject", Text),  # the table
    required("row_id", Integer),
    required("digest", Text),
    required("head", Text),
)

# --- The review site's logins

accounts = table(
    "accounts",
    required("name", Text, unique=True),
    required("role", Text),  # viewer or reviewer
    required("password_hash", Text),
)

# --- On the way out

committee_months = Table("committee_months", metadata, Column("month", Text, primary_key=True))  # mailed, as YYYY-MM
unfiled = table("unfiled", required("body", LargeBinary))  # a report, by id, until its file is safely written
outbox = table(  # its id is that of the message's report
    "outbox",
    required("audience", Text),
    required("created_at", UtcTime),
    required("state", Text, index=True),  # waiting, sent or refused
    required("recipients", JSON),  # those still to be reached
    required("findings", JSON),  # those that it announces, until it has reached someone
    required("attempts", Integer),
    required("due_at", UtcTime),
    required("error", Text),
    Column("body", LargeBinary),
)
