"""JSON Schema, judged by a validator on real specs and recorded events."""

import io
import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from rowtailor.analysis.json_schema import output_schema
from rowtailor.formats.reader import RecordReader
from rowtailor.formats.saved.reading import read_saved
from rowtailor.spec.load import parse_spec, validate_spec
from rowtailor.spec.registry import TRANSFORMS
from tests.support.pipeline import ROW, rowtailor
from tests.support.saved import CORPUS, apply_to_bytes
from tests.support.shop import LINES, ORDERS, SOURCE, write_schemas, write_spec


def validator_for(schema):
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.fixture(scope="module")
def of_specs():
    return validator_for(json.loads(rowtailor("schema").stdout))


def test_every_steps_example_and_the_short_forms_are_valid(of_specs):
    steps = [{"type": s.type_name(), **each.options} for s in TRANSFORMS for each in s.examples]
    short = [
        {"type": "Keep", "tables": "a", "operations": "insert", "rules": {"column": "a", "is": 1}},
        {"type": "AddFields", "fields": {"path": ["a", 0], "value": 1}},
        {"type": "Java", "class": "a.B", "jars": "b.jar", "options": {"n": 1, "p": {"env": "P"}}},
    ]
    spec = {
        "name": "shop",
        "source": SOURCE | {"password": "typed", "advanced": {"poll.interval.ms": 5}},
        "keys": {"orders": "id"},
        "transforms": [*steps, *short],
        "sink": {"type": "file", "path": "a", "rotate": {"age": "1h", "size": "1MB"}},
    }
    validate_spec(spec)
    of_specs.validate(spec)


def test_the_specs_in_the_docs_are_valid(of_specs):
    pages = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    specs = re.findall(r"```yaml\n((?:version: 1\n)?name: shop\b.*?)```", pages, re.DOTALL)
    assert specs
    for text in specs:
        of_specs.validate(YAML(typ="safe").load(text))


@pytest.mark.parametrize(
    "mistake",
    [
        {"nmae": "shop"},
        {"values": {"decimals": "float"}},
        {"transforms": [{"type": "Rename"}]},
        {"transforms": [{"type": "RenameFields"}]},
        {"source": SOURCE | {"port": 0}},
    ],
)
def test_a_mistake_in_a_spec_is_invalid(of_specs, mistake):
    assert not of_specs.is_valid({"name": "shop"} | mistake)


@pytest.mark.parametrize(
    "spec",
    [
        "",
        "sink: {type: stdout, schemas: true}",
        "values: {decimals: number, timestamps: iso, binary: hex}",
        "transforms: [{type: Shape, metadata: [op, lsn]}, {type: Flatten}]",
    ],
)
def test_recorded_events_fit_the_schema_of_the_output(spec):
    content = (CORPUS / "smt" / "input.jsonl").read_bytes()
    spec += "\ncolumns: {exclude: ['*.clash.__*']}"
    batches = read_saved(io.BytesIO(content), "input", RecordReader("shop"))
    tables = {each.table.name: each.table for records, _ in batches for each in records}
    validator = validator_for(output_schema(parse_spec(f"name: shop\n{spec}"), [*tables.values()]))
    lines = apply_to_bytes(spec, content).splitlines()
    assert len(lines) > 8
    for line in lines:
        validator.validate(json.loads(line))


def test_the_output_schema_refuses_what_the_pipeline_would_not_deliver(tmp_path):
    spec = write_spec(tmp_path / "shop.yaml", transforms=[ROW], values={"decimals": "text"})
    schemas = write_schemas(tmp_path / "schemas.json", ORDERS, LINES)
    validator = validator_for(json.loads(rowtailor("schema", spec, "--schemas", schemas).stdout))
    event = {
        "destination": "shop.public.orders",
        "key": {"id": 1},
        "value": {"id": 1, "total": "1"},
    }
    assert validator.is_valid(event)
    assert validator.is_valid(event | {"destination": "shop.public.Order_Lines"})
    for wrong in ({"value": {"id": 1, "total": 1}}, {"value": {}}, {"destination": "other"}):
        assert not validator.is_valid(event | wrong)
