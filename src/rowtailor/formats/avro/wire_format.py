"""Confluent's wire format: a zero byte, the schema's id in four bytes, and then the record."""

from collections.abc import Callable

from rowtailor.diagnostics import EventError
from rowtailor.formats.avro.decoder import AvroDecoder
from rowtailor.formats.avro.schemas import AvroSchema
from rowtailor.formats.connect_json import SchemaAndValue

_PREFIX_BYTES = 5


def to_prefix(schema_id: int) -> bytes:
    return schema_id.to_bytes(_PREFIX_BYTES)


class WireReader:
    def __init__(self, fetch_schema: Callable[[int], AvroSchema]) -> None:
        self._fetch_schema = fetch_schema
        self._decoders: dict[bytes, AvroDecoder] = {}

    def read(self, content: bytes) -> SchemaAndValue:
        """`content` starts with a zero byte."""
        prefix = content[:_PREFIX_BYTES]
        if (decoder := self._decoders.get(prefix)) is None:
            if len(prefix) < _PREFIX_BYTES:
                raise EventError("It is too short to name its schema.", "Check its producer.")
            decoder = AvroDecoder(self._fetch_schema(int.from_bytes(prefix)))
            self._decoders[prefix] = decoder
        return decoder.block, decoder.decode(content[_PREFIX_BYTES:])
