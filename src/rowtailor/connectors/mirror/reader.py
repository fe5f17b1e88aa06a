"""Reads a mirror back, and compares its rows with shaped records.

The records are staged as they are for a write, and the database compares them with what it holds.
So both sides have been through the same conversions, and nothing depends on the order of keys.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.naming import OWN_PREFIX, MirrorError
from rowtailor.connectors.mirror.progress import note_removal
from rowtailor.connectors.mirror.registry import TableRegistry
from rowtailor.connectors.mirror.removal import remove_rows
from rowtailor.connectors.mirror.rows import Column, Rows
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.mirror.types import TEXT, Table, widest
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.diagnostics import EventError, Outage
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema

T = TypeVar("T")

_PAGE = 20_000
_HASH = f"{OWN_PREFIX}hash"


class Match(NamedTuple):
    """What the mirror has for one record."""

    number: int
    key: SqlRow | None
    """As the mirror spells it. None if the mirror cannot hold such a key."""
    is_found: bool
    columns: Sequence[str]
    """Those that differ. It is empty for a row that is found, but cannot hold the record."""


class RowHash(NamedTuple):
    """Columns that are compared by a hash which the source has computed."""

    columns: Collection[str]
    expression: str
    """Gives the same hash, of the table `t`."""


class MirrorReader:
    def __init__(self, connect: Callable[[], tuple[Database, TableRegistry]]) -> None:
        self._connect = connect
        self.database, self.registry = connect()

    def reconnect(self) -> None:
        """A session remembers the types of the columns that it has staged."""
        self.close()
        self.database, self.registry = self._connect()

    def table(self, schema: TableSchema) -> "MirrorTable":
        return MirrorTable(self, schema)

    def end_turn(self) -> None:
        self.database.end_turn()

    def close(self) -> None:
        self.end_turn()
        self.database.close()

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        database = self.database
        try:
            database.take_turn()
            with database.transaction():
                if database.dialect == "sqlite":  # That setting forbids temporary tables too.
                    database.run("PRAGMA query_only = OFF")
                elif database.dialect == "postgresql":
                    database.send("SET LOCAL lock_timeout = '60s'")
                yield database
        except Outage as outage:
            message = outage.message.replace("Cannot write to", "Cannot read")
            raise Outage(message, outage.fix) from None
        if not database.is_read_only:  # Inside the pipeline, the sink decides when to let go.
            database.end_turn()


class MirrorTable:
    """One table of the mirror. A key is a row of values, as the mirror spells them."""

    def __init__(self, reader: MirrorReader, schema: TableSchema) -> None:
        self.reader, self.schema = reader, schema
        self.left_out: set[str] = set()
        """The columns that are not compared."""
        self.structure: Structure | None = None
        """None if the table does not exist."""
        self.wanted = Rows(schema).to_table("")
        self.reload()

    def reload(self) -> None:
        """The pipeline may have made or altered the table since it was last read."""
        if not self.reader.database.exists:
            return None
        with self.reader.transaction():
            structure = self.reader.registry.find(self.schema)
        if self.structure and structure.sql_types != self.structure.sql_types:
            self.structure = None
            self.reader.reconnect()
            return self.reload()
        self.structure = structure if structure.exists else None
        self.wanted = replace(self.wanted, name=structure.name)
        if structure.exists and not structure.has_key(self.wanted):
            raise MirrorError(
                f"{structure.subject} has another key than its mirror, so rows cannot be matched.",
                "Run the pipeline, which says how to go on.",
            )
        return None

    @property
    def exists(self) -> bool:
        return self.structure is not None

    @property
    def layout(self) -> object:
        """It changes whenever the form of `rows` does."""
        return self.structure and (self.structure.sql_types, set(self.left_out))

    @property
    def is_in_snapshot(self) -> bool:
        state = self.structure and self.structure.state
        return bool(state and (state.snapshot or state.sweep))

    @property
    def lacks_columns(self) -> bool:
        columns = self.wanted.columns.keys() - self.left_out
        return not all(self._holds(self.wanted, name) for name in columns)

    def is_masked(self, column: str) -> bool:
        """Whether the stored values are known to have been written under a hiding rule."""
        lineage = self.structure and self.structure.state.lineage.columns.get(column)
        return bool(lineage and lineage.rules)

    def sql_type(self, column: str) -> str | None:
        return self.structure.sql_type(column) if self.structure else None

    # Tables with a key

    def find(
        self, records: RecordBatch, row_hash: RowHash | None, hashes: Sequence[str]
    ) -> tuple[list[SqlRow], list[int]]:
        """The keys that the mirror has, and the numbers of the records that it does not equal."""
        if self.structure is None:
            return [], list(records.numbers)
        keys: list[SqlRow] = []
        unequal: list[int] = []
        for part, rows in self._in_parts(records, partial(self._find, row_hash, hashes)):
            if rows is None:
                keys += (m.key for m in self._match_keys(part) if m.key and m.is_found)
                unequal += part.numbers
            else:
                keys += [row[2:] for row in rows if row[2] is not None]
                unequal += [part.numbers[int(row[0])] for row in rows if row[1] is not None]
        return keys, unequal

    def _find(
        self, row_hash: RowHash | None, hashes: Sequence[str], records: RecordBatch
    ) -> list[SqlRow]:
        with self.reader.transaction() as database:
            table, stage, tests = self._stage(database, records, row_hash, hashes)
            key = database._as_sql_values(table, table.key)
            cases = " ".join(f"WHEN {test} THEN 1" for test in tests.values())
            differs = f"CASE WHEN t.{database.quote(table.key[0])} IS NULL THEN 1 {cases} END"
            return database.run(f"SELECT s.n, {differs}, {', '.join(key)} {_joined(stage)}")

    def differences(self, records: RecordBatch) -> list[Match]:
        """A match for each record that the mirror lacks, or holds with other values."""
        if self.structure is None:
            return self._match_keys(records)
        found: list[Match] = []
        for part, matches in self._in_parts(records, self._differences):
            found += self._match_keys(part) if matches is None else matches
        return found

    def _differences(self, records: RecordBatch) -> list[Match]:
        with self.reader.transaction() as database:
            table, stage, tests = self._stage(database, records)
            flags = [f"CASE WHEN {test} THEN 1 END" for test in tests.values()]
            selected = ", ".join([*self._key_columns(table), *flags])
            rows = database.run(f"SELECT s.n, {selected} {_joined(stage)}")
        width = len(table.key)
        matches = (
            _to_match(records, row, width, [*_flagged(list(tests), row[1 + 2 * width :])])
            for row in rows
        )
        return [match for match in matches if match.columns or not match.is_found]

    def keys_of(self, records: RecordBatch) -> set[SqlRow]:
        """The records' keys, whatever their operations are."""
        return {match.key for match in self._match_keys(records) if match.key}

    def _match_keys(self, records: RecordBatch) -> list[Match]:
        found: list[Match] = []
        for part, matches in self._in_parts(records, self._match_fitting_keys):
            found += matches or [Match(part.numbers[0], None, False, ())]
        return found

    def _match_fitting_keys(self, records: RecordBatch) -> list[Match]:
        rows, table = Rows(records.table, records), self._keys_only
        columns = rows.key_columns(self.reader.database, table)
        if self.structure is None:
            numbered = zip(records.numbers, *columns, strict=True)
            return [Match(row[0], row[1:], False, ()) for row in numbered]
        with self.reader.transaction() as database:
            stage = _stage_columns(database, table, columns, len(records))
            selected = ", ".join(self._key_columns(table))
            found = database.run(f"SELECT s.n, {selected} {_joined(stage)}")
        return [_to_match(records, row, len(table.key), ()) for row in found]

    def _key_columns(self, table: Table) -> list[str]:
        """The stored key, which is null if there is none, and then the staged one."""
        stored = self.reader.database._as_sql_values(table, table.key)
        return [*stored, *(self._staged_text(table, name) for name in table.key)]

    def keys(self, condition: str = "true") -> Iterator[list[SqlRow]]:
        """Pages of the stored keys. Run no other query before the last page has come."""
        if self.structure is None:
            return
        database, table = self.reader.database, self._keys_only
        selected = ", ".join(database._as_sql_values(table, table.key))
        query = f"SELECT {selected} FROM {self.rows_where(condition)}"
        if database.dialect != "postgresql":
            yield from self._stream(query)
            return
        # The mirror may be on the source's server, where a long transaction would hold back vacuum.
        key, after = ", ".join(f"t.{database.quote(name)}" for name in table.key), ""
        while True:
            with self.reader.transaction():
                page = database.run(f"{query} {after} ORDER BY {key} LIMIT {_PAGE}")
            yield page
            if len(page) < _PAGE:
                return
            after = f"AND ({key}) > ({', '.join(map(database.literal, page[-1]))})"

    def rows_where(self, condition: str) -> str:
        """The current rows, as `t`."""
        name = self.reader.database.quote(self.wanted.name)
        is_current = self.structure.keys_only.is_current() if self.structure else "true"
        return f"{name} AS t WHERE {is_current} AND {condition}"

    def existing(self, keys: Sequence[SqlRow]) -> list[SqlRow]:
        if self.structure is None:
            return []
        with self.reader.transaction() as database:
            return list(database.fetch(self._keys_only, [], keys))

    def delete(self, keys: Sequence[SqlRow]) -> None:
        """Only the pipeline may call this, and only between its batches."""
        with self.reader.transaction() as database:
            if self.structure is not None and keys:
                remove_rows(self.structure, database.is_among(self._keys_only, keys))
                note_removal(self.structure)
                self.structure.metadata.forget_recent_rows(self.structure.fold(self.structure.name))

    # Tables without a key. A row is given in a form that is equal only for equal rows.

    def rows(self) -> Iterator[list[SqlRow]]:
        if self.structure is not None:
            database, table = self.reader.database, self._whole_table()
            selected = self._whole_row(database._as_sql_values(table, list(table.columns)))
            yield from self._stream(f"SELECT {selected} FROM {database.quote(table.name)} AS t")

    def as_rows(self, records: RecordBatch) -> list[SqlRow | None]:
        """The records as `rows` would give them. None stands for one that does not fit."""
        found: list[SqlRow | None] = []
        for _, rows in self._in_parts(records, self._as_rows):
            found += rows or [None]
        return found

    def _as_rows(self, records: RecordBatch) -> Sequence[SqlRow | None]:
        if self.structure is None:
            return [None] * len(records)
        rows, table = Rows(records.table, records), self._whole_table()
        with self.reader.transaction() as database:
            columns = _value_columns(rows, database, table)
            stage = _stage_columns(database, table, columns, len(records))
            selected = self._whole_row([self._staged_text(table, n) for n in table.columns])
            found = database.run(f"SELECT {selected} FROM {stage[0]} AS s ORDER BY s.n")
        unfit = set[int]().union(*self._unheld(rows, rows.to_table(table.name)).values())
        return [None if index in unfit else row for index, row in enumerate(found)]

    def _whole_table(self) -> Table:
        table = self._table_for(Rows(self.schema), self.wanted)
        return replace(table, columns=dict(sorted(table.columns.items())))

    def _whole_row(self, values: Sequence[str]) -> str:
        if self.reader.database.dialect == "postgresql":  # Its cursor gives whole pages of rows.
            return f"sha256(textsend(ROW({', '.join(values)})::text))"
        return ", ".join(values) or "1"

    # What both have in common

    def _stream(self, query: str) -> Iterator[list[SqlRow]]:
        with self.reader.transaction() as database:
            yield from database.stream(query)

    def _in_parts(
        self, records: RecordBatch, work: Callable[[RecordBatch], T]
    ) -> Iterator[tuple[RecordBatch, T | None]]:
        """Work on the records in halves, down to those that the mirror refuses, which give None."""
        try:
            result: T | None = work(records)
        except EventError:
            result = None
        if result is not None or len(records) == 1:
            yield records, result
            return
        half = len(records) // 2
        for indices in (range(half), range(half, len(records))):
            yield from self._in_parts(records.take(indices), work)

    @property
    def _keys_only(self) -> Table:
        table = self._table_for(Rows(self.schema), self.wanted) if self.structure else self.wanted
        return replace(table, columns={name: table.columns[name] for name in table.key})

    def _holds(self, wanted: Table, name: str) -> bool:
        if self.structure is None or not self.structure.has_column(name):
            return False
        stored = self.structure.own_type(name)
        return stored is None or widest(stored, wanted.columns[name]) is not None

    def _table_for(self, rows: Rows, wanted: Table, hashed: Collection[str] = ()) -> Table:
        """The columns that are compared, less those that the mirror lacks."""
        assert self.structure is not None
        columns = wanted.columns.items()
        held = {n: t for n, t in columns if n in wanted.key or self._holds(wanted, n)}
        table = self.structure.table_for(rows, replace(wanted, columns=held))
        left_out = {*self.left_out, *hashed, *wanted.columns.keys() - held.keys()} - set(table.key)
        return replace(table, columns={n: t for n, t in table.columns.items() if n not in left_out})

    def _unheld(self, rows: Rows, wanted: Table) -> dict[str, list[int]]:
        """For each column that the mirror lacks, the rows that have a value in it, if any do."""
        return {
            name: indices
            for name in wanted.other_columns
            if not (self._holds(wanted, name) or name in self.left_out)
            if (indices := [n for n, value in enumerate(rows.values_of(name)) if value is not None])
        }

    def _stage(
        self,
        database: Database,
        records: RecordBatch,
        row_hash: RowHash | None = None,
        hashes: Sequence[str] = (),
    ) -> tuple[Table, tuple[str, str], dict[str, str]]:
        """Also gives, for each column, the condition under which it differs."""
        rows = Rows(records.table, records)
        wanted = rows.to_table(self.wanted.name)
        table = self._table_for(rows, wanted, row_hash.columns if row_hash else ())
        columns = [*rows.key_columns(database, table), *_value_columns(rows, database, table)]
        tests = {name: self._differs(table, name) for name in table.other_columns}
        for name, indices in self._unheld(rows, wanted).items():
            tests[name] = f"s.n IN ({', '.join(map(str, indices))})"
        if row_hash:
            tests[_HASH] = f"s.c{len(columns)}::bigint <> {row_hash.expression}"
            table = replace(table, columns={**table.columns, _HASH: TEXT})
            columns.append(list(map(hashes.__getitem__, records.numbers)))
        return table, _stage_columns(database, table, columns, len(records)), tests

    def _staged(self, table: Table, name: str) -> str:
        """A staged value as its column would hold it."""
        column, sql_type = f"s.c{list(table.columns).index(name)}", self.sql_type(name) or ""
        # PostgreSQL stages values without their columns' precision. A cast would cut a long text.
        has_precision = re.match(r"(numeric|time|interval).*\(", sql_type)
        is_cast = has_precision and self.reader.database.dialect == "postgresql"
        return f"{column}::{sql_type}" if is_cast else column

    def _staged_text(self, table: Table, name: str) -> str:
        return self.reader.database._as_sql_value(self._staged(table, name), table.columns[name])

    def _differs(self, table: Table, name: str) -> str:
        # A column that the user has typed rounds by its own rules.
        staged = self._staged(table, name) if name in table.user_typed else None
        return f"NOT ({self.reader.database.equals(table, name, staged)})"


def _value_columns(rows: Rows, database: Database, table: Table) -> list[Column]:
    columns, is_whole = rows.value_columns(database, table)
    if not is_whole:
        raise EventError("A value is unavailable.")
    return columns


def _stage_columns(
    database: Database, table: Table, columns: Sequence[Column], count: int
) -> tuple[str, str]:
    """The staged rows, and the clause that joins the mirror's table to them."""
    rows = list(zip(*columns, range(count), strict=True))
    stage = database._stage(table, list(table.columns), rows, is_numbered=True)
    return stage, f"{database.quote(table.name)} AS t ON {database._keys_match(table)}"


def _joined(stage: tuple[str, str]) -> str:
    return f"FROM {stage[0]} AS s LEFT JOIN {stage[1]}"


def _flagged(names: Sequence[str], flags: SqlRow) -> Iterator[str]:
    return (name for name, flag in zip(names, flags, strict=True) if flag is not None)


def _to_match(records: RecordBatch, row: SqlRow, width: int, columns: Sequence[str]) -> Match:
    stored, staged = row[1 : 1 + width], row[1 + width : 1 + 2 * width]
    number = records.numbers[int(row[0])]
    if stored[0] is None:
        return Match(number, staged, False, ())
    return Match(number, stored, True, columns)
