"""Saved events, written briefly, and a spec applied to them in this process."""

import io
import json
from pathlib import Path

from rowtailor.formats.writer import to_lines
from rowtailor.runtime.apply import apply_spec
from rowtailor.spec.load import parse_spec

CORPUS = Path(__file__).parents[1] / "corpus"
UNAVAILABLE = "__debezium_unavailable_value"
FULL_IDENTITY = "source: {type: file, replica_identity: full}\n"


def column(wire, name=None, **more):
    return {"type": wire, "optional": True, **({"name": name} if name else {}), **more}


INT, TEXT = column("int32"), column("string")
MONEY = column("bytes", "org.apache.kafka.connect.data.Decimal", parameters={"scale": "2"})


def struct(**columns):
    return column("struct", fields=[type_ | {"field": name} for name, type_ in columns.items()])


class Table:
    """Writes the records of `public.items`, which is keyed by `id`."""

    destination = "shop.public.items"

    def __init__(self, *, has_schemas=True, connector="postgresql", **columns):
        self.row = struct(id=INT | {"optional": False}, **columns)
        self.has_schemas = has_schemas
        self.connector = connector

    def record(self, op, before=None, after=None):
        source = {"connector": self.connector, "schema": "public", "table": "items", "lsn": 4096}
        envelope = {"before": before, "after": after, "source": source, "op": op}
        source_block = struct(connector=TEXT, schema=TEXT, table=TEXT, lsn=INT)
        block = struct(before=self.row, after=self.row, source=source_block, op=TEXT)
        return self.tombstone(after or before) | {"value": self._wrap(block, envelope)}

    def tombstone(self, row):
        key = row and self._wrap(struct(id=INT), {"id": row["id"]})
        return {"destination": self.destination, "key": key, "value": None}

    def insert(self, **row):
        return self.record("c", after=row)

    def update(self, before=None, **row):
        return self.record("u", before, row)

    def delete(self, **row):
        return [self.record("d", before=row), self.tombstone(row)]

    def _wrap(self, block, payload):
        return {"schema": block, "payload": payload} if self.has_schemas else payload


def apply_to_bytes(spec_text, content):
    spec = parse_spec(f"name: shop\n{spec_text}", "shop.yaml")
    batches = apply_spec(spec, [("events.jsonl", io.BytesIO(content))])
    return b"".join(to_lines(batch, with_schemas=spec.sink.schemas) for batch in batches)


def apply(spec_text, *records):
    content = "".join(json.dumps(record) + "\n" for record in records).encode()
    return [json.loads(line) for line in apply_to_bytes(spec_text, content).splitlines()]


def rows(spec_text, *records):
    """The rows after the change, from envelopes."""
    return [event["value"]["after"] for event in apply(spec_text, *records) if event["value"]]


def read_corpus(name):
    return [json.loads(line) for line in (CORPUS / name).read_text().splitlines()]
