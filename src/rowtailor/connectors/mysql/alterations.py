"""What a statement does to the rows that a table already has. The log has no event for that."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

Definition = dict[str, Any]
"""A table in Debezium's schema history."""

# Comments, the marks around a comment that MySQL executes, and then the tokens that count.
_TOKEN = re.compile(
    r"""/\*M?!\d* | /\*.*?\*/ | \*/ | (?:--\s|\#)[^\n]*
    | ( `(?:[^`]|``)*` | "(?:[^"\\]|\\.|"")*" | '(?:[^'\\]|\\.)*' | [\w$\x80-\uffff]+ | [,()] )""",
    re.S | re.X,
)
_MOVES_ROWS = re.compile(
    r"\b(DROP|TRUNCATE|EXCHANGE|REORGANIZE) PARTITION\b|\b(DISCARD|IMPORT) .*TABLESPACE\b"
    r"|^ALTER (ONLINE )?IGNORE\b"
)
_GIVES_VALUES = re.compile(r"\b(DEFAULT (?!NULL\b)|AS \(|AUTO_INCREMENT\b|SERIAL\b)")
_INTEGER_BYTES = {"TINYINT": 1, "SMALLINT": 2, "MEDIUMINT": 3, "INT": 4, "BIGINT": 8}
_LARGE_BYTES = {"TINY": 2**8, "": 2**16, "MEDIUM": 2**24, "LONG": 2**32}
_ALIASES = {
    **dict.fromkeys(("BOOL", "BOOLEAN", "INT1"), "TINYINT"),
    **dict.fromkeys(("INTEGER", "INT4"), "INT"),
    **dict.fromkeys(("NUMERIC", "DEC", "FIXED"), "DECIMAL"),
    "INT2": "SMALLINT",
    "INT3": "MEDIUMINT",
    "INT8": "BIGINT",
    "NCHAR": "CHAR",
    "NVARCHAR": "VARCHAR",
    "GEOMCOLLECTION": "GEOMETRYCOLLECTION",
}


class _Type(NamedTuple):
    kind: str
    size: int
    """How much it holds, where a larger one holds all values of a smaller one."""
    details: tuple[object, ...]
    charset: str = ""


def _type_of(column: dict[str, Any]) -> _Type:
    name, *modifiers = column["typeName"].upper().split()
    name, length = _ALIASES.get(name, name), column.get("length", 0)
    if name in _INTEGER_BYTES:
        return _Type("integer", _INTEGER_BYTES[name], ("UNSIGNED" in modifiers,))
    if name.endswith("BLOB") or name == "VARBINARY":
        return _Type("blob", _LARGE_BYTES.get(name.removesuffix("BLOB"), length), ())
    charset = (column.get("charsetName") or "").lower().replace("utf8mb3", "utf8")
    if name.endswith("TEXT") or name == "VARCHAR":
        return _Type("text", _LARGE_BYTES.get(name.removesuffix("TEXT"), length), (), charset)
    if name in ("ENUM", "SET"):
        # The server's catalog has a question mark for each character that needs four bytes.
        members = (re.sub("[\U00010000-\U0010ffff]", "?", m) for m in column["enumValues"])
        return _Type(name, 0, tuple(members))
    if name in ("CHAR", "BINARY", "BIT"):
        return _Type(name, length or 1, (), charset if name == "CHAR" else "")
    if name == "DECIMAL":
        return _Type(name, length or 10, (column.get("scale", 0),))
    return _Type(name, 0 if name == "YEAR" else length, (column.get("scale"),))


def _keeps_values(before: dict[str, Any], after: dict[str, Any]) -> bool:
    old, new = _type_of(before), _type_of(after)
    if old.kind != new.kind or (before["optional"] and not after["optional"]):
        return False
    if after.get("autoIncremented") and not before.get("autoIncremented"):
        return False  # Zeros and nulls get numbers.
    if old.kind in ("ENUM", "SET"):
        return new.details[: len(old.details)] == old.details
    if old.kind in ("BINARY", "BIT", "FLOAT", "DOUBLE"):  # A longer one is padded, or rounded anew.
        return old == new
    if old.kind == "integer" and old.details == (True,) and new.size > old.size:
        return True
    has_same_text = new.charset in (old.charset, "utf8mb4") and old.charset != "binary"
    return old.details == new.details and new.size >= old.size and has_same_text


def reads_alike(logged: Definition, live: Definition) -> bool:
    """Whether two definitions give the same values for a row of the log."""

    def type_of(column: dict[str, Any]) -> _Type:
        type_ = _type_of(column)
        if type_.kind == "JSON":  # MariaDB's own definition says LONGTEXT.
            return _Type("text", 0, (), "utf8mb4")
        return type_._replace(size=0) if type_.kind in ("text", "blob") else type_

    def outline(table: Definition) -> list[object]:
        columns = [(each["name"], type_of(each)) for each in table["columns"]]
        return [columns, [name.casefold() for name in table["primaryKeyColumnNames"]]]

    return outline(logged) == outline(live)


def effects_of(
    ddl: str, before: Definition, after: Definition, retired: Collection[str]
) -> Iterator[str]:
    """The causes in causes.py that an ALTER TABLE gives. `retired` are former columns' names."""
    old, new = ({c["name"]: c for c in each["columns"]} for each in (before, after))
    clauses = [" ".join(map(_to_keyword, each)) for each in _clauses_of(ddl)]
    renamed = {name.casefold() for _, name in renamed_columns(ddl)}
    if any(map(_MOVES_ROWS.search, clauses)):
        yield "partition"
    if before["primaryKeyColumnNames"] != after["primaryKeyColumnNames"]:
        yield "key"
    for name, column in new.items():
        if name.casefold() in renamed:
            formers = (o for o, n in renamed_columns(ddl) if n.casefold() == name.casefold())
            folded = {each.casefold(): old[each] for each in old}
            if not all(_keeps_values(folded.get(o.casefold(), column), column) for o in formers):
                yield "retyped"
        elif name in old and not _keeps_values(old[name], column):
            yield "retyped"
        elif name not in old and not column["optional"]:
            yield "filled"
        if name.casefold() in renamed or (name not in old and name in retired):
            yield "renamed"
    yield from _effects_of_clauses(ddl, clauses, {name.casefold() for name in new})


def _effects_of_clauses(ddl: str, clauses: list[str], columns: Collection[str]) -> Iterator[str]:
    for tokens, clause in zip(_clauses_of(ddl), clauses, strict=True):
        if re.search(r"\bADD\b", clause) and _GIVES_VALUES.search(clause):
            yield "filled"
        if re.search(r"\b(MODIFY|CHANGE)\b.*\bAS \(", clause):
            yield "retyped"
        if re.search(r"\bDROP (FOREIGN KEY|CONSTRAINT)\b", clause):
            yield "foreign_key"
        # A column that is dropped and still there was added again.
        if re.search(r"\bDROP (COLUMN )?(IF EXISTS )?\S+$", clause):
            is_default = re.search(r"\bALTER (COLUMN )?\S+ DROP DEFAULT$", clause)
            if not is_default and _unquoted(tokens[-1]).casefold() in columns:
                yield "filled"


def _to_keyword(token: str) -> str:
    return "?" if token[0] in "`'\"" else token.upper()


def _clauses_of(ddl: str) -> list[list[str]]:
    clauses: list[list[str]] = [[]]
    depth = 0
    for token in filter(None, _TOKEN.findall(ddl)):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            clauses.append([])
        else:
            clauses[-1].append(token)
    return clauses


def renamed_columns(ddl: str) -> list[tuple[str, str]]:
    """The old and new names in an ALTER TABLE. CHANGE and RENAME are reserved words."""
    pairs = []
    for clause in _clauses_of(ddl):
        tokens = [each for each in clause if each.upper() not in ("IF", "EXISTS")]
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
