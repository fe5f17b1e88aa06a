"""Vitess as the source of `verify`. Rows are read and converted as a snapshot's are."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, cast

from rowtailor.capture.chunks import TableChanged
from rowtailor.capture.source import Pipeline
from rowtailor.connectors.debezium.database import CaptureState
from rowtailor.connectors.vitess import catalog, vgtids
from rowtailor.connectors.vitess.chunks import describe
from rowtailor.connectors.vitess.client import Refused
from rowtailor.connectors.vitess.connector import VitessConnector
from rowtailor.connectors.vitess.options import VitessOptions
from rowtailor.connectors.vitess.vgtids import Vgtid
from rowtailor.events.batch import RecordBatch, join
from rowtailor.events.table import TableSchema
from rowtailor.verify.chunked import ChunkedSource
from rowtailor.verify.source import Chunk, Key, KeyRange, MetadataFor, NotComparable

_MOST_ROWS, _MOST_KEYS = 8000, 500
_ALL_KEYS = KeyRange()

_Texts = Sequence[str]
"""A `Key` without nulls, which no primary key has."""


@contextmanager
def open_vitess(
    options: VitessOptions, pipeline: Pipeline, lock_timeout_s: int
) -> Iterator["VitessSource"]:
    connector = VitessConnector(options, pipeline)
    with connector.connected():
        yield VitessSource(connector)


class VitessSource(ChunkedSource[VitessConnector]):
    def table(self, name: str, metadata_for: MetadataFor) -> "VitessTable":
        if not self.connector.can_snapshot(name):
            message = f"`verify` cannot read {name}, since it has no primary key."
            raise NotComparable(message, "Give it one, or name the other tables.")
        return VitessTable(self, next(each for each in self.schemas if each.name == name))

    def has_passed(self, state: CaptureState, point: Vgtid) -> bool:
        return state.offset is not None and vgtids.covers(vgtids.from_offset(state.offset), point)


class VitessTable:
    def __init__(self, source: VitessSource, schema: TableSchema) -> None:
        self._source, self._connector, self.schema = source, source.connector, schema
        self._client, self._shards = self._connector.client, self._connector.checked_shards
        self._table = self._connector.definitions[schema.name]
        self._relations = {s: describe(self._client, s, self._table) for s in self._shards}
        self.key: Sequence[str] = [each.name for each in self._table.key]
        self.skipped_operations: set[str] = set()
        self.is_complete = True
        self._vgtid = self._connector.read_log_end()
        """How far the log is read."""

    def chunks(self, keys: KeyRange = _ALL_KEYS) -> Iterator[Chunk]:
        low, high = cast(tuple[_Texts | None, _Texts | None], keys)
        for shard in self._shards:
            # Without an upper key, the scan would never end while inserts outpace it.
            for last in self._client.query(shard, self._table.select_last_key()):
                yield from self._read(shard, self._table.up_to(high or last), low)

    def look_up(self, keys: Sequence[Key]) -> Iterator[Chunk]:
        for start in range(0, len(keys), _MOST_KEYS):
            among = self._table.among(cast(Sequence[_Texts], keys[start : start + _MOST_KEYS]))
            for shard in self._shards:
                yield from self._read(shard, among, None)

    def _read(self, shard: str, condition: str | None, after: _Texts | None) -> Iterator[Chunk]:
        table, has_more = self._table, True
        while has_more:
            sql = table.select([condition, table.above(after)], _MOST_ROWS)
            try:
                rows, keys, is_cut_short = self._client.read_rows(shard, sql, len(table.columns))
            except Refused:
                self._require_unchanged(shard)
                raise
            self._require_unchanged(shard)
            has_more = is_cut_short or len(keys) == _MOST_ROWS
            if keys:
                after = keys[-1]
                yield Chunk(self._to_records(shard, rows), list(zip(*keys, strict=True)))

    def _require_unchanged(self, shard: str) -> None:
        name = self.schema.name
        if catalog.read_tables(self._client, shard, self._table.name).get(name) != self._table:
            raise TableChanged(name)

    def _to_records(self, shard: str, rows: Any) -> RecordBatch:
        records = join(self._client.to_batch(self._relations[shard], rows, self._vgtid).records)
        return replace(records, table=self.schema, numbers=range(len(records)))

    @contextmanager
    def watch(self) -> Iterator["VitessTable"]:
        """Read the shards' logs from the pipeline's stored position, as the pipeline will."""
        self._vgtid = vgtids.from_offset(self._source.read_state().offset or {})
        # A commit is in the log before queries see it.
        delivered = {s: gtids for s, gtids in self._vgtid.items() if s in self._shards}
        is_visible = vgtids.covers(self._connector.read_log_end(), delivered)
        self.is_complete = is_visible and not self._connector.has_lost_position
        yield self

    def read(self) -> Iterator[RecordBatch]:
        """Each change stands as the row before it and the row after it."""
        if not self.is_complete:
            return
        name, end = self._table.name, self._connector.read_log_end()
        columns = [(each.name, each.database_type) for each in self._table.columns]
        with closing(self._client.read_changes(name, self._vgtid, end)) as responses:
            for changes in responses:
                self._vgtid = changes.vgtid
                is_altered = any(catalog.may_change_rows(s, name) for s in changes.statements)
                if is_altered or any(each != columns for each in changes.definitions):
                    self.is_complete = False
                    return
                if changes.rows is not None:
                    yield self._to_records(self._shards[0], changes.rows)

    def awaits_snapshot(self) -> bool:
        """Also where the log shows a statement that will lead to one, or rows of other columns."""
        return not self.is_complete or self._source.awaits_snapshot(self.schema.name)

    def request_snapshot(self, keys: Sequence[Key] | None = None) -> None:
        self._connector.pipeline.state.request_snapshot(
            self.schema.name,
            keys=cast(Sequence[_Texts] | None, keys),
            encrypt=self._connector.cipher.encrypt,
        )
