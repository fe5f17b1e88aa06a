"""A mirror in MySQL 8 or later, written with inserts of many rows."""

import re
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from operator import add
from typing import Any, ClassVar

import pymysql
from pymysql.converters import escape_string

from rowtailor.connectors.mirror.database import Database, Names, refused_row
from rowtailor.connectors.mirror.modes import VALID_FROM
from rowtailor.connectors.mirror.naming import OWN_PREFIX, MirrorError
from rowtailor.connectors.mirror.safety import (
    TableProblem,
    cascades,
    keeps_apart,
    merges_rows,
    not_a_table,
)
from rowtailor.connectors.mirror.session import ROWS_STREAMED, Login
from rowtailor.connectors.mirror.types import NUMBERS, ColumnType, Kind, Table
from rowtailor.connectors.mirror.values import SqlRow, SqlValue, Write, write_timestamp
from rowtailor.connectors.mysql import watched
from rowtailor.connectors.tls import to_connection_failure, to_ssl_context
from rowtailor.diagnostics import Outage, RowtailorError, Unreachable
from rowtailor.events.source_identity import DatabaseId
from rowtailor.options.tls import Tls

ABANDONED_AFTER_S = 60
"""How long the server lets a transaction wait for its next statement."""
_STATEMENT_CHARACTERS = 1 << 20
_KEY_CHARACTERS = 768
_MOST_DIGITS, _MOST_SCALE = 65, 30
_INTEGERS = {8: "tinyint", 16: "smallint", 32: "int"}
# Otherwise "a", "A" and "a " would be one key.
_EXACT_TEXT = "CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin"
# Every other collation ignores case or accents, or pads a text with spaces.
_EXACT_COLLATIONS = ("utf8mb4_0900_bin", "binary")
_PROXY_ENGINES = ("MRG_MYISAM", "FEDERATED", "BLACKHOLE")
_SETTINGS = (
    # Without a strict mode, MySQL stores the nearest value that fits.
    "SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', time_zone = '+00:00',"
    " default_storage_engine = InnoDB, sql_safe_updates = OFF, sql_big_selects = ON,"
    " max_execution_time = 0, sql_select_limit = ~0"
)
_TCP_OPTIONS = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 30, "TCP_USER_TIMEOUT": 60_000}
_QUOTED = "JSON"
"""The comment of a column whose values have been turned into JSON."""

_CANNOT_CONNECT, _TOO_WIDE = 2003, 1118
_OUTAGES = {
    *(3, 1021, 1026, 1030, 1037, 1038, 1041, 1114, 1180, 1197, 1598, 3675),  # no room
    *(1040, 1053, 1203, 1226, 1317, 1927, 4031, 0, 2006, 2013, 2014),  # no connection
    *(1135, 1158, 1159, 1160, 1161, 3032, 3169),  # the same, or a server in offline mode
    *(1205, 1213, 1290, 1412, 1637, 1792, 1836, 3101),  # locked, or read-only for now
}
_REFUSALS = {
    1048: "a column cannot be null",
    1062: "it breaks a unique index",
    _TOO_WIDE: "it is too large",
    1153: "it is larger than max_allowed_packet",
    1364: "a column needs a value",
    1406: "a value is too long",
    1644: "a trigger objects",
    **dict.fromkeys((1451, 1452, 3819), "it breaks a constraint"),
    **dict.fromkeys((1264, 1265, 1292, 1366, 1367, 3140, 3157), "a value does not fit its type"),
}


class MySql(Database):
    dialect = "mysql"
    pairs_definition = (
        f"place SERIAL PRIMARY KEY, c0 longtext {_EXACT_TEXT}, c1 longtext {_EXACT_TEXT},"
        " KEY (c0(191))"
    )
    _exact, _equal = "CAST({} AS BINARY)", "{} <=> {}"
    just_after, ordered_join = "{} + INTERVAL 1 MICROSECOND", "STRAIGHT_JOIN"
    driver_errors = (pymysql.Error,)
    temporary_key = "(place SERIAL PRIMARY KEY)"  # For servers with sql_require_primary_key.
    sql_types: ClassVar[Mapping[Kind, str]] = {
        "boolean": "tinyint(1)",
        "float": "double",  # A FLOAT is read back with only six digits.
        "uuid": "char(36)",
        "date": "date",
        "time": "time(6)",
        "span": "time(6)",
        "timestamp": "datetime(6)",
        "timestamptz": "datetime(6)",
    }
    limits: ClassVar[Mapping[Kind, tuple[str, str]]] = {
        **dict.fromkeys(("float", "decimal"), ("NaN|Inf", "its numbers have no NaN or infinity")),
        **dict.fromkeys(
            ("date", "timestamp", "timestamptz"),
            (r"^\D", "its dates have only the years 0 to 9999, and no infinity"),
        ),
    }

    def __init__(self, login: Login, schema: str | None = None) -> None:
        """MySQL's schemas are its databases."""
        self._login, self.schema = login, schema
        self.title = f"MySQL at {login.host}:{login.port}"

    def _log_in(self) -> Any:
        login, tls = self._login, self._login.tls or Tls(mode="prefer")
        connection = pymysql.connect(
            host=login.host,
            port=login.port,
            database=None if self.schema else login.database,
            user=login.user,
            password=(login.password or "").encode(),
            # Given no context, PyMySQL encrypts where the server can.
            ssl=None if tls.mode in ("disable", "prefer") else to_ssl_context(tls),
            ssl_disabled=tls.mode == "disable",
            charset="utf8mb4",
            autocommit=True,
            # With no decoders, values come back as the text that MySQL reads again.
            conv={},
            init_command=_SETTINGS,
            defer_connect=True,
            **watched.timeouts(),
        )
        connection.connect(self._open_socket())
        return connection

    def _connect(self) -> Any:
        watched.watch(connection := self._log_in(), self.title, self._log_in)
        with connection.cursor() as cursor:
            cursor.execute("SELECT @@max_allowed_packet, @@lower_case_table_names")
            ((largest_packet, lower_case),) = cursor.fetchall()
            self._largest_packet, self._ignores_case = int(largest_packet), bool(int(lower_case))
            if self.schema and cursor.execute(self._find_schema):
                cursor.execute(f"USE {self.quote(self.schema)}")
        return connection

    @property
    def _find_schema(self) -> str:
        name = self.literal(self.schema)
        return f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {name}"

    @property
    def _lock(self) -> str:
        return self.literal(OWN_PREFIX + self.current_schema()[:40])

    def current_schema(self) -> str:
        return self.schema or self._login.database

    def create_schema(self) -> None:
        if self.schema:
            if not self.run(self._find_schema):
                self.run(f"CREATE DATABASE {self.quote(self.schema)}")
            self.run(f"USE {self.quote(self.schema)}")

    def read_id(self) -> DatabaseId:
        return DatabaseId(self.run("SELECT @@server_uuid")[0][0])

    def fold_table_name(self, name: str) -> str:
        return name.lower() if self._ignores_case else name

    def _open_socket(self) -> socket.socket:
        """The driver's own would wait two hours for a server that vanished without a word."""
        try:
            address = self._login.host, self._login.port
            link = socket.create_connection(address, watched.timeouts()["connect_timeout"])
            # The driver would wait for ever for a greeting, as from a port of another protocol.
            with ExitStack() as on_failure:
                on_failure.enter_context(link).recv(1, socket.MSG_PEEK)
                on_failure.pop_all()
        except TimeoutError:
            fix = "Check the sink's `url`, and that it is MySQL that listens there."
            raise Unreachable(f"{self.title} did not answer in time.", fix) from None
        except OSError as error:
            raise to_connection_failure(error, self.title) from None
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _TCP_OPTIONS.items():
            if hasattr(socket, name):
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        return link

    def _explain(self, error: Any) -> RowtailorError:
        code, text = error.args[0], str(error.args[-1]).rstrip(".")
        if code in _REFUSALS:
            column = re.search(
                r"(?:for column|^Column|^Field) '(.*)' (?:at row \d+|[a-z' ]+)$", text
            )
            # What follows a quoted value may be part of it.
            is_named = column and text.count("for column") <= 1 and code != 1644
            place = f' ("{column[1]}")' if column and is_named else ""
            return refused_row(self.title, _REFUSALS[code] + place)
        if code == _CANNOT_CONNECT:
            return to_connection_failure(error, self.title)
        if code in _OUTAGES or not isinstance(code, int):
            return Outage(f"Cannot write to {self.title}: {text or 'the connection is lost'}.")
        fix = "Give the sink's user all privileges on the database, or mend that in the mirror."
        if self._connection is None:
            fix = "Check `sink.url`, `sink.password` and `sink.tls`."
        return RowtailorError(f"{self.title} refused: {text.partition(' near ')[0]}.", fix)

    def run(self, sql: str) -> list[SqlRow]:
        statement = sql.encode()
        if len(statement) >= self._largest_packet - 1:
            # The server would hang up, which looks like an outage that never ends.
            raise refused_row(self.title, _REFUSALS[1153])
        with self._connection.cursor() as cursor:
            try:
                cursor.execute(statement)
            except pymysql.OperationalError as error:
                if error.args[0] == _TOO_WIDE and sql.startswith(("CREATE", "ALTER")):
                    message = f"A table has more text columns than {self.title} takes: about 190."
                    raise MirrorError(message, "List some under `columns.exclude`.") from None
                raise
            return list(cursor.fetchall())

    def stream(self, query: str) -> Iterator[list[SqlRow]]:
        with self._connection.cursor(pymysql.cursors.SSCursor) as cursor:
            cursor.execute(query.encode())
            while rows := cursor.fetchmany(ROWS_STREAMED):
                yield list(rows)

    def _begin(self, changes_tables: bool) -> None:
        # A process that ends behind a silent proxy would leave its locks for eight hours.
        self.run(f"SET wait_timeout = {ABANDONED_AFTER_S}")
        if changes_tables:
            self.run(f"DO get_lock({self._lock}, -1)")
        self.run("START TRANSACTION READ ONLY" if self.is_read_only else "BEGIN")

    def _end(self, statement: str, changes_tables: bool) -> None:
        self.run(statement)
        if changes_tables:
            self.run(f"DO release_lock({self._lock})")
        self.run("SET wait_timeout = DEFAULT")

    def _catalog(self, name: str) -> Iterable[Any]:
        columns = self.run(
            "SELECT column_name, column_type, column_key FROM information_schema.columns"
            f" {self._where_table(name)} ORDER BY ordinal_position"
        )
        return [(column, type_, key == "PRI") for column, type_, key in columns]

    def _where_table(self, name: str) -> str:
        schema = self.literal(self.current_schema())
        return f"WHERE table_schema = {schema} AND table_name = {self.literal(name)}"

    def side_effects(self, name: str) -> Iterator[TableProblem]:
        tables = f"information_schema.tables {self._where_table(name)}"
        for type_, engine in self.run(f"SELECT table_type, engine FROM {tables}"):
            if type_ != "BASE TABLE":
                yield not_a_table("a view")
            elif str(engine).upper() in _PROXY_ENGINES:
                yield not_a_table(f"a {engine} table")
        for table, constraint in self.run(
            "SELECT concat(constraint_schema, '.', table_name), constraint_name"
            " FROM information_schema.referential_constraints"
            f" WHERE unique_constraint_schema = {self.literal(self.current_schema())}"
            f" AND referenced_table_name = {self.literal(name)}"
            " AND (delete_rule NOT IN ('RESTRICT', 'NO ACTION')"
            " OR update_rule NOT IN ('RESTRICT', 'NO ACTION'))"
        ):
            yield cascades(table, constraint)

    def merging_constraints(self, wanted: Table) -> Iterator[TableProblem]:
        """MySQL's upsert updates whichever row the new one collides with, in any unique index."""
        whole_columns: dict[str, set[str]] = {}
        for index, column, prefix in self.run(
            "SELECT index_name, column_name, sub_part FROM information_schema.statistics"
            f" {self._where_table(wanted.name)} AND NOT non_unique"
        ):
            whole_columns.setdefault(index, set()).update([] if prefix else [str(column).lower()])
        for index, columns in whole_columns.items():
            if not columns >= {name.lower() for name in wanted.key}:
                yield merges_rows(
                    f"has the unique index {index}, which does not hold all of the source's key",
                    f"Key the table by all of {', '.join(wanted.key)}, with no other unique index.",
                )

    def loose_collations(self, name: str) -> Mapping[str, str]:
        query = "SELECT column_name, collation_name FROM information_schema.columns"
        loose = f"collation_name NOT IN {_EXACT_COLLATIONS}"
        return dict(self.run(f"{query} {self._where_table(name)} AND {loose}"))

    def keeps_apart(self, sql_type: str, type_: ColumnType) -> bool:
        is_enum_of_texts = sql_type.lower().startswith("enum") and type_.kind == "text"
        return not is_enum_of_texts and keeps_apart(sql_type, type_, default_precision=0)

    def _tagged(self, columns: str, tag: str) -> str:
        """MySQL drops a constraint that names no column whenever any column is dropped."""
        return f"({columns}) COMMENT {tag}"

    def not_null_columns(self, name: str) -> Iterable[SqlRow]:
        columns = f"information_schema.columns {self._where_table(name)}"
        return self.run(f"SELECT column_name FROM {columns} AND is_nullable = 'NO'")

    def _definitions_of(self, name: str) -> Iterable[SqlRow]:
        return [(row[1],) for row in self.run(f"SHOW CREATE TABLE {self.quote(name)}")]

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def literal(self, value: SqlValue) -> str:
        if isinstance(value, str):
            return f"'{escape_string(value)}'"
        if isinstance(value, bytes):
            return f"x'{value.hex()}'"
        if type(value) is float and not value:  # Without an exponent, -0.0 would lose its sign.
            return f"{value}e0"
        return "NULL" if value is None else str(value)

    def sql_type(self, table: Table, column: str) -> str:
        type_ = table.columns[column]
        match type_.kind:
            case "integer":
                return _INTEGERS.get(type_.size, "bigint")
            case "decimal" if type_.size <= _MOST_DIGITS and type_.scale in range(_MOST_SCALE + 1):
                return f"decimal({type_.size or _MOST_DIGITS},{type_.scale})"
            # MySQL's JSON turns exact numbers into doubles, so only its own goes there.
            case "json" if type_.origin == "mysql":
                return "json"
            case kind if kind in self.sql_types:
                return self.sql_types[kind]
        is_binary = type_.kind in ("bytes", "bits")
        if column not in table.key:
            return "longblob" if is_binary else "longtext"
        length = _KEY_CHARACTERS // len(table.key)
        if table.has_versions:  # A version's start takes the room of two characters.
            length = (_KEY_CHARACTERS - 2) // len(set(table.key) - {VALID_FROM})
        return f"{'varbinary' if is_binary else 'varchar'}({length})"

    def writer(self, type_: ColumnType) -> Write:
        return write_timestamp if type_.kind == "timestamptz" else super().writer(type_)

    def _definition(self, name: str, sql_type: str, default: SqlValue = None) -> str:
        definition = super()._definition(name, _with_exact_text(sql_type))
        return definition if default is None else f"{definition} DEFAULT ({self.literal(default)})"

    def exact_type(self, table: Table, column: str) -> str:
        return _with_exact_text(self.sql_type(table, column))

    def as_exact_text(self, column: str) -> str:
        return f"CONVERT({column} USING utf8mb4) COLLATE utf8mb4_0900_bin"

    def update_from_pairs(self, table: Table, column: str, pairs: str, old: str) -> None:
        into = self.quote(table.name)
        self.run(
            f"UPDATE {into} STRAIGHT_JOIN {pairs} AS s ON s.c0 = {old}"
            f" SET {into}.{self.quote(column)} = s.c1"
        )

    def drop_temporary(self, name: str) -> None:
        self.run(f"DROP TEMPORARY TABLE IF EXISTS {name}")

    def widen(self, table: Table, column: str, before: ColumnType) -> None:
        name, into = self.quote(column), self.quote(table.name)
        definition = self._definition(column, self.sql_type(table, column))
        if table.columns[column].kind != "json" or before.kind in (*NUMBERS, "unknown"):
            self.run(f"ALTER TABLE {into} MODIFY {definition}")
            return
        # ALTER TABLE commits, so the values are converted beside the column, and then swapped in.
        copy = f"{OWN_PREFIX}copy"
        found, columns = self.find(table.name), self.run(f"SHOW FULL COLUMNS FROM {into}")
        assert found is not None
        if any(each[0].lower() == column.lower() and each[-1] == _QUOTED for each in columns):
            return
        if copy not in found.sql_types:
            self.run(f"ALTER TABLE {into} ADD {self._definition(copy, 'longtext')}")
        is_boolean = before.kind == "boolean"
        value = f"if({name}, 'true', 'false')" if is_boolean else f"json_quote(concat({name}))"
        self.run(f"UPDATE {into} SET {copy} = if({name} IS NULL, NULL, {value})")
        changes = f"DROP {name}, CHANGE {copy} {definition} COMMENT '{_QUOTED}'"
        if column in found.key:
            changes = f"DROP PRIMARY KEY, {changes}, ADD PRIMARY KEY ({self._list(found.key)})"
        self.run(f"ALTER TABLE {into} {changes}")

    def create_key_list(self, table: Table, name: str) -> None:
        key, query = self._list(table.key), self.select_keys(table.key, table.name)
        self.run(f"CREATE TABLE {self.quote(name)} (PRIMARY KEY ({key})) AS {query} LIMIT 0")

    def insert(self, table: Table, columns: Names, rows: Sequence[SqlRow], then: str = "") -> None:
        into = f"{self.quote(table.name)} ({self._list(columns)})"
        for values in self._in_statements(rows):
            self.run(f"INSERT INTO {into} VALUES {values} {then}")

    def _in_statements(self, rows: Sequence[SqlRow]) -> Iterator[str]:
        texts: list[str] = []
        size = 0
        for row in rows:
            text = f"({','.join(map(self.literal, row))})"
            if texts and size + len(text) > _STATEMENT_CHARACTERS:
                yield ",".join(texts)
                texts, size = [], 0
            texts.append(text)
            size += len(text)
        if texts:
            yield ",".join(texts)

    def upsert(self, table: Table, columns: Names, rows: Sequence[SqlRow]) -> None:
        names = map(self.quote, columns[len(table.key) :] or columns)
        new = f"{OWN_PREFIX}new"
        settings = ", ".join(f"{name} = {new}.{name}" for name in names)
        self.insert(table, columns, rows, f"AS {new} ON DUPLICATE KEY UPDATE {settings}")

    def delete_equal(self, table: Table, rows: Sequence[SqlRow]) -> int:
        """MySQL has no address of a row, and takes no LIMIT in a DELETE with a join."""
        tests, found = [self._equality(table, name) for name in table.columns], 0
        for *cells, count in rows:
            equal = (test(self.literal(cell)) for test, cell in zip(tests, cells, strict=True))
            where = " AND ".join(equal) or "true"
            self.run(f"DELETE FROM {self.quote(table.name)} WHERE {where} LIMIT {count}")
            found += self._connection.affected_rows()
        return found

    def _equality(self, table: Table, name: str) -> Callable[[str], str]:
        column, sql_type = self.quote(name), self.sql_type(table, name)
        if name in table.user_typed and table.columns[name].kind == "text":
            return lambda value: f"CAST({column} AS BINARY) <=> CAST({value} AS BINARY)"
        if sql_type.startswith(("decimal", "json")):  # A text would be compared as a double.
            return lambda value: f"{column} <=> CAST({value} AS {sql_type})"
        return lambda value: f"{column} <=> {value}"

    def _can_index(self, type_: ColumnType) -> bool:
        return type_.origin != "mysql"

    def _indexed(self, table: Table, columns: Names) -> str:
        prefixes = ("(32)" if self.sql_type(table, n).startswith("long") else "" for n in columns)
        return ", ".join(map(add, map(self.quote, columns), prefixes))

    def _indexes_of(self, table: str) -> Iterable[SqlRow]:
        indexes = f"information_schema.statistics {self._where_table(table)}"
        return self.run(f"SELECT index_name FROM {indexes}")

    def update(self, table: Table, columns: Names, rows: Sequence[SqlRow]) -> None:
        self.run(
            f"UPDATE {self._stage(table, columns, rows)} AS s"
            f" STRAIGHT_JOIN {self.quote(table.name)} AS t ON {self._keys_match(table)}"
            f" SET {self._settings(table, columns, 't.')}"
        )


def _with_exact_text(sql_type: str) -> str:
    is_text = sql_type.startswith(("longtext", "varchar", "char"))
    return f"{sql_type} {_EXACT_TEXT}" if is_text else sql_type
