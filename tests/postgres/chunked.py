"""A pipeline that is stepped batch by batch, and a strict consumer of it."""

import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from copy import deepcopy

from rowtailor.connectors.debezium.jvm import start_jvm
from rowtailor.connectors.registry import load_connector
from rowtailor.events.event import OLD_KEY_HEADER
from rowtailor.events.unavailable import Placeholder
from rowtailor.runtime.feed import open_feed
from rowtailor.spec.load import validate_spec
from rowtailor.spec.pipeline import pipeline_of
from tests.support.pipeline import wait_until

_UNKNOWN = "unknown"


class Copy:
    """The tables as a consumer has them. It fails on a snapshot row that is older than it knows.

    Each snapshot has to bring every `body` and every keyless row anew, so none can mend another.
    """

    def __init__(self):
        self.keyed = defaultdict(dict)
        self.deleted = defaultdict(dict)
        self.keyless = defaultdict(Counter)
        self.followed = {}
        """The keyless tables as their first snapshot and the stream give them."""
        self.stale = {}
        self.swept = 0
        self.begun = Counter()

    def apply(self, batch):
        for name in (table.name for table in batch.snapshots_begun):
            self.begun[name] += 1
            self.stale[name] = set(self.keyed[name])
            self.keyless[name].clear()
            for row in self.keyed[name].values():
                row.update({"body": _UNKNOWN} if "body" in row else {})
        for event in batch.events:
            if event.op == "t":
                self.keyed[event.table.name].clear()
            elif event.value:
                (self._apply_keyless if event.key is None else self._apply_keyed)(event)
        for name in (table.name for table in batch.snapshots_ended):
            rows = self.keyed[name]
            self.swept += sum(bool(rows.pop(key, None)) for key in self.stale.pop(name))
            assert not any(_UNKNOWN in row.values() for row in rows.values())
            assert self.followed.setdefault(name, self.keyless[name].copy()) == self.keyless[name]

    def _apply_keyless(self, event):
        name, before, after = event.table.name, event.value["before"], event.value["after"]
        is_followed = name in self.followed and event.op != "r"
        for rows in (self.keyless[name], *[self.followed.get(name)] * is_followed):
            rows -= Counter([tuple(before.values())] if before else [])
            rows += Counter([tuple(after.values())] if after else [])

    def _apply_keyed(self, event):
        name, key, after = event.table.name, repr(event.key), event.value["after"]
        rows, deleted = self.keyed[name], self.deleted[name]
        if after is None:
            deleted[key] = rows.pop(key, {})
            return
        old_key = (event.headers or {}).get(OLD_KEY_HEADER)
        earlier = deleted[repr(old_key)] if old_key else rows.get(key, {})
        if event.op == "r":
            assert key not in deleted, "a deleted row came back"
            assert after.get("version") == earlier.get("version", after.get("version"))
        deleted.pop(key, None)
        self.stale.get(name, set()).discard(key)
        rows[key] = {
            column: earlier.get(column, _UNKNOWN) if type(value) is Placeholder else value
            for column, value in after.items()
        }

    def rows(self, table):
        name = f"public.{table}"
        return Counter(tuple(r.values()) for r in self.keyed[name].values()) + self.keyless[name]


class Stepped:
    def __init__(self, folder, database, engine=None):
        self.folder, self.database, self.engine = folder, database, engine
        if engine == "debezium":
            start_jvm()  # Compiling the bridge must not count against a step's timeout.
        self.copy, self.events = Copy(), []
        self._stored, self._resources, self._feed = Copy(), ExitStack(), None
        self.write()

    def write(self, source=None, **spec):
        source = {**self.database.source, "tables": "public.*", **(source or {})}
        source |= {"engine": self.engine} if self.engine else {}
        self.spec = validate_spec({"name": "shop", "source": source, **spec})
        options, pipeline = pipeline_of(self.spec, self.folder)
        self.state, self.connector = pipeline.state, lambda: load_connector(options, pipeline)
        return self

    def step(self, *, may_store=True, until_caught_up=False):
        """Apply the next batch, and give it. Gives None at the run's end."""
        if self._feed is None:
            feed = open_feed(
                self.spec, self.folder, until_caught_up=until_caught_up, keeps_envelopes=True
            )
            self._feed = self._resources.enter_context(feed)
        if (batch := next(iter(self._feed), None)) is not None:
            self.copy.apply(batch)
            self.events += batch.events
            if may_store and batch.position is not None:
                assert self._feed.acknowledge(batch)
                self._stored = deepcopy(self.copy)
        return batch

    def step_until(self, condition):
        wait_until(lambda: condition() or (self.step() and condition()), 40, step_s=0)

    def step_for(self, seconds):
        end = time.monotonic() + seconds
        self.step_until(lambda: time.monotonic() > end)

    def close(self):
        """Stop. The consumer forgets what came after the last stored position."""
        self._resources.close()
        self._feed, self.copy = None, deepcopy(self._stored)

    def catch_up(self):
        """Stop, run until caught up, and give that run's events."""
        self.close()
        seen = len(self.events)
        wait_until(lambda: self.step(until_caught_up=True) is None, 40, step_s=0)
        self.close()
        return self.events[seen:]

    def read(self, table):
        return [e for e in self.events if e.op == "r" and e.table.name == f"public.{table}"]

    def assert_equal(self, table, columns="*"):
        rows = self.database.execute(f"SELECT {columns} FROM {table}")
        assert self.copy.rows(table) == Counter(rows)


@contextmanager
def absent_standby(database):
    """Gives a function whose commit is in the log, and stays unseen until `release` is called."""
    sessions = []

    def commit(statement):
        session = database.connect()
        session.execute("SET synchronous_commit = on")
        thread = threading.Thread(target=session.execute, args=[statement])
        sessions.append((session, thread))
        query = "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND wait_event = 'SyncRep'"
        thread.start()
        wait_until(
            lambda: not thread.is_alive() or database.execute(query, [session.info.backend_pid])
        )

    def release():
        while sessions:
            session, thread = sessions.pop()
            session.cancel()
            thread.join()
            session.close()

    def set_standby(setting):
        database.execute(f"ALTER SYSTEM {setting}")
        database.execute("SELECT pg_reload_conf()")

    database.execute(f"ALTER DATABASE {database.name} SET synchronous_commit = local")
    set_standby("SET synchronous_standby_names = 'absent'")
    try:
        wait_until(lambda: database.execute("SHOW synchronous_standby_names") == [("absent",)])
        time.sleep(0.1)  # The checkpointer has to hear of it too.
        commit.release = release
        yield commit
    finally:
        release()
        set_standby("RESET synchronous_standby_names")
