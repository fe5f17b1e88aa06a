"""The options of the `postgres` source."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field

from rowtailor.capture.source import (
    Pipeline,
    SourceOptions,
    with_full_identity,
    with_text_decimals,
)
from rowtailor.connectors.debezium.advanced import Advanced
from rowtailor.events.table import TableSchema
from rowtailor.options import (
    ConnectionName,
    Credential,
    DataName,
    JdbcName,
    OneOrMore,
    OptionKind,
    Port,
)
from rowtailor.options.hosts import require_network_hosts, split_hosts
from rowtailor.options.tls import Tls
from rowtailor.options.urls import UrlOptions
from rowtailor.steps.values import Values


def _require_plain_name(name: str) -> str:
    # PostgreSQL allows only these in a slot's name, and Debezium does not quote others safely.
    if not re.fullmatch(r"[a-z0-9_]{1,63}", name):
        raise ValueError(
            f'"{name}" is not a name that Rowtailor can use.',
            "Use up to 63 lower-case letters, digits and underscores.",
        )
    return name


PlainName = Annotated[str, AfterValidator(_require_plain_name)]


class PostgresOptions(UrlOptions, SourceOptions):
    """Captures from PostgreSQL 14 or later, by logical replication."""

    type: Literal["postgres"]
    engine: Literal["native", "debezium"] | None = None
    """What reads the changes. The default is `native`, unless the spec needs Debezium."""
    host: Annotated[str, AfterValidator(require_network_hosts), OptionKind.HOST] = "localhost"
    """The server, or a list such as `db1,db2:5433`, of which the primary is used."""
    port: Port = 5432
    database: JdbcName
    user: ConnectionName
    password: Credential | None = None
    """If left out, PGPASSWORD or the password file is used, as in psql."""
    tls: Tls = Field(default_factory=lambda: Tls(mode="prefer"))
    """If left out, PGSSLMODE and the other PG* variables decide, as in psql."""
    tables: Annotated[OneOrMore[DataName], Field(min_length=1)]
    """The tables to capture, as `schema.table`. Globs work."""
    exclude_tables: OneOrMore[DataName] = Field(default=[])
    """The tables to leave out, although `tables` matches them. Globs work."""
    snapshot: Literal["initial", "never", "only"] = "initial"
    """Whether the rows that exist are delivered first, not at all, or with nothing after."""
    snapshot_rows_per_second: Annotated[int, Field(gt=0)] | None = None
    """The most rows that snapshots read in a second."""
    on_rewrite: Literal["snapshot", "stop", "warn"] = "snapshot"
    """What happens when a table's rows have changed without events, as by ALTER TABLE."""
    removed_partitions: Literal["delete", "keep"] = "delete"
    """Whether a mirror loses the rows of a partition that is detached, dropped or truncated."""
    slot: Annotated[PlainName, OptionKind.EXCLUSIVE] | None = None
    """A replication slot that exists. Rowtailor reads from it, and never drops it."""
    publication: Annotated[PlainName, OptionKind.CONNECTION] | None = None
    """A publication that exists. Rowtailor never alters or drops it."""
    advanced: Annotated[Advanced, OptionKind.RAW_PROPERTIES] = Field(default={})
    """Raw Debezium properties. They choose its engine."""

    url_schemes: ClassVar[tuple[str, ...]] = ("postgresql",)
    url_parameters: ClassVar[Mapping[str, str]] = {"schema": "schema", "currentschema": "schema"}
    takes_host_list: ClassVar[bool] = True
    can_resnapshot: ClassVar[bool] = True

    @classmethod
    def _join(cls, written: dict[str, Any], parts: dict[str, Any]) -> dict[str, Any]:
        """A URL's `schema` is that of the `tables` that name none."""
        schema, tables = parts.pop("schema", None), written.get("tables")
        if schema and re.search(r'[,.*?"]', schema):
            raise ValueError("The `schema` of `url` is not one schema's name.", "Take it out.")
        if schema and tables:
            patterns = [
                f"{schema}.{each}" if isinstance(each, str) and "." not in each else each
                for each in (tables if isinstance(tables, list) else [tables])
            ]
            written = written | {"tables": patterns}
        return super()._join(written, parts)

    @property
    def addresses(self) -> list[tuple[str, int]]:
        return split_hosts(self.host, self.port)

    def at(self, host: str, port: int) -> Self:
        """The same options for one of the `addresses`."""
        return self.model_copy(update={"host": host, "port": port})

    @property
    def written_tls(self) -> Tls | None:
        """None if the spec leaves TLS to libpq's environment."""
        return self.tls if "tls" in self.model_fields_set else None

    def runs_debezium(self, pipeline: Pipeline) -> bool:
        is_needed = bool(self.advanced or pipeline.engine_steps)
        return self.engine == "debezium" or (self.engine is None and is_needed)

    @property
    def table_patterns(self) -> list[str]:
        return self.tables

    def as_sent(self, tables: Sequence[TableSchema], values: Values) -> list[TableSchema]:
        if self.snapshot == "only":  # No delete ever comes, so none lacks a column.
            tables = list(map(with_full_identity, tables))
        return list(tables if values.decimals == "bytes" else map(with_text_decimals, tables))


def to_own_name(pipeline: str, environment: str | None) -> str:
    """The default name of the slot and of the publication."""
    parts = filter(None, ("rowtailor", pipeline, environment))
    return re.sub(r"[^a-z0-9]", "_", "_".join(parts).lower())
