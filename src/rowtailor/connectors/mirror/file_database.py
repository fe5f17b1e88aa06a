"""What SQLite and DuckDB share: a file, and an ALTER TABLE that cannot change every column."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.naming import OWN_PREFIX
from rowtailor.connectors.mirror.types import Table
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.diagnostics import RowtailorError


class FileDatabase(Database):
    product: ClassVar[str]

    def __init__(self, path: Path, schema: str | None = None) -> None:
        self._path, self.schema = path, schema
        self.title = f"{self.product}'s {path}"
        self._last_seen: tuple[int, int] | None = None
        """The file's inode and time of change, when it was last opened or closed."""

    @property
    def exists(self) -> bool:
        try:
            return self._path.exists()
        except OSError as error:
            raise self._unusable(str(error.strerror)) from error

    def current_schema(self) -> str:
        return self.schema or "main"

    def fold_table_name(self, name: str) -> str:
        return name.encode().lower().decode()  # Only the case of ASCII letters is ignored.

    @abstractmethod
    def _open(self) -> Any: ...

    def _connect(self) -> Any:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            connection = self._open()
        except OSError as error:
            raise self._unusable(str(error.strerror)) from error
        self._last_seen = self._look()
        return connection

    def close(self) -> None:
        is_ours = self._connection is not None and not self._is_replaced()
        super().close()
        if is_ours:
            self._last_seen = self._look()

    def refresh(self) -> bool:
        """Opening a DuckDB file for nothing would lock its readers out."""
        if self._is_replaced():
            self.close()  # The connection would go on with the file that is gone.
        return self._connection is not None or self._look() != self._last_seen

    def _is_replaced(self) -> bool:
        now, last = self._look(), self._last_seen
        return not (now and last and now[0] == last[0])

    def _look(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = self._path.stat()
            return status.st_ino, status.st_ctime_ns
        return None

    def _unusable(self, cause: str) -> RowtailorError:
        fix = f"Name a {self.product} file that this user can write to."
        return RowtailorError(f"Cannot write to {self.title}: {cause}.", fix)

    def create_key_list(self, table: Table, name: str) -> None:
        listed, index = self.quote(name), self.quote(f"{name}_key")
        self.run(f"CREATE TABLE {listed} AS {self.select_keys(table.key, table.name)} LIMIT 0")
        self.run(f"CREATE UNIQUE INDEX {index} ON {listed} ({self._list(table.key)})")

    def select_last(
        self, table: Table, order: str, selected: str, keys: Sequence[SqlRow]
    ) -> list[SqlRow]:
        """SQLite has no LATERAL, and DuckDB would sort for it."""
        rows, match = f"{self.quote(table.name)} AS t", self._keys_match(table)
        return self.run(
            f"SELECT {selected} FROM {self._stage_keys(table, keys)} AS s {self.ordered_join}"
            f" {rows} ON {match} AND t.{order} = (SELECT max(t.{order}) FROM {rows} WHERE {match})"
        )

    @abstractmethod
    def _attached_to(self, table: Table) -> list[str]:
        """The statements that made its indexes and triggers."""

    def _rebuild(self, table: Table, column: str, expression: str) -> None:
        """Change a column's type by way of a copy of its table."""
        found, attached = self.find(table.name), self._attached_to(table)
        assert found is not None
        name = next(name for name in found.sql_types if name.lower() == column.lower())
        copy = replace(table, name=f"{OWN_PREFIX}copy", key=found.key)
        self._create(copy, {**found.sql_types, name: self.sql_type(table, column)})
        values = ", ".join(expression if n == name else self.quote(n) for n in found.sql_types)
        old, new = self.quote(table.name), self.quote(copy.name)
        self.run(f"INSERT INTO {new} SELECT {values} FROM {old}")
        self.drop(table.name)
        for statement in (f"ALTER TABLE {new} RENAME TO {old}", *attached):
            self.run(statement)
