"""The console's database: SQLite in its folder, or PostgreSQL by URL."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from pydantic import TypeAdapter
from pydantic_core import to_json
from sqlalchemy import Connection, Executable, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from rowtailor.console.core.errors import Conflict, NotFound
from rowtailor.diagnostics import RowtailorError

Record = TypeVar("Record")

_MIGRATIONS = Path(__file__).with_name("migrations")
_DRIVERS = {
    "sqlite": "sqlite",
    "postgresql": "postgresql+psycopg",
    "postgres": "postgresql+psycopg",
}
_adapter_for: Any = cache(TypeAdapter)


class Store:
    def __init__(self, url: str) -> None:
        """Connect, and bring the tables up to date."""
        try:
            parsed = make_url(url)
            parsed = parsed.set(drivername=_DRIVERS[parsed.get_backend_name()])
        except (ArgumentError, KeyError, ValueError):
            fix = "Write postgresql://user:password@host/database, or leave it out for SQLite."
            raise RowtailorError("The console's database URL cannot be used.", fix) from None
        self._is_sqlite = parsed.drivername == "sqlite"
        if not self._is_sqlite:
            parsed = parsed.set(query={"connect_timeout": "10", **parsed.query})
        self.engine = create_engine(
            parsed,
            pool_pre_ping=True,
            hide_parameters=True,
            json_serializer=lambda value: to_json(value).decode(),
        )
        if self._is_sqlite:
            event.listen(self.engine, "connect", _set_up_sqlite)
        self._migrate()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        try:
            with self.transaction() as connection:
                if self._is_sqlite:  # Otherwise sqlite3 runs DDL outside the transaction.
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except CommandError as error:
            cause = "The console's database is from a newer Rowtailor."
            raise RowtailorError(cause, "Upgrade Rowtailor.") from error

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                yield connection
        except IntegrityError as error:
            raise Conflict("Someone changed this at the same time.", "Try again.") from error
        except PoolTimeout as error:
            raise RowtailorError("The console's database is too busy.", "Try again.") from error
        except DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]
            fix = "Check its URL, its user's privileges, its server and its disk."
            raise RowtailorError(f"Cannot use the console's database: {cause}", fix) from error

    def execute(self, statement: Executable) -> int:
        """Return the number of rows that were changed."""
        with self.transaction() as connection:
            return connection.execute(statement).rowcount

    def add(self, table: Table, **values: Any) -> None:
        self.execute(table.insert().values(values))

    def add_named(self, table: Table, name: str, **values: Any) -> None:
        try:
            self.add(table, name=name, **values)
        except Conflict:
            cause = f'The {table.name.removesuffix("s")} "{name}" already exists.'
            raise Conflict(cause, "Choose another name.") from None

    def put(self, table: Table, **values: Any) -> None:
        """Add a row, or replace the one that has its key."""
        statement = (sqlite if self._is_sqlite else postgresql).insert(table).values(values)
        self.execute(statement.on_conflict_do_update(index_elements=table.primary_key, set_=values))

    def remove(self, table: Table, name: str) -> None:
        if not self.execute(table.delete().where(table.c.name == name)):
            raise _no_such(table, name)

    def scalar(self, query: Executable) -> Any:
        with self.transaction() as connection:
            return connection.scalar(query)

    def all(self, type_: type[Record], query: Executable) -> list[Record]:
        """The rows as dataclasses. Columns that the class does not have are left out."""
        with self.transaction() as connection:
            rows = connection.execute(query).mappings().all()
        return [_adapter_for(type_).validate_python(dict(row)) for row in rows]

    def named(self, type_: type[Record], table: Table, name: str) -> Record:
        for record in self.all(type_, table.select().where(table.c.name == name)):
            return record
        raise _no_such(table, name)


def _no_such(table: Table, name: str) -> NotFound:
    return NotFound(f'There is no {table.name.removesuffix("s")} "{name}".', "Check the name.")


def _set_up_sqlite(connection: Any, _: object) -> None:
    for pragma in ("busy_timeout = 30000", "journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
