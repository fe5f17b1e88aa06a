"""What every sink promises.

Subclass `LogContract` for a sink that keeps each event, or `MirrorContract` for one that keeps
each row's last state, and give the class a `target` fixture: a `Target` that starts empty.
"""

import json
from collections import defaultdict
from contextlib import closing
from itertools import pairwise
from operator import itemgetter
from random import Random
from uuid import uuid4

import pytest

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.event import DELETE, INSERT, SNAPSHOT, TOMBSTONE, TRUNCATE, UPDATE, Event
from rowtailor.events.table import TableSchema, to_destination
from rowtailor.events.types import TEXT, FieldType
from rowtailor.plan.shaper import Shaper
from rowtailor.spec.load import validate_spec
from rowtailor.spec.pipeline import sink_context_of

INT = FieldType("int32", optional=False)
AWKWARD_NAMES = ["select", "two words", 'say "hi"', "it's", "back`tick", "100%s :x ?", "Größe"]
AWKWARD_TEXTS = ["", " ", "'; DROP TABLE items; --", "a\r\nb\tc", "\\N", "NULL", '"\\', "é🙂", None]


class Target:
    """The place that a sink writes to."""

    sink: dict
    """What stands under `sink` in a spec."""

    failure = RowtailorError
    """What `write` raises while the target is `away`: `Outage`, if waiting can mend it."""

    def away(self):
        """A context manager, inside which writes to the open sink fail."""
        raise NotImplementedError

    def events(self, table):
        """For a log: the (key, value) of each event at `table.destination`, in order per key."""
        raise NotImplementedError

    def rows(self, table):
        """For a mirror: the rows of `table.name` in any order, as dicts of the source's columns."""
        raise NotImplementedError


class Table:
    """Makes the events of a table that has an integer key and text columns."""

    def __init__(self, pipeline, name, columns):
        self.name = name
        self.destination = to_destination(pipeline, f"public.{name}")
        self.key, *others = self._columns = columns
        row = FieldType("struct", fields={self.key: INT} | dict.fromkeys(others, TEXT))
        source = FieldType("struct", fields={"connector": TEXT, "table": TEXT, "lsn": INT})
        envelope = {"before": row, "after": row, "source": source, "op": TEXT}
        self.schema = TableSchema(
            f"public.{name}",
            self.destination,
            FieldType("struct", optional=False, fields={self.key: INT}),
            FieldType("struct", optional=False, fields=envelope),
            connector="postgresql",
            identity=frozenset([self.key]),
        )

    def row(self, *cells):
        return dict(zip(self._columns, cells, strict=True))

    def snapshot(self, *cells):
        return self._event(SNAPSHOT, None, self.row(*cells))

    def insert(self, *cells):
        return self._event(INSERT, None, self.row(*cells))

    def update(self, *cells):
        return self._event(UPDATE, None, self.row(*cells))

    def delete(self, id_):
        """A delete that carries only the key, and its tombstone."""
        delete = self._event(DELETE, dict.fromkeys(self._columns) | {self.key: id_}, None)
        return [delete, Event(self.destination, delete.key, None, None, TOMBSTONE, self.schema)]

    def truncate(self):
        return self._event(TRUNCATE, None, None)

    def _event(self, op, before, after):
        image = after or before
        key = image and {self.key: image[self.key]}
        # One position for all, as in a bulk load: only the order can tell which is newer.
        source = {"connector": "postgresql", "table": self.name, "lsn": 4096}
        value = {"before": before, "after": after, "source": source, "op": op}
        return Event(self.destination, key, value, None, op, self.schema)


class Flushing:
    """A sink that takes a list of events, and flushes after each write."""

    def __init__(self, sink):
        self.sink, self._batch = sink, Batch([])

    def __getattr__(self, name):
        return getattr(self.sink, name)

    def write(self, events):
        # A run that retries gives the sink the same batch again.
        if [*map(id, events)] != [*map(id, self._batch.events)]:
            self._batch = Batch.from_events(events)
        self.sink.write(self._batch)
        self.sink.flush()


class Delivering:
    """A pipeline whose events are made by hand. Its name is new, and so are its destinations."""

    def __init__(self, sink, transforms=()):
        self.name = f"shop_{uuid4().hex[:8]}"
        self._spec = validate_spec({"name": self.name, "sink": sink, "transforms": [*transforms]})
        self._shaper = Shaper(self._spec)

    def table(self, name="items", columns=("id", "label")):
        return Table(self.name, name, columns)

    def open(self):
        return closing(Flushing(self._spec.sink.open(sink_context_of(self._spec))))

    def shaped(self, events):
        return self._shaper.shape_events(events)

    def write(self, *batches):
        """One run: open the sink, write each batch, and close it."""
        with self.open() as sink:
            for batch in batches:
                sink.write(self.shaped(batch))


class SinkContract:
    @pytest.fixture
    def pipeline(self, target):
        return Delivering(target.sink)

    def rows_in(self, target, table):
        raise NotImplementedError

    def assert_holds(self, target, table, *rows):
        found = sorted(self.rows_in(target, table), key=itemgetter(table.key))
        assert found == [table.row(*cells) for cells in rows]

    def test_every_operation_applies(self, target, pipeline):
        items = pipeline.table()
        pipeline.write(
            [],
            [items.snapshot(1, "old"), items.snapshot(2, "old"), items.snapshot(3, "old")],
            [items.insert(4, "new"), items.update(1, "changed"), *items.delete(2)],
            [],
            items.delete(99),
        )
        self.assert_holds(target, items, (1, "changed"), (3, "old"), (4, "new"))

    @pytest.mark.parametrize("cuts", [0, 3, 25])
    def test_cutting_a_stream_anywhere_gives_the_same_output(self, target, pipeline, cuts):
        random, events = Random(7), []
        tables = {pipeline.table(): {}, pipeline.table("notes"): {}}
        for turn in range(80):
            table, id_ = random.choice(list(tables)), random.randrange(6)
            rows = tables[table]
            if id_ in rows and random.random() < 0.3:
                del rows[id_]
                events += table.delete(id_)
            else:
                events.append((table.update if id_ in rows else table.insert)(id_, str(turn)))
                rows[id_] = str(turn)
        ends = sorted({0, len(events), *Random(cuts).sample(range(len(events)), cuts)})
        pipeline.write(*(events[start:end] for start, end in pairwise(ends)))
        for table, rows in tables.items():
            self.assert_holds(target, table, *sorted(rows.items()))
            self.assert_in_order(target, table, [e for e in events if e.table is table.schema])

    def assert_in_order(self, target, table, events):
        """Only a log shows the order in which it was written."""

    def test_a_batch_is_there_when_flush_returns(self, target, pipeline):
        items = pipeline.table()
        with pipeline.open() as sink:
            sink.write([items.insert(1, "a")])
            self.assert_holds(target, items, (1, "a"))

    def test_order_decides_within_a_key(self, target, pipeline):
        items = pipeline.table()
        updates = [items.update(turn % 3, str(turn)) for turn in range(300)]
        back_again = [*items.delete(0), items.insert(0, "back")]
        pipeline.write([*updates, *back_again, items.insert(7, "brief"), *items.delete(7)])
        self.assert_holds(target, items, (0, "back"), (1, "298"), (2, "299"))

    def test_a_batch_that_comes_again_after_a_crash_does_no_harm(self, target, pipeline):
        items = pipeline.table()
        first = [items.insert(1, "a"), items.insert(2, "b")]
        second = [items.update(1, "c"), *items.delete(2), items.insert(3, "d")]
        pipeline.write(first, second)
        pipeline.write(first + second[:1], [*second[1:], items.insert(4, "e")])
        self.assert_holds(target, items, (1, "c"), (3, "d"), (4, "e"))

    def test_tables_that_share_a_batch_stay_apart(self, target, pipeline):
        items, notes = pipeline.table(), pipeline.table("notes")
        pipeline.write(
            [items.insert(1, "a"), notes.insert(1, "b"), items.insert(2, "c"), *items.delete(1)]
        )
        self.assert_holds(target, items, (2, "c"))
        self.assert_holds(target, notes, (1, "b"))

    def test_a_column_may_be_added_within_a_batch(self, target, pipeline):
        narrow, wide = pipeline.table(), pipeline.table(columns=("id", "label", "colour"))
        pipeline.write(
            [narrow.insert(1, "a")],
            [narrow.insert(2, "b"), wide.update(1, "a", "red"), wide.update(2, "b", None)],
        )
        self.assert_holds(target, wide, (1, "a", "red"), (2, "b", None))

    def test_names_stay_names(self, target, pipeline):
        table = pipeline.table('order "by"; it\'s', ["the key", *AWKWARD_NAMES])
        rows = [(id_, *AWKWARD_NAMES) for id_ in (1, 2)]
        pipeline.write([table.insert(*row) for row in rows], table.delete(1))
        self.assert_holds(target, table, rows[1])

    def test_text_stays_text(self, target, pipeline):
        items, rows = pipeline.table(), list(enumerate(AWKWARD_TEXTS))
        pipeline.write([items.insert(*row) for row in rows])
        self.assert_holds(target, items, *rows)

    def test_the_largest_batch_arrives_whole(self, target, pipeline):
        items, rows = pipeline.table(), [(id_, f"row {id_}") for id_ in range(10_000)]
        pipeline.write([items.insert(*row) for row in rows])
        self.assert_holds(target, items, *rows)

    def test_a_write_that_fails_says_so_and_can_be_made_again(self, target, pipeline):
        items = pipeline.table()
        batch = [items.update(1, "private"), items.insert(2, "private")]
        with pipeline.open() as sink:
            sink.write([items.insert(1, "a")])
            with target.away(), pytest.raises(target.failure) as failure:
                sink.write(batch)
            sink.write(batch)
        assert "private" not in str(failure.value)
        self.assert_holds(target, items, (1, "private"), (2, "private"))

    def test_a_snapshot_goes_on_after_a_restart(self, target, pipeline):
        items, notes = pipeline.table(), pipeline.table("notes")
        with pipeline.open() as sink:
            sink.begin_snapshot([items.schema])
            sink.write([items.snapshot(1, "a"), items.snapshot(2, "b"), notes.insert(1, "n")])
        pipeline.write([items.update(1, "newer"), items.snapshot(2, "b"), items.snapshot(3, "c")])
        for _ in range(2):  # The second time is after a crash before the acknowledgement.
            with pipeline.open() as sink:
                sink.write([*items.delete(2), items.snapshot(4, "d")])
                sink.end_snapshot([items.schema])
        self.assert_holds(target, items, (1, "newer"), (3, "c"), (4, "d"))
        self.assert_holds(target, notes, (1, "n"))


class LogContract(SinkContract):
    def rows_in(self, target, table):
        rows = {}
        for key, value in target.events(table):
            if value and value["after"]:
                rows[str(key)] = value["after"]
            else:
                rows.pop(str(key), None)
        return rows.values()

    def assert_in_order(self, target, table, events):
        assert target.events(table) == [(event.key, event.value) for event in events]

    def assert_logged(self, target, table, events):
        sent = [(event.key, event.value) for event in events]
        assert _by_key(target.events(table)) == _by_key(sent)

    def test_each_event_arrives_once_and_unchanged(self, target, pipeline):
        items = pipeline.table()
        events = [items.snapshot(1, "a"), items.insert(2, "b"), *items.delete(1), items.truncate()]
        events += [items.update(2, "same"), items.update(2, "same")]
        pipeline.write(events)
        self.assert_logged(target, items, events)

    def test_rows_arrive_as_they_were_shaped(self, target):
        pipeline = Delivering(target.sink, [{"type": "Shape", "deletes": "flag_and_tombstone"}])
        items = pipeline.table()
        events = pipeline.shaped([items.insert(1, "a"), *items.delete(1)])
        with pipeline.open() as sink:
            sink.write(events)
        self.assert_logged(target, items, events)


class MirrorContract(SinkContract):
    def rows_in(self, target, table):
        return target.rows(table)

    def test_many_inserts_that_come_again_overwrite_their_rows(self, target, pipeline):
        items, rows = pipeline.table(), [(id_, "new") for id_ in range(300)]
        pipeline.write([items.insert(150, "old")], [items.insert(*row) for row in rows])
        self.assert_holds(target, items, *rows)

    def test_a_truncate_removes_only_what_came_before_it(self, target, pipeline):
        items, notes = pipeline.table(), pipeline.table("notes")
        pipeline.write(
            [items.insert(1, "a"), notes.insert(1, "kept")],
            [items.insert(2, "b"), items.truncate(), items.insert(3, "c")],
        )
        self.assert_holds(target, items, (3, "c"))
        self.assert_holds(target, notes, (1, "kept"))

    def test_a_new_snapshot_removes_the_rows_that_it_lacks(self, target, pipeline):
        items = pipeline.table()
        pipeline.write([items.insert(1, "a"), items.insert(2, "gone")])
        with pipeline.open() as sink:
            sink.begin_snapshot([items.schema])
            sink.write([items.snapshot(1, "a"), items.snapshot(3, "c")])
            sink.end_snapshot([items.schema])
        self.assert_holds(target, items, (1, "a"), (3, "c"))

    def test_a_snapshot_over_several_runs_removes_exactly_the_stale_rows(self, target, pipeline):
        items, notes = pipeline.table(), pipeline.table("notes")
        pipeline.write([table.insert(n, "old") for table in (items, notes) for n in range(1, 7)])
        with pipeline.open() as sink:
            sink.begin_snapshot([items.schema, notes.schema])
            sink.write([items.snapshot(1, "read"), notes.snapshot(1, "read")])
        pipeline.write(
            [items.snapshot(1, "read"), items.update(2, "streamed"), *items.delete(3)],
            [items.insert(0, "streamed"), notes.truncate(), notes.insert(2, "streamed")],
        )
        for _ in range(2):
            with pipeline.open() as sink:
                sink.write([items.snapshot(5, "read")])
                sink.end_snapshot([items.schema])
        rows = (0, "streamed"), (1, "read"), (2, "streamed"), (5, "read")
        self.assert_holds(target, items, *rows)
        with pipeline.open() as sink:
            sink.end_snapshot([notes.schema])
        self.assert_holds(target, notes, (2, "streamed"))

    def test_snapshot_rows_outside_a_snapshot_remove_nothing(self, target, pipeline):
        items = pipeline.table()
        pipeline.write([items.insert(1, "a"), items.insert(2, "b")])
        with pipeline.open() as sink:
            sink.write([items.snapshot(2, "again")])
            sink.end_snapshot([items.schema])
        self.assert_holds(target, items, (1, "a"), (2, "again"))


def events_in(lines, table):
    """What `Target.events` gives, from events in the format of files."""
    events = (json.loads(line) for line in lines)
    return [(e["key"], e["value"]) for e in events if e["destination"] == table.destination]


def _by_key(events):
    values = defaultdict(list)
    for key, value in events:
        values[str(key)].append(value)
    return values
