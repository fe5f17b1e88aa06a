"""From pgoutput's messages to events, and to the positions between their transactions."""

import time
from base64 import b64encode
from collections.abc import Callable, Collection, Sequence

from rowtailor.capture.pending import Pending
from rowtailor.connectors.postgres.native import changes, pgoutput
from rowtailor.connectors.postgres.native.changes import OldRow, RawChange, Tuple
from rowtailor.connectors.postgres.native.converters import NewLabel
from rowtailor.connectors.postgres.native.decoder import Decoder, Transaction
from rowtailor.connectors.postgres.native.mappings import TableMappings
from rowtailor.connectors.postgres.native.pgoutput import FIRST_TUPLE, Relation, read_header
from rowtailor.connectors.postgres.native.recent import RecentChanges
from rowtailor.connectors.postgres.native.walsender import DATA, KEEPALIVE
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.state import Commit, to_lsn_text
from rowtailor.connectors.postgres.watch import CatalogWatch
from rowtailor.diagnostics import RowtailorError
from rowtailor.events import event as ops
from rowtailor.events.arrays import to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import Event
from rowtailor.formats.reader import OWN_MESSAGE_PREFIX

_NEW, _KEY, _OLD = b"NKO"
_WITH_NEW_ROW = {pgoutput.INSERT: ops.INSERT, pgoutput.UPDATE: ops.UPDATE}
_ROW_CHANGES = (*_WITH_NEW_ROW, pgoutput.DELETE)


class Stream:
    def __init__(
        self,
        pending: Pending[Position],
        mappings: TableMappings,
        metadata: Collection[str] | None,
        answer: Callable[[memoryview], None],
        recent: RecentChanges | None = None,
        watch: CatalogWatch | None = None,
    ) -> None:
        self._pending = pending
        self._mappings = mappings
        self._metadata = metadata
        self._answer = answer
        self._recent = recent
        self._watch = watch
        self._last_described: int | None = None
        self._transaction = Transaction(None, 0)
        self._commit_lsn: int | None = None
        self._previous_commit: int | None = None
        self._number = pending.next_number
        self._uncounted = 0
        """Subtract this from a record's number to get Debezium's `total_order`."""
        self._relations: dict[int, Relation] = {}
        self._decoders: dict[int, Decoder | None] = {}
        self._previous_decoders: dict[int, Decoder | None] = {}
        self._labels: set[str] = set()
        self._changes: dict[int, list[RawChange]] = {}
        """The undecoded changes by table OID. They are decoded at the end of `feed`."""
        self._records: list[RecordBatch] = []
        self._checkpoints: list[tuple[int, Position]] = []
        mapping = mappings.of_messages()
        self._messages = Decoder(mapping, None) if mapping else None

    @property
    def is_in_transaction(self) -> bool:
        return self._commit_lsn is not None

    def feed(self, messages: Sequence[memoryview]) -> None:
        try:
            self._read(messages)
            for oid in list(self._changes):
                self._decode(oid, self._changes.pop(oid))
        except (*pgoutput.MALFORMED, KeyError) as error:
            raise RowtailorError(
                "The server sent a replication message that is cut short or malformed, after LSN"
                f" {to_lsn_text(self._pending.position.lsn or 0)}.",
                "Check what lies between Rowtailor and the server, and run again. Nothing is lost.",
            ) from error
        self._pending.add(self._records, self._checkpoints, self._number)
        self._records, self._checkpoints = [], []

    def describe_again(self) -> None:
        self._previous_decoders |= self._decoders
        self._decoders.clear()

    def _read(self, messages: Sequence[memoryview]) -> None:
        """This loop runs for every change, so the commonest kind is handled in place."""
        by_table = self._changes
        for message in messages:
            if message[0] != DATA:
                if message[0] != KEEPALIVE:
                    raise ValueError
                self._answer(message)
                continue
            lsn, kind, oid, tag = read_header(message)
            if tag == _NEW and kind in _WITH_NEW_ROW and oid in by_table:
                number, new, op = self._number, message[FIRST_TUPLE:], _WITH_NEW_ROW[kind]
                total, self._number = number - self._uncounted, number + 1
                by_table[oid].append((number, total, self._transaction, lsn, op, new, None))
            elif kind == pgoutput.BEGIN:
                self._begin(message)
            elif kind == pgoutput.COMMIT:
                self._commit(message)
            elif kind in _ROW_CHANGES:
                self._change(oid, kind, tag, message[FIRST_TUPLE:], lsn)
            else:
                self._other(message, kind, oid, lsn)

    def _begin(self, message: memoryview) -> None:
        commit_lsn, micros, xid = pgoutput.read_begin(message)
        if self._commit_lsn is not None:
            raise ValueError
        self._commit_lsn, self._uncounted = commit_lsn, self._number - 1
        self._transaction = Transaction(xid, micros, self._previous_commit, commit_lsn)
        if self._recent:
            self._recent.xids.append(xid)

    def _commit(self, message: memoryview) -> None:
        start, end = pgoutput.read_commit(message)
        if start != self._commit_lsn or end <= start:
            raise ValueError
        self._commit_lsn, self._previous_commit = None, end
        if self._recent:
            self._recent.last_commit = Commit(end, self._transaction.micros)
        self._checkpoints.append((self._number, Position(end, self._pending.position.snapshotted)))

    def _change(self, oid: int, kind: int, tag: int, tuples: memoryview, lsn: int) -> None:
        # A change to a partition comes under its parent's OID, after descriptions of both.
        described, self._last_described = self._last_described, None
        if self._watch and described is not None and described != oid:
            self._watch.note_partition(oid, described, lsn)
        if (decoder := self._decoder_of(oid, self._transaction)) is None:
            return
        if tag == _NEW and kind != pgoutput.DELETE:
            self._add(oid, lsn, _WITH_NEW_ROW[kind], tuples, None)
            return
        if tag not in (_KEY, _OLD) or kind == pgoutput.INSERT:
            raise ValueError
        if kind == pgoutput.DELETE:
            records = changes.records_of_delete(tuples)
        else:
            records = changes.records_of_update(decoder, *pgoutput.split_old_and_new(tuples))
        for record in records:
            self._add(oid, lsn, *record)

    def _add(self, oid: int, lsn: int, op: str, new: Tuple | None, old: OldRow | None) -> None:
        self._uncounted += op == ops.TOMBSTONE
        change = (
            self._number,
            self._number - self._uncounted,
            self._transaction,
            lsn,
            op,
            new,
            old,
        )
        self._changes.setdefault(oid, []).append(change)
        self._number += 1

    def _other(self, message: memoryview, kind: int, oid: int, lsn: int) -> None:
        self._last_described = oid if kind == pgoutput.RELATION else None
        if kind == pgoutput.RELATION:
            self._decode(oid, self._changes.pop(oid, []))
            self._relations[oid] = pgoutput.read_relation(message)
            self._previous_decoders[oid] = self._decoders.pop(oid, self._previous_decoders.get(oid))
        elif kind == pgoutput.TRUNCATE:
            for truncated in pgoutput.read_truncate(message):
                if self._decoder_of(truncated, self._transaction):
                    self._add(truncated, lsn, ops.TRUNCATE, None, None)
        elif kind == pgoutput.MESSAGE:
            self._message(*pgoutput.read_message(message), lsn)
        elif kind == pgoutput.ORIGIN:
            self._transaction.origin, self._transaction.origin_lsn = pgoutput.read_origin(message)
        elif kind != pgoutput.TYPE:
            raise ValueError

    def _decode(self, oid: int, raw: Sequence[RawChange]) -> None:
        if not raw or (decoder := self._decoder_of(oid, raw[0][2])) is None:
            return
        try:
            self._records.append(changes.to_records(decoder, raw))
        except NewLabel as new:
            # Split in halves, so that the schema changes exactly at the first row with the new
            # label.
            if len(raw) == 1:
                self._labels.update(new.args)
                self.describe_again()
            self._decode(oid, raw[: len(raw) // 2])
            self._decode(oid, raw[len(raw) // 2 :])
        else:
            if self._recent:
                self._recent.record(oid, decoder, raw)

    def _decoder_of(self, oid: int, transaction: Transaction) -> Decoder | None:
        if oid not in self._decoders:
            lsn = transaction.previous_commit or self._pending.position.lsn or 0
            relation = self._relations[oid]
            mapping, watch = None, self._watch
            if not (watch and watch.is_set_aside(oid)):
                mapping = self._mappings.of_relation(relation, lsn, transaction.xid, self._labels)
            if watch and mapping is None:
                watch.note_skipped(oid)
            # PostgreSQL describes a table anew after each VACUUM, and most often nothing changed.
            if not ((decoder := self._previous_decoders.get(oid)) and decoder.mapping is mapping):
                decoder = Decoder(mapping, self._metadata) if mapping else None
            self._decoders[oid] = decoder
        return self._decoders[oid]

    def _message(self, is_transactional: bool, prefix: str, content: bytes, lsn: int) -> None:
        number = self._number
        self._number += 1  # Debezium counts a message even if it is not delivered.
        if prefix == OWN_MESSAGE_PREFIX:
            return
        if self._messages is None:
            self._pending.passed_over["logical_message"] += 1
            return
        transaction, table = self._transaction, self._messages.table
        if not is_transactional:
            transaction = Transaction(None, time.time_ns() // 1000, self._previous_commit)
        total = number - self._uncounted
        metadata = self._messages.to_metadata([ops.MESSAGE], [lsn], [transaction], [total])
        value = dict(to_values(metadata.select(table.value.fields))[0])
        value["message"] = {"prefix": prefix, "content": b64encode(content).decode()}
        event = Event(table.destination, {"prefix": prefix}, value, None, ops.MESSAGE, table)
        self._records.append(RecordBatch.from_events([event], [number]))
