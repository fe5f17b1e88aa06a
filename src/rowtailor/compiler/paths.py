"""Paths into rows, at run time. They enter JSON columns, but not decimals or geometries."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from rowtailor.diagnostics import EventError
from rowtailor.events.codecs import codec_for
from rowtailor.events.event import Json
from rowtailor.events.scalars import JSON_TEXT
from rowtailor.events.types import ANY, FieldType
from rowtailor.events.unavailable import Placeholder

Path = tuple[str, ...]
Container = dict[Any, Json] | list[Json]
Place = tuple[Container, Any, FieldType]
"""A container, one of its keys or indexes, and the type of the value there."""

ANY_DEPTH = "**"
PARENT_FIX = "Choose another path, or first put an object there."

MAX_SEGMENTS = 50
MAX_PADDING = 1_000

# Any `*` or `?`, a class of several characters, or an escaped `[`. `size[m]` is only a name.
_GLOB = re.compile(r"[*?]|\[[^\]]{2,}\]|\[\[\]")


def is_glob(segment: str) -> bool:
    return _GLOB.search(segment) is not None


def is_index(segment: str) -> bool:
    return segment.isascii() and segment.isdigit()


def is_json(type_: FieldType) -> bool:
    return type_.name == "io.debezium.data.Json"


def can_nest(type_: FieldType) -> bool:
    """Whether values of this type may be objects or lists of other values."""
    if type_.wire == "struct" and type_.name:
        return codec_for(type_).kind == "object"
    if type_.keys and type_.keys.wire != "string":
        return False  # Such a map travels as a list of pairs.
    return type_.wire in ("struct", "array", "map", "any")


def is_container(cell: Json, type_: FieldType) -> bool:
    return isinstance(cell, dict | list) and can_nest(type_)


def member_type(type_: FieldType, key: Any) -> FieldType:
    return type_.items or type_.fields.get(key, ANY)


def remainders(pointer: Path, key: str, siblings: Any = ()) -> list[Path]:
    """The parts of a pointer that remain to be matched after this key. An empty part means that the
    pointer ends here, and no parts mean that it does not match."""
    head, rest = pointer[0], pointer[1:]
    if head == ANY_DEPTH:
        return [pointer, *(remainders(rest, key, siblings) if rest else [()])]
    # Brackets are part of many real names, and a field of exactly this name is the one meant.
    is_name = not is_glob(head) or ("[" in head and head in siblings)
    if not (key == head if is_name else fnmatchcase(key, head)):
        return []
    return [rest, ()] if rest == (ANY_DEPTH,) else [rest]


def find(container: Container, pointer: Path, type_: FieldType) -> Iterator[Place]:
    """Yield each place that a pointer matches. The caller may change it, and must read all."""
    for key, rests in _candidates(container, pointer):
        member = member_type(type_, key)
        if () in rests:
            yield container, key, member
        for rest in filter(None, rests):
            cell: Json = container[key] if isinstance(container, list) else container.get(key)
            if is_container(cell, member):
                yield from find(cell, rest, member)
            elif is_json(member) and (document := to_document(cell, member)) is not None:
                yield from find(document, rest, ANY)
                if document != JSON_TEXT.read(cell):
                    container[key] = JSON_TEXT.write(document)


def _candidates(container: Container, pointer: Path) -> Sequence[tuple[Any, list[Path]]]:
    head = pointer[0]
    if not isinstance(container, list):
        keys = container if is_glob(head) else [head] if head in container else []
        return [(key, remainders(pointer, str(key), container)) for key in keys]
    if head.startswith("-") and is_index(head[1:]):
        pointer = (str(len(container) + int(max(float(head), -len(container) - 1))), *pointer[1:])
    return [(index, remainders(pointer, str(index))) for index in range(len(container))]


def to_document(cell: Json, type_: FieldType) -> Container | None:
    if cell is None or type(cell) is Placeholder or cell == "":
        return None
    document = codec_for(type_).decode(cell)
    return document if isinstance(document, dict | list) else None


def remove(container: Container, key: Any) -> None:
    """Remove the value at a place. A list keeps its length, so its other items do not move."""
    if isinstance(container, list):
        container[key] = None
    else:
        del container[key]


def put(
    container: Container,
    path: Path,
    value: Json,
    type_: FieldType,
    may_overwrite: bool,
    is_delete: bool = False,
) -> None:
    """Set a value, and create its missing parents. An unavailable parent is left as it is."""
    key, is_new = _make_room(container, path[0])
    rest, member = path[1:], member_type(type_, key)
    if not rest:
        if not is_new and not may_overwrite:
            raise EventError(f'there already is a field "{key}".', "Add `overwrite: true`.")
        container[key] = value
        return
    if is_new:
        container[key], member = [] if is_index(rest[0]) else {}, ANY
    cell = container[key]
    if is_container(cell, member):
        put(cell, rest, value, member, may_overwrite, is_delete)
    elif is_json(member) and (document := to_document(cell, member)) is not None:
        put(document, rest, value, ANY, may_overwrite)
        container[key] = JSON_TEXT.write(document)
    elif type(cell) is not Placeholder and not (is_delete and not cell):
        held = "null" if cell is None else "no object or list"
        raise EventError(
            f'"{rest[0]}" cannot be added inside "{key}", which is {held}.', PARENT_FIX
        )


def _make_room(container: Container, segment: str) -> tuple[Any, bool]:
    """The key or index for a segment, and whether nothing is there yet."""
    if not isinstance(container, list):
        return segment, segment not in container
    # `int` refuses a very long run of digits.
    if not is_index(segment) or float(segment) > len(container) + MAX_PADDING:
        raise EventError(
            f'"{segment}" cannot be added to a list.',
            f"Give an index from 0 to at most {MAX_PADDING:,} past the list's end.",
        )
    index = int(float(segment))
    container.extend([None] * (index + 1 - len(container)))
    return index, container[index] is None


def is_metadata(name: Any) -> bool:
    """In a spec, steps that rename or replace all fields spare `__deleted`, `__op` and the like."""
    return isinstance(name, str) and name.startswith("__")


def replace_contents(row: dict[str, Json], fields: dict[str, Json]) -> None:
    """Replace a row's fields in place, since the caller of a transformation holds the dict."""
    row.clear()
    row.update(fields)
