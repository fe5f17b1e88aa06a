"""A mirror in SQLite. What it has no exact type for, such as a date, is text."""

import math
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, ClassVar

from rowtailor.connectors.mirror.database import Names, refused_row
from rowtailor.connectors.mirror.file_database import FileDatabase
from rowtailor.connectors.mirror.safety import TableProblem, not_a_table
from rowtailor.connectors.mirror.types import NUMBERS, ColumnType, Kind, Table
from rowtailor.connectors.mirror.values import SqlRow, Write, write_decimal, write_timestamptz
from rowtailor.diagnostics import Outage, RowtailorError

_BUSY_TIMEOUT_S = 2
_REAL_DIGITS = 15
_OUTAGES = ("BUSY", "LOCKED", "FULL", "IOERR", "NOMEM", "PROTOCOL")
_REFUSALS = ("CONSTRAINT", "MISMATCH", "TOOBIG")
_QUOTES_AND_COMMENTS = re.compile(
    r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?\*/""", re.DOTALL
)


class Sqlite(FileDatabase):
    product, dialect = "SQLite", "sqlite"
    pairs_definition = "c0 text PRIMARY KEY, c1 text"
    _exact, _equal = "{} COLLATE BINARY", "{} IS {}"
    just_after, ordered_join = "just_after({})", "CROSS JOIN"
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
        connection.create_function("just_after", 1, _just_after)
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

    def as_exact_text(self, column: str) -> str:
        return f"CAST({column} AS TEXT) COLLATE BINARY"

    def _catalog(self, name: str) -> Iterable[Any]:
        return self.run(f"SELECT name, type, pk FROM pragma_table_info({self.literal(name)})")

    def _from_master(self, name: str) -> str:
        named = f"name = {self.literal(name)} COLLATE NOCASE"
        return f"FROM sqlite_master WHERE type IN ('table', 'view') AND {named}"

    def not_null_columns(self, name: str) -> Iterable[SqlRow]:
        return self.run(f'SELECT name FROM pragma_table_info({self.literal(name)}) WHERE "notnull"')

    def _definitions_of(self, name: str) -> Iterable[SqlRow]:
        return self.run(f"SELECT sql {self._from_master(name)}")

    def side_effects(self, name: str) -> Iterator[TableProblem]:
        """No delete cascades, since this connection leaves foreign keys off."""
        for (type_,) in self.run(f"SELECT type {self._from_master(name)} AND NOT rootpage"):
            yield not_a_table("a view" if type_ == "view" else "a virtual table")

    def merging_constraints(self, wanted: Table) -> Iterator[TableProblem]:
        for (sql,) in self._definitions_of(wanted.name):
            keywords = _QUOTES_AND_COMMENTS.sub(" ", sql).upper()
            if re.search(r"\bON\s+CONFLICT\s+(REPLACE|IGNORE)\b", keywords):
                yield TableProblem(
                    "has an ON CONFLICT clause, which drops a row without an error",
                    "Make the table without it, or let the mirror make the table.",
                )

    def loose_collations(self, name: str) -> Mapping[str, str]:
        """A column's own collation decides what a delete finds, and an index's what is unique."""
        of_columns = [
            (column, "NOCASE" if ignores_case else "RTRIM")
            for column, _, _ in self._catalog(name)
            for ignores_case, ignores_spaces in self.run(
                f"SELECT c = 'A', c = 'a ' FROM (SELECT {self.quote(column)} AS c"
                f" FROM {self.quote(name)} WHERE 0 UNION ALL SELECT 'a')"
            )
            if ignores_case or ignores_spaces
        ]
        of_index = self.run(
            f"SELECT x.name, x.coll FROM pragma_index_list({self.literal(name)}) AS i,"
            " pragma_index_xinfo(i.name) AS x WHERE i.origin = 'pk' AND upper(x.coll) <> 'BINARY'"
        )
        return dict([*of_columns, *of_index])

    def keeps_apart(self, sql_type: str, type_: ColumnType) -> bool:
        sql, kind = sql_type.lower(), type_.as_in_0_1.kind
        # By SQLite's rules of affinity, any other column turns "01" into 1.
        is_verbatim = "int" not in sql and (not sql or re.search("char|clob|text|blob", sql))
        is_no_number = kind in ("date", "time", "timetz", "timestamp", "timestamptz", "uuid")
        is_exact = kind in ("boolean", "float", "bytes", "unknown") or is_no_number
        is_small = kind == "integer" and (type_.size <= 32 or not re.search("real|floa|doub", sql))
        is_whole = kind == "decimal" and type_.scale == 0 and "int" in sql
        return bool(is_verbatim or is_exact or is_small or is_whole)

    def _attached_to(self, table: Table) -> list[str]:
        rows = self.run(
            "SELECT sql FROM sqlite_master WHERE type IN ('index', 'trigger') AND sql IS NOT NULL"
            f" AND lower(tbl_name) = lower({self.literal(table.name)})"
        )
        return [statement for (statement,) in rows]

    def _spell(self, type_: ColumnType) -> str:
        if type_.kind == "decimal" and type_.is_exact:
            # NUMERIC would round the text of a long number. A column without a type leaves it.
            return "NUMERIC" if 0 < type_.size <= _REAL_DIGITS else ""
        return super()._spell(type_)

    def writer(self, type_: ColumnType) -> Write:
        if type_.kind == "decimal" and type_.is_exact:
            return _write_number
        return _write_float if type_.kind == "float" else super().writer(type_)

    def insert(self, table: Table, columns: Names, rows: Sequence[SqlRow], then: str = "") -> None:
        into = f"{self.quote(table.name)} AS t ({self._list(columns)})"
        places = ", ".join("?" * len(columns))
        self._run_for_each(f"INSERT INTO {into} VALUES ({places}) {then}", rows)

    def delete_equal(self, table: Table, rows: Sequence[SqlRow]) -> int:
        name, taken = self.quote(table.name), {n.lower() for n, _, _ in self._catalog(table.name)}
        row_id = min({"rowid", "_rowid_", "oid"} - taken)  # A column hides the one of its name.
        equal = " AND ".join(f"{self.quote(n)} IS ? COLLATE BINARY" for n in table.columns)
        found = f"SELECT {row_id} FROM {name} WHERE {equal or 'true'} LIMIT ?"
        return self._run_for_each(f"DELETE FROM {name} WHERE {row_id} IN ({found})", rows)

    def _indexes_of(self, table: str) -> Iterable[SqlRow]:
        return self.run(f"SELECT name FROM pragma_index_list({self.literal(table)})")

    def _run_for_each(self, sql: str, rows: Sequence[SqlRow]) -> int:
        try:
            return int(self._connection.executemany(sql, rows).rowcount)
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


def _just_after(text: str) -> str:
    """SQLite's own functions for times stop at milliseconds."""
    return write_timestamptz(datetime.fromisoformat(text) + timedelta(microseconds=1))


def _write_number(value: Decimal | float) -> int | float | str:
    """A number where every digit survives, and otherwise text."""
    exact = Decimal(text := write_decimal(value))
    if exact.is_finite() and exact == exact.to_integral_value() and -(2**63) <= exact < 2**63:
        return int(exact)
    return number if Decimal(f"{(number := float(exact)):.{_REAL_DIGITS}g}") == exact else text


def _write_float(value: float) -> float | str:
    """SQLite would store a NaN as null."""
    return "NaN" if math.isnan(value) else float(value)
