"""The tests of the contract."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import itemgetter
from random import Random

import pytest

from rowtailor.events.event import Event, Json, Row
from rowtailor.testing.contract.harness import Delivering, Table, Target

AWKWARD_NAMES = ["select", "two words", 'say "hi"', "it's", "back`tick", "100%s :x ?", "Größe"]
AWKWARD_TEXTS = ["", " ", "'; DROP TABLE items; --", "a\r\nb\tc", "\\N", "NULL", '"\\', "é🙂", None]


class SinkContract:
    @pytest.fixture
    def pipeline(self, target: Target) -> Delivering:
        return Delivering(target.sink)

    def rows_in(self, target: Target, table: Table) -> Iterable[Row]:
        raise NotImplementedError

    def assert_holds(self, target: Target, table: Table, *rows: Sequence[Json]) -> None:
        found = sorted(self.rows_in(target, table), key=itemgetter(table.key))
        assert found == [table.row(*cells) for cells in rows]

    def test_every_operation_applies(self, target: Target, pipeline: Delivering) -> None:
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
    def test_cutting_a_stream_anywhere_gives_the_same_output(
        self, target: Target, pipeline: Delivering, cuts: int
    ) -> None:
        random, events = Random(7), []
        tables: dict[Table, dict[int, str]] = {pipeline.table(): {}, pipeline.table("notes"): {}}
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

    def assert_in_order(self, target: Target, table: Table, events: Sequence[Event]) -> None:
        """Only a log shows the order in which it was written."""

    def test_a_batch_is_there_when_flush_returns(
        self, target: Target, pipeline: Delivering
    ) -> None:
        items = pipeline.table()
        with pipeline.open() as sink:
            sink.write([items.insert(1, "a")])
            self.assert_holds(target, items, (1, "a"))

    def test_order_decides_within_a_key(self, target: Target, pipeline: Delivering) -> None:
        items = pipeline.table()
        updates = [items.update(turn % 3, str(turn)) for turn in range(300)]
        back_again = [*items.delete(0), items.insert(0, "back")]
        pipeline.write([*updates, *back_again, items.insert(7, "brief"), *items.delete(7)])
        self.assert_holds(target, items, (0, "back"), (1, "298"), (2, "299"))

    def test_a_batch_that_comes_again_after_a_crash_does_no_harm(
        self, target: Target, pipeline: Delivering
    ) -> None:
        items = pipeline.table()
        first = [items.insert(1, "a"), items.insert(2, "b")]
        second = [items.update(1, "c"), *items.delete(2), items.insert(3, "d")]
        pipeline.write(first, second)
        pipeline.write(first + second[:1], [*second[1:], items.insert(4, "e")])
        self.assert_holds(target, items, (1, "c"), (3, "d"), (4, "e"))

    def test_tables_that_share_a_batch_stay_apart(
        self, target: Target, pipeline: Delivering
    ) -> None:
        items, notes = pipeline.table(), pipeline.table("notes")
        pipeline.write(
            [items.insert(1, "a"), notes.insert(1, "b"), items.insert(2, "c"), *items.delete(1)]
        )
        self.assert_holds(target, items, (2, "c"))
        self.assert_holds(target, notes, (1, "b"))

    def test_a_column_may_be_added_within_a_batch(
        self, target: Target, pipeline: Delivering
    ) -> None:
        narrow, wide = pipeline.table(), pipeline.table(columns=("id", "label", "colour"))
        pipeline.write(
            [narrow.insert(1, "a")],
            [narrow.insert(2, "b"), wide.update(1, "a", "red"), wide.update(2, "b", None)],
        )
        self.assert_holds(target, wide, (1, "a", "red"), (2, "b", None))

    def test_names_stay_names(self, target: Target, pipeline: Delivering) -> None:
        table = pipeline.table('order "by"; it\'s', ["the key", *AWKWARD_NAMES])
        rows = [(id_, *AWKWARD_NAMES) for id_ in (1, 2)]
        pipeline.write([table.insert(*row) for row in rows], table.delete(1))
        self.assert_holds(target, table, rows[1])

    def test_text_stays_text(self, target: Target, pipeline: Delivering) -> None:
        items, rows = pipeline.table(), list(enumerate(AWKWARD_TEXTS))
        pipeline.write([items.insert(*row) for row in rows])
        self.assert_holds(target, items, *rows)

    def test_the_largest_batch_arrives_whole(self, target: Target, pipeline: Delivering) -> None:
        items, rows = pipeline.table(), [(id_, f"row {id_}") for id_ in range(10_000)]
        pipeline.write([items.insert(*row) for row in rows])
        self.assert_holds(target, items, *rows)

    def test_a_write_that_fails_says_so_and_can_be_made_again(
        self, target: Target, pipeline: Delivering
    ) -> None:
        items = pipeline.table()
        batch = [items.update(1, "private"), items.insert(2, "private")]
        with pipeline.open() as sink:
            sink.write([items.insert(1, "a")])
            with target.away(), pytest.raises(target.failure) as failure:
                sink.write(batch)
            sink.write(batch)
        assert "private" not in str(failure.value)
        self.assert_holds(target, items, (1, "private"), (2, "private"))

    def test_a_snapshot_goes_on_after_a_restart(self, target: Target, pipeline: Delivering) -> None:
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
    def rows_in(self, target: Target, table: Table) -> Iterable[Row]:
        rows: dict[str, Row] = {}
        for key, value in target.events(table):
            if value and value["after"]:
                rows[str(key)] = value["after"]
            else:
                rows.pop(str(key), None)
        return rows.values()

    def assert_in_order(self, target: Target, table: Table, events: Sequence[Event]) -> None:
        assert target.events(table) == [(event.key, event.value) for event in events]

    def assert_logged(self, target: Target, table: Table, events: Sequence[Event]) -> None:
        sent = [(event.key, event.value) for event in events]
        assert _by_key(target.events(table)) == _by_key(sent)

    def test_each_event_arrives_once_and_unchanged(
        self, target: Target, pipeline: Delivering
    ) -> None:
        items = pipeline.table()
        events = [items.snapshot(1, "a"), items.insert(2, "b"), *items.delete(1), items.truncate()]
        events += [items.update(2, "same"), items.update(2, "same")]
        pipeline.write(events)
        self.assert_logged(target, items, events)

    def test_rows_arrive_as_they_were_shaped(self, target: Target) -> None:
        pipeline = Delivering(target.sink, [{"type": "Shape", "deletes": "flag_and_tombstone"}])
        items = pipeline.table()
        events = pipeline.shaped([items.insert(1, "a"), *items.delete(1)])
        with pipeline.open() as sink:
            sink.write(events)
        self.assert_logged(target, items, events)


class MirrorContract(SinkContract):
    def rows_in(self, target: Target, table: Table) -> Iterable[Row]:
        return target.rows(table)

    def test_many_inserts_that_come_again_overwrite_their_rows(
        self, target: Target, pipeline: Delivering
    ) -> None:
        items, rows = pipeline.table(), [(id_, "new") for id_ in range(300)]
        pipeline.write([items.insert(150, "old")], [items.insert(*row) for row in rows])
        self.assert_holds(target, items, *rows)

    def test_a_truncate_removes_only_what_came_before_it(
        self, target: Target, pipeline: Delivering
    ) -> None:
        items, notes = pipeline.table(), pipeline.table("notes")
        pipeline.write(
            [items.insert(1, "a"), notes.insert(1, "kept")],
            [items.insert(2, "b"), items.truncate(), items.insert(3, "c")],
        )
        self.assert_holds(target, items, (3, "c"))
        self.assert_holds(target, notes, (1, "kept"))

    def test_a_new_snapshot_removes_the_rows_that_it_lacks(
        self, target: Target, pipeline: Delivering
    ) -> None:
        items = pipeline.table()
        pipeline.write([items.insert(1, "a"), items.insert(2, "gone")])
        with pipeline.open() as sink:
            sink.begin_snapshot([items.schema])
            sink.write([items.snapshot(1, "a"), items.snapshot(3, "c")])
            sink.end_snapshot([items.schema])
        self.assert_holds(target, items, (1, "a"), (3, "c"))

    def test_a_snapshot_over_several_runs_removes_exactly_the_stale_rows(
        self, target: Target, pipeline: Delivering
    ) -> None:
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

    def test_snapshot_rows_outside_a_snapshot_remove_nothing(
        self, target: Target, pipeline: Delivering
    ) -> None:
        items = pipeline.table()
        pipeline.write([items.insert(1, "a"), items.insert(2, "b")])
        with pipeline.open() as sink:
            sink.write([items.snapshot(2, "again")])
            sink.end_snapshot([items.schema])
        self.assert_holds(target, items, (1, "a"), (2, "again"))


def _by_key(events: Iterable[tuple[Json, Json]]) -> dict[str, list[Json]]:
    values = defaultdict(list)
    for key, value in events:
        values[str(key)].append(value)
    return values
