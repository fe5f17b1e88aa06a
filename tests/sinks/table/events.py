"""Saved events, and a pipeline that mirrors them in this process."""

import itertools
import json
import shutil

from rowtailor.events.batch import Batch
from rowtailor.formats.lines import parse_line
from rowtailor.formats.reader import RecordReader
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import validate_spec
from tests.support.saved import INT, TEXT, column, struct

LONG = column("int64")
_positions = itertools.count(1)


class Table:
    """Writes records as Debezium does, each change at a log position of its own."""

    def __init__(self, name="public.items", key=("id",), *, has_schemas=True, **columns):
        self.name, self.key, self.has_schemas = name, key, has_schemas
        self.columns = ({"id": INT} if "id" in key else {}) | {
            name: type_ or TEXT for name, type_ in columns.items()
        }

    def snapshot(self, stage, *cells):
        return self._record("r", None, self._row(cells), snapshot=stage)

    def insert(self, *cells):
        return self._record("c", None, self._row(cells))

    def update(self, *cells):
        return self._record("u", None, self._row(cells))

    def delete(self, *key):
        before = dict.fromkeys(self.columns) | dict(zip(self.key, key, strict=True))
        delete = self._record("d", before, None)
        return [delete, delete | {"value": None}]

    def truncate(self):
        return self._record("t", None, None)

    def move(self, old_id, *cells):
        """A key change: its delete, its tombstone and its insert."""
        leaving = {"headers": {"__debezium.newkey": {"id": cells[0]}}}
        insert = self.insert(*cells) | {"headers": {"__debezium.oldkey": {"id": old_id}}}
        return [*(record | leaving for record in self.delete(old_id)), insert]

    def _row(self, cells):
        return dict(zip(self.columns, cells, strict=True))

    def _record(self, op, before, after, snapshot="false"):
        schema, table = self.name.split(".")
        source = {"connector": "postgresql", "schema": schema, "table": table}
        source |= {"snapshot": snapshot, "lsn": next(_positions)}
        row, image = struct(**self.columns), after or before
        source_block = struct(connector=TEXT, schema=TEXT, table=TEXT, snapshot=TEXT, lsn=LONG)
        block = struct(before=row, after=row, source=source_block, op=TEXT)
        key_block = struct(**{name: self.columns[name] for name in self.key})
        key = {name: image[name] for name in self.key} if image else None
        return {
            "destination": f"shop.{self.name}".replace(" ", "_"),
            "key": self._wrap(key_block, key) if key else None,
            "value": self._wrap(
                block, {"before": before, "after": after, "source": source, "op": op}
            ),
        }

    def _wrap(self, block, payload):
        return {"schema": block, "payload": payload} if self.has_schemas else payload


VISITS = Table("public.visits", key=(), page=TEXT)


def to_events(records):
    reader = RecordReader("shop")
    events = [reader.read(*parse_line(json.dumps(record).encode())) for record in records]
    return Batch(reader.to_records(events)).events


class Saved:
    """A pipeline from a growing file of events into a mirror."""

    def __init__(self, folder, target):
        self.folder, self.target = folder, target
        self.file = folder / "events.jsonl"
        self.file.touch()
        self.sections = {}

    @property
    def spec(self):
        source = {"type": "file", "paths": [str(self.file)]}
        return {"name": "shop", "source": source, "sink": self.target.sink} | self.sections

    def add(self, *records):
        """Each is a record, or a list of them."""
        flat = (each for part in records for each in (part if type(part) is list else [part]))
        with self.file.open("a") as file:
            file.writelines(json.dumps(record) + "\n" for record in flat)

    def run(self, *records):
        self.add(*records)
        run_pipeline(validate_spec(self.spec), self.folder / "state", until_caught_up=True)
        return self.target

    def run_again(self):
        """Every event once more, as after a crash before the first acknowledgement."""
        shutil.rmtree(self.folder / "state")
        return self.run()
