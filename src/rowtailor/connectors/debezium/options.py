"""The options that all databases on Debezium's engine share, except PostgreSQL."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from rowtailor.capture.limits import LIMITS
from rowtailor.capture.source import SourceOptions, with_text_decimals
from rowtailor.compiler.equivalent import Properties
from rowtailor.connectors.debezium.advanced import Advanced
from rowtailor.connectors.debezium.tls_properties import KeyStores
from rowtailor.diagnostics import Code, Diagnostic, SpecError
from rowtailor.events.envelopes import to_enveloped
from rowtailor.events.patterns import to_table_regex
from rowtailor.events.table import TableSchema, is_table_match
from rowtailor.options import (
    IS_HOST_NAME,
    ConnectionName,
    Credential,
    DataName,
    JdbcName,
    OneOrMore,
    OptionKind,
    Port,
    Secret,
)
from rowtailor.options.tls import Tls
from rowtailor.options.urls import UrlOptions
from rowtailor.steps.values import Values

SNAPSHOT_MODES = {"initial": "initial", "never": "no_data", "only": "initial_only"}


class DatabaseOptions(UrlOptions, SourceOptions):
    type: str
    host: Annotated[str, Field(pattern=r"^[\w.:%-]+$"), IS_HOST_NAME, OptionKind.HOST] = "localhost"
    port: Port | None = None
    database: JdbcName | None = None
    user: ConnectionName | None = None
    password: Credential | None = None
    tls: Tls | None = None
    tables: Annotated[OneOrMore[DataName], Field(min_length=1)] = Field(default=["*"])
    """The tables or collections to capture. Globs work."""
    snapshot: Literal["initial", "never", "only"] = "initial"
    """Whether the rows that exist are delivered first, not at all, or with nothing after."""
    advanced: Annotated[Advanced, OptionKind.RAW_PROPERTIES] = Field(default={})
    """Raw Debezium properties."""

    connector_class: ClassVar[str]
    property_names: ClassVar[Mapping[str, str]]
    """The connector's property for each option that maps to just one."""
    required_keys: ClassVar[tuple[str, ...]] = ()
    """The options that connecting requires. A check against a schema file does not need them."""
    tls_modes: ClassVar[tuple[str, ...] | None] = None
    """The TLS modes that the connector supports, or None for all."""
    has_history: ClassVar[bool] = False
    """Whether the connector keeps a schema history."""
    key_stores: ClassVar[KeyStores] = KeyStores()
    snapshot_modes: ClassVar[Mapping[str, str]] = SNAPSHOT_MODES
    tables_property: ClassVar[str] = "table.include.list"
    schemas_property: ClassVar[str] = "schema.include.list"
    """The property that filters the first part of a table's name, its schema or database."""
    fixed_properties: ClassVar[Mapping[str, str]] = {}
    """Set in a run and in an export, where the connector's default would misstate values."""
    reserved: ClassVar[tuple[str, ...]] = ()
    """Globs of the further properties that `advanced` may not set for this connector."""

    @classmethod
    def is_reserved(cls, name: str) -> bool:
        patterns = (
            *cls.property_names.values(),
            cls.tables_property,
            *cls.fixed_properties,
            *cls.reserved,
        )
        return any(fnmatchcase(name.strip(), pattern) for pattern in patterns)

    @field_validator("advanced")
    @classmethod
    def _refuse_reserved(cls, advanced: dict[str, str]) -> dict[str, str]:
        for name in filter(cls.is_reserved, advanced):
            fix = "Take it out: the keys under `source` decide it, or Rowtailor does."
            raise ValueError(f'"{name}" cannot be set here.', fix, Code.RESERVED_PROPERTY)
        return advanced

    @field_validator("tls")
    @classmethod
    def _require_known_tls(cls, tls: Tls | None) -> Tls | None:
        if tls and cls.tls_modes and tls.mode not in cls.tls_modes:
            message = f"This database's connector has no mode `{tls.mode}`."
            raise ValueError(message, f"Choose {' or '.join(cls.tls_modes)}.")
        if tls and cls.tls_modes and tls.effective_mode not in cls.tls_modes:
            message = "With `require`, this database's connector would pass over `ca`."
            raise ValueError(message, "Choose verify_full.", Code.INSECURE_CONNECTION)
        if tls and tls.cert and cls.key_stores.trust and not cls.key_stores.key:
            message = "This database's connector takes no client certificate."
            raise ValueError(message, "Leave `cert` and `key` out.")
        return tls

    @property
    def title(self) -> str:
        return LIMITS[self.type].title

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def table_patterns(self) -> list[str]:
        return self.tables

    @property
    def full_patterns(self) -> list[str]:
        """The patterns as the connector needs them."""
        return self.tables

    def require_connection(self) -> None:
        fix = "Add it under `source`."
        missing = [
            Diagnostic(Code.MISSING_KEY, ("source",), f"{self.title} needs `{name}`.", fix)
            for name in self.required_keys
            if getattr(self, name) is None
        ]
        if missing:
            raise SpecError(missing)

    def to_properties(self) -> Properties:
        """The properties for the connection and tables, except TLS files. No secret is read."""
        self.require_connection()
        return {
            **to_named_properties(self, self.property_names),
            self.tables_property: ",".join(map(to_table_regex, self.full_patterns)),
            **self.fixed_properties,
        }

    @classmethod
    def take_options(cls, properties: Properties) -> dict[str, Any]:
        """For `import`: remove this database's further properties, and give them as options."""
        return {}

    def as_sent(self, tables: Sequence[TableSchema], values: Values) -> list[TableSchema]:
        limits = LIMITS[self.type]
        tables = [
            table
            if table.connector == limits.connector
            else _for_connector(table, limits.connector)
            for table in tables
        ]
        has_text = limits.formats["decimals"][0] == "text"
        return [with_text_decimals(table) if has_text else table for table in tables]


class CatalogOptions(DatabaseOptions):
    """A database whose catalog Rowtailor reads through a Python driver: MySQL and MongoDB."""

    database: JdbcName | None = None
    """The database of those `tables` that name none."""

    can_resnapshot: ClassVar[bool] = True

    @property
    def full_patterns(self) -> list[str]:
        return in_database(self.tables, self.database)

    @property
    def database_patterns(self) -> list[str]:
        return list(dict.fromkeys(each.partition(".")[0] for each in self.full_patterns))

    def select(self, names: Iterable[str]) -> list[str]:
        patterns = self.full_patterns
        return [name for name in names if any(is_table_match(name, p) for p in patterns)]


class ChunkedOptions(CatalogOptions):
    """A database whose snapshots Rowtailor takes itself, in chunks."""

    exclude_tables: OneOrMore[DataName] = Field(default=[])
    """The tables to leave out, although `tables` matches them. Globs work."""
    snapshot_rows_per_second: Annotated[int, Field(gt=0)] | None = None
    """The most rows that snapshots read in a second."""
    on_rewrite: Literal["snapshot", "stop", "warn"] = "snapshot"
    """What happens when a table's rows have changed without events, as by ALTER TABLE."""

    @property
    def excluded_patterns(self) -> list[str]:
        return in_database(self.exclude_tables, self.database)

    def select(self, names: Iterable[str]) -> list[str]:
        excluded = self.excluded_patterns
        return [n for n in super().select(names) if not any(is_table_match(n, p) for p in excluded)]


def to_named_properties(options: SourceOptions, names: Mapping[str, str]) -> Properties:
    given = {name: getattr(options, option) for option, name in names.items()}
    return {
        name: value if isinstance(value, Secret) else str(value)
        for name, value in given.items()
        if value is not None
    }


def in_database(patterns: Iterable[str], database: str | None) -> list[str]:
    """Put the database in front of each pattern that names none."""
    return [each if "." in each else f"{database or '*'}.{each}" for each in patterns]


def _for_connector(table: TableSchema, connector: str) -> TableSchema:
    """The same columns as another connector would send them, with its kind of before image."""
    columns, key = table.row.fields, list(table.key.fields if table.key else ())
    moved = to_enveloped(table.name, table.destination, connector, columns, key)
    return replace(moved, identity=frozenset(key if connector == "mongodb" else columns))
