"""MongoDB as the source of `verify`. Documents are read and converted as a snapshot's are."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import islice
from typing import cast

import bson

from rowtailor.capture.chunks import TableChanged
from rowtailor.capture.source import Pipeline
from rowtailor.connectors.debezium.database import CaptureState
from rowtailor.connectors.mongodb import oplog
from rowtailor.connectors.mongodb.connector import MongoDbConnector
from rowtailor.connectors.mongodb.documents import ID
from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.connectors.mongodb.rows import Row, RowReader, among, compared
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema
from rowtailor.verify.chunked import ChunkedSource
from rowtailor.verify.source import Chunk, Key, KeyRange, MetadataFor

_MOST_ROWS, _MOST_KEYS = 8000, 500
_ALL_KEYS = KeyRange()


@contextmanager
def open_mongodb(
    options: MongoDbOptions, pipeline: Pipeline, lock_timeout_s: int
) -> Iterator["MongoDbSource"]:
    if pipeline.engine_steps or "cursor.pipeline" in options.advanced:
        raise RowtailorError(
            "`verify` cannot repeat Java steps, or the cursor.pipeline under `advanced`.",
            "Use the built-in steps and options in their place.",
        )
    connector = MongoDbConnector(options, pipeline)
    with connector.connected(), ExitStack() as resources:
        yield MongoDbSource(connector, resources)


class MongoDbSource(ChunkedSource[MongoDbConnector]):
    def __init__(self, connector: MongoDbConnector, resources: ExitStack) -> None:
        super().__init__(connector)
        self._resources = resources

    def table(self, name: str, metadata_for: MetadataFor) -> "MongoDbTable":
        self._resources.close()  # Collections are compared one after another.
        schema = next(each for each in self.schemas if each.name == name)
        reader = self.connector.open_reader(metadata_for(schema))
        return MongoDbTable(self, self._resources.enter_context(closing(reader)), schema)

    def has_passed(self, state: CaptureState, point: int) -> bool:
        return state.offset is not None and oplog.point_of(state.offset) >= point


class MongoDbTable:
    def __init__(self, source: MongoDbSource, reader: RowReader, schema: TableSchema) -> None:
        self._source, self._reader, self.schema = source, reader, schema
        self._connector, self._point = source.connector, source.connector.read_log_end()
        self.key: Sequence[str] = [ID]
        self.skipped_operations: set[str] = set()
        self.is_complete = True
        self._changes: oplog.Changes | None = None

    def chunks(self, keys: KeyRange = _ALL_KEYS) -> Iterator[Chunk]:
        return self._read(compared("$lte", keys.high), keys.low)

    def look_up(self, keys: Sequence[Key]) -> Iterator[Chunk]:
        for start in range(0, len(keys), _MOST_KEYS):
            yield from self._read(among(keys[start : start + _MOST_KEYS]), None)

    def _read(self, condition: dict[str, object], after: Key | None) -> Iterator[Chunk]:
        name, has_more = self.schema.name, True
        while has_more:
            filters = condition, compared("$gt", after)
            rows, has_more = self._reader.read(name, filters, _MOST_ROWS)
            if self._connector.catalog.read_id(name) != self._connector.table_ids[name]:
                raise TableChanged(name)
            if rows:
                after = (rows[-1].key,)
                yield Chunk(self._to_records(rows), [[row.key for row in rows]])

    def _to_records(self, rows: Sequence[Row]) -> RecordBatch:
        stages = ["true"] * len(rows)
        (records,) = self._reader.to_records(self.schema.name, rows, stages, self._point)
        return replace(records, table=self.schema, numbers=range(len(rows)))

    @contextmanager
    def watch(self) -> Iterator["MongoDbTable"]:
        """Read the oplog from the pipeline's stored position, as the pipeline will."""
        offset = self._source.read_state().offset if self._source.has_stream else None
        self.is_complete = not self._connector.has_lost_position
        with ExitStack() as resources:
            if offset and self.is_complete:
                database, _, collection = self.schema.name.partition(".")
                named = [{f"{at}.db": database, f"{at}.coll": collection} for at in ("ns", "to")]
                changes = oplog.Changes(
                    self._connector.oplog, oplog.point_of(offset), {"$or": named}
                )
                self._changes = resources.enter_context(closing(changes))
            yield self

    def read(self) -> Iterator[RecordBatch]:
        """Each change stands as a document with nothing but its id, which is all that is needed."""
        changes = self._changes.until(self._connector.read_log_end()) if self._changes else iter(())
        while page := list(islice(changes, _MOST_ROWS)):
            self.is_complete &= all("documentKey" in each for each in page)
            ids = (each["documentKey"][ID] for each in page if "documentKey" in each)
            if documents := b"".join(bson.encode({ID: each}) for each in ids):
                yield self._to_records(self._reader.to_rows(self.schema.name, documents))

    def awaits_snapshot(self) -> bool:
        """Also where the oplog shows a drop or a rename that will lead to one."""
        return not self.is_complete or self._source.awaits_snapshot(self.schema.name)

    def request_snapshot(self, keys: Sequence[Key] | None = None) -> None:
        self._connector.pipeline.state.request_snapshot(
            self.schema.name,
            keys=cast(Sequence[Sequence[str]] | None, keys),
            encrypt=self._connector.cipher.encrypt,
        )
