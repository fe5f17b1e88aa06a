"""The events that a database and Debezium would make of a change to a row."""

from collections.abc import Callable

from rowtailor.events.event import (
    DELETE,
    DELETED_FLAG,
    INSERT,
    NEW_KEY_HEADER,
    OLD_KEY_HEADER,
    SNAPSHOT,
    TOMBSTONE,
    TRUNCATE,
    UPDATE,
    Event,
    Json,
    Row,
)
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema
from rowtailor.events.types import ANY, FieldType
from rowtailor.events.unavailable import placeholder_for

_LSN = 24_023_128
_ZEROS = {"string": "", "bytes": "AA==", "boolean": False, "array": [], "struct": None, "map": {}}


class Sender:
    def __init__(
        self,
        table: TableSchema,
        pipeline: str,
        now_ms: int,
        database: str | None = None,
        fill: Callable[[str, FieldType], Json] = lambda name, type_: _invented(type_),
    ) -> None:
        """`fill` gives a value for a required field of which nothing is known."""
        self._table, self._pipeline, self._database, self._fill = table, pipeline, database, fill
        self._times = {"ts_ms": now_ms, "ts_us": now_ms * 10**3, "ts_ns": now_ms * 10**6}
        self._key_types = table.key.fields if table.key else {}
        self.carried = frozenset(self._key_types) if table.identity is None else table.identity
        self.is_full = table.identity is not None and self.carried >= table.row.fields.keys()

    def update(self, old: Row, new: Row) -> list[Event]:
        old_key, new_key = self._key_of(old), self._key_of(new)
        if old_key != new_key:
            *deletes, insert = events = [*self.delete(old), self.change(INSERT, None, new)]
            insert.headers = {OLD_KEY_HEADER: old_key}
            for event in deletes:
                event.headers = {NEW_KEY_HEADER: new_key}
            return events
        has_before = self.is_full or any(old.get(name) != new.get(name) for name in self.carried)
        return [self.change(UPDATE, old if has_before else None, new)]

    def delete(self, row: Row) -> list[Event]:
        table = self._table
        tombstone = Event(table.destination, self._key_of(row), None, None, TOMBSTONE, table)
        if table.shape == "envelope":
            return [self.change(DELETE, row, None), tombstone]
        return [self.change(DELETE, row, None) if DELETED_FLAG in row else tombstone]

    def truncate(self) -> Event:
        event = self.change(TRUNCATE, None, None)
        event.key = None
        return event

    def change(self, op: str, before: Row | None, after: Row | None) -> Event:
        table, key = self._table, self._key_of(after or before or {})
        if after is not None and op != SNAPSHOT:
            unsent = (name for name, caveat in table.caveats.items() if caveat == "unsent")
            after = after | {name: placeholder_for(table.row.fields[name]) for name in unsent}
        images: Row = {"before": before and self._as_logged(before), "after": after}
        known = {**self._times, "op": op, "source": self._source(op)}
        if table.shape == "row":
            row = after or images["before"] or {}
            flags = {DELETED_FLAG: str(op == DELETE).lower(), "__op": op}
            value = {name: flags.get(name, cell) for name, cell in row.items()}
        else:
            if table.row.wire == "string":
                images = {"before": None, "after": after and ENCODER.encode(after).decode()}
            value = self._filled(table.value, known | images)
        return Event(table.destination, key, value, None, op, table)

    def _key_of(self, row: Row) -> Row | None:
        types = self._key_types.items()
        return {n: row[n] if n in row else self._fill(n, type_) for n, type_ in types} or None

    def _as_logged(self, row: Row) -> Row:
        columns = self._table.row.fields.items()
        return {n: row[n] if n in self.carried else _invented(type_) for n, type_ in columns}

    def _source(self, op: str) -> Row:
        schema, _, name = self._table.name.rpartition(".")
        known = {
            "version": "3.6.3.Final",
            "connector": self._table.connector,
            "name": self._pipeline,
            "snapshot": "true" if op == SNAPSHOT else "false",
            "db": self._database or schema,
            "schema": schema,
            "collection" if self._table.connector == "mongodb" else "table": name,
            **self._times,
        }
        if self._table.connector == "postgresql":
            known |= {"sequence": f'[null,"{_LSN}"]', "txId": 7301, "lsn": _LSN}
        return self._filled(self._table.value.fields.get("source", ANY), known)

    def _filled(self, struct: FieldType, known: Row) -> Row:
        unknown = {n: t for n, t in struct.fields.items() if n not in known and not t.optional}
        required = {name: self._fill(name, type_) for name, type_ in unknown.items()}
        fields = {name: known.get(name, required.get(name)) for name in struct.fields}
        return fields | known if struct.is_open else fields


def _invented(type_: FieldType) -> Json:
    """What Debezium puts where PostgreSQL sent nothing."""
    if type_.optional:
        return None
    if type_.default is not None:
        return type_.default
    is_moment = type_.name == "io.debezium.time.ZonedTimestamp"
    return "1970-01-01T00:00:00Z" if is_moment else _ZEROS.get(type_.wire, 0)
