"""Dead letters of a pipeline that keeps them in its state directory."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from queue import Empty, Queue
from threading import Event as Flag

import pytest

from rowtailor.connectors.file.source import FileConnector
from rowtailor.connectors.stdout import StdoutOptions
from rowtailor.diagnostics import EventError, Outage, RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.protocols import Refusal, Sink
from rowtailor.formats.lines import parse_line
from rowtailor.formats.reader import RecordReader
from rowtailor.formats.writer import to_lines
from rowtailor.plan.plan import SchemaMismatch, StepFailure
from rowtailor.plan.shaper import Shaper
from rowtailor.runtime import retry as outages
from rowtailor.runtime.dead_letters.codec import DeadLetterCodec
from rowtailor.runtime.dead_letters.commands import (
    list_dead_letters,
    replay_dead_letters,
    request_replay,
)
from rowtailor.runtime.dead_letters.record import parse_letter
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import load_spec
from tests.support.pipeline import ROW, Pipeline, rowtailor, wait_until
from tests.support.saved import CORPUS

RENAME = {"type": "RenameFields", "fields": {"name": "title"}}


def share(template):
    return {"type": "AddFields", "fields": [{"path": ["share"], "value": template}]}


FRAGILE = [ROW, RENAME, share("{{ 12 // record.parts }}")]
MENDED = [ROW, RENAME, share("{{ 12 // (record.parts or 1) }}")]


def change(op, number, parts=1, name="cake", **more):
    row = {"id": number, "name": name, "parts": parts, **more}
    source = {"connector": "mysql", "db": "public", "table": "cakes"}
    images = {"before": row if op == "d" else None, "after": None if op in "dt" else row}
    key = None if op == "t" else {"id": number}
    value = {**images, "source": source, "op": op}
    return {"destination": "shop.public.cakes", "key": key, "value": value}


class Shelf(Sink):
    """A mirror that refuses long titles."""

    def __init__(self):
        self.rows, self.widest, self.outages = {}, 10, 0

    def write(self, batch):
        events = batch.events
        if events and self.outages:
            self.outages -= 1
            raise Outage("The shelf is full.")
        for event in events:
            if event.op == "t":
                self.rows.clear()
            elif event.op == "d":
                self.rows.pop(event.key["id"], None)
            elif len(event.value["title"]) > self.widest:
                raise Refusal(event, "The title is too long.", "Widen the shelf.")
            else:
                self.rows[event.key["id"]] = event.value

    def close(self):
        pass


class Bakery:
    def __init__(self, folder):
        self.folder, self.file = folder, folder / "shop.yaml"
        self.state = folder / ".rowtailor" / "shop"
        self.write()

    def write(self, transforms=FRAGILE, **more):
        source = {"type": "file", "paths": ["in.jsonl"]}
        spec = {"name": "shop", "source": source, "on_error": "dead_letter", **more}
        self.file.write_text(json.dumps(spec | {"transforms": transforms}))
        self.spec = load_spec(self.file)

    def run(self, *changes):
        with (self.folder / "in.jsonl").open("a") as file:
            file.writelines(f"{c if isinstance(c, str) else json.dumps(c)}\n" for c in changes)
        run_pipeline(self.spec)

    @property
    def letters(self):
        return list(list_dead_letters(self.spec))

    @property
    def states(self):
        return [letter.state for letter in self.letters]

    def replay(self, *ids):
        return replay_dead_letters(self.spec, None, ids or None)

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in self.state.glob("dead-letters*"))


@pytest.fixture
def shelf(monkeypatch):
    shelf = Shelf()
    monkeypatch.setattr(StdoutOptions, "open", lambda self, context: shelf)
    monkeypatch.setattr(outages, "FIRST_RETRY_S", 0.001)
    return shelf


@pytest.fixture
def bakery(tmp_path):
    return Bakery(tmp_path)


def test_the_default_is_to_stop(bakery, shelf):
    bakery.write(on_error="stop")
    with pytest.raises(StepFailure):
        bakery.run(change("c", 1), change("c", 2, parts=0), change("c", 3))
    bakery.write(MENDED, on_error="stop")
    with pytest.raises(Refusal):
        bakery.run(change("c", 4, name="far too long a name"))
    assert not list(bakery.state.glob("dead-letters*"))


def test_bad_events_are_kept_as_they_came_and_the_rest_goes_on(bakery, shelf):
    bad = [change("c", 2, parts=0), change("c", 4, name="far too long a name")]
    bakery.run(change("c", 1), bad[0], change("c", 3), bad[1], change("c", 5))
    assert list(shelf.rows) == [1, 3, 5]
    step, sink = bakery.letters
    assert [step.event.value, sink.event.value] == [each["value"] for each in bad]
    assert (step.cause, sink.cause, sink.fix) == ("step", "sink", "Widen the shelf.")
    assert "transforms[2]" in step.reason
    assert "in.jsonl:4" in sink.reason

    assert len(bakery.replay().failed) == 2
    bakery.write(MENDED)
    shelf.widest = 100
    assert len(bakery.replay().delivered) == 2
    assert [shelf.rows[number]["share"] for number in (2, 4)] == [12, 12]
    assert bakery.letters == []


def test_an_outage_makes_no_dead_letters(bakery, shelf):
    shelf.outages = 3
    bakery.run(change("c", 1), change("c", 2), change("c", 3))
    assert (list(shelf.rows), bakery.letters) == ([1, 2, 3], [])


def test_drift_is_no_bad_event(bakery, shelf):
    renamed = change("c", 3, flavour="cake")
    del renamed["value"]["after"]["name"]
    with pytest.raises(SchemaMismatch):
        bakery.run(change("c", 1), change("c", 2, parts=0), renamed)
    assert [letter.event.key for letter in bakery.letters] == [{"id": 2}]
    with pytest.raises(SchemaMismatch):
        bakery.run()
    assert len(bakery.letters) == 1


def test_a_letter_that_cannot_be_stored_stops_the_run_before_its_position(bakery, shelf):
    bakery.run(change("c", 1))
    obstacle = bakery.state / "dead-letters.db"
    obstacle.symlink_to(bakery.state / "missing" / "file")
    with pytest.raises(RowtailorError, match=r"dead-letters\.db"):
        bakery.run(change("c", 2, parts=0))
    obstacle.unlink()
    bakery.run()
    assert len(bakery.letters) == 1


@pytest.mark.parametrize("bad", [{"parts": 0}, {"name": "far too long a name"}])
@pytest.mark.parametrize("newer", [change("u", 1, parts=3), change("d", 1), change("t", 0)])
@pytest.mark.parametrize("when", ["in the batch", "in a later run", "with on_error: stop"])
def test_a_replay_never_overwrites_a_newer_row(bakery, shelf, bad, newer, when):
    if when == "in the batch":
        bakery.run(change("c", 1, **bad), newer)
    else:
        bakery.run(change("c", 1, **bad))
        bakery.write(on_error="stop" if "stop" in when else "dead_letter")
        bakery.run(newer)
    rows = dict(shelf.rows)
    bakery.write(MENDED)
    shelf.widest = 100
    outcome = bakery.replay()
    assert (len(outcome.superseded), outcome.delivered, shelf.rows) == (1, [], rows)


def test_older_events_and_other_letters_supersede_nothing(bakery, shelf):
    bakery.run(change("c", 1), change("u", 1, name="too long, first"), change("c", 2))
    bakery.run(change("u", 1, name="too long, second"), change("u", 1, parts=0, name="last"))
    assert bakery.states == ["waiting"] * 3
    bakery.write(MENDED)
    shelf.widest = 100
    assert len(bakery.replay(bakery.letters[1].id).delivered) == 1
    assert bakery.states == ["superseded", "waiting"]
    bakery.replay()
    assert shelf.rows[1]["title"] == "last"


def test_letters_hide_what_columns_hides_and_are_hashed_once(bakery, shelf):
    masks = {"public.cakes.i*": "hash", "cakes.card": "redact"}
    columns = {"exclude": ["*.*.note"], "mask": masks, "salt": "pepper"}
    bakery.write(columns=columns)
    secrets = {"card": "secret-card", "note": "secret-note", "late": "shown"}
    bakery.run(
        change("c", "secret-1", parts=0, **secrets),
        change("c", "secret-2", name="far too long a name", **secrets),
        change("c", "secret-3", parts=0, **secrets),
        change("u", "secret-3", **secrets),
    )
    assert bakery.states == ["waiting", "waiting", "superseded"]
    assert b"shown" in bakery.stored_bytes()
    assert b"secret" not in bakery.stored_bytes()

    bakery.write(MENDED, columns=columns | {"mask": masks | {"*.*.late": "redact"}})
    bakery.replay()
    hashed = sha256(b"peppersecret-1").hexdigest()
    row = shelf.rows[hashed]
    assert (row["id"], row["card"], row["late"], "note" in row) == (hashed, "", "", False)


@pytest.mark.parametrize("columns", [{}, {"exclude": ["*.*.note"]}])
def test_an_unreadable_record_is_kept_unless_it_might_leak(bakery, shelf, columns):
    bakery.write(columns=columns)
    bakery.run(change("c", 1), '{"note": "secret', change("c", 2))
    (letter,) = bakery.letters
    assert (list(shelf.rows), letter.cause) == ([1, 2], "unreadable")
    assert letter.place.endswith("in.jsonl:2")
    assert letter.record == (None if columns else b'{"note": "secret')
    assert bakery.replay().failed == [letter]
    bakery.write(on_error="stop")
    with pytest.raises(EventError):
        bakery.run("{")


class Tap:
    """A source that never ends, and gives the batches that a test puts in."""

    def __init__(self, options):
        self.queue, self._reader = Queue(), options.record_reader("shop")

    def put(self, change):
        event = self._reader.read(
            change["destination"], None, change["key"], None, change["value"], None
        )
        self.queue.put(Batch.from_events([event], "position"))
        return event.table

    def batches(self):
        while True:
            try:
                yield self.queue.get(timeout=0.02)
            except Empty:
                yield Batch([])

    def acknowledge(self, position):
        pass


def test_a_running_pipeline_replays_and_its_snapshots_supersede(bakery, shelf, monkeypatch):
    tap, stop = Tap(bakery.spec.source), Flag()
    monkeypatch.setattr(FileConnector, "open", lambda *_, **__: tap)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_pipeline, bakery.spec, should_stop=stop.is_set)
        try:
            tap.put(change("c", 1, name="far too long a name"))
            table = tap.put(change("c", 2, parts=0))
            wait_until(lambda: len(bakery.letters) == 2 or running.done())
            shelf.widest = 100
            outcome = bakery.replay()
            assert (len(outcome.delivered), len(outcome.failed), list(shelf.rows)) == (1, 1, [1])
            tap.queue.put(Batch([], snapshots_begun=[table]))
            wait_until(lambda: bakery.states == ["superseded"])
        finally:
            stop.set()
        running.result()


def test_the_commands(bakery):
    sink = {"type": "file", "path": "out.jsonl"}
    bakery.write(sink=sink)
    bakery.run(change("c", 1, parts=0), change("c", 2, parts=0), change("u", 2))

    def command(name, *arguments, code=0):
        result = rowtailor("dead-letters", name, bakery.file, *arguments)
        assert result.returncode == code, result.stderr
        return result

    first, second = json.loads(command("list", "--json").stdout)["dead_letters"]
    assert (first["table"], second["state"]) == ("public.cakes", "superseded")
    assert command("list").stdout.startswith(first["id"])
    assert json.loads(command("show", first["id"]).stdout)["event"]["key"] == {"id": 1}
    assert "no dead letter" in command("show", "nonesuch", code=1).stderr
    assert "still fails" in command("replay", code=1).stderr
    bakery.write(MENDED, sink=sink)
    assert "Replayed 1 dead letter." in command("replay").stderr
    assert json.loads((bakery.folder / "out.jsonl").read_text().splitlines()[-1])["key"]["id"] == 1
    command("discard", code=2)
    command("discard", "--superseded")
    assert bakery.letters == []
    assert "cannot snapshot" in rowtailor("resnapshot", bakery.file, "public.cakes").stderr


def test_the_next_run_replays_what_was_asked_for(bakery, shelf):
    bakery.run(*(change("c", number, parts=0) for number in range(250)))
    assert len(request_replay(bakery.spec, None, None)) == 250
    bakery.write(MENDED)
    bakery.run()
    assert (list(shelf.rows), bakery.letters) == ([*range(250)], [])


def test_a_service_that_a_custom_step_cannot_reach_is_no_bad_event(bakery, shelf):
    (bakery.folder / "lookup.py").write_text("def look(row):\n    raise ConnectionError")
    bakery.write([ROW, {"type": "Python", "call": "lookup:look"}])
    with pytest.raises(StepFailure):
        bakery.run(change("c", 1))
    assert bakery.letters == []


@pytest.mark.parametrize("corpus", ["postgres_default", "mysql_no_schemas", "mongodb_pre_image"])
@pytest.mark.parametrize("mask", [{}, {"*.*.id": "hash", "*.*.name": "redact"}])
@pytest.mark.parametrize("transforms", [[], [ROW]])
def test_a_letter_is_shaped_as_its_event_would_have_been(bakery, corpus, mask, transforms):
    bakery.write(transforms, columns={"mask": mask, "salt": "s"}, values={"decimals": "text"})
    codec = DeadLetterCodec(bakery.spec, None)
    shaper, reader = Shaper(bakery.spec), RecordReader("shop")
    lines = (CORPUS / f"{corpus}.jsonl").read_bytes().splitlines()
    events = [event for line in lines if (event := reader.read(*parse_line(line)))]
    assert len(events) > 5
    for event in events:
        letter = codec.of_event(1, event, "step", EventError("Bad."))
        stored = parse_letter(ENCODER.encode(letter))
        if event.op == "r":  # A replayed row is no part of a whole snapshot.
            event.value["source"]["snapshot"] = "incremental"
        (direct,) = shaper.shape(Batch.from_events([event]))
        assert to_lines(codec.reshape(stored), with_schemas=True) == to_lines(
            direct, with_schemas=True
        )
        keys = codec.keys_of(stored.event)
        assert all(each.key is None or each.key in keys for each in direct.events)


def test_a_row_too_long_for_its_mirror_is_the_only_dead_letter(database, tmp_path):
    database.execute("CREATE TABLE cakes (id int PRIMARY KEY, name text, price numeric(5, 2))")
    database.execute("INSERT INTO cakes VALUES (1, 'bun', 1), (2, 'gateau', 2.5), (3, 'pie', 3)")
    mirror = sqlite3.connect(tmp_path / "mirror.db", isolation_level=None)
    pipeline = Pipeline(tmp_path, database)
    pipeline.write(sink={"type": "table", "url": "sqlite:///mirror.db"}, on_error="dead_letter")
    mirror.executescript("""
        CREATE TABLE cakes (id INTEGER PRIMARY KEY, name TEXT);
        CREATE TRIGGER narrow BEFORE INSERT ON cakes WHEN length(NEW.name) > 3
        BEGIN SELECT RAISE(ABORT, 'too long'); END;
    """)
    pipeline.catch_up()
    assert mirror.execute("SELECT id FROM cakes ORDER BY id").fetchall() == [(1,), (3,)]
    (letter,) = list_dead_letters(load_spec(pipeline.file))
    assert (letter.cause, letter.table) == ("sink", "public.cakes")
    mirror.execute("DROP TRIGGER narrow")
    assert rowtailor("dead-letters", "replay", pipeline.file).returncode == 0
    assert mirror.execute("SELECT name, price FROM cakes WHERE id = 2").fetchall() == [
        ("gateau", 2.5)
    ]
    mirror.close()
    assert 'Did you mean "public.cakes"' in pipeline.command("resnapshot", "public.caks").stderr


def test_a_newer_format_is_refused(bakery, shelf):
    bakery.run(change("c", 1, parts=0))
    connection = sqlite3.connect(bakery.state / "dead-letters.db")
    connection.execute("PRAGMA user_version = 2")
    connection.close()
    with pytest.raises(RowtailorError, match="newer Rowtailor"):
        bakery.run()
