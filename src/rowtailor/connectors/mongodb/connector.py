"""MongoDB for the capture loop."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any
from urllib.parse import urlencode

import bson
from msgspec.structs import replace as changed
from pymongo.errors import OperationFailure

from rowtailor.capture.checks import START_OVER, source_problem
from rowtailor.capture.loop import Batches
from rowtailor.capture.source import Pipeline
from rowtailor.connectors.debezium.batcher import to_table_schema
from rowtailor.connectors.debezium.connector import Offset
from rowtailor.connectors.debezium.database import CaptureState
from rowtailor.connectors.debezium.engine import OFFSETS, Schemas
from rowtailor.connectors.debezium.whole import WholeSnapshotConnector
from rowtailor.connectors.mongodb.connection import UNAUTHORIZED, Client, connect
from rowtailor.connectors.mongodb.documents import parse_event, to_collection_schema
from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.diagnostics import Code, Diagnostic, Outage
from rowtailor.events.batch import Batch, to_records
from rowtailor.events.event import UPDATE, Event
from rowtailor.events.source_identity import SourceIdentity
from rowtailor.events.table import TableSchema, is_glob_match

ClusterTime = tuple[int, int]
"""A point in the oplog: a second, and a counter within that second."""

_SYSTEM_DATABASES = ("admin", "config", "local")
# `$out` fills such a collection and renames it to its target, which then gets a snapshot.
_TEMPORARY = "tmp.agg_out."
# ChangeStreamFatalError and ChangeStreamHistoryLost.
_CANNOT_RESUME = (280, 286)
# Matches the resume token of an invalidate event: its time, version, kind and place in a
# transaction, followed by `fromInvalidate: true`.
_INVALIDATION = re.compile("82.{16}2B0[24]2C0100296F")
_MONGODB_7 = 21  # As a version of the wire protocol.
# A spec's `advanced` may change these.
_DEFAULTS = {"cursor.max.await.time.ms": "200", "mongodb.server.selection.timeout.ms": "5000"}


class MongoDbConnector(WholeSnapshotConnector[MongoDbOptions]):
    _client: Client

    def __init__(self, options: MongoDbOptions, pipeline: Pipeline) -> None:
        super().__init__(options, pipeline)
        self._schema_of = cache(partial(to_collection_schema, pipeline.name))
        self._with_images: set[str] = set()
        self._has_missed_image = False
        self._is_invalidated = False
        self._looks_up = True
        self._set_name: str | None = None
        self._can_split = False
        self._is_at_fragment = False

    @contextmanager
    def connected(self, *, may_be_away: bool = False) -> Iterator[None]:
        with connect(self.options, may_be_away=may_be_away) as self._client:
            yield

    def identify(self) -> SourceIdentity:
        with connect(self.options, may_be_away=True) as client:
            # Reading the replica set's id takes more privileges than capture does, so use its name.
            name = client.admin.command("hello").get("setName", "sharded")
        return SourceIdentity(f"mongodb {name}")

    def read_table_ids(self) -> dict[str, str]:
        only = self.options.only_database
        patterns = self.options.database_patterns
        collections = {
            f"{database}.{facts['name']}": facts
            for database in ([only] if only else self._client.list_database_names())
            if database not in _SYSTEM_DATABASES
            and any(is_glob_match(database, pattern) for pattern in patterns)
            for facts in self._client[database].list_collections(filter={"type": "collection"})
            if not facts["name"].startswith(("system.", _TEMPORARY))
        }
        self._with_images = {
            name
            for name, facts in collections.items()
            if facts["options"].get("changeStreamPreAndPostImages", {}).get("enabled")
        }
        return {
            name: bytes(collections[name]["info"]["uuid"]).hex() for name in sorted(collections)
        }

    def read_schemas(self, names: Sequence[str]) -> list[TableSchema]:
        return list(map(self._schema_of, names))

    def check_server(self, names: Sequence[str]) -> Iterator[Diagnostic]:
        hello = self._client.admin.command("hello")
        self._set_name = hello.get("setName")
        self._can_split = hello["maxWireVersion"] >= _MONGODB_7
        if "setName" not in hello and hello.get("msg") != "isdbgrid":
            message = "The server is in no replica set, so it has no change streams."
            fix = "Start mongod with --replSet rs0, and run rs.initiate() once. One member will do."
            yield source_problem(Code.SERVER_SETTING, message, fix)
            return
        if self.options.snapshot == "only":
            return
        yield from self._check_stream()
        lacking = [name for name in names if name not in self._with_images]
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
        offset, only = self.state.offset, self.options.only_database
        try:
            self._try_stream(offset)
        except OperationFailure as error:
            if error.code == UNAUTHORIZED:
                role = f"`read` on {only}" if only else "`readAnyDatabase`"
                message = f"{self.options.user} may not open a change stream."
                fix = f"Grant it the role {role}."
                yield source_problem(Code.MISSING_PRIVILEGE, message, fix, "user")
            elif error.code in _CANNOT_RESUME:
                message = (
                    "The server's oplog no longer has the stored position, so changes that were"
                    " not delivered are gone."
                )
                fix = f"{START_OVER} To keep the oplog longer, raise oplogMinRetentionHours."
                yield source_problem(Code.UNREADABLE_SOURCE, message, fix)
            else:
                raise

    def _try_stream(self, offset: Offset | None) -> None:
        self._is_at_fragment = False
        try:
            with self._watch(offset) as stream:
                stream.try_next()
        except OperationFailure as error:
            if not (offset and "resume_token" in offset and "split" in str(error).lower()):
                raise
            # The token is that of a fragment of a split event. A new stream may split the event
            # differently, so we resume from the event's time instead.
            self._try_stream(_without_token(offset))
            self._is_at_fragment = True

    def _watch(self, offset: Offset | None) -> Any:
        only = self.options.only_database
        watched = self._client[only] if only else self._client
        bare = [{"$project": {"_id": 1}}]
        start: dict[str, Any] = {}
        if offset and "resume_token" in offset:
            start["resume_after"] = _to_token(offset)
        elif offset:
            start["start_at_operation_time"] = bson.Timestamp(*_to_time(offset))
        return watched.watch(bare, batch_size=0, max_await_time_ms=1, **start)

    def position_text(self) -> str | None:
        if self.state.offset is None:
            return None
        second, count = _to_time(self.state.offset)
        return f"{datetime.fromtimestamp(second, UTC):%Y-%m-%dT%H:%M:%SZ}#{count}"

    def read_lag(self) -> dict[str, object]:
        offset = self.state.offset
        return {"lag_seconds": offset and max(self.read_log_end()[0] - _to_time(offset)[0], 0)}

    def read_log_end(self) -> ClusterTime:
        # A member that has just started omits the time until it has the keys to sign it with.
        if (latest := self._client.admin.command("ping").get("operationTime")) is None:
            raise Outage("MongoDB is starting, and does not tell its time yet.")
        return latest.time, latest.inc

    def has_reached(self, position: CaptureState | None, point: ClusterTime) -> bool:
        offset = (position or self.state).offset or {}
        # A transaction's changes share one time. Debezium's `sec` is -1 once all have been sent.
        return _to_time(offset) > point or (_to_time(offset) == point and offset["sec"] == -1)

    def prepare(self, metadata: set[str] | None) -> CaptureState | None:
        super().prepare(metadata)
        if self.state.offset is None and self.options.snapshot != "only":
            # The stream starts before the snapshot, so it has every change made during it.
            with self._watch(None) as stream:
                token = b64encode(bson.encode(stream.resume_token)).decode()
            return changed(self.state, offset={"sec": 0, "ord": 0, "resume_token": token})
        if self.state.offset and self._is_at_fragment:
            return changed(self.state, offset=_without_token(self.state.offset))
        return None

    def connector_properties(self, *, is_snapshot: bool) -> dict[str, str]:
        options = self.options
        # The connector requires the replica set's name, even where it reads from one member.
        address = options.connection_string
        if self._set_name and not options.replica_set:
            address += "&" + urlencode({"replicaSet": self._set_name})
        properties = {
            **{name: options.advanced.get(name, text) for name, text in _DEFAULTS.items()},
            "mongodb.connection.string": address,
            # Each change has its own resume token, and a transaction's end is reported much later.
            "provide.transaction.metadata": "false",
        }
        if is_snapshot:
            return properties
        return properties | {
            "rowtailor.notes": "offsets",
            "heartbeat.interval.ms": "100",
            "capture.mode": "change_streams_update_full",
            "capture.mode.full.update.type": "lookup" if self._looks_up else "post_image",
            # An update and its document together may be larger than any one reply.
            "cursor.oversize.handling.mode": "split" if self._can_split else "fail",
            # `_check_stream` does this, and tells a failed check from a position that is gone.
            "internal.log.position.check.enable": "false",
        }

    def stream(self, snapshot_point: Any = None) -> Batches:
        self._is_invalidated = False
        return super().stream(snapshot_point)

    def describe(self, schemas: Schemas) -> TableSchema:
        if schemas.is_transformed:
            return replace(to_table_schema(schemas, "mongodb"), identity=None)
        return self._schema_of(schemas.table)

    def state_after(self, state: CaptureState, kind: int, note: Any) -> CaptureState | None:
        if kind != OFFSETS or not note:
            return None
        if self._is_invalidated:
            raise Outage("The database was dropped, which ended its change stream.")
        ((_, full),) = note
        offset = {name: full[name] for name in ("sec", "ord", "resume_token") if name in full}
        if "resume_token" in offset and _INVALIDATION.match(_to_token(offset)["_data"]):
            # Debezium would wait for ever on the ended stream, and no stream can resume after this
            # token. So we store the next time instead.
            offset, self._is_invalidated = _without_token(offset, later_by=1), True
        return None if offset == state.offset else changed(state, offset=offset)

    def finish_batch(self, batch: Batch) -> Batch:
        for event in batch.events:
            if not event.table.is_transformed:
                parse_event(event)
        if not self._looks_up and any(map(_lacks_document, batch.events)):
            self._has_missed_image = True
            raise Outage("An update has no post-image, so documents are looked up from here on.")
        # If an update's document is gone, its delete follows.
        kept = [each for each in batch.events if not (_lacks_document(each) or _is_temporary(each))]
        if len(kept) == len(batch.events):
            return replace(batch, records=to_records(kept, batch.numbers))
        return Batch.from_events(kept, batch.position)


def _is_temporary(event: Event) -> bool:
    return event.table.name.partition(".")[2].startswith(_TEMPORARY)


def _lacks_document(event: Event) -> bool:
    is_ours = event.op == UPDATE and not event.table.is_transformed
    return is_ours and event.value is not None and event.value["after"] is None


def _to_token(offset: Offset) -> dict[str, Any]:
    return bson.decode(b64decode(offset["resume_token"]))


def _without_token(offset: Offset, later_by: int = 0) -> Offset:
    """The offset's time alone. A stream that starts there repeats all changes of that time."""
    second, count = _to_time(offset)
    return {"sec": second, "ord": count + later_by}


def _to_time(offset: Offset) -> ClusterTime:
    """A token's hex digits start with a type byte and the time."""
    if "resume_token" not in offset:
        return offset["sec"], offset["ord"]
    digits = _to_token(offset)["_data"]
    return int(digits[2:10], 16), int(digits[10:18], 16)
