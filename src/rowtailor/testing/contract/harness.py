"""Writes events that are made by hand to a sink, for the contract's tests."""

import json
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any
from uuid import uuid4

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.event import (
    DELETE,
    INSERT,
    SNAPSHOT,
    TOMBSTONE,
    TRUNCATE,
    UPDATE,
    Event,
    Json,
    Row,
)
from rowtailor.events.protocols import Sink
from rowtailor.events.table import TableSchema, to_destination
from rowtailor.events.types import TEXT, FieldType
from rowtailor.plan.shaper import Shaper
from rowtailor.spec.load import validate_spec
from rowtailor.spec.pipeline import sink_context_of

INT = FieldType("int32", optional=False)


class Target:
    """The place that a sink writes to."""

    sink: dict[str, Any]
    """What stands under `sink` in a spec."""

    failure: type[Exception] = RowtailorError
    """What `write` raises while the target is `away`: `Outage`, if waiting can mend it."""

    def away(self) -> AbstractContextManager[object]:
        """A context manager, inside which writes to the open sink fail."""
        raise NotImplementedError

    def events(self, table: "Table") -> list[tuple[Json, Json]]:
        """For a log: the (key, value) of each event at `table.destination`, in order per key."""
        raise NotImplementedError

    def rows(self, table: "Table") -> Iterable[Row]:
        """For a mirror: the rows of `table.name` in any order, as dicts of the source's columns."""
        raise NotImplementedError


class Table:
    """Makes the events of a table that has an integer key and text columns."""

    def __init__(self, pipeline: str, name: str, columns: Sequence[str]) -> None:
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

    def row(self, *cells: Json) -> Row:
        return dict(zip(self._columns, cells, strict=True))

    def snapshot(self, *cells: Json) -> Event:
        return self._event(SNAPSHOT, None, self.row(*cells))

    def insert(self, *cells: Json) -> Event:
        return self._event(INSERT, None, self.row(*cells))

    def update(self, *cells: Json) -> Event:
        return self._event(UPDATE, None, self.row(*cells))

    def delete(self, id_: int) -> list[Event]:
        """A delete that carries only the key, and its tombstone."""
        delete = self._event(DELETE, dict.fromkeys(self._columns) | {self.key: id_}, None)
        return [delete, Event(self.destination, delete.key, None, None, TOMBSTONE, self.schema)]

    def truncate(self) -> Event:
        return self._event(TRUNCATE, None, None)

    def _event(self, op: str, before: Row | None, after: Row | None) -> Event:
        image = after or before
        key = image and {self.key: image[self.key]}
        # One position for all, as in a bulk load: only the order can tell which is newer.
        source = {"connector": "postgresql", "table": self.name, "lsn": 4096}
        value = {"before": before, "after": after, "source": source, "op": op}
        return Event(self.destination, key, value, None, op, self.schema)


class Flushing:
    """A sink that takes a list of events, and flushes after each write."""

    def __init__(self, sink: Sink) -> None:
        self.sink, self._batch = sink, Batch([])

    def __getattr__(self, name: str) -> Any:
        return getattr(self.sink, name)

    def write(self, events: Sequence[Event]) -> None:
        # A run that retries gives the sink the same batch again.
        if [*map(id, events)] != [*map(id, self._batch.events)]:
            self._batch = Batch.from_events(events)
        self.sink.write(self._batch)
        self.sink.flush()

    def close(self) -> None:
        self.sink.close()


class Delivering:
    """A pipeline whose events are made by hand. Its name is new, and so are its destinations."""

    def __init__(self, sink: dict[str, Any], transforms: Sequence[Row] = ()) -> None:
        self.name = f"shop_{uuid4().hex[:8]}"
        self._spec = validate_spec({"name": self.name, "sink": sink, "transforms": [*transforms]})
        self._shaper = Shaper(self._spec)

    def table(self, name: str = "items", columns: Sequence[str] = ("id", "label")) -> Table:
        return Table(self.name, name, columns)

    def open(self) -> AbstractContextManager[Flushing]:
        return closing(Flushing(self._spec.sink.open(sink_context_of(self._spec))))

    def shaped(self, events: Sequence[Event]) -> Sequence[Event]:
        return self._shaper.shape_events(events)

    def write(self, *batches: Sequence[Event]) -> None:
        """One run: open the sink, write each batch, and close it."""
        with self.open() as sink:
            for batch in batches:
                sink.write(self.shaped(batch))


def events_in(lines: Iterable[str | bytes], table: Table) -> list[tuple[Json, Json]]:
    """What `Target.events` gives, from events in the format of files."""
    events = (json.loads(line) for line in lines)
    return [(e["key"], e["value"]) for e in events if e["destination"] == table.destination]
