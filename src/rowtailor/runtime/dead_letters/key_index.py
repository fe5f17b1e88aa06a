"""An index of waiting dead letters by key, to notice when a newer change supersedes one."""

from collections.abc import Iterable
from dataclasses import dataclass

from rowtailor.compiler.kernels import drop_field
from rowtailor.events.arrays import to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import DELETE, TOMBSTONE, TRUNCATE, Json
from rowtailor.events.jsontext import ENCODER
from rowtailor.runtime.dead_letters.record import StoredEvent

_ANY_ROW = b"*"
_NO_ROW = b""


@dataclass(frozen=True, slots=True)
class _Entry:
    number: int
    destination: str
    rows: frozenset[bytes]
    is_delete: bool


class KeyIndex:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._ids: dict[str, dict[bytes, set[str]]] = {}
        """The letters' ids, by destination and key."""

    def __bool__(self) -> bool:
        return bool(self._entries)

    def watch(self, id_: str, number: int, event: StoredEvent, keys: list[Json] | None) -> None:
        self.forget([id_])
        rows = frozenset([_ANY_ROW] if keys is None else [*map(_to_row, keys)] or [_NO_ROW])
        self._entries[id_] = _Entry(number, event.destination, rows, event.op == DELETE)
        for row in rows:
            self._ids.setdefault(event.destination, {}).setdefault(row, set()).add(id_)

    def forget(self, ids: Iterable[str]) -> None:
        for id_ in ids:
            if entry := self._entries.pop(id_, None):
                by_row = self._ids[entry.destination]
                for row in entry.rows:
                    by_row[row].remove(id_)
                    if not by_row[row]:
                        del by_row[row]

    def of_destination(self, destination: str) -> set[str]:
        return set().union(*self._ids.get(destination, {}).values())

    def superseded_by(self, shaped: Iterable[RecordBatch], offset: int) -> set[str]:
        """The ids of the letters whose row one of these records changes later.

        `offset` turns a record's number into the number that its letter would have.
        """
        found: set[str] = set()
        for records in shaped:
            routing = records.table.routing
            destination = routing.origin if routing else records.destination
            # An outbox's messages all count, so none supersedes another.
            if not (by_row := self._ids.get(destination)) or (routing and routing.is_outbox):
                continue
            tag = routing and routing.tag
            keys = to_values(drop_field(records.keys, tag.field) if tag else records.keys)
            for number, op, key in zip(records.numbers, records.ops, keys, strict=True):
                if op == TRUNCATE:
                    ids = self.of_destination(destination)
                else:
                    ids = {*by_row.get(_to_row(key), ()), *by_row.get(_ANY_ROW, ())}
                for id_ in ids:
                    entry = self._entries[id_]
                    # The tombstone that follows a delete does not supersede that delete.
                    is_own_tombstone = entry.is_delete and op == TOMBSTONE
                    if entry.number < offset + number and not is_own_tombstone:
                        found.add(id_)
        return found


def _to_row(key: Json) -> bytes:
    return ENCODER.encode(sorted(key.items()) if isinstance(key, dict) else key)
