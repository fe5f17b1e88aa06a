"""The `table` sink's options."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rowtailor.compiler.step import Transform
from rowtailor.connectors.mirror.checks import check_deliveries
from rowtailor.connectors.mirror.commits import METADATA_READ
from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.fence import fence
from rowtailor.connectors.mirror.modes import Mode, ModeName
from rowtailor.connectors.mirror.naming import Dialect, Naming
from rowtailor.connectors.mirror.reader import MirrorReader
from rowtailor.connectors.mirror.registry import TableRegistry
from rowtailor.connectors.mirror.session import Login
from rowtailor.connectors.mirror.sink import TableSink
from rowtailor.connectors.sink import Delivery, SinkContext, SinkOptions
from rowtailor.diagnostics import Code, Diagnostic, Outage, RowtailorError, SpecError, missing_extra
from rowtailor.events.protocols import Sink
from rowtailor.options import (
    IS_HOST_NAME,
    ConnectionName,
    Credential,
    DataName,
    LocalPath,
    Name,
    OptionKind,
    Port,
)
from rowtailor.options.tls import Tls
from rowtailor.options.urls import UrlOptions
from rowtailor.steps.keep import Keep, When

_FILES = ("sqlite", "duckdb")
_PORTS = {"postgresql": 5432, "mysql": 3306}
_EXAMPLES = "Write `url: sqlite:///mirror.db`, or `url: postgresql://user@host/database`."


class KeepsRows(SinkOptions):
    """A sink that holds the current row of each key."""

    def with_defaults(self, step: Transform) -> Transform:
        if (
            isinstance(step, Keep)
            and "on_leave" not in step.model_fields_set
            and _selects_rows(step)
        ):
            # Otherwise a row that stops matching would stay in the mirror as it last was.
            return step.model_copy(update={"on_leave": "delete"})
        return step


class TableSinkOptions(UrlOptions, KeepsRows):
    """Keeps a mirror of each table in SQLite, DuckDB, PostgreSQL or MySQL."""

    url_schemes: ClassVar[tuple[str, ...]] = (*_FILES, *_PORTS, "postgres")
    url_parameters: ClassVar[Mapping[str, str]] = {
        "schema": "schema",
        **dict.fromkeys(("currentschema", "searchpath"), "search_path"),
    }

    type: Literal["table"]
    dialect: Dialect | None = None
    """The kind of database. A `url` says it, and all that follows up to `tls`."""
    path: LocalPath | None = None
    """SQLite's or DuckDB's file."""
    host: Annotated[Name, IS_HOST_NAME, OptionKind.HOST] | None = None
    port: Port | None = None
    database: ConnectionName | None = None
    user: ConnectionName | None = None
    password: Credential | None = None
    tls: Tls | None = None
    """The default is to encrypt where the server can, unless PGSSLMODE asks for more."""
    schema_name: ConnectionName | None = Field(default=None, alias="schema")
    """The schema for the mirror's tables, which is created if missing. In MySQL, a database."""
    mode: ModeName = "current"
    """`soft_delete` keeps a deleted row, with `_deleted_at`. `history` keeps every version of a
    row, with `_valid_from` and `_valid_to`."""
    synced_at: bool = False
    """Add the column `_synced_at`, which says when the mirror last wrote each row."""
    adopt: bool = False
    """Take over tables that hold rows or have another owner. Their rows are overwritten."""
    names: dict[Name, DataName] = Field(default={}, examples=[{"archive.notes": "old_notes"}])
    """The mirror's name for a table or a destination. The default is the table's own."""

    @property
    def metadata_read(self) -> frozenset[str] | None:  # type: ignore[override]
        return None if self.mode == "current" else METADATA_READ

    @classmethod
    def _parse_url(cls, text: str, type_: str) -> dict[str, Any]:
        scheme, _, rest = text.strip().removeprefix("jdbc:").partition("://")
        dialect = scheme.lower().partition("+")[0]
        if dialect not in _FILES:
            dialect = "postgresql" if dialect == "postgres" else dialect
            parts = super()._parse_url(text, "mysql")
            if "search_path" in parts:
                schema = _only_schema_of(parts.pop("search_path"))
                if parts.setdefault("schema", schema) != schema:
                    raise ValueError("`url` names two schemas.", "Keep one of them.")
            return {"dialect": dialect, "port": _PORTS[dialect]} | parts
        if "?" in rest:
            raise ValueError(
                "A file's `url` takes no parameters.",
                "Take them out. DuckDB takes `schema` beside it.",
            )
        if not rest.startswith("/") or rest in ("/", "/:memory:"):
            raise ValueError(
                "`url` names no file.",
                f"Write {dialect}:///mirror.db, or with four slashes for an absolute path.",
            )
        return {"dialect": dialect, "path": rest[1:]}

    @model_validator(mode="after")
    def _require_a_database(self) -> Self:
        if self.schemas:
            raise ValueError("A mirror has its schemas in its tables.", "Take `schemas` out.")
        if self.url is not None:
            return self
        if self.dialect is None:
            raise ValueError("The sink names no database.", _EXAMPLES)
        for_servers = ("host", "port", "database", "user", "password", "tls")
        is_file = self.dialect in _FILES
        for name in ("path",) if is_file else ("host", "database"):
            if getattr(self, name) is None:
                raise ValueError(f"The sink names no {name}.", _EXAMPLES)
        for name in for_servers if is_file else ("path",):
            if getattr(self, name) is not None:
                raise ValueError(f"`{name}` means nothing to {self.dialect}.", "Take it out.")
        if self.schema_name and self.dialect == "sqlite":
            raise ValueError("SQLite has no schemas.", "Take `schema` out, or name another file.")
        if flaw := self.schema_name and self._naming().flaw_of(self.schema_name):
            raise ValueError(f"The name of the schema {flaw}.", "Choose another.")
        return self

    def open(self, context: SinkContext) -> Sink:
        options = self._with_url_read()
        database = options._database()
        fence(database, context)
        registry = TableRegistry(database, options._naming(), context, self.adopt)
        return TableSink(database, registry, context)

    def read_back(self, context: SinkContext, *, may_write: bool = False) -> MirrorReader:
        options = self._with_url_read()

        def connect() -> tuple[Database, TableRegistry]:
            database = options._database()
            # MySQL makes no temporary table in a read-only transaction.
            database.is_read_only = not may_write and options.dialect != "mysql"
            if may_write:
                fence(database, context, is_repair=True)
            return database, TableRegistry(database, options._naming(), context, self.adopt)

        return MirrorReader(connect)

    def check(self, deliveries: Sequence[Delivery]) -> Iterable[Diagnostic]:
        return check_deliveries(deliveries, self._naming())

    def inspect(self, context: SinkContext, deliveries: Sequence[Delivery]) -> list[Diagnostic]:
        try:
            options = self._with_url_read()
            with closing(options._database()) as database:
                database.is_read_only = True
                registry = TableRegistry(database, options._naming(), context, self.adopt)
                return registry.check(deliveries)
        except SpecError as error:
            return list(error.diagnostics)
        except Outage as outage:
            message = f"{outage.message} So it is not known whose the mirror's tables are."
            fix = "Check again once it can be reached. A run asks before it writes."
            return [Diagnostic(Code.SINK_NOTE, ("sink",), message, fix)]
        except RowtailorError as error:
            return [Diagnostic(Code.SINK_MISFIT, ("sink",), error.message, error.fix)]

    def _with_url_read(self) -> Self:
        options = self.with_url_read(("sink",))
        if self.url and options.path:
            raise RowtailorError("A file's `url` cannot be a secret.", "Write it in the spec.")
        return options

    def _naming(self) -> Naming:
        return Naming(self.dialect, self.names, self.schema_name, Mode(self.mode, self.synced_at))

    def _database(self) -> Database:
        try:
            if self.path and self.dialect == "sqlite":
                from rowtailor.connectors.sqlite.mirror import Sqlite

                return Sqlite(self.path)
            if self.path:
                from rowtailor.connectors.duckdb.mirror import DuckDb

                return DuckDb(self.path, self.schema_name)
            if self.dialect == "mysql":
                from rowtailor.connectors.mysql.mirror import MySql

                return MySql(self._login(), self.schema_name)
        except ModuleNotFoundError as error:
            if error.name not in ("duckdb", "pymysql"):
                raise
            raise missing_extra(str(self.dialect), f"A mirror in {self.dialect}") from error
        from rowtailor.connectors.postgres.mirror import Postgres

        return Postgres(self._login(), self.schema_name)

    def _login(self) -> Login:
        return Login(
            str(self.host),
            self.port or _PORTS[str(self.dialect)],
            str(self.database),
            self.user,
            self.password.reveal(("sink", "password")) if self.password else None,
            self.tls,
        )


def _selects_rows(step: Keep) -> bool:
    """Whether a filter says which rows there should be, as opposed to which changes."""
    templates = [step.when, *(rule.when for rule in step.rules if isinstance(rule, When))]
    lets_deletes_through = step.operations is None or {"update", "delete"} <= set(step.operations)
    return (
        bool(step.rules or step.when)
        and lets_deletes_through
        and not any(map(_reads_the_change, filter(None, templates)))
    )


def _reads_the_change(template: str) -> bool:
    # Jinja is loaded only for a spec that has a template.
    from rowtailor.compiler.templates.sandbox import STRICT
    from rowtailor.compiler.templates.template import parse_template

    return not {"before", "op", "source"}.isdisjoint(parse_template(template, STRICT).variables)


def _only_schema_of(search_path: str) -> str:
    """As PostgreSQL reads a search path: a name is in lower case unless it is quoted."""
    if match := re.fullmatch(r'(\w+)|"([^"$]+)"', search_path.strip()):
        return match[2] or match[1].lower()
    raise ValueError("The search path in `url` is not one schema.", "Write ?schema=NAME.")
