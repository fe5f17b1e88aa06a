"""Avro printed as JSON, brought to the JSON that Kafka Connect writes.

Avro wraps each value of a union in its type's name, and writes bytes as one character each.
The printed text lacks the schema, without which fastavro cannot read it.
"""

import re
from base64 import b64encode

from rowtailor.diagnostics import EventError
from rowtailor.events.event import Json, Row
from rowtailor.events.types import ANY, FieldType

_PRIMITIVES = frozenset({"boolean", "int", "long", "float", "double", "string", "bytes"})
# kcat prints a record's name without its namespace.
_RECORD_NAME = re.compile(
    r"(\w+\.)*(?P<name>Value|VariableScaleDecimal|Geometry|Geography|Point|\w+Vector"
    r"|block|updatedescription|truncatedarray)"
    r"|(\w+\.)+[A-Z]\w*"
)
_BYTES_FIELDS = {
    "VariableScaleDecimal": "value",
    **dict.fromkeys(("Geometry", "Geography", "Point"), "wkb"),
}


def is_avro(value: Row) -> bool:
    """Whether a value is surely Avro's."""
    image = value.get("after") or value.get("before")
    if type(image) is dict and len(image) == 1:
        ((name, row),) = image.items()
        if type(row) is dict and name.rpartition(".")[2] == "Value":
            return True
    return has_union({name: value.get(name) for name in ("ts_ms", "__deleted", "__op")})


def has_union(row: Row) -> bool:
    return any(
        type(cell) is dict and len(cell) == 1 and cell.keys() <= _PRIMITIVES
        for cell in row.values()
    )


def peel(record: Json) -> Json:
    """A record without its unions' wrappers. What is known to be bytes is left as `bytes`."""
    if type(record) is not dict:
        return record
    return {name: _peel_union(cell) for name, cell in record.items()}


def _peel_union(cell: Json) -> Json:
    if type(cell) is list:
        return [_peel_union(item) for item in cell]
    if type(cell) is not dict or len(cell) != 1:
        return peel(cell)
    ((name, held),) = cell.items()
    if name in _PRIMITIVES and not isinstance(held, dict | list):
        return _to_bytes(held) if name == "bytes" else held
    if name == "array" and type(held) is list:
        return _peel_union(held)
    if type(held) is dict and name == "map":
        return peel(held)
    if type(held) is dict and (match := _RECORD_NAME.fullmatch(name)):
        record = peel(held)
        if (field := _BYTES_FIELDS.get(match["name"])) in record:
            record[field] = _to_bytes(record[field])
        return record
    return peel(cell)


def to_connect(cell: Json, type_: FieldType) -> Json:
    """Bytes as base64. In a column that is never null, only the type tells them from text."""
    if type(cell) is dict:
        return {
            name: to_connect(member, type_.items or type_.fields.get(name, ANY))
            for name, member in cell.items()
        }
    if type(cell) is list and type_.keys and all(type(entry) is dict for entry in cell):
        # Avro's maps have only text keys. Others are written as a list of entries.
        return [[e.get("key"), to_connect(e.get("value"), type_.items or ANY)] for e in cell]
    if type(cell) is list:
        return [to_connect(item, type_.items or ANY) for item in cell]
    cell = _to_bytes(cell) if type_.wire == "bytes" else cell
    return b64encode(cell).decode() if type(cell) is bytes else cell


def _to_bytes(cell: Json) -> Json:
    try:
        return cell.encode("latin-1") if type(cell) is str else cell
    except UnicodeError:
        raise EventError(
            "Its bytes are not written as Avro writes them.", "Save the events again, unedited."
        ) from None
