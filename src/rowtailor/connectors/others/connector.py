"""The other databases for the capture loop.

Their connectors decide by themselves whether to take a snapshot, so it arrives as a part of the
stream. Rowtailor stores the offsets that they report.
"""

import json
import socket
from contextlib import AbstractContextManager, closing, nullcontext
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec

from rowtailor.capture.checks import source_problem, to_connect_error
from rowtailor.capture.limits import LIMITS
from rowtailor.capture.loop import Batches
from rowtailor.capture.source import Preflight
from rowtailor.capture.state import StoredState
from rowtailor.connectors.debezium.batcher import Batcher, to_table_schema
from rowtailor.connectors.debezium.connector import DebeziumConnector, TypedState
from rowtailor.connectors.debezium.engine import (
    OFFSETS,
    SNAPSHOT_DONE,
    Engine,
)
from rowtailor.connectors.debezium.jars import to_jar_files
from rowtailor.connectors.debezium.jvm import debezium_jars
from rowtailor.connectors.debezium.properties import bridge_properties
from rowtailor.connectors.others.history import HistoryCopy
from rowtailor.connectors.others.options import OtherDatabaseOptions, SpannerOptions
from rowtailor.diagnostics import Code, Diagnostic, RowtailorError, SpecError
from rowtailor.events.protocols import Source
from rowtailor.events.source_identity import SourceIdentity
from rowtailor.events.table import TableSchema

_PROBE_TIMEOUT_S = 5


class ConnectorState(TypedState, frozen=True):
    offsets: dict[str, Any] = msgspec.field(default_factory=dict)
    """Debezium's offsets, by the JSON text of their partitions."""
    is_snapshot_done: bool = False


class OtherConnector(DebeziumConnector[OtherDatabaseOptions]):
    _has_delivered = False
    _last_read: tuple[Engine, object] | None = None
    """The running engine, and the position after the last records that were taken from it."""

    @cached_property
    def _stored(self) -> StoredState[ConnectorState]:
        return self._load_state(ConnectorState)

    def open(self, preflight: Preflight, *, until_caught_up: bool) -> Source:
        if until_caught_up and self.options.snapshot != "only":
            message = f"{self.options.title}'s connector does not tell when it has caught up."
            raise RowtailorError(message, "Run without --until-caught-up.")
        return super().open(preflight, until_caught_up=until_caught_up)

    def identify(self) -> SourceIdentity:
        return SourceIdentity(f"{self.options.type} {self.options.database}")

    def discover(self) -> list[TableSchema]:
        message = f"Rowtailor cannot ask {self.options.title} for its tables."
        fix = "Pass --schemas FILE. `discover` makes one from events saved with `schemas: true`."
        raise SpecError([source_problem(Code.UNSUPPORTED, message, fix, "type")])

    def status(self) -> dict[str, object]:
        is_done = self._stored.value.is_snapshot_done
        return {"snapshot_done": is_done, "position": self.position_text()}

    def connected(self, *, may_be_away: bool = False) -> AbstractContextManager[None]:
        return nullcontext()  # Only the engine connects.

    def check(self, *, to_run: bool) -> tuple[list[TableSchema], list[Diagnostic]]:
        self.options.require_connection()
        message = (
            f"A Java step needs the tables ahead, and {self.options.title} does not tell them."
        )
        fix = "Use Rowtailor's own steps, or `export` the spec."
        first_step = self.pipeline.engine_steps[:1]
        return [], [Diagnostic(Code.UNSUPPORTED, step.path, message, fix) for step in first_step]

    def prepare(self, metadata: set[str] | None) -> None:
        return None

    def snapshot(self) -> Batches:
        if not self._stored.value.is_snapshot_done:
            yield from self.stream()

    def stream(self) -> Batches:
        state = self._stored.value

        def to_position(kind: int, note: Any) -> ConnectorState | None:
            nonlocal state
            if kind == SNAPSHOT_DONE:
                state = ConnectorState(state.type, state.offsets, is_snapshot_done=True)
            elif kind == OFFSETS and note:
                moved = {json.dumps(part, sort_keys=True): offset for part, offset in note}
                state = ConnectorState(state.type, state.offsets | moved, state.is_snapshot_done)
            else:
                return None
            return state

        describe = partial(to_table_schema, connector=LIMITS[self.options.type].connector)
        batcher = Batcher(lru_cache(maxsize=4096)(describe), to_position)
        with self._history() as history, self._engine(self._properties(history.path)) as engine:
            try:
                while not (self.options.snapshot == "only" and state.is_snapshot_done):
                    batch = batcher.to_batch(items := engine.take())
                    if items:
                        self._last_read = engine, batch.position
                    if batch.position is not None:
                        history.save()
                    yield batch
            finally:
                self._last_read = None

    def position_text(self) -> str | None:
        offsets = self._stored.value.offsets
        return json.dumps(list(offsets.values())) if offsets else None

    def store(self, position: ConnectorState) -> None:
        self._stored.save(position)
        self._has_delivered = True
        # The engine can only confirm all records that were taken, so the position must cover them.
        if self._last_read is not None and self._last_read[1] is position:
            self._last_read[0].acknowledge_taken()

    def _history(self) -> AbstractContextManager[HistoryCopy]:
        return closing(HistoryCopy(self.pipeline.state, is_new=not self._stored.value.offsets))

    def _properties(self, history: Path) -> dict[str, str]:
        options, offsets = self.options, self._stored.value.offsets
        shipped = debezium_jars((*options.shipped_jars, "debezium-storage-file"))
        jars = [*shipped, *to_jar_files(options.fetched_jars)]
        properties = {
            **bridge_properties(self.pipeline, [], None),
            "snapshot.mode": options.snapshot_modes.get(options.snapshot, ""),
            "heartbeat.interval.ms": "1000",
            # Spanner's connector would start ten, and the bridge takes batches from one.
            **dict.fromkeys(("tasks.min", "tasks.max"), "1"),
            "rowtailor.jars": "\n".join(jar.as_uri() for jar in jars),
            "rowtailor.notes": "offsets",
            "rowtailor.offsets": json.dumps([[json.loads(p), each] for p, each in offsets.items()]),
        }
        if options.has_history:
            properties |= {
                "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
                "schema.history.internal.file.filename": str(history),
            }
        if isinstance(options, SpannerOptions):
            # Spanner's connector reads a partition's children only after all of the partition's
            # records are confirmed.
            properties["rowtailor.marks.records"] = "true"
            if options.port:
                # Without credentials, it asks Google's metadata server for some, even for an
                # emulator.
                properties["gcp.spanner.credentials.json"] = "{}"
        return properties

    def _require_server(self) -> None:
        """Try the port, because each driver reports an unreachable server in a different way."""
        options = self.options
        try:
            if options.port:
                socket.create_connection((options.host, options.port), _PROBE_TIMEOUT_S).close()
        except OSError as error:
            server, cause = f"{options.title} at {options.address}", error.strerror or error
            may_be_away = self._has_delivered or self.pipeline.waits_at_start
            raise to_connect_error(server, cause, may_be_away=may_be_away) from error
