"""What capture does differently for MongoDB."""

import re
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any
from urllib.parse import urlencode

import bson
from msgspec.structs import replace as changed
from pymongo.errors import OperationFailure

from rowtailor.capture.source import Pipeline
from rowtailor.connectors.debezium.batcher import to_table_schema
from rowtailor.connectors.debezium.capture import (
    Capture,
    CaptureState,
    Offset,
    revealed,
    to_exact_regex,
    to_include_list,
)
from rowtailor.connectors.debezium.engine import OFFSETS, Item, Schemas
from rowtailor.connectors.debezium.tls import key_stores
from rowtailor.connectors.mongodb.connection import UNAUTHORIZED, Client, connect
from rowtailor.connectors.mongodb.documents import parse_event, to_collection_schema
from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.diagnostics import Code, Diagnostic, Outage
from rowtailor.events.event import UPDATE, Batch, Event
from rowtailor.events.table import TableSchema, is_glob_match

Time = tuple[int, int]
"""A place in the oplog: a second, and a count within it."""

_SYSTEM_DATABASES = ("admin", "config", "local")
# ChangeStreamFatalError and ChangeStreamHistoryLost.
_CANNOT_RESUME = (280, 286)
# A token's time, version and kind, its place in a transaction, and then `fromInvalidate: true`.
_INVALIDATION = re.compile("82.{16}2B0[24]2C0100296F")
_MONGODB_7 = 21  # As a version of the wire protocol.
_START_OVER = "Run `rowtailor reset`, then run again to take a new snapshot"
# A spec's `advanced` may change these.
_DEFAULTS = {"cursor.max.await.time.ms": "200", "mongodb.server.selection.timeout.ms": "5000"}
_FIXED = {
    # Every change has a token of its own, and the end of a transaction is told only much later.
    "provide.transaction.metadata": "false",
}


class MongoDbCapture(Capture):
    options: MongoDbOptions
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

    def read_table_ids(self) -> dict[str, str]:
        only = self.options.only_database
        patterns = self.options.database_patterns
        collections = {
            f"{database}.{facts['name']}": facts
            for database in ([only] if only else self._client.list_database_names())
            if database not in _SYSTEM_DATABASES
            and any(is_glob_match(database, pattern) for pattern in patterns)
            for facts in self._client[database].list_collections(filter={"type": "collection"})
            if not facts["name"].startswith("system.")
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
            yield Diagnostic(Code.SERVER_SETTING, ("source",), message, fix)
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
            yield Diagnostic(Code.SOURCE_NOTE, ("source", "tables"), message, fix)

    def _check_stream(self) -> Iterator[Diagnostic]:
        offset, only = self.state.offset, self.options.only_database
        try:
            self._try_stream(offset)
        except OperationFailure as error:
            if error.code == UNAUTHORIZED:
                role = f"`read` on {only}" if only else "`readAnyDatabase`"
                message = f"{self.options.user} may not open a change stream."
                path, fix = ("source", "user"), f"Grant it the role {role}."
                yield Diagnostic(Code.MISSING_PRIVILEGE, path, message, fix)
            elif error.code in _CANNOT_RESUME:
                message = (
                    "The server's oplog no longer has the stored position, so changes that were"
                    " not delivered are gone."
                )
                fix = f"{_START_OVER}. To keep the oplog longer, raise oplogMinRetentionHours."
                yield Diagnostic(Code.UNREADABLE_SOURCE, ("source",), message, fix)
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
            # Only a stream that splits the event alike resumes there, and a lookup may not.
            self._try_stream(_to_moment(offset))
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

    def read_standing(self) -> dict[str, object]:
        if self.state.offset is None:
            return {"position": None, "lag_seconds": None}
        second, count = _to_time(self.state.offset)
        moment = datetime.fromtimestamp(second, UTC)
        lag = max(self.read_end()[0] - second, 0)
        return {"position": f"{moment:%Y-%m-%dT%H:%M:%SZ}#{count}", "lag_seconds": lag}

    def read_end(self) -> Time:
        # A member that has just started leaves it out, until it has the keys to sign times with.
        if (latest := self._client.admin.command("ping").get("operationTime")) is None:
            raise Outage("MongoDB is starting, and does not tell its time yet.")
        return latest.time, latest.inc

    def has_reached(self, offset: Offset, end: Time) -> bool:
        # A transaction's changes share one time. Debezium's `sec` is -1 once none is left.
        return _to_time(offset) > end or (_to_time(offset) == end and offset["sec"] == -1)

    def prepare(self) -> None:
        if self.state.offset is None and self.options.snapshot != "only":
            # Taken before the snapshot, which reads no single moment and so needs the overlap.
            with self._watch(None) as stream:
                token = b64encode(bson.encode(stream.resume_token)).decode()
            self.store(changed(self.state, offset={"sec": 0, "ord": 0, "resume_token": token}))
        elif self.state.offset and self._is_at_fragment:
            self.store(changed(self.state, offset=_to_moment(self.state.offset)))

    @contextmanager
    def snapshot_properties(self, names: Sequence[str]) -> Iterator[dict[str, str]]:
        with self._properties(()) as properties:
            yield properties | {
                "snapshot.mode": "initial_only",
                "snapshot.include.collection.list": ",".join(map(to_exact_regex, names)),
            }

    @contextmanager
    def stream_properties(self, without: Collection[str]) -> Iterator[dict[str, str]]:
        self._is_invalidated = False
        with self._properties(without) as properties:
            yield properties | {
                "snapshot.mode": "no_data",
                "rowtailor.notes": "offsets",
                "heartbeat.interval.ms": "100",
                "capture.mode": "change_streams_update_full",
                "capture.mode.full.update.type": "lookup" if self._looks_up else "post_image",
                # An update and its document together may be larger than any one reply.
                "cursor.oversize.handling.mode": "split" if self._can_split else "fail",
                # Done above, where a failure is told apart from a position that is gone.
                "internal.log.position.check.enable": "false",
            }

    @contextmanager
    def _properties(self, without: Collection[str]) -> Iterator[dict[str, str]]:
        options = self.options
        # The connector insists on the replica set's name, even where it reads from one member.
        address = options.connection_string
        if self._set_name and not options.replica_set:
            address += "&" + urlencode({"replicaSet": self._set_name})
        with key_stores(options.tls, options.key_stores) as files:
            yield {
                **_DEFAULTS,
                **options.advanced,
                **_FIXED,
                **revealed(options),
                **files,
                "mongodb.connection.string": address,
                "connector.class": options.connector_class,
                options.tables_property: to_include_list(self.followed_patterns, without),
            }

    def describe(self, schemas: Schemas) -> TableSchema:
        if schemas.is_transformed:
            return replace(to_table_schema(schemas, "mongodb"), identity=None)
        return self._schema_of(schemas.table)

    def anchored(self, notes: Sequence[Item], unknown: Collection[str]) -> CaptureState:
        return self.state

    def follow(self, state: CaptureState, kind: int, note: Any) -> CaptureState | None:
        if kind != OFFSETS or not note:
            return None
        if self._is_invalidated:
            raise Outage("The database was dropped, which ended its change stream.")
        ((_, full),) = note
        offset = {name: full[name] for name in ("sec", "ord", "resume_token") if name in full}
        if "resume_token" in offset and _INVALIDATION.match(_to_token(offset)["_data"]):
            # Debezium would idle on the ended stream, and nothing resumes after this token.
            offset, self._is_invalidated = _to_moment(offset, later_by=1), True
        return None if offset == state.offset else changed(state, offset=offset)

    def finished(self, batch: Batch) -> Batch:
        for event in batch.events:
            if not event.table.is_transformed:
                parse_event(event)
        if not any(map(_lacks_document, batch.events)):
            return batch
        if not self._looks_up:
            self._has_missed_image = True
            raise Outage("An update has no post-image, so documents are looked up from here on.")
        # The document is gone, and its delete follows.
        return Batch(
            [event for event in batch.events if not _lacks_document(event)], batch.position
        )


def _lacks_document(event: Event) -> bool:
    is_ours = event.op == UPDATE and not event.table.is_transformed
    return is_ours and event.value is not None and event.value["after"] is None


def _to_token(offset: Offset) -> dict[str, Any]:
    return bson.decode(b64decode(offset["resume_token"]))


def _to_moment(offset: Offset, later_by: int = 0) -> Offset:
    """An offset without a token, from which all changes of that time come."""
    second, count = _to_time(offset)
    return {"sec": second, "ord": count + later_by}


def _to_time(offset: Offset) -> Time:
    """A token's hex digits start with a type byte and the time."""
    if "resume_token" not in offset:
        return offset["sec"], offset["ord"]
    digits = _to_token(offset)["_data"]
    return int(digits[2:10], 16), int(digits[10:18], 16)
