"""Each of several sinks gets what it would get alone, from one slot."""

import json
import sqlite3
from contextlib import closing

import pytest
from psycopg.sql import quote
from typer.testing import CliRunner

from rowtailor.capture import pace
from rowtailor.cli import app
from rowtailor.diagnostics import Outage, RowtailorError, SpecError
from rowtailor.runtime import retry, sink_times
from rowtailor.runtime.dead_letters.commands import list_dead_letters, replay_dead_letters
from rowtailor.runtime.monitor import Monitor
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import load_spec, validate_spec
from rowtailor.spec.pipeline import pipeline_of
from rowtailor.verify.run import verify_tables
from tests.sinks.table.builtin_types import VALUES
from tests.support.pipeline import ROW

MIRROR = {"type": "table", "url": "sqlite:///mirror.db"}
PYTHON = {"type": "python", "call": f"{__name__}:receive"}
NO_DELETES = {"type": "Keep", "operations": ["snapshot", "insert", "update"]}
failures = []


def receive(events):
    if failures:
        raise failures.pop()


def file(name, **options):
    return {"type": "file", "path": f"{name}.jsonl", **options}


class Shop:
    def __init__(self, folder, database):
        self.folder, self.execute, self.source = folder, database.execute, database.source
        self._seen = {}

    def write(self, name="shop", source=None, **spec):
        self.file = self.folder / f"{name}.yaml"
        source = {**self.source, "tables": "public.*", **(source or {})}
        self.file.write_text(json.dumps({"name": name, "source": source, **spec}))
        self.spec = load_spec(self.file)
        return self

    def run(self, **options):
        run_pipeline(self.spec, until_caught_up=True, **options)

    def command(self, *words):
        *command, options = [*words] if isinstance(words[-1], list) else [*words, []]
        return CliRunner().invoke(app, [*command, str(self.file), *options])

    def new_events(self, name):
        lines = (self.folder / f"{name}.jsonl").read_text().splitlines()
        new, self._seen[name] = lines[self._seen.get(name, 0) :], len(lines)
        return list(map(json.loads, new))

    def changes(self, name):
        envelopes = (each["value"] for each in self.new_events(name) if each["value"])
        return [
            (e["source"]["table"], e["op"], (e["after"] or e["before"])["id"]) for e in envelopes
        ]

    def mirrored(self, query):
        with closing(sqlite3.connect(self.folder / "mirror.db")) as mirror, mirror:
            return mirror.execute(query).fetchall()


@pytest.fixture
def shop(tmp_path, database):
    database.execute("""
        CREATE TABLE users (id int PRIMARY KEY, ssn text); INSERT INTO users VALUES (1, 'secret');
        CREATE TABLE orders (id int PRIMARY KEY, total numeric(8, 2));
        INSERT INTO orders VALUES (1, 1.50), (2, 2.50)
    """)
    return Shop(tmp_path, database)


def test_commands_say_which_tables_they_pass_over(shop, caplog):
    shop.execute("CREATE TABLE logs (id int PRIMARY KEY)")
    merge = {"type": "Merge", "tables": "orders", "into": "all", "field": "tenant"}
    shop.write(sinks={"mirror": {**MIRROR, "tables": ["orders", "users"]}}, transforms=merge).run()

    assert [each.table for each in verify_tables(shop.spec)] == ["public.users"]
    assert "cannot compare public.orders" in caplog.text
    for table, cause in (("orders", "is merged"), ("logs", "goes to no mirror")):
        with pytest.raises(RowtailorError, match=cause):
            list(verify_tables(shop.spec, tables=[table]))
    assert "goes to no sink" in str(shop.command("resnapshot", ["logs"]).exception)
    to_mirror = shop.command("resnapshot", ["logs", "--sink", "mirror"])
    assert "does not go to the sink mirror" in str(to_mirror.exception)


def test_each_sink_has_its_own_tables_values_and_steps(shop):
    rows = file("rows", tables="orders", values={"decimals": "text"}, transforms=ROW)
    sinks = {"all": file("all"), "rows": rows, "mirror": {**MIRROR, "tables": "users"}}
    shop.write(sinks=sinks, columns={"exclude": "public.users.ssn"}).run()
    shop.execute("UPDATE orders SET total = 3 WHERE id = 2; INSERT INTO users VALUES (2, 'secret')")
    shop.run()

    assert [each["value"] for each in shop.new_events("rows")] == [
        {"id": id_, "total": total, "__deleted": "false"}
        for id_, total in ((1, "1.50"), (2, "2.50"), (2, "3.00"))
    ]
    assert [each["value"]["after"] for each in shop.new_events("all")[-2:]] == [
        {"id": 2, "total": "ASw="},
        {"id": 2},
    ]
    assert shop.mirrored("SELECT * FROM users") == [(1,), (2,)]
    assert shop.mirrored("SELECT 1 FROM sqlite_master WHERE name = 'orders'") == []
    assert shop.execute(
        "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"
    ) == [(1,)]
    assert [(r.sink, r.table, r.differences) for r in verify_tables(shop.spec)] == [
        ("mirror", "public.users", 0)
    ]


@pytest.mark.parametrize("decimals", ["bytes", "text"])
def test_a_mirror_beside_a_log_changes_none_of_its_types(tmp_path, database, decimals):
    names = [n for n in VALUES if n.startswith(("numeric", "money", "bit", "char", "time with"))]
    for number, name in enumerate([*names, "inet"]):
        database.execute(
            f"CREATE TABLE t{number} (id int, v {name}, vs {name}[], PRIMARY KEY (id, v))"
        )

    def insert(first):
        for number, name in enumerate([*names, "inet"]):
            for id_, text in enumerate(map(quote, VALUES[name]), first):
                row = f"{id_}, {text}, ARRAY[{text}, NULL]::{name}[]"
                database.execute(f"INSERT INTO t{number} VALUES ({row})".encode())

    alone, several = Shop(tmp_path, database), Shop(tmp_path, database)
    both = {"on_error": "dead_letter", "values": {"decimals": decimals}, "transforms": [ROW]}
    alone.write("one", sink=file("alone", schemas=True), **both)
    texts = file("texts", values={"decimals": "number"})
    several.write("two", sinks={"log": file("log", schemas=True), "m": MIRROR, "t": texts}, **both)
    for first in (0, 100):
        insert(first)
        alone.run()
        several.run()
    expected = json.dumps(alone.new_events("alone")).replace('"one.', '"two.')
    assert several.new_events("log") == json.loads(expected)
    letters = [
        [each.table for each in list_dead_letters(spec)]
        for spec in (alone.spec, several.spec.narrowed_to("log"))
    ]
    assert letters[0] == letters[1]
    assert bool(letters[0]) == (decimals == "bytes")  # NaN has no bytes.


def test_a_sink_that_is_added_gets_a_snapshot_of_its_own(shop):
    shop.write(sink=file("old")).run()
    shop.new_events("old")
    shop.execute("INSERT INTO orders VALUES (3)")
    sinks = {"new": file("new", tables="users"), "mirror": MIRROR, "old": file("old")}
    shop.write(sinks=sinks).run()
    assert shop.changes("old") == [("orders", "c", 3)]
    assert shop.changes("new") == [("users", "r", 1)]
    assert shop.mirrored("SELECT id FROM orders") == [(1,), (2,), (3,)]

    sinks = {"wider": file("new"), "mirror": MIRROR, "old": file("old")}
    shop.write(sinks=sinks).run()
    assert shop.changes("new") == [("orders", "r", id_) for id_ in (1, 2, 3)]

    assert shop.command("resnapshot", ["users", "--sink", "wider"]).exit_code == 0
    shop.mirrored("DELETE FROM orders WHERE id = 1")
    assert sum(each.missing for each in verify_tables(shop.spec, repairs=True)) == 1
    shop.run()
    assert shop.changes("new") == [("users", "r", 1)]
    assert len(shop.mirrored("SELECT id FROM orders")) == 3

    (shop.folder / "mirror.db").unlink()
    shop.run()
    assert len(shop.mirrored("SELECT id FROM orders")) == 3
    assert shop.changes("old") == shop.changes("new") == []


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_a_sinks_own_snapshot_resumes_and_is_shared_if_all_have_missed_changes(
    shop, monkeypatch, is_rewritten
):
    monkeypatch.setattr(pace, "MOST_ROWS", 10)
    shop.execute("INSERT INTO orders SELECT generate_series(3, 100)")
    shop.write(sinks={"old": file("old")}).run()
    shop.new_events("old")
    shop.write(sinks={"old": file("old"), "new": file("new", tables="orders")})
    shop.run(should_stop=lambda: (shop.folder / "new.jsonl").stat().st_size > 0)
    assert len(shop.changes("new")) == 10
    if is_rewritten:
        shop.execute("ALTER TABLE orders ALTER total TYPE bigint USING total * 100")
    shop.run()
    assert (len(shop.changes("old")), len(shop.changes("new"))) == (
        (100, 100) if is_rewritten else (0, 90)
    )


def test_a_sinks_own_snapshot_that_starts_over_removes_nothing_from_an_archive(shop, monkeypatch):
    monkeypatch.setattr(pace, "MOST_ROWS", 10)
    shop.execute("INSERT INTO orders SELECT generate_series(3, 100)")
    archive = {**MIRROR, "transforms": [NO_DELETES]}
    shop.write(sinks={"archive": archive}).run()
    shop.execute("DELETE FROM orders WHERE id = 1")
    shop.run()
    shop.write(sinks={"archive": archive, "new": file("new", tables="orders")})
    shop.run(should_stop=lambda: (shop.folder / "new.jsonl").stat().st_size > 0)
    shop.execute("ALTER TABLE orders DROP total")
    shop.execute("VACUUM FULL orders")
    shop.run()
    assert len(shop.changes("new")) > 100
    assert shop.mirrored("SELECT count(*) FROM orders") == [(100,)]


def test_an_archive_keeps_its_rows_and_a_mirror_beside_it_is_told_how_to_lose_them(shop, caplog):
    archive = {"type": "table", "url": "sqlite:///archive.db", "transforms": [NO_DELETES]}
    shop.write(sinks={"archive": archive, "mirror": MIRROR}).run()
    shop.execute("ALTER PUBLICATION rowtailor_shop DROP TABLE orders")
    shop.execute("DELETE FROM orders WHERE id = 1; INSERT INTO orders VALUES (3)")
    shop.run()
    assert "resnapshot SPEC public.orders --sink NAME" in caplog.text
    with closing(sqlite3.connect(shop.folder / "archive.db")) as kept:
        assert kept.execute("SELECT id FROM orders").fetchall() == [(1,), (2,), (3,)]


def test_a_sink_that_is_renamed_gets_the_rest_of_its_snapshot(shop, monkeypatch):
    monkeypatch.setattr(pace, "MOST_ROWS", 10)
    shop.execute("INSERT INTO orders SELECT generate_series(3, 100)")
    shop.write(sinks={"old": file("old")}).run()
    shop.write(sinks={"old": file("old"), "new": file("new", tables="orders")})
    shop.run(should_stop=lambda: (shop.folder / "new.jsonl").stat().st_size > 0)
    shop.write(sinks={"old": file("old"), "renamed": file("new", tables="orders")}).run()
    assert [id_ for *_, id_ in shop.changes("new")] == [*range(1, 101)]


def test_a_rename_that_is_undone_after_a_failed_run_keeps_the_dead_letters(shop):
    step = {"type": "AddFields", "fields": [{"path": ["n"], "value": "{{ 1 // (record.id - 2) }}"}]}
    picky = file("picky", transforms=[ROW, step])
    shop.write(sinks={"a": picky}, on_error="dead_letter").run()
    with pytest.raises(SpecError, match="matches no table"):
        shop.write(sinks={"b": picky}, source={"tables": "public.typo"}).run()
    shop.write(sinks={"a": picky}, on_error="dead_letter").run()
    assert [e.table for e in list_dead_letters(shop.spec.narrowed_to("a"))] == ["public.orders"]


@pytest.mark.parametrize("operations", [["insert", "snapshot"], ["insert", "update", "delete"]])
def test_what_a_log_leaves_out_does_not_keep_a_mirror_from_being_equal(shop, operations):
    shop.execute("""
        CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE one PARTITION OF parts FOR VALUES IN (1);
        CREATE TABLE two PARTITION OF parts FOR VALUES IN (2); INSERT INTO parts VALUES (1), (2)
    """)
    log = file("log", transforms=[{"type": "Keep", "operations": operations}])
    shop.write(sinks={"log": log, "mirror": MIRROR}).run()
    shop.execute("TRUNCATE one; ALTER TABLE users ALTER ssn TYPE int USING length(ssn)")
    shop.run()
    assert shop.mirrored("SELECT id FROM parts") == [(2,)]
    assert shop.mirrored("SELECT ssn FROM users") == [(6,)]


def test_a_log_gets_the_rows_that_a_mirror_beside_it_fills_in_itself(shop):
    shop.write(sinks={"log": file("log"), "mirror": MIRROR}).run()
    shop.new_events("log")
    shop.execute("ALTER TABLE users ADD tier text DEFAULT 'basic'")
    shop.run()
    assert [each["value"]["after"]["tier"] for each in shop.new_events("log")] == ["basic"]
    assert shop.mirrored("SELECT tier FROM users") == [("basic",)]


def test_the_position_waits_for_every_sink_and_the_slowest_is_named(shop, monkeypatch, caplog):
    shop.write(sinks={"log": file("log"), "code": PYTHON}).run()
    shop.new_events("log")
    shop.execute("INSERT INTO orders VALUES (3)")
    failures[:] = [RowtailorError("It is broken.")]
    with pytest.raises(RowtailorError, match="The sink code: "):
        shop.run()

    monkeypatch.setattr(retry, "FIRST_RETRY_S", 0.3)
    monkeypatch.setattr(sink_times, "_INTERVAL_S", 0)
    failures[:], monitor, said = [Outage("It is away.")], Monitor("shop", None), []

    def look_while_it_is_away():
        if b'"outage"' in monitor.answer("/healthz")[2]:
            said[:] = [sink_times.read_slowest(state)]

    state = pipeline_of(shop.spec)[1].state
    shop.run(watchers=[monitor], should_stop=look_while_it_is_away)
    assert shop.changes("log") == [("orders", "c", 3)] * 2
    assert "The sink code: It is away." in caplog.text
    assert said == ["code"]
    assert 'rowtailor_slowest_sink{sink="code"} 1' in monitor.answer("/metrics")[2].decode()
    assert json.loads(shop.command("status", ["--json"]).stdout)["slowest_sink"] == "code"


def test_a_step_that_fails_for_one_sink_loses_nothing_of_any(shop):
    def adding(template):
        return [ROW, {"type": "AddFields", "fields": [{"path": ["n"], "value": template}]}]

    def write(template, **spec):
        picky = file("picky", tables="orders", transforms=adding(template))
        return shop.write(sinks={"log": file("log"), "picky": picky}, **spec)

    write("{{ 1 // (record.id - 4) }}").run()
    shop.new_events("log"), shop.new_events("picky")
    for id_ in (3, 4, 5):
        shop.execute(f"INSERT INTO orders VALUES ({id_})")
    with pytest.raises(RowtailorError, match="The sink picky: "):
        shop.run()
    write("{{ 1 // (record.id - 4) }}", on_error="dead_letter").run()
    assert {id_ for *_, id_ in shop.changes("log")} == {3, 4, 5}
    assert [each["key"]["id"] for each in shop.new_events("picky")] == [3, 5]
    (letter,) = json.loads(shop.command("dead-letters", "list", ["--json"]).stdout)["dead_letters"]
    assert letter["sink"] == "picky"

    assert replay_dead_letters(write("{{ 1 }}").spec, None, [letter["id"]]).delivered
    assert [each["key"]["id"] for each in shop.new_events("picky")] == [4]
    assert shop.changes("log") == []


def test_check_preview_and_review_name_the_sink(shop):
    rename = {"type": "RenameFields", "fields": {"total": "sum"}}
    old = shop.write("old", sinks={"a": file("a"), "b": file("b", tables="orders")}).file
    b = file("b", tables=["orders", "userz"], transforms=[ROW, rename])
    shop.write("old2", sinks={"a": file("a"), "b": b})
    found = json.loads(shop.command("check", ["--json"]).stdout)["diagnostics"]
    assert [(each["code"], each["path"], each.get("sink")) for each in found] == [
        ("no-such-table", "sinks.b.tables[1]", "b"),
    ]
    b["tables"] = "orders"
    shop.write("old2", sinks={"a": file("a"), "b": b}, keys={"public.gone": "id"})
    (shared,) = json.loads(shop.command("check", ["--json"]).stdout)["diagnostics"]
    assert (shared["path"], shared.get("sink")) == ("keys.public.gone", None)
    previews = json.loads(shop.command("preview", ["--json"]).stdout)["previews"]
    assert [(each["sink"], each["table"][7:]) for each in previews] == [
        ("a", "orders"), ("a", "users"), ("b", "orders")
    ]  # fmt: skip
    assert "sum" in previews[2]["events"][0]["value"]

    shop.file.write_text(shop.file.read_text().replace("old2", "old"))
    changes = json.loads(shop.command("review", str(old), ["--json"]).stdout)["changes"]
    assert {(each["sink"], each["kind"]) for each in changes} >= {("b", "breaking")}
    assert all(each["sink"] == "b" for each in changes)


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"sink": file("a"), "sinks": {"b": file("b")}}, "`sink` or `sinks`"),
        ({"sinks": {"a": file("a"), "b": file("a")}}, "sinks.b: This sink writes to the same"),
        ({"sinks": {"a": MIRROR, "b": {**MIRROR, "tables": "t"}}}, "same place as the sink a"),
        ({"sinks": {"a": file("a", table="t")}}, 'Did you mean "tables"'),
        ({"sinks": {"a/b": file("a")}}, "ASCII letters"),
        ({"sinks": {"a": file("a", transforms=[{"type": "KeysToLower"}])}}, r"a.transforms\[0\]"),
        ({"sinks": {"a": file("a", columns={})}}, 'Unknown key "columns"'),
    ],
)
def test_a_mistake_in_sinks_is_named(spec, said):
    with pytest.raises(SpecError, match=said):
        validate_spec({"name": "shop", **spec})
