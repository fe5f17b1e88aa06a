"""Every layout gives the same rows, or an error that names it."""

import bz2
import gzip
import io
import json
import re
import tarfile

import pytest

from rowtailor.diagnostics import RowtailorError
from tests.saved.layouts import LAYOUTS, console, corpus, kcat, lines, pretty, shape, text, to_avro
from tests.support.pipeline import rowtailor, values
from tests.support.saved import CORPUS, MONEY, Table

FORMATS = "values: {decimals: text, timestamps: iso, binary: hex}\n"
ROWS = FORMATS + "transforms: [{type: Shape, as: row, deletes: flag_and_tombstone}]"
# A schema file has one schema for a table, and this table changes a scale in mid-stream.
RECORDS = [record for record in corpus() if record["destination"] != "pg.lab.evolving"]
items = Table(has_schemas=False, fee=MONEY)
VALUE = text(items.insert(id=7, fee="ELM=")["value"])


@pytest.fixture
def saved(tmp_path):
    def save(content, name="events"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture(scope="module")
def schemas_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schemas")
    source = {"type": "file", "paths": str(CORPUS / "postgres_default.jsonl")}
    (folder / "pg.yaml").write_text(json.dumps({"name": "pg", "source": source}))
    (folder / "schemas.json").write_text(rowtailor("discover", folder / "pg.yaml").stdout)
    return folder / "schemas.json"


def failure(*paths, **options):
    with pytest.raises(RowtailorError, match="fix:") as raised:
        shape("", *paths, **options)
    return str(raised.value)


def without_schemas(records):
    return [
        r | {part: r[part] and r[part]["payload"] for part in ("key", "value")} for r in records
    ]


@pytest.mark.parametrize("name", ["postgres_default", "mysql_no_schemas", "mongodb_pre_image"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_events(saved, layout, name):
    write, kept = LAYOUTS[layout]
    # MongoDB may send only a key, which some layouts do not keep.
    spec = FORMATS if "mongodb" in name and "key" not in kept else ROWS
    expected = shape(spec, saved(lines(map(text, corpus(name)))))
    events = shape(spec, saved(write(corpus(name))))
    assert len(expected) > 10
    assert "key" in kept or not any(event["key"] for event in events)
    for part in ("value", *kept.split()):
        assert [event.get(part) for event in events] == [event.get(part) for event in expected]


@pytest.mark.parametrize("layout", ["own", "console key", "kcat -J"])
@pytest.mark.parametrize("is_avro", [False, True])
def test_a_schema_file_supplies_scales_and_units(saved, schemas_file, layout, is_avro):
    records = [r | {"key": to_avro(r["key"]), "value": to_avro(r["value"])} for r in RECORDS]
    path = saved(LAYOUTS[layout][0](records if is_avro else without_schemas(RECORDS)))
    expected = shape(ROWS, saved(lines(map(text, RECORDS)), "with-schemas"))
    events = shape(ROWS, path, schemas_file=schemas_file)
    assert [(e["key"], e["value"]) for e in events] == [(e["key"], e["value"]) for e in expected]


@pytest.mark.parametrize("namespaces", [True, False], ids=["console consumer", "kcat"])
def test_mongodbs_update_descriptions_are_read_from_avro(saved, namespaces):
    records = corpus("mongodb_default")
    content = lines(text(to_avro(record["value"])) for record in records)
    content = content if namespaces else re.sub(rb'\{"(?:\w+\.)+(\w+":\{)', rb'{"\1', content)
    events = values(shape("", saved(content)))
    assert events == values(without_schemas(records))
    assert any(each and each["updateDescription"] for each in events)


def test_without_a_schema_nothing_is_guessed(saved, caplog):
    avro = to_avro(Table(fee=MONEY).insert(id=7, fee="ELM=")["value"] | {"schema": _named()})
    for content in (VALUE, text(avro)):
        assert shape(ROWS, saved(content))[0]["value"]["fee"] == "ELM="
    assert "have no schema" in caplog.text


def _named():
    block = Table(fee=MONEY).insert(id=7)["value"]["schema"]
    return block | {"fields": [each | {"name": "shop.items.Value"} for each in block["fields"]]}


def test_a_column_that_the_schema_file_lacks_is_reported(saved, schemas_file, caplog):
    record = without_schemas(RECORDS)[0]
    record["value"] = record["value"] | {"after": {"Unit Price": "APo=", "new": "APo="}}
    (event,) = shape(ROWS, saved(text(record)), schemas_file=schemas_file)
    assert event["value"] == {"Unit Price": "2.50", "new": "APo=", "__deleted": "false"}
    assert 'no column "new"' in caplog.text


def test_confluents_folders_are_read_in_offset_order_with_their_keys(saved, tmp_path):
    for folder, offset in (("day=2", 0), ("day=10", 9), ("day=1", 10)):
        stem = f"topics/shop.public.items/{folder}/shop.public.items+0+{offset:010}"
        saved(gzip.compress(text(items.insert(id=offset)["value"]).encode()), f"{stem}.json.gz")
        saved(gzip.compress(b'{"id":%d}\n' % offset), f"{stem}.keys.json.gz")
        saved(
            gzip.compress(b'{"headers":[{"key":"by","value":"me"}]}\n'), f"{stem}.headers.json.gz"
        )
    saved('{"id":0}\n', "topics/shop.public.items/tombstone/shop.public.items+0+1.keys.json")
    saved("", "topics/_SUCCESS")
    assert [
        (e["destination"], e["key"], e["value"]["after"], e["headers"])
        for e in shape("", tmp_path / "topics")
    ] == [("shop.public.items", {"id": n}, {"id": n}, {"by": "me"}) for n in (0, 9, 10)]


def test_confluents_keys_have_a_format_of_their_own(saved, tmp_path, caplog):
    saved(VALUE, "s3/items+0+0.bin")
    saved('{"id":7}\n', "s3/items+0+0.keys.json")
    saved(b"Obj\x01", "s3/items+0+0.headers.avro")
    assert [event["key"] for event in shape("", tmp_path / "s3")] == [{"id": 7}]
    assert "items+0+0.headers.avro" in caplog.text


def test_aivens_unpadded_offsets_are_sorted_by_number(saved, tmp_path):
    globbed = [saved(text({"value": {"id": n}}), f"s3/shop.public.items-0-{n}") for n in (0, 10, 2)]
    for paths in (globbed, [tmp_path / "s3"]):
        events = shape("", *paths)
        assert [event["value"]["id"] for event in events] == [0, 2, 10]
        assert {event["destination"] for event in events} == {"shop.public.items"}
    assert shape("", saved(VALUE, "events-2026-10.jsonl"))[0]["destination"] == "pg.public.items"


@pytest.mark.parametrize(
    ("content", "meanings"),
    [
        (
            '{"key":"theme","value":null}',
            {"records": None, "values": {"key": "theme", "value": None}},
        ),
        ('{"id":7}\t\n', {"console": None, "values": {"id": 7}}),
        ('{"id":7}\tGONE', {"console": None}),
        ('order-7 {"id":7}', {"console": {"id": 7}}),
        ('{"n":{"int":3}}', {"avro": {"n": 3}, "values": {"n": {"int": 3}}}),
        (f'{{"size":9,"value":{VALUE}}}', {"records": json.loads(VALUE)}),
    ],
    ids=lambda part: str(part)[:24],
)
def test_format_settles_what_is_ambiguous(saved, content, meanings):
    for format_, value in meanings.items():
        assert "--format" in (message := failure(saved(content)))
        assert format_ in message
        assert values(shape("", saved(content), format_=format_)) == [value]


@pytest.mark.parametrize(
    "row",
    [
        {"key": "theme", "value": "dark"},
        {"id": 1, "topic": "a", "partition": 0, "offset": 0, "payload": "{}"},
        {"id": 1, "value": {"a": 1}, "note": "a\tb"},
    ],
)
def test_a_row_is_not_taken_for_a_record(saved, row):
    assert values(shape("", saved(text(row)))) == [row]


def _tar():
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        archive.add(CORPUS / "mongodb_default.jsonl", "events.jsonl")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"Obj\x01\x04\x14avro.codec", "middle of its Avro data"),
        (b"PAR1\x15\x04", "Parquet"),
        (b"\x28\xb5\x2f\xfd\x04", "zstd"),
        (bz2.compress(VALUE.encode()), "bzip2"),
        (_tar(), "tar archive"),
        (VALUE.encode("utf-16"), "UTF-16"),
        (gzip.compress(VALUE.encode())[:-12], "ends before"),
        (gzip.compress(VALUE.encode())[:-8] + bytes(8), "damaged"),
        (b"\0\0\0\0\x07\x02\x0e\n", "binary Avro or Protobuf"),
        (b"Struct{after=Struct{id=7},op=c}\n", "FileStreamSink"),
        (b"eyJpZCI6N30=,eyJvcCI6ImMiLCJhZnRlciI6eyJpZCI6N319\n", "Aiven"),
        (f'{{"specversion":"1.0","type":"io.debezium.postgresql.x","data":{VALUE}}}', "CloudEvent"),
        (f'{{"id":7}}\t41\t{VALUE}\t42\n', "print.schema.ids"),
        ('{"topic":"a","value_size":12,"timestamp":1,"partition":0,"offset":0}', "no `value`"),
        (f"Offset:1\t{VALUE}\rOffset:2\t{VALUE}\r", "CR alone"),
        (f"{VALUE} {VALUE}", "not an event"),
        (f'{{"id":7}}\t{VALUE}\n{{"id":8}}\n', "only one of them"),
        (f"[{VALUE},", "middle of this array"),
    ],
    ids=lambda part: part if isinstance(part, str) and len(part) < 30 else "",
)
def test_what_is_not_read_is_named(saved, content, name):
    assert name in failure(saved(content))


def test_a_bad_record_is_reported_with_its_file_and_line(saved):
    good = items.insert(id=7)
    bad = good | {"value": good["value"] | {"op": "hunter2"}}
    height = pretty(good).count("\n") + 1
    for content, line in [
        (console("offset", "key")([good, good, bad]), 3),
        (gzip.compress(b"\n" + kcat([good, bad])), 3),
        (lines(map(pretty, [good, good, bad])), 2 * height + 1),
        (pretty([good, bad]), height + 2),
        (lines([pretty(good), '{\n"a": hunter2\n}', pretty(good)]), height + 2),
    ]:
        assert f"events:{line}: " in (message := failure(saved(content)))
        assert "hunter2" not in message


def test_the_command_takes_a_format_and_schemas(saved, schemas_file):
    spec = saved("name: pg\n" + ROWS, "pg.yaml")
    content = text({"size": 1, "value": without_schemas(RECORDS)[0]["value"]})
    result = rowtailor(
        "apply", spec, "--format", "records", "--schemas", schemas_file, input=content
    )
    assert (json.loads(result.stdout)["value"]["Unit Price"], result.stderr) == ("2.50", "")
    assert rowtailor("apply", spec, "--format", "xml").returncode == 2
