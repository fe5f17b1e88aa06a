"""The column encoder against fastavro, and compatibility against Apache Avro's own checker."""

import json
import math
import random
from base64 import b64decode, b64encode
from dataclasses import replace
from io import BytesIO

import fastavro
import pytest

from rowtailor.diagnostics import EventError
from rowtailor.events.types import ANY, OPEN_STRUCT, TEXT, FieldType
from rowtailor.events.unavailable import MARKER, PLACEHOLDER, placeholder_for
from rowtailor.formats.avro.compatibility import find_incompatibilities
from rowtailor.formats.avro.decoder import AvroDecoder
from rowtailor.formats.avro.encoder import encode_records
from rowtailor.formats.avro.names import adjust_name
from rowtailor.formats.avro.schemas import DECIMAL, NoSchema, expand, to_avro_schema
from rowtailor.formats.writer import Misfit
from tests.support.registry import can_read

SCALARS = ("int8", "int16", "int32", "int64", "float", "double", "boolean", "string", "bytes")
INT, REQUIRED_TEXT = FieldType("int32"), replace(TEXT, optional=False)


def row_of(**fields):
    return FieldType("struct", "shop.Value", False, fields=fields)


def random_type(rng, depth=0):
    wire = rng.choice(SCALARS + ("struct", "array", "map") * (depth < 3)) if depth else "struct"
    type_ = FieldType(wire, optional=rng.random() < 0.6)
    if wire == "struct":
        fields = {name: random_type(rng, depth + 1) for name in "abcde"[: rng.randint(1, 5)]}
        return replace(type_, fields=fields, name=f"shop.Record{rng.getrandbits(40)}")
    if wire in ("array", "map"):
        keys = REQUIRED_TEXT if wire == "map" else None
        return replace(type_, items=random_type(rng, depth + 1), keys=keys)
    has_default = wire not in ("float", "double") and rng.random() < 0.3
    return replace(type_, default=random_value(rng, type_, 0)) if has_default else type_


def random_value(rng, type_, nulls):
    if type_.optional and rng.random() < nulls:
        return None
    size = rng.choice([0, 1, 2, 3, 70, 5000])
    match type_.wire:
        case "struct":
            return {name: random_value(rng, each, nulls) for name, each in type_.fields.items()}
        case "array":
            return [random_value(rng, type_.items, nulls) for _ in range(size % 4)]
        case "map":
            return {f"é{n}": random_value(rng, type_.items, nulls) for n in range(size % 4)}
        case "float" | "double":
            return rng.choice([0.0, -0.0, 0.1, -3.4e38, 1e-45, "NaN", "Infinity", "-Infinity"])
        case "boolean":
            return rng.random() < 0.5
        case "string":
            return rng.choice(["a", "ö", "🙂", "\0"]) * size
        case "bytes":
            return b64encode(rng.randbytes(size)).decode()
    edge = 2 ** rng.randrange(int(type_.wire[3:]))
    return rng.choice([0, edge - 1, -edge, rng.randrange(edge)])


def for_fastavro(value, type_):
    if value is None:
        return None
    if isinstance(value, dict):
        return {n: for_fastavro(v, type_.items or type_.fields[n]) for n, v in value.items()}
    if isinstance(value, list):
        return [for_fastavro(item, type_.items) for item in value]
    convert = {"bytes": b64decode, "float": float, "double": float}.get(type_.wire)
    return convert(value) if convert else value


@pytest.mark.parametrize("seed", range(4))
def test_columns_give_the_bytes_that_fastavro_gives_and_are_read_back(seed):
    rng = random.Random(seed)
    for _ in range(30):
        type_, nulls = random_type(rng), rng.choice([0, 0.3, 0.9])
        rows = [random_value(rng, type_, nulls) for _ in range(rng.choice([1, 2, 60]))]
        rows = rows if rng.random() < 0.8 else rows[:1] * 30
        schema = to_avro_schema(type_)
        decoder, parsed = AvroDecoder(schema), fastavro.parse_schema(schema)
        for row, content in zip(rows, encode_records(type_, rows), strict=True):
            if row is None:
                assert content is None
                continue
            fastavro.schemaless_writer(expected := BytesIO(), parsed, for_fastavro(row, type_))
            assert content == expected.getvalue()
            assert json.dumps(decoder.decode(content)) == json.dumps(row)


def round_trip(type_, *cells):
    row = row_of(x=type_)
    decoder = AvroDecoder(to_avro_schema(row))
    return [decoder.decode(each)["x"] for each in encode_records(row, [{"x": c} for c in cells])]


def test_a_null_stays_null_where_the_column_has_a_default():
    assert round_trip(replace(TEXT, default="new"), None, "old") == [None, "old"]


def test_an_unavailable_value_is_spelled_as_debezium_spells_it():
    for type_ in (TEXT, FieldType("bytes"), FieldType("array", items=INT)):
        placeholder = placeholder_for(type_)
        assert round_trip(type_, placeholder, None) == [placeholder.spelling, None]
    assert b64decode(*round_trip(FieldType("bytes"), PLACEHOLDER)) == MARKER.encode()


def test_a_decimal_that_came_as_a_number_is_written_unscaled():
    money = FieldType("bytes", DECIMAL, parameters={"scale": "2"})
    assert round_trip(money, 42.75, None, "ELM=") == ["ELM=", None, "ELM="]


def test_a_default_that_json_cannot_hold_leaves_a_valid_schema():
    type_ = FieldType("double", default="NaN")
    assert round_trip(type_, None, 1.5) == [None, 1.5]
    old, new = (json.dumps(to_avro_schema(each)) for each in (row_of(), row_of(x=type_)))
    assert can_read(new, old)


def test_keys_and_values_need_not_be_records():
    assert encode_records(REQUIRED_TEXT, ["ab", None], b"id") == [b"id\4ab", None]
    assert encode_records(TEXT, ["ab"]) == [b"\2\4ab"]
    assert encode_records(FieldType("bytes", optional=False), ["YWI="]) == [b"ab"]


@pytest.mark.parametrize("size", [1, 40])
@pytest.mark.parametrize(
    ("type_", "cell"),
    [
        *((INT, cell) for cell in (2**31, 1.5, "7", PLACEHOLDER, [1])),
        (FieldType("int64"), 2**63),
        (FieldType("float"), math.ldexp(1, 200)),
        (FieldType("boolean"), "true"),
        (FieldType("bytes"), "not base64"),
        (FieldType("bytes", DECIMAL, parameters={"scale": "1"}), 0.25),
        (FieldType("array", items=TEXT), "abc"),
        (FieldType("array", items=TEXT), {"a": "b"}),
        (FieldType("struct", "shop.Inner", fields={"a": INT}), {"a": 1, "b": 2}),
        (FieldType("struct", "shop.Inner", fields={"a": INT}), "text"),
        (TEXT, 7),
        (TEXT, "\ud83d"),
        (REQUIRED_TEXT, None),
    ],
    ids=lambda part: getattr(part, "wire", type(part).__name__),
)
def test_a_value_that_does_not_fit_is_refused_and_never_changed(type_, cell, size):
    with pytest.raises(Misfit, match='"x'):
        round_trip(type_, *[cell] * size)


@pytest.mark.parametrize("type_", [ANY, OPEN_STRUCT, FieldType("array", items=ANY)])
def test_a_field_without_a_type_is_named(type_):
    with pytest.raises(NoSchema, match='"x" has no known type'):
        to_avro_schema(row_of(x=type_))


def test_two_columns_never_share_a_name():
    row = row_of(**{"a b": INT, "a-b": INT})
    with pytest.raises(NoSchema, match="avro_unicode"):
        to_avro_schema(row)
    fields = to_avro_schema(row, field_names="avro_unicode")["fields"]
    assert [field["name"] for field in fields] == ["a_u0020b", "a_u002db"]
    assert adjust_name("1 ö*~", "scrub") == "x1__C3_B6__7E"


@pytest.mark.parametrize(
    "content", [b"", b"\2\x10ab", b"\6", b"\0extra", b"\2\2\xff", b"\xff" * 12]
)
def test_damaged_bytes_are_an_error_of_that_event(content):
    with pytest.raises(EventError, match="do not fit"):
        AvroDecoder(to_avro_schema(row_of(x=TEXT))).decode(content)


def migrated(rng, struct):
    fields, name = dict(struct.fields), rng.choice([*struct.fields, "new"])
    if name == "new" or rng.random() < 0.4:
        fields[name] = random_type(rng, 3)
    elif fields[name].wire == "struct" and fields[name].fields:
        fields[name] = migrated(rng, fields[name])
    elif rng.random() < 0.5:
        fields[name] = replace(fields[name], optional=not fields[name].optional)
    else:
        del fields[name]
    return struct.with_fields(fields)


def test_compatibility_is_judged_as_avro_judges_it():
    rng, verdicts = random.Random(7), set()
    for _ in range(400):
        type_ = random_type(rng)
        old, new = to_avro_schema(type_), to_avro_schema(migrated(rng, type_))
        for is_forward, (reader, writer) in ((False, (new, old)), (True, (old, new))):
            found = find_incompatibilities(expand(old), expand(new), is_forward=is_forward)
            assert can_read(json.dumps(reader), json.dumps(writer)) == (not found)
            verdicts.add((is_forward, not found))
    assert len(verdicts) == 4
