"""From pgoutput's messages to events, and to the positions between their transactions."""

import time
from base64 import b64encode
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from itertools import groupby

from rowtailor.capture.pending import Pending
from rowtailor.connectors.postgres.native import pgoutput
from rowtailor.connectors.postgres.native.columns import ROWS_AT_ONCE
from rowtailor.connectors.postgres.native.decoder import Decoder, Transaction, with_old_values
from rowtailor.connectors.postgres.native.layouts import Layouts
from rowtailor.connectors.postgres.native.pgoutput import (
    FIRST_TUPLE,
    INSERT,
    Cell,
    Relation,
    read_header,
    read_last_tuple,
)
from rowtailor.connectors.postgres.native.texts import NewLabel
from rowtailor.connectors.postgres.native.walsender import DATA, KEEPALIVE
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.state import to_lsn_text
from rowtailor.diagnostics import RowtailorError
from rowtailor.events import event as ops
from rowtailor.events.bundles import Cells
from rowtailor.events.event import NEW_KEY_HEADER, OLD_KEY_HEADER, Event, Row
from rowtailor.formats.reader import OWN_MESSAGE_PREFIX

_FEWEST_AT_ONCE = 10
_NEW, _KEY, _OLD = b"NKO"
_WITH_NEW_ROW = {INSERT: ops.INSERT, pgoutput.UPDATE: ops.UPDATE}
_ROW_CHANGES = (*_WITH_NEW_ROW, pgoutput.DELETE)


class Stream:
    def __init__(
        self,
        pending: Pending[Position],
        layouts: Layouts,
        metadata: Collection[str] | None,
        answer: Callable[[memoryview], None],
        until: int | None = None,
    ) -> None:
        """With `until`, it ends before the first transaction that commits there or later."""
        self.has_ended = False
        self._pending = pending
        self._layouts = layouts
        self._metadata = metadata
        self._answer = answer
        self._until = until
        self._transaction = transaction = Transaction()
        self._commit_lsn: int | None = None
        self._relations: dict[int, Relation] = {}
        self._decoders: dict[int, Decoder | None] = {}
        self._earlier: dict[int, Decoder | None] = {}
        self._labels: set[str] = set()
        layout = layouts.of_messages()
        self._messages = Decoder(layout, transaction, None) if layout else None

    def feed(self, messages: Sequence[memoryview]) -> None:
        for _, group in groupby(messages, pgoutput.read_signature):
            alike = list(group)
            for message in alike if len(alike) < _FEWEST_AT_ONCE else self._left_over(alike):
                self._take(message)
                if self.has_ended:
                    return

    def describe_again(self) -> None:
        self._earlier |= self._decoders
        self._decoders.clear()

    def _left_over(self, alike: Sequence[memoryview]) -> Iterator[memoryview]:
        for start in range(0, len(alike), ROWS_AT_ONCE):
            if not self._take_together(some := alike[start : start + ROWS_AT_ONCE]):
                yield from some

    def _take_together(self, messages: Sequence[memoryview]) -> bool:
        """False leaves them to be taken one by one, which meets any trouble again and names it."""
        counts = copy(self._transaction.counts)
        try:
            _, kind, oid, tag = read_header(messages[0])
            if kind not in _WITH_NEW_ROW or tag != _NEW or not (decoder := self._decoder_of(oid)):
                return False
            lsns, columns = pgoutput.read_new_rows(messages)
            op = _WITH_NEW_ROW[kind]
            self._pending.events += decoder.to_events(op, columns, Cells(lsns), len(lsns))
        except (*pgoutput.MALFORMED, KeyError, ArithmeticError, NewLabel):
            self._transaction.counts = counts
            return False
        return True

    def _take(self, message: memoryview) -> None:
        try:
            if message[0] == KEEPALIVE:
                self._answer(message)
            elif message[0] == DATA:
                self._dispatch(message)
            else:
                raise ValueError
        except NewLabel as new:
            self._labels.update(new.args)
            self.describe_again()
            self._take(message)
        except RowtailorError:
            raise
        except (*pgoutput.MALFORMED, KeyError) as error:
            raise RowtailorError(
                "The server sent a replication message that is cut short or malformed, after LSN"
                f" {to_lsn_text(self._pending.position.lsn or 0)}.",
                "Check what lies between Rowtailor and the server, and run again. Nothing is lost.",
            ) from error

    def _dispatch(self, message: memoryview) -> None:
        lsn, kind, oid, tag = read_header(message)
        if kind in _ROW_CHANGES:
            if decoder := self._decoder_of(oid):
                self._change(decoder, message, kind, tag, lsn)
        elif kind == pgoutput.BEGIN:
            self._begin(*pgoutput.read_begin(message))
        elif kind == pgoutput.COMMIT:
            self._commit(*pgoutput.read_commit(message))
        elif kind == pgoutput.RELATION:
            self._relations[oid] = pgoutput.read_relation(message)
            self._earlier[oid] = self._decoders.pop(oid, self._earlier.get(oid))
        elif kind == pgoutput.TRUNCATE:
            decoders = filter(None, map(self._decoder_of, pgoutput.read_truncate(message)))
            self._pending.events += [d.to_event(ops.TRUNCATE, None, None, lsn) for d in decoders]
        elif kind == pgoutput.MESSAGE:
            self._message(*pgoutput.read_message(message), lsn)
        elif kind == pgoutput.ORIGIN:
            self._transaction.origin, self._transaction.origin_lsn = pgoutput.read_origin(message)
        elif kind != pgoutput.TYPE:
            raise ValueError

    def _decoder_of(self, oid: int) -> Decoder | None:
        if oid not in self._decoders:
            relation, lsn = self._relations[oid], self._pending.position.lsn or 0
            layout = self._layouts.of_relation(relation, lsn, self._transaction.xid, self._labels)
            # PostgreSQL describes a table anew after each VACUUM, and most often nothing changed.
            if not ((decoder := self._earlier.get(oid)) and decoder.layout is layout):
                decoder = Decoder(layout, self._transaction, self._metadata) if layout else None
            self._decoders[oid] = decoder
        return self._decoders[oid]

    def _begin(self, commit_lsn: int, micros: int, xid: int) -> None:
        if self._commit_lsn is not None:
            raise ValueError
        if self._until is not None and commit_lsn >= self._until:
            self.has_ended = True
            return
        self._commit_lsn, transaction = commit_lsn, self._transaction
        transaction.xid, transaction.micros, transaction.millis = xid, micros, micros // 1000
        transaction.counts = {}

    def _commit(self, start: int, end: int) -> None:
        if start != self._commit_lsn or end <= start:
            raise ValueError
        transaction = self._transaction
        self._commit_lsn = transaction.xid = transaction.counts = None
        transaction.origin = transaction.origin_lsn = None
        transaction.previous_commit = f'"{end}"'
        self._pending.reach(Position(end, self._pending.position.snapshotted))

    def _change(self, decoder: Decoder, message: memoryview, kind: int, tag: int, lsn: int) -> None:
        old = new = None
        if tag == _NEW and kind != pgoutput.DELETE:
            new = read_last_tuple(message, FIRST_TUPLE)
        elif tag in (_KEY, _OLD) and kind == pgoutput.DELETE:
            old = read_last_tuple(message, FIRST_TUPLE)
        elif tag in (_KEY, _OLD) and kind == pgoutput.UPDATE:
            old, new = pgoutput.read_old_and_new(message)
            new = with_old_values(new, old) if pgoutput.UNCHANGED in new else new
        else:
            raise ValueError
        before, after = _to_row(decoder, old, lsn), _to_row(decoder, new, lsn)

        events = self._pending.events
        if before is None or after is None or not _has_new_key(decoder, before, after):
            op = ops.INSERT if kind == INSERT else ops.DELETE if after is None else ops.UPDATE
            events.append(decoder.to_event(op, before, after, lsn))
            if before is not None and after is None:
                events.append(_tombstone(decoder, before, None))
            return
        delete = decoder.to_event(ops.DELETE, before, None, lsn)
        insert = decoder.to_event(ops.INSERT, None, after, lsn)
        delete.headers = {NEW_KEY_HEADER: decoder.to_key(after)}
        insert.headers = {OLD_KEY_HEADER: decoder.to_key(before)}
        events += (
            delete,
            _tombstone(decoder, before, {NEW_KEY_HEADER: decoder.to_key(after)}),
            insert,
        )

    def _message(self, is_transactional: bool, prefix: str, content: bytes, lsn: int) -> None:
        if self._messages is None or prefix == OWN_MESSAGE_PREFIX:
            self._transaction.next_place("", lsn)  # Debezium counts it, delivered or not.
            if prefix != OWN_MESSAGE_PREFIX:
                self._pending.passed_over["logical_message"] += 1
            return
        if not is_transactional:
            self._transaction.micros = time.time_ns() // 1000
            self._transaction.millis = self._transaction.micros // 1000
        event = self._messages.to_event(ops.MESSAGE, None, None, lsn)
        envelope = event.value or {}
        event.key = {"prefix": prefix}
        event.value = {name: envelope[name] for name in ("op", "ts_ms", "source", "transaction")}
        event.value["message"] = {"prefix": prefix, "content": b64encode(content).decode()}
        self._pending.events.append(event)


def _to_row(decoder: Decoder, cells: list[Cell] | None, lsn: int) -> Row | None:
    try:
        return None if cells is None else decoder.to_row(cells)
    except NewLabel:
        raise
    except Exception as error:
        is_whole = cells is not None and len(cells) == len(decoder.layout.cells)
        if is_whole and (blame := decoder.blame(cells or (), lsn)):
            raise blame from error
        raise


def _has_new_key(decoder: Decoder, before: Row, after: Row) -> bool:
    return decoder.knows_old_key and decoder.to_key(before) != decoder.to_key(after)


def _tombstone(decoder: Decoder, before: Row, headers: Row | None) -> Event:
    table = decoder.table
    return Event(table.destination, decoder.to_key(before), None, headers, ops.TOMBSTONE, table)
