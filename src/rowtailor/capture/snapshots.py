"""Schedules snapshots: one chunk at a time, between the stream's transactions."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, groupby, pairwise
from typing import cast

from msgspec.structs import replace as changed

from rowtailor.capture.chunks import (
    BadRequest,
    Chunk,
    ChunkReader,
    KeyChange,
    Piece,
    ReadAgain,
    TableChanged,
    TableSnapshot,
)
from rowtailor.capture.cipher import KeyCipher
from rowtailor.capture.held import HeldChanges
from rowtailor.capture.pace import TARGET_S, Pace
from rowtailor.capture.reads import Reads
from rowtailor.capture.state import REPAIR, Key, PipelineState, SnapshotRequest
from rowtailor.diagnostics import to_count
from rowtailor.events.batch import Batch, RecordBatch, SnapshotProgress

log = logging.getLogger(__name__)

REQUEST_INTERVAL_S = 0.5
MOST_KEYS = 50_000
"""If more rows than this have to be read again by key, the table's snapshot starts over."""
_CHUNK_WAIT_S = 0.02


class Snapshots:
    """Lives as long as one stream. Each position that passes it gets the snapshots' progress."""

    def __init__(self, reader: ChunkReader, state: PipelineState, cipher: KeyCipher) -> None:
        self._cipher = cipher
        self._reader, self._state, self._pace = reader, state, Pace(reader.rows_per_second)
        self._unfinished: dict[str, TableSnapshot] = {}
        """By id, in the order in which they are read."""
        self._stored: tuple[TableSnapshot, ...] = ()
        self._position: object | None = None
        """The stream's last position, or None while that is the stored one."""
        self.is_between_transactions = True
        self._reads = Reads(reader)
        self._whole: TableSnapshot | None = None
        """That of a table which is read whole, from its first chunk until its changes flow."""
        self._held = HeldChanges(state.scratch)
        self._last_chunk: Chunk | None = None
        """Ends that table's snapshot, once its rows and the held changes are sent."""
        self._begun: set[str] = set()
        """The tables of which this stream has sent a row."""
        self._requests: list[tuple[object, list[SnapshotRequest]]] = []
        """Positions, each with the requests whose files can go once it is stored."""
        self._taken: set[str] = set()
        self._next_poll = 0.0
        self._rows_read = 0

    def __bool__(self) -> bool:
        return bool(self._unfinished)

    @property
    def is_paused(self) -> bool:
        return self._reads.next is None or not self._pace.is_due

    @property
    def is_in_table(self) -> bool:
        """Whether a table that is read whole is partly delivered. A restart would repeat it all."""
        return self._whole is not None

    def start(self) -> Iterator[Batch]:
        self._stored = unfinished = tuple(self._reader.unfinished())
        return self._add(unfinished, self._new_requests())

    def around(self, batch: Batch) -> Iterator[Batch]:
        """One of the stream's batches, and the chunks that go before or after it."""
        is_idle = not (batch.records or batch.passed_over) and batch.position is None
        if not is_idle:
            yield self._follow(batch)
        chunk = None
        # Other chunks wait for the stream to pass their place, so they need no such priority.
        has_turn = self.is_between_transactions and not (self.is_in_table and batch.has_more)
        if has_turn and self._held and self._reads.next is None:
            yield from self._release()
        elif has_turn:
            is_due = not self._held and time.monotonic() >= self._next_poll
            if is_due and (requests := self._new_requests()):
                self._require_captured(requests)
                yield from self._add([], requests)
            if self._unfinished and self._pace.is_due:
                self._start_next()
                chunk = self._take(0 if batch.records else _CHUNK_WAIT_S)
        if chunk:
            started_at, self._rows_read = time.monotonic(), 0
            yield from self._joined(self._deliver_small_tables(chunk))
            self._pace.count(self._rows_read, time.monotonic() - started_at)
        elif is_idle:
            yield batch

    def acknowledge(self, position: object) -> None:
        if self._requests and self._requests[0][0] is position:
            self._state.forget_requests(self._requests.pop(0)[1])

    def close(self) -> None:
        self._held.close()
        self._reader.close()

    def _new_requests(self) -> list[SnapshotRequest]:
        self._next_poll = time.monotonic() + REQUEST_INTERVAL_S
        # A request that cannot be decrypted stands for its whole table.
        requests = [self._cipher.decrypt(r) or r for r in self._state.snapshot_requests()]
        self._taken &= {each.id for each in requests}
        new = sorted((r for r in requests if r.id not in self._taken), key=lambda r: r.table)
        is_repairing = any(each.is_repair for each in self._stored)
        return [each for each in new if not (is_repairing and each.id.startswith(REPAIR))]

    def _require_captured(self, requests: Sequence[SnapshotRequest]) -> None:
        """A request may be for a table that was made a moment ago."""
        for request in requests:
            if request.table not in self._reader.tables:
                raise TableChanged(request.table)

    def _add(
        self, unfinished: Sequence[TableSnapshot], requests: list[SnapshotRequest]
    ) -> Iterator[Batch]:
        """What was asked for goes first, so that it does not wait for a large table."""
        asked = list(map(_to_snapshot, requests))
        wanted = {each.id: each for each in asked}
        others = [each for each in unfinished if each.id not in wanted]
        given_up, others = [s for s in others if s.is_done], [s for s in others if not s.is_done]
        captured = [s for s in (*wanted.values(), *others) if s.table in self._reader.tables]
        for table in {each.table for each in requests}.difference(self._reader.tables):
            log.warning("%s is not captured, so the request for its snapshot is dropped.", table)
        new = {each.id: each for each in self._reader.plan(captured)} if captured else {}
        # A snapshot that replaces others is for all of their sinks.
        for each in (*asked, *unfinished, *self._unfinished.values()):
            if (planned := new.get(each.id)) and planned.sinks:
                sinks = each.sinks and tuple(sorted({*planned.sinks, *each.sinks}))
                new[each.id] = changed(planned, sinks=sinks)
        for id_ in new:
            self._cancel(id_)
        if tables := {each.table for each in new.values()}:
            log.info("Taking a snapshot of %s.", to_count(len(tables), "table"))
        self._unfinished = new | {n: s for n, s in self._unfinished.items() if n not in new}
        self._stored = tuple(self._unfinished.values())
        if new or requests or given_up:
            position = self._reader.to_position(self._position, self._stored)
            self._taken |= {each.id for each in requests}
            self._requests.append((position, requests))
            progress = to_progress([*given_up, *self._stored])
            yield Batch([], position, snapshot_progress=progress, is_awaited=True)

    def _update(self, snapshot: TableSnapshot) -> None:
        if snapshot.is_done:
            del self._unfinished[snapshot.id]
            if snapshot.request:
                self._next_poll = 0
        else:
            self._unfinished[snapshot.id] = snapshot
        self._stored = tuple(self._unfinished.values())

    def _follow(self, batch: Batch) -> Batch:
        if batch.position is None:
            self.is_between_transactions &= not batch.records
        else:
            self.is_between_transactions, self._position = True, batch.position
            tables, key_changes = self._reader.follow(batch.position)
            for snapshot in (s for s in self._stored if s.table in tables) if tables else ():
                if snapshot.after and not snapshot.has_changed:
                    self._update(snapshot := changed(snapshot, has_changed=True))
                if key_changes and not (self._whole and self._whole.id == snapshot.id):
                    self._follow_keys(snapshot, key_changes)
        if self._whole is not None:
            batch = self._hold(self._whole.table, batch)
        if not self._may_store():
            return replace(batch, position=None, checkpoints=())
        to_position, stored = self._reader.to_position, self._stored
        return replace(
            batch,
            position=batch.position and to_position(batch.position, stored),
            checkpoints=[(n, to_position(each, stored)) for n, each in batch.checkpoints],
        )

    def _hold(self, table: str, batch: Batch) -> Batch:
        flowing: list[RecordBatch] = []
        held: list[RecordBatch] = []
        for records in batch.records:
            number = self._reader.first_to_hold(table, records, bool(self._held or held))
            now, later = (records, None) if number is None else records.split(number)
            flowing += [now] if now else []
            held += [later] if later else []
        if held:
            self._held.put(held, ends_transaction=batch.position is not None)
        return replace(batch, records=flowing)

    def _may_store(self) -> bool:
        """A restart loses the held changes. Only a table's first snapshot can stand for them."""
        whole = self._whole if self._held else None
        return not whole or (not whole.request and self._reader.is_first_snapshot(whole.table))

    def _release(self) -> Iterator[Batch]:
        """Send held changes for a moment. Equal rows of one transaction are told apart by their
        count, so no other change may come between them."""
        deadline, is_between = time.monotonic() + TARGET_S, True
        while self._held and (not is_between or time.monotonic() < deadline):
            records, is_between = self._held.take()
            yield Batch(records, has_more=True)
        if not self._held:
            chunk, self._last_chunk, self._whole = self._last_chunk, None, None
            if chunk:
                yield from self._joined(self._deliver(chunk))
            else:
                yield Batch([], self._reader.to_position(self._position, self._stored))

    def _follow_keys(self, snapshot: TableSnapshot, changes: Sequence[KeyChange]) -> None:
        """A row that moves out of the unread part takes along values that no chunk will bring.

        Only the server can tell which part a key is in, so every such row is read again.
        """
        if snapshot.layout is None and snapshot.id not in self._reads:
            return
        keys: dict[Key, None] = dict.fromkeys(snapshot.keys)
        are_known = True
        for _, old, new in (each for each in changes if each.table == snapshot.table):
            if new is None:
                are_known = False
            elif not snapshot.is_scanned or old in keys:
                keys[new] = None
        if len(keys) > MOST_KEYS or not are_known:
            log.info("Many keys of %s have changed, so its snapshot starts over.", snapshot.table)
            self._cancel(snapshot.id)
            self._update(snapshot.rewound())
        elif len(keys) > len(snapshot.keys):
            self._update(changed(snapshot, keys=tuple(keys)))

    def _start_next(self) -> None:
        self._reads.start(() if self._held else self._stored, self._pace.most_rows)

    def _cancel(self, id_: str) -> None:
        self._reads.cancel(id_)
        if self._whole and self._whole.id == id_ and not self._held:
            self._whole = None

    def _take(self, wait_s: float) -> Chunk | None:
        if self._reads.next is None:
            return None
        snapshot = self._unfinished[self._reads.next]
        try:
            return self._reader.take(snapshot, self._pace.most_rows, wait_s)
        except ReadAgain as again:
            if self.is_in_table:  # The next read brings the delivered rows too.
                snapshot = snapshot.rewound()
            self._cancel(snapshot.id)
            self._update(again.snapshot or snapshot)
            self._reads.pause(snapshot, again)
        except BadRequest as error:
            self._cancel(snapshot.id)
            log.error("The request for some rows of %s is dropped: %s", snapshot.table, error)
            return Chunk(changed(snapshot, is_scanned=True, keys=()), None, iter(()))
        return None

    def _deliver_small_tables(self, chunk: Chunk | None) -> Iterator[Batch]:
        """Deliver a chunk. If it is a whole table, go on to the next tables for a moment."""
        deadline = time.monotonic() + TARGET_S
        while chunk:
            is_whole_table = chunk.snapshot.is_done and not chunk.snapshot.rows
            yield from self._deliver(chunk)
            has_room = self._rows_read < self._pace.most_rows // 4 and time.monotonic() < deadline
            chunk = self._take(_CHUNK_WAIT_S) if is_whole_table and has_room else None

    def _joined(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Join the batches that each end a chunk, so that they take one flush and one position."""
        runs = groupby(batches, lambda each: (each.position is not None, each.sinks))
        for (has_position, _), run in runs:
            if has_position:
                batch = _join(list(run))
                unfinished = cast(tuple[TableSnapshot, ...], batch.position)
                yield replace(batch, position=self._reader.to_position(self._position, unfinished))
            else:
                yield from run

    def _deliver(self, chunk: Chunk) -> Iterator[Batch]:
        """In place of a position, its last batch has the snapshots that are unfinished by then."""
        after = chunk.snapshot
        is_first = self._unfinished[after.id].layout is None
        if not chunk.is_continued:
            self._reads.finish(after.id)
        self._whole = after if chunk.is_continued or self._held else None
        if self._held and after.is_done:
            self._last_chunk, after = chunk, changed(after, is_scanned=False)
        self._update(after)
        self._start_next()  # The server reads the next chunk while this one is delivered.
        whole = [chunk.table] if chunk.table and not after.request else []
        whole = [replace(t, snapshot_scope=after.scope) for t in whole] if after.scope else whole
        last, rows = Batch([], snapshots_begun=whole if is_first else (), sinks=after.sinks), 0
        for piece, stages, is_last in self._mark(chunk, is_first):
            last, rows = replace(last, records=piece.to_records(stages)), rows + piece.rows
            self._rows_read += piece.rows
            if not is_last:
                yield replace(last, has_more=True)
                last = Batch([], sinks=after.sinks)
        if after.request or not chunk.is_by_keys:
            after = changed(after, rows=after.rows + rows)
        if not after.is_done:
            self._update(after)
        if self._last_chunk:
            self._last_chunk = chunk._replace(snapshot=changed(after, is_scanned=True))
        same_table = [each for each in self._stored if each.table == after.table]
        yield replace(
            last,
            position=self._stored if self._may_store() else None,
            snapshots_ended=whole if after.is_done else (),
            snapshot_progress=to_progress(same_table or [after]),
            has_more=self._reads.next is not None,
        )
        if not self._unfinished:
            self._begun.clear()
            self._reader.close()

    def _mark(self, chunk: Chunk, is_first: bool) -> Iterator[tuple[Piece, list[str], bool]]:
        """Mark the rows as Debezium does. Also gives whether each piece is the last.

        After an empty first chunk, no row is marked as the first. A consumer would take the rows
        that were inserted in between for stale.
        """
        snapshot = chunk.snapshot
        for piece, following in pairwise(chain(chunk.pieces, [None])):
            assert piece is not None
            if snapshot.request or chunk.is_by_keys:
                yield piece, ["incremental"] * piece.rows, following is None
                continue
            stages = ["true"] * piece.rows
            if is_first:
                has_begun = self._begun or any(s.rows and not s.request for s in self._stored)
                stages[0] = "first_in_data_collection" if has_begun else "first"
            if following is None and snapshot.is_scanned:
                is_resumed = snapshot.table not in self._begun
                if piece.rows == 1 and not is_first and (is_resumed or snapshot.has_changed):
                    # A consumer that starts here would take a lone last row for the whole table.
                    # So would one behind a filter, and remove the rows that came as changes.
                    yield piece, ["true"], False
                if not self._has_more_tables(snapshot):
                    stages[-1] = "last"
                elif stages[-1] != "first":
                    stages[-1] = "last_in_data_collection"
            is_first = False
            self._begun.add(snapshot.table)
            yield piece, stages, following is None

    def _has_more_tables(self, ended: TableSnapshot) -> bool:
        unread = (s for s in self._stored if not (s.request or s.is_scanned or s.id == ended.id))
        return any(each.rows or self._reader.has_rows(each.table) for each in unread)


def _join(batches: Sequence[Batch]) -> Batch:
    records = [each for batch in batches for each in batch.records]
    starts = accumulate(map(len, records), initial=0)
    return replace(
        batches[-1],
        records=[
            replace(each, numbers=range(start, start + len(each)))
            for each, start in zip(records, starts, strict=False)
        ],
        snapshots_begun=[each for batch in batches for each in batch.snapshots_begun],
        snapshots_ended=[each for batch in batches for each in batch.snapshots_ended],
        snapshot_progress=[each for batch in batches for each in batch.snapshot_progress],
    )


def _to_snapshot(request: SnapshotRequest) -> TableSnapshot:
    is_whole = request.keys is None and request.where is None
    snapshot = TableSnapshot(request.table, None if is_whole else request.id, sinks=request.sinks)
    if request.keys is None:
        return changed(snapshot, where=request.where)
    return changed(snapshot, estimated_rows=len(request.keys), is_scanned=True, keys=request.keys)


def to_progress(snapshots: Iterable[TableSnapshot]) -> list[SnapshotProgress]:
    """One entry a table. A snapshot of all its rows stands for any requests beside it."""
    in_order = sorted(snapshots, key=lambda each: each.request is None)
    return list({each.table: each.progress for each in in_order}.values())
