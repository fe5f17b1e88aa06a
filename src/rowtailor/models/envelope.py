"""From a parsed envelope or key to typed values, the same in both modes."""

from typing import Any

from rowtailor.diagnostics import EventError
from rowtailor.events.codecs import codec_for, in_field, to_json
from rowtailor.events.event import OPERATIONS, Json, Row
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.types import FieldType
from rowtailor.formats.classify import ENVELOPE_MEMBERS, classify
from rowtailor.models.rows import ConversionConfig
from rowtailor.models.schemas import Layout

ROW_OPS = tuple(OPERATIONS.values())
UNKNOWN_OP = f"is not one of {', '.join(ROW_OPS)}"

_parse_document = codec_for(FieldType("string", "io.debezium.data.Json")).decode
_AS_WRITTEN = "Pass the record as Debezium wrote it."
_NOT_UNWRAPPED = "The models read Debezium's envelope: remove any transform that unwraps it."


def to_payload(
    layout: Layout, envelope: Json, destination: str, config: ConversionConfig | None
) -> Row | None:
    """The fields of a DebeziumPayloadModel, or None for a record that is no row change."""
    if envelope is None:
        return None
    if type(envelope) is not dict:
        raise EventError('field "value" is not an object.', _AS_WRITTEN)
    op, schema_name = envelope.get("op"), layout.type.name or ""
    kind = classify(envelope, None, schema_name, destination)
    if kind not in ("envelope", "row", "cloud_event") or not envelope:
        return None
    if "op" not in envelope:
        raise EventError('field "op" is missing.', _NOT_UNWRAPPED)
    if op not in ROW_OPS:
        raise EventError(f'field "op" {UNKNOWN_OP}.', _AS_WRITTEN)
    if kind == "row" and (schema_name.endswith(".Value") or envelope.keys() - ENVELOPE_MEMBERS):
        raise EventError('field "op" is a column of an unwrapped row.', _NOT_UNWRAPPED)
    before, after = envelope.get("before"), envelope.get("after")
    ts_ms, source = envelope.get("ts_ms"), envelope.get("source")
    if type(ts_ms) is not int and ts_ms is not None:
        raise EventError('field "ts_ms" is not an integer.', _AS_WRITTEN)
    if type(source) is not dict and source is not None:
        raise EventError('field "source" is not an object.', _AS_WRITTEN)
    if before is not None:
        before = _to_row(layout, "before", before, config)
    if after is not None:
        after = _to_row(layout, "after", after, config)
    return {"before": before, "after": after, "op": op, "ts_ms": ts_ms, "source": source}


def _to_row(layout: Layout, image: str, encoded: Json, config: ConversionConfig | None) -> Row:
    try:
        if type(encoded) is str:  # MongoDB sends a document as JSON text.
            row = _parse_document(encoded)
        else:
            decoder = layout.after if image == "after" else layout.before
            row = (decoder.decode if config is None else decoder.configured(config))(encoded)
    except EventError as error:
        raise in_field(error, image) from None
    if type(row) is not dict:
        raise EventError(f'field "{image}" is not an object.', _AS_WRITTEN)
    return row


def to_key(layout: Layout, encoded: Json, config: ConversionConfig | None) -> Any:
    if layout.type.is_open:
        return encoded
    try:
        return layout.whole.configured(config)(encoded)
    except EventError as error:
        raise in_field(error, "key") from None


def to_key_text(key: Any) -> str | None:
    return None if key is None else ENCODER.encode(to_json(key)).decode()


def at_destination(error: EventError, destination: str) -> EventError:
    return EventError(f"{destination}: {error.message}", error.fix)
