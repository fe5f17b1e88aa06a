"""A pipeline's shaped batches as DebeziumEventModels."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product

from rowtailor.diagnostics import EventError
from rowtailor.events.arrays import Array, copy_values, to_struct, to_values
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.codecs import in_field
from rowtailor.events.event import DELETE, TOMBSTONE, TRUNCATE, Json
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema
from rowtailor.events.types import to_schema_block
from rowtailor.models.envelope import at_destination, check_metadata, to_key, to_key_text, to_row
from rowtailor.models.event import KEY_HEADERS, DebeziumEventModel, assemble_event, assemble_payload
from rowtailor.models.rows import ConversionConfig, RowDecoder
from rowtailor.models.schemas import NO_SCHEMA, SCHEMAS_KEPT, ParsedSchema


class ModelMaker:
    """Converts the batches of one stream, in order."""

    def __init__(self, config: ConversionConfig | None = None) -> None:
        self._config = config
        self._last_deleted: dict[str, Json] = {}

    def to_models(self, batch: Batch) -> list[DebeziumEventModel | None]:
        """One for each event, in commit order. A tombstone that only follows its delete is None."""
        parts = []
        for records in batch.records:
            try:
                parts.append(self._convert(records))
            except EventError as error:
                raise at_destination(error, records.destination) from None
        return batch.in_commit_order(parts)

    def _convert(self, records: RecordBatch) -> list[DebeziumEventModel | None]:
        key_schema, schema = _schemas_of(records.table)
        ops = [DELETE if op == TOMBSTONE else op for op in records.ops]
        images = self._images(records, schema, ops)
        encoded_keys = keys = copy_values(records.keys)
        if not key_schema.type.is_open:
            keys = list(self._decode(key_schema.whole, "key", records.keys))
        metadata = [copy_values(records.metadata.field(name)) for name in ("ts_ms", "source")]
        for types in product(*(set(map(type, column)) for column in metadata)):
            check_metadata(*types)
        payloads = (
            {"before": before, "after": after, "op": op, "ts_ms": ts_ms, "source": source}
            for before, after, op, ts_ms, source in zip(*images, ops, *metadata, strict=True)
        )
        models: list[DebeziumEventModel | None] = [
            assemble_event(
                {
                    "destination": records.destination,
                    "partition": None,
                    "key": _to_key_text(key, encoded),
                    "event_schema": schema.model,
                    "payload": assemble_payload(payload),
                    "key_dict": key if isinstance(key, dict) else None,
                }
            )
            for key, encoded, payload in zip(keys, encoded_keys, payloads, strict=True)
        ]
        for model, headers in zip(models, records.headers or (), strict=False):
            for name, key in headers.items() if headers else ():
                if name in KEY_HEADERS:
                    # Another tool may have written the header in a form that is not the key's.
                    with suppress(EventError):
                        vars(model)[KEY_HEADERS[name]] = to_key(key_schema, key, self._config)
        if DELETE in ops:
            for row in self._redundant_tombstones(records, encoded_keys):
                models[row] = None
        return models

    def _images(
        self, records: RecordBatch, schema: ParsedSchema, ops: Sequence[str]
    ) -> tuple[Sequence[Json], Sequence[Json]]:
        if records.rows is None:
            before = self._decode_image(schema.before, "before", records.before)
            return before, self._decode_image(schema.after, "after", records.after)
        rows = schema.whole.decode_array(records.rows, self._config)
        if records.table.routing and records.table.routing.is_outbox:  # A payload may be any value.
            rows = [row if row is None or type(row) is dict else {"payload": row} for row in rows]
        return (
            [row if op == DELETE else None for op, row in zip(ops, rows, strict=True)],
            [None if op in (DELETE, TRUNCATE) else row for op, row in zip(ops, rows, strict=True)],
        )

    def _decode_image(self, decoder: RowDecoder, name: str, array: Array) -> Sequence[Json]:
        if not (struct := to_struct(array)).others:
            return self._decode(decoder, name, struct)
        decode = decoder.decode_literally
        return [None if each is None else to_row(decode, name, each) for each in to_values(array)]

    def _decode(self, decoder: RowDecoder, name: str, array: Array) -> Sequence[Json]:
        try:
            return decoder.decode_array(array, self._config)
        except EventError as error:
            raise in_field(error, name) from None

    def _redundant_tombstones(self, records: RecordBatch, keys: Sequence[Json]) -> Iterable[int]:
        """Rows that were saved unwrapped may show a delete by its tombstone alone, which stays."""
        # A table that is known only from a tombstone may be of that kind too.
        may_be_unwrapped = records.table.shape == "row" or records.table.is_partial
        for row, (op, key) in enumerate(zip(records.ops, keys, strict=True)):
            if op == DELETE:
                self._last_deleted[records.destination] = key
            elif op == TOMBSTONE:
                follows_delete = self._last_deleted.pop(records.destination, None) == key
                if follows_delete or not may_be_unwrapped:
                    yield row


def _to_key_text(key: Json, encoded: Json) -> str | None:
    is_as_encoded = key is not None and key == encoded
    return ENCODER.encode(encoded).decode() if is_as_encoded else to_key_text(key)


@lru_cache(SCHEMAS_KEPT)
def _schemas_of(table: TableSchema) -> tuple[ParsedSchema, ParsedSchema]:
    block = to_schema_block(table.value) if table.is_typed else None
    key = ParsedSchema(table.key) if table.key else NO_SCHEMA
    return key, ParsedSchema(table.value, block, table.row)
