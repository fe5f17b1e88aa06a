"""Vitess for the capture loop."""

import json
import time
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from msgspec.structs import replace as changed

from rowtailor.capture.checks import source_problem
from rowtailor.capture.chunks import ChunkReader
from rowtailor.capture.loop import Batches
from rowtailor.capture.missed import Cause
from rowtailor.capture.pending import Pending
from rowtailor.capture.source import Pipeline
from rowtailor.capture.watermarks import Position
from rowtailor.compiler.step import Hiding
from rowtailor.connectors.debezium.batcher import Batcher, to_table_schema
from rowtailor.connectors.debezium.chunked import (
    LOST_LOG,
    ChunkedConnector,
    Place,
    read_items,
    unbegun_tables,
)
from rowtailor.connectors.debezium.connector import Offset
from rowtailor.connectors.debezium.engine import DDL, OFFSETS, Schemas
from rowtailor.connectors.debezium.properties import bridge_properties, to_include_list
from rowtailor.connectors.others.connector import ConnectorState
from rowtailor.connectors.vitess import catalog, vgtids
from rowtailor.connectors.vitess.chunks import VitessChunks, describe
from rowtailor.connectors.vitess.client import (
    MOST_MESSAGE_BYTES,
    Client,
    Refused,
    jars_property,
    to_rule,
)
from rowtailor.connectors.vitess.options import VitessOptions
from rowtailor.connectors.vitess.vgtids import Vgtid
from rowtailor.diagnostics import Code, Diagnostic, Outage, RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.source_identity import SourceIdentity
from rowtailor.events.table import TableSchema, is_glob

# The state directory stores these names.
_CAUSES = {"altered": Cause("was truncated, replaced or altered", "copies"), **LOST_LOG}
_STALLED_S = 0.5
_UTF8 = (None, "utf8mb4", "utf8mb3", "utf8", "ascii")


class VitessConnector(ChunkedConnector[VitessOptions]):
    causes = _CAUSES

    def __init__(self, options: VitessOptions, pipeline: Pipeline) -> None:
        super().__init__(options, pipeline)
        self._to_schema = lru_cache(maxsize=4096)(_to_schema)
        self._end: Vgtid | None = None
        """What a run until caught up is to reach."""

    @contextmanager
    def connected(self, *, may_be_away: bool = False) -> Iterator[None]:
        self.options.require_connection()
        # The client describes any table, and the stream's list is made after each check.
        with self.configured(self._properties(None) | {"table.include.list": ""}) as properties:
            client = Client(self.options, properties, self._describe, may_be_away=may_be_away)
        with closing(client) as self.client:
            yield

    def identify(self) -> SourceIdentity:
        return SourceIdentity(f"vitess {self.options.database}")

    def check_where(self, table: str, where: str) -> None:
        with self.connected():
            self.read_table_ids()
            try:
                for sql in self._known[table].trials_of(where):
                    self.client.query(self._shards[0], sql)
            except Refused as error:
                fix = "Write it as it would follow WHERE."
                raise RowtailorError(f"Vitess refuses that condition on {table}.", fix) from error

    def can_snapshot(self, table: str) -> bool:
        return bool(self._known[table].key)

    def read_table_ids(self) -> dict[str, str]:
        self._shards = self.client.read_shards()
        self._known = catalog.read_tables(self.client, self._shards[0])
        return dict.fromkeys(self._known, "")

    def read_schemas(self, names: Sequence[str]) -> list[TableSchema]:
        self.definitions, self.checked_shards = {n: self._known[n] for n in names}, self._shards
        client, shard = self.client, self._shards[0]
        return [
            client.to_schema(describe(client, shard, each)) for each in self.definitions.values()
        ]

    def _describe(self, schemas: Schemas) -> TableSchema:
        return self._to_schema(replace(schemas, stream=0))

    @cached_property
    def _first_offset(self) -> Offset | None:
        """The offset that 0.1.0 stored, unless that was in the middle of Debezium's snapshot."""
        stored = self.pipeline.state.load(ConnectorState)
        offset = next(iter(stored.offsets.values()), None) if stored else None
        shards = json.loads(offset["vgtid"]) if offset and "vgtid" in offset else []
        is_usable = shards and all("/" in s["gtid"] and not s.get("table_p_ks") for s in shards)
        return {"vgtid": offset["vgtid"]} if offset and is_usable else None

    def check_server(self, names: Sequence[str]) -> Iterator[Diagnostic]:
        self._resume = self.state.offset or self._first_offset
        stored = vgtids.from_offset(self._resume) if self._resume else {}
        # After a resharding, vtgate leads the stream from the old shards to the new ones.
        kept = {shard: gtids for shard, gtids in stored.items() if shard in self._shards}
        purged, executed = (self.client.read_gtids(list(kept), n) for n in ("purged", "executed"))
        self.has_lost_position = not (vgtids.covers(kept, purged) and vgtids.covers(executed, kept))
        # The stream has no place in a shard that the spec has come to name.
        is_resharded = bool(stored.keys() - set(self.client.read_shards(is_all=True)))
        self.has_lost_position |= (
            bool(stored) and not is_resharded and stored.keys() != {*self._shards}
        )
        yield from self.check_lost_position("A shard's binary log", "Keep the logs longer.")
        for step in self.pipeline.engine_steps[:1]:
            fix = "Use Rowtailor's own steps, or `export` the spec."
            yield Diagnostic(Code.UNSUPPORTED, step.path, "Vitess takes no Java steps.", fix)

    def check_tables(self, tables: Sequence[TableSchema]) -> Iterator[Diagnostic]:
        for name, table in self.definitions.items():
            if not table.key and self.options.snapshot != "never":
                message = f"{name} has no primary key, so it cannot be read in chunks."
                fix = "Give it one, leave it out, or write `snapshot: never`."
                yield source_problem(Code.UNSUPPORTED, message, fix, "tables")
            hiding = self.pipeline.hiding_in(name)
            hidden = [each.name for each in table.key if hiding(each.name) >= Hiding.HIDDEN]
            if hidden and not self.pipeline.columns.salt:
                message = f"A snapshot stores its place by {name}.{hidden[0]}, which is hidden."
                fix = "Give `columns` a `salt`, with which that place is encrypted."
                yield source_problem(Code.UNSUPPORTED, message, fix, "tables")
            for column in table.columns:
                is_sent = not self.pipeline.columns.excludes(name, column.name)
                if is_sent and (
                    column.charset not in _UTF8 or column.type_name in catalog.UNCONVERTED
                ):
                    kind = column.charset or column.type_name
                    message = f"Debezium would garble {name}.{column.name}, which is {kind}."
                    fix = "Convert it to utf8mb4 or a blob, or list it under `columns.exclude`."
                    yield source_problem(Code.UNSUPPORTED, message, fix, "tables")

    def position_text(self) -> str | None:
        vgtid = vgtids.from_offset(self.state.offset) if self.state.offset else {}
        return "; ".join(f"{shard}: {gtids}" for shard, gtids in vgtid.items()) or None

    def read_lag(self) -> dict[str, object]:
        return {}

    def prepare(self, metadata: set[str] | None) -> None:
        self._metadata, offset = metadata, self._resume
        if offset is None or self.has_lost_position:
            offset = vgtids.to_offset(self.client.keyspace, self.client.read_gtids(self._shards))
        state = self.planned(self.state, None)
        self.stored.save(changed(state, offset=offset, patterns=self.options.full_patterns))

    def open_chunks(self) -> Generator[Batch, None, ChunkReader]:
        state, options = self.state, self.options
        self._place = Place(state.offset or {}, state.server, state.history, state.missed)
        self._vgtid = vgtids.from_offset(self._place.offset)
        self._chunks = VitessChunks(
            self.client,
            self._shards,
            self.definitions,
            self._vgtid,
            schemas=options.as_sent(self._schemas, self.pipeline.values),
            snapshots=state.snapshots,
            rows_per_second=options.snapshot_rows_per_second,
        )
        self.is_between_transactions = True
        # The last run of the engine may have stopped inside a transaction, which now comes again.
        yield Batch([], is_rewound=True)
        return self._chunks

    def stream(self) -> Batches:
        yield Batch([])  # A run that is caught up already needs no engine.
        pending = Pending[Any](None)
        batcher, moved_at = Batcher(self._describe, self._on_note, pending), time.monotonic()
        properties = self._properties(self._metadata) | self._stream_properties()
        with self._engine(properties, self._place.offset) as engine:
            for items in read_items(engine, self._chunks.stream_wait_s, self.options.title):
                batch = batcher.to_batch(items)
                self.is_between_transactions = pending.is_between_transactions
                if batch.records or batch.position:
                    moved_at = time.monotonic()
                elif items and self._is_awaited() and time.monotonic() - moved_at > _STALLED_S:
                    passed = self.client.skip_other_statements(self._vgtid, self._streamed_tables())
                    batch, moved_at = Batch([], self._move_to(passed)), time.monotonic()
                self._chunks.note(batch)
                yield batch

    def _is_awaited(self) -> bool:
        is_behind = self._end is not None and not vgtids.covers(self._vgtid, self._end)
        return self.is_between_transactions and (is_behind or self._chunks.is_waiting)

    def _on_note(self, kind: int, note: Any) -> Position | None:
        if kind == OFFSETS and note:
            return self._move_to(vgtids.from_offset(note[0][1]))
        if kind != DDL:
            return None
        statement, vgtid = note
        for name, table in self.definitions.items():
            if catalog.may_change_rows(statement, table.name):
                self._chunks.note_gap(name, self._chunks.read_high_watermark())
                if name not in unbegun_tables(self._chunks.snapshots):
                    self._place = self._place._replace(
                        missed=self._place.missed | {name: "altered"}
                    )
        return self._move_to(vgtids.parse_vgtid(vgtid))

    def _move_to(self, vgtid: Vgtid) -> Position | None:
        if (vgtid := vgtids.advanced(self._vgtid, vgtid)) == self._vgtid:
            return None
        self._vgtid = vgtid
        self._place = self._place._replace(offset=vgtids.to_offset(self.client.keyspace, vgtid))
        return Position(self._place)

    def _properties(self, metadata: Collection[str] | None) -> dict[str, str]:
        return {
            **bridge_properties(replace(self.pipeline, engine_steps=()), [], metadata),
            MOST_MESSAGE_BYTES: self.options.advanced.get(MOST_MESSAGE_BYTES, str(2**30)),
            "rowtailor.jars": jars_property(),
        }

    def _streamed_tables(self) -> list[str]:
        """As vtgate matches them. A glob takes all, since a later table may match it."""
        has_globs = (
            any(map(is_glob, self.options.full_patterns)) or self._set_aside or not self.definitions
        )
        return ["/.*"] if has_globs else [to_rule(t.name) for t in self.definitions.values()]

    def _stream_properties(self) -> dict[str, str]:
        options = self.options
        wanted = to_include_list(options.full_patterns, [*options.excluded_patterns, "*._vt_*"])
        # Debezium turns a list of tables to include into the names that exist as it starts.
        others = {
            "table.include.list": "",
            "table.exclude.list": f"(?!{wanted.replace(',', '|')}).*",
        }
        return {
            **(others if self._streamed_tables() == ["/.*"] else {"table.include.list": wanted}),
            "snapshot.mode": "never",
            "include.schema.changes": "true",
            "heartbeat.interval.ms": "1000",
            "rowtailor.notes": "offsets",
        }

    def _require_server(self) -> None:
        had_position = not self.has_lost_position
        self._shards = self.client.read_shards()
        list(self.check_server([]))
        if had_position and self.has_lost_position:
            raise Outage("A shard's binary log has lost the stream's position.")

    def read_log_end(self) -> Vgtid:
        end = self.client.read_gtids(self.checked_shards)
        self._end = end if self._until_caught_up else None
        return end

    def has_reached(self, position: Position | None, point: Vgtid) -> bool:
        offset = position.place.offset if position else self.state.offset
        return vgtids.covers(vgtids.from_offset(offset or {}), point)

    def is_outdated(self) -> bool:
        tables = {name: self._known[name] for name in self.options.select(self.read_table_ids())}
        has_changed = (tables, self._shards) != (self.definitions, self.checked_shards)
        return has_changed or self.needs_remedy(self._place.missed, self._chunks.snapshots)


def _to_schema(schemas: Schemas) -> TableSchema:
    return replace(to_table_schema(schemas, "vitess"), is_known_by_name=True)
