"""A database whose snapshots Debezium takes: each snapshot and stream is one run of the engine.

Its snapshots belong to no exact point in the log. The stream therefore goes on from an offset
before the snapshot, and repeats some changes that the snapshot's rows already show.
"""

from abc import abstractmethod
from collections.abc import Collection, Generator, Sequence
from dataclasses import replace
from typing import Any

from msgspec.structs import replace as changed

from rowtailor.capture.loop import Batches
from rowtailor.connectors.debezium.batcher import Batcher
from rowtailor.connectors.debezium.database import (
    AnyCatalogOptions,
    CaptureState,
    CatalogConnector,
    matches_any,
)
from rowtailor.connectors.debezium.engine import SCHEMAS, SNAPSHOT_DONE, Item, Schemas
from rowtailor.connectors.debezium.properties import (
    bridge_properties,
    to_exact_regex,
    to_include_list,
)
from rowtailor.diagnostics import Outage
from rowtailor.events.batch import Batch
from rowtailor.events.table import TableSchema

# Heartbeats come several times a second, and an empty read has waited a tenth of a second.
_MOST_EMPTY_READS = 300


class WholeSnapshotConnector(CatalogConnector[AnyCatalogOptions]):
    """A batch's position is the whole state once it is delivered."""

    _left_out: Collection[str] = ()
    """The tables that the stream skips while it catches up for their snapshot."""

    @abstractmethod
    def connector_properties(self, *, is_snapshot: bool) -> dict[str, str]: ...

    @abstractmethod
    def describe(self, schemas: Schemas) -> TableSchema: ...

    @abstractmethod
    def state_after(self, state: CaptureState, kind: int, note: Any) -> CaptureState | None:
        """The state after one of the engine's notes, or None if the stream cannot resume there."""

    def finish_batch(self, batch: Batch) -> Batch:
        return batch

    def request_snapshots(self, tables: Sequence[str]) -> None:
        self.stored.update(requested=[*self.state.requested, *tables])

    def prepare(self, metadata: set[str] | None) -> CaptureState | None:
        state, ids = self.state, self.table_ids
        self._bridge_properties = bridge_properties(self.pipeline, self._schemas, metadata)
        self._has_offset = state.offset is not None
        self.stored.update(
            # A table that leaves the spec misses changes, so it needs a snapshot if it comes back.
            snapshotted={name: id_ for name, id_ in state.snapshotted.items() if name in ids},
            requested=[name for name in ids if matches_any(name, state.requested)],
        )
        return None

    def tables_to_snapshot(self) -> list[str] | None:
        needs_start = self.state.offset is None
        return self._unread() or ([] if needs_start and self.options.snapshot != "only" else None)

    def begin_snapshot(self) -> Generator[Batch, None, Any]:
        yield from ()
        if not self._has_offset:
            return None
        added = {name for name in self.table_ids if not matches_any(name, self.state.patterns)}
        self._left_out = added.intersection(self._unread())
        return self.read_log_end()

    def snapshot(self, names: Sequence[str]) -> Batches:
        ids = {name: self.table_ids[name] for name in names}
        schemas = [table for table in self._schemas if table.name in ids]
        tables = self.options.as_sent(schemas, self.pipeline.values)
        properties = self._properties((), is_snapshot=True) | {
            "snapshot.mode": "initial_only" if names else "no_data",
            "snapshot.include.collection.list": ",".join(map(to_exact_regex, names)),
        }
        with self._engine(properties) as engine:
            items: list[Item] = []
            while not any(item[0] in (SCHEMAS, SNAPSHOT_DONE) for item in items):
                yield Batch([])
                items += engine.take()
            start = self.state
            if self.options.snapshot != "only":
                start = changed(start, patterns=self.options.full_patterns)
            if start != self.state:
                yield Batch([], position=start)
            yield Batch([], snapshots_begun=tables)
            done = changed(start, snapshotted=start.snapshotted | ids, requested=[])
            batcher = Batcher(
                self.describe, lambda kind, _: done if kind == SNAPSHOT_DONE else None
            )
            while (batch := self.finish_batch(batcher.to_batch(items))).position is None:
                yield batch
                items = engine.take()
            yield replace(batch, snapshots_ended=tables)

    def stream(self, snapshot_point: Any = None) -> Batches:
        if snapshot_point is None:
            self._left_out = set()
            self.stored.update(patterns=self.options.full_patterns)
        state = self.state

        def to_position(kind: int, note: Any) -> CaptureState | None:
            nonlocal state
            reached = self.state_after(state, kind, note)
            state = reached or state
            return reached

        # The last run of the engine may have stopped inside a transaction, which now comes again.
        yield Batch([], is_rewound=True)
        batcher, empty_reads = Batcher(self.describe, to_position), 0
        properties = self._properties(self._left_out, is_snapshot=False)
        with self._engine(properties | {"snapshot.mode": "no_data"}, state.offset) as engine:
            while empty_reads <= _MOST_EMPTY_READS:
                items = engine.take()
                empty_reads = 0 if items else empty_reads + 1
                yield self.finish_batch(batcher.to_batch(items))
            raise Outage(f"{self.options.title} has stopped sending its log.")

    def is_outdated(self) -> bool:
        known = self.read_table_ids()
        self.table_ids = {name: known[name] for name in self.options.select(known)}
        # Java steps are set up for a fixed list of tables.
        has_new_list = bool(self.pipeline.engine_steps) and self.table_ids != self._checked_ids
        return has_new_list or bool(self._unread())

    def store(self, position: CaptureState) -> None:
        self.stored.save(position)

    def _unread(self) -> list[str]:
        state, wants_all = self.state, self.options.snapshot != "never"
        return [
            name
            for name, id_ in self.table_ids.items()
            if name in state.requested or (wants_all and state.snapshotted.get(name) != id_)
        ]

    def _properties(self, left_out: Collection[str], *, is_snapshot: bool) -> dict[str, str]:
        # A glob would let a table that is created later get past the Java steps.
        has_steps = bool(self.pipeline.engine_steps)
        patterns = list(self._checked_ids) if has_steps else self.options.full_patterns
        return {
            **self.connector_properties(is_snapshot=is_snapshot),
            self.options.tables_property: to_include_list(patterns, left_out),
            **self._bridge_properties,
        }
