"""Models carry their recipe, CT scores their adjustments, exams have an index, and mailed months a table."""

import re
from datetime import datetime

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("models", sa.Column("recipe", sa.Integer()))
    op.add_column("ct_scores", sa.Column("adjustments", sa.Text()))
    op.create_index("ix_ct_events_exam", "ct_events", ["exam"])
    op.execute("UPDATE feeds SET reconciled_at = NULL")  # a full read finds the rows that stray quotes hid
    months = op.create_table("committee_months", sa.Column("month", sa.Text(), primary_key=True))

    # Format 0001 kept a mailed month only at the end of its email's subject.
    subjects = sa.text("SELECT title FROM reports WHERE audience = 'committee' AND file LIKE '%.eml'")
    names = {name for title in op.get_bind().scalars(subjects) for name in re.findall(r"\w+ \d{4}$", title)}
    op.bulk_insert(months, [{"month": f"{datetime.strptime(name, '%B %Y'):%Y-%m}"} for name in sorted(names)])
