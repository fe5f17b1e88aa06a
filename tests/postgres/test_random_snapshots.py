"""Seeded writes that are aimed at the chunk being read, with stops, starts and unseen commits."""

import os
from itertools import count
from random import Random

import pytest

from rowtailor.capture import snapshots
from rowtailor.connectors.postgres.native import recent
from tests.postgres.chunked import absent_standby

# Each has its columns, its key, and the key's values for a number `n`.
KEYS = {
    "integer": ("id int", "id", "{n}"),
    "composite": (
        'id text COLLATE "und-x-icu", part int',
        "id, part",
        "(ARRAY['a', 'B', 'á', E'\\\\ \\t', 'Z', ''])[{n} % 6 + 1], {n} / 6",
    ),
    "uuid": ("id uuid", "id", "md5({n}::text)::uuid"),
}
LARGE = "repeat(md5({n}::text), 70)"
ROWS = 90
SEEDS = int(os.environ.get("SNAPSHOT_SEEDS", "6"))


class Writer:
    def __init__(self, random, session, kind):
        self.random = random
        columns, self.key, self.values = KEYS[kind]
        self.numbers = count(1000)
        self.unused = random.sample([n for n in range(ROWS * 12) if n % 10], 900)
        session.execute(f"""
            CREATE TABLE items ({columns}, version int, body text, PRIMARY KEY ({self.key}));
            CREATE TABLE visits (page int, body text);
            ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
            ALTER TABLE items REPLICA IDENTITY {random.choice(["DEFAULT"] * 3 + ["FULL"])};
            ALTER TABLE visits ALTER body SET STORAGE EXTERNAL, REPLICA IDENTITY FULL;
            INSERT INTO items SELECT {self.values.format(n="(n * 10)")}, n, {LARGE.format(n="n")}
                FROM generate_series(1, {ROWS}) n;
            INSERT INTO visits SELECT n % 7, {LARGE.format(n="(n % 2)")}
                FROM generate_series(1, 30) n
        """)

    def transaction(self, rows_read):
        return "; ".join(self._change(rows_read) for _ in range(self.random.randint(1, 3)))

    def _change(self, rows_read):
        random, key, n = self.random, self.key, next(self.numbers)
        place = max(rows_read + random.randint(-3, 10), 0)
        place = random.choice([place] * 3 + [random.randrange(ROWS)])
        aimed = f"ctid = (SELECT ctid FROM items ORDER BY {key} OFFSET {place} LIMIT 1)"
        row, visit = _unlocked("items", aimed), _unlocked("visits", f"page = {n % 7}")
        new, large = self.values.format(n=self.unused.pop()), LARGE.format(n=n)
        changes = {
            f"UPDATE items SET version = {n} WHERE {row}": 5,
            f"UPDATE items SET version = {n}, body = {large} WHERE {row}": 2,
            f"UPDATE items SET version = {n}, body = NULL WHERE {row}": 0.5,
            f"UPDATE items SET ({key}, version) = ({new}, {n}) WHERE {row}": 6,
            f"DELETE FROM items WHERE {row}": 2,
            f"INSERT INTO items VALUES ({new}, {n}, {large})": 2,
            f"INSERT INTO visits VALUES ({n % 7}, {LARGE.format(n=n % 2)})": 2,
            f"UPDATE visits SET page = {n % 5} WHERE {visit}": 0.7,
            f"DELETE FROM visits WHERE {visit}": 0.7,
        }
        return random.choices(list(changes), list(changes.values()))[0]


def _unlocked(table, condition):
    """A commit that waits for the standby keeps its rows locked."""
    return f"ctid = (SELECT ctid FROM {table} WHERE {condition} LIMIT 1 FOR UPDATE SKIP LOCKED)"


@pytest.mark.parametrize(
    ("stepped", "seed"),
    [("debezium" if seed % 6 == 5 else "native", seed) for seed in range(SEEDS)],
    indirect=["stepped"],
)
def test_a_copy_ends_equal_and_never_goes_back(stepped, database, monkeypatch, seed):
    random, kind = Random(seed), list(KEYS)[seed % 3]
    if seed % 5 == 4:
        monkeypatch.setattr(recent, "MOST_BYTES", 3000)
        monkeypatch.setattr(snapshots, "MOST_KEYS", 6)
    with absent_standby(database) as commit_unseen, database.connect() as session:
        writer = Writer(random, session, kind)
        rows_read, has_slot = 0, False
        for _ in range(200):
            is_killed = random.random() < 0.03
            batch = stepped.step(may_store=not is_killed)
            has_slot |= batch.position is not None
            for progress in batch.snapshot_progress:
                rows_read = progress.rows if progress.table == "public.items" else rows_read
            if is_killed:
                stepped.close()
            chance = random.random()
            if chance < 0.5:
                session.execute(writer.transaction(rows_read))
            elif chance < 0.56 and has_slot:
                commit_unseen(writer.transaction(rows_read))
            elif chance < 0.66:
                commit_unseen.release()
            if has_slot and not stepped.state.snapshot_requests():
                unfinished = [each.table for each in stepped.connector().snapshot_progress()]
                if not unfinished or random.random() < 0.005:
                    table = random.choice(["public.items", "public.visits"])
                    stepped.state.request_snapshot(table)
    stepped.catch_up()
    key = "id::text" if kind == "uuid" else writer.key
    stepped.assert_equal("items", f"{key}, version, body")
    stepped.assert_equal("visits")
    assert (stepped.copy.stale, stepped.copy.swept) == ({}, 0)
    assert stepped.connector().snapshot_progress() == []
