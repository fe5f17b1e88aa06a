"""The tables' definitions at one position of the binary log, whose rows do not name columns."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from functools import reduce
from pathlib import Path
from typing import Any

import msgspec

from rowtailor.diagnostics import RowtailorError
from rowtailor.disk import replace_file

HISTORY_VERSION = 1

Record = dict[str, Any]
"""One entry of Debezium's schema history."""
Rename = tuple[str, str, str]
"""A statement's position in the log, and a column's names before and after it. The names are
empty where a table was dropped or renamed, since another with other columns may take its name."""

_ON_DATABASE = re.compile(
    r"(?:/\*.*?\*/|\s)*(CREATE|ALTER|DROP)\s+(?:DATABASE|SCHEMA)", re.I | re.S
)
_MOVES_ROWS = re.compile(
    r"\b(DROP|TRUNCATE|EXCHANGE)\s+PARTITION\b|\b(DISCARD|IMPORT)\s.*TABLESPACE\b", re.I | re.S
)
# Comments, the marks around a comment that MySQL executes, and then the tokens that count.
_TOKEN = re.compile(
    r"""/\*!\d* | /\*.*?\*/ | \*/ | (?:--\s|\#)[^\n]*
    | ( `(?:[^`]|``)*` | "(?:[^"\\]|\\.|"")*" | '(?:[^'\\]|\\.)*' | [\w$\x80-\uffff]+ | , )""",
    re.S | re.X,
)


class History(msgspec.Struct):
    version: int = HISTORY_VERSION
    statements: dict[str, list[str]] = {}
    """By database, those that set its character set. The server's own are under ""."""
    tables: dict[str, Record] = {}
    renames: dict[str, list[Rename]] = {}
    """By table, those of its columns in the order of the log. By database, its last drop."""

    def apply(self, record: Record) -> set[str]:
        """Take in a change. Gives the tables whose rows it replaced with no event for them."""
        ddl, database = record.get("ddl", ""), record.get("databaseName", "")
        replaced = set()
        self.renames = _renames_after(self.renames, record)
        for change in record.get("tableChanges", ()):
            name, earlier = _to_name(change["id"]), _to_name(change.get("previousId", change["id"]))
            self.tables.pop(earlier, None)
            if change["type"] != "DROP":
                self.tables[name] = {"type": "CREATE", "id": change["id"], "table": change["table"]}
            if change["type"] == "DROP" or earlier != name or _MOVES_ROWS.search(ddl):
                replaced |= {name, earlier}
        if verb := _ON_DATABASE.match(ddl):
            if verb[1].upper() == "DROP":
                replaced = self.keep_databases(lambda other: other != database)
            elif ddl not in self.statements.setdefault(database, [])[-1:]:
                self.statements[database].append(ddl)
        elif not database and ddl.startswith("SET "):
            self.statements[""] = [ddl]
        return replaced

    def renames_in(self, table: str, ahead: Iterable[Record]) -> tuple[Rename, ...]:
        """Also those in changes that the engine has read, and that are not applied yet."""
        renames = reduce(_renames_after, ahead, self.renames)
        return (*renames.get(table.partition(".")[0], ()), *renames.get(table, ()))

    def keep_databases(self, is_kept: Callable[[str], bool]) -> set[str]:
        """Forget the other databases, and give their tables."""
        gone = {name for name in self.tables if not is_kept(name.partition(".")[0])}
        self.tables = {name: table for name, table in self.tables.items() if name not in gone}
        self.statements = {db: ddl for db, ddl in self.statements.items() if not db or is_kept(db)}
        return gone

    def complete_from(self, later: "History", unknown: Collection[str]) -> None:
        """Add these tables, and all of a database that is new."""
        self.tables |= {
            name: table
            for name, table in later.tables.items()
            if name in unknown or name.partition(".")[0] not in self.statements
        }
        self.statements = later.statements | self.statements

    def to_given(self, pipeline: str, sql_mode: str) -> str:
        """For BridgeSchemaHistory.java. The mode tells whether double quotes enclose a name."""
        records: list[Record] = [
            {"databaseName": database, "ddl": ddl}
            for database, statements in self.statements.items()
            for ddl in statements
        ]
        records.append({"databaseName": "", "ddl": f"SET sql_mode = '{sql_mode}'"})
        records += ({"tableChanges": [table]} for table in self.tables.values())
        return "\n".join(json.dumps({"source": {"server": pipeline}, **each}) for each in records)


class HistoryFiles:
    """Each history is written before the state that names it, under a number of its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, number: int) -> History:
        if not number:
            return History()
        path = self._path(number)
        fix = "Restore it from a backup, or start over with `rowtailor reset`."
        try:
            history = msgspec.json.decode(path.read_bytes(), type=History)
        except (OSError, msgspec.DecodeError) as error:
            cause = getattr(error, "strerror", error)
            raise RowtailorError(f"Cannot read the schema history {path}: {cause}.", fix) from error
        if history.version > HISTORY_VERSION:
            raise RowtailorError(f"{path} is from a newer Rowtailor.", "Upgrade Rowtailor.")
        return history

    def save(self, number: int, history: History) -> None:
        try:
            replace_file(self._path(number), msgspec.json.encode(history))
        except OSError as error:
            message = f"Cannot write the schema history in {self._folder}: {error.strerror}."
            raise RowtailorError(message, "Make room on its disk.") from error

    def forget_before(self, number: int) -> None:
        for path in self._folder.glob("history-*.json"):
            if int(path.stem.removeprefix("history-")) < number:
                path.unlink()

    def _path(self, number: int) -> Path:
        return self._folder / f"history-{number}.json"


def _renames_after(renames: dict[str, list[Rename]], record: Record) -> dict[str, list[Rename]]:
    """A table's old name keeps its renames, since events under that name may be yet to come."""
    ddl, position = record.get("ddl", ""), "{file}:{pos}".format_map(record["position"])
    verb = _ON_DATABASE.match(ddl)
    vacated = [record["databaseName"]] if verb and verb[1].upper() == "DROP" else []
    for change in record.get("tableChanges", ()):
        name, earlier = _to_name(change["id"]), _to_name(change.get("previousId", change["id"]))
        pairs = _renamed_columns(ddl) if change["type"] == "ALTER" else []
        own = [(position, *pair) for pair in pairs]
        if known := [*renames.get(name, ()), *renames.get(earlier, ()), *own]:
            renames = renames | {name: list(dict.fromkeys(known))}
        vacated += [earlier] if change["type"] == "DROP" or earlier != name else []
    for name in vacated:  # Only the last such entry counts.
        kept = [each for each in renames.get(name, ()) if each[1]]
        renames = renames | {name: [*kept, (f"{position} vacated", "", "")]}
    return renames


def _renamed_columns(ddl: str) -> list[tuple[str, str]]:
    """The old and new names in an ALTER TABLE. CHANGE and RENAME are reserved words."""
    tokens = [*filter(None, _TOKEN.findall(ddl))]
    pairs = []
    for index in range(len(tokens)):
        words = [token.upper() for token in tokens[index : index + 2]]
        if words == ["RENAME", "COLUMN"]:
            pairs.append(tokens[index + 2 : index + 5 : 2])
        elif words[0] == "CHANGE":
            pairs.append(tokens[index + 1 + ("COLUMN" in words) :][:2])
    names = ([*map(_unquoted, pair)] for pair in pairs if len(pair) == 2)
    return [(old, new) for old, new in names if old != new]


def _unquoted(name: str) -> str:
    return name[1:-1].replace(name[0] * 2, name[0]) if name[0] in '`"' else name


def _to_name(quoted_id: str) -> str:
    return quoted_id[1:-1].replace('"."', ".", 1).replace('""', '"')
