"""A shop that never stops changing. Each seed gives one sequence of transactions."""

import random
import threading
import time
from contextlib import contextmanager, suppress

import psycopg

SETUP = """
CREATE TABLE pulse (id int PRIMARY KEY, beat bigint);
INSERT INTO pulse VALUES (1, 0);
CREATE TABLE docs (
    id int PRIMARY KEY, n int, body text, scan bytea, tags text[], facts jsonb,
    price numeric(30, 8), ratio double precision, due date, seen timestamptz
);
ALTER TABLE docs ALTER body SET STORAGE EXTERNAL, ALTER scan SET STORAGE EXTERNAL,
    ALTER tags SET STORAGE EXTERNAL;
CREATE TABLE tickets (id int PRIMARY KEY, n int, state text NOT NULL, body text);
ALTER TABLE tickets ALTER body SET STORAGE EXTERNAL, REPLICA IDENTITY FULL;
CREATE TABLE "order lines" (
    id int, "select" text DEFAULT 'a''b', n int, state text NOT NULL, PRIMARY KEY (id, "select")
);
CREATE TABLE visits (n int, body text);
ALTER TABLE visits REPLICA IDENTITY FULL;
CREATE TABLE ledger (id int PRIMARY KEY, n int, body text);
ALTER TABLE ledger ALTER body SET STORAGE EXTERNAL;
"""
KEYED = ("docs", "tickets", '"order lines"')
FILTERED = ("tickets", '"order lines"')
TABLES = (*KEYED, "visits", "ledger")
CHUNK_ROWS = 20
"""The tables are small, so only small chunks let kills and writes land inside a snapshot."""

_LEDGER_IDS = 3000
"""A third of them are taken. The table changes only around the chunk that is being read."""

_IDS = 400
"""Few, so that a key that one row has left is soon taken by another."""
_MOST_ADDED_COLUMNS = 12
_ADDED = ("int", "text", "numeric(9, 3)", "int DEFAULT 7", "text NOT NULL DEFAULT 'it''s'", "uuid")
_SMALL_VALUES = {
    "price": ("0", "-0.00000001", "1234567890123456789012.12345678", None),
    "ratio": ("0.1", "NaN", "-Infinity", "5e-324", None),
    "due": ("2024-02-29", "infinity", "0044-03-15 BC", "12345-06-07", None),
    "seen": ("2026-01-01 10:00:00.000001+05", "-infinity", "1969-12-31 23:59:59.5Z", None),
    "facts": ('{"a": [1.10, null]}', '"tab\\t"', "null", None),
}


class Workload:
    def __init__(self, server, seed):
        self.transactions = self.aimed_changes = 0
        self.read_up_to = lambda: None
        """Gives the last id that the ledger's snapshot has sent, while one is under way."""
        self._aim = random.Random(f"aim {seed}")
        self.server = server
        self._random = random.Random(seed)
        self._turn = threading.Lock()
        self._ended = threading.Event()
        self._allowed = threading.Semaphore(0)
        self._failure = None
        self._connection = None
        self._added = 0
        self._actions = {
            self._insert: 25,
            self._touch: 20,
            self._rewrite: 6,
            self._change_state: 12,
            self._change_key: 12,
            self._swap_keys: 8,
            self._shift_keys: 1,
            self._delete: 6,
            self._visit: 8,
            self._load: 1,
            self._truncate: 0.25,
            self._add_column: 0.2,
            self._widen: 0.03,
        }

    def prepare(self):
        """Make the tables, with rows for the first snapshot."""
        with self.server.connect() as connection:
            connection.execute(SETUP)
            connection.execute(
                "INSERT INTO ledger SELECT n, 0, repeat(md5(n::text), 70)"
                f" FROM generate_series(0, {_LEDGER_IDS}, 3) n"
            )
        for _ in range(150):
            self._transact()

    def allow(self, transactions):
        """Without a limit, a slow machine's pipeline would fall ever further behind."""
        self._allowed.release(transactions)

    @contextmanager
    def running(self):
        thread = threading.Thread(target=self._run)
        thread.start()
        try:
            yield
        finally:
            self._ended.set()
            thread.join()
            self._connection.close()

    @contextmanager
    def paused(self):
        with self._turn:
            if self._failure:
                raise self._failure
            yield

    def _run(self):
        while not self._ended.wait(0.03):
            is_allowed = self._allowed.acquire(blocking=False)
            with self._turn:
                try:
                    if (last_read := self.read_up_to()) is not None:
                        self._change_chunk(last_read)
                    if is_allowed:
                        self._transact()
                except psycopg.OperationalError:
                    time.sleep(0.1)
                except Exception as error:
                    self._failure = error
                    return

    def _connect(self):
        if self._connection is None or self._connection.closed:
            self._connection = self.server.connect(prepare_threshold=None)

    def _change_chunk(self, last_read):
        """Change rows of the chunks that come next. No change sends a row's large value."""
        self._connect()
        aim = self._aim

        def near():
            return last_read + aim.randint(-3, 3 * 3 * CHUNK_ROWS)

        def row(id_):
            return f"id = (SELECT min(id) FROM ledger WHERE id >= {id_})"

        read, anywhere = aim.randint(-50, max(last_read, 0)), aim.randint(0, _LEDGER_IDS + 50)
        statements = (
            f"UPDATE ledger SET n = n + 1 WHERE id BETWEEN {(low := near())} AND {low + 20}",
            f"DELETE FROM ledger WHERE {row(near())}",
            f"INSERT INTO ledger VALUES ({near()}, 0, repeat('{aim.random()}', 200))",
            f"UPDATE ledger SET id = {read} WHERE {row(near())}",
            f"UPDATE ledger SET id = {near()} WHERE {row(read)}",
            f"UPDATE ledger SET id = {near()} WHERE {row(anywhere)}",
            f"UPDATE ledger SET id = {anywhere} WHERE {row(near())}",
        )
        with self._connection.transaction():
            for statement in aim.choices(statements, k=3):
                with suppress(psycopg.errors.UniqueViolation), self._connection.transaction():
                    self.aimed_changes += self._connection.execute(statement).rowcount
            time.sleep(aim.choice((0, 0, 0.03)))  # It may be open while the chunk is read.

    def _transact(self):
        self._connect()
        actions = self._random.choices(
            list(self._actions), list(self._actions.values()), k=self._random.randint(1, 6)
        )
        with self._connection.transaction():
            for action in actions:
                # A key that is taken undoes that one action.
                with suppress(psycopg.errors.UniqueViolation), self._connection.transaction():
                    action(self._random.choice(KEYED))
            self._execute("UPDATE pulse SET beat = beat + 1")
            if self._random.random() < 0.03:
                raise psycopg.Rollback
        self.transactions += 1

    def _execute(self, sql, *parameters):
        self._connection.execute(sql, parameters or None)

    def _id(self):
        return self._random.randrange(_IDS)

    def _some_row(self, table):
        return f"(SELECT min(id) FROM {table} WHERE id >= {self._id()})"

    def _large(self):
        return self._random.randbytes(1100).hex() + self._random.choice(("", "\\\n\t'é🦊"))

    def _values(self, table):
        values = {"n": self._random.randrange(1000)}
        if table in FILTERED:
            values["state"] = self._random.choice(("open", "open", "shut"))
        if table != '"order lines"':
            values["body"] = self._random.choice((self._large(), self._large(), "", None))
        if table == "docs":
            values |= {"scan": self._large().encode(), "tags": [self._large(), None, "a,b"]}
            values |= {name: self._random.choice(cells) for name, cells in _SMALL_VALUES.items()}
        return values

    def _insert(self, table, **chosen):
        values = {"id": self._id()} | self._values(table) | chosen
        places = ", ".join(["%s"] * len(values))
        self._execute(
            f"INSERT INTO {table} ({', '.join(values)}) VALUES ({places})", *values.values()
        )

    def _touch(self, table):
        """Leaves the large values unchanged, so that PostgreSQL does not send them."""
        first = self._id()
        last = first + self._random.choice((3, 3, 3, 60))
        self._execute(f"UPDATE {table} SET n = n + 1 WHERE id BETWEEN {first} AND {last}")

    def _rewrite(self, table):
        name, value = self._random.choice(list(self._values(table).items()))
        self._execute(f"UPDATE {table} SET {name} = %s WHERE id = {self._some_row(table)}", value)

    def _change_state(self, _):
        table = self._random.choice(FILTERED)
        flipped = "CASE state WHEN 'open' THEN 'shut' ELSE 'open' END"
        self._execute(f"UPDATE {table} SET state = {flipped} WHERE id = {self._some_row(table)}")

    def _change_key(self, table):
        self._execute(f"UPDATE {table} SET id = {self._id()} WHERE id = {self._some_row(table)}")

    def _swap_keys(self, table):
        query = f"SELECT {self._some_row(table)}, {self._some_row(table)}"
        one, other = self._connection.execute(query).fetchone()
        if one is not None and other is not None:
            for old, new in ((one, -1), (other, one), (-1, other)):
                self._execute(f"UPDATE {table} SET id = {new} WHERE id = {old}")

    def _shift_keys(self, table):
        """Out of the range of keys and back again, in reverse."""
        self._execute(f"UPDATE {table} SET id = -2 - id WHERE id < {_IDS}")
        self._execute(f"UPDATE {table} SET id = id + 1 + {_IDS} WHERE id < 0")

    def _delete(self, table):
        self._execute(f"DELETE FROM {table} WHERE id = {self._some_row(table)}")

    def _visit(self, _):
        for _ in range(self._random.randint(1, 3)):
            self._execute("INSERT INTO visits (n, body) VALUES (1, 'the same')")

    def _load(self, table):
        """COPY gives many rows one log position, and a large one spans batches."""
        count = self._random.choice((50, 300, 300, 1500, 1500, 1500, 12_000))
        if self._random.random() < 0.3:
            return self._copy("visits", "n, body", [(2, "the same")] * min(count, 1500))
        self._execute(f"DELETE FROM {table} WHERE id >= {_IDS}")
        ids = range(_IDS, _IDS + count)
        if table in FILTERED:
            return self._copy(table, "id, state", [(n, "open" if n % 3 else "shut") for n in ids])
        return self._copy(table, "id, n", [(n, n % 7) for n in ids])

    def _copy(self, table, columns, rows):
        with self._connection.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def _truncate(self, _):
        self._execute(f"TRUNCATE {self._random.choice((*KEYED, 'visits'))}")

    def _add_column(self, table):
        if self._added < _MOST_ADDED_COLUMNS:
            self._added += 1
            self._execute(
                f"ALTER TABLE {table} ADD more_{self._added} {self._random.choice(_ADDED)}"
            )
            self._show_columns(table)

    def _widen(self, table):
        self._execute(f"ALTER TABLE {table} ALTER n TYPE bigint")
        self._show_columns(table, n=2**40)

    def _show_columns(self, table, **chosen):
        """PostgreSQL tells of a table's new columns only with its next row."""
        id_ = self._id()
        self._execute(f"DELETE FROM {table} WHERE id = {id_}")
        self._insert(table, id=id_, **chosen, **{"state": "open"} if table in FILTERED else {})
