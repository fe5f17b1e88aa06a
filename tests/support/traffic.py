"""A random stream of saved events over a few tables, with every kind of change."""

import json
from itertools import pairwise

from rowtailor.events.batch import Batch
from rowtailor.formats.lines import parse_line
from rowtailor.formats.reader import RecordReader
from tests.support.saved import INT, MONEY, TEXT, UNAVAILABLE, column, struct

_COLUMNS = {
    "id": INT | {"optional": False},
    "userName": TEXT,
    "state": TEXT,
    "qty": INT,
    "fee": MONEY,
    "note": TEXT,
    "tags": column("array", items=TEXT),
    "place": struct(city=TEXT, zip=TEXT),
}
_SOURCE = struct(connector=TEXT, schema=TEXT, table=TEXT, lsn=INT)


def random_records(random, count, pipeline="shop", has_schemas=True):
    """The tables are `public.a` and `public.b`, and `b` gets a column on the way."""
    tables, records = {"a": {}, "b": {}}, []
    for lsn in range(count):
        name = random.choice("aab")
        columns = _COLUMNS | ({"late": INT} if name == "b" and lsn > count // 2 else {})
        for op, key, before, after, headers in _change(random, tables[name], columns):
            source = {"connector": "postgresql", "schema": "public", "table": name, "lsn": lsn}
            value = op and {"before": before, "after": after, "source": source, "op": op}
            key = None if key is None else {"id": key}
            if has_schemas:
                row = struct(**columns)
                block = struct(before=row, after=row, source=_SOURCE, op=TEXT)
                value = value and {"schema": block, "payload": value}
                key = key and {"schema": struct(id=INT), "payload": key}
            destination = f"{pipeline}.public.{name}"
            records.append(
                {"destination": destination, "key": key, "value": value, "headers": headers}
            )
    return records


def _change(random, rows, columns):
    id_, other = random.sample(range(8), 2)
    new = {
        "id": id_,
        "userName": random.choice(["ines", "tomas", None]),
        "state": random.choice(["open", "shut"]),
        "qty": random.randrange(12),
        "fee": random.choice(["AQ==", "ELM=", None]),
        "note": random.choice(["fragile", UNAVAILABLE, None]),
        "tags": random.choice([[], ["x", "y"], None]),
        "place": random.choice([{"city": "Oslo", "zip": None}, None]),
        "late": 1,
    }
    new = {name: new[name] for name in columns}
    action = random.choice("uuuuuuddkk" * 4 + "t")
    if id_ not in rows:
        rows[id_] = new
        return [(random.choice("ccr"), id_, None, new, None)]
    if action == "t":
        rows.clear()
        return [("t", None, None, None, None)]
    old = dict.fromkeys(columns) | rows.pop(id_)
    if action == "d":
        return [("d", id_, old, None, None), (None, id_, None, None, None)]
    if action == "u" or other in rows:
        rows[id_] = new
        return [("u", id_, old, new, None)]
    rows[other] = new = new | {"id": other}
    leaving = {"__debezium.newkey": {"id": other}}
    arriving = ("c", other, None, new, {"__debezium.oldkey": {"id": id_}})
    return [("d", id_, old, None, leaving), (None, id_, None, None, leaving), arriving]


def cut(records, cuts, pipeline="shop"):
    """The records as a source would give them, with a new batch at each of these indices."""
    reader = RecordReader(pipeline, has_full_identity=True)
    for start, end in pairwise(sorted({0, *cuts, len(records)})):
        lines = (json.dumps(record).encode() for record in records[start:end])
        yield Batch(reader.to_records([reader.read(*parse_line(line)) for line in lines]))
