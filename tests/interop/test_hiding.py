"""Neither an import nor an export gives something that runs and delivers what was held back."""

import json
import re

import javaproperties
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rowtailor.diagnostics import RowtailorError, SpecError
from rowtailor.events.patterns import to_every_glob
from rowtailor.events.table import is_glob_match
from rowtailor.interop.exporting import export_spec
from rowtailor.interop.importing import import_config
from rowtailor.spec.load import parse_spec
from tests.interop.test_conversion import CONNECT, CONNECTOR, chain, gaps, imported
from tests.support.pipeline import ROW, rowtailor
from tests.support.saved import Table, apply
from tests.support.shop import spec_of, write_spec

MONGODB = {
    "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
    "topic.prefix": "shop",
    "mongodb.connection.string": "mongodb://db/?replicaSet=rs",
}
UNWRAP = {"type": "io.debezium.transforms.ExtractNewRecordState"}
MARKER = "hush"


def delivered(converted, *records):
    return json.dumps(apply(converted.text.replace("name: shop\n", ""), *records))


def item(**row):
    return Table(has_schemas=False).insert(id=1, **row)


@pytest.mark.parametrize(
    "properties",
    [
        {"column.blacklist": "public.items.user_ssn"},
        {"column.whitelist": "public.items.(id|note)"},
        {"column.include.list": r"public\.items\.id,public\.items\.note"},
        {"column.exclude.list": ".*.ssn"},
        {"column.exclude.list": "public.items.user.ssn"},
        {"column.exclude.list": r"public\.it.*ssn"},
        {"column.truncate.to.2.chars": "public.items.user_ssn"},
        {"column.mask.with.4.chars": ".*ssn.*"},
    ],
    ids=lambda properties: "=".join(*properties.items()),
)
def test_an_imported_list_hides_what_debezium_hid(properties):
    converted = imported(**properties, **{"table.include.list": "public.items"})
    output = delivered(converted, item(note="shown", user_ssn=MARKER))
    assert "shown" in output
    assert MARKER not in output


def test_a_list_in_another_letter_case_delivers_nothing():
    converted = imported(**{"column.exclude.list": "PUBLIC.ITEMS.SSN"})
    with pytest.raises(RowtailorError, match="letter case"):
        delivered(converted, item(ssn=MARKER))


def test_a_nested_field_of_mongodb_stays_hidden():
    config = MONGODB | {"field.exclude.list": "shop.users.profile.ssn"}
    converted = import_config(json.dumps(config))
    assert parse_spec(converted.text).columns.exclude == ["shop.users.profile.ssn"]
    document = json.dumps({"_id": 1, "profile": [{"ssn": MARKER, "town": "shown"}]})
    source = {"connector": "mongodb", "db": "shop", "collection": "users"}
    output = delivered(converted, {"op": "c", "before": None, "after": document, "source": source})
    assert "shown" in output
    assert MARKER not in output


def test_the_old_name_of_replace_fields_list_still_removes():
    converted = chain(UNWRAP, {"type": CONNECT + "ReplaceField$Value", "blacklist": "ssn"})
    assert MARKER not in delivered(converted, item(ssn=MARKER))


@pytest.mark.parametrize(
    ("tables", "narrowed"),
    [
        ("", ["public.users"]),
        ("public.users,public.cards", ["public.users"]),
        ("public.users", None),
    ],
)
def test_a_table_that_the_include_list_does_not_name_is_not_captured(tables, narrowed):
    converted = imported(**{"column.include.list": "public.users.id", "table.include.list": tables})
    spec = parse_spec(converted.text)
    assert (spec.source.tables, spec.columns.include) == (["public.users"], ["public.users.id"])
    assert gaps(converted) == (["column.include.list"] if narrowed else [])


MASK = {"transforms.m.type": CONNECT + "MaskField$Value", "transforms.m.fields": "ssn"}


@pytest.mark.parametrize(
    "properties",
    [
        {"column.exclude.list": r"public\.users\.card_\d+"},
        {"column.exclude.list": r"public\.users\.(card)+"},
        {"column.exclude.list": "${env:HIDDEN}"},
        {"column.exclude.list": "public.${TABLE}.ssn"},
        {"column.exclude.list": "public.a.b", "column.blacklist": "public.users.ssn"},
        {"column.include.list": r"public\.users\.(?!ssn).*"},
        {"column.mask.hash.SHA-256.with.salt.hush": r".*\.\w+_ssn"},
        {"table.exclude.list": r"public\.secret_\d+"},
        {"table.blacklist": "${env:SECRETS}"},
        {"schema.exclude.list": "(?!public).*"},
        {"table.include.list": r"public\.log_\d+", "schema.include.list": "public"},
        {"transforms": "${env:CHAIN}", **MASK},
        {"transforms": "m", **MASK, "transforms.m.predicate": "unlisted"},
        {"transforms": "m", **MASK, "transforms.m.fields": "a,${b}"},
    ],
    ids=str,
)
def test_what_cannot_be_hidden_leaves_no_spec_that_runs(properties):
    converted = imported(**properties)
    assert converted.is_blocked
    assert MARKER not in converted.text
    with pytest.raises(SpecError, match="delete_this_once_these_are_hidden"):
        parse_spec(converted.text)


@pytest.mark.parametrize(
    "entry",
    [
        {"%prod.debezium.source.column.exclude.list": "public.users.ssn"},
        {"DEBEZIUM_SOURCE_COLUMN_EXCLUDE_LIST": "public.users.ssn"},
        {"debezium.source.column.exclude.list": "${HIDDEN:public.users.ssn}"},
    ],
)
def test_a_servers_list_that_depends_on_its_surroundings_is_not_passed_over(entry):
    server = {f"debezium.source.{name}": text for name, text in CONNECTOR.items()}
    assert import_config(javaproperties.dumps(server | entry)).is_blocked


@pytest.mark.parametrize(
    ("scope", "target", "tables"),
    [
        ("database", "shop", "shop.*"),
        ("collection", "shop.a", "shop.a"),
        ("deployment", "a", "*.*"),
    ],
)
def test_import_captures_no_more_than_mongodbs_capture_target(scope, target, tables):
    config = MONGODB | {"capture.scope": scope, "capture.target": target}
    assert parse_spec(import_config(json.dumps(config)).text).source.tables == [tables]


def test_import_keeps_to_a_publication_that_the_user_made():
    converted = imported(**{"publication.autocreate.mode": "disabled"})
    assert parse_spec(converted.text).source.publication == "dbz_publication"


def test_an_import_that_cannot_tell_the_tls_mode_cannot_run():
    assert imported(**{"database.sslmode": "${MODE}"}).is_blocked


def test_an_import_that_would_snapshot_more_tables_cannot_run():
    assert imported(**{"snapshot.include.collection.list": "public.orders"}).is_blocked


@pytest.mark.parametrize(
    "options",
    [
        {"columns": {"mask": {"orders.total": "redact"}}},
        {"columns": {"mask": {"orders.total": "hash"}, "salt": {"env": "SALT"}}},
        {"transforms": [{"type": "Keep", "tables": "orders", "operations": "delete"}]},
    ],
)
def test_an_export_that_may_show_a_masked_value_or_a_skipped_row_cannot_run(options):
    assert exported(source={"tables": "public.*"}, **options)[1].is_blocked


NAMES = st.text("ab_", min_size=1, max_size=3)


@given(st.tuples(NAMES, NAMES, NAMES), st.data())
def test_the_globs_of_an_expression_miss_no_column_that_it_matches(names, data):
    def blurred(character):
        return data.draw(st.sampled_from([re.escape(character)] * 3 + [".", ".*", ".+"]))

    regex = "".join(map(blurred, ".".join(names)))
    if (globs := to_every_glob(regex, dots=2)) is not None:
        assert any(all(map(is_glob_match, names, glob.split("."))) for glob in globs)


def exported(**options):
    converted = export_spec(spec_of(**options), "connect")
    return json.loads(converted.text)["config"], converted


@pytest.mark.parametrize("exclude", [[], ["*.*.note"]])
def test_export_carries_the_allow_list_and_leaves_other_tables_whole(exclude):
    columns = {"include": ["public.orders.id", "orders.n*"], "exclude": exclude}
    config, converted = exported(source={"tables": "public.*"}, columns=columns)
    assert "column.exclude.list" not in config
    assert not converted.has_gaps
    regexes = config["column.include.list"].split(",")
    hiding = spec_of(columns=columns).columns
    for table in ("public.orders", "public.orders_2", "public.users"):
        for column in ("id", "name", "note", "notes", "ssn"):
            is_sent = any(re.fullmatch(each, f"{table}.{column}") for each in regexes)
            assert is_sent != hiding.excludes(table, column)


def test_an_allow_list_for_every_table_comes_back_as_it_was():
    columns = {"include": ["public.orders.id"]}
    _, converted = exported(source={"tables": "public.orders"}, columns=columns)
    assert parse_spec(import_config(converted.text).text).columns.include == columns["include"]


def exported_mongodb(tables, **options):
    source = {"type": "mongodb", "host": "db", "tables": tables}
    converted = export_spec(parse_spec(json.dumps({"name": "shop", "source": source, **options})))
    return javaproperties.loads(converted.text), converted


@pytest.mark.parametrize(
    ("tables", "columns", "fields"),
    [
        ("shop.users", {"exclude": "shop.users.profile.ssn"}, "shop.users.profile.ssn"),
        ("shop.users", {"exclude": "users.profile.ssn"}, "*.users.profile.ssn"),
        ("shop.fs.files", {"exclude": "shop.fs.files.ssn"}, "shop.fs*files.ssn"),
        ("shop.users", {"mask": {"shop.users.ssn": "redact"}}, "shop.users.ssn"),
    ],
)
def test_export_carries_the_paths_of_mongodb(tables, columns, fields):
    config, converted = exported_mongodb(tables, columns=columns)
    assert fields in config["debezium.source.field.exclude.list"].split(",")
    assert not converted.is_blocked


@pytest.mark.parametrize("columns", [{"exclude": "shop.users.*.ssn"}, {"include": "shop.users.a"}])
def test_what_mongodbs_connector_cannot_hide_leaves_nothing_that_runs(columns):
    config, _ = exported_mongodb("shop.users", columns=columns)
    assert config["debezium.source.connector.class"].startswith("DELETE-THIS")


@pytest.mark.parametrize(
    "options",
    [
        {"columns": {"exclude": "public.orders.doc.ssn"}},
        {"transforms": [{"type": "Keep", "rules": {"column": "id", "is": 1}}]},
        {"transforms": [ROW, {"type": "RemoveFields", "field_pointers": [["tmp_*"]]}]},
        {"transforms": [ROW, {"type": "Python", "call": "mine:step"}]},
        {
            "transforms": [
                *(ROW, {"type": "KeysToLower"}),
                {"type": "RemoveFields", "field_pointers": [["ssn"]]},
            ]
        },
    ],
)
def test_what_debezium_cannot_hide_leaves_no_configuration_that_runs(options):
    config, _ = exported(**options)
    assert config["connector.class"].startswith("DELETE-THIS")


def test_allowing_gaps_does_not_allow_a_leak(tmp_path):
    spec = write_spec(tmp_path / "shop.yaml", columns={"exclude": "public.orders.doc.ssn"})
    (config := tmp_path / "c.json").write_text(json.dumps(CONNECTOR | {"table.blacklist": "a.b+"}))
    for command in (("export", spec), ("import", config)):
        result = rowtailor(*command, "--allow-gaps")
        assert (result.returncode, "cannot run as it is" in result.stderr) == (1, True)
