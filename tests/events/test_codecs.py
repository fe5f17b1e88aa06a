import copy
import math
import pickle
import struct
from base64 import b64encode
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import permutations
from pathlib import Path
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rowtailor.diagnostics import EventError
from rowtailor.events.codecs import codec_for, decoder_for, encoder_for
from rowtailor.events.jsontext import ENCODER, parse_json
from rowtailor.events.scalars import to_json
from rowtailor.events.temporal import INFINITY, NEGATIVE_INFINITY, DistantTime
from rowtailor.events.types import DECIMAL_NUMBER, DECIMAL_TEXT, HEX_BYTES, FieldType, parse_type
from rowtailor.events.unavailable import UNAVAILABLE

CORPUS = Path(__file__).parents[1] / "corpus"


def debezium(name, wire="string"):
    return FieldType(wire, f"io.debezium.{name}")


def connect(name, wire, **parameters):
    return FieldType(wire, f"org.apache.kafka.connect.data.{name}", parameters=parameters)


def to_millis(value):
    return value.replace(microsecond=value.microsecond // 1000 * 1000)


MONEY = connect("Decimal", "bytes", scale="2")
TEXT, INT = FieldType("string"), FieldType("int32")
GEOMETRY = debezium("data.geometry.Geometry", "struct")
AS_TEXT, AS_NUMBER = FieldType("string", DECIMAL_TEXT), FieldType("double", DECIMAL_NUMBER)
ISO = {kind: debezium(f"time.Iso{kind.title()}") for kind in ("date", "time", "timestamp")}

decimals = st.builds("{}E{}".format, st.integers(-(10**80), 10**80), st.integers(-90, 90)).map(
    Decimal
)
money = st.integers().map(lambda cents: Decimal(f"{cents}E-2"))
floats = st.floats(allow_nan=False)
zones = st.integers(-1080, 1080).map(lambda minutes: timezone(timedelta(minutes=minutes)))
moments = st.datetimes(timezones=st.just(UTC)) | st.sampled_from([INFINITY, NEGATIVE_INFINITY])
spans = st.timedeltas(timedelta(days=-9999), timedelta(days=9999))
clocks = st.times() | spans.filter(lambda span: span.days != 0)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e300, 1e300),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


def shapes(axes):
    def of(name, coordinates):
        return st.fixed_dictionaries({"type": st.just(name), "coordinates": coordinates})

    point = st.lists(floats, min_size=axes, max_size=axes)
    line = st.lists(point, max_size=3)
    polygon = st.lists(line, max_size=2)
    simple = [("Point", point), ("LineString", line), ("Polygon", polygon)]
    single = st.one_of(
        *(of(name, inner) for name, inner in simple),
        *(of(f"Multi{name}", st.lists(inner, max_size=2)) for name, inner in simple),
    )
    group = {"type": st.just("GeometryCollection"), "geometries": st.lists(single, max_size=2)}
    return (single | st.fixed_dictionaries(group)).map(lambda shape: shape | {"srid": 4326})


VALUES = [
    (FieldType("boolean"), st.booleans()),
    (FieldType("int64"), st.integers(-(2**63), 2**63 - 1)),
    (
        FieldType("int64", parameters={"__debezium.source.column.type": "BIGINT UNSIGNED"}),
        st.integers(0, 2**64 - 1),
    ),
    (FieldType("double"), floats),
    (TEXT, st.text()),
    (FieldType("bytes"), st.binary()),
    (FieldType("string", HEX_BYTES), st.binary()),
    (MONEY, money),
    (debezium("data.VariableScaleDecimal", "struct"), decimals),
    (AS_TEXT, decimals | st.sampled_from([Decimal("Infinity"), Decimal("-Infinity")])),
    (AS_NUMBER, decimals),
    (debezium("data.Uuid"), st.uuids()),
    (debezium("data.Json"), documents),
    (debezium("data.EnumSet"), st.sets(st.sampled_from(["red", "green", "größer"]))),
    (GEOMETRY, shapes(2) | shapes(3)),
    (
        debezium("data.geometry.Point", "struct"),
        st.fixed_dictionaries({"x": floats, "y": floats, "srid": st.none() | st.just(4326)}),
    ),
    *((type_, st.dates()) for type_ in (debezium("time.Date", "int32"), connect("Date", "int32"))),
    (ISO["date"], st.dates()),
    (debezium("time.Time", "int32"), st.times().map(to_millis)),
    (connect("Time", "int32"), st.times().map(to_millis)),
    *((debezium(f"time.{name}", "int64"), clocks) for name in ("MicroTime", "NanoTime")),
    (ISO["time"], clocks),
    (debezium("time.ZonedTime"), st.times(timezones=zones)),
    (connect("Timestamp", "int64"), st.datetimes(timezones=st.just(UTC)).map(to_millis)),
    (debezium("time.MicroTimestamp", "int64"), moments),
    (ISO["timestamp"], moments),
    (debezium("time.ZonedTimestamp"), moments | st.datetimes(timezones=zones)),
    (debezium("time.MicroDuration", "int64"), spans),
    (FieldType("array", items=MONEY), st.lists(st.none() | money)),
    (FieldType("map", keys=TEXT, items=MONEY), st.dictionaries(st.text(), st.none() | money)),
    (FieldType("map", keys=MONEY, items=TEXT), st.dictionaries(money, st.text())),
    (
        FieldType("struct", fields={"fee": MONEY}),
        st.fixed_dictionaries({}, optional={"fee": st.none() | money}),
    ),
]


@pytest.mark.parametrize(("type_", "values"), VALUES, ids=[t.name or t.wire for t, _ in VALUES])
@given(data=st.data())
def test_a_value_survives_its_codec_and_json(type_, values, data):
    value, codec = data.draw(values), codec_for(type_)
    back = codec.decode(parse_json(ENCODER.encode(codec.encode(value))))
    assert (back, type(back)) == (value, type(value))


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("Date", st.integers(-2_440_588, 2_145_042_905)),
        ("Timestamp", st.integers(-(2**52), 2**52)),
        ("MicroTimestamp", st.integers(-(2**62), 2**62)),
        ("NanoTimestamp", st.integers(-(2**63), 2**63 - 1)),
        ("NanoTime", st.integers(-(10**15), 10**15) | st.integers(0, 86_400 * 10**9)),
    ],
)
@given(data=st.data())
def test_any_count_survives_iso_text_and_keeps_its_order(name, counts, data):
    codec = codec_for(debezium(f"time.{name}", "int64"))
    iso = codec_for(ISO[codec.kind])
    first, second = data.draw(counts), data.draw(counts)
    value, other = codec.decode(first), codec.decode(second)
    assert codec.encode(iso.decode(iso.encode(value))) == first
    if codec.kind != "time":
        assert (value < other, value == other) == (first < second, first == second)


def afters(name):
    for line in (CORPUS / f"{name}.jsonl").read_bytes().splitlines():
        record = parse_json(line)
        if (value := record["value"]) and (after := value["payload"].get("after")):
            place = (record["destination"], value["payload"]["op"], after.get("id"))
            yield place, parse_type(value["schema"]).fields["after"].fields, after


def transcoded(type_, encoded, targets):
    if type_.wire == "array" and encoded:
        return [transcoded(type_.items, item, targets) for item in encoded]
    target = targets.get(codec_for(type_).kind)
    if encoded is None or not target or (type_.name and type_.name.endswith(("Bits", "ZonedTime"))):
        return encoded
    if type_.wire == "string":
        return encoded
    cell = encoder_for(target)(decoder_for(type_, is_raw=True)(encoded))
    return getattr(cell, "spelling", cell)


@pytest.mark.parametrize(
    ("mode", "targets", "differences"),
    [
        ("binary_hex", {"bytes": FieldType("string", HEX_BYTES)}, set()),
        # The default mode has already lost NaN, the infinities and the zeros of -1.500.
        ("decimal_string", {"decimal": AS_TEXT}, {None, "-1.5"}),
        ("time_isostring", ISO, {"infinity", "-infinity", "24:00:00Z"}),
    ],
)
def test_value_formats_equal_debeziums_own_unless_it_misstates(mode, targets, differences):
    defaults = {place: (types, row) for place, types, row in afters("postgres_default")}
    found = set()
    for place, _, theirs in afters(f"postgres_{mode}"):
        types, row = defaults[place]
        for name in theirs.keys() - {"iv"}:
            if (ours := transcoded(types[name], row[name], targets)) != theirs[name]:
                found.add(ours)
    assert found == differences


@pytest.mark.parametrize(("minutes", "text"), [(-90, "-01:30:00Z"), (1815, "30:15:00Z")])
def test_iso_text_holds_a_time_outside_the_day(minutes, text):
    assert codec_for(ISO["time"]).encode(timedelta(minutes=minutes)) == text


@pytest.mark.parametrize(
    ("digits", "scale", "written"),
    [("128", "0", b"128.0"), ("1.50", "2", b"1.50"), ("NaN", "2", b'"NaN"')],
)
def test_a_decimal_as_a_number_parses_as_a_double_and_keeps_its_scale(digits, scale, written):
    codec = codec_for(FieldType("double", DECIMAL_NUMBER, parameters={"scale": scale}))
    assert ENCODER.encode(codec.encode(Decimal(digits))) == written
    assert str(codec.decode(parse_json(written))) == digits


def test_a_connect_decimal_may_be_a_json_number():
    numbers = parse_json("[1.5, 3, 12345678901234567890.12]")
    texts = [str(codec_for(MONEY).decode(number)) for number in numbers]
    assert texts == ["1.50", "3.00", "12345678901234567890.12"]


def test_a_decimal_may_be_longer_than_pythons_limit_on_integer_text():
    codec = codec_for(debezium("data.VariableScaleDecimal", "struct"))
    digits = f"-{'7' * 9000}.{'3' * 9000}"
    assert codec_for(AS_TEXT).encode(codec.decode(codec.encode(Decimal(digits)))) == digits


@pytest.mark.parametrize(
    ("type_", "encoded"),
    [
        *((MONEY, bad) for bad in ("", "EL M=", "ELM", 1.005, True, [])),
        *((INT, bad) for bad in ("1", 1.0, True, 2**31)),
        *((FieldType("double"), bad) for bad in ("1.5", True)),
        *((debezium("time.Date", "int32"), bad) for bad in ("2024-02-29", 1.5, True)),
        *((ISO["date"], bad) for bad in ("2023-02-29Z", "2024-02-29T01:00:00Z", 5)),
        *((ISO["timestamp"], bad) for bad in ("2024-02-29T13:14:15", "2024-02-29T25:00:00Z", 5)),
        (ISO["time"], "13:61:00Z"),
        (debezium("time.MicroTimestamp", "int64"), 1.5),
        (debezium("data.Json"), "{"),
        (debezium("data.VariableScaleDecimal", "struct"), {"value": "AA=="}),
        (GEOMETRY, {"wkb": "AQEAAAAA"}),
        (FieldType("array", items=TEXT), "abc"),
        (FieldType("struct"), []),
    ],
)
def test_a_misfit_is_an_error(type_, encoded):
    for decode in (codec_for(type_).decode, decoder_for(type_)):
        with pytest.raises(EventError, match="does not fit its type"):
            decode(encoded)


@pytest.mark.parametrize(
    ("type_", "value"),
    [(MONEY, Decimal("1.005")), (MONEY, Decimal("NaN")), (connect("Time", "int32"), time.max)],
)
def test_encoding_never_rounds(type_, value):
    with pytest.raises(EventError):
        codec_for(type_).encode(value)


def test_unavailable_is_written_as_debezium_writes_it():
    *_, (_, types, row) = (each for each in afters("postgres_default") if "big_ints" in each[2])
    for name in ("big_text", "big_bin", "big_json", "big_txts", "big_ints", "big_uuids"):
        assert decoder_for(types[name], is_raw=True)(row[name]) is UNAVAILABLE
        assert encoder_for(types[name])(UNAVAILABLE).spelling == row[name]


def test_distant_times_sort_among_dates_and_datetimes():
    early, late = DistantTime("-0043-03-15"), DistantTime("+12345-06-07T08:09:10Z")
    for middle in (date(2024, 1, 1), datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)):
        ordered = [NEGATIVE_INFINITY, early, middle, late, INFINITY]
        assert all(sorted(order) == ordered for order in permutations(ordered))


@pytest.mark.parametrize(
    ("name", "plain", "text"),
    [
        ("NanoTimestamp", datetime(1970, 1, 1, 0, 0, 1, 2, UTC), "1970-01-01T00:00:01.000002003Z"),
        ("NanoTime", time(0, 0, 1, 2), "00:00:01.000002003"),
        ("NanoDuration", timedelta(0, 1, 2), "PT0H0M1.000002003S"),
    ],
)
def test_nanoseconds_are_kept_through_copies(name, plain, text):
    decode = codec_for(debezium(f"time.{name}", "int64")).decode
    value = decode(1_000_002_003)
    assert isinstance(value, type(plain))
    assert decode(1_000_002_000) == plain < value != plain
    for same in (copy.deepcopy(value), pickle.loads(pickle.dumps(value))):
        assert (same, same.nanosecond, hash(same), to_json(same)) == (value, 3, hash(value), text)


@pytest.mark.parametrize(
    ("layout", "parts", "expected"),
    [
        (
            ">BIi3d",
            (0, 0xA0000001, 4326, 1, 2, 3),
            {"type": "Point", "coordinates": [1, 2, 3], "srid": 4326},
        ),
        (
            "<BI3d",
            (1, 2001, 1, 2, 9),
            {"type": "Point", "coordinates": [1, 2, 9], "measured": True},
        ),
        ("<BI2d", (1, 1, math.nan, math.nan), {"type": "Point", "coordinates": []}),
        ("<BII2d", (1, 8, 1, 1, 2), {"type": "CircularString", "coordinates": [[1, 2]]}),
    ],
)
def test_each_dialect_of_wkb_is_read(layout, parts, expected):
    codec = codec_for(GEOMETRY)
    shape = codec.decode({"wkb": b64encode(struct.pack(layout, *parts)).decode()})
    assert shape == codec.decode(codec.encode(shape)) == {"srid": None} | expected


def test_any_true_value_has_an_exact_json_form():
    value = {
        1: (Decimal("1.10"), Decimal("NaN"), -math.inf, {"b", "a"}, b"\xff", UUID(int=0)),
        "times": [date.min, datetime(2024, 1, 1), time(1, tzinfo=UTC), -timedelta(minutes=90)],
        "odd": [INFINITY, UNAVAILABLE, None],
    }
    assert ENCODER.encode(to_json(value)).decode() == (
        f'{{"1":[1.10,"NaN","-Infinity",["a","b"],"/w==","{UUID(int=0)}"],'
        '"times":["0001-01-01","2024-01-01T00:00:00","01:00:00Z","-PT1H30M0S"],'
        '"odd":["infinity","__debezium_unavailable_value",null]}'
    )
