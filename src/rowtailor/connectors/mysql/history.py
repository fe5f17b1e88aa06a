"""The tables' definitions at one position of the binary log, whose rows do not name columns."""

import json
import re
from collections.abc import Callable
from typing import Any

import msgspec

from rowtailor.capture.state import PipelineState
from rowtailor.connectors.mysql.alterations import Definition, effects_of, renamed_columns
from rowtailor.diagnostics import RowtailorError

HISTORY_VERSION = 1
_PREFIX = "history-"

Record = dict[str, Any]
"""One entry of Debezium's schema history."""
Rename = tuple[str, str, str]
"""A statement's position in the log, and a column's names before and after it. The names are
empty where a table was dropped or renamed, since another with other columns may take its name."""

_SPACE = r"(?:\s|/\*M?!\d*|/\*.*?\*/|\*/|(?:--\s|#)[^\n]*)*+"
_ON_DATABASE = re.compile(f"{_SPACE}(CREATE|ALTER|DROP){_SPACE}(?:DATABASE|SCHEMA)", re.I | re.S)
_REPLACES = re.compile(rf"CREATE{_SPACE}OR{_SPACE}REPLACE\b", re.I | re.S)


class History(msgspec.Struct):
    version: int = HISTORY_VERSION
    statements: dict[str, list[str]] = {}
    """By database, those that set its character set. The server's own are under ""."""
    tables: dict[str, Record] = {}
    renames: dict[str, list[Rename]] = {}
    """By table, those of its columns in the order of the log. By database, its last drop."""
    retired: dict[str, list[str]] = {}
    """By table, the names that its columns have given up. A mirror still has their values."""
    unconfirmed: set[str] = set()
    """The tables whose definitions come from Debezium's reading of a statement, and have not been
    compared with the server's own."""

    def apply(self, record: Record) -> dict[str, list[str]]:
        """Take in a change. Gives each table that it is about, with what it did to the rows."""
        ddl, database = record.get("ddl", ""), record.get("databaseName", "")
        effects: dict[str, list[str]] = {}
        self.renames = _renames_after(self.renames, record)
        for change in record.get("tableChanges", ()):
            name, earlier = _to_name(change["id"]), _to_name(change.get("previousId", change["id"]))
            before = self.tables.pop(earlier, None)
            if change["type"] == "DROP" or earlier != name or _REPLACES.match(ddl):
                effects |= {name: ["replaced"], earlier: ["replaced"]}
                self.retired.pop(earlier, None)
            elif before and change["type"] == "ALTER":
                effects[name] = self._alter(name, ddl, before["table"], change["table"])
            if change["type"] != "DROP":
                self.define(name, change)
                self.unconfirmed.add(name)
                effects.setdefault(name, [])
        if verb := _ON_DATABASE.match(ddl):
            if verb[1].upper() == "DROP":
                gone = self.keep_databases(lambda other: other != database)
                effects |= {name: ["replaced"] for name in gone}
            elif ddl not in self.statements.setdefault(database, [])[-1:]:
                self.statements[database].append(ddl)
        self.unconfirmed &= self.tables.keys()
        return effects

    def _alter(self, name: str, ddl: str, before: Definition, after: Definition) -> list[str]:
        retired = self.retired.get(name, [])
        old, new = ({column["name"] for column in each["columns"]} for each in (before, after))
        if names := sorted(old.union(retired) - new):
            self.retired[name] = names
        return list(effects_of(ddl, before, after, retired))

    def define(self, name: str, change: Record) -> None:
        id_ = ".".join('"' + part.replace('"', '""') + '"' for part in name.split(".", 1))
        self.tables[name] = {"type": "CREATE", "id": id_, "table": change["table"]}

    def undefine(self, name: str, position: str, ddl: str) -> None:
        """After a statement that Debezium has not understood, which may have renamed anything."""
        self.tables.pop(name, None)
        self.unconfirmed.discard(name)
        own = [(position, *pair) for pair in renamed_columns(ddl)]
        kept = [each for each in self.renames.get(name, ()) if each[1]]
        self.renames[name] = [*kept, *own, (f"{position} vacated", "", "")]

    def columns_of(self, name: str) -> list[str]:
        return [column["name"] for column in self.tables[name]["table"]["columns"]]

    def renames_in(self, table: str) -> tuple[Rename, ...]:
        return (*self.renames.get(table.partition(".")[0], ()), *self.renames.get(table, ()))

    def keep_databases(self, is_kept: Callable[[str], bool]) -> set[str]:
        """Forget the other databases, and give their tables."""
        gone = {name for name in self.tables if not is_kept(name.partition(".")[0])}
        self.tables = {name: table for name, table in self.tables.items() if name not in gone}
        self.unconfirmed -= gone
        self.statements = {db: ddl for db, ddl in self.statements.items() if not db or is_kept(db)}
        return gone

    def to_given(self, pipeline: str) -> str:
        """For BridgeSchemaHistory.java."""
        records: list[Record] = [
            {"databaseName": database, "ddl": ddl}
            for database, statements in self.statements.items()
            for ddl in statements
        ]
        # BinlogForwarder.java puts the names of a session with ANSI_QUOTES in backticks.
        records.append({"databaseName": "", "ddl": "SET sql_mode = ''"})
        records += ({"tableChanges": [table]} for table in self.tables.values())
        return "\n".join(json.dumps({"source": {"server": pipeline}, **each}) for each in records)


class HistoryFiles:
    """Each history is written before the state that names it, under a number of its own."""

    def __init__(self, state: PipelineState) -> None:
        self._state = state

    def load(self, number: int) -> History:
        if not number:
            return History()
        history = self._state.read_file(name := _to_file(number), History, HISTORY_VERSION)
        if history is None:
            raise RowtailorError(
                f"Cannot read the schema history {self._state.describe(name)}: it is gone.",
                "Restore it from a backup, or start over with `rowtailor reset`.",
            )
        return history

    def save(self, number: int, history: History) -> None:
        self._state.write_file(_to_file(number), msgspec.json.encode(history))

    def forget_before(self, number: int) -> None:
        store = self._state.store
        names = store.names(_PREFIX)
        store.remove([n for n in names if int(n[len(_PREFIX) :].removesuffix(".json")) < number])


def _to_file(number: int) -> str:
    return f"{_PREFIX}{number}.json"


def _renames_after(renames: dict[str, list[Rename]], record: Record) -> dict[str, list[Rename]]:
    """A table's old name keeps its renames, since events under that name may be yet to come."""
    ddl, position = record.get("ddl", ""), "{file}:{pos}".format_map(record["position"])
    verb = _ON_DATABASE.match(ddl)
    vacated = [record["databaseName"]] if verb and verb[1].upper() == "DROP" else []
    for change in record.get("tableChanges", ()):
        name, earlier = _to_name(change["id"]), _to_name(change.get("previousId", change["id"]))
        pairs = renamed_columns(ddl) if change["type"] == "ALTER" else []
        own = [(position, *pair) for pair in pairs]
        if known := [*renames.get(name, ()), *renames.get(earlier, ()), *own]:
            renames = renames | {name: list(dict.fromkeys(known))}
        vacated += [earlier] if change["type"] == "DROP" or earlier != name else []
    for name in vacated:  # Only the last such entry counts.
        kept = [each for each in renames.get(name, ()) if each[1]]
        renames = renames | {name: [*kept, (f"{position} vacated", "", "")]}
    return renames


def _to_name(quoted_id: str) -> str:
    """Debezium leaves a name unquoted if it starts or ends with a double quote."""
    database, _, table = quoted_id[1:].partition('".')
    if table[0] == table[-1] == '"':
        table = table[1:-1].replace('""', '"')
    return f"{database}.{table}"
