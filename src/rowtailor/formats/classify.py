"""Tells a change's envelope, an unwrapped row and Debezium's own records apart.

A table may have columns of any names, so the names of a value's members never decide alone that it
is left out. Its schema's name, its destination or its `source` block must say so.
"""

from typing import Literal

from rowtailor.events.event import MESSAGE, OPERATIONS, Json, Row

ControlKind = Literal["heartbeat", "transaction_marker", "schema_change", "notification", "signal"]
Kind = Literal["envelope", "row", "message", "cloud_event"] | ControlKind

ENVELOPE_MEMBERS = frozenset(
    {"op", "before", "after", "source", "transaction", "ts_ms", "ts_us", "ts_ns"}
    | {"message", "updateDescription", "patch", "filter"}
)
_OPS = tuple(OPERATIONS.values())
_MARKER_MEMBERS = frozenset({"status", "id", "event_count", "data_collections"})
_NOTIFICATION_MEMBERS = frozenset({"id", "type", "aggregate_type", "additional_data", "timestamp"})
_SIGNAL_MEMBERS = frozenset({"id", "type", "data"})
_SIGNAL_TYPES = ("log", "execute-snapshot", "stop-snapshot", "pause-snapshot", "resume-snapshot")
_ADDED_BY_UNWRAPPING = frozenset({"__deleted", "__op", "__table", "__source_table"})
# Every record that is not a row has one of these members, so most rows need no more checks.
_CONTROL_MEMBERS = frozenset({"source", "ts_ms", "data_collections", "type", "additional_data"})
_BY_SCHEMA_NAME: dict[str, ControlKind] = {
    "Heartbeat": "heartbeat",
    "ServerNameKey": "heartbeat",
    "TransactionMetadataValue": "transaction_marker",
    "TransactionMetadataKey": "transaction_marker",
    "SchemaChangeValue": "schema_change",
    "SchemaChangeKey": "schema_change",
    "Notification": "notification",
    "NotificationKey": "notification",
}
_HEARTBEAT_TOPICS = "__debezium-heartbeat."


def classify(value: Row, key: Json, schema_name: str, destination: str | None) -> Kind:
    """`schema_name` is that of the value's schema, or empty."""
    if schema_name:
        if kind := control_kind_of_schema(schema_name):
            return kind
        if schema_name.endswith(".Value"):
            return "row"
    if "op" in value and is_envelope(value, key):
        return "message" if value["op"] == MESSAGE else "envelope"
    if _CONTROL_MEMBERS.isdisjoint(value) or not _ADDED_BY_UNWRAPPING.isdisjoint(value):
        return "row"
    if "specversion" in value and str(value.get("type")).startswith("io.debezium."):
        return "cloud_event" if "data" in value or "data_base64" in value else "row"
    source, has_only_its_members = value.get("source"), value.keys() <= ENVELOPE_MEMBERS
    if (
        "after" in value
        and type(source) is dict
        and (has_only_its_members or is_source_block(source))
    ):
        return "envelope"  # It has lost its `op`, which the reader reports.
    return _control_kind(value, key, destination or "") or "row"


def control_kind_of_schema(name: str) -> ControlKind | None:
    """From the name of a key's or a value's schema."""
    is_debeziums = name.startswith("io.debezium.")
    return _BY_SCHEMA_NAME.get(name.rpartition(".")[2]) if is_debeziums else None


def is_source_block(source: Json) -> bool:
    return (
        type(source) is dict
        and type(source.get("connector")) is str
        and ("table" in source or "db" in source or ("version" in source and "ts_ms" in source))
    )


def is_envelope(value: Row, key: Json = None) -> bool:
    """Without Debezium's `source` block, it must hold nothing but what an envelope holds."""
    if "op" not in value:
        return False
    op, source = value["op"], value.get("source")
    if is_source_block(source):
        return True
    if op == MESSAGE:
        has_message = type(value.get("message")) is dict and "prefix" in value["message"]
        return has_message and type(source) is dict and value.keys() <= ENVELOPE_MEMBERS
    images = [value[name] for name in ("before", "after") if name in value]
    if type(source) is dict and source.keys() & {"table", "collection"} and op in _OPS:
        return True
    if not value.keys() <= ENVELOPE_MEMBERS or _holds_its_key(value, key):
        return False
    if dict in map(type, (*images, source)):
        return True
    # MongoDB's documents are JSON text.
    are_images = all(image is None or str(image).startswith(("{", "[")) for image in images)
    return op in _OPS and bool(images) and are_images


def control_kind_by_shape(value: Row) -> ControlKind | None:
    """The kind of record that a value looks like. A row may look the same, so this is no proof."""
    if len(value) == 1 and type(value.get("ts_ms")) is int:
        return "heartbeat"
    if "data_collections" in value and value.keys() - {"ts_ms"} == _MARKER_MEMBERS:
        return "transaction_marker" if _is_marker(value) else None
    return None


def _control_kind(value: Row, key: Json, destination: str) -> ControlKind | None:
    """The kind of a value that has no schema, or whose schema was renamed."""
    if destination.startswith(_HEARTBEAT_TOPICS):
        return "heartbeat"
    if "source" in value and _is_schema_change(value):
        return "schema_change"
    if type(key) is dict and len(key) == 1 and "serverName" in key:
        return "heartbeat" if control_kind_by_shape(value) == "heartbeat" else None
    if destination.endswith(".transaction") and _is_marker(value):
        # A table may be named `transaction`. Its topic then has a schema's name in it as well.
        is_certain = destination.count(".") == 1 or control_kind_by_shape(value)
        return "transaction_marker" if is_certain else None
    if destination.endswith("-signal") and value.keys() <= _SIGNAL_MEMBERS:
        return "signal" if value.get("type") in _SIGNAL_TYPES else None
    # A notification's topic has any name. In place of a `source` block, it names its connector.
    data = value.get("additional_data")
    if type(data) is dict and "connector_name" in data and destination.count(".") < 2:
        return "notification" if value.keys() <= _NOTIFICATION_MEMBERS else None
    return None


def _is_schema_change(value: Row) -> bool:
    source = value["source"]
    if is_source_block(source):
        return "ddl" in value or "tableChanges" in value or "historyRecord" in value
    # The schema history's records have only the connector's name there.
    is_history = type(source) is dict and source.keys() == {"server"}
    return is_history and "ddl" in value and type(value.get("position")) is dict


def _is_marker(value: Row) -> bool:
    return (
        value.get("status") in ("BEGIN", "END")
        and value.keys() >= _MARKER_MEMBERS
        and type(value["id"]) is str
        and isinstance(value["data_collections"], list | None)
    )


def _holds_its_key(value: Row, key: Json) -> bool:
    """A row holds its key's columns. An envelope holds them only inside its images."""
    return (
        type(key) is dict
        and bool(key)
        and all(name in value and value[name] == cell for name, cell in key.items())
    )
