"""The console's tables. A change here needs a file in `migrations/versions`."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

metadata = MetaData()


def now() -> datetime:
    return datetime.now(UTC)


class UtcDateTime(TypeDecorator[datetime]):
    """Stored in UTC with no zone, since SQLite has none."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def _key(name: str, type_: Any = Text) -> Column[Any]:
    return Column(name, type_, primary_key=True)


def _required(name: str, type_: Any = Text) -> Column[Any]:
    return Column(name, type_, nullable=False)


def _timestamp(name: str) -> Column[Any]:
    return Column(name, UtcDateTime, nullable=False, default=now)


def _belongs_to(owner: str, *, is_key: bool = False) -> Column[Any]:
    target = ForeignKey(f"{owner}s.name", ondelete="CASCADE")
    return Column(owner, Text, target, nullable=False, primary_key=is_key)


users = Table(
    "users",
    metadata,
    _key("name"),
    _required("role"),
    _required("password_hash"),
    # For single sign-on: the issuer and its id of the person. The hash is then empty.
    Column("subject", Text),
    _timestamp("created_at"),
)
credentials = Table(
    "credentials",
    metadata,
    _key("id"),
    Column("digest", Text, nullable=False, unique=True),
    _belongs_to("user"),
    Column("label", Text),  # A token has one, and a browser's session does not.
    _timestamp("created_at"),
    Column("expires_at", UtcDateTime),
)
audit = Table(
    "audit",
    metadata,
    _key("id", Integer),
    _timestamp("at"),
    _required("user"),
    _required("action"),
    _required("outcome"),
    _required("details", JSON),
    Index("audit_by_user", "user", "at"),
)
settings = Table("settings", metadata, _key("name"), _required("value"))
secrets = Table(
    "secrets",
    metadata,
    _key("name"),
    _required("encrypted", LargeBinary),
    _required("hosts", JSON),
    _required("author"),
    _timestamp("updated_at"),
)
environments = Table(
    "environments",
    metadata,
    _key("name"),
    _required("needs_approval", Boolean),
    _timestamp("created_at"),
)
templates = Table(
    "templates",
    metadata,
    _key("name"),
    _required("description"),
    _required("text"),
    _required("author"),
    _timestamp("updated_at"),
)
pipelines = Table(
    "pipelines",
    metadata,
    _key("name"),
    _required("text"),
    _required("revision", Integer),
    _required("author"),
    _timestamp("updated_at"),
    Column("id", Text, nullable=False, server_default=""),
)
edits = Table(
    "edits",
    metadata,
    _belongs_to("pipeline", is_key=True),
    _belongs_to("user", is_key=True),
    _key("environment"),  # It is empty for an edit of the draft.
    _required("base"),
    _required("encrypted", LargeBinary),
)
# A row outlives its pipeline, since a new pipeline of that name is not what the user knows either.
known_drafts = Table("known_drafts", metadata, _key("pipeline"), _key("user"), _required("digest"))
schema_files = Table(
    "schema_files",
    metadata,
    _belongs_to("pipeline", is_key=True),
    _required("content", LargeBinary),
    _required("author"),
    _timestamp("updated_at"),
)
versions = Table(
    "versions",
    metadata,
    _belongs_to("pipeline", is_key=True),
    _key("number", Integer),
    _required("environment"),
    _required("author"),
    _timestamp("created_at"),
    _required("note"),
    _required("proposal", JSON),
    _required("schemas", LargeBinary),
    # Only the columns below are ever updated.
    _required("status"),
    Column("reviewer", Text),
    Column("comment", Text),
)
deployments = Table(
    "deployments",
    metadata,
    _belongs_to("pipeline", is_key=True),
    _belongs_to("environment", is_key=True),
    _required("version", Integer),
    Column("previous_version", Integer),
    _required("is_paused", Boolean),
    _timestamp("deployed_at"),
)
metrics = Table(
    "metrics",
    metadata,
    _belongs_to("pipeline", is_key=True),
    _belongs_to("environment", is_key=True),
    Column("at", UtcDateTime, primary_key=True, default=now),
    _required("events_per_s", Float),
    Column("lag_bytes", BigInteger),
    Column("retained_wal_bytes", BigInteger),
    Column("lag_offsets", BigInteger),
    Column("lag_seconds", BigInteger),
)
alerts = Table(
    "alerts",
    metadata,
    _key("id", Integer),
    _belongs_to("pipeline"),
    _belongs_to("environment"),
    _required("kind"),
    _required("message"),
    _required("problems", JSON),
    _timestamp("raised_at"),
    Column("cleared_at", UtcDateTime),
    Column("sent_at", UtcDateTime),
    Column("send_error", Text),
)
