"""Operations on whole arrays, which generated code calls. Each gives a new array."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rowtailor.diagnostics import EventError
from rowtailor.events.arrays import (
    Array,
    Fields,
    copy_values,
    take,
    to_struct,
    to_values,
)
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import NEW_KEY_HEADER, OLD_KEY_HEADER, Json, Row


def has_field(objects: Array, name: str) -> bool:
    return any(name in group.fields for group in to_struct(objects).groups)


def get_field(objects: Array, *path: str) -> Array:
    for name in path:
        objects = to_struct(objects).field(name)
    return objects


def set_field(objects: Array, name: str, values: Array) -> Array:
    return to_struct(objects).map_groups(lambda rows, fields: fields | {name: _of(rows, values)})


def set_constant(objects: Array, name: str, value: Json) -> Array:
    return to_struct(objects).map_groups(lambda rows, fields: fields | {name: [value] * len(rows)})


def drop_field(objects: Array, name: str) -> Array:
    return rename_fields(objects, {name: None})


def rename_fields(objects: Array, renames: Mapping[str, str | None]) -> Array:
    """Each field keeps its place. A new name of None drops the field."""
    return map_fields(objects, lambda fields: with_names(fields, renames))


def with_names(members: Mapping[str, Any], renames: Mapping[str, str | None]) -> dict[str, Any]:
    pairs = ((renames.get(name, name), member) for name, member in members.items())
    return {name: member for name, member in pairs if name is not None}


def map_fields(objects: Array, change: Callable[[Fields], Fields]) -> Array:
    return to_struct(objects).map_groups(lambda _, fields: change(fields))


def convert_field(objects: Array, name: str, convert: Callable[..., Json], *more: Array) -> Array:
    """Convert each value that is not null. `convert` is also given the row's value of `more`."""

    def convert_group(rows: Sequence[int], fields: Fields) -> Fields:
        if name not in fields:
            return fields
        cells, others = copy_values(fields[name]), [to_values(_of(rows, each)) for each in more]
        with naming_column(name):
            if None not in cells:
                return fields | {name: list(map(convert, cells, *others))}
            each_row = zip(cells, *others, strict=True)
            return fields | {name: [None if row[0] is None else convert(*row) for row in each_row]}

    return to_struct(objects).map_groups(convert_group)


def edit_objects(objects: Array, edit: Callable[[Row], None]) -> Array:
    """Apply `edit`, which changes a dict in place, to a copy of each object."""
    copies = copy_values(objects)
    for each in copies:
        if type(each) is dict:
            edit(each)
    return copies


def read_objects(objects: Array, names: Collection[str]) -> Sequence[Row | None]:
    """Each object with only these of its fields."""
    return to_values(to_struct(objects).select(names))


def change_header_keys(
    batch: RecordBatch, kernel: Callable[..., Array], *arguments: Any
) -> list[Row | None]:
    """Apply a kernel to the key in each key change's header, so that masks cover it too."""
    changed = copy_values(batch.headers or ())
    for name in (NEW_KEY_HEADER, OLD_KEY_HEADER):
        holders = [headers for headers in changed if headers and name in headers]
        keys = kernel([headers[name] for headers in holders], *arguments)
        for headers, key in zip(holders, to_values(keys), strict=True):
            headers[name] = key
    return changed


def _of(rows: Sequence[int], values: Array) -> Array:
    return values if len(rows) == len(values) else take(values, rows)


@contextmanager
def naming_column(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise in_column(error, name) from error


def in_column(error: Exception, name: str) -> EventError:
    if isinstance(error, EventError):
        return EventError(f'column "{name}": {error.message}', error.fix)
    # The exception's text is left out, since it may quote the value.
    return EventError(
        f'column "{name}" holds a value that does not fit its type ({type(error).__name__}).',
        "Check that the event's schema is the one it was written with.",
    )
