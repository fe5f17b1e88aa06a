"""MySQL and MongoDB for the capture loop: each snapshot and stream is one run of the engine.

Their snapshots belong to no exact point in the log. The stream therefore goes on from an offset
before the snapshot, and repeats some changes that the snapshot's rows already show.
"""

from abc import abstractmethod
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from msgspec import field
from msgspec.structs import replace as changed

from rowtailor.capture.checks import source_problem
from rowtailor.capture.loop import Batches
from rowtailor.capture.source import Pipeline
from rowtailor.capture.state import StoredState
from rowtailor.connectors.debezium.batcher import Batcher
from rowtailor.connectors.debezium.connector import DebeziumConnector, Offset, TypedState
from rowtailor.connectors.debezium.engine import SCHEMAS, SNAPSHOT_DONE, Item, Schemas
from rowtailor.connectors.debezium.options import CatalogOptions
from rowtailor.connectors.debezium.properties import (
    bridge_properties,
    to_exact_regex,
    to_include_list,
)
from rowtailor.diagnostics import Code, Diagnostic, Outage, SpecError, did_you_mean
from rowtailor.events.batch import Batch
from rowtailor.events.table import TableSchema, is_table_match

# Heartbeats come several times a second, and an empty read has waited a tenth of a second.
_MOST_EMPTY_READS = 300

AnyCatalogOptions = TypeVar("AnyCatalogOptions", bound=CatalogOptions)


class CaptureState(TypedState, frozen=True):
    """What is kept between runs. A batch's position is the whole state once it is delivered."""

    server: str | None = None
    """The id of the server whose log the offset is in."""
    offset: Offset | None = None
    history: int = 0
    """The number of the schema history file that goes with the offset."""
    patterns: list[str] = field(default_factory=list)
    """The patterns of the tables that the stream has followed up to the offset."""
    snapshotted: dict[str, str] = field(default_factory=dict)
    """The ids of the tables that need no snapshot, by name. A recreated table has a new id."""
    requested: list[str] = field(default_factory=list)
    """The tables that the user has asked to be read again."""


class CatalogConnector(DebeziumConnector[AnyCatalogOptions]):
    def __init__(self, options: AnyCatalogOptions, pipeline: Pipeline) -> None:
        super().__init__(options, pipeline)
        self._left_out: set[str] = set()
        """The tables that the stream skips while it catches up for their snapshot."""
        self._to_define: set[str] = set()
        """Those of them whose definitions the snapshot has to supply."""

    @abstractmethod
    def read_table_ids(self) -> dict[str, str]:
        """Every table that the user can see, by name."""

    @abstractmethod
    def read_schemas(self, names: Sequence[str]) -> list[TableSchema]: ...

    @abstractmethod
    def check_server(self, names: Sequence[str]) -> Iterator[Diagnostic]: ...

    def check_tables(self, tables: Sequence[TableSchema]) -> Iterator[Diagnostic]:
        """Called only if there is no error so far."""
        return iter(())

    @abstractmethod
    def read_lag(self) -> dict[str, object]:
        """How far the stored offset is behind the end of the log, for `status`."""

    @abstractmethod
    def connector_properties(self, *, is_snapshot: bool) -> dict[str, str]: ...

    @abstractmethod
    def describe(self, schemas: Schemas) -> TableSchema: ...

    @abstractmethod
    def state_after(self, state: CaptureState, kind: int, note: Any) -> CaptureState | None:
        """The state after one of the engine's notes, or None if the stream cannot resume there."""

    def undefined_tables(self) -> set[str]:
        """The tables whose changes cannot be decoded until a snapshot has defined them."""
        return set()

    def state_at_snapshot(self, notes: Sequence[Item], undefined: Collection[str]) -> CaptureState:
        """The state to resume from, given the engine's notes before a snapshot's first row."""
        return self.state

    def finish_batch(self, batch: Batch) -> Batch:
        return batch

    @cached_property
    def stored(self) -> StoredState[CaptureState]:
        return self._load_state(CaptureState)

    @property
    def state(self) -> CaptureState:
        return self.stored.value

    def discover(self) -> list[TableSchema]:
        with self.connected():
            known = self.read_table_ids()
            if unmatched := list(self._unmatched_patterns(known)):
                raise SpecError(unmatched)
            return self.read_schemas(self.options.select(known))

    def status(self) -> dict[str, object]:
        is_done = bool(self.state.snapshotted)
        with self.connected():
            return {"snapshot_done": is_done, "position": self.position_text(), **self.read_lag()}

    def request_snapshots(self, tables: Sequence[str]) -> None:
        self.stored.update(requested=[*self.state.requested, *tables])

    def check(self, *, to_run: bool) -> tuple[list[TableSchema], list[Diagnostic]]:
        known = self.read_table_ids()
        names = self.options.select(known)
        self.table_ids = self._checked_ids = {name: known[name] for name in names}
        found = [*self.check_server(names), *self._unmatched_patterns(known), *self._check_steps()]
        self._schemas = self.read_schemas(names)
        if not any(each.is_error for each in found):
            found += self.check_tables(self._schemas)
        return self._schemas, found

    def prepare(self, metadata: set[str] | None) -> CaptureState | None:
        state, ids = self.state, self.table_ids
        self._bridge_properties = bridge_properties(self.pipeline, self._schemas, metadata)
        self._has_offset = state.offset is not None
        self.stored.update(
            # A table that leaves the spec misses changes, so it needs a snapshot if it comes back.
            snapshotted={name: id_ for name, id_ in state.snapshotted.items() if name in ids},
            requested=[name for name in ids if _matches_any(name, state.requested)],
        )
        return None

    def tables_to_snapshot(self) -> list[str] | None:
        needs_start = self.state.offset is None or self._to_define or self.undefined_tables()
        return self._unread() or ([] if needs_start and self.options.snapshot != "only" else None)

    def begin_snapshot(self) -> Generator[Batch, None, Any]:
        yield from ()
        if not self._has_offset:
            return None
        added = {name for name in self.table_ids if not _matches_any(name, self.state.patterns)}
        # A snapshot defines a table as it is now, which may not fit the table's older changes.
        # But if a glob has matched the table since its creation, the log has its definition.
        self._to_define = self.undefined_tables()
        if self.options.snapshot == "never":
            self._to_define &= added
        self._left_out = self._to_define | added.intersection(self._unread())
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
                start = self.state_at_snapshot(items, self._to_define | self.undefined_tables())
                start = changed(start, patterns=self.options.full_patterns)
                self._to_define = set()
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

    def _require_server(self) -> None:
        self.read_log_end()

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

    def _check_steps(self) -> Iterator[Diagnostic]:
        columns = self.pipeline.columns
        for each in self.pipeline.engine_steps if columns.exclude or columns.include else ():
            if each.step.sees_rows:
                message = f"On {self.options.title}, a Java step would see the excluded columns."
                fix = "Take them out with a Java step of its own, or use Rowtailor's steps."
                yield Diagnostic(Code.JAVA_POSITION, each.path, message, fix)

    def _unmatched_patterns(self, known: Collection[str]) -> Iterator[Diagnostic]:
        for index, pattern in enumerate(self.options.full_patterns):
            if not any(is_table_match(name, pattern) for name in known):
                message = f'"{pattern}" matches nothing that `source.user` can see.'
                fix = did_you_mean(pattern, known, "Correct it. Views cannot be captured.")
                yield source_problem(Code.NO_SUCH_TABLE, message, fix, "tables", index)


def _matches_any(table: str, patterns: Sequence[str]) -> bool:
    return any(is_table_match(table, pattern) for pattern in patterns)
