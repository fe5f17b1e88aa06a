"""What the mirror asks of a database, in the SQL that all four share.

Rows are staged in bulk, and one statement then joins them to the mirror's table.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import ClassVar

from rowtailor.connectors.event_ids import to_id
from rowtailor.connectors.mirror.naming import OWN_PREFIX, ROW_INDEX_PREFIX, Dialect
from rowtailor.connectors.mirror.safety import TableProblem, keeps_apart
from rowtailor.connectors.mirror.session import Session
from rowtailor.connectors.mirror.types import CatalogTable, ColumnType, Kind, Table
from rowtailor.connectors.mirror.values import (
    WRITERS,
    SqlRow,
    SqlValue,
    Write,
    reader,
    write_clocks,
)
from rowtailor.diagnostics import EventError
from rowtailor.events.event import Json
from rowtailor.events.source_identity import DatabaseId
from rowtailor.events.types import FieldType

Names = Sequence[str]

MOST_BYTES_READ = 16 << 20
"""How much of the mirror's own data may be in memory at once, unless one row is larger."""
_COMPARED_AS_THEY_ARE = (
    *("boolean", "integer", "decimal", "bytes", "uuid"),
    *("date", "time", "timestamp", "timestamptz"),
)
_MOST_INDEXED = 16


class Database(Session):
    dialect: ClassVar[Dialect]
    schema: str | None = None
    """The schema that the spec has chosen. It may not exist yet."""
    sql_types: ClassVar[Mapping[Kind, str]]
    """Spelled as the catalog spells them. A kind that is left out is stored as text."""
    limits: ClassVar[Mapping[Kind, tuple[str, str]]] = {}
    """The values that a kind's own type cannot hold: a pattern in their text, and the reason."""
    _size_of = "length"
    _exact = '({}) COLLATE "binary"'
    """A value in a form that equals no other value's, whatever its column's collation."""
    _equal = "{} IS NOT DISTINCT FROM {}"
    just_after = "{} + INTERVAL '1 microsecond'"
    """The next time after a column's."""
    ordered_join = "JOIN"
    """Looks up each row of its left side, where the planner would not know to."""
    temporary_key = ""
    """What a temporary table needs beside the columns of its query."""
    pairs_definition = "c0 text, c1 text"

    # What differs between databases

    @abstractmethod
    def _catalog(self, name: str) -> Iterable[tuple[str, str, int]]:
        """Each column's name, its type, and whether it is in the primary key."""

    @abstractmethod
    def not_null_columns(self, name: str) -> Iterable[SqlRow]:
        """Rows of one name each."""

    @abstractmethod
    def _definitions_of(self, name: str) -> Iterable[SqlRow]:
        """Rows of one text each: the parts of a table's definition that may hold its tag."""

    @abstractmethod
    def insert(self, table: Table, columns: Names, rows: Sequence[SqlRow], then: str = "") -> None:
        """`then` ends the statement. The table needs an alias, in case it is named `excluded`."""

    @abstractmethod
    def current_schema(self) -> str:
        """Where the mirror's tables are, or will be."""

    def create_schema(self) -> None:
        """Make the chosen schema if it is missing, and work in it from now on."""
        return

    def require_privileges(self) -> None:
        """Raise if the user may not make the mirror's tables, where the database can tell."""
        return

    @abstractmethod
    def side_effects(self, name: str) -> Iterable[TableProblem]:
        """The ways in which writing this table would change another."""

    @abstractmethod
    def loose_collations(self, name: str) -> Mapping[str, str]:
        """By column, the collations under which two different texts are equal."""

    def merging_constraints(self, wanted: Table) -> Iterable[TableProblem]:
        """The constraints that would make one row overwrite another."""
        return ()

    def keeps_apart(self, sql_type: str, type_: ColumnType) -> bool:
        """Whether a column of this SQL type holds each value of a type as it is, or refuses it."""
        return keeps_apart(sql_type, type_)

    def relatives_of(self, name: str) -> list[str]:
        """The tables that share rows with this one, by partitioning or inheritance."""
        return []

    def is_shadowed(self, name: str) -> bool:
        """Whether this name leads to one of the database's own tables."""
        return False

    def reads_text_of(self, source_type: str, type_: ColumnType) -> bool:
        """Whether a column reads PostgreSQL's text for a type as it would the converted value."""
        return False

    def read_id(self) -> DatabaseId:
        """Only a server has one, since no source reads a file."""
        raise NotImplementedError

    @property
    def exists(self) -> bool:
        return True

    def fold_table_name(self, name: str) -> str:
        """Names that lead to one table fold to one text."""
        return name

    def compact(self, names: Names) -> None:
        """Remove the earlier values of these tables from the disk. Call it between transactions."""
        return

    def exact_type(self, table: Table, column: str) -> str:
        """A column's type, with any collation that it needs to tell all values apart."""
        return self.sql_type(table, column)

    def as_exact_text(self, column: str) -> str:
        return f'CAST({column} AS text) COLLATE "C"'

    def sql_type(self, table: Table, column: str) -> str:
        return self._spell(table.columns[column])

    def _spell(self, type_: ColumnType) -> str:
        return self.sql_types.get(type_.kind, self.sql_types["text"])

    def writer(self, type_: ColumnType) -> Write:
        if type_.kind == "native" and type_.origin.startswith(("character", "bpchar")):
            # Without its padding, a text compares as it does in the source.
            return lambda text: text.rstrip(" ")
        if type_.items and type_.items.kind == "time" and type_.is_exact:
            return write_clocks
        return WRITERS[type_.kind]

    def converter(self, field: FieldType, table: Table, column: str) -> Write:
        """From a value as an event has it, which is neither null nor unavailable, to its value."""
        type_ = table.columns[column]
        write, read = self.writer(type_), reader(field, type_)
        limit = self.limits.get((type_.items or type_).kind)
        is_text = re.search("char|text|json", self.sql_type(table, column), re.IGNORECASE)
        if limit is None or is_text or column in table.user_typed:
            return lambda value: write(read(value))
        is_beyond = re.compile(limit[0]).search

        def convert(value: Json) -> SqlValue:
            if type(cell := write(read(value))) is str and is_beyond(cell):
                raise refused_row(self.title, limit[1])
            return cell

        return convert

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def literal(self, value: SqlValue) -> str:
        return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)

    def _as_sql_value(self, column: str, type_: ColumnType) -> str:
        """An expression that gives a stored value in the form that `insert` takes."""
        return column

    # Tables

    def find(self, name: str) -> CatalogTable | None:
        columns = list(self._catalog(name))
        key = tuple(column for column, _, is_key in columns if is_key)
        return (
            CatalogTable(key, {column: type_ for column, type_, _ in columns}) if columns else None
        )

    def has_table(self, name: str) -> bool:
        return self.find(name) is not None

    def has_tag(self, name: str, tag: str) -> bool:
        return any(tag in sql for (sql,) in self._definitions_of(name))

    def create(self, table: Table) -> None:
        self._create(table, {name: self.sql_type(table, name) for name in table.columns})

    def _create(self, table: Table, sql_types: Mapping[str, str]) -> None:
        parts = [
            self._definition(name, type_) + " NOT NULL" * (name in table.key)
            for name, type_ in sql_types.items()
        ]
        parts += [f"PRIMARY KEY ({self._list(table.key)})"] if table.key else []
        columns = ", ".join(parts)
        body = self._tagged(columns, self.literal(table.tag)) if table.tag else f"({columns})"
        self.send(f"CREATE TABLE {self.quote(table.name)} {body}")

    def _tagged(self, columns: str, tag: str) -> str:
        """The tag is in a constraint that always holds, which survives a dump and restore."""
        return f"({columns}, CHECK ({tag} <> ''))"

    def _definition(self, name: str, sql_type: str, default: SqlValue = None) -> str:
        definition = f"{self.quote(name)} {sql_type}"
        return definition if default is None else f"{definition} DEFAULT {self.literal(default)}"

    def drop(self, name: str) -> None:
        if self.has_table(name):  # IF EXISTS would look in PostgreSQL's other schemas too.
            self.run(f"DROP TABLE {self.quote(name)}")

    def add_column(self, table: Table, column: str, default: SqlValue) -> None:
        definition = self._definition(column, self.sql_type(table, column), default)
        self.run(f"ALTER TABLE {self.quote(table.name)} ADD COLUMN {definition}")

    @abstractmethod
    def widen(self, table: Table, column: str, before: ColumnType) -> None:
        """Give a column its type in `table`. If that commits, it must be safe to repeat."""

    def views_in_the_way(self, table: str, column: str) -> list[str]:
        """The user's views that keep a column from getting another type."""
        return []

    # Rows. In each row and in `columns`, the key comes first.

    def loader(self, table: Table, rows: Sequence[SqlRow]) -> Callable[[], None]:
        """Encode whole rows. The result adds them by the quickest way, and fails on a known key."""
        return partial(self.insert, table, list(table.columns), rows)

    def upsert(self, table: Table, columns: Names, rows: Sequence[SqlRow]) -> None:
        others = [self.quote(name) for name in columns[len(table.key) :]]
        settings = ", ".join(f"{name} = excluded.{name}" for name in others)
        action = f"UPDATE SET {settings}" if others else "NOTHING"
        self.insert(table, columns, rows, f"ON CONFLICT ({self._list(table.key)}) DO {action}")

    def update(self, table: Table, columns: Names, rows: Sequence[SqlRow]) -> None:
        self.send(
            f"UPDATE {self.quote(table.name)} AS t SET {self._settings(table, columns, '')}"
            f" FROM {self._stage(table, columns, rows)} AS s WHERE {self._keys_match(table)}"
        )

    def delete(self, table: Table, keys: Sequence[SqlRow]) -> None:
        if keys:
            self.send(f"DELETE FROM {self.quote(table.name)} WHERE {self.is_among(table, keys)}")

    def is_among(self, table: Table, keys: Sequence[SqlRow]) -> str:
        """A condition for the next statement."""
        columns = ", ".join(f"c{index}" for index in range(len(table.key)))
        stage = self._stage(table, table.key, keys)
        return f"({self._list(table.key)}) IN (SELECT {columns} FROM {stage} AS s)"

    @abstractmethod
    def create_key_list(self, table: Table, name: str) -> None:
        """Make an empty table with this one's key columns, which are unique there too."""

    def select_keys(self, key: Names, table: str) -> str:
        return f"SELECT {self._list(key)} FROM {self.quote(table)}"

    def delete_selected(self, table: Table, query: str) -> None:
        name, key = self.quote(table.name), self._list(table.key)
        self.send(f"DELETE FROM {name} WHERE ({key}) IN ({query})")

    def empty(self, table: Table) -> None:
        self.run(f"DELETE FROM {self.quote(table.name)}")

    def has_rows(self, name: str, with_value_in: str | None = None) -> bool:
        condition = f"{self.quote(with_value_in)} IS NOT NULL" if with_value_in else "true"
        return bool(self.run(f"SELECT 1 FROM {self.quote(name)} WHERE {condition} LIMIT 1"))

    def fetch(self, table: Table, columns: Names, keys: Sequence[SqlRow]) -> dict[SqlRow, SqlRow]:
        """These columns of the rows that exist, by key."""
        if not keys:
            return {}
        rows = self._select(table, ["s.n", *self._as_sql_values(table, columns)], keys)
        return {keys[int(row[0])]: tuple(row[1:]) for row in rows}

    def largest_row(self, table: Table, columns: Names, keys: Sequence[SqlRow]) -> int:
        """About how many bytes the largest row would have that `fetch` gives."""
        values = self._as_sql_values(table, columns)
        sizes = self._select(table, [f"max({self._size_of}({each}))" for each in values], keys)
        return sum(int(size or 0) for size in sizes[0])

    def _as_sql_values(self, table: Table, columns: Names) -> list[str]:
        return [self._as_sql_value(f"t.{self.quote(n)}", table.columns[n]) for n in columns]

    def _select(self, table: Table, expressions: Names, keys: Sequence[SqlRow]) -> list[SqlRow]:
        return self.run(
            f"SELECT {', '.join(expressions)} FROM {self._stage_keys(table, keys)} AS s"
            f" JOIN {self.quote(table.name)} AS t ON {self._keys_match(table)}"
        )

    def select_last(
        self, table: Table, order: str, selected: str, keys: Sequence[SqlRow]
    ) -> list[SqlRow]:
        """Of each key's rows `t`, the last by a column that follows the key in the primary key."""
        rows = f"{self.quote(table.name)} AS t WHERE {self._keys_match(table)}"
        return self.run(
            f"SELECT {selected} FROM {self._stage_keys(table, keys)} AS s,"
            f" LATERAL (SELECT * FROM {rows} ORDER BY t.{order} DESC LIMIT 1) AS t"
        )

    def _stage_keys(self, table: Table, keys: Sequence[SqlRow]) -> str:
        """A key may come back in another spelling, so each is given a number."""
        return self._stage(table, table.key, [(*key, n) for n, key in enumerate(keys)], True)

    def equals(self, table: Table, name: str, staged: str | None = None) -> str:
        """The test that a column of the table `t` is as in the staged rows `s`."""
        type_ = table.columns[name]
        pair = [staged or f"s.c{list(table.columns).index(name)}", f"t.{self.quote(name)}"]
        is_as_typed = type_.kind == "decimal" and type_.is_exact and type_.scale is None
        if name in table.user_typed or type_.kind not in _COMPARED_AS_THEY_ARE or is_as_typed:
            pair = [self._exact.format(self._as_sql_value(each, type_)) for each in pair]
        return self._equal.format(*pair)

    # Tables without a key. `table` has the columns in which rows are compared.

    @abstractmethod
    def delete_equal(self, table: Table, rows: Sequence[SqlRow]) -> int:
        """Each row ends with the number of equal ones to delete. Gives how many were found."""

    def _equals_staged(self, table: Table) -> str:
        return " AND ".join(self.equals(table, n) for n in table.columns) or "true"

    def indexable(self, table: Table) -> list[str]:
        """The columns of the index that spares `delete_equal` a scan of the table."""
        names = (n for n in table.columns if n not in table.user_typed)
        return [n for n in names if self._can_index(table.columns[n])][:_MOST_INDEXED]

    def _can_index(self, type_: ColumnType) -> bool:
        return True

    def create_row_index(self, table: Table, name: str, columns: Names) -> None:
        parts = self._indexed(table, columns)
        self.run(f"CREATE INDEX {self.quote(name)} ON {self.quote(table.name)} ({parts})")

    def _indexed(self, table: Table, columns: Names) -> str:
        return self._list(columns)

    def row_indexes(self, table: str) -> set[str]:
        return {name for (name,) in self._indexes_of(table) if name.startswith(ROW_INDEX_PREFIX)}

    def _indexes_of(self, table: str) -> Iterable[SqlRow]:
        return ()

    def drop_row_indexes(self, table: str) -> None:
        for name in self.row_indexes(table):
            on_table = f" ON {self.quote(table)}" if self.dialect == "mysql" else ""
            self.run(f"DROP INDEX {self.quote(name)}{on_table}")

    # Columns

    def fill(self, table: Table, column: str, value: SqlValue, *, of_nulls: bool = False) -> None:
        """Overwrite every value of a column, or else its nulls."""
        name, new = self.quote(column), "NULL"
        if value is not None:
            new = f"(SELECT c0 FROM {self._stage(table, [column], [(value,)])} AS s)"
        test = "IS NULL" if of_nulls else "IS NOT NULL"
        self.run(f"UPDATE {self.quote(table.name)} SET {name} = {new} WHERE {name} {test}")

    def expect_full_scans(self) -> None:
        """The joins that follow in this transaction read whole tables."""
        return

    def update_from_pairs(self, table: Table, column: str, pairs: str, old: str) -> None:
        new = self._from_text("s.c1", table.columns[column])
        self.run(
            f"UPDATE {self.quote(table.name)} SET {self.quote(column)} = {new}"
            f" FROM {pairs} AS s WHERE {old} = s.c0"
        )

    def _from_text(self, text: str, type_: ColumnType) -> str:
        return text

    def drop_temporary(self, name: str) -> None:
        self.run(f"DROP TABLE IF EXISTS temp.{name}")

    def _stage(
        self, table: Table, columns: Names, rows: Sequence[SqlRow], is_numbered: bool = False
    ) -> str:
        """What the next statement reads these rows from, as columns c0, c1, ... of their types."""
        types = {f"c{index}": table.columns[name] for index, name in enumerate(columns)}
        selected = [f"{self.quote(name)} AS c{index}" for index, name in enumerate(columns)]
        if is_numbered:
            types["n"] = ColumnType("integer", 32)
            selected.append("2147483647 AS n")
        query = f"SELECT {', '.join(selected)} FROM {self.quote(table.name)} LIMIT 0"
        stage = Table(OWN_PREFIX + to_id(f"{query} {types!r}".encode()), (), types)
        name = self.quote(stage.name)
        self.run(f"CREATE TEMPORARY TABLE IF NOT EXISTS {name} {self.temporary_key} AS {query}")
        self.run(f"DELETE FROM {name}")
        self.insert(stage, list(types), rows)
        return name

    def _list(self, names: Names) -> str:
        return ", ".join(map(self.quote, names))

    def _keys_match(self, table: Table) -> str:
        tests = [f"t.{self.quote(name)} = s.c{n}" for n, name in enumerate(table.key)]
        return " AND ".join([*tests, table.is_current("t.")] if table.end else tests)

    def _settings(self, table: Table, columns: Names, prefix: str) -> str:
        others = list(enumerate(columns))[len(table.key) :]
        return ", ".join(f"{prefix}{self.quote(name)} = s.c{index}" for index, name in others)


def refused_row(title: str, cause: str) -> EventError:
    return EventError(
        f"{title} refuses the row: {cause}.",
        "Mend the row, or alter the mirror's table to take it: a text column takes any value.",
    )
