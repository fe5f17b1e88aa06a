"""A keyspace's tables, the SQL that reads them, and the statements that change their rows."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from rowtailor.connectors.vitess.client import Client

_COLUMNS = """
    SELECT c.table_name, c.column_name, c.data_type, c.column_type, c.character_set_name,
        c.is_nullable, k.seq_in_index
    FROM information_schema.columns c
    JOIN information_schema.tables t ON t.table_schema = c.table_schema
        AND CAST(t.table_name AS BINARY) = CAST(c.table_name AS BINARY)
    LEFT JOIN information_schema.statistics k ON k.table_schema = c.table_schema
        AND CAST(k.table_name AS BINARY) = CAST(c.table_name AS BINARY)
        AND k.column_name = c.column_name AND k.index_name = 'PRIMARY'
    WHERE c.table_schema = database() AND t.table_type = 'BASE TABLE' {}
    ORDER BY CAST(c.table_name AS BINARY), c.ordinal_position
"""
# The working tables of Vitess's online DDL, and those that wait to be purged.
_INTERNAL = re.compile(r"_vt_[a-zA-Z]+_[0-9a-f]{32}_\d{14}_?|_[0-9a-f_]{36}_\d{14}_\w+")
UNCONVERTED = (
    *("geometry", "point", "linestring", "polygon", "geomcollection", "vector"),
    *("multipoint", "multilinestring", "multipolygon"),
)
"""The types whose bytes Debezium takes for text."""
_NUMBERS = ("tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "year")
_AS_NUMBERS = ("enum", "set", "bit", "float", "double")
_BYTES = ("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob")
_HARMLESS_CLAUSE = re.compile(
    r"(add|drop|alter|rename) (unique |fulltext |spatial )?(index|key)\b.*"
    r"|(algorithm|lock|comment|auto_increment)\b.*|alter (column )?\S+ (set|drop) default.*"
    r"|add (?!.*\b(default|not null|as|auto_increment|primary|partition|serial)\b).*"
)


class Column(NamedTuple):
    name: str
    type_name: str
    database_type: str
    charset: str | None
    is_nullable: str
    place_in_key: str | None


class Table(NamedTuple):
    name: str
    """Without its keyspace."""
    columns: tuple[Column, ...]

    @property
    def key(self) -> list[Column]:
        in_key = (each for each in self.columns if each.place_in_key)
        return sorted(in_key, key=lambda each: int(each.place_in_key or 0))

    def select_nothing(self) -> str:
        names = ", ".join(_quoted(each.name) for each in self.columns)
        return f"SELECT {names} FROM {_quoted(self.name)} LIMIT 0"

    def trials_of(self, where: str) -> list[str]:
        """A condition that passes both cannot break out of its parentheses."""
        rows = f"SELECT 1 FROM {_quoted(self.name)} WHERE"
        return [f"{rows} {where}\nLIMIT 0", f"{rows} ({where}\n) LIMIT 0"]

    def select(self, conditions: Iterable[str | None], limit: int) -> str:
        """Its columns as a VStream spells them, and then those of its key as a `Key` has them."""
        cells = ", ".join([*map(_to_streamed, self.columns), *map(_to_key_text, self.key)])
        where = " AND ".join(f"({each}\n)" for each in conditions if each) or "true"
        order = ", ".join(_quoted(each.name) for each in self.key)
        rows = f"FROM {_quoted(self.name)} WHERE {where}"
        return f"SELECT {cells} {rows} ORDER BY {order} LIMIT {limit}"

    def select_last_key(self) -> str:
        cells = ", ".join(map(_to_key_text, self.key))
        order = ", ".join(f"{_quoted(each.name)} DESC" for each in self.key)
        return f"SELECT {cells} FROM {_quoted(self.name)} ORDER BY {order} LIMIT 1"

    def above(self, key: Sequence[str] | None) -> str | None:
        return self._compared(">", key) if key else None

    def up_to(self, key: Sequence[str] | None) -> str | None:
        return f"{self._compared('<', key)} OR {self.among([key])}" if key else None

    def among(self, keys: Iterable[Sequence[str]]) -> str:
        return " OR ".join(" AND ".join(f"{n} = {v}" for n, v in self._paired(k)) for k in keys)

    def _compared(self, operator: str, key: Sequence[str]) -> str:
        """MySQL finds no range of an index for a comparison of rows."""
        pairs = self._paired(key)
        return " OR ".join(
            " AND ".join([*(f"{n} = {v}" for n, v in pairs[:place]), f"{name} {operator} {value}"])
            for place, (name, value) in enumerate(pairs)
        )

    def _paired(self, key: Sequence[str]) -> list[tuple[str, str]]:
        columns = zip(self.key, key, strict=True)
        return [(_quoted(column.name), _to_literal(column, text)) for column, text in columns]


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _to_text_literal(text: str) -> str:
    return f"_utf8mb4 X'{text.encode().hex()}'"


def _to_streamed(column: Column) -> str:
    name = _quoted(column.name)
    if column.type_name == "timestamp":  # A VStream has it in UTC, whatever the server's zone.
        return (
            f"TIMESTAMP '1970-01-01 00:00:00' + INTERVAL NULLIF(UNIX_TIMESTAMP({name}), 0) SECOND"
        )
    if (
        column.charset or column.type_name == "json"
    ):  # Whatever charset the tablet's connection has.
        return f"CAST({name} AS BINARY)"
    # A query would round a float to six digits.
    return f"{name} + 0e0" if column.type_name == "float" else name


def _to_key_text(column: Column) -> str:
    name = _quoted(column.name)
    if column.type_name in _AS_NUMBERS:
        return f"{name} + 0"
    if column.charset:
        return f"HEX(CONVERT({name} USING utf8mb4))"
    return f"HEX({name})" if column.type_name in _BYTES else name


def _to_literal(column: Column, text: str) -> str:
    if column.type_name in (*_NUMBERS, *_AS_NUMBERS) and re.fullmatch(r"[-+.\deE]+", text):
        return text
    if column.charset or column.type_name in _BYTES:
        return f"{'_utf8mb4 ' if column.charset else ''}X'{bytes.fromhex(text).hex()}'"
    return _to_text_literal(text)


def read_tables(client: Client, shard: str, only: str | None = None) -> dict[str, Table]:
    """By their names with the keyspace."""
    condition = f"AND c.table_name = {_to_text_literal(only)}" if only else ""
    rows = client.query(shard, _COLUMNS.format(condition))
    return {
        f"{client.keyspace}.{name}": Table(name, tuple(Column(*row[1:]) for row in columns))
        for name, columns in groupby(rows, lambda row: row[0])
        if not _INTERNAL.fullmatch(name)
    }


def count_rows(client: Client, shards: Sequence[str]) -> dict[str, int]:
    """MySQL's estimates."""
    sql = (
        "SELECT table_name, table_rows FROM information_schema.tables"
        " WHERE table_schema = database()"
    )
    counts: dict[str, int] = {}
    for name, rows in (row for shard in shards for row in client.query(shard, sql)):
        full_name = f"{client.keyspace}.{name}"
        counts[full_name] = counts.get(full_name, 0) + int(rows or 0)
    return counts


def may_change_rows(statement: str, table: str) -> bool:
    """Whether DDL may change what a table's rows hold. In doubt it does."""
    bare = re.sub(r"(?s)/\*[^!].*?\*/|'(?:[^'\\]|\\.)*'", " ", statement)
    sql = " ".join(bare.replace("`", "").lower().split())
    name = rf"(?<![\w$]){re.escape(table.lower())}(?![\w$])"
    if altered := re.match(r"alter table (\S+) (.*)", sql):
        clauses = re.sub(r"\([^()]*\)", "", altered[2]) if "add (" not in sql else "any"
        if all(_HARMLESS_CLAUSE.fullmatch(each.strip()) for each in clauses.split(",")):
            return False
    # The stream has all rows of a table that it sees created.
    is_harmless = re.match(r"create |drop index |analyze |optimize ", sql)
    return not is_harmless and bool(re.search(name, sql))
