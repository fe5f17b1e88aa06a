"""A mirror in DuckDB. Rows cross as one JSON text, which DuckDB casts column by column."""

import logging
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import duckdb

from rowtailor.connectors.duckdb.lease import Lease
from rowtailor.connectors.duckdb.turns import Turns
from rowtailor.connectors.mirror.database import Names, refused_row
from rowtailor.connectors.mirror.file_database import FileDatabase
from rowtailor.connectors.mirror.naming import OWN_PREFIX
from rowtailor.connectors.mirror.safety import TableProblem, not_a_table
from rowtailor.connectors.mirror.types import ColumnType, Kind, Table, is_emptied_for
from rowtailor.connectors.mirror.values import SqlRow, Write, write_json, write_text
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.disk import sync_folder
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.postgres_texts import BoundedList

log = logging.getLogger(__name__)

_STILL_IN_FREE_BLOCKS = (
    "Hidden values may remain in the unused blocks of %s, since %s. Before you hand the file on,"
    " copy it with DuckDB's COPY FROM DATABASE."
)
_MOST_DIGITS = 38
_HOLD_S, _HOLD_WITHOUT_LEASE_S = 1, 0.05
_SHORTEST_TURN_S = 0.3
"""A reader waits so long, if the pipeline has only just got the file back."""
_READERS_START_S = 0.2
_QUIET_WAIT_S, _POLL_INTERVAL_S = 5, 0.05
_PATIENCE_S = 30
_MOST_OPENINGS = 3
_READ_HEAD = "import sys; sys.stdout.buffer.write(open(sys.argv[1], 'rb').read(12))"
_INTEGERS = {8: "TINYINT", 16: "SMALLINT", 32: "INTEGER"}
_INTERVAL = re.compile(r"P(-?\d+)Y(-?\d+)M(-?\d+)DT(-?\d+)H(-?\d+)M(-?[\d.]+)S")
_REFUSALS = {
    duckdb.ConstraintException: "it breaks a constraint",
    duckdb.ConversionException: "a value does not fit its column's type",
    duckdb.InvalidInputException: "a value does not fit its column's type",
    duckdb.OutOfRangeException: "a value is out of its column's range",
}
_SIGNS_OF_AN_OUTAGE = (
    "set lock",
    "No space",
    "quota",
    "too large",
    "Out of Memory",
)


class DuckDb(FileDatabase):
    product, dialect = "DuckDB", "duckdb"
    driver_errors = (duckdb.Error,)
    sql_types: ClassVar[Mapping[Kind, str]] = {
        "boolean": "BOOLEAN",
        "text": "VARCHAR",
        "bytes": "BLOB",
        "bits": "BLOB",
        "uuid": "UUID",
        "json": "JSON",
        "date": "DATE",
        "time": "TIME",
        "timetz": "TIME WITH TIME ZONE",
        "timestamp": "TIMESTAMP",
        "timestamptz": "TIMESTAMP WITH TIME ZONE",
        "span": "INTERVAL",
        "duration": "INTERVAL",
    }
    limits: ClassVar[Mapping[Kind, tuple[str, str]]] = {
        "decimal": ("NaN|Inf", "its decimals have no NaN or infinity"),
        "interval": ("inf", "its intervals have no infinity"),
        **dict.fromkeys(
            ("timestamp", "timestamptz"),
            (r"(?!294247-01-0)2942(4[7-9]|[5-9]\d)-", "its timestamps end in the year 294247"),
        ),
    }

    def __init__(self, path: Path, schema: str | None = None) -> None:
        super().__init__(path, schema)
        self._used_at = self._opened_at = self._given_up_at = 0.0
        self._lease: Lease | None = None
        self._in_use = threading.RLock()
        """The lease's thread closes the connection, and must not do so in a transaction."""

    def _open(self) -> Any:
        if not self._used_at and self._path.exists():
            self._require_own_format()
        if self.is_read_only:
            return self._open_unchanged()
        time.sleep(max(0, self._given_up_at + _READERS_START_S - time.monotonic()))
        # A short query is no outage, so it causes no warning and no backoff.
        deadline = time.monotonic() + _QUIET_WAIT_S
        while True:
            self._lease = lease = Lease(self._path, self._give_way)
            try:
                connection = self._open_unchanged()
            except duckdb.IOException as error:
                if "set lock" not in str(error) or time.monotonic() > deadline:
                    raise
                self.close()
                time.sleep(_POLL_INTERVAL_S)
            else:
                lease.note_opened()
                self._opened_at = time.monotonic()
                return connection

    def _give_way(self, lease: Lease) -> None:
        with self._in_use:
            if lease is self._lease and time.monotonic() - self._opened_at > _SHORTEST_TURN_S:
                self.close()
                self._given_up_at = time.monotonic()

    def close(self) -> None:
        with self._in_use:
            lease, self._lease = self._lease, None
            if lease:
                lease.end(super().close)
            else:
                super().close()

    def _open_unchanged(self) -> Any:
        # DuckDB 2.0 reads the file's header before it locks the file. If another process closes
        # the file in between, the connection lacks that process's last commits.
        for _ in range(_MOST_OPENINGS):
            before = self._look(), _to_wal(self._path).exists()
            connection = duckdb.connect(self._path, read_only=self.is_read_only)
            if (self._look(), _to_wal(self._path).exists()) == before:
                self._enter_schema(connection)
                return connection
            connection.close()
        fix = "Close the file in other programs."
        raise Outage(f"Cannot write to {self.title}: another program keeps changing it.", fix)

    def _enter_schema(self, connection: Any) -> bool:
        """Gives False if it is missing."""
        if self.schema is None:
            return True
        found = connection.execute(
            "SELECT database_name FROM duckdb_schemas()"
            " WHERE database_name = current_database() AND lower(schema_name) = lower(?)",
            [self.schema],
        ).fetchall()
        for (database,) in found:
            connection.execute(f"USE {self.quote(database)}.{self.quote(self.schema)}")
        return bool(found)

    def create_schema(self) -> None:
        if not self._enter_schema(self._connection):
            ((database,),) = self.run("SELECT current_database()")
            self.run(f"CREATE SCHEMA {self.quote(database)}.{self.quote(str(self.schema))}")
            self._enter_schema(self._connection)

    def compact(self, names: Names) -> None:
        """DuckDB never overwrites a freed block, so a copy of the database replaces the file."""
        path = self._path.resolve()
        copy = path.with_name(f"{path.name}.{OWN_PREFIX}copy")
        with self._connected():
            self.run("CHECKPOINT")
            ((connections, database),) = self.run(
                "SELECT count, current_database() FROM duckdb_connection_count()"
            )
            if connections > 1:  # They would go on writing to the file that is replaced.
                log.warning(_STILL_IN_FREE_BLOCKS, self.title, "this program has it open elsewhere")
                return
            try:
                self._copy_database(database, copy)
                shutil.copymode(path, copy)
                copy.replace(path)
                sync_folder(path.parent)
            except (duckdb.CatalogException, duckdb.ConstraintException, PermissionError) as error:
                cause = f"it cannot be copied ({type(error).__name__})"
                log.warning(_STILL_IN_FREE_BLOCKS, self.title, cause)
            finally:
                self.close()
                _remove_database(copy)

    def _copy_database(self, database: str, copy: Path) -> None:
        _remove_database(copy)
        copy_name = f"{OWN_PREFIX}copy"
        self.run(f"ATTACH {self.literal(str(copy))} AS {copy_name}")
        self.run(f"COPY FROM DATABASE {self.quote(database)} TO {copy_name}")
        self.run(f"CHECKPOINT {copy_name}")
        self.run(f"DETACH {copy_name}")

    def as_exact_text(self, column: str) -> str:
        return f'CAST({column} AS VARCHAR) COLLATE "binary"'

    def drop_temporary(self, name: str) -> None:
        self.run(f"DROP TABLE IF EXISTS temp.main.{name}")

    def not_null_columns(self, name: str) -> Iterable[SqlRow]:
        columns = f"duckdb_columns() WHERE {self._is_table(name)}"
        return self.run(f"SELECT column_name FROM {columns} AND NOT is_nullable")

    def _definitions_of(self, name: str) -> Iterable[SqlRow]:
        return self.run(f"SELECT sql FROM duckdb_tables() WHERE {self._is_table(name)}")

    def _attached_to(self, table: Table) -> list[str]:
        rows = self.run(f"SELECT sql FROM duckdb_indexes() WHERE {self._is_table(table.name)}")
        return [statement for (statement,) in rows]

    def side_effects(self, name: str) -> Iterator[TableProblem]:
        if self.run(f"SELECT 1 FROM duckdb_views() WHERE {self._is_table(name, 'view')}"):
            yield not_a_table("a view")

    def loose_collations(self, name: str) -> Mapping[str, str]:
        """DuckDB's catalog shows a collation only in the table's own statement."""
        ((sql,),) = self._definitions_of(name)
        collated = r'[(,] ?("(?:[^"]|"")+"|\w+) VARCHAR[^,]*? COLLATE "?([\w.]+)'
        return {
            column.removeprefix('"').removesuffix('"').replace('""', '"'): collation
            for column, collation in re.findall(collated, sql)
            if collation.lower() not in ("binary", "c", "posix")
        }

    def _is_table(self, name: str, kind: str = "table") -> str:
        return (
            "database_name = current_database()"
            f" AND lower(schema_name) = lower({self.literal(self.current_schema())})"
            f" AND lower({kind}_name) = lower({self.literal(name)})"
        )

    def _require_own_format(self) -> None:
        """Given a CSV or Parquet file, DuckDB opens a database in memory, which keeps nothing.

        Another process looks, since closing a file drops every lock that this one has on it.
        """
        command = [sys.executable, "-IS", "-c", _READ_HEAD, str(self._path)]
        head = subprocess.run(command, capture_output=True, check=False)
        if head.returncode == 0 and head.stdout[8:] != b"DUCK":
            raise self._unusable("it is another kind of file")

    @contextmanager
    def _connected(self, changes_tables: bool = False) -> Iterator[None]:
        if not self.is_read_only:
            self._turns.give_way(self.close)
        try:
            with self._in_use:
                if self._lease and self._lease.is_wanted:
                    self._give_way(self._lease)
                with super()._connected(changes_tables):
                    yield
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # What the driver makes of a Ctrl-C.
                raise KeyboardInterrupt from None
            raise

    def _begin(self, changes_tables: bool) -> None:
        self._used_at = time.monotonic()
        super()._begin(changes_tables)

    @cached_property
    def _turns(self) -> Turns:
        return Turns(self._path)

    def take_turn(self) -> None:
        if not self.is_read_only:
            return
        self._turns.ask(self.close)
        deadline = time.monotonic() + _PATIENCE_S
        while self._connection is None:
            try:
                with self._connected():
                    self._turns.begin()
            except Outage:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_POLL_INTERVAL_S)

    def end_turn(self) -> None:
        self.close()
        self._turns.end()

    def rest(self) -> None:
        """Without a lease, a reader gets in only while the file is closed."""
        hold_s = _HOLD_S if (lease := self._lease) and lease.is_taken else _HOLD_WITHOUT_LEASE_S
        if time.monotonic() - self._used_at > hold_s:
            self.close()

    def _explain(self, error: Any) -> RowtailorError:
        if re.match(r"[\w :]*Malformed JSON at byte \d+ of input: [\w ]*surrogate", str(error)):
            return refused_row(self.title, "its JSON takes no half of a surrogate pair")
        if cause := _REFUSALS.get(type(error)):
            return refused_row(self.title, cause)
        text = str(error).partition("\n")[0].rstrip(".")
        if "constraint" in text.lower():  # One that is checked only at the commit.
            return refused_row(self.title, _REFUSALS[duckdb.ConstraintException])
        if "different configuration" in text:  # `check` only reads, and this program has it open.
            return Outage(f"Cannot read {self.title}: this program has it open.", "Close it.")
        if isinstance(error, duckdb.TransactionException) and "conflict" in text.lower():
            fix = "End this program's other transaction on the mirror."
            return Outage(f"Cannot write to {self.title}: {text.rstrip('!')}.", fix)
        is_of_the_file = isinstance(error, duckdb.OperationalError | duckdb.FatalException)
        if is_of_the_file and any(sign in text for sign in _SIGNS_OF_AN_OUTAGE):
            fix = "Make room on the disk, or close the file in other programs."
            return Outage(f"Cannot write to {self.title}: {text}.", fix)
        return self._unusable(text)

    def _catalog(self, name: str) -> Iterable[Any]:
        table = self._is_table(name)
        return self.run(
            "SELECT column_name, data_type, column_name IN (SELECT unnest(constraint_column_names)"
            f" FROM duckdb_constraints() WHERE {table} AND constraint_type = 'PRIMARY KEY')"
            f" FROM duckdb_columns() WHERE {table} ORDER BY column_index"
        )

    def _spell(self, type_: ColumnType) -> str:
        match type_.kind:
            case "integer":
                return _INTEGERS.get(type_.size, "BIGINT")
            case "float":
                return "FLOAT" if type_.size == 32 else "DOUBLE"
            case "decimal" if type_.scale is not None and max(type_.size, type_.scale) <= 38:
                return f"DECIMAL({type_.size or _MOST_DIGITS},{type_.scale})"
            case "interval" if type_.is_exact:
                return "INTERVAL"
            case "native" if type_.origin == "time with time zone":
                return self.sql_types["timetz"]
            case "array" if type_.items:
                return f"{self._spell(type_.items)}[]" if _is_list(type_) else "JSON"
        return super()._spell(type_)

    def writer(self, type_: ColumnType) -> Write:
        if type_.kind in ("bytes", "bits"):
            return _write_blob
        if type_.items and _is_list(type_):
            is_verbatim = type_.items.kind == "json" and type_.is_exact
            return _list_writer(write_text if is_verbatim else self.writer(type_.items))
        if type_.kind == "interval" and type_.is_exact:
            return _write_interval
        write = super().writer(type_)
        if type_.kind in ("date", "timestamp", "timestamptz"):
            return lambda value: write(value).removeprefix("+")  # ISO's sign of a long year
        return write

    def _as_sql_value(self, column: str, type_: ColumnType) -> str:
        if _is_list(type_):
            return f"CAST(to_json(CAST({column} AS VARCHAR[])) AS VARCHAR)"
        return f"CAST({column} AS VARCHAR)"

    def insert(self, table: Table, columns: Names, rows: Sequence[SqlRow], then: str = "") -> None:
        cells = (
            f"from_json(r[{n}], '[\"VARCHAR\"]')" if _is_list(table.columns[name]) else f"r[{n}]"
            for n, name in enumerate(columns, 1)
        )
        self._connection.execute(
            f"INSERT INTO {self.quote(table.name)} AS t ({self._list(columns)})"
            f" SELECT {', '.join(cells)}"
            f" FROM (SELECT unnest(from_json(?, '[[\"VARCHAR\"]]')) AS r) {then}",
            [ENCODER.encode(rows).decode()],
        )

    def _can_index(self, type_: ColumnType) -> bool:
        return False  # Its joins use no index, and one scan serves a whole batch.

    def delete_equal(self, table: Table, rows: Sequence[SqlRow]) -> int:
        """All equal rows go, and the surplus ones come back, since a column can hide `rowid`."""
        name, kept = self.quote(table.name), f"{OWN_PREFIX}kept"
        stage = self._stage(table, list(table.columns), rows, is_numbered=True)
        equal = self._equals_staged(table)
        self.run(
            f"CREATE OR REPLACE TEMPORARY TABLE {kept} AS SELECT t.* FROM {name} AS t"
            f" JOIN {stage} AS s ON {equal} QUALIFY row_number() OVER (PARTITION BY s.rowid) > s.n"
        )
        ((deleted,),) = self.run(f"DELETE FROM {name} AS t USING {stage} AS s WHERE {equal}")
        ((restored,),) = self.run(f"INSERT INTO {name} FROM {kept}")
        return int(deleted - restored)

    def widen(self, table: Table, column: str, before: ColumnType) -> None:
        name = self.quote(column)
        is_quoted = table.columns[column].kind == "json" and before.kind != "decimal"
        value = f"to_json({name})" if is_quoted else name
        value = "NULL" if is_emptied_for(before, table.columns[column]) else value
        if column in table.key or self._attached_to(table):
            return self._rebuild(table, column, value)
        type_ = self.sql_type(table, column)
        self.run(f"ALTER TABLE {self.quote(table.name)} ALTER {name} TYPE {type_} USING {value}")
        return None


def _to_wal(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")


def _remove_database(path: Path) -> None:
    for each in (path, _to_wal(path)):
        each.unlink(missing_ok=True)


def _is_list(type_: ColumnType) -> bool:
    return type_.items is not None and not type_.origin


def _write_blob(value: bytes) -> str:
    return ("-" + value.hex("-")).replace("-", "\\x") if value else ""


def _write_interval(text: str) -> str:
    if not (match := _INTERVAL.fullmatch(text)):
        return text
    years, months, days, hours, minutes, seconds = map(Decimal, match.groups())
    micros = ((hours * 60 + minutes) * 60 + seconds) * 10**6
    # DuckDB reads a count without its sign, and the lowest ones have no positive twin.
    parts = {"months": years * 12 + months, "days": days, "microseconds": micros}
    return " ".join(f"{n // 2:.0f} {unit} {n - n // 2:.0f} {unit}" for unit, n in parts.items())


def _list_writer(write: Write) -> Write:
    def write_list(items: list[Any]) -> str:
        if any(type(item) is list for item in items):
            raise refused_row("DuckDB", "an array has more dimensions than its column")
        if isinstance(items, BoundedList):
            raise refused_row("DuckDB", "its lists start at 1, and an array has other bounds")
        return write_json([None if item is None else write(item) for item in items])

    return write_list
