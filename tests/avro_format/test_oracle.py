"""Apicurio's AvroData and Debezium's adjusters, on every key and value of the corpus."""

import json
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from rowtailor.connectors.debezium.jvm import debezium_jars
from rowtailor.events.jsontext import ENCODER, parse_json
from rowtailor.events.types import parse_type
from rowtailor.formats.avro.decoder import AvroDecoder
from rowtailor.formats.avro.encoder import encode_records
from rowtailor.formats.avro.names import adjust_full_name, adjust_name
from rowtailor.formats.avro.schemas import to_avro_schema
from tests.support.jdk import ensure_jdk
from tests.support.maven import maven_jars
from tests.support.saved import CORPUS, apply, read_corpus

FIELD_NAMES = ["plain", "unit_price", "Unit Price", "1st", "größe", "a.b", "$", "日本", "🙂", "ő\t"]
SCHEMA_NAMES = ["my-shop.public.order_lines.Value", "1shop.Mixed Case.größe.Key"]


def corpus_parts():
    lines = (line for file in sorted(CORPUS.glob("*.jsonl")) for line in file.open("rb"))
    parts = (record[side] for record in map(parse_json, lines) for side in ("key", "value"))
    typed = (part for part in parts if isinstance(part, dict) and part.get("schema"))
    return [
        part | {"payload": readable(part["payload"], parse_type(part["schema"]))} for part in typed
    ]


def readable(value, type_):
    """JsonConverter writes NaN, the infinities and -0.0, but it reads them all as 0.0."""
    if type_.wire == "struct" and value:
        return {name: readable(member, type_.fields[name]) for name, member in value.items()}
    if type_.wire in ("float", "double") and value is not None:
        return 0.0 if isinstance(value, str) or value == 0 else float(value)
    return value


def comparable(value, type_):
    """With adjusted names, and with a map's entries in order, which Java does not keep."""
    if type_.wire == "struct" and value:
        return {adjust_name(n, "avro"): comparable(v, type_.fields[n]) for n, v in value.items()}
    return sorted(value) if type_.wire == "map" and isinstance(value, list) else value


@pytest.fixture(scope="module")
def answers():
    """The adjusted names, and each schema's payloads with their Avro schema and bytes."""
    jars = maven_jars("io.apicurio:apicurio-registry-utils-converter:2.6.13.Final")
    jars += [jar for jar in debezium_jars() if jar.name.startswith("debezium-")]
    java = [ensure_jdk() / "bin" / "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    names, parts = [*FIELD_NAMES, *SCHEMA_NAMES], corpus_parts()
    program = Path(__file__).with_name("AvroOracle.java")
    done = subprocess.run(
        [*java, "-cp", os.pathsep.join(map(str, jars)), program],
        input=ENCODER.encode_lines([*names, *parts]),
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    lines = map(json.loads, done.stdout.splitlines())
    adjusted, by_schema = dict(zip(names, lines, strict=False)), defaultdict(list)
    for part, (schema, content) in zip(parts, lines, strict=True):
        by_schema[ENCODER.encode(part["schema"])].append((part["payload"], schema, content))
    assert len(parts) > 1000
    return adjusted, by_schema


@pytest.mark.parametrize(
    ("corpus", "values"),
    [
        ("mysql_decimal_double", "decimals: number"),
        ("mysql_time_isostring", "timestamps: iso"),
        ("postgres_decimal_string", "decimals: text"),
        ("postgres_decimal_double", "decimals: number"),
        ("postgres_binary_hex", "binary: hex"),
        ("mysql_binary_hex", "binary: hex"),
    ],
)
def test_a_value_format_gives_the_schemas_of_debeziums_mode(corpus, values):
    def schemas(events):
        parts = (
            (e["destination"], e[side]) for e in events for side in ("key", "value") if e[side]
        )
        return {(at, json.dumps(to_avro_schema(parse_type(p["schema"])))) for at, p in parts}

    # `values` is for columns, and leaves a logical message's content alone.
    theirs = schemas(r for r in read_corpus(f"{corpus}.jsonl") if r["destination"] != "pg.message")
    plain = read_corpus(f"{corpus.partition('_')[0]}_default.jsonl")
    plain = [each for each in plain if each["destination"] in dict(theirs)]
    source = "source: {type: file, replica_identity: full}"
    spec = f"{source}\nvalues: {{{values}}}\nsink: {{type: stdout, schemas: true}}"
    assert theirs - schemas(apply(spec, *plain)) == set()


def test_names_schemas_and_bytes_are_those_of_connect(answers):
    adjusted, by_schema = answers
    for mode in ("avro", "avro_unicode"):
        for name in FIELD_NAMES:
            assert adjust_name(name, mode) == adjusted[name][f"field {mode}"]
        for name in SCHEMA_NAMES:
            assert adjust_full_name(name, mode) == adjusted[name][f"schema {mode}"]
    for block, cases in by_schema.items():
        type_ = parse_type(parse_json(block))
        payloads, schemas, contents = zip(*cases, strict=True)
        assert json.dumps(to_avro_schema(type_)) == json.dumps(schemas[0])
        decoder = AvroDecoder(schemas[0])
        read_type = parse_type(parse_json(decoder.block))
        assert to_avro_schema(read_type) == schemas[0]
        if re.search(rb'"field":"(\d|\w*[^\w"])', block) is None:
            assert parse_json(decoder.block) == parse_json(block)
        ours = encode_records(type_, payloads)
        for payload, own, theirs in zip(payloads, ours, map(bytes.fromhex, contents), strict=True):
            assert own == theirs or b'"type":"map"' in block
            for content in (own, theirs):
                assert comparable(decoder.decode(content), read_type) == comparable(payload, type_)
