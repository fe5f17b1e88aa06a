"""From a parsed envelope or key to typed values, the same in both modes."""

from collections.abc import Collection
from contextlib import suppress
from types import NoneType
from typing import Any

from rowtailor.diagnostics import EventError
from rowtailor.events.codecs import Convert, codec_for, in_field
from rowtailor.events.event import INSERT, OLD_KEY_HEADER, OPERATIONS, SNAPSHOT, Json, Row
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.scalars import to_json
from rowtailor.events.types import FieldType
from rowtailor.events.unavailable import Unavailable
from rowtailor.formats.classify import ENVELOPE_MEMBERS, classify
from rowtailor.models.rows import ConversionConfig
from rowtailor.models.schemas import ParsedSchema

ROW_OPS = tuple(OPERATIONS.values())
UNKNOWN_OP = f"is not one of {', '.join(ROW_OPS)}"

_parse_document = codec_for(FieldType("string", "io.debezium.data.Json")).decode
_AS_WRITTEN = "Pass the record as Debezium wrote it."
_NOT_UNWRAPPED = "The models read Debezium's envelope: remove any transform that unwraps it."


def to_payload(
    parsed: ParsedSchema,
    envelope: Json,
    destination: str,
    config: ConversionConfig | None,
    record: Any,
) -> Row | None:
    """The fields of a DebeziumPayloadModel, or None for a record that is no row change."""
    if envelope is None:
        return None
    if type(envelope) is not dict:
        raise EventError('field "value" is not an object.', _AS_WRITTEN)
    op = envelope.get("op")
    is_usual = parsed.is_envelope and op in ROW_OPS
    if not is_usual and not _is_row_change(envelope, parsed.type.name or "", destination):
        return None
    before, after = envelope.get("before"), envelope.get("after")
    ts_ms, source = envelope.get("ts_ms"), envelope.get("source")
    check_metadata(type(ts_ms), type(source))
    if before is not None:
        before = to_row(parsed.before.decode, "before", before)
    if after is not None:
        after = to_row(parsed.after.decode, "after", after)
        if Unavailable in map(type, after.values()) and _has_every_value(op, record):
            # Where the type cannot hold the placeholder's text, it is a placeholder after all.
            with suppress(EventError):
                after = to_row(parsed.after.decode_literally, "after", envelope["after"])
    if config is not None:
        before, after = parsed.before.adapt(before, config), parsed.after.adapt(after, config)
    return {"before": before, "after": after, "op": op, "ts_ms": ts_ms, "source": source}


def check_metadata(ts_ms_type: type, source_type: type) -> None:
    if ts_ms_type is not int and ts_ms_type is not NoneType:
        raise EventError('field "ts_ms" is not an integer.', _AS_WRITTEN)
    if source_type is not dict and source_type is not NoneType:
        raise EventError('field "source" is not an object.', _AS_WRITTEN)


def _is_row_change(envelope: Row, schema_name: str, destination: str) -> bool:
    """False for Debezium's own records. Raises for a value that is neither."""
    kind = classify(envelope, None, schema_name, destination)
    if kind not in ("envelope", "row", "cloud_event") or not envelope:
        return False
    if "op" not in envelope:
        raise EventError('field "op" is missing.', _NOT_UNWRAPPED)
    if envelope["op"] not in ROW_OPS:
        raise EventError(f'field "op" {UNKNOWN_OP}.', _AS_WRITTEN)
    if kind == "row" and (schema_name.endswith(".Value") or envelope.keys() - ENVELOPE_MEMBERS):
        raise EventError('field "op" is a column of an unwrapped row.', _NOT_UNWRAPPED)
    return True


def _has_every_value(op: Json, record: Any) -> bool:
    """True for a snapshot's row, and for an insert whose headers show that it is no key change."""
    if op != INSERT or not callable(getattr(record, "headers", None)):
        return bool(op == SNAPSHOT)
    return not read_headers(record, [OLD_KEY_HEADER])


def read_headers(record: Any, names: Collection[str]) -> dict[str, Any]:
    """Headers are objects of Debezium's engine or of Kafka Connect, pairs, or a dict."""
    headers = record.headers() if callable(getattr(record, "headers", None)) else None
    pairs = headers.items() if isinstance(headers, dict) else map(_to_pair, headers or ())
    return {name: value for name, value in pairs if name in names}


def _to_pair(header: Any) -> tuple[str, Any]:
    if hasattr(header, "getKey"):
        return str(header.getKey()), header.getValue()
    return (str(header.key()), header.value()) if hasattr(header, "key") else tuple(header)


def to_row(decode: Convert, image: str, encoded: Json) -> Row:
    try:
        # MongoDB sends a document as JSON text.
        row = _parse_document(encoded) if type(encoded) is str else decode(encoded)
    except EventError as error:
        raise in_field(error, image) from None
    if type(row) is not dict:
        raise EventError(f'field "{image}" is not an object.', _AS_WRITTEN)
    return row


def to_key(parsed: ParsedSchema, encoded: Json, config: ConversionConfig | None) -> Any:
    if parsed.type.is_open:
        return encoded
    try:
        return parsed.whole.adapt(parsed.whole.decode(encoded), config)
    except EventError as error:
        raise in_field(error, "key") from None


def to_key_text(key: Any) -> str | None:
    return None if key is None else ENCODER.encode(to_json(key)).decode()


def at_destination(error: EventError, destination: str) -> EventError:
    return EventError(f"{destination}: {error.message}", error.fix)
