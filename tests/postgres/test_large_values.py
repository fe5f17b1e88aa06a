"""Keep's rules on a column that is stored out of line, under the default replica identity."""

import json
import random
import sqlite3
from contextlib import closing

import pytest

from rowtailor.connectors.postgres.reselect import window
from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.feed import open_feed
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import load_spec
from tests.support.pipeline import changes, mirror

NOTES = """
    CREATE TABLE notes (id int PRIMARY KEY, body text, scan text, label text);
    ALTER TABLE notes ALTER body SET STORAGE EXTERNAL, ALTER scan SET STORAGE EXTERNAL;
    CREATE FUNCTION large(word text) RETURNS text LANGUAGE sql AS $$SELECT rpad(word, 4000, '.')$$;
"""
PUBLIC = {"type": "Keep", "rules": [{"column": "body", "starts_with": "public"}]}
ROW = {"type": "Shape", "as": "row"}
on_one_engine = pytest.mark.parametrize("engine", ["native"])


def add_notes(database, *words):
    database.execute(NOTES)
    for id_, word in enumerate(words, 1):
        database.execute("INSERT INTO notes VALUES (%s, large(%s), large('scan'))", [id_, word])


def labels(events):
    images = (event["value"]["after"] for event in events if event["value"])
    return [(image["id"], image["label"]) for image in images if image]


def run_here(pipeline):
    run_pipeline(load_spec(pipeline.file), until_caught_up=True)


@pytest.mark.parametrize(
    "keep", [PUBLIC, {"type": "Keep", "when": "{{ record.body.startswith('public') }}"}]
)
def test_an_update_that_leaves_the_value_alone_is_judged_by_it(pipeline, database, keep):
    add_notes(database, *["public", "secret"] * 20)
    assert len(pipeline.write(transforms=[keep]).catch_up()) == 20
    database.execute("UPDATE notes SET label = 'a'")
    database.execute("UPDATE notes SET label = 'b' WHERE id <= 2")
    database.execute("BEGIN; SAVEPOINT s; UPDATE notes SET label = 'c' WHERE id IN (3, 4); COMMIT")
    database.execute("UPDATE notes SET id = id + 100, label = 'd' WHERE id IN (5, 6)")
    database.execute("UPDATE notes SET id = id + 100, label = 'e' WHERE id > 100")
    everyone = [(id_, "a") for id_ in range(1, 40, 2)]
    assert labels(pipeline.catch_up()) == [*everyone, (1, "b"), (3, "c"), (105, "d"), (205, "e")]
    assert pipeline.catch_up() == []


def test_a_value_that_has_changed_since_does_not_judge_the_earlier_update(pipeline, database):
    add_notes(database, "secret", "secret", "public", "secret")
    pipeline.write(transforms=[PUBLIC]).catch_up()
    database.execute("UPDATE notes SET label = 'hush' WHERE id <= 2")
    database.execute("UPDATE notes SET body = large('public'), label = 'open' WHERE id = 1")
    database.execute("DELETE FROM notes WHERE id = 2")
    database.execute("INSERT INTO notes VALUES (2, large('public'), '', 'new')")
    database.execute("UPDATE notes SET label = 'newer' WHERE id = 2")
    database.execute("DELETE FROM notes WHERE id = 2")
    database.execute("""
        UPDATE notes SET label = 'hush' WHERE id = 4;
        UPDATE notes SET body = large('public'), label = 'at once' WHERE id = 4;
    """)
    result = pipeline.command("run", "--until-caught-up")
    assert result.returncode == 0, result.stderr
    assert "left out an update of public.notes" in result.stderr
    assert "Passed over 3 superseded updates." in result.stderr
    expected = [(1, "open"), (2, "new"), (2, "newer"), (4, "at once")]
    assert labels(pipeline.events()[1:]) == expected


def test_a_mirror_holds_just_the_rows_that_match(pipeline, database):
    add_notes(database, "public", "secret", "public", "public")
    sink = {"type": "table", "url": "sqlite:///mirror.db"}
    pipeline.write(transforms=[PUBLIC | {"on_leave": "delete"}, ROW], sink=sink).catch_up()
    database.execute("UPDATE notes SET label = 'a'")
    database.execute("UPDATE notes SET scan = large('again') WHERE id = 3")
    database.execute("UPDATE notes SET body = large('public too') WHERE id = 3")
    database.execute("UPDATE notes SET body = large('secret') WHERE id = 4")
    pipeline.catch_up()
    with closing(sqlite3.connect(pipeline.folder / "mirror.db")) as copy:
        rows = copy.execute("SELECT id, body, scan, label FROM notes ORDER BY id").fetchall()
    query = "SELECT id, body, scan, label FROM notes WHERE body LIKE 'public%' ORDER BY id"
    assert rows == database.execute(query)
    assert len(rows) == 2


def test_it_is_read_by_any_key_and_for_any_type(pipeline, database):
    database.execute("""
        CREATE TABLE "odd %s" (
            "K 1" uuid, at timestamp, day date, fee numeric(5, 2), raw bytea, doc jsonb,
            tags text[], label text, PRIMARY KEY ("K 1", at, day, fee, raw)
        );
        ALTER TABLE "odd %s" ALTER doc SET STORAGE EXTERNAL, ALTER tags SET STORAGE EXTERNAL;
        INSERT INTO "odd %s"
        SELECT gen_random_uuid(), now(), current_date, 1.5, '\\x00ff',
               jsonb_build_object('tenant', n % 2, 'pad', repeat('.', 4000)),
               ARRAY['tag' || n / 2, repeat('.', 4000)], n
        FROM generate_series(0, 3) n;
    """)
    rules = [{"when": "{{ record.doc.tenant == 1 }}"}, {"column": "tags", "contains": "tag1"}]
    formats = {"decimals": "text", "timestamps": "iso"}
    pipeline.write(transforms=[{"type": "Keep", "rules": rules}, ROW], values=formats).catch_up()
    database.execute("""UPDATE "odd %s" SET label = label || '!'""")
    assert [event["value"]["label"] for event in pipeline.catch_up()] == ["3!"]


def test_it_is_read_from_the_same_column_after_a_rename(pipeline, database):
    add_notes(database, "public", "secret")
    # The new column's default would otherwise bring a snapshot after the update.
    pipeline.write(source={"on_rewrite": "warn"}, transforms=[PUBLIC]).catch_up()
    database.execute("UPDATE notes SET label = 'a'")
    database.execute("ALTER TABLE notes RENAME body TO old_body")
    database.execute("ALTER TABLE notes ADD body text DEFAULT 'public'")
    assert labels(pipeline.catch_up()) == [(1, "a")]


@on_one_engine
def test_a_value_that_is_read_again_is_masked_as_any_other(pipeline, database):
    add_notes(database, "public")
    keep = {"type": "Keep", "when": "{{ record.body is not none }}"}
    columns = {"mask": {"public.notes.body": "redact"}}
    pipeline.write(transforms=[keep], columns=columns).catch_up()
    database.execute("UPDATE notes SET label = 'a'")
    (event,) = pipeline.catch_up()
    assert event["value"]["after"]["body"] == ""


@on_one_engine
def test_without_select_the_run_stops_and_goes_on_once_it_is_granted(pipeline, database):
    add_notes(database, "public", "secret")
    role = f"reader_{database.name}"
    database.execute(f"""
        CREATE ROLE {role} LOGIN REPLICATION PASSWORD 'sesame';
        CREATE PUBLICATION notes FOR TABLE notes;
    """)
    login = {"user": role, "password": "sesame", "publication": "notes", "snapshot": "never"}
    pipeline.write(source=login, transforms=[PUBLIC]).catch_up()
    database.execute("UPDATE notes SET label = 'a'")
    said = pipeline.failure()
    for words in ("permission denied", '"body"', "REPLICA IDENTITY FULL", "on_unknown"):
        assert words in said
    assert pipeline.events() == []
    database.execute(f"GRANT SELECT ON notes TO {role}")
    assert labels(pipeline.catch_up()) == [(1, "a")]


@on_one_engine
def test_a_short_value_needs_no_reading(pipeline, database):
    add_notes(database, "public")
    database.execute("INSERT INTO notes VALUES (2, 'paid')")
    keep = {"type": "Keep", "rules": [{"column": "body", "is": "paid"}]}
    pipeline.write(transforms=[keep]).catch_up()
    database.execute("UPDATE notes SET label = 'a'; DELETE FROM notes")
    expected = [("u", {"id": 2}), ("d", {"id": 1}), (None, {"id": 1})]
    assert changes(pipeline.catch_up())[:3] == expected


@on_one_engine
@pytest.mark.parametrize("limit", ["MOST_HELD_EVENTS", "MOST_HELD_BYTES"])
def test_an_update_that_cannot_wait_any_longer_fails(pipeline, database, monkeypatch, limit):
    add_notes(database, "secret")
    pipeline.write(transforms=[PUBLIC]).catch_up()
    database.execute("UPDATE notes SET label = 'hush'")
    database.execute("INSERT INTO notes SELECT generate_series(2, 9000)")
    database.execute("UPDATE notes SET body = large('public'), label = 'open' WHERE id = 1")
    with monkeypatch.context() as patch, pytest.raises(RowtailorError, match="was not sent"):
        patch.setattr(window, limit, 0)
        run_here(pipeline)
    run_here(pipeline)
    assert labels(pipeline.events()) == [(1, "open")]
    assert "hush" not in json.dumps(pipeline.events())


@on_one_engine
def test_one_statement_may_update_more_rows_than_are_held(pipeline, database, monkeypatch):
    add_notes(database)
    database.execute("""
        INSERT INTO notes SELECT n, large(CASE n % 1000 WHEN 0 THEN 'public' ELSE 'secret' END)
        FROM generate_series(1, 5000) n
    """)
    pipeline.write(source={"snapshot": "never"}, transforms=[PUBLIC]).catch_up()
    database.execute("UPDATE notes SET label = repeat('a', 1000)")
    monkeypatch.setattr(window, "MOST_HELD_EVENTS", 0)
    run_here(pipeline)
    assert [id_ for id_, _ in labels(pipeline.events())] == [1000, 2000, 3000, 4000, 5000]


@on_one_engine
def test_a_value_from_later_in_a_long_transaction_judges_nothing(pipeline, database, monkeypatch):
    add_notes(database, "secret")
    pipeline.write(transforms=[PUBLIC]).catch_up()
    database.execute("""
        UPDATE notes SET label = 'hush';
        INSERT INTO notes SELECT generate_series(2, 5000), '', repeat('.', 1000);
        UPDATE notes SET body = large('public'), label = 'open' WHERE id = 1;
    """)
    monkeypatch.setattr(window, "MOST_HELD_EVENTS", 0)
    with pytest.raises(RowtailorError, match="was not sent"):
        run_here(pipeline)
    assert pipeline.events() == []


@on_one_engine
def test_values_are_read_and_delivered_a_few_at_a_time(pipeline, database, monkeypatch):
    add_notes(database, *["public"] * 50)
    pipeline.write(source={"snapshot": "never"}, transforms=[PUBLIC]).catch_up()
    database.execute("UPDATE notes SET label = 'a'")
    database.execute("BEGIN; SAVEPOINT s; UPDATE notes SET label = 'b' WHERE id > 25; COMMIT")
    read_rows, counts = window.read_rows, []

    def read_and_count(*arguments):
        readings = read_rows(*arguments)
        counts.append(len(readings))
        return readings

    monkeypatch.setattr(window, "read_rows", read_and_count)
    monkeypatch.setattr(window, "MOST_BYTES", 20_000)
    with open_feed(load_spec(pipeline.file), until_caught_up=True) as feed:
        batches = []
        for batch in feed:
            batches.append([event.value["after"] for event in batch.events])
            feed.acknowledge(batch)
    assert max(counts) <= 16
    assert max(map(len, batches)) == 5
    expected = [(n, "a") for n in range(1, 51)] + [(n, "b") for n in range(26, 51)]
    assert [(row["id"], row["label"]) for rows in batches for row in rows] == expected


@on_one_engine
def test_a_change_of_the_value_is_seen_after_the_table_was_renamed(pipeline, database):
    add_notes(database, "secret")
    pipeline.write(transforms=[PUBLIC]).catch_up()
    database.execute("UPDATE notes SET label = 'hush'")
    database.execute("ALTER TABLE notes RENAME TO memos")
    database.execute("UPDATE memos SET body = large('public'), label = 'open'")
    assert {label for _, label in labels(pipeline.catch_up())} == {"open"}


def test_a_rule_on_a_column_that_is_not_streamed_is_refused(pipeline, database):
    database.execute("""
        CREATE TABLE sums (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
        CREATE PUBLICATION sums FOR TABLE sums;
    """)
    keep = {"type": "Keep", "rules": [{"column": "twice", "is": 2}]}
    said = pipeline.write(source={"publication": "sums"}, transforms=[keep]).failure()
    assert 'does not stream "twice"' in said


@on_one_engine
def test_no_order_of_changes_lets_a_row_out_or_leaves_one_stale(pipeline, database):
    """Each label says whether its row was inside the filter when the label was written."""
    add_notes(database, *["public", "secret"] * 5)
    pipeline.write(transforms=[PUBLIC | {"on_leave": "delete"}])
    run_here(pipeline)
    statements = [
        *["UPDATE notes SET label = left(body, 6) || '{n}' WHERE id % 5 = {id} % 5"] * 4,
        "UPDATE notes SET body = large('{word}{n}'), label = '{word}' WHERE id = {id}",
        "DELETE FROM notes WHERE id = {id}",
        "INSERT INTO notes VALUES ({id}, large('{word}'), '', '{word}') ON CONFLICT DO NOTHING",
    ]
    chance = random.Random(7)
    for round_ in range(4):
        for n in range(25):
            word, id_ = chance.choice(["public", "secret"]), chance.randint(1, 10)
            some = chance.choices(statements, k=chance.randint(1, 3))
            text = "; SAVEPOINT s; ".join(some).format(n=f"{round_}.{n}", id=id_, word=word)
            database.execute(f"BEGIN; {text}; COMMIT")
        run_here(pipeline)
        assert "secret" not in pipeline.output.read_text()
        rows = {id_: (row["body"], row["label"]) for id_, row in mirror(pipeline.events()).items()}
        query = "SELECT id, body, label FROM notes WHERE body LIKE 'public%'"
        assert rows == {id_: (body, label) for id_, body, label in database.execute(query)}


@on_one_engine
def test_it_is_read_for_a_spec_that_was_mended_after_a_rename(pipeline, database):
    add_notes(database, "public", "secret")
    pipeline.write(transforms=[PUBLIC]).catch_up()
    database.execute("UPDATE notes SET label = 'a'")
    database.execute("ALTER TABLE notes RENAME body TO content")
    mended = {"type": "Keep", "rules": [{"column": "content", "starts_with": "public"}]}
    assert labels(pipeline.write(transforms=[mended]).catch_up()) == [(1, "a")]
