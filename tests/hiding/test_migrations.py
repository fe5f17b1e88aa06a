"""A hidden column of PostgreSQL stays hidden through migrations, or the run stops."""

import pytest

from rowtailor.diagnostics import SpecError
from rowtailor.runtime.dead_letters.commands import (
    find_dead_letter,
    list_dead_letters,
    replay_dead_letters,
)
from rowtailor.spec.load import load_spec
from tests.hiding.search import SECRET, delivered, errors_of, files_with_secret, run
from tests.support.pipeline import ROW, wait_until

on_both_engines = pytest.mark.parametrize("engine", ["native", "debezium"])
PEOPLE = "CREATE TABLE people (id int PRIMARY KEY, ssn text, note text)"
SSN = {"exclude": ["public.people.ssn"]}


def insert(number, table="people"):
    return f"INSERT INTO {table} VALUES ({number}, '{SECRET}', 'seen')"


def remove(name):
    return {"transforms": [ROW, {"type": "RemoveFields", "field_pointers": [[name]]}]}


@pytest.fixture
def people(database):
    database.execute(f"{PEOPLE}; {insert(1)}")


@pytest.fixture(autouse=True)
def nothing_leaks(tmp_path, caplog):
    yield
    assert files_with_secret(tmp_path) == []
    assert SECRET not in "".join(record.getMessage() for record in caplog.get_records("call"))


@pytest.mark.parametrize(
    "hiding",
    [
        {"columns": {"exclude": ["public.people.snn"]}},
        {"columns": {"exclude": ["public.people.taxes"]}},
        {"columns": {"exclude": ["public.people.tax_*"]}},
        {"columns": {"exclude": ["public.person.ssn"]}},
        {"columns": {"exclude": ["people.SSN"]}},
        {"columns": {"exclude": ["*.*.SSN"]}},
        {"columns": {"exclude": ["*.*.snn"]}},
        {"columns": {"exclude": ["Public.*.ssn"]}},
        {"columns": {"exclude": ["public.people.note.ssn"]}},
        {"columns": {"mask": {"public.People.ssn": "redact"}}},
        {"columns": {"include": ["public.People.id"]}},
        {"columns": {"include": ["public.people.id", "public.people.nope"]}},
        {"columns": {"exclude": ["pubilc.*.ssn"]}},
        {"columns": {"exclude": ["*.person.ssn"]}},
        {"columns": {"exclude": ["*.*.*.ssn"]}},
        {"transforms": [ROW, {"type": "RemoveFields", "field_pointers": [["**", "SSN"]]}]},
        remove("snn"),
        {"transforms": [{"type": "Keep", "tables": "public.person", "operations": "delete"}]},
    ],
    ids=str,
)
def test_a_pattern_that_misses_stops_before_anything_is_made(pipeline, people, hiding):
    assert errors_of(pipeline.write(**hiding)) == ["hides-nothing"]
    assert "hides-nothing" in run(pipeline)
    assert pipeline.slot("slot_name") is None


def test_a_glob_may_match_nothing_until_a_column_differs_from_it_by_case(
    pipeline, database, people
):
    pipeline.write(columns={"exclude": ["*.*.ssn", "*.*.password"]})
    assert (errors_of(pipeline), run(pipeline)) == ([], None)
    database.execute(f"""ALTER TABLE people ADD "Password" text DEFAULT '{SECRET}'; {insert(2)}""")
    assert "only by letter case" in run(pipeline)


@on_both_engines
def test_a_hidden_column_may_be_dropped_and_another_added(pipeline, database, people):
    assert run(pipeline.write(columns=SSN)) is None
    database.execute(insert(2))
    database.execute("ALTER TABLE people DROP ssn, DROP note, ADD age text, ADD town text")
    database.execute("INSERT INTO people VALUES (3, '40', 'Oslo')")
    assert (errors_of(pipeline), run(pipeline), run(pipeline)) == ([], None, None)
    assert delivered(pipeline)[1:] == [
        {"id": 2, "note": "seen"},
        {"id": 3, "age": "40", "town": "Oslo"},
    ]


@on_both_engines
def test_a_dropped_column_stays_out_of_older_events_without_its_pattern(pipeline, database, people):
    assert run(pipeline.write(columns=SSN)) is None
    database.execute(insert(2))
    database.execute("ALTER TABLE people DROP ssn")
    assert run(pipeline.write()) is None
    assert delivered(pipeline)[1:] == [{"id": 2, "note": "seen"}]


RENAMED = "ALTER TABLE people RENAME ssn TO tax_id"
SWAPPED = """
    ALTER TABLE people RENAME ssn TO x; ALTER TABLE people RENAME note TO ssn;
    ALTER TABLE people RENAME x TO note
"""
MIGRATIONS = {
    "renamed": (RENAMED, "public.people.tax_id"),
    "replaced": (f"{RENAMED}; ALTER TABLE people ADD ssn text", "public.people.tax_id"),
    "swapped": (SWAPPED, "public.people.note"),
    "table renamed": ("ALTER TABLE people RENAME TO folk", "public.folk.ssn"),
    "moved": ("CREATE SCHEMA old; ALTER TABLE people SET SCHEMA old", "old.people.ssn"),
}


@pytest.mark.parametrize(
    ("migration", "engine"),
    [*((name, "native") for name in MIGRATIONS), ("replaced", "debezium"), ("swapped", "debezium")],
)
def test_a_new_name_stops_the_run_until_the_spec_hides_it(pipeline, database, people, migration):
    statements, name = MIGRATIONS[migration]
    assert run(pipeline.write("*.*", columns=SSN, on_drift="warn")) is None
    database.execute(insert(2))
    database.execute(statements)
    database.execute(insert(3, name.rpartition(".")[0]))
    assert errors_of(pipeline) == ["hidden-column-moved"]
    for _ in range(2):
        assert f"Hide {name} too" in run(pipeline)

    assert run(pipeline.write("*.*", columns={"exclude": [name]})) is None
    assert {row["id"] for row in delivered(pipeline) if "seen" in row.values()} == {1, 2, 3}


@on_both_engines
@pytest.mark.parametrize("migration", ["replaced", "swapped"])
def test_a_running_pipeline_stops_at_a_new_name(pipeline, database, people, migration):
    process = pipeline.write(columns=SSN, on_drift="warn").start_streaming()
    database.execute(insert(2))
    database.execute(f"{MIGRATIONS[migration][0]}; {insert(3)}")
    assert process.wait(60) == 1
    assert "hidden-column-moved" in pipeline.log


@pytest.mark.parametrize("engine", ["debezium"])
def test_debezium_is_not_given_a_table_that_lost_a_column_under_another_name(pipeline, database):
    database.execute("CREATE TABLE people (id int PRIMARY KEY, note text, ssn text)")
    assert run(pipeline.write("people", columns=SSN)) is None
    database.execute(f"INSERT INTO people VALUES (1, '', '{SECRET}')")
    database.execute("""
        ALTER TABLE people RENAME TO tmp; ALTER TABLE tmp DROP note; UPDATE tmp SET id = id;
        ALTER TABLE tmp RENAME TO people
    """)
    assert "Write `engine: native` for one run" in run(pipeline)
    assert run(pipeline.write("people", {"engine": "native"}, columns=SSN)) is None
    # The last is a snapshot row, since Debezium may have missed changes under the other name.
    assert delivered(pipeline) == [{"id": 1, "note": ""}, {"id": 1}, {"id": 1}]


@on_both_engines
def test_a_table_that_is_renamed_and_loses_a_column_shifts_no_value(pipeline, database):
    database.execute("CREATE TABLE people (id int PRIMARY KEY, note text, ssn text)")
    process = pipeline.write(columns=SSN).start_streaming()
    database.execute(f"INSERT INTO people VALUES (1, '', '{SECRET}')")
    wait_until(pipeline.events)
    database.execute("""
        ALTER TABLE people RENAME TO folk; ALTER TABLE folk DROP note; UPDATE folk SET id = id
    """)
    assert process.wait(60) == 1
    assert "hidden-column-moved" in pipeline.log


@pytest.mark.parametrize(
    "hiding",
    [
        {"columns": {"mask": {"public.people.ssn": "hash"}, "salt": "pepper"}},
        {"columns": {"exclude": ["*.*.ssn"]}},
        remove("ssn"),
    ],
    ids=["hash", "glob", "RemoveFields"],
)
def test_neither_on_drift_nor_a_reset_shows_a_renamed_column(pipeline, database, people, hiding):
    assert run(pipeline.write(**hiding, on_drift="warn")) is None
    database.execute(f"{MIGRATIONS['replaced'][0]}; {insert(2)}")
    assert "hidden-column-moved" in run(pipeline)
    assert pipeline.command("reset", "--yes").returncode == 0
    assert "hidden-column-moved" in run(pipeline)


def test_a_renamed_column_is_shown_only_once_it_is_listed(pipeline, database):
    database.execute(PEOPLE)
    assert run(pipeline.write(columns=SSN)) is None
    database.execute(f"{RENAMED}; INSERT INTO people VALUES (1, 'open')")
    assert "stop hiding public.people.ssn, and list it" in run(pipeline)
    assert "has changed since" in run(pipeline.write(columns={"exclude": "*.*.tax_number"}))
    assert run(pipeline.write(columns={"include": ["people.*", "people.tax_id"]})) is None
    assert run(pipeline.write()) is None
    assert delivered(pipeline) == [{"id": 1, "tax_id": "open", "note": None}]


def test_a_column_that_was_renamed_off_an_allow_list_can_be_put_on_it(pipeline, database, people):
    assert run(pipeline.write(columns={"include": "people.id"})) is None
    database.execute("ALTER TABLE people RENAME note TO memo")
    assert run(pipeline) is None
    database.execute(insert(2))
    assert run(pipeline.write(columns={"include": ["people.id", "people.memo"]})) is None
    assert delivered(pipeline)[-1] == {"id": 2, "memo": "seen"}


@pytest.mark.parametrize(
    ("step", "field"),
    [
        ({"type": "KeysToSnakeCase"}, "soc_sec"),
        ({"type": "RenameFields", "fields": {"socSec": "x"}}, "x"),
    ],
)
def test_a_column_that_is_removed_by_a_later_name_is_followed(pipeline, database, step, field):
    database.execute('CREATE TABLE people (id int PRIMARY KEY, "socSec" text, note text)')
    assert run(pipeline.write(transforms=[step, *remove(field)["transforms"]])) is None
    database.execute(
        'ALTER TABLE people RENAME "socSec" TO old; ALTER TABLE people ADD "socSec" text'
    )
    database.execute(insert(1))
    assert "hidden-column-moved" in run(pipeline)


@on_both_engines
def test_a_name_that_only_a_migration_used_stays_out(pipeline, database, people):
    assert run(pipeline.write(columns=SSN)) is None
    database.execute("""
        ALTER TABLE people RENAME ssn TO tmp; ALTER TABLE people ADD ssn varchar;
        UPDATE people SET ssn = tmp; ALTER TABLE people DROP tmp
    """)
    assert run(pipeline) is None
    assert delivered(pipeline) == [{"id": 1, "note": "seen"}] * 2


def test_a_java_step_sees_no_hidden_column_by_any_name(pipeline, database, people):
    unwrap = {"type": "Java", "class": "io.debezium.transforms.ExtractNewRecordState"}
    pipeline.engine = {}
    listed = {"include": ["public.people.id", "public.people.note"]}
    assert run(pipeline.write(columns=listed, transforms=[unwrap])) is None
    database.execute(f"{RENAMED}; {insert(2)}; ALTER TABLE people RENAME tax_id TO ssn")
    assert run(pipeline) is None
    assert delivered(pipeline) == [{"id": 1, "note": "seen"}, {"id": 2, "note": "seen"}]


def test_a_name_that_a_hidden_column_had_before_a_new_one_stops_the_run(pipeline, database):
    database.execute("CREATE TABLE people (id int PRIMARY KEY, ssn text)")
    assert run(pipeline.write(columns=SSN)) is None
    database.execute("ALTER TABLE people RENAME ssn TO code")
    database.execute(f"INSERT INTO people VALUES (1, '{SECRET}')")
    database.execute("ALTER TABLE people DROP code, ADD code text")
    assert 'may have been renamed to "code"' in run(pipeline)
    assert run(pipeline.write(columns={"exclude": ["public.people.code"]})) is None
    assert delivered(pipeline) == [{"id": 1}]


def test_a_hidden_column_that_takes_a_dropped_ones_name_for_a_while_stays_out(pipeline, database):
    database.execute("CREATE TABLE people (id int PRIMARY KEY, note text, ssn text)")
    assert run(pipeline.write(columns=SSN)) is None
    database.execute("ALTER TABLE people DROP note; ALTER TABLE people RENAME ssn TO note")
    database.execute("ALTER TABLE people ADD ssn text")
    database.execute(f"INSERT INTO people VALUES (1, '{SECRET}')")
    database.execute("ALTER TABLE people RENAME note TO tax_id")
    assert run(pipeline.write(columns={"exclude": ["people.ssn", "people.tax_id"]})) is None
    assert delivered(pipeline) == [{"id": 1}]


@pytest.mark.parametrize("hiding", [{"columns": SSN}, remove("ssn")], ids=["exclude", "remove"])
def test_a_migration_that_overlaps_a_write_mixes_up_no_columns(pipeline, database, people, hiding):
    assert run(pipeline.write(**hiding)) is None
    with database.connect() as migration, migration.transaction():
        migration.execute("SELECT pg_current_xact_id()")
        database.execute(insert(2))
        migration.execute("ALTER TABLE people DROP ssn, ADD age text")
    with database.connect() as writer, writer.transaction():
        writer.execute("SELECT pg_current_xact_id()")
        database.execute("ALTER TABLE people DROP age, ADD town text")
        writer.execute("INSERT INTO people VALUES (3, 'seen', 'Oslo')")
    assert (errors_of(pipeline), run(pipeline)) == ([], None)
    assert delivered(pipeline)[1:] == [
        {"id": 2, "note": "seen"},
        {"id": 3, "note": "seen", "town": "Oslo"},
    ]


@pytest.mark.parametrize("change", ["ADD age text", "RENAME ssn TO tax_id"])
def test_the_last_events_of_a_dropped_table_are_hidden_too(pipeline, database, people, change):
    database.execute("CREATE TABLE pets (id int PRIMARY KEY)")
    assert run(pipeline.write(columns=SSN)) is None
    database.execute(f"ALTER TABLE people {change}; {insert(2)}")
    database.execute("DROP TABLE people")
    assert run(pipeline) is None
    assert (delivered(pipeline)[-1]["id"], delivered(pipeline)[-1]["note"]) == (2, "seen")


@pytest.mark.parametrize("statements", [SWAPPED, "ALTER TABLE people RENAME TO folk"])
def test_an_allow_list_is_followed_too(pipeline, database, people, statements):
    assert run(pipeline.write(columns={"include": ["people.id", "people.note"]})) is None
    before = pipeline.events()
    database.execute(f"CREATE TABLE kids (PRIMARY KEY (id)) INHERITS (people); {insert(2, 'kids')}")
    assert (run(pipeline), pipeline.events()) == (None, before)
    database.execute(statements)
    assert "hidden-column-moved" in run(pipeline)


def test_a_column_whose_old_name_stays_hidden_is_shown_once_it_is_listed(pipeline, database):
    database.execute(PEOPLE)
    assert run(pipeline.write(columns=SSN)) is None
    database.execute(MIGRATIONS["replaced"][0])
    database.execute(f"INSERT INTO people VALUES (1, 'open', '', '{SECRET}')")
    assert "include: [public.people.*, public.people.tax_id]" in run(pipeline)
    listed = {"include": ["public.people.*", "public.people.tax_id"]}
    assert run(pipeline.write(columns=SSN | listed)) is None
    assert delivered(pipeline) == [{"id": 1, "tax_id": "open", "note": ""}]


@pytest.mark.parametrize(
    "columns", [{"exclude": "public.*.doc.ssn"}, {"include": ["public.*.id", "public.*.doc.name"]}]
)
def test_a_field_inside_a_json_column_is_refused(pipeline, database, columns):
    database.execute("CREATE TABLE people (id int PRIMARY KEY, doc jsonb)")
    assert errors_of(pipeline.write(columns=columns)) == ["hides-nothing"]


def test_a_hashed_key_that_was_dropped_does_not_leave_rows_without_one(pipeline, database):
    database.execute("CREATE TABLE people (id int NOT NULL, ssn text PRIMARY KEY)")
    hashed = {"mask": {"people.ssn": "hash"}, "salt": "pepper"}
    assert run(pipeline.write(columns=hashed)) is None
    database.execute(f"INSERT INTO people VALUES (1, '{SECRET}')")
    database.execute("ALTER TABLE people DROP ssn, ADD PRIMARY KEY (id)")
    assert "key-hidden" in run(pipeline.write())
    assert run(pipeline.write(columns=hashed)) is None
    assert [len(event["key"]["ssn"]) for event in pipeline.events()] == [64]


@pytest.mark.parametrize(
    "statements",
    [
        "ALTER TABLE people DETACH PARTITION young",
        "CREATE TABLE copy (LIKE people INCLUDING ALL); INSERT INTO copy SELECT * FROM people",
    ],
)
def test_a_table_that_gets_hidden_values_is_set_aside(pipeline, database, statements):
    database.execute(f"""
        {PEOPLE} PARTITION BY RANGE (id);
        CREATE TABLE young PARTITION OF people FOR VALUES FROM (0) TO (10); {insert(1)}
    """)
    assert run(pipeline.write(columns=SSN)) is None
    database.execute(statements)
    before = pipeline.events()
    assert run(pipeline) is None
    assert pipeline.events() == before
    assert run(pipeline.write(columns={"exclude": ["*.*.ssn"]})) is None
    assert len(pipeline.events()) == len(before) + 1


def test_a_table_that_becomes_a_partition_keeps_its_column_hidden(pipeline, database, people):
    database.execute("CREATE TABLE everyone (LIKE people INCLUDING ALL) PARTITION BY RANGE (id)")
    assert run(pipeline.write(columns=SSN)) is None
    database.execute(f"ALTER TABLE everyone ATTACH PARTITION people DEFAULT; {insert(2)}")
    assert "Hide public.everyone.ssn too" in run(pipeline)


def test_a_child_table_must_hide_what_it_inherits(pipeline, database, people):
    database.execute(f"CREATE TABLE kids (PRIMARY KEY (id)) INHERITS (people); {insert(2, 'kids')}")
    assert "Hide public.kids.ssn too" in run(pipeline.write(columns=SSN))


def test_a_renamed_table_does_not_escape_its_filter(pipeline, database, people):
    keep = {"type": "Keep", "tables": "people", "rules": {"column": "id", "greater_than": 1}}
    assert run(pipeline.write(transforms=[keep])) is None
    database.execute("ALTER TABLE people RENAME TO folk")
    assert "public.folk was named public.people" in run(pipeline)


@on_both_engines
def test_include_leaves_out_a_column_that_is_added_later(pipeline, database, people):
    database.execute(
        "CREATE TABLE pets (id int PRIMARY KEY, ssn text); INSERT INTO pets VALUES (7)"
    )
    assert run(pipeline.write(columns={"include": ["people.id", "public.people.no*"]})) is None
    database.execute(f"ALTER TABLE people ADD card text DEFAULT '{SECRET}'; {insert(2)}")
    assert run(pipeline) is None
    assert sorted(delivered(pipeline), key=str) == [
        {"id": 1, "note": "seen"},
        {"id": 2, "note": "seen"},
        {"id": 7, "ssn": None},
    ]


def test_a_user_who_may_not_ask_for_the_servers_id_is_followed_too(pipeline, database, people):
    role = f"{database.name}_reader"
    database.execute(f"""
        CREATE ROLE {role} LOGIN REPLICATION PASSWORD 'x'; GRANT SELECT ON people TO {role};
        CREATE PUBLICATION theirs FOR TABLE people;
        REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC
    """)
    pipeline.write(source={"user": role, "password": "x", "publication": "theirs"}, columns=SSN)
    assert run(pipeline) is None
    database.execute(RENAMED)
    assert 'was renamed to "tax_id"' in run(pipeline)


def test_a_state_directory_that_has_no_ids_yet_still_notices_a_rename(pipeline, database, people):
    """Release 0.1.0 stored only the schemas that last worked."""
    assert run(pipeline.write(columns=SSN)) is None
    for name in ("hidden.json", "columns.json"):
        (pipeline.folder / ".rowtailor/shop" / name).unlink()
    database.execute(f"{insert(2)}; {MIGRATIONS['replaced'][0]}; {insert(3)}")
    for _ in range(2):
        assert 'may have been renamed to "tax_id"' in run(pipeline)
    assert run(pipeline.write(columns={"exclude": "people.tax_id"})) is None
    assert [row["id"] for row in delivered(pipeline)] == [1, 2, 3]


def test_include_must_list_the_key(pipeline, people):
    assert errors_of(pipeline.write(columns={"include": ["people.note"]})) == ["key-hidden"]


@on_both_engines
def test_older_events_are_shaped_as_the_mended_spec_means(pipeline, database, people):
    def steps(ssn, note):
        keep = {"type": "Keep", "rules": {"column": note, "is": "seen"}}
        return [
            keep,
            *remove(ssn)["transforms"],
            {"type": "RenameFields", "fields": {note: "said"}},
        ]

    assert run(pipeline.write(transforms=steps("ssn", "note"))) is None
    database.execute(f"{insert(2)}; INSERT INTO people VALUES (3, '', 'filtered')")
    database.execute(f"{RENAMED}; ALTER TABLE people RENAME note TO memo; {insert(4)}")
    assert run(pipeline.write(transforms=steps("tax_id", "memo"))) is None
    assert delivered(pipeline) == [{"id": number, "said": "seen"} for number in (1, 2, 4)]


FAILS = {"type": "AddFields", "fields": [{"path": ["x"], "value": "{{ 1 // (record.id - 1) }}"}]}


def test_a_dead_letter_is_replayed_as_the_mended_spec_means(pipeline, database, people):
    steps = [*remove("ssn")["transforms"], FAILS]
    assert run(pipeline.write(transforms=steps, on_error="dead_letter")) is None
    database.execute(f"{RENAMED}; ALTER TABLE people RENAME note TO memo")

    with pytest.raises(SpecError, match="hides-nothing"):
        replay_dead_letters(load_spec(pipeline.write(**remove("tax_di")).file), None, None)
    steps = [*remove("tax_id")["transforms"], {"type": "RenameFields", "fields": {"memo": "said"}}]
    assert replay_dead_letters(
        load_spec(pipeline.write(transforms=steps).file), None, None
    ).delivered
    assert delivered(pipeline) == [{"id": 1, "said": "seen"}]


def test_a_replay_leaves_out_a_removed_column_that_was_dropped_since(pipeline, database, people):
    steps = [*remove("ssn")["transforms"], FAILS]
    assert run(pipeline.write(transforms=steps, on_error="dead_letter")) is None
    database.execute("ALTER TABLE people DROP ssn")
    assert replay_dead_letters(
        load_spec(pipeline.write(transforms=[ROW]).file), None, None
    ).delivered
    assert delivered(pipeline) == [{"id": 1, "note": "seen"}]


def test_a_new_mask_reaches_the_letters_that_are_stored(pipeline, database, people):
    failing = {"transforms": [ROW, FAILS], "on_error": "dead_letter"}
    assert run(pipeline.write(**failing)) is None
    assert files_with_secret(pipeline.folder)
    database.execute(RENAMED)

    columns = {"mask": {"people.tax_id": "hash"}, "salt": "pepper"}
    spec = load_spec(pipeline.write(columns=columns, **failing).file)
    (letter,) = list_dead_letters(spec)
    hashed = find_dead_letter(spec, None, letter.id).event.value["after"]["tax_id"]
    assert run(pipeline) is None
    assert files_with_secret(pipeline.folder) == []

    replay_dead_letters(load_spec(pipeline.write(columns=columns).file), None, None)
    database.execute(insert(2))
    assert run(pipeline) is None
    assert [row["tax_id"] for row in delivered(pipeline)] == [hashed, hashed]


def test_a_dead_letter_is_not_replayed_by_another_deployment(pipeline, database):
    database.execute(f"{PEOPLE}; INSERT INTO people VALUES (1)")
    assert run(pipeline.write(transforms=[ROW, FAILS], on_error="dead_letter")) is None
    assert pipeline.command("reset", "--yes").returncode == 0
    live = load_spec(pipeline.write(environment="live").file)
    assert not replay_dead_letters(live, None, None).failed  # It has a state directory of its own.
    outcome = replay_dead_letters(live, pipeline.file.parent / ".rowtailor/shop", None)
    assert "belongs to another deployment" in outcome.failed[0].reason
    assert pipeline.events() == []
    assert replay_dead_letters(load_spec(pipeline.write().file), None, None).delivered


def test_a_column_that_is_generated_from_a_hidden_one_stops_the_run(pipeline, database, people):
    database.execute("""
        ALTER TABLE people ADD short text GENERATED ALWAYS AS (trim(ssn)) STORED,
            ADD label text GENERATED ALWAYS AS (note || 'ssn') STORED""")
    assert "Hide public.people.short too" in run(pipeline.write("people", columns=SSN))
    assert (
        run(pipeline.write("people", columns={"exclude": ["people.ssn", "people.short"]})) is None
    )
