"""Each built-in type goes to each mirror, as a value, in an array and as a key.

What the mirror holds is cast back to the source's type, and must then have the source's text.
"""

import base64
import json
import re
from contextlib import closing, suppress
from decimal import Decimal

import psycopg
import pytest

from rowtailor.runtime.dead_letters.commands import list_dead_letters
from rowtailor.spec.load import load_spec
from tests.sinks.table.builtin_types import (
    ARRAYS_AS_KEYS,
    NO_INPUT,
    ODD_ARRAYS,
    ONLY_AS_VALUES,
    OWN_TYPES,
    VALUES,
)

_NO_NAN = r"(numeric\(5,2\)|numeric\(38,10\)|types.price)"
# By database: a type, those of its values that the mirror's column cannot hold, and the reason.
REFUSED = {
    "duckdb": [
        (rf"{_NO_NAN}(\[\])?", "NaN", "no NaN or infinity"),
        ("timestamp.*", "294276", "end in the year 294247"),
        ("interval.*", "infinity", "no infinity"),
        (r"integer\[\]", r"^\[", "other bounds"),
        (r"integer\[\]", "^{{", "more dimensions"),
        (r"json(\[\])?", "ud800", "half of a surrogate pair"),
    ],
    "mysql": [
        (rf"{_NO_NAN}|real|double precision", "NaN|Infinity", "no NaN or infinity"),
        (r"date|timestamp[^]]*", r"infinity|4713|^\d{5}", "years 0 to 9999"),
    ],
}


def reason_to_refuse(dialect, type_, text, is_key):
    if is_key and dialect == "mysql" and len(text) > 768:
        return "too long"
    is_text = is_key and (type_.endswith("]") or type_ == "interval")
    for types, values, reason in () if is_text else REFUSED.get(dialect, ()):
        if re.fullmatch(types, type_) and re.search(values, text):
            return reason
    return None


def all_values(source):
    values = {type_: list(texts) for type_, texts in VALUES.items()}
    for type_, texts in VALUES.items():
        query = f"SELECT ARRAY[%s::text::{type_}, NULL]::text"
        if not type_.endswith("vector") or type_ == "tsvector":  # The others are arrays already.
            values[f"{type_}[]"] = [source.execute(query, [t]).fetchone()[0] for t in texts]
    return values | {type_: values.get(type_, []) + more for type_, more in ODD_ARRAYS.items()}


class Tables:
    """A table for all types as values, and one for each type that can be a key."""

    def __init__(self, source, dialect):
        self.source, self.dialect, self.values = source, dialect, all_values(source)
        self.columns = {type_: f"c{n}" for n, type_ in enumerate(self.values)}
        self.keyed, self.refused = [], []
        for type_, name in self.columns.items():
            table = self.table_of(name)
            source.execute(f"CREATE TABLE IF NOT EXISTS {table} (id int PRIMARY KEY)")
            source.execute(f"ALTER TABLE {table} ADD {name} {type_}")
            if type_.endswith("]") and type_ not in ARRAYS_AS_KEYS:
                continue
            with suppress(psycopg.errors.UndefinedFunction):
                source.execute(f"SELECT NULL::{type_} ORDER BY 1")
                source.execute(f"CREATE TABLE k{name} ({name} {type_} PRIMARY KEY, id int)")
                self.keyed.append(type_)

    def table_of(self, name):
        return f"v{int(name[1:]) // 45}"

    def insert(self, first_id):
        for type_, name in self.columns.items():
            first = first_id + int(name[1:]) * 100
            places = [(self.table_of(name), ONLY_AS_VALUES.get(type_, []))]
            places += [(f"k{name}", [])] if type_ in self.keyed else []
            for table, more in places:
                for id_, text in enumerate(self.values[type_] + more, first):
                    insert = f"INSERT INTO {table} (id, {name}) VALUES (%s, %s::text::{type_})"
                    self.source.execute(f"{insert} ON CONFLICT DO NOTHING", [id_, text])

    def check(self, mirror):
        """Gives the differences, and the reason for each row that is rightly missing."""
        wrong, reasons = [], []
        with closing(mirror.connect()) as connection:
            for type_, name in self.columns.items():
                for table in (self.table_of(name), *[f"k{name}"] * (type_ in self.keyed)):
                    held = dict(stored_texts(connection, mirror.dialect, table, name, type_))
                    query = f"SELECT id, concat({name}) FROM {table} WHERE num_nulls({name}) = 0"
                    for id_, text in self.source.execute(query).fetchall():
                        cell, is_key = held.pop(id_, None), table[0] == "k"
                        if reason := reason_to_refuse(self.dialect, type_, text, is_key):
                            reasons.append(reason)
                        if not (cell is None if reason else self._is_same(type_, text, cell)):
                            wrong.append((table, type_, text[:60], repr(cell)[:80]))
                    wrong += [(table, type_, None, repr(cell)[:80]) for cell in held.values()]
        return wrong, reasons

    def _is_same(self, type_, text, cell):
        if cell is None or (self.dialect == "postgresql" and cell == text):
            return cell is not None
        back = to_postgres_text(type_, cell)
        query = f"SELECT concat(%s::text::{type_})"
        try:
            (again,) = self.source.execute(query, [back]).fetchone()
        except psycopg.DataError:
            return False
        if self.dialect == "sqlite" and type_ in ("numeric", "real", "double precision"):
            # SQLite's numbers have no zeros at their end, and its zero has no sign.
            return again == text or Decimal(again) == Decimal(text)
        is_unpadded = type_.startswith("bpchar") and again.strip('{,NUL}" ') == text.strip(
            '{,NUL}" '
        )
        return again == text or is_unpadded


def stored_texts(connection, dialect, table, name, type_):
    cursor, value = connection.cursor(), name
    if dialect == "postgresql":
        value = f"concat({name})"
    elif dialect == "duckdb":
        cursor.execute("SET TimeZone = 'UTC'")
        ((sql_type,),) = cursor.execute(f"SELECT typeof(min({name})) FROM {table}").fetchall()
        if sql_type.endswith("]"):
            value = f"to_json({name}::{'BLOB' if 'BLOB' in sql_type else 'VARCHAR'}[])"
        elif sql_type != "BLOB":
            value = f"{name}::VARCHAR"
    elif dialect == "mysql" and type_ != "bytea":
        value = f"CAST({name} AS char)"
    present = f"num_nulls({name}) = 0" if dialect == "postgresql" else f"{name} IS NOT NULL"
    cursor.execute(f"SELECT id, {value} FROM {table} WHERE {present}")
    return cursor.fetchall()


def to_postgres_text(type_, cell, is_item=False):
    """Undo the spellings that the manual gives for each database."""
    if type_ == "bit(1)[]" and cell[0] == "{":
        return cell.replace("t", "1").replace("f", "0")
    if type_.endswith("]") and not cell.startswith(("{}", "[0:")) and cell[:2] != "{{":
        with suppress(ValueError):
            return to_array_text(type_.partition("[")[0], json.loads(cell, parse_float=str))
    if isinstance(cell, bytes):
        return f"\\x{cell.hex()}"
    if type_ == "bytea" and is_item:
        is_escaped = "\\x" in cell
        data = cell.encode().decode("unicode_escape").encode("latin1") if is_escaped else None
        return f"\\x{(data or base64.b64decode(cell)).hex()}"
    if type_ == "point":
        point = cell if isinstance(cell, dict) else json.loads(cell, parse_float=str)
        return f"({point['x']},{point['y']})"
    if type_ == "bit(1)":
        return "1" if str(cell).lower() in ("1", "t", "true") else "0"
    text = str(cell)
    if type_.startswith(("date", "timestamp")) and "range" not in type_:
        text = re.sub(r"(.*) \(BC\)(.*)", r"\1\2 BC", text).removeprefix("+")
        if match := re.fullmatch(r"(-\d+|0000)(-.*)", text):
            return f"{1 - int(match[1]):04}{match[2]} BC"
    return text


def to_array_text(type_, items):
    if isinstance(items, dict):
        ((bounds, items),) = items.items()
        return f"{bounds}={to_array_text(type_, items)}"

    def spell(item):
        if item is None or isinstance(item, list):
            return "NULL" if item is None else to_array_text(type_, item)
        text = to_postgres_text(type_, item, is_item=True)
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "{" + (";" if type_ == "box" else ",").join(map(spell, items)) + "}"


@pytest.fixture
def postgres(newest_postgres):
    return newest_postgres


def test_the_table_has_every_built_in_type(database):
    database.execute(OWN_TYPES)
    query = """
        SELECT typname::text FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace
        AND typtype IN ('b', 'r', 'm') AND typname !~ '^_' AND oid <> ALL (%s::regtype[])
    """
    assert {name for (name,) in database.execute(query, [list(VALUES)])} == NO_INPUT


@pytest.mark.proof
@pytest.mark.timeout(900)
def test_every_type_comes_back_as_the_source_holds_it(copy):
    copy.write(on_error="dead_letter")
    with copy.database.connect() as source:
        source.execute(f"SET TimeZone = 'UTC'; SET lc_monetary = 'C'; {OWN_TYPES}")
        tables = Tables(source, copy.mirror.dialect)
        tables.insert(0)
        copy.catch_up()
        wrong = tables.check(copy.mirror)[0]

        # Each key is found again by a delete, and by an update.
        for name in map(tables.columns.get, tables.keyed):
            source.execute(f"DELETE FROM k{name} WHERE id % 2 = 0; UPDATE k{name} SET id = -id")
        tables.insert(50)
        copy.catch_up()
        streamed, reasons = tables.check(copy.mirror)
    assert not (wrong or streamed), "\n".join(map(str, dict.fromkeys(wrong + streamed)))
    given = "\n".join(each.reason for each in list_dead_letters(load_spec(copy.file)))
    assert [reason for reason in reasons if reason not in given] == []
    findings = copy.findings()
    assert {kind for _, kind in findings} <= {"missing"}
    assert sum(findings.values()) == len(reasons)
