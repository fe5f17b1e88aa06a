"""Subjects in a registry, and what `check` and `review` say of them. No broker is needed."""

import json
import logging
from contextlib import closing
from dataclasses import replace

import pytest

from rowtailor.analysis.changes import Kind
from rowtailor.analysis.check import check_schemas
from rowtailor.analysis.review import review
from rowtailor.capture.source import with_text_decimals
from rowtailor.connectors.kafka.sink.subjects import SchemaRefused
from rowtailor.diagnostics import Code, Outage, RowtailorError, SpecError
from rowtailor.events.envelopes import to_enveloped
from rowtailor.events.types import TEXT, FieldType
from rowtailor.formats.avro.schemas import DECIMAL
from rowtailor.plan.deliveries import to_deliveries
from rowtailor.spec.load import parse_spec
from rowtailor.spec.pipeline import sink_context_of
from rowtailor.steps.values import Values
from tests.support.certificates import client_tls, write_certificates
from tests.support.registry import throwaway_registry

ID, REQUIRED_TEXT = FieldType("int32", optional=False), replace(TEXT, optional=False)
TOPIC = "shop.public.items"
NO_TRUNCATES = {"type": "Keep", "operations": ["insert", "update", "delete", "snapshot"]}


@pytest.fixture
def registry():
    with throwaway_registry() as registry:
        yield registry


def items(name="public.items", **columns):
    return to_enveloped(name, f"shop.{name}", "postgresql", {"id": ID} | columns, ["id"])


def spec_for(url="http://localhost:8081", steps=(), **sink):
    sink["registry"] = {"url": url} | sink.get("registry", {})
    sink = {"type": "kafka", "brokers": "localhost:9092", "format": "avro"} | sink
    spec = {"name": "shop", "sink": sink, "transforms": [NO_TRUNCATES, *steps]}
    return parse_spec(json.dumps(spec))


def resolve(spec, table):
    with closing(spec.sink.registry.connect(("sink",))) as client:
        return {each.name: each.resolve(client) for each in spec.sink.subjects_of(table)}


def inspect(spec, *tables):
    return spec.sink.inspect(sink_context_of(spec), to_deliveries(spec, tables))


@pytest.mark.parametrize(
    ("strategy", "subjects"),
    [
        ("topic", ["out-key", "out-value"]),
        ("record", [f"{TOPIC}.Key", f"{TOPIC}.Envelope"]),
        ("topic_record", [f"out-{TOPIC}.Key", f"out-{TOPIC}.Envelope"]),
    ],
)
def test_subjects_have_confluents_names(registry, strategy, subjects):
    avro = {"key_subject": strategy, "value_subject": strategy}
    assert list(resolve(spec_for(registry.url, topic="out", avro=avro), items())) == subjects
    assert list(registry.subjects) == subjects


@pytest.mark.parametrize("auto_register", [True, False])
def test_a_connectors_schemas_keep_their_ids_however_they_are_spelled(registry, auto_register):
    spec = spec_for(registry.url, avro={"auto_register": auto_register})
    # Newer releases of Debezium give a serial column a default, and older ones do not.
    key, _ = spec.sink.subjects_of(items(id=replace(ID, default=0)))
    _, value = spec.sink.subjects_of(items())
    ids = {
        each.name: registry.register(each.name, dict(reversed(each.schema.items())))
        for each in (value, key)
    }
    assert inspect(spec, items()) == []
    assert resolve(spec, items()) == ids
    assert len(registry.texts) == 2


def test_a_key_of_another_type_or_table_never_borrows_an_id(registry):
    spec = spec_for(registry.url, topic="all")
    wider = items(id=replace(ID, wire="int64"))
    first = resolve(spec, items())["all-key"]
    (note,) = inspect(spec, wider)
    assert "other partitions" in note.message and not note.is_error
    others = (resolve(spec, table)["all-key"] for table in (items("public.other"), wider))
    assert len({first, *others}) == 3


@pytest.mark.parametrize(
    ("level", "table", "words"),
    [
        ("BACKWARD", items(note=REQUIRED_TEXT, size=ID), '"size" is new, and has no default'),
        ("BACKWARD", items(note=ID), '"note" changes from string to int'),
        ("FULL", items(), '"note" is gone'),
        ("FORWARD", items(note=TEXT), '"note" changes from string to string or null'),
    ],
)
def test_check_review_and_a_run_name_the_incompatible_field(registry, level, table, words):
    spec, old, registry.level = spec_for(registry.url), items(note=REQUIRED_TEXT), level
    resolve(spec, old)
    (problem,) = inspect(spec, table)
    assert problem.code is Code.INCOMPATIBLE_SCHEMA and words in problem.message
    with pytest.raises(SchemaRefused, match=words):
        resolve(spec, table)
    (change,) = (each for each in review(spec, [old], spec, [table]) if "subject" in each.message)
    assert change.kind is Kind.BREAKING and level in change.message and words in change.message
    registry.level = "NONE"
    assert inspect(spec, table) == []
    assert len(registry.texts) == 2


def test_a_compatible_migration_passes_and_check_registers_nothing(registry):
    spec, new = spec_for(registry.url), items(note=TEXT, size=replace(ID, default=3))
    assert inspect(spec, items()) == [] == registry.texts
    resolve(spec, items())
    assert inspect(spec, new) == []
    assert {change.kind for change in review(spec, [items()], spec, [new])} == {Kind.ADDITIVE}
    assert resolve(spec, new) == {f"{TOPIC}-key": 1, f"{TOPIC}-value": 3}


def test_not_null_columns_that_deletes_lack_stay_required_unless_the_spec_says_otherwise():
    table = replace(items(note=REQUIRED_TEXT), identity=frozenset({"id"}))
    rename = {"type": "RenameFields", "fields": {"note": "text"}}
    for is_nullable, expected in ((False, "string"), (True, ["null", "string"])):
        spec = spec_for(steps=[{"type": "Shape"}, rename], avro={"nullable_columns": is_nullable})
        _, value = spec.sink.subjects_of(to_deliveries(spec, [table])[0].table)
        assert {field["name"]: field["type"] for field in value.schema["fields"]}[
            "text"
        ] == expected


def test_a_default_is_kept_in_every_value_format():
    fee = FieldType("bytes", DECIMAL, False, {"scale": "2"}, default="ELM=")
    day = FieldType("int32", "io.debezium.time.Date", False, default=1)
    spec = spec_for().model_copy(update={"values": Values(decimals="text", timestamps="iso")})
    for table in (plain := items(fee=fee, day=day), with_text_decimals(plain)):
        _, value = spec.sink.subjects_of(to_deliveries(spec, [table])[0].table)
        fields = value.schema["fields"][0]["type"][1]["fields"]
        assert [field.get("default") for field in fields] == [None, "42.75", "1970-01-02Z"]


def test_review_judges_a_change_of_the_spec():
    def said(old, new, table=None):
        changes = review(old, [table or items()], new, [table or items()])
        return " ".join(f"{each.kind}: {each.message}" for each in changes)

    assert "record Envelope to record Value" in said(
        spec_for(), spec_for(steps=[{"type": "Shape"}])
    )
    assert "keys changes from avro to json" in said(spec_for(), spec_for(key_format="json"))
    renamed = spec_for(avro={"schema_names": "avro_unicode"})
    assert "key_change: The key's Avro" in said(spec_for(), renamed, items("public.a_b"))
    assert said(spec_for(), spec_for()) == ""


def test_without_auto_register_a_missing_schema_stops(registry):
    resolve(spec_for(registry.url), items())
    spec = spec_for(registry.url, avro={"auto_register": False})
    with pytest.raises(SchemaRefused, match='"note" differs'):
        resolve(spec, items(note=TEXT))
    assert [each.code for each in inspect(spec, items(note=TEXT))] == [Code.INCOMPATIBLE_SCHEMA]


def test_check_finds_offline_what_avro_cannot_hold():
    (clash,) = check_schemas(spec_for(), [items(**{"a b": TEXT, "a_b": TEXT})])
    assert clash.is_error and '"a_b"' in clash.message
    (shared,) = check_schemas(spec_for(topic="all"), [items(), items("public.other", size=ID)])
    assert "topic_record" in shared.fix
    merge = {"type": "Merge", "into": "all", "field": "tenant", "value": "{{ source.table }}"}
    merged = spec_for(steps=[merge])
    found = check_schemas(merged, [items("public.a"), items("public.b", size=ID)])
    assert [each.fix for each in found if "share the subject" in each.message] == [
        "Make the tables' columns alike, in the source or with CastFields."
    ]
    (key,) = check_schemas(spec_for(key_format="string"), [items(id=FieldType("bytes"))])
    assert key.path == ("sink", "key_format")


@pytest.mark.parametrize("failure", [None, 429, 500, 503])
def test_a_registry_that_is_away_is_an_outage(registry, failure):
    spec, registry.failures = spec_for(registry.url), [failure] * 2
    with pytest.raises(Outage, match="registry"):
        resolve(spec, items())
    (note,) = inspect(spec, items())
    assert "not known" in note.message
    assert len(resolve(spec, items())) == 2


def test_a_wrong_path_is_no_empty_registry(registry):
    (problem,) = inspect(spec_for(f"{registry.url}/apis"), items())
    assert problem.is_error and "`url`" in problem.fix


def test_a_login_over_plain_http_goes_through_no_proxy(registry, monkeypatch):
    monkeypatch.setenv("http_proxy", registry.url)  # That one refuses the login.
    monkeypatch.setenv("no_proxy", "example.invalid")
    with throwaway_registry("cdc:secret") as meant:
        login = {"user": "cdc", "password": "secret"}
        assert resolve(spec_for(meant.url, registry=login), items())


def test_logins_and_certificates_are_checked_and_reach_no_log(tmp_path, caplog):
    write_certificates(tmp_path)
    caplog.set_level(logging.DEBUG)
    with throwaway_registry("cdc:se:cret", tmp_path) as registry:
        by_address = registry.url.replace("localhost", "127.0.0.1")
        good = {"user": "cdc", "password": "se:cret", "tls": client_tls(tmp_path)}
        lenient = good | {"tls": good["tls"] | {"mode": "verify_ca"}}
        for url, login in ((registry.url, good), (by_address, lenient)):
            assert resolve(spec_for(url, registry=login), items())
        for url, change, words in (
            (registry.url, {"password": "se:cret?"}, "`password`"),
            (registry.url, {"tls": client_tls(tmp_path, ca=None)}, "TLS"),
            (by_address, {}, "TLS"),
        ):
            with pytest.raises(RowtailorError, match=words) as failure:
                resolve(spec := spec_for(url, registry=good | change), items())
            assert not isinstance(failure.value, Outage)
            shown = f"{failure.value} {spec!r} {caplog.text}"
            assert "se:cret" not in shown and registry.authorization[6:18] not in shown


@pytest.mark.parametrize(
    ("sink", "words"),
    [
        ({"url": "https://cdc:secret@registry"}, "takes no login"),
        ({"url": "https://a:8081,https://b:8081"}, "one registry"),
        ({"url": "registry:8081"}, "one registry"),
        ({"url": "http://registry", "registry": {"user": "u", "password": "secret"}}, "plain text"),
        ({"registry": {"user": "cdc"}}, "Give both"),
        ({"registry": {"tls": {}}}, "disagree"),
        ({"format": "json"}, "Only Avro"),
        ({"schemas": True}, "Only JSON"),
    ],
)
def test_options_that_do_not_fit_are_refused(sink, words):
    with pytest.raises(SpecError, match=words) as failure:
        spec_for(**sink)
    assert "secret" not in str(failure.value)
