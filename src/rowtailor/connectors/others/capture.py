"""Capture that leaves snapshot and position to the connector, and stores the offsets it gives."""

import json
import socket
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from typing import Any

import msgspec

from rowtailor.capture.limits import LIMITS
from rowtailor.capture.source import Pipeline, Preflight
from rowtailor.connectors.debezium.batcher import Batcher, to_table_schema
from rowtailor.connectors.debezium.capture import (
    StoredState,
    bridge_properties,
    load_state,
    revealed,
)
from rowtailor.connectors.debezium.engine import (
    OFFSETS,
    SNAPSHOT_DONE,
    Engine,
    Schemas,
    UnusableJdk,
)
from rowtailor.connectors.debezium.jars import to_jar_files
from rowtailor.connectors.debezium.jvm import debezium_jars, start_jvm
from rowtailor.connectors.debezium.tls import key_stores
from rowtailor.connectors.others.options import OtherDatabaseOptions, SpannerOptions
from rowtailor.diagnostics import EventError, Outage, RowtailorError
from rowtailor.events.event import Batch
from rowtailor.events.table import TableSchema

_PROBE_TIMEOUT_S = 5


class ConnectorState(StoredState, frozen=True):
    offsets: dict[str, Any] = msgspec.field(default_factory=dict)
    """By partition, as JSON."""
    is_snapshot_done: bool = False


def read_status(options: OtherDatabaseOptions, pipeline: Pipeline) -> dict[str, object]:
    state = load_state(pipeline, ConnectorState(options.type))
    position = json.dumps(list(state.offsets.values())) if state.offsets else None
    return {"snapshot_done": state.is_snapshot_done, "position": position}


class ConnectorSource:
    def __init__(
        self,
        options: OtherDatabaseOptions,
        pipeline: Pipeline,
        preflight: Preflight,
        until_caught_up: bool,
    ) -> None:
        if until_caught_up and options.snapshot != "only":
            raise RowtailorError(
                f"{options.title}'s connector does not tell when it has caught up.",
                "Run without --until-caught-up.",
            )
        self._options = options
        self._pipeline = pipeline
        self._preflight = preflight
        self._state = load_state(pipeline, ConnectorState(options.type))
        self._describe = lru_cache(maxsize=4096)(partial(_to_table_schema, options))
        self._has_delivered = False

    def batches(self) -> Generator[Batch, None, None]:
        self._preflight(*self._options.inspect(self._pipeline))
        state = self._state

        def follow(kind: int, note: Any) -> ConnectorState | None:
            nonlocal state
            if kind == SNAPSHOT_DONE:
                state = ConnectorState(state.type, state.offsets, is_snapshot_done=True)
            elif kind == OFFSETS and note:
                moved = {json.dumps(part, sort_keys=True): offset for part, offset in note}
                state = ConnectorState(state.type, state.offsets | moved, state.is_snapshot_done)
            else:
                return None
            return state

        def is_over() -> bool:
            return self._options.snapshot == "only" and state.is_snapshot_done

        if is_over():
            return
        batcher = Batcher(self._describe, follow)
        with self._engine() as engine:
            while not is_over():
                yield (batch := batcher.to_batch(engine.take()))
                if batch.position is not None:
                    engine.acknowledge_taken()

    def acknowledge(self, position: object) -> None:
        assert isinstance(position, ConnectorState)
        self._has_delivered = True
        if position != self._state:
            self._pipeline.state.save(position)
            self._state = position

    @contextmanager
    def _engine(self) -> Iterator[Engine]:
        properties = self._properties()
        start_jvm()
        with key_stores(self._options.tls, self._options.key_stores) as files:
            try:
                with closing(Engine(properties | files, None)) as engine:
                    yield engine
            except (EventError, UnusableJdk):
                raise
            except RowtailorError as failure:
                self._require_server(failure)
                raise

    def _properties(self) -> dict[str, str]:
        options, offsets = self._options, self._state.offsets
        shipped = debezium_jars((*options.shipped_jars, "debezium-storage-file"))
        jars = [*shipped, *to_jar_files(options.fetched_jars)]
        properties = {
            **options.advanced,
            **revealed(options),
            **bridge_properties(self._pipeline, [], None),
            "connector.class": options.connector_class,
            "snapshot.mode": options.snapshot_modes.get(options.snapshot, ""),
            "heartbeat.interval.ms": "1000",
            # Spanner's connector would start ten, and the bridge takes batches from one.
            **dict.fromkeys(("tasks.min", "tasks.max"), "1"),
            "rowtailor.jars": "\n".join(jar.as_uri() for jar in jars),
            "rowtailor.notes": "offsets",
            "rowtailor.offsets": json.dumps([[json.loads(p), each] for p, each in offsets.items()]),
        }
        if options.has_history:
            history = self._pipeline.state.path / "history.jsonl"
            if not offsets:
                history.unlink(missing_ok=True)
            properties |= {
                "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
                "schema.history.internal.file.filename": str(history),
            }
        if isinstance(options, SpannerOptions):
            # It reads on into a partition's children once all of its records are delivered.
            properties["rowtailor.marks.records"] = "true"
            if options.port:
                # Given none, it asks Google's metadata server for credentials, emulator or not.
                properties["gcp.spanner.credentials.json"] = "{}"
        return properties

    def _require_server(self, failure: RowtailorError) -> None:
        """Each driver has its own words for a server that is not there."""
        options = self._options
        try:
            if options.port:
                socket.create_connection((options.host, options.port), _PROBE_TIMEOUT_S).close()
        except OSError as error:
            cause = error.strerror or error
            message = f"Cannot connect to {options.title} at {options.address}: {cause}."
            if self._has_delivered:
                raise Outage(message) from failure
            fix = "Check `source.host` and `source.port`, and that the server is running."
            raise RowtailorError(message, fix) from failure


def _to_table_schema(options: OtherDatabaseOptions, schemas: Schemas) -> TableSchema:
    return to_table_schema(schemas, LIMITS[options.type].connector)
