"""A mirror of a PostgreSQL database that runs in this process, and a comparison of the two."""

import json
import threading
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal, InvalidOperation

from rowtailor.connectors.registry import load_connector
from rowtailor.runtime.resnapshot import request_resnapshot
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import validate_spec
from rowtailor.spec.pipeline import pipeline_of

_TABLES = """
    SELECT c.oid::regclass::text, nspname || '.' || relname, relname, relkind = 'p', ARRAY(
        SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
            AND NOT attisdropped AND attgenerated = '' ORDER BY attnum
    )
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname = ANY (%s)
"""


class Copy:
    def __init__(self, folder, database, mirror):
        self.folder, self.database, self.mirror = folder, database, mirror
        self.write()

    def write(self, source=None, **spec):
        source = {**self.database.source, "tables": "public.*", **(source or {})}
        sink = self.mirror.sink if self.mirror else {"type": "file", "path": str(self.folder / "o")}
        self.spec = validate_spec({"name": "shop", "source": source, "sink": sink, **spec})
        return self

    def execute(self, *statements):
        """Each in a transaction of its own."""
        with self.database.connect() as connection:
            for statement in statements:
                connection.execute(statement)

    def catch_up(self):
        """Gives the ids of the snapshot rows that the run delivered, and keeps all its events."""
        self.events = []
        run_pipeline(self.spec, self.folder, until_caught_up=True, on_delivered=self._note)
        ids = (event.key["id"] for event in self.events if event.op == "r")
        return sorted(ids, key=lambda each: (isinstance(each, str), each))

    def _note(self, batch):
        self.events += (each for each in batch.events if each.key and "id" in each.key)

    @contextmanager
    def running(self, **options):
        stop, started, failures = threading.Event(), threading.Event(), []

        def run():
            try:
                options.update(should_stop=stop.is_set, on_delivered=lambda _: started.set())
                run_pipeline(self.spec, self.folder, **options)
            except Exception as failure:
                failures.append(failure)
                started.set()

        thread = threading.Thread(target=run)
        thread.start()
        try:
            assert started.wait(60)
            yield
        finally:
            stop.set()
            thread.join()
            if failures:
                raise failures[0]

    def resnapshot(self, *tables):
        request_resnapshot(self.spec, self.folder, *tables)

    @property
    def set_aside(self):
        return load_connector(*pipeline_of(self.spec, self.folder)).status()["set_aside"]

    def rows(self, table, *columns):
        quote = self.mirror.quote
        rows = self.mirror.query(f"SELECT {', '.join(map(quote, columns))} FROM {quote(table)}")
        return sorted((tuple(map(_plain, row.values())) for row in rows), key=repr)

    def assert_equal(self, schemas=("public",)):
        """In all of the source's columns, of each table that is not set aside."""
        set_aside = self.set_aside
        for sql_name, name, bare, is_partitioned, columns in self.database.execute(
            _TABLES, [list(schemas)]
        ):
            if name not in set_aside:
                listed = ", ".join(f'"{each}"' for each in columns)
                query = f"SELECT {listed} FROM {'' if is_partitioned else 'ONLY'} {sql_name}"
                rows = (tuple(map(_plain, row)) for row in self.database.execute(query))
                assert self.rows(bare, *columns) == sorted(rows, key=repr), (name, columns)


def _plain(value):
    """One spelling for what the four databases give for a value."""
    if isinstance(value, bytes):  # Debezium sends a composite value as the bytes of its text.
        value = value.decode()
    if isinstance(value, str) and value[:1] == "[":
        value = json.loads(value)
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, date | datetime):
        return value.isoformat()
    try:
        number = Decimal(value if isinstance(value, int) else str(value))
    except InvalidOperation:
        return value
    return f"{number.normalize():f}"
