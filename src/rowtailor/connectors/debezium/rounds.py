"""The order of a capture, whatever the database: check, snapshot what needs it, then stream."""

import logging
import time
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from typing import Any

from msgspec.structs import replace as changed

from rowtailor.capture.source import Preflight
from rowtailor.connectors.debezium.batcher import Batcher
from rowtailor.connectors.debezium.capture import Capture, CaptureState, Offset, bridge_properties
from rowtailor.connectors.debezium.engine import SCHEMAS, SNAPSHOT_DONE, Engine, Item
from rowtailor.connectors.debezium.jvm import start_jvm
from rowtailor.diagnostics import Outage, RowtailorError, to_count
from rowtailor.events.event import Batch
from rowtailor.events.table import TableSchema, is_table_match

log = logging.getLogger(__name__)

_UPKEEP_INTERVAL_S = 3
# Heartbeats come several times a second, and a take that brings nothing has waited a tenth.
_MOST_SILENT_TAKES = 300


class CapturingSource:
    def __init__(self, capture: Capture, preflight: Preflight, until_caught_up: bool) -> None:
        self._capture = capture
        self._options, self._pipeline = capture.options, capture.pipeline
        self._preflight = preflight
        self._until_caught_up = until_caught_up
        self._has_connected = False
        self._ids: dict[str, str] = {}
        self._schemas: list[TableSchema] = []
        self._bridging: dict[str, str] = {}

    def batches(self) -> Generator[Batch, None, None]:
        with self._capture.connected(may_be_away=self._has_connected):
            self._has_connected = True
            is_done = False
            while not is_done:
                is_done = yield from self._round()

    def acknowledge(self, position: object) -> None:
        assert isinstance(position, CaptureState)
        self._capture.store(position)

    def _round(self) -> Generator[Batch, None, bool]:
        """Capture the tables that match now. Gives False when one has come to need a snapshot."""
        capture, options = self._capture, self._options
        has_offset = capture.state.offset is not None
        self._prepare()
        if options.snapshot == "only":
            if pending := self._pending(capture.state):
                yield from self._snapshot(pending, ())
            log.info("The snapshot is delivered. `rowtailor reset` makes way for another.")
            return True

        unknown = capture.unknown_tables(list(self._ids))
        if has_offset and (unknown or self._pending(capture.state)):
            unknown = yield from self._catch_up(unknown)
        if (pending := self._pending(capture.state)) or unknown or capture.state.offset is None:
            yield from self._snapshot(pending, unknown)
        capture.store(changed(capture.state, patterns=options.full_patterns))
        log.info("Streaming from %s.", capture.read_standing()["position"])
        yield from self._stream((), capture.read_end() if self._until_caught_up else None)
        return self._until_caught_up and not self._needs_snapshot(capture.state)

    def _catch_up(self, unknown: Sequence[str]) -> Generator[Batch, None, list[str]]:
        """Stream up to now, so that a snapshot overlaps little. Gives the tables still unknown."""
        capture, followed = self._capture, self._capture.state.patterns
        added = {t for t in self._ids if not any(is_table_match(t, p) for p in followed)}
        # A snapshot describes a table as it is now, and that may not fit its older changes.
        # But one that a glob has matched since its creation is described in the log.
        if self._options.snapshot == "never":
            unknown = [name for name in unknown if name in added]
        left_out = {*unknown, *added.intersection(self._pending(capture.state))}
        yield from self._stream(left_out, capture.read_end())
        self._prepare()
        return list({*unknown, *capture.unknown_tables(list(self._ids))})

    def _prepare(self) -> None:
        capture, pipeline = self._capture, self._pipeline
        self._ids, discovered, found = capture.survey()
        self._schemas = self._options.as_sent(discovered, pipeline.values)
        metadata = self._preflight(self._schemas, found)
        self._bridging = bridge_properties(pipeline, discovered, metadata)
        capture.prepare()
        state, requests = capture.state, pipeline.state.snapshot_requests()
        asked = [*state.requested, *(request.table for request in requests)]
        requested = [name for name in self._ids if any(is_table_match(name, p) for p in asked)]
        # A table that leaves the spec misses changes, so it needs a snapshot if it comes back.
        kept = {name: id_ for name, id_ in state.snapshotted.items() if name in self._ids}
        capture.store(changed(state, snapshotted=kept, requested=requested))
        pipeline.state.forget_requests(requests)

    def _pending(self, state: CaptureState) -> list[str]:
        wants_all = self._options.snapshot != "never"
        return [
            name
            for name, id_ in self._ids.items()
            if name in state.requested or (wants_all and state.snapshotted.get(name) != id_)
        ]

    def _needs_snapshot(self, state: CaptureState) -> bool:
        known = self._capture.read_table_ids()
        earlier, self._ids = self._ids, {name: known[name] for name in self._options.select(known)}
        if self._pipeline.engine_steps and self._ids != earlier:
            return True
        return bool(self._pending(state) or self._pipeline.state.snapshot_requests())

    def _snapshot(self, names: Sequence[str], unknown: Collection[str]) -> Iterator[Batch]:
        capture = self._capture
        tables = [table for table in self._schemas if table.name in set(names)]
        if names:
            log.info("Taking a snapshot of %s.", to_count(len(names), "table"))

        def finish(kind: int, note: Any) -> CaptureState | None:
            snapshotted = capture.state.snapshotted | {name: self._ids[name] for name in names}
            done = changed(capture.state, snapshotted=snapshotted, requested=[])
            return done if kind == SNAPSHOT_DONE else None

        with self._engine(capture.snapshot_properties(names), None) as engine:
            items: list[Item] = []
            while not any(item[0] in (SCHEMAS, SNAPSHOT_DONE) for item in items):
                yield Batch([])
                items += engine.take()
            if self._options.snapshot != "only":
                anchored = capture.anchored(items, unknown)
                capture.store(changed(anchored, patterns=self._options.full_patterns))
            yield Batch([], snapshots_begun=tables)
            batcher = Batcher(capture.describe, finish)
            while (batch := capture.finished(batcher.to_batch(items))).position is None:
                yield batch
                items = engine.take()
            yield replace(batch, snapshots_ended=tables)

    def _stream(self, without: Collection[str], end: Any) -> Iterator[Batch]:
        """Up to `end`, or without one until a table needs a snapshot."""
        capture, state = self._capture, self._capture.state

        def follow(kind: int, note: Any) -> CaptureState | None:
            nonlocal state
            reached = capture.follow(state, kind, note)
            state = reached or state
            return reached

        def is_at_end() -> bool:
            return end is not None and capture.has_reached(state.offset or {}, end)

        if is_at_end():
            return
        yield Batch([], is_rewound=True)
        batcher, silent_takes = Batcher(capture.describe, follow), 0
        next_upkeep = time.monotonic() + _UPKEEP_INTERVAL_S
        with self._engine(capture.stream_properties(without), state.offset) as engine:
            while not is_at_end():
                items = engine.take()
                silent_takes = 0 if items else silent_takes + 1
                if silent_takes > _MOST_SILENT_TAKES:
                    raise Outage(f"{self._options.title} has stopped sending its log.")
                yield capture.finished(batcher.to_batch(items))
                if time.monotonic() >= next_upkeep:
                    # This also shows a server that is gone, which the engine may not notice.
                    if self._needs_snapshot(state) and end is None:
                        return
                    next_upkeep = time.monotonic() + _UPKEEP_INTERVAL_S

    @contextmanager
    def _engine(
        self, configured: AbstractContextManager[dict[str, str]], offset: Offset | None
    ) -> Iterator[Engine]:
        start_jvm()
        with (
            configured as properties,
            closing(Engine(properties | self._bridging, offset)) as engine,
        ):
            try:
                yield engine
            except RowtailorError:
                # If the server is gone, that is the cause, and this raises an Outage.
                self._capture.read_end()
                raise
