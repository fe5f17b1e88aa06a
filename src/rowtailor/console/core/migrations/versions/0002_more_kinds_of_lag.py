"""Kafka tells its lag in records, and MongoDB in seconds."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for name in ("lag_offsets", "lag_seconds"):
        op.add_column("metrics", sa.Column(name, sa.BigInteger))
