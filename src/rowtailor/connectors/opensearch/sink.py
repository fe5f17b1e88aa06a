"""Writes each batch by bulk requests. The server has synced one when it answers."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from rowtailor.capture.state import new_progress
from rowtailor.connectors.opensearch.client import Client, is_rejection
from rowtailor.connectors.opensearch.documents import OWN_FIELD, Documents
from rowtailor.connectors.opensearch.indexes import Index
from rowtailor.connectors.opensearch.settings import OpenSearchSettings
from rowtailor.connectors.refilling import RefillingSink, StoredTable
from rowtailor.connectors.sink import Delivery, Loss, SinkContext
from rowtailor.diagnostics import EventError, RowtailorError
from rowtailor.events.arrays import to_values
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.event import (
    DELETE,
    NEW_KEY_HEADER,
    OLD_KEY_HEADER,
    TOMBSTONE,
    TRUNCATE,
    Json,
    Row,
)
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.protocols import Refusal, Sink
from rowtailor.events.table import TableSchema

_BULK_BYTES = 5 << 20
_BULK = "/_bulk?filter_path=items.*.status,items.*.result,items.*.error"
_REJECTED = "Mend the row or the index's mapping. After a change of type, delete the index."


class _Change(NamedTuple):
    table: TableSchema
    op: str
    key: Json
    row: Row | None
    headers: Row | None


class _Action(NamedTuple):
    place: int
    change: _Change
    lines: bytes


class OpenSearchSink(RefillingSink, Sink):
    progress = None

    def __init__(self, settings: OpenSearchSettings, context: SinkContext) -> None:
        super().__init__(context, adopts=settings.adopt)
        self._settings, self._client = settings, Client(settings)
        self._documents_of = lru_cache(maxsize=16_384)(Documents)
        self._index_of = lru_cache(maxsize=16_384)(self._open_index)
        self._indexes: dict[str, Index] = {}
        self._actions: list[_Action] = []
        self._size = self._turn = 0
        self._moved: tuple[str, Row | None] | None = None
        """The id and the document that the last change of a key has deleted."""
        self._carried: dict[str, list[Row]] = {}
        """The keys of the unsent documents that have taken values from such a one."""

    def write(self, batch: Batch) -> None:
        self._actions, self._size = [], 0
        changes = batch.in_commit_order(list(map(_to_changes, batch.records)))
        with self._forgetting_on_failure():
            for place, change in enumerate(changes):
                try:
                    lines = self._to_lines(change, batch)
                except EventError as error:
                    if isinstance(error, Refusal):
                        raise
                    self._send(batch)
                    raise Refusal(batch.events[place], error.message, error.fix) from None
                if self._size + len(lines) > _BULK_BYTES:
                    self._send(batch)
                if lines:
                    self._actions.append(_Action(place, change, lines))
                    self._size += len(lines)
            self._send(batch)

    def _to_lines(self, change: _Change, batch: Batch) -> bytes:
        table, op, key, row, headers = change
        if table.shape == "message":
            return b""
        index, documents = self._index_of(table), self._documents_of(table)
        if op == TRUNCATE:
            self._send(batch)
            index.delete_older(_tenant_of(table))
            return b""
        target = {"_index": index.name, "_id": documents.to_id(key)}
        if op in (DELETE, TOMBSTONE):
            if op == DELETE and headers and NEW_KEY_HEADER in headers:
                self._send(batch)
                self._moved = target["_id"], index.get(target["_id"])
            return ENCODER.encode_lines([{"delete": target}])
        if row is None:  # MongoDB's document was deleted before it could be looked up.
            return b""
        document, is_whole = documents.to_document(row)
        document[OWN_FIELD] = {"table": table.name, "snapshot": index.state_of(table.name).snapshot}
        if not is_whole and headers and OLD_KEY_HEADER in headers and self._moved:
            old_id, old = self._moved
            if old and old_id == documents.to_id(headers[OLD_KEY_HEADER]):
                document, is_whole = old | document, True
                # If this change has come before, the old key may be another row's by now.
                self._carried.setdefault(table.name, []).append(key)
        if is_whole:
            return ENCODER.encode_lines([{"index": target}, document])
        return ENCODER.encode_lines([{"update": target}, {"doc": document, "doc_as_upsert": True}])

    def _send(self, batch: Batch) -> None:
        """The changes after one that is rejected are applied too. They come again, in order."""
        actions, self._actions, self._size = self._actions, [], 0
        if not actions:
            return
        while self._carried:
            self.request_again(*self._carried.popitem())
        answer = self._client.send("POST", _BULK, b"".join(a.lines for a in actions), allows=413)
        if answer is None:
            raise Refusal(batch.events[actions[0].place], *self._too_large(actions))
        results = [next(iter(item.items())) for item in answer["items"]]
        lacking: dict[str, list[Row]] = {}
        for action, (kind, result) in zip(actions, results, strict=True):
            if kind == "update" and result.get("result") == "created":
                lacking.setdefault(action.change.table.name, []).append(action.change.key)
        for table, keys in lacking.items():
            self.ask_for_rows(table, keys)
        for action, (_, result) in zip(actions, results, strict=True):
            if "error" in result and is_rejection(result):
                message = _describe(result["error"], action.change, self._client.address)
                raise Refusal(batch.events[action.place], message, _REJECTED)
            if "error" in result:
                raise self._client.failure(result["status"], result["error"])

    def _too_large(self, actions: Sequence[_Action]) -> tuple[str, str]:
        message = f"{self._client.address} takes no request of that size."
        if actions[1:]:
            raise RowtailorError(message, "Raise its http.max_content_length to at least 6mb.")
        return message, "Raise its http.max_content_length, or exclude the large column."

    def begin_snapshot(self, tables: Sequence[TableSchema]) -> None:
        with self._forgetting_on_failure():
            for table in tables:
                self._forget_if_deleted(self._settings.index_of(table))
                state = (index := self._index_of(table)).state_of(table.name)
                if table.snapshot_scope:  # It cannot say which of the stored documents are gone.
                    state.shaping = ""
                    self.incomplete.add(table.name)
                else:
                    # Not a count, since an adopted index may hold documents with any of those.
                    state.snapshot = max(state.snapshot + 1, new_progress())
                    state.is_in_snapshot = True
                    state.shaping, state.fields = self.shaping, list(table.row.fields)
                    state.key, state.column_ids = _key_of(table), _column_ids_of(table)
                    self.incomplete.discard(table.name)
                index.save()

    def end_snapshot(self, tables: Sequence[TableSchema]) -> None:
        with self._forgetting_on_failure():
            for table in (each for each in tables if not each.snapshot_scope):
                self._forget_if_deleted(self._settings.index_of(table))
                if (state := (index := self._index_of(table)).state_of(table.name)).is_in_snapshot:
                    index.delete_older(_tenant_of(table), state.snapshot)
                    state.is_in_snapshot = False
                    index.save()

    def look_up(self, table: TableSchema) -> StoredTable | None:
        index = Index(self._client, self._settings.index_of(table))
        return self._describe(index, table) if index.exists and not index.is_accidental else None

    def find_loss(self, deliveries: Sequence[Delivery], *, is_thorough: bool) -> Loss | None:
        if self._indexes:
            self._turn += 1
            self._forget_if_deleted(list(self._indexes)[self._turn % len(self._indexes)])
        return super().find_loss(deliveries, is_thorough=is_thorough)

    def close(self) -> None:
        self._client.close()

    def _open_index(self, table: TableSchema) -> Index:
        self._forget_if_deleted(name := self._settings.index_of(table))
        index = self._indexes.get(name) or Index(self._client, name)
        if name not in self._indexes and not index.is_accidental:
            self.require_own(self._describe(index, table))
        if not (state := index.state_of(table.name)).shaping:
            self.incomplete.add(table.name)
        state.fields = list(dict.fromkeys((*state.fields, *table.row.fields)))
        state.column_ids = _column_ids_of(table) | state.column_ids
        index.fit(self._documents_of(table).mapping, self.owner)
        self._indexes[name] = index
        return index

    def _describe(self, index: Index, table: TableSchema) -> StoredTable:
        """Documents would keep a field that is dropped or renamed, so that makes them outdated."""
        state, owner = index.state_of(table.name), index.meta.owner
        fits = table.row.fields.keys() >= set(state.fields)
        fits &= all(state.column_ids.get(n, ids) == ids for n, ids in _column_ids_of(table).items())
        fits &= state.key == _key_of(table)  # Or changes would miss the stored documents.
        has_rows = owner is None and index.has_documents
        shaping = state.shaping if fits else ""
        return StoredTable(f"The index {index.name}", owner, has_rows, shaping)

    def _forget_if_deleted(self, name: str) -> None:
        """The server makes an index anew for a write, so one that is deleted raises no error.

        Call this before saving an index's `_meta`, which would make the new one look complete.
        """
        if name in self._indexes and Index(self._client, name).meta.owner is None:
            self.incomplete |= self._indexes[name].meta.tables.keys()
            self._forget()

    def _forget(self) -> None:
        self._indexes.clear()
        self._index_of.cache_clear()

    @contextmanager
    def _forgetting_on_failure(self) -> Iterator[None]:
        """The server may or may not have what was last noted of an index."""
        try:
            yield
        except RowtailorError as error:
            if not isinstance(error, Refusal):
                self._forget()
            raise


def _to_changes(records: RecordBatch) -> list[_Change]:
    rows = to_values(records.after if records.rows is None else records.rows)
    parts = records.ops, to_values(records.keys), rows, records.headers or [None] * len(records)
    return [_Change(records.table, *each) for each in zip(*parts, strict=True)]


def _key_of(table: TableSchema) -> list[str]:
    return list(table.key.fields if table.key else ())


def _column_ids_of(table: TableSchema) -> dict[str, str]:
    """They show when a field's name has come to stand for another column."""
    known = table.column_ids
    return {
        name: " ".join(sorted(known[each][0] for each in origins))
        for name, origins in table.origins.items()
        if origins and origins <= known.keys()
    }


def _tenant_of(table: TableSchema) -> str | None:
    """After a Merge, other tables have documents in the same index."""
    return table.name if table.routing and table.routing.tag else None


def _describe(error: dict[str, Any], change: _Change, address: str) -> str:
    named = re.findall(r"field \[(.*?)\]", str(error.get("reason")))
    field = next((f' for its field "{name}"' for name in named if name in (change.row or ())), "")
    return f"{address} rejects the document{field} ({error.get('type')})."
