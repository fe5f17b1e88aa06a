"""Whether one schema can read what another wrote, by Avro's rules of schema resolution.

A registry judges this too, but for a change inside a nullable record, such as `after`, it names
only the union. These functions take expanded schemas.
"""

from collections.abc import Iterator
from typing import NamedTuple

from rowtailor.formats.avro.names import adjust_full_name
from rowtailor.formats.avro.schemas import NAMED_TYPES, AvroSchema

_PROMOTIONS = {
    "int": ("long", "float", "double"),
    "long": ("float", "double"),
    "float": ("double",),
    "string": ("bytes",),
    "bytes": ("string",),
}
_IMAGES = ("before", "after")


class Incompatibility(NamedTuple):
    field: str
    """Its path, without the envelope's image. Empty for the whole schema."""
    cause: str
    fix: str

    def __str__(self) -> str:
        return f'the field "{self.field}" {self.cause}' if self.field else f"it {self.cause}"


def find_incompatibilities(
    old: AvroSchema, new: AvroSchema, *, is_forward: bool = False
) -> list[Incompatibility]:
    """Why `new` cannot read what `old` wrote, or with `is_forward` the reverse."""
    found = _compare(*((old, new) if is_forward else (new, old)), (), is_forward)
    return list(dict.fromkeys(found))


def _compare(
    reader: AvroSchema, writer: AvroSchema, path: tuple[str, ...], is_forward: bool
) -> Iterator[Incompatibility]:
    for written in _branches(writer):
        read = next((each for each in _branches(reader) if _is_match(each, written)), None)
        if read is None:
            old, new = map(_describe, (reader, writer) if is_forward else (writer, reader))
            fix = "Give it its old type with CastFields, or a new name with RenameFields"
            fix = fix if path else "Shape the events as they were"
            yield Incompatibility(_to_field(path), f"changes from {old} to {new}", fix)
        elif read["type"] == "record":
            yield from _compare_fields(read, written, path, is_forward)
        elif inner := next((key for key in ("items", "values") if key in read), None):
            yield from _compare(read[inner], written[inner], path, is_forward)


def _compare_fields(
    reader: AvroSchema, writer: AvroSchema, path: tuple[str, ...], is_forward: bool
) -> Iterator[Incompatibility]:
    written = {field["name"]: field["type"] for field in writer["fields"]}
    for field in reader["fields"]:
        at = (*path, field["name"])
        if field["name"] in written:
            yield from _compare(field["type"], written[field["name"]], at, is_forward)
        elif "default" not in field and is_forward:
            yield Incompatibility(_to_field(at), "is gone, and had no default", "Keep the field")
        elif "default" not in field:
            fix = "Give the column a default, allow NULL in it, or leave it out"
            yield Incompatibility(_to_field(at), "is new, and has no default", fix)


def _branches(schema: AvroSchema) -> list[AvroSchema]:
    return schema if isinstance(schema, list) else [schema]


def _is_match(reader: AvroSchema, writer: AvroSchema) -> bool:
    if reader["type"] != writer["type"]:
        return reader["type"] in _PROMOTIONS.get(writer["type"], ())
    return _short_name(reader) == _short_name(writer)


def _short_name(schema: AvroSchema) -> str:
    return str(schema["name"].rpartition(".")[2] if schema["type"] in NAMED_TYPES else "")


def _describe(schema: AvroSchema) -> str:
    names = (f"{each['type']} {_short_name(each)}".strip() for each in _branches(schema))
    return " or ".join(sorted(names, key="null".__eq__))


def _to_field(path: tuple[str, ...]) -> str:
    return ".".join(path[1:] if path[1:] and path[0] in _IMAGES else path)


def to_meaning(schema: AvroSchema) -> object:
    """What decides a record's bytes and how they are understood. Defaults and docs do not."""
    if isinstance(schema, list):
        return list(map(to_meaning, schema))
    return (
        schema["type"],
        adjust_full_name(schema.get("name", ""), "avro"),
        schema.get("connect.name") if schema["type"] != "record" else None,
        (schema.get("logicalType"), schema.get("scale"), schema.get("connect.type")),
        [(field["name"], to_meaning(field["type"])) for field in schema.get("fields", ())],
        [to_meaning(schema[key]) for key in ("items", "values") if key in schema],
    )
