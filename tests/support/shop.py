"""A shop's tables as `discover` would give them, and specs for them."""

import json
from dataclasses import replace

from rowtailor.analysis.schemas import captured_by
from rowtailor.events.envelopes import to_enveloped
from rowtailor.events.table import to_destination
from rowtailor.events.types import TEXT, FieldType
from rowtailor.formats.schema_file import to_schema_file
from rowtailor.spec.load import parse_spec

INT = FieldType("int32")
ID = FieldType("int32", optional=False)
MONEY = FieldType("bytes", "org.apache.kafka.connect.data.Decimal", parameters={"scale": "2"})
COLUMNS = {
    "id": ID,
    "email": TEXT,
    "status": TEXT,
    "total": MONEY,
    "day": FieldType("int32", "io.debezium.time.Date"),
    "doc": FieldType("string", "io.debezium.data.Json"),
    "raw": FieldType("bytes"),
}
SOURCE = {"type": "postgres", "database": "shop", "user": "cdc", "tables": "public.*"}


def table_of(columns, name="public.orders", key=("id",), identity=None):
    table = to_enveloped(name, to_destination("shop", name), "postgresql", columns, key)
    types = {column: type_.wire for column, type_ in columns.items()}
    return replace(table, identity=frozenset(identity or columns), database_types=types)


ORDERS = table_of(COLUMNS)
LINES = table_of({"id": ID, "email": TEXT}, "public.Order Lines")


def spec_text(source=None, **spec):
    return json.dumps({"name": "shop", "source": SOURCE | (source or {}), **spec})


def spec_of(**spec):
    return parse_spec(spec_text(**spec))


def tables_for(spec, tables):
    named = [replace(each, destination=to_destination(spec.name, each.name)) for each in tables]
    return captured_by(spec, named)


def write_spec(path, **spec):
    path.write_text(spec_text(**spec))
    return path


def write_schemas(path, *tables):
    path.write_bytes(to_schema_file(tables))
    return path
