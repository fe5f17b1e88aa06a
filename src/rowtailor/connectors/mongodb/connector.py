"""MongoDB for the capture loop."""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC
from functools import cache, partial
from typing import Any

from msgspec.structs import replace as changed
from pymongo.errors import OperationFailure

from rowtailor.capture.checks import source_problem
from rowtailor.capture.chunks import ChunkReader
from rowtailor.capture.loop import Batches
from rowtailor.capture.missed import Cause
from rowtailor.capture.source import Measurement, Pipeline
from rowtailor.capture.watermarks import Position
from rowtailor.connectors.debezium.batcher import Batcher, to_table_schema
from rowtailor.connectors.debezium.chunked import (
    LOST_LOG,
    ChunkedConnector,
    Place,
    read_items,
    unbegun_tables,
)
from rowtailor.connectors.debezium.connector import Offset
from rowtailor.connectors.debezium.database import CaptureState
from rowtailor.connectors.debezium.engine import OFFSETS, ORIGINAL, Schemas
from rowtailor.connectors.debezium.properties import bridge_properties, to_include_list
from rowtailor.connectors.mongodb import id_clashes, oplog
from rowtailor.connectors.mongodb.catalog import Catalog
from rowtailor.connectors.mongodb.chunks import MongoDbChunks
from rowtailor.connectors.mongodb.connection import (
    CANNOT_RESUME,
    UNAUTHORIZED,
    connect,
    is_transient,
)
from rowtailor.connectors.mongodb.documents import (
    ID,
    is_temporary,
    to_collection_schema,
    with_documents_parsed,
)
from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.connectors.mongodb.rows import Row, RowReader, among, parse_filter
from rowtailor.diagnostics import Code, Diagnostic, Outage, RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.event import DELETE, UPDATE
from rowtailor.events.source_identity import SourceIdentity
from rowtailor.events.table import TableSchema

# The state directory stores these names.
_CAUSES = {
    "replaced": Cause("was dropped, renamed or replaced by another collection", "copies"),
    "id_clash": Cause("has had an `_id` as an ObjectId and as text", "mirrors", recurs=True),
    **LOST_LOG,
}
_MONGODB_7 = 21  # As a version of the wire protocol.
# A spec's `advanced` may change these.
_DEFAULTS = {"cursor.max.await.time.ms": "100", "mongodb.server.selection.timeout.ms": "5000"}


class MongoDbConnector(ChunkedConnector[MongoDbOptions]):
    causes = _CAUSES

    def __init__(self, options: MongoDbOptions, pipeline: Pipeline) -> None:
        super().__init__(options, pipeline)
        self._schema_of = cache(partial(to_collection_schema, pipeline.name))
        self._has_missed_image = self._is_invalidated = False
        self._looks_up = True
        self._resume: Offset | None = None
        """Where the last check has found that the stream can go on."""

    @contextmanager
    def connected(self, *, may_be_away: bool = False) -> Iterator[None]:
        with connect(self.options, may_be_away=may_be_away) as (client, self._found):
            self.catalog = Catalog(client, self.options)
            self.oplog = oplog.Oplog(client, self.options.only_database)
            yield

    def identify(self) -> SourceIdentity:
        with connect(self.options, may_be_away=True) as (client, _):
            # Reading the replica set's id takes more privileges than capture does, so use its name.
            name = client.admin.command("hello").get("setName", "sharded")
        return SourceIdentity(f"mongodb {name}")

    def measure(self) -> Measurement:
        with connect(self.options) as (client, _):
            now = client.admin.command("hello")["localTime"]
            return Measurement(now.replace(tzinfo=UTC).timestamp())

    def check_where(self, table: str, where: str) -> None:
        fix = """Write a query filter in Extended JSON, such as '{"legs": {"$gt": 2}}'."""
        with self.connected():
            try:
                self.catalog.collection(table).find_one({"$and": [parse_filter(where), among([])]})
            except (ValueError, OperationFailure) as error:
                if isinstance(error, OperationFailure) and is_transient(error):
                    raise
                raise RowtailorError(f"MongoDB refuses that condition on {table}.", fix) from error

    def read_table_ids(self) -> dict[str, str]:
        self._collections = self.catalog.read_collections()
        return {name: facts.id for name, facts in self._collections.items()}

    def read_schemas(self, names: Sequence[str]) -> list[TableSchema]:
        return list(map(self._schema_of, names))

    def check(self, *, to_run: bool) -> tuple[list[TableSchema], list[Diagnostic]]:
        tables, found = super().check(to_run=to_run)
        for name in (t.name for t in tables if t.is_due_for_snapshot and self._may_clash(t.name)):
            if id_clashes.has_clash(self.catalog.collection(name)):
                message = (
                    f"{name} has a document whose `_id` is an ObjectId, and one whose `_id` is the"
                    " same digits as text. A mirror has one key for both."
                )
                fix = "Delete one of each pair, or list the collection in `source.exclude_tables`."
                found.append(source_problem(Code.UNSUPPORTED, message, fix, "tables"))
        return tables, found

    def _may_clash(self, name: str) -> bool:
        """The two forms of an id have different hashes."""
        return self.pipeline.is_for_mirror and not self.pipeline.columns.treatment(name, ID)

    def check_server(self, names: Sequence[str]) -> Iterator[Diagnostic]:
        self._hello = self.catalog.client.admin.command("hello")
        self._resume, self.has_lost_position = None, False
        if "setName" not in self._hello and self._hello.get("msg") != "isdbgrid":
            message = "The server is in no replica set, so it has no change streams."
            fix = "Start mongod with --replSet rs0, and run rs.initiate() once. One member will do."
            yield source_problem(Code.SERVER_SETTING, message, fix)
            return
        if self.options.snapshot == "only":
            return
        yield from self._check_stream()
        lacking = [name for name in names if not self._collections[name].has_images]
        self._looks_up = bool(lacking) or self._has_missed_image
        if lacking:
            others = f" and {len(lacking) - 1:,} more" * (len(lacking) > 1)
            message = (
                f"No post-images are kept for {lacking[0]}{others}, so an update brings the"
                " document as it is when it is read, and none if it has been deleted by then."
            )
            fix = "Run on each: collMod, with changeStreamPreAndPostImages: {enabled: true}."
            yield source_problem(Code.SOURCE_NOTE, message, fix, "tables")

    def _check_stream(self) -> Iterator[Diagnostic]:
        only = self.options.only_database
        try:
            self._resume = self._find_resume(self._decrypt(self.state.offset))
        except OperationFailure as error:
            if error.code != UNAUTHORIZED:
                raise
            role = f"`read` on {only}" if only else "`readAnyDatabase`"
            message = f"{self.options.user} may not open a change stream."
            yield source_problem(
                Code.MISSING_PRIVILEGE, message, f"Grant it the role {role}.", "user"
            )
            return
        self.has_lost_position = self.state.offset is not None and self._resume is None
        advice = "To keep the oplog longer, raise oplogMinRetentionHours."
        yield from self.check_lost_position("The server's oplog", advice)

    def encrypt(self, state: CaptureState) -> CaptureState:
        """A resume token holds a document's `_id`, which may be hashed. Its time stays readable."""
        if self.pipeline.columns.salt and state.offset and "resume_token" in state.offset:
            by_time = oplog.to_offset(oplog.point_of(state.offset) + 1)
            token = self.cipher.to_token(state.offset)
            state = changed(state, offset=by_time | {"encrypted": token})
        return super().encrypt(state)

    def _decrypt(self, offset: Offset | None) -> Offset | None:
        """After a new salt, the stream goes on by the time, and may repeat one transaction."""
        if offset is None or "encrypted" not in offset:
            return offset
        by_time = oplog.to_offset(oplog.time_of(offset))
        return self.cipher.from_token(offset["encrypted"], dict) or by_time

    def _find_resume(self, offset: Offset | None) -> Offset | None:
        """None if the oplog does not have the offset."""
        try:
            self.oplog.try_resuming(offset)
        except OperationFailure as error:
            if offset and "resume_token" in offset and "split" in str(error).lower():
                # The token is that of a fragment of a split event. A new stream may split the event
                # differently, so we resume from the event's time instead.
                return self._find_resume(oplog.to_offset(oplog.time_of(offset)))
            if offset and error.code in CANNOT_RESUME:
                return None
            raise
        # A primary has all that a stream has ever shown, unless it was restored from a backup.
        is_primary = self._hello.get("isWritablePrimary") and "setName" in self._hello
        is_ahead = offset and is_primary and oplog.time_of(offset) - 1 > self.read_log_end()
        return None if is_ahead else offset

    def position_text(self) -> str | None:
        return oplog.to_text(self.state.offset) if self.state.offset else None

    def read_lag(self) -> dict[str, object]:
        offset = self.state.offset
        return {
            "lag_seconds": offset and max((self.read_log_end() - oplog.time_of(offset)) >> 32, 0)
        }

    def prepare(self, metadata: set[str] | None) -> None:
        self._metadata = metadata
        state = self.planned(self.state, None)
        if self.options.snapshot != "only":
            offset = self._resume or self.oplog.read_start()
            state = changed(state, offset=offset, patterns=self.options.full_patterns)
        self.stored.save(state)

    def open_reader(self, metadata: Collection[str] | None) -> RowReader:
        with self.configured(self._properties(metadata)) as properties:
            return RowReader(self.catalog.client, properties, self._describe)

    def open_chunks(self) -> Generator[Batch, None, ChunkReader]:
        state, tables = self.state, self.options.as_sent(self._schemas, self.pipeline.values)
        self._chunks = MongoDbChunks(
            self.catalog,
            lambda: self.open_reader(self._metadata),
            self._checked_ids,
            tables,
            state.snapshots,
        )
        self._place = Place(state.offset or {}, state.server, state.history, state.missed)
        self._chunks.point = oplog.point_of(state.offset) if state.offset else 0
        # The last run of the engine may have stopped after a delete, which now comes again.
        yield Batch([], is_rewound=True)
        return self._chunks

    def stream(self) -> Batches:
        yield Batch([])  # A run that is caught up already needs no engine.
        self._is_invalidated = False
        offset, batcher = self._place.offset, Batcher(self._describe, self._on_note)
        self._replacements = oplog.Changes(self.oplog, oplog.point_of(offset), oplog.REPLACEMENTS)
        properties = self._properties(self._metadata) | self._stream_properties()
        with closing(self._replacements), self._engine(properties, offset) as engine:
            for items in read_items(engine, self._chunks.stream_wait_s, self.options.title):
                batch = batcher.to_batch(items)
                self._note_documents(batch)
                self._chunks.note(batch := with_documents_parsed(batch))
                yield self._with_clashes_noted(batch)

    def _with_clashes_noted(self, batch: Batch) -> Batch:
        """A script that converts ids inserts one form and deletes the other, and so the row."""
        forms = id_clashes.other_forms_in(batch.events) if self.pipeline.is_for_mirror else {}
        missed = {
            name: "id_clash"
            for name, ids in forms.items()
            if self._may_clash(name) and id_clashes.has_any(self.catalog.collection(name), ids)
        }
        if missed:
            self._place = self._place._replace(missed=missed | self._place.missed)
        if missed and isinstance(batch.position, Position):
            place = batch.position.place
            return replace(batch, position=Position(place._replace(missed=missed | place.missed)))
        return batch

    def _describe(self, schemas: Schemas) -> TableSchema:
        if schemas.is_transformed:
            return replace(to_table_schema(schemas, "mongodb"), identity=None)
        return self._schema_of(schemas.table)

    def _note_documents(self, batch: Batch) -> None:
        for event in batch.events:
            if event.value and not event.table.is_transformed:
                self._note_change(event.table.name, event.op, event.key["id"], event.value["after"])

    def _note_change(self, table: str, op: str, id_: str, document: str | None) -> None:
        if op == UPDATE and document is None and not self._looks_up:
            self._has_missed_image = True
            raise Outage("An update has no post-image, so documents are looked up from here on.")
        if document or op == DELETE:
            self._chunks.note_image(table, id_, Row("", id_, document) if document else None)

    def _on_note(self, kind: int, note: Any) -> Position | None:
        if kind == ORIGINAL:
            self._note_change(*note)
        if kind != OFFSETS or not note:
            return None
        if self._is_invalidated:
            raise Outage("The database was dropped, which ended its change stream.")
        ((_, full),), place = note, self._place
        offset = {name: full[name] for name in ("sec", "ord", "resume_token") if name in full}
        if oplog.is_invalidation(offset):
            # Debezium would wait for ever on the ended stream, and no stream can resume after this
            # token. So we store the next time instead.
            offset, self._is_invalidated = oplog.to_offset(oplog.time_of(offset) + 1), True
        # A stream that starts at a time that has yet to come reports that time at once.
        is_early = offset["sec"] == -1 and oplog.time_of(offset) == oplog.time_of(place.offset)
        if offset == place.offset or (is_early and oplog.time_of(offset) > self.read_log_end()):
            return None
        missed = place.missed | self._replaced_until(oplog.point_of(offset))
        self._place = place._replace(offset=offset, missed=missed)
        return Position(self._place)

    def _replaced_until(self, point: int) -> dict[str, str]:
        missed = {}
        for change in self._replacements.until(point):
            for name in self.options.select(oplog.names_in(change)):
                self._chunks.note_gap(name, oplog.time_of_change(change))
                if name not in unbegun_tables(self._chunks.snapshots) and not is_temporary(name):
                    missed[name] = "replaced"
        return missed

    def _properties(self, metadata: Collection[str] | None) -> dict[str, str]:
        options, found = self.options, self._found
        # The connector requires the replica set's name, even where it reads from one member.
        address = found.to_connection_string(self._hello.get("setName"))
        # A glob would let a collection that is created later get past the Java steps.
        patterns = list(self._checked_ids) if self.pipeline.engine_steps else options.full_patterns
        return {
            **{name: options.advanced.get(name, text) for name, text in _DEFAULTS.items()},
            "mongodb.connection.string": address,
            "mongodb.authsource": found.auth_source,
            options.tables_property: to_include_list(patterns, options.excluded_patterns),
            **bridge_properties(self.pipeline, self._schemas, metadata),
        }

    def _stream_properties(self) -> dict[str, str]:
        can_split = self._hello["maxWireVersion"] >= _MONGODB_7
        return {
            "snapshot.mode": "no_data",
            "rowtailor.notes": "offsets",
            "rowtailor.notes.originals": "true",
            # Each change has its own resume token, and a transaction's end is reported much later.
            "provide.transaction.metadata": "false",
            "heartbeat.interval.ms": "50",
            "capture.mode": "change_streams_update_full",
            "capture.mode.full.update.type": "lookup" if self._looks_up else "post_image",
            # An update and its document together may be larger than any one reply.
            "cursor.oversize.handling.mode": "split" if can_split else "fail",
            # `_check_stream` does this, and tells a failed check from a position that is gone.
            "internal.log.position.check.enable": "false",
        }

    def _require_server(self) -> None:
        if self.state.offset and not self._find_resume(self.state.offset):
            raise Outage("The server's oplog has lost the stream's position.")

    def read_log_end(self) -> int:
        return oplog.read_end(self.catalog.client)

    def has_reached(self, position: Position | None, point: int) -> bool:
        offset = position.place.offset if position else self.state.offset
        return oplog.point_of(offset or {}) >= point

    def is_outdated(self) -> bool:
        known = self.read_table_ids()
        has_others = {name: known[name] for name in self.options.select(known)} != self._checked_ids
        return has_others or self.needs_remedy(self._place.missed, self._chunks.snapshots)
