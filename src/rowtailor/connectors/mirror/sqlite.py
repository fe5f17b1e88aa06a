"""A mirror in SQLite. What it has no exact type for, such as a decimal, is text."""

import math
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from rowtailor.connectors.mirror.cells import Cells, Write
from rowtailor.connectors.mirror.database import Names, Table, refused_row
from rowtailor.connectors.mirror.files import FileDatabase
from rowtailor.connectors.mirror.types import NUMBERS, ColumnType, Kind
from rowtailor.diagnostics import Outage, RowtailorError

_BUSY_TIMEOUT_S = 2
_OUTAGES = ("BUSY", "LOCKED", "FULL", "IOERR", "NOMEM", "PROTOCOL")
_REFUSALS = ("CONSTRAINT", "MISMATCH", "TOOBIG")


class Sqlite(FileDatabase):
    product, dialect = "SQLite", "sqlite"
    _pairs_definition = "c0 text PRIMARY KEY, c1 text"
    driver_errors = (sqlite3.Error,)
    sql_types: ClassVar[Mapping[Kind, str]] = {
        "boolean": "BOOLEAN",
        "integer": "INTEGER",
        "float": "REAL",
        "text": "TEXT",
        "bytes": "BLOB",
        "bits": "BLOB",
    }

    def _open(self) -> Any:
        connection = sqlite3.connect(self._path, _BUSY_TIMEOUT_S, isolation_level=None)
        if self.is_read_only:
            connection.execute("PRAGMA query_only = ON")
            return connection
        # With a write-ahead log, readers and the pipeline do not wait for each other.
        for setting in (
            "journal_mode = WAL",
            "synchronous = FULL",
            "temp_store = MEMORY",
            "foreign_keys = OFF",
        ):
            connection.execute(f"PRAGMA {setting}")
        # Otherwise a view on a table keeps it from being rebuilt.
        connection.execute("PRAGMA legacy_alter_table = ON")
        return connection

    def _explain(self, error: Any) -> RowtailorError:
        # SQLite's messages name columns and constraints, never values.
        code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
        if code.startswith(_REFUSALS):
            return refused_row(self.title, str(error))
        if code.startswith(_OUTAGES):
            fix = "Make room on the disk, or end the other writer's transaction."
            return Outage(f"Cannot write to {self.title}: {error}.", fix)
        # Python's own message quotes a stored text that is not UTF-8.
        return self._unusable(str(error).partition(" with text ")[0])

    def _begin(self, changes_tables: bool) -> None:
        self.run("BEGIN" if self.is_read_only else "BEGIN IMMEDIATE")

    def compact(self, names: Names) -> None:
        with self._connected():
            self.run("PRAGMA temp_store = FILE")  # VACUUM makes a copy of the whole database.
            self.run("VACUUM")
            self.run("PRAGMA temp_store = MEMORY")
            ((is_busy, _, _),) = self.run("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_busy:
            raise Outage(
                f"Cannot clear hidden values out of {self.title} while a reader is using them.",
                "End the other program's transaction.",
            )

    def _as_exact_text(self, column: str) -> str:
        return f"CAST({column} AS TEXT) COLLATE BINARY"

    def _catalog(self, name: str) -> Iterable[Any]:
        return self.run(f"SELECT name, type, pk FROM pragma_table_info({self.literal(name)})")

    def _definitions_of(self, name: str) -> Iterable[Cells]:
        return self.run(
            "SELECT sql FROM sqlite_master WHERE type = 'table'"
            f" AND name = {self.literal(name)} COLLATE NOCASE"
        )

    def _attached_to(self, table: Table) -> list[str]:
        rows = self.run(
            "SELECT sql FROM sqlite_master WHERE type IN ('index', 'trigger') AND sql IS NOT NULL"
            f" AND lower(tbl_name) = lower({self.literal(table.name)})"
        )
        return [statement for (statement,) in rows]

    def writer(self, type_: ColumnType) -> Write:
        return _write_float if type_.kind == "float" else super().writer(type_)

    def insert(self, table: Table, columns: Names, rows: Sequence[Cells]) -> None:
        into = f"{self.quote(table.name)} ({self._list(columns)})"
        places = ", ".join("?" * len(columns))
        try:
            self._connection.executemany(f"INSERT INTO {into} VALUES ({places})", rows)
        except OverflowError:
            raise refused_row(self.title, "an integer has more than 64 bits") from None

    def widen(self, table: Table, column: str, before: ColumnType) -> None:
        name = self.quote(column)
        if before.kind == "float":
            # SQLite's own text for a REAL has only 15 digits.
            self._connection.create_function("shortest", 1, repr)
            value = f"shortest({name})"
        elif table.columns[column].kind != "json" or before.kind in NUMBERS:
            value = name
        elif before.kind == "boolean":
            value = f"iif({name}, 'true', 'false')"
        else:
            value = f"json_quote({name})"
        self._rebuild(table, column, f"iif({name} IS NULL, NULL, {value})")


def _write_float(value: float) -> float | str:
    """SQLite would store a NaN as null."""
    return "NaN" if math.isnan(value) else float(value)
