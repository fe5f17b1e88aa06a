"""The draft that each user last saved or ran preflight on."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "known_drafts",
        sa.Column("pipeline", sa.Text, primary_key=True),
        sa.Column("user", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
    )
