"""Kafka's records as events."""

from collections.abc import Iterable
from typing import Any

from confluent_kafka import Message

from rowtailor.diagnostics import EventError
from rowtailor.events.event import Event, Row
from rowtailor.formats.connect_json import SchemaAndValue, parse_connect_json
from rowtailor.formats.lines import parse_key, to_headers
from rowtailor.formats.reader import RecordReader


def to_place(topic: str, partition: int, offset: int) -> str:
    return f"{topic}[{partition}]@{offset}"


def parse_place(place: str) -> tuple[str, int, int]:
    topic, _, rest = place.partition("[")
    partition, _, offset = rest.partition("]@")
    return topic, int(partition), int(offset)


def key_of(message: Message, reader: RecordReader) -> SchemaAndValue:
    if not (key := message.key()):
        return None, None
    try:
        return parse_key(key) if key[0] else _read_avro(key, reader)
    except UnicodeError:
        fix = "Have the connector write it with JsonConverter or AvroConverter."
        raise EventError("Its key is not text.", fix) from None


def to_event(message: Message, reader: RecordReader, keeps_headers: bool) -> Event | None:
    topic, text = message.topic(), message.value()
    listed = message.headers() if keeps_headers else None
    headers = _to_headers(listed) if listed else None
    decoder = reader.decoders.get(topic)
    if decoder and text and (event := decoder.read_record(message.key(), text)):
        event.headers = headers
        return event
    key = key_of(message, reader)
    value = _read_avro(text, reader) if text and not text[0] else parse_connect_json(text, topic)
    return reader.read(topic, *key, *value, headers)


def _read_avro(content: bytes, reader: RecordReader) -> SchemaAndValue:
    """No text starts with a zero byte, so keys and older records may be in JSON beside it."""
    if reader.read_avro is None:
        raise EventError(
            "This is binary Avro or Protobuf, as a schema registry's serializers write it.",
            "For Avro, write `format: avro` and `registry: {url: ...}` under `source`.",
        )
    return reader.read_avro(content)


def _to_headers(listed: Iterable[Any]) -> Row | None:
    try:
        return to_headers(
            [(name, None if text is None else text.decode()) for name, text in listed]
        )
    except UnicodeError:
        raise EventError(
            "One of its headers is not text.", "Write `headers: drop` under `source`."
        ) from None
