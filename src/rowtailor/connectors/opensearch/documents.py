"""Rows as documents, and schemas as mappings."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

from rowtailor.connectors.mirror import documents
from rowtailor.diagnostics import EventError
from rowtailor.events.codecs import codec_for, in_field
from rowtailor.events.event import DELETED_FLAG, Json, Row
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.scalars import is_unsigned_bigint, to_json
from rowtailor.events.table import TableSchema
from rowtailor.events.types import FieldType
from rowtailor.events.unavailable import Placeholder

OWN_FIELD = "_rowtailor"
"""Which of the source's tables a document is from, and after which of its snapshots."""

_Write = Callable[[Any], Json]
_LONGEST_ID = 512
_TEXT = {"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}
_KEYWORD = {"type": "keyword"}
# A NaN or an infinity then stays in the document, and only cannot be searched for.
_NUMBER, _DATE = ({"type": each, "ignore_malformed": True} for each in ("double", "date"))
OWN_MAPPING = {"properties": {"table": _KEYWORD, "snapshot": {"type": "long"}}}
_GUESSES = [_TEXT, *({"type": each} for each in ("long", "float", "boolean", "date"))]


def is_guessed(mapping: Row) -> bool:
    """Whether the server's dynamic mapping could have made it."""
    if mapping.keys() == {"properties"}:
        return all(map(is_guessed, mapping["properties"].values()))
    return mapping in _GUESSES


class Documents:
    def __init__(self, table: TableSchema) -> None:
        self._is_mongodb = table.connector == "mongodb"
        fields = {} if self._is_mongodb else table.row.fields
        typed = {name: _to_field(type_) for name, type_ in fields.items() if name != DELETED_FLAG}
        self._writers = {name: write for name, (_, write) in typed.items() if write}
        keys = table.key.fields if table.key and not self._is_mongodb else {}
        self._key_writers = {name: _to_field(type_)[1] for name, type_ in keys.items()}
        mapped = {name: mapping for name, (mapping, _) in typed.items() if mapping}
        self.mapping = mapped | {OWN_FIELD: OWN_MAPPING}

    def to_id(self, key: Json) -> str:
        """The key's one value as text, or its several values as a JSON list."""
        if key is None:
            raise EventError("It has no key.", "Name the key's columns under `keys`.")
        key = documents.to_key(key) if self._is_mongodb else key
        named = key.items() if isinstance(key, dict) else [("", key)]
        values = [_written(self._key_writers.get(name), name, each) for name, each in named]
        value = values if values[1:] else values[0]
        is_bare = isinstance(value, str) and not (
            self._is_mongodb and documents.is_like_json(value)
        )
        text = str(value) if is_bare else ENCODER.encode(to_json(value)).decode()
        content = text.encode(errors="surrogatepass")
        return text if 0 < len(content) <= _LONGEST_ID else sha256(content).hexdigest()

    def to_document(self, row: Row | str) -> tuple[Row, bool]:
        """Also gives whether it is whole. Unavailable values are left out."""
        if self._is_mongodb or isinstance(row, str):
            fields = to_json(documents.to_row(row))
            return {n: v for n, v in fields.items() if n not in (documents.ID, DELETED_FLAG)}, True
        document = {
            name: _written(self._writers.get(name), name, value)
            for name, value in row.items()
            if type(value) is not Placeholder
        }
        is_whole = len(document) == len(row)
        document.pop(DELETED_FLAG, None)
        return document, is_whole


def _written(write: _Write | None, name: str, value: Json) -> Json:
    try:
        return value if write is None or value is None else write(value)
    except EventError as error:
        raise in_field(error, name) from None


def _to_field(type_: FieldType) -> tuple[Row | None, _Write | None]:
    """A field's mapping, if its type is known, and the conversion that its values need."""
    codec = codec_for(type_)
    match codec.kind:
        case "any":
            return None, None
        case "integer" if is_unsigned_bigint(type_):
            return {"type": "unsigned_long"}, codec.decode
        case "integer":  # After a change of type, a search would otherwise take 9.99 for 9.
            return {"type": "long", "coerce": False}, None
        case "boolean":
            return {"type": "boolean"}, None
        case "float":
            return _NUMBER, None
        case "decimal":  # As text, so that the document keeps every digit.
            return _NUMBER, lambda value: format(codec.decode(value), "f")
        case "date" | "timestamp":
            return _DATE, lambda value: to_json(codec.decode(value))
        case "bytes":
            return {"type": "binary"}, lambda value: to_json(codec.decode(value))
        case "time" | "duration" | "uuid" | "set":
            return _KEYWORD, lambda value: to_json(codec.decode(value))
        case "list" if type_.items:
            mapping, write = _to_field(type_.items)
            return mapping, write and _each(write)
        case "text" | "json":
            return _KEYWORD if type_.name == "io.debezium.data.Enum" else _TEXT, None
    # A partial update would merge an object with the stored one, and so keep its removed members.
    return _TEXT, lambda value: ENCODER.encode(value).decode()


def _each(write: _Write) -> _Write:
    def write_all(value: Json) -> Json:
        if isinstance(value, list):
            return list(map(write_all, value))
        return None if value is None else write(value)

    return write_all
