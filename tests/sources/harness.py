"""What the contract needs of a source, and a pipeline from one that runs in this process."""

import json
import sqlite3
import threading
from collections import Counter
from contextlib import closing, contextmanager

from rowtailor.runtime.resnapshot import request_resnapshot
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import validate_spec
from rowtailor.verify.run import verify_tables
from tests.support.pipeline import wait_until


class SqlSource:
    """A source for the contract has these methods. A table's rows have an `id`, which is its key, a
    number `n` and a text `note`."""

    prefix = "public"
    """What comes before a table's own name in a spec."""
    key = "id"
    """The name of the key's field in an event, and of the mirror's key column."""

    def __init__(self, database):
        self.database, self.execute = database, database.execute

    @property
    def options(self):
        """The spec's `source`, less its tables."""
        return self.database.source

    def create(self, table, ids=()):
        self.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, n int, note text)")
        self.insert(table, ids)

    def insert(self, table, ids, note="new"):
        if rows := ", ".join(f"({each}, 0, '{note}')" for each in ids):
            self.execute(f"INSERT INTO {table} VALUES {rows}")

    def count_up(self, table, low, high):
        self.execute(f"UPDATE {table} SET n = n + 1 WHERE id BETWEEN {low} AND {high}")

    def move(self, table, old, new):
        self.execute(f"UPDATE {table} SET id = {new} WHERE id = {old}")

    def delete(self, table, id_):
        self.execute(f"DELETE FROM {table} WHERE id = {id_}")

    def add_field(self, table, name, value):
        """Every row gets it."""
        self.execute(f"ALTER TABLE {table} ADD {name} int DEFAULT {value}")

    def rename_field(self, table, old, new):
        self.execute(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")

    def id_below(self, limit):
        """A condition for `resnapshot --where`."""
        return f"id < {limit}"

    def rows(self, table, columns):
        return self.execute(f"SELECT {', '.join(columns)} FROM {table}")


class MySqlSource(SqlSource):
    @property
    def prefix(self):
        return self.database.name

    @property
    def options(self):
        type_ = "mariadb" if self.database.server.is_mariadb else "mysql"
        return self.database.source | {"type": type_}

    def columns(self, table):
        return [name for name, *_ in self.execute(f"SHOW COLUMNS FROM `{table}`")]


class MongoDbSource:
    """A document has its `id` as `_id` too."""

    key = "_id"

    def __init__(self, database):
        self.db, self.prefix, self.options = database.db, database.name, database.source

    def create(self, table, ids=()):
        self.db.create_collection(table, changeStreamPreAndPostImages={"enabled": True})
        self.insert(table, ids)

    def insert(self, table, ids, note="new"):
        if documents := [{"_id": each, "id": each, "n": 0, "note": note} for each in ids]:
            self.db[table].insert_many(documents)

    def count_up(self, table, low, high):
        self.db[table].update_many({"_id": {"$gte": low, "$lte": high}}, {"$inc": {"n": 1}})

    def move(self, table, old, new):
        if document := self.db[table].find_one_and_delete({"_id": old}):
            self.db[table].insert_one(document | {"_id": new, "id": new})

    def delete(self, table, id_):
        self.db[table].delete_one({"_id": id_})

    def add_field(self, table, name, value):
        self.db[table].update_many({}, {"$set": {name: value}})

    def rename_field(self, table, old, new):
        self.db[table].update_many({}, {"$rename": {old: new}})

    def id_below(self, limit):
        return json.dumps({"_id": {"$lt": limit}})

    def rows(self, table, columns):
        return [[document.get(name) for name in columns] for document in self.db[table].find()]


class Copy:
    """A pipeline into a SQLite mirror. `events` are those of its last run."""

    def __init__(self, folder, source):
        self.folder, self.source, self.file = folder, source, folder / "mirror.db"
        self.write()

    def write(self, tables="*", source=None, **spec):
        tables = [f"{self.source.prefix}.{each}" for each in tables.split()]
        source = {**self.source.options, "tables": tables, **(source or {})}
        sink = {"type": "table", "url": f"sqlite:///{self.file}"}
        self.spec = validate_spec({"name": "shop", "source": source, "sink": sink, **spec})
        return self

    def write_log(self, tables="*", source=None, **spec):
        return self.write(
            tables, source, sink={"type": "file", "path": f"{self.file}.jsonl"}, **spec
        )

    def _run(self, on_delivered=lambda batch: None, **options):
        def note(batch):
            self.events += (each for each in batch.events if each.value)
            on_delivered(batch)

        run_pipeline(self.spec, self.folder / "state", on_delivered=note, **options)

    def catch_up(self, **options):
        """Gives each change as its operation and the `id` of its row."""
        self.events = []
        self._run(until_caught_up=True, **options)
        return [(each.op, (each.key or {}).get(self.source.key)) for each in self.events]

    @contextmanager
    def running(self):
        stop, started, self.events, self._failures = threading.Event(), threading.Event(), [], []

        def run():
            try:
                self._run(lambda batch: started.set(), should_stop=stop.is_set)
            except Exception as failure:
                self._failures.append(failure)
                started.set()

        thread = threading.Thread(target=run)
        thread.start()
        try:
            assert started.wait(120)
            yield
        finally:
            stop.set()
            thread.join()
            if self._failures:
                raise self._failures[0]

    def resnapshot(self, table, where=None):
        request_resnapshot(self.spec, self.folder / "state", table, where=where)

    def wait_for_snapshots(self):
        def are_done():
            state = self.folder / "state"
            is_asked = any(state.glob("**/resnapshot/*.json"))
            stored = json.loads(next(state.glob("**/state.json")).read_text())["source"]
            return not (is_asked or stored["snapshots"]) and stored["snapshotted"]

        wait_until(lambda: self._failures or are_done(), 120)

    def verify(self, *, repairs=False):
        """By table, the counts of its missing, extra, different and pending rows, if any."""
        reports = verify_tables(self.spec, self.folder / "state", repairs=repairs)
        counts = {r.table: (r.missing, r.extra, r.different, r.pending) for r in reports}
        return {name.partition(".")[2]: each for name, each in counts.items() if any(each)}

    def in_mirror(self, sql):
        with closing(sqlite3.connect(self.file, timeout=30)) as mirror, mirror:
            return mirror.execute(sql).fetchall()

    def difference(self, table, columns=("id", "n", "note")):
        """The rows that only the source has, and those that only the mirror has."""
        wanted = _counted(self.source.rows(table, columns))
        try:
            found = _counted(self.in_mirror(f"SELECT {', '.join(columns)} FROM {table}"))
        except sqlite3.OperationalError as error:
            return str(error)
        return None if wanted == found else (list(wanted - found)[:5], list(found - wanted)[:5])

    def assert_equal(self, table, *columns):
        difference = self.difference(table, *filter(None, [columns]))
        assert difference is None, (table, difference)

    def wait_until_equal(self, table, *columns):
        given = [*filter(None, [columns])]
        wait_until(lambda: self._failures or not self.difference(table, *given), 120, 0.1)


def _counted(rows):
    return Counter(tuple(None if cell is None else str(cell) for cell in row) for row in rows)
