"""What real configurations rely on: Debezium's defaults, old options, routers and converters."""

import json

import javaproperties
import pytest
from ruamel.yaml import YAML

from rowtailor.compiler.equivalent import BY_TOPIC, DEBEZIUM, UNWRAP
from rowtailor.interop.config import CONVERTERS
from rowtailor.interop.exporting import export_spec
from rowtailor.interop.importing import import_config
from rowtailor.plan.preflight import check_tables
from rowtailor.spec.load import parse_spec
from rowtailor.steps.outbox.event_router import EVENT_ROUTER
from rowtailor.steps.route import REGEX_ROUTER
from tests.interop.test_conversion import CONNECT, CONNECTOR, TARGETS, chain, gaps, imported
from tests.support.pipeline import ROW
from tests.support.saved import Table, apply
from tests.support.shop import LINES, ORDERS, spec_of, tables_for

ROUTE = {"type": REGEX_ROUTER, "regex": r"shop\.public\.(?<t>.*)", "replacement": "${t}1"}
MERGE = {"type": DEBEZIUM + "ByLogicalTableRouter", "topic.regex": ".*", "topic.replacement": "all"}
OUTBOX = {"type": EVENT_ROUTER, "route.topic.replacement": "${routedByValue}.events"}
AVRO = {
    "value.converter": CONVERTERS["avro"],
    "value.converter.schema.registry.url": "http://registry:8081",
}


def data_of(converted):
    assert gaps(converted) == []
    return YAML(typ="safe").load(converted.text)


def exported(**options):
    converted = export_spec(spec_of(**options), "connect")
    return json.loads(converted.text)["config"], gaps(converted)


def test_debeziums_defaults_are_spelt_out():
    spec = data_of(imported())
    expected = {"slot": "debezium", "publication": "dbz_publication", "messages": True}
    assert spec["source"].items() >= expected.items()
    assert spec["values"] == {"intervals": "micros"}


def test_a_slot_of_another_plugin_is_not_taken_over():
    assert "slot" not in data_of(imported(**{"plugin.name": "decoderbufs"}))["source"]
    assert gaps(imported(**{"plugin.name": "wal2json", "snapshot.mode": "never"})) == [
        "plugin.name"
    ]


@pytest.mark.parametrize(
    ("properties", "option", "value"),
    [
        ({"snapshot.mode": "when_needed"}, "snapshot", "initial"),
        ({"table.blacklist": r"public\.tmp_.*"}, "exclude_tables", ["public.tmp_*"]),
        ({"schema.exclude.list": "private"}, "exclude_tables", ["private.*"]),
        ({"database.user": "${env:WHO}"}, "user", {"env": "WHO"}),
        ({"database.port": "${PORT}"}, "port", {"env": "PORT"}),
        ({"database.user": "${file:/run/db.properties:user}"}, "user", {"env": "DATABASE_USER"}),
        ({"heartbeat.interval.ms": "5000", "max.batch.size": "9"}, "advanced", None),
    ],
)
def test_a_property_of_the_source_imports(properties, option, value):
    assert data_of(imported(**properties))["source"].get(option) == value


def test_a_table_that_is_excluded_in_another_case_is_an_error():
    def problems(**source):
        spec = spec_of(source={"exclude_tables": "public.order lines", **source})
        return [each.path for each in check_tables(spec, tables_for(spec, [ORDERS, LINES]))]

    assert problems() == [("source", "exclude_tables", 0)]
    assert problems(tables=["public.*", LINES.name]) == []


@pytest.mark.parametrize(
    ("options", "deletes"),
    [
        ({"drop.tombstones": "true"}, "drop"),
        ({"drop.tombstones": "false"}, "tombstone"),
        ({"delete.handling.mode": "none"}, "tombstone"),
        ({"delete.handling.mode": "rewrite"}, "flag"),
        ({"delete.handling.mode": "rewrite", "drop.tombstones": "false"}, "flag_and_tombstone"),
        ({"delete.handling.mode": "rewrite", "delete.tombstone.handling.mode": "drop"}, "drop"),
    ],
)
def test_the_older_options_for_deletes_count(options, deletes):
    assert data_of(chain({"type": UNWRAP, **options}))["transforms"][0]["deletes"] == deletes


def test_envelopes_can_go_without_tombstones():
    steps = data_of(imported(**{"tombstones.on.delete": "false"}))["transforms"]
    events = apply(f"transforms: {json.dumps(steps)}", *Table().delete(id=1))
    assert [event["value"]["op"] for event in events] == ["d"]
    assert exported(transforms=steps)[0]["tombstones.on.delete"] == "false"


@pytest.mark.parametrize(
    ("transforms", "steps"),
    [
        ([MERGE, {"type": UNWRAP}, ROUTE], ["Merge", "Shape", "Route"]),
        ([ROUTE, MERGE], ["Java", "Merge"]),
        ([OUTBOX], ["Outbox"]),
        ([OUTBOX, ROUTE], ["Java", "Route"]),
        ([ROUTE, {"type": CONNECT + "InsertHeader"}], ["Java", "Java"]),
    ],
)
def test_routers_become_steps_where_their_order_allows(transforms, steps):
    assert [step["type"] for step in data_of(chain(*transforms))["transforms"]] == steps


def test_a_named_group_needs_no_dollar_and_brace():
    assert data_of(chain(ROUTE))["transforms"][0]["to"] == "{{ groups[1] }}1"
    as_java = data_of(chain(ROUTE, MERGE))["transforms"][0]
    assert as_java["options"]["replacement"] == r"$1\1"
    assert gaps(chain(ROUTE | {"replacement": "${u}"})) == ["transforms.t0.replacement"]


@pytest.mark.parametrize("text", ["${routedByValue}", "$${routedByValue}", r"\${routedByValue}"])
def test_a_servers_outbox_imports(text):
    server = {f"debezium.source.{name}": text for name, text in CONNECTOR.items()} | {
        "debezium.transforms": "o",
        "debezium.transforms.o.type": EVENT_ROUTER,
        "debezium.transforms.o.route.topic.replacement": text,
    }
    step = data_of(import_config(javaproperties.dumps(server)))["transforms"][-1]
    assert step["to"] == "{{ record.aggregatetype }}"


def test_what_only_kafka_connect_can_set_is_named():
    assert gaps(chain(OUTBOX | {"table.field.event.timestamp": "at"})) == ["transforms.t0"]


def test_an_avro_converter_becomes_the_kafka_sink():
    login = {"value.converter.basic.auth.user.info": "me:hush"}
    converted = imported(**AVRO, **login, **{"key.converter": CONVERTERS["string"]})
    assert "hush" not in converted.text + str(converted.diagnostics)
    sink = data_of(converted)["sink"]
    assert (sink["type"], sink["format"], sink["key_format"]) == ("kafka", "avro", "string")
    assert sink["registry"]["url"] == "http://registry:8081"
    assert sink["registry"]["password"] == {"env": "REGISTRY_PASSWORD"}


@pytest.mark.parametrize("target", TARGETS)
def test_avro_and_routing_come_back_as_they_were(target):
    sink = {"type": "kafka", "brokers": "localhost:9092", "format": "avro", "key_format": "string"}
    sink |= {"registry": {"url": "https://registry"}}
    sink |= {"avro": {"value_subject": "record", "auto_register": False, "field_names": "scrub"}}
    steps = [
        {"type": "Outbox", "tables": "public.outbox", "headers": {"kind": "type"}},
        {"type": "Merge", "tables": "t_*.bills", "pattern": "(.*)", "to": "all", "add_to": "key"},
    ]
    spec = spec_of(sink=sink, transforms=steps)
    there = export_spec(spec, target)
    back = parse_spec(import_config(there.text).text)
    assert not there.has_gaps
    assert back.sink.avro == spec.sink.avro
    assert (back.sink.formats, back.sink.registry) == (spec.sink.formats, spec.sink.registry)
    assert [(step.type_name(), step.tables) for step in back.transforms] == [
        (step.type_name(), step.tables) for step in spec.transforms
    ]
    assert back.transforms[0].headers == spec.transforms[0].headers


def test_an_export_keeps_an_idle_slot_moving_and_its_heartbeats_out_of_the_steps():
    config, _ = exported(transforms=[{"type": "Route", "to": "all"}], source={"snapshot": "never"})
    assert config["heartbeat.interval.ms"] == "10000"
    assert config["snapshot.mode"] == "no_data"
    assert config["predicates.regexrouter2.type"] == BY_TOPIC
    assert config["transforms.regexrouter2.negate"] == "true"


@pytest.mark.parametrize(
    ("options", "gap"),
    [
        ({"transforms": [{"type": "Merge", "into": "all"}]}, "transforms[0]"),
        ({"transforms": [{"type": "Route", "to": "{{ record.status }}"}]}, "transforms[0]"),
        (
            {"transforms": [ROW, {"type": "Outbox"}], "columns": {"mask": {"*.a": "redact"}}},
            "columns.mask",
        ),
    ],
)
def test_an_export_names_the_routing_that_debezium_lacks(options, gap):
    assert gap in exported(**options)[1]
