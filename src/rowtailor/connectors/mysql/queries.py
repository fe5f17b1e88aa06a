"""The SQL that reads a table's rows in the order of its key. Only the server compares keys."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pymysql

from rowtailor.capture.chunks import BadRequest
from rowtailor.connectors.mysql.catalog import Table
from rowtailor.connectors.mysql.connection import Connection, quoted, quoted_table
from rowtailor.connectors.mysql.mapping import CatalogColumn
from rowtailor.diagnostics import RowtailorError

Key = Sequence[str | None]
"""As `_spelled` selects it."""

_BY_NUMBER = ("enum", "set", "bit", "year")
_INEXACT = ("float", "double")
_NUMBERS = ("decimal", *_INEXACT, *_BY_NUMBER)
_BY_TEXT = ("date", "datetime", "timestamp", "time", "uuid")


@dataclass(frozen=True, slots=True)
class Queries:
    table: Table
    key: Sequence[str]
    """The columns that are selected a second time, to find a row by."""
    index: str | None
    """None if the rows cannot be read in the order of those."""

    @property
    def layout(self) -> tuple[str, ...]:
        """Changes whenever a stored key would mean another place."""
        columns = (self.table.columns[name] for name in self.key if self.index)
        return ("by key", *(f"{c.name} {c.database_type} {c.collation}" for c in columns))

    def rows(self, conditions: Iterable[str | None], limit: int | None = None) -> str:
        columns = self.table.columns
        # The server prints only six digits of a FLOAT, and rounds to the declared places.
        cells = [
            quoted(name) + " + 0e0" * (each.type_name in _INEXACT) for name, each in columns.items()
        ]
        keys = [_spelled(columns[name]) for name in self.key]
        return self._select([*cells, *keys], conditions, "" if limit else None, limit)

    def last_row(self) -> str:
        return f"{self.rows(())} {self._order(' DESC')} LIMIT 1"

    def last_key(self) -> str:
        return self._select([_spelled(self.table.columns[n]) for n in self.key], (), " DESC", 1)

    def _select(
        self,
        cells: Sequence[str],
        conditions: Iterable[str | None],
        direction: str | None,
        limit: int | None,
    ) -> str:
        sql = f"SELECT {', '.join(cells)} FROM {quoted_table(self.table.name)}"
        if direction is not None:
            sql += f" FORCE INDEX ({quoted(self.index or '')})"
        if tests := [f"(\n{each}\n)" for each in conditions if each]:
            sql += f" WHERE {' AND '.join(tests)}"
        return sql if direction is None else f"{sql} {self._order(direction)} LIMIT {limit}"

    def _order(self, direction: str) -> str:
        table = quoted_table(self.table.name)
        return "ORDER BY " + ", ".join(f"{table}.{quoted(n)}{direction}" for n in self.key)

    def compared(self, sign: str, key: Key | None) -> str | None:
        """MySQL would read the whole table to compare rows, so the columns are compared in turn."""
        if key is None:
            return None
        *firsts, (last, value) = self._pairs(key)
        test = f"{last} {sign} {value}"
        for name, value in reversed(firsts):
            test = f"{name} {sign[0]} {value} OR {name} = {value} AND ({test})"
        return test

    def among(self, keys: Iterable[Key]) -> str:
        rows = (" AND ".join(f"{n} <=> {value}" for n, value in self._pairs(key)) for key in keys)
        return " OR ".join(rows)

    def _pairs(self, key: Key) -> list[tuple[str, str]]:
        if len(key) != len(self.key):
            raise BadRequest("The table has another key by now.")
        pairs = zip(self.key, key, strict=True)
        return [(quoted(name), _literal(self.table.columns[name], text)) for name, text in pairs]


def _is_number(column: CatalogColumn) -> bool:
    return column.type_name in _NUMBERS or bool(re.fullmatch(r"(?!po)\w*int", column.type_name))


def _spelled(column: CatalogColumn) -> str:
    """Text goes as its bytes, since not every character of every character set is in Unicode."""
    name, kind = quoted(column.name), column.type_name
    if kind in (*_BY_NUMBER, *_INEXACT):
        return f"{name} + 0{'e0' * (kind in _INEXACT)}"
    return name if _is_number(column) or kind in _BY_TEXT else f"HEX({name})"


def _literal(column: CatalogColumn, text: str | None) -> str:
    if text is None:
        return "NULL"
    if _is_number(column):
        pattern, literal = r"-?\d+(\.\d+)?(e[-+]?\d+)?", text
    elif column.type_name in _BY_TEXT:
        pattern, literal = r"[\da-f:. -]+", f"'{text}'"
    else:
        pattern, literal = r"([\dA-F]{2})*", f"_{column.charset or 'binary'} x'{text}'"
    if not re.fullmatch(pattern, text):
        raise BadRequest("A key does not fit the type of its column.")
    return literal


def check_where(connection: Connection, table: str, where: str) -> None:
    """The first form has no parenthesis that the condition could close. The connection takes no
    second statement."""
    connection.query("START TRANSACTION READ ONLY")
    for condition in (f"CASE WHEN\n{where}\nTHEN true END", f"(\n{where}\n)"):
        try:
            connection.query(f"SELECT 1 FROM {quoted_table(table)} WHERE {condition} LIMIT 0")
        except pymysql.DatabaseError as error:
            if not connection.driver.open:
                raise
            raise RowtailorError(
                f"The server refuses that condition on {table}: {error.args[-1]}.",
                "Write one SQL expression, as after WHERE, with the source's column names.",
            ) from error
