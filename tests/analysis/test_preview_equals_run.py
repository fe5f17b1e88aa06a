"""Random tables and specs: what is previewed is what PostgreSQL and the engine then deliver."""

import json
import random

import pytest
from psycopg import sql

from rowtailor.analysis.check import check_spec
from rowtailor.analysis.preview import preview_table
from rowtailor.analysis.schemas import load_schemas
from rowtailor.events.jsontext import ENCODER
from rowtailor.spec.load import load_spec

TABLE_COUNT = 30
# Two values of each type, spelt so that both SQL and `--set` read them.
VALUES = {
    "smallint": ("7", "-3"),
    "bigint": ("9007199254740993", "5"),
    "boolean": ("true", "false"),
    "float8": ("1.5", "-0.25"),
    "numeric(9,3)": ("12.5", "-0.001"),
    "numeric": ("3.14159", "10"),
    "text": ("größer", "b"),
    "varchar(8)": ("007", "x"),
    "mood": ("calm", "wild"),
    "bytea": ("\\x00ff", "\\x10"),
    "uuid": ("0b9f1c3e-5a7d-4e21-9c44-7f6a2d8e1b05", "1b9f1c3e-5a7d-4e21-9c44-7f6a2d8e1b05"),
    "date": ("2024-02-29", "1969-12-31"),
    "time": ("13:14:15.123456", "00:00:01"),
    "timestamp(3)": ("2024-02-29 13:14:15.123", "1999-01-01 00:00:00"),
    "timestamp": ("2024-02-29 13:14:15.123456", "1999-01-01 00:00:00"),
    "timestamptz": ("2024-02-29 13:14:15.123456+00:00", "1999-01-01 00:00:00.000001+00:00"),
    "json": ('{"a":1}', '{"b":[true]}'),
}
NAMES = ["email", "Unit Price", "class", "größe", "2nd", "note", "total", "seenAt", "it's"]


class RandomTable:
    def __init__(self, name, chance):
        self.name, self.chance = name, chance
        self.types = {each: chance.choice(list(VALUES)) for each in chance.sample(NAMES, 5)}
        self.is_full = chance.random() < 0.5
        self.comparable = [name for name, type_ in self.types.items() if type_ != "json"]

    def create(self):
        columns = [
            f"{sql.Identifier(name).as_string()} {type_} {self.chance.choice(['', 'NOT NULL'])}"
            for name, type_ in self.types.items()
        ]
        identity = "FULL" if self.is_full else "DEFAULT"
        return f"""CREATE TABLE {self.name} (id int PRIMARY KEY, {", ".join(columns)});
                   ALTER TABLE {self.name} REPLICA IDENTITY {identity}"""

    def row(self, id_):
        cells = {name: self.chance.choice(VALUES[type_]) for name, type_ in self.types.items()}
        return {"id": str(id_), **cells}

    def add_to(self, spec):
        chance, (hidden, renamed, copied, removed, _) = self.chance, self.types
        kept = [name for name in self.comparable if name != hidden]
        if chance.random() < 0.3:
            spec["columns"]["exclude"].append(f"public.{self.name}.{hidden}")
        elif chance.random() < 0.3:
            spec["columns"]["mask"][f"public.{self.name}.{hidden}"] = "redact"
        if self.is_full and chance.random() < 0.5:
            spec["keys"][self.name] = [chance.choice(kept), "id"]
        column = chance.choice(kept)
        rule = {"column": column, chance.choice(["is", "is_not"]): VALUES[self.types[column]][0]}
        keep = {"type": "Keep", "rules": [rule], "on_leave": chance.choice(["drop", "delete"])}
        steps = [keep] if chance.random() < 0.5 else []
        if chance.random() < 0.8:
            deletes = chance.choice(["flag", "flag_and_tombstone", "tombstone", "drop"])
            template = "{{ record[" + json.dumps(copied) + "] }}"
            added = [{"path": ["meta", "copy"], "value": template}, {"path": "n", "value": 1}]
            changes = [
                {"type": "RenameFields", "fields": {renamed: "renamed"}},
                {"type": "AddFields", "fields": added, "condition": "{{ record.id < 4 }}"},
                {"type": "RemoveFields", "field_pointers": [[removed]]},
                {"type": "Flatten", "delimiter": "_"},
                {"type": "KeysToLower"},
            ]
            steps.append({"type": "Shape", "deletes": deletes, "metadata": ["op", "table"]})
            steps += [step for step in changes if chance.random() < 0.6]
        spec["transforms"] += [step | {"tables": [self.name]} for step in steps]


def write_row(connection, table, old, new):
    """Make the one change to the table that turns the row `old` into `new`."""
    name = sql.Identifier(table.name)
    if new is None:
        statement = sql.SQL("DELETE FROM {} WHERE id = {}").format(name, old["id"])
    elif old is None:
        cells = sql.SQL(", ").join(map(sql.Literal, new.values()))
        statement = sql.SQL("INSERT INTO {} VALUES ({})").format(name, cells)
    else:
        pairs = (sql.SQL("{} = {}").format(sql.Identifier(n), cell) for n, cell in new.items())
        template = sql.SQL("UPDATE {} SET {} WHERE id = {}")
        statement = template.format(name, sql.SQL(", ").join(pairs), old["id"])
    connection.execute(statement)


def comparable(event):
    """An event with its fields' order, less the times and positions that no preview can know."""
    value = event["value"]
    if value and "source" in value:
        source = {name: value["source"][name] for name in ("name", "db", "schema", "table")}
        unknowable = dict.fromkeys(("ts_ms", "ts_us", "ts_ns", "transaction"))
        value = value | unknowable | {"source": [list(value["source"]), source]}
    parts = [event["destination"], event["key"], value, event.get("headers")]
    return json.dumps(parts, ensure_ascii=False)


@pytest.mark.parametrize(
    ("seed", "formats"),
    [(1, {}), (2, {"decimals": "text", "timestamps": "iso", "binary": "hex"})],
)
def test_preview_equals_a_run(pipeline, database, seed, formats):
    chance = random.Random(seed)
    tables = [RandomTable(f"t{number:02}", chance) for number in range(TABLE_COUNT)]
    parts = {"columns": {"exclude": [], "mask": {}}, "keys": {}, "transforms": []}
    database.execute("CREATE TYPE mood AS ENUM ('calm', 'wild')")
    for table in tables:
        database.execute(table.create())
        table.add_to(parts)
    spec = load_spec(pipeline.write(values=formats, **parts).file)
    codes = {diagnostic.code.label for diagnostic in check_spec(spec)}
    assert codes <= {"rule-blind-on-delete", "returns-without-toast"}
    schemas = {schema.name: schema for schema in load_schemas(spec)}

    def change(connection, table, op, old, new):
        write_row(connection, table, old, new)
        before = old if op == "update" else None
        preview = preview_table(spec, schemas[f"public.{table.name}"], op, new or old, before)
        return json.loads(ENCODER.encode(preview.events))

    with database.connect() as connection:
        first = {table: table.row(1) for table in tables}
        told = [
            e for table in tables for e in change(connection, table, "snapshot", None, first[table])
        ]
        assert sorted(map(comparable, pipeline.catch_up())) == sorted(map(comparable, told))

        told = []
        for table in tables:
            updated, moved = table.row(1), table.row(5)
            told += change(connection, table, "insert", None, table.row(2))
            told += change(connection, table, "update", first[table], updated)
            told += change(connection, table, "update", updated, moved)
            told += change(connection, table, "delete", moved, None)
    assert len(told) > 3 * TABLE_COUNT
    assert list(map(comparable, pipeline.catch_up())) == list(map(comparable, told))
