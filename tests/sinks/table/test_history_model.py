"""Random transactions, cut and repeated at random, against a plain model of their versions."""

from bisect import bisect_right
from itertools import accumulate, pairwise
from random import Random

import pytest

from rowtailor.events.unavailable import PLACEHOLDER
from rowtailor.testing.contract import Delivering
from tests.sinks.table.mirrors import PostgresMirror
from tests.sinks.table.versions import TICK, at, commit, in_mode, move, read

KEYS = 5


class Source:
    """A table whose `body` is large, and so is left out of an update that does not change it."""

    def __init__(self, table, random, unsent):
        self.table, self.random, self._unsent = table, random, unsent
        self.rows, self.versions, self.last_rows = {}, {}, {}
        self.transactions, self._seconds = [], 1000

    def commit(self):
        random = self.random
        step = random.choice([1, 1, 1, 2, 0, 0, -3])
        self._seconds += step
        before, changes = dict(self.rows), []
        for _ in range(random.choice([1, 1, 2, 3, 6])):
            changes += self._change()
        self.transactions.append(commit(self._seconds, changes))
        for id_ in before.keys() | self.rows.keys():
            if before.get(id_) != self.rows.get(id_):
                self._add_version(id_)

    def _change(self):
        random, table, rows = self.random, self.table, self.rows
        id_, other, dice = random.randrange(KEYS), random.randrange(KEYS), random.random()
        label, body = random.choice(["a", "b", None]), random.choice("xyz")
        if dice < 0.04:
            for each in list(rows):
                self._set(each, None)
            return [table.truncate()]
        if id_ not in rows:
            self._set(id_, (label, body))
            return [table.insert(id_, label, body)]
        if dice < 0.25:
            self._set(id_, None)
            return table.delete(id_)
        if dice < 0.45 and other not in rows:
            self._set(other, (label, body := rows[id_][1]))
            self._set(id_, None)
            return move(table, id_, other, label, PLACEHOLDER if self._unsent else body)
        is_partial = dice < 0.75 and self._unsent
        self._set(id_, (label, rows[id_][1] if is_partial else body))
        return [table.update(id_, label, PLACEHOLDER if is_partial else body)]

    def _set(self, id_, row):
        if row is None:
            self.last_rows[id_] = (id_, *self.rows.pop(id_), at(self._seconds))
        else:
            self.rows[id_], self.last_rows[id_] = row, (id_, *row, None)

    def _add_version(self, id_):
        versions, time = self.versions.setdefault(id_, []), at(self._seconds)
        if versions:
            *values, start, end = versions[-1]
            time = max(time, end or start + TICK)
            versions[-1] = (*values, start, end or time)
        if id_ in self.rows:
            versions.append((id_, *self.rows[id_], time, None))

    def expected(self, mode):
        if mode == "soft_delete":
            return [self.last_rows[id_] for id_ in sorted(self.last_rows)]
        return [each for id_ in sorted(self.versions) for each in self.versions[id_]]


def deliver(pipeline, transactions, random):
    """Each run is killed anywhere, and the next one starts at an earlier transaction."""
    events = [event for each in transactions for event in each]
    starts = list(accumulate(map(len, transactions), initial=0))
    start = reached = 0
    while reached < len(events):
        reached = min(reached + random.randint(1, 40), len(events))
        cuts = random.sample(range(start, reached), min(random.choice([0, 2, 8]), reached - start))
        ends = sorted({start, reached, *cuts})
        pipeline.write(*(events[first:last] for first, last in pairwise(ends)))
        stored = bisect_right(starts, reached) - 1 - random.choice([0, 1, 2, 6])
        start = max(start, starts[max(stored, 0)])


def check(mirror, mode, seed, transactions, *, has_unsent=True):
    random, pipeline = Random(seed), Delivering(in_mode(mirror, mode).sink)
    source = Source(pipeline.table(f"items{seed}", ("id", "label", "body")), random, has_unsent)
    for _ in range(transactions):
        source.commit()
    deliver(pipeline, source.transactions, random)
    assert read(mirror, "id, label, body", source.table.name) == source.expected(mode), seed


@pytest.mark.parametrize("mode", ["history", "soft_delete"])
def test_the_rows_equal_the_model_s(target, mode):
    for seed in range(5 if target.dialect == "sqlite" else 1):
        check(target, mode, seed, transactions=25)


@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 40), marks=pytest.mark.proof)])
def test_postgresql_s_quick_way_gives_the_same_versions(database, monkeypatch, seeds):
    monkeypatch.setattr("rowtailor.connectors.mirror.sink._FEWEST_PLAIN_INSERTS", 1)
    monkeypatch.setattr("rowtailor.connectors.mirror.sink._LONGEST_PAUSE", 0)
    for seed in seeds:
        check(PostgresMirror(database), "history", seed, transactions=40, has_unsent=False)


@pytest.mark.proof
@pytest.mark.parametrize("mode", ["history", "soft_delete"])
def test_the_rows_equal_the_model_s_for_many_seeds(target, mode):
    for seed in range(100, 200 if target.dialect == "sqlite" else 103):
        check(target, mode, seed, transactions=50)
