"""A mirror in PostgreSQL.

Rows travel as one array parameter for each column, or by COPY.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from psycopg.sql import quote as to_literal

from rowtailor.connectors.mirror.database import Names
from rowtailor.connectors.mirror.metadata import MARKS, TABLES
from rowtailor.connectors.mirror.safety import TableProblem, cascades, not_a_table
from rowtailor.connectors.mirror.session import Login
from rowtailor.connectors.mirror.types import ColumnType, Kind, Table, is_emptied_for
from rowtailor.connectors.mirror.values import SqlRow, SqlValue, Write, as_is, write_float
from rowtailor.connectors.postgres.mirror_session import PostgresSession
from rowtailor.connectors.postgres.mirror_values import (
    CSV_OPTIONS,
    to_array_text,
    to_csv,
    with_era,
    with_shortcut,
    write_array,
)
from rowtailor.events.postgres_texts import to_bit_text
from rowtailor.events.types import ANY, FieldType

_FEWEST_COPIED = 500
"""COPY is quicker for each row, but waits for the server before it starts."""
_OWN_TABLES = (TABLES.name, MARKS.name)
# Converting any other kind changes some values, as by moving a time to UTC.
_VERBATIM_KINDS = (
    *("boolean", "integer", "float", "decimal", "bytes"),
    *("date", "time", "timestamp", "timestamptz", "interval"),
)
_HASHED_AS_TEXT = ("json", "bits", "native")
_RELATION_KINDS = {"v": "a view", "m": "a materialized view", "f": "a foreign table"}
_FAMILY = """
    WITH RECURSIVE up (oid) AS (
        SELECT inhparent FROM pg_inherits WHERE inhrelid = {0}
        UNION SELECT inhparent FROM pg_inherits JOIN up ON inhrelid = up.oid
    ), down (oid) AS (
        SELECT inhrelid FROM pg_inherits WHERE inhparent = {0}
        UNION SELECT inhrelid FROM pg_inherits JOIN down ON inhparent = down.oid
    )
    SELECT nspname || '.' || relname AS name, c.oid, c.oid IN (TABLE up) AS is_parent,
           relkind::text, relispartition
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid IN (TABLE up UNION TABLE down)
"""


class Postgres(PostgresSession):
    dialect = "postgresql"
    _size_of, _exact = "octet_length", '({})::text COLLATE "C"'
    sql_types: ClassVar[Mapping[Kind, str]] = {
        "boolean": "boolean",
        "text": "text",
        "bytes": "bytea",
        "bits": "bit varying",
        "uuid": "uuid",
        "date": "date",
        "time": "time without time zone",
        "timetz": "time with time zone",
        "timestamp": "timestamp without time zone",
        "timestamptz": "timestamp with time zone",
        "span": "interval",
        "duration": "interval",
        "interval": "interval",
    }

    def __init__(self, login: Login, schema: str | None = None) -> None:
        super().__init__(login, schema)
        self._casts: dict[str, dict[str, tuple[str, str]]] = {}
        self._changes_tables = False

    def _begin(self, changes_tables: bool) -> None:
        self._changes_tables = changes_tables
        if changes_tables:
            self._casts = {n: each for n, each in self._casts.items() if n in _OWN_TABLES}
        super()._begin(changes_tables)

    def compact(self, names: Names) -> None:
        """It analyzes too, since the planner's statistics hold a column's most common values."""
        schema = f"{self.quote(self.schema)}." if self.schema else ""
        with self._connected():
            self.run(f"VACUUM (ANALYZE) {', '.join(schema + self.quote(n) for n in names)}")

    def expect_full_scans(self) -> None:
        self.run("SET LOCAL enable_hashjoin = on")

    def _from_text(self, text: str, type_: ColumnType) -> str:
        return f"{text}::{self._spell(type_)}" if type_.kind == "json" else text

    def drop_temporary(self, name: str) -> None:
        self.run(f"DROP TABLE IF EXISTS pg_temp.{name}")

    def _catalog(self, name: str) -> Iterable[Any]:
        oid = self._oid_of(name)
        key = f"(SELECT conkey FROM pg_constraint WHERE conrelid = {oid} AND contype = 'p')::int2[]"
        return self.run(
            f"SELECT attname, format_type(atttypid, atttypmod), attnum = ANY({key})"
            f" FROM pg_attribute WHERE attrelid = {oid}"
            " AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )

    def has_table(self, name: str) -> bool:
        return self.run(f"SELECT {self._oid_of(name)}") != [(None,)]

    def not_null_columns(self, name: str) -> Iterable[SqlRow]:
        columns = f"pg_attribute WHERE attrelid = {self._oid_of(name)}"
        return self.run(f"SELECT attname FROM {columns} AND attnotnull")

    def _definitions_of(self, name: str) -> Iterable[SqlRow]:
        return self.run(
            "SELECT pg_get_constraintdef(oid) FROM pg_constraint"
            f" WHERE conrelid = {self._oid_of(name)} AND contype = 'c'"
        )

    def _oid_of(self, name: str) -> str:
        """Only in the mirror's schema: the source's own table may be later in the search path."""
        table = f"quote_ident({self.literal(name)})"
        return f"to_regclass(quote_ident(current_schema()) || '.' || {table})::oid"

    def relatives_of(self, name: str) -> list[str]:
        return [row[0] for row in self.run(_FAMILY.format(self._oid_of(name)))]

    def is_shadowed(self, name: str) -> bool:
        """PostgreSQL looks for a name in its own catalog before it looks in any other schema."""
        in_catalog = self.literal(f"pg_catalog.{self.quote(name)}")
        query = f"SELECT 1 WHERE to_regclass({in_catalog}) IS NOT NULL"
        return name.startswith("pg_") and bool(self.run(query))

    def loose_collations(self, name: str) -> Mapping[str, str]:
        rows = self.run(
            "SELECT attname, collname FROM pg_attribute"
            " LEFT JOIN pg_index ON indrelid = attrelid AND indisprimary"
            " JOIN pg_collation c ON c.oid IN (attcollation,"
            " indcollation[array_position(indkey::int2[], attnum)])"
            f" WHERE attrelid = {self._oid_of(name)} AND NOT collisdeterministic"
        )
        return dict(rows)

    def side_effects(self, name: str) -> Iterator[TableProblem]:
        oid = self._oid_of(name)
        ((kind, has_rules, hides_rows),) = self.run(
            "SELECT relkind::text, EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid),"
            f" row_security_active(c.oid) FROM pg_class c WHERE c.oid = {oid}"
        )
        if kind not in ("r", "p"):
            yield not_a_table(_RELATION_KINDS.get(kind, "no table"))
        if has_rules:
            yield TableProblem(
                "has a rule, which sends what is written to it elsewhere", "Drop the rule."
            )
        if hides_rows:
            yield TableProblem(
                "may hold rows that a policy hides from the sink's user", is_adoptable=True
            )
        family = self.run(_FAMILY.format(oid))
        for other, _, is_parent, other_kind, is_partition in family:
            if is_parent:
                yield TableProblem(f"is part of {other}, which would change with it")
            elif other_kind == "f":
                yield TableProblem(f"leads to the foreign table {other}")
            elif not is_partition:
                yield TableProblem(
                    f"would delete rows of {other}, which inherits from it", is_adoptable=True
                )
        written = ", ".join([oid, *(str(row[1]) for row in family)])
        for table, constraint in self.run(
            "SELECT conrelid::regclass::text, conname FROM pg_constraint"
            f" WHERE contype = 'f' AND confrelid IN ({written})"
            " AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))"
        ):
            yield cascades(table, constraint)

    def literal(self, value: SqlValue) -> str:
        return to_literal(value)

    def _spell(self, type_: ColumnType) -> str:
        match type_.kind:
            case "integer":
                return (
                    "smallint" if type_.size <= 16 else "integer" if type_.size == 32 else "bigint"
                )
            case "float":
                return "real" if type_.size == 32 else "double precision"
            case "decimal":
                return f"numeric({type_.size},{type_.scale})" if type_.size else "numeric"
            case "json":
                return type_.origin if type_.origin in ("json", "point") else "jsonb"
            case "native":
                return type_.origin
            case "array" if type_.items:
                return f"{self._spell(type_.items)}[]"
        return super()._spell(type_)

    def reads_text_of(self, source_type: str, type_: ColumnType) -> bool:
        if type_.kind != "decimal":
            source_type = re.sub(r"\(\d\)", "", source_type)  # The precision of a time.
        # In a column of 0.1.0, a numeric without a scale loses the zeros that end its fraction.
        is_trimmed = source_type == "numeric" and not type_.is_exact
        is_same_type = source_type == self._spell(type_) and not is_trimmed
        return is_same_type and type_.kind in _VERBATIM_KINDS

    def writer(self, type_: ColumnType) -> Write:
        write = super().writer(type_)
        match type_.kind:
            case "bytes":
                return lambda value: f"\\x{value.hex()}"
            case "bits":
                return partial(to_bit_text, type_.size)
            case "date" | "timestamp" | "timestamptz":
                return lambda value: with_era(write(value))
            case "native":
                return as_is
            case "array" if items := type_.items:
                delimiter = ";" if items.origin == "box" else ","
                return partial(write_array, self.writer(items), delimiter)
            case "json" if type_.origin == "point":
                return lambda point: f"({write_float(point['x'])},{write_float(point['y'])})"
        return write

    def converter(self, field: FieldType, table: Table, column: str) -> Write:
        type_ = table.columns[column]
        if type_.items and type_.items.kind == "json" and (field.items or ANY).wire == "string":
            return partial(write_array, as_is, ",")  # Each item is JSON text already.
        convert = super().converter(field, table, column)
        # The user's column may be text, where the spelling shows.
        return convert if column in table.user_typed else with_shortcut(convert, field, type_)

    def _as_sql_value(self, column: str, type_: ColumnType) -> str:
        return f"{column}::text"

    def insert(self, table: Table, columns: Names, rows: Sequence[SqlRow], then: str = "") -> None:
        self.send(
            f"INSERT INTO {self.quote(table.name)} AS t ({self._list(columns)})"
            " OVERRIDING SYSTEM VALUE"
            f" SELECT * FROM {self._stage(table, columns, rows)} AS s {then}"
        )

    def loader(self, table: Table, rows: Sequence[SqlRow]) -> Callable[[], None]:
        insert = super().loader(table, rows)
        return (
            insert
            if len(rows) < _FEWEST_COPIED
            else partial(self._copy, table, to_csv(rows), insert)
        )

    def _copy(self, table: Table, csv: bytes, insert: Callable[[], None]) -> None:
        # COPY refuses a table whose policies apply to the user.
        if self.run(f"SELECT 1 WHERE row_security_active({self._oid_of(table.name)})"):
            insert()
            return
        target = f"{self.quote(table.name)} ({self._list(list(table.columns))})"
        self._connection.send_copy(f"COPY {target} FROM STDIN ({CSV_OPTIONS})", csv)

    def _stage(
        self, table: Table, columns: Names, rows: Sequence[SqlRow], is_numbered: bool = False
    ) -> str:
        casts = self._casts.get(table.name) or self._read_casts(table.name)
        if not self._changes_tables or table.name in _OWN_TABLES:
            self._casts[table.name] = casts
        selected = [
            f"unnest(${index + 1}::{item}[])::{type_} AS c{index}"
            for index, (item, type_) in enumerate(casts.get(n, ("text", "text")) for n in columns)
        ]
        selected += [f"unnest(${len(columns) + 1}::integer[]) AS n"] * is_numbered
        self._parameters = list(map(to_array_text, zip(*rows, strict=True)))
        return f"(SELECT {', '.join(selected)})"

    def _read_casts(self, table: str) -> dict[str, tuple[str, str]]:
        """By column, the type of its parameter's items and its own type.

        Neither has a length, since a cast to `varchar(5)` would silently cut a longer text.
        """
        columns = self.run(
            "SELECT attname, format_type(atttypid, -1), typarray <> 0 AND typdelim = ','"
            " FROM pg_attribute JOIN pg_type t ON t.oid = atttypid"
            f" WHERE attrelid = {self._oid_of(table)} AND attnum > 0"
        )
        return {name: (type_ if has_array else "text", type_) for name, type_, has_array in columns}

    def delete_equal(self, table: Table, rows: Sequence[SqlRow]) -> int:
        name, equal, names = self.quote(table.name), self._equals_staged(table), list(table.columns)
        if indexed := self.indexable(table):
            staged = self._hash(table, indexed, lambda each: f"s.c{names.index(each)}")
            equal += f" AND {self._hash(table, indexed, lambda n: f't.{self.quote(n)}')} = {staged}"
        # Given a LIMIT, the planner would expect a scan to find its row at once.
        self.send("SET LOCAL enable_seqscan = off")
        ((found,),) = self.run(
            f"WITH gone AS (DELETE FROM {name} AS d"
            f" USING {self._stage(table, names, rows, is_numbered=True)} AS s,"
            f" LATERAL (SELECT tableoid, ctid FROM {name} AS t WHERE {equal} LIMIT s.n) AS e"
            " WHERE (d.tableoid, d.ctid) = (e.tableoid, e.ctid) RETURNING 1)"
            " SELECT count(*) FROM gone"
        )
        return int(found)

    def _can_index(self, type_: ColumnType) -> bool:
        """Not every type has a hash function, and an array's text may depend on settings."""
        scalar = type_.items or type_
        return not (type_.items and scalar.kind in _HASHED_AS_TEXT) and "range" not in type_.origin

    def _indexed(self, table: Table, columns: Names) -> str:
        return self._hash(table, columns, self.quote)

    def _hash(self, table: Table, columns: Names, to_sql: Callable[[str], str]) -> str:
        """An index of the values themselves would refuse a long one."""
        cells = (to_sql(n) + "::text" * (table.columns[n].kind in _HASHED_AS_TEXT) for n in columns)
        return f"hash_record_extended(ROW({', '.join(cells)}), 0)"

    def _indexes_of(self, table: str) -> Iterable[SqlRow]:
        indexes = "pg_index JOIN pg_class c ON c.oid = indexrelid"
        return self.run(f"SELECT relname FROM {indexes} WHERE indrelid = {self._oid_of(table)}")

    def create_key_list(self, table: Table, name: str) -> None:
        listed = self.quote(name)
        self.run(f"CREATE TABLE {listed} AS {self.select_keys(table.key, table.name)} LIMIT 0")
        self.run(f"ALTER TABLE {listed} ADD PRIMARY KEY ({self._list(table.key)})")

    def views_in_the_way(self, table: str, column: str) -> list[str]:
        found = self.run(
            "SELECT DISTINCT ev_class::regclass::text FROM pg_attribute"
            " JOIN pg_depend ON (refclassid, refobjid, refobjsubid)"
            " = ('pg_class'::regclass, attrelid, attnum)"
            " JOIN pg_rewrite r ON (classid, objid) = ('pg_rewrite'::regclass, r.oid)"
            f" WHERE attrelid = to_regclass({self.literal(self.quote(table))})"
            f" AND attname = {self.literal(column)} ORDER BY 1"
        )
        return [name for (name,) in found]

    def widen(self, table: Table, column: str, before: ColumnType) -> None:
        name, type_ = self.quote(column), self.sql_type(table, column)
        after = table.columns[column]
        if is_emptied_for(before, after):
            value = "NULL"
        elif after.kind == "json":
            value = f"to_jsonb({name})"
        else:
            # A double's own cast to numeric keeps only 15 digits.
            is_rounded = before.kind == "float" and type_ == "numeric"
            value = f"{name}{'::text' * is_rounded}::{type_}"
        changes = f"ALTER {name} DROP DEFAULT, " if value == "NULL" else ""
        changes += f"ALTER {name} TYPE {type_} USING {value}"
        self.run(f"ALTER TABLE {self.quote(table.name)} {changes}")
