"""Reads documents in the order of their ids, and makes snapshot events of them."""

from base64 import b64decode
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import bson
import msgspec
from bson import json_util
from bson.codec_options import CodecOptions, DatetimeConversion
from pymongo.read_concern import ReadConcern

from rowtailor.connectors.debezium.batcher import Batcher
from rowtailor.connectors.debezium.engine import (
    Schemas,
    explaining_failures,
    java_class,
    parse_items,
    to_java_properties,
)
from rowtailor.connectors.mongodb.connection import Client
from rowtailor.connectors.mongodb.documents import ID, with_documents_parsed
from rowtailor.connectors.mongodb.oplog import to_timestamp
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema

Filter = dict[str, Any]

# BSON has dates that Python's have no room for.
_ANY_DATE = DatetimeConversion.DATETIME_AUTO
_EXACT_BSON = CodecOptions[dict[str, Any]](datetime_conversion=_ANY_DATE)
_EXACT_JSON = json_util.JSONOptions(datetime_conversion=_ANY_DATE)


class Row(NamedTuple):
    key: str
    """The `_id` as BSON in base64, which loses no type. Empty if the row is from the stream."""
    id: str
    """The `_id` as Debezium spells it."""
    document: str


_parse_rows = msgspec.json.Decoder(list[Row]).decode


def _to_id(key: Sequence[str | None]) -> Any:
    return bson.decode(b64decode(key[0] or ""), _EXACT_BSON)[ID]


def compared(operator: str, key: Sequence[str | None] | None) -> Filter:
    """Outside `$expr`, a comparison would match only the ids that have the key's own type."""
    return {"$expr": {operator: [f"${ID}", {"$literal": _to_id(key)}]}} if key else {}


def among(keys: Sequence[Sequence[str | None]]) -> Filter:
    return {ID: {"$in": list(map(_to_id, keys))}}


def parse_filter(where: str | None) -> Filter:
    """Raises ValueError. The capture loop writes `true` for all rows."""
    try:
        parsed = {} if where in (None, "true") else json_util.loads(where, json_options=_EXACT_JSON)
    except (TypeError, ArithmeticError, bson.errors.BSONError) as error:
        raise ValueError from error
    if not isinstance(parsed, dict):
        raise ValueError
    return parsed


class RowReader:
    """Any thread may read. The conversions are those of MongoDbRows.java."""

    def __init__(
        self,
        client: Client,
        properties: Mapping[str, str],
        describe: Callable[[Schemas], TableSchema],
    ) -> None:
        self._client = client
        with explaining_failures(has_connected=False):
            self._java = java_class("MongoDbRows")(to_java_properties(properties))
        self._batcher = Batcher(describe, lambda kind, note: None)

    def read(
        self, name: str, filters: Sequence[Filter], limit: int, *, is_reversed: bool = False
    ) -> tuple[list[Row], bool]:
        """As many documents as fit in one reply, and whether more may follow.

        It sees all that was written before the call, and nothing that a failover could take back.
        """
        database, _, collection = name.partition(".")
        majority = ReadConcern("majority")
        documents = self._client[database].get_collection(collection, read_concern=majority)
        order = [(ID, -1 if is_reversed else 1)]
        with self._client.start_session(causal_consistency=True) as session:
            self._client.admin.command("ping", session=session)  # The read waits for this time.
            options: dict[str, Any] = {"sort": order, "limit": limit, "batch_size": limit}
            with documents.find_raw_batches(
                {"$and": filters}, session=session, **options
            ) as cursor:
                reply, is_cut_short = next(cursor, b""), bool(cursor.cursor_id)
        rows = self.to_rows(name, cast(bytes, reply))
        return rows, is_cut_short or len(rows) == limit

    def to_rows(self, name: str, documents: bytes) -> list[Row]:
        with explaining_failures(has_connected=False):
            return _parse_rows(memoryview(self._java.toTexts(name, documents)))

    def to_records(
        self, name: str, rows: Sequence[Row], stages: Sequence[str], point: int
    ) -> Sequence[RecordBatch]:
        texts = [(row.id, row.document, stage) for row, stage in zip(rows, stages, strict=True)]
        time = to_timestamp(point)
        with explaining_failures(has_connected=False):
            written = self._java.write(name, msgspec.json.encode(texts), time.time, time.inc)
        batch = self._batcher.to_batch(parse_items(written), may_hold=False)
        return with_documents_parsed(batch).records

    def close(self) -> None:
        self._java.close()
