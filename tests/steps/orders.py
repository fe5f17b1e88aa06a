"""A typed table of orders, and a way to put its changes through field steps."""

import json
from copy import deepcopy

from rowtailor.events.batch import Batch, to_records
from rowtailor.events.codecs import codec_for, decoder_for
from rowtailor.events.event import Event
from rowtailor.events.table import TableSchema
from rowtailor.events.types import TEXT, FieldType
from rowtailor.formats.placeholders import PlaceholderReader
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.execution import run_plan
from rowtailor.spec.load import parse_spec

COLUMNS = {
    "id": FieldType("int64", optional=False),
    "email": FieldType("string", optional=False),
    "note": TEXT,
    "qty": FieldType("int32"),
    "ratio": FieldType("double"),
    "total": FieldType("bytes", "org.apache.kafka.connect.data.Decimal", parameters={"scale": "2"}),
    "weight": FieldType(
        "struct",
        "io.debezium.data.VariableScaleDecimal",
        fields={"scale": FieldType("int32"), "value": FieldType("bytes")},
    ),
    "due": FieldType("int32", "io.debezium.time.Date"),
    "meta": FieldType("string", "io.debezium.data.Json"),
    "tags": FieldType("array", items=TEXT),
    "addr": FieldType("struct", fields={"city": FieldType("string", optional=False), "zip": TEXT}),
}
ORDER = {
    "id": 7,
    "email": "ines@example.org",
    "note": None,
    "qty": 3,
    "ratio": 0.1,
    "total": "ELM=",  # 42.75
    "weight": {"scale": 4, "value": "erc="},  # 3.1415
    "due": 20156,  # 2025-03-09
    "meta": '{"seen": 5, "pin": "1234"}',
    "tags": ["a", "b"],
    "addr": {"city": "Oslo", "zip": "0150"},
}
KEY_ONLY = dict.fromkeys(ORDER) | {"id": 7, "email": ""}
ROW_SHAPE = {"type": "Shape", "deletes": "flag"}


def table(columns=COLUMNS, identity=frozenset({"id"})):
    row = FieldType("struct", fields=columns)
    source = FieldType("struct", fields={"table": TEXT, "lsn": FieldType("int64")})
    envelope = FieldType("struct", fields={"before": row, "after": row, "source": source})
    key = FieldType("struct", fields={"id": COLUMNS["id"]})
    return TableSchema("public.orders", "shop.public.orders", key, envelope, identity=identity)


def plan_for(*steps, on=None, folder=None, is_preview=False, **sections):
    text = json.dumps({"name": "shop", "transforms": [ROW_SHAPE, *steps], **sections}, indent=1)
    return compile_plan(parse_spec(text, "shop.yaml", folder), on or table(), is_preview=is_preview)


def codes(plan):
    return [diagnostic.code.label for diagnostic in plan.diagnostics]


def run(plan, op="c", before=None, tap=None, **changes):
    """The delivered row, less its flag, or None. It must fit the schema that the plan predicts."""
    assert not plan.errors
    row = {name: ORDER.get(name) for name in plan.table.row.fields} | changes
    source = {"table": "orders", "lsn": 42}
    value = {"before": before, "after": None if op == "d" else row, "op": op, "source": source}
    event = Event(plan.table.destination, {"id": 7}, deepcopy(value), None, op, plan.table)
    (event,) = Batch(PlaceholderReader().read(to_records([event]))).events
    delivered = run_plan(plan, event, tap)
    if not delivered:
        return None
    _require_fit(delivered[0].value, plan.output.row)
    row = {n: getattr(cell, "spelling", cell) for n, cell in delivered[0].value.items()}
    return {name: cell for name, cell in row.items() if name != "__deleted"}


def _require_fit(cell, type_):
    decoder_for(type_)(cell)
    if isinstance(cell, dict) and type_.wire == "struct" and codec_for(type_).kind == "object":
        assert type_.is_open or cell.keys() <= type_.fields.keys()
        for name, member in type_.fields.items():
            assert member.optional or cell.get(name) is not None, name
            _require_fit(cell.get(name), member)


def add(value, path="out", condition=None, **options):
    field = {"path": path, "value": value, **options}
    return {"type": "AddFields", "fields": [field], "condition": condition}


def remove(*pointers, condition=None):
    return {"type": "RemoveFields", "field_pointers": pointers, "condition": condition}
