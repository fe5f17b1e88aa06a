"""What the mirror asks of a database, in the SQL that all four share.

Rows go in bulk into a temporary table, and one statement then joins it to the mirror's.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any, ClassVar

from rowtailor.connectors.event_ids import to_id
from rowtailor.connectors.mirror.cells import WRITERS, Cell, Cells, Write
from rowtailor.connectors.mirror.naming import OWN_PREFIX, Dialect
from rowtailor.connectors.mirror.types import ColumnType, Kind
from rowtailor.diagnostics import EventError, RowtailorError
from rowtailor.events.codecs import codec_for
from rowtailor.events.event import MAX_BATCH_EVENTS
from rowtailor.events.source_identity import DatabaseId
from rowtailor.events.types import FieldType
from rowtailor.options.tls import Tls

Names = Sequence[str]

_TEXT = ColumnType("text")
_TEXTS_A_PAGE = 100_000


@dataclass(frozen=True, slots=True)
class Login:
    host: str
    port: int
    database: str
    user: str | None
    password: str | None = field(repr=False)
    tls: Tls | None


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    key: tuple[str, ...]
    columns: Mapping[str, ColumnType]
    foreign: frozenset[str] = frozenset()
    """The columns that the user has given a type. `columns` has the source's for them."""
    tag: str = ""
    """Goes into its definition, and tells it from a later table of the same name."""


@dataclass(frozen=True, slots=True)
class Found:
    """A table as the database's catalog has it."""

    key: tuple[str, ...]
    sql_types: Mapping[str, str]


class Database(ABC):
    """Connects on first use, and again after a failure."""

    title: str
    """Names the database in a message."""
    dialect: ClassVar[Dialect]
    schema: str | None = None
    """The schema that the spec has chosen. It may not exist yet."""
    is_read_only = False
    """Set it before the first transaction, so that connecting creates and changes nothing."""
    driver_errors: ClassVar[tuple[type[Exception], ...]]
    sql_types: ClassVar[Mapping[Kind, str]]
    """Spelled as the catalog spells them. A kind that is left out is stored as text."""
    longest_run = MAX_BATCH_EVENTS
    """How many events are turned into rows and written at a time."""
    _connection: Any = None
    _stage_extras, _stage_emptier = "", "DELETE FROM"
    _pairs_definition = "c0 text, c1 text"

    # What differs between databases

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _explain(self, error: Any) -> RowtailorError:
        """An `EventError` blames a row. The driver's own text may quote it, and is left out."""

    @abstractmethod
    def _catalog(self, name: str) -> Iterable[tuple[str, str, int]]:
        """Each column's name, its type, and whether it is in the primary key."""

    @abstractmethod
    def _definitions_of(self, name: str) -> Iterable[Cells]:
        """Rows of one text each: the parts of a table's definition that may hold its tag."""

    @abstractmethod
    def insert(self, table: Table, columns: Names, rows: Sequence[Cells]) -> None: ...

    @abstractmethod
    def current_schema(self) -> str:
        """Where the mirror's tables are, or will be."""

    def create_schema(self) -> None:
        """Make the chosen schema if it is missing, and work in it from now on."""
        return

    def require_privileges(self) -> None:
        """Raise if the user may not make the mirror's tables, where the database can tell."""
        return

    def read_id(self) -> DatabaseId:
        """Only a server has one, since no source reads a file."""
        raise NotImplementedError

    @property
    def exists(self) -> bool:
        return True

    def fold_table_name(self, name: str) -> str:
        """Names that lead to one table fold to one text."""
        return name

    def is_same_table(self, one: str, other: str) -> bool:
        return self.fold_table_name(one) == self.fold_table_name(other)

    def is_same_column(self, one: str, other: str) -> bool:
        return one.lower() == other.lower()

    def compact(self, names: Names) -> None:
        """Remove the earlier values of these tables from the disk. Call it between transactions."""
        return

    def exact_type(self, table: Table, column: str) -> str:
        """A column's type, with any collation that it needs to tell all values apart."""
        return self.sql_type(table, column)

    def _as_exact_text(self, column: str) -> str:
        return f'CAST({column} AS text) COLLATE "C"'

    def sql_type(self, table: Table, column: str) -> str:
        return self.sql_types.get(table.columns[column].kind, self.sql_types["text"])

    def writer(self, type_: ColumnType) -> Write:
        return WRITERS[type_.kind]

    def converter(self, field: FieldType, table: Table, column: str) -> Write:
        """From a value as an event has it, which is neither null nor unavailable, to its cell."""
        write, decode = self.writer(table.columns[column]), codec_for(field).decode
        return lambda value: write(decode(value))

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def literal(self, cell: Cell) -> str:
        return "'" + cell.replace("'", "''") + "'" if isinstance(cell, str) else str(cell)

    def run(self, sql: str) -> list[Cells]:
        cursor = self._connection.execute(sql)
        return list(cursor.fetchall()) if cursor.description else []

    def _start(self, sql: str) -> None:
        """Run a statement, perhaps without waiting for it. The next one then raises its error."""
        self.run(sql)

    def _as_cell(self, column: str, type_: ColumnType) -> str:
        """An expression that gives a stored value in the form that `insert` takes."""
        return column

    def _begin(self, changes_tables: bool) -> None:
        """With `changes_tables`, wait for any other pipeline that is changing them."""
        self.run("BEGIN")

    # Connections

    @contextmanager
    def transaction(self, *, changes_tables: bool = False) -> Iterator[None]:
        with self._connected(changes_tables):
            self._begin(changes_tables)
            yield
            self._end("COMMIT", changes_tables)

    @contextmanager
    def _connected(self, changes_tables: bool = False) -> Iterator[None]:
        try:
            self._connection = self._connection or self._connect()
            yield
        except BaseException as error:
            is_ours = isinstance(error, self.driver_errors)
            failure = self._explain(error) if is_ours else error
            if isinstance(error, UnicodeEncodeError):
                failure = EventError("A text is not valid Unicode.", "Mend it in the source.")
            self._abandon(failure, changes_tables)
            if failure is error:
                raise
            raise failure from None

    def _end(self, statement: str, changes_tables: bool) -> None:
        self.run(statement)

    def _abandon(self, failure: BaseException, changes_tables: bool) -> None:
        if self._connection is not None and isinstance(failure, EventError):
            with suppress(*self.driver_errors):
                return self._end("ROLLBACK", changes_tables)
        return self.close()

    def rest(self) -> None:
        """Nothing is to be written for now."""
        return

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(*self.driver_errors):
                connection.close()

    # Tables

    def find(self, name: str) -> Found | None:
        columns = list(self._catalog(name))
        key = tuple(column for column, _, is_key in columns if is_key)
        return Found(key, {column: type_ for column, type_, _ in columns}) if columns else None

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
        self.run(f"CREATE TABLE {self.quote(table.name)} {body}")

    def _tagged(self, columns: str, tag: str) -> str:
        """A constraint that always holds. Unlike an object id, it survives a dump and restore."""
        return f"({columns}, CHECK ({tag} <> ''))"

    def _definition(self, name: str, sql_type: str, default: Cell = None) -> str:
        definition = f"{self.quote(name)} {sql_type}"
        return definition if default is None else f"{definition} DEFAULT {self.literal(default)}"

    def drop(self, name: str) -> None:
        if self.find(name):  # IF EXISTS would look in PostgreSQL's other schemas too.
            self.run(f"DROP TABLE {self.quote(name)}")

    def add_column(self, table: Table, column: str, default: Cell) -> None:
        definition = self._definition(column, self.sql_type(table, column), default)
        self.run(f"ALTER TABLE {self.quote(table.name)} ADD COLUMN {definition}")

    @abstractmethod
    def widen(self, table: Table, column: str, before: ColumnType) -> None:
        """Give a column its type in `table`. Where that commits, it must bear being repeated."""

    # Rows. Each starts with its key, and so do `columns`.

    def upsert(
        self, table: Table, columns: Names, rows: Sequence[Cells], *, seem_new: bool = False
    ) -> None:
        others = [self.quote(name) for name in columns[len(table.key) :]]
        settings = ", ".join(f"{name} = excluded.{name}" for name in others)
        self._start(
            f"INSERT INTO {self.quote(table.name)} AS t ({self._list(columns)})"
            f" SELECT * FROM {self._stage(table, columns, rows)} WHERE true"
            f" ON CONFLICT ({self._list(table.key)})"
            f" DO {f'UPDATE SET {settings}' if others else 'NOTHING'}"
        )

    def update(self, table: Table, columns: Names, rows: Sequence[Cells]) -> None:
        self.run(
            f"UPDATE {self.quote(table.name)} AS t SET {self._settings(table, columns, '')}"
            f" FROM {self._stage(table, columns, rows)} AS s WHERE {self._keys_match(table)}"
        )

    def delete(self, table: Table, keys: Sequence[Cells]) -> None:
        if keys:
            columns = ", ".join(f"c{index}" for index in range(len(table.key)))
            self._delete(table, f"{columns} FROM {self._stage(table, table.key, keys)}")

    @abstractmethod
    def list_keys(self, table: Table, name: str) -> None:
        """Make an indexed table of this one's keys."""

    def _keys_of(self, table: Table) -> str:
        return f"SELECT {self._list(table.key)} FROM {self.quote(table.name)}"

    def delete_listed(self, table: Table, name: str) -> None:
        self._delete(table, f"{self._list(table.key)} FROM {self.quote(name)}")

    def _delete(self, table: Table, keys: str) -> None:
        name, key = self.quote(table.name), self._list(table.key)
        self.run(f"DELETE FROM {name} WHERE ({key}) IN (SELECT {keys})")

    def empty(self, table: Table) -> None:
        self.run(f"DELETE FROM {self.quote(table.name)}")

    def has_rows(self, table: Table) -> bool:
        return bool(self.run(f"SELECT 1 FROM {self.quote(table.name)} LIMIT 1"))

    def count(self, name: str) -> int:
        return int(self.run(f"SELECT count(*) FROM {self.quote(name)}")[0][0])

    def fetch(self, table: Table, columns: Names, keys: Sequence[Cells]) -> dict[Cells, Cells]:
        """These columns of the rows that exist, by key."""
        if not keys:
            return {}
        # A key may come back in another spelling, so each is given a number.
        stage = self._stage(table, table.key, [(*key, n) for n, key in enumerate(keys)], True)
        cells = [self._as_cell(f"t.{self.quote(name)}", table.columns[name]) for name in columns]
        rows = self.run(
            f"SELECT {', '.join(['s.n', *cells])} FROM {stage} AS s"
            f" JOIN {self.quote(table.name)} AS t ON {self._keys_match(table)}"
        )
        return {keys[int(row[0])]: tuple(row[1:]) for row in rows}

    # Columns

    def has_values(self, table: Table, column: str) -> bool:
        name = self.quote(table.name)
        return bool(
            self.run(f"SELECT 1 FROM {name} WHERE {self.quote(column)} IS NOT NULL LIMIT 1")
        )

    def fill(self, table: Table, column: str, cell: Cell) -> None:
        """Overwrite every value of a column. Nulls stay null."""
        name, value = self.quote(column), "NULL"
        if cell is not None:
            value = f"(SELECT c0 FROM {self._stage(table, [column], [(cell,)])})"
        self.run(f"UPDATE {self.quote(table.name)} SET {name} = {value} WHERE {name} IS NOT NULL")

    def distinct_texts(self, table: Table, column: str) -> Iterator[str]:
        """A column's values, read in pages. Only one such reading may be under way."""
        name, texts = self.quote(column), f"{OWN_PREFIX}texts"
        self._drop_temporary(texts)
        self.run(
            f"CREATE TEMPORARY TABLE {texts} {self._stage_extras} AS"
            " SELECT row_number() OVER () AS n, c0 FROM"
            f" (SELECT DISTINCT {self._as_exact_text(name)} AS c0 FROM {self.quote(table.name)}"
            f" WHERE {name} IS NOT NULL) AS d"
        )
        for start in count(0, _TEXTS_A_PAGE):
            page = self.run(
                f"SELECT c0 FROM {texts} WHERE n > {start} AND n <= {start + _TEXTS_A_PAGE}"
            )
            if not page:
                return
            yield from (text for (text,) in page)

    def replace_texts(
        self, table: Table, column: str, pairs: Iterator[tuple[str, str | None]]
    ) -> bool:
        """Replace each old text by its new one. Gives whether every row has kept a value.

        A row is deleted if its key gets no new text, or one that another row has already.
        """
        pairs_table = Table(f"{OWN_PREFIX}pairs", (), {"c0": _TEXT, "c1": _TEXT})
        name, into, paired = self.quote(column), self.quote(table.name), pairs_table.name
        self._drop_temporary(paired)
        self.run(f"CREATE TEMPORARY TABLE {paired} ({self._pairs_definition})")
        is_whole, has_unchanged = True, False
        while page := list(islice(pairs, _TEXTS_A_PAGE)):
            is_whole &= all(new is not None for _, new in page)
            has_unchanged |= any(old == new for old, new in page)
            self.insert(pairs_table, ["c0", "c1"], page)
        old = self._as_exact_text(f"{into}.{name}")
        if column in table.key and not is_whole:
            self.run(
                f"DELETE FROM {into} WHERE {old} IN (SELECT c0 FROM {paired} WHERE c1 IS NULL)"
            )
        if column in table.key and has_unchanged:
            key = [f"t.{self.quote(each)}" for each in table.key]
            twin = ["s.c1" if each == column else f"t.{self.quote(each)}" for each in table.key]
            self._delete(
                table,
                f"* FROM (SELECT DISTINCT {', '.join(key)} FROM {into} AS t JOIN {paired} AS s"
                f" ON t.{name} = s.c0 AND s.c0 <> s.c1 WHERE ({', '.join(twin)})"
                f" IN ({self._keys_of(table)})) AS d",
            )
        self._update_from_pairs(table, column, paired, old)
        self._drop_temporary(paired)
        return is_whole

    def _update_from_pairs(self, table: Table, column: str, pairs: str, old: str) -> None:
        new = self._from_text("s.c1", table.columns[column])
        self.run(
            f"UPDATE {self.quote(table.name)} SET {self.quote(column)} = {new}"
            f" FROM {pairs} AS s WHERE {old} = s.c0"
        )

    def _from_text(self, text: str, type_: ColumnType) -> str:
        return text

    def _drop_temporary(self, name: str) -> None:
        self.run(f"DROP TABLE IF EXISTS temp.{name}")

    def _stage(
        self, table: Table, columns: Names, rows: Sequence[Cells], is_numbered: bool = False
    ) -> str:
        """A temporary table with these rows, in columns c0, c1, ... of the mirror's own types."""
        types = {f"c{index}": table.columns[name] for index, name in enumerate(columns)}
        selected = [f"{self.quote(name)} AS c{index}" for index, name in enumerate(columns)]
        if is_numbered:
            types["n"] = ColumnType("integer", 32)
            selected.append("2147483647 AS n")
        query = f"SELECT {', '.join(selected)} FROM {self.quote(table.name)} LIMIT 0"
        stage = Table(OWN_PREFIX + to_id(f"{query} {types!r}".encode()), (), types)
        name = self.quote(stage.name)
        self.run(f"CREATE TEMPORARY TABLE IF NOT EXISTS {name} {self._stage_extras} AS {query}")
        self.run(f"{self._stage_emptier} {name}")
        self.insert(stage, list(types), rows)
        return name

    def _list(self, names: Names) -> str:
        return ", ".join(map(self.quote, names))

    def _keys_match(self, table: Table) -> str:
        return " AND ".join(f"t.{self.quote(name)} = s.c{n}" for n, name in enumerate(table.key))

    def _settings(self, table: Table, columns: Names, prefix: str) -> str:
        others = list(enumerate(columns))[len(table.key) :]
        return ", ".join(f"{prefix}{self.quote(name)} = s.c{index}" for index, name in others)


def refused_row(title: str, cause: str) -> EventError:
    return EventError(
        f"{title} refuses the row: {cause}.",
        "Mend the row, or alter the mirror's table to take it: a text column takes any value."
        " With `on_error: dead_letter` such rows are set aside.",
    )
