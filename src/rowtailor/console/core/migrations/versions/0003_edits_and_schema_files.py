"""Edits that are in no draft, uploaded schema files, pipelines' ids and the webhook's failures."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def _owner(name: str) -> sa.Column[str]:
    target = sa.ForeignKey(f"{name}s.name", ondelete="CASCADE")
    return sa.Column(name, sa.Text, target, primary_key=True)


def upgrade() -> None:
    op.add_column("pipelines", sa.Column("id", sa.Text, nullable=False, server_default=""))
    op.add_column("alerts", sa.Column("send_error", sa.Text))
    op.create_table(
        "edits",
        _owner("pipeline"),
        _owner("user"),
        sa.Column("environment", sa.Text, primary_key=True),
        sa.Column("base", sa.Text, nullable=False),
        sa.Column("encrypted", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "schema_files",
        _owner("pipeline"),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("updated_at", sa.DateTime, nullable=False),
    )
