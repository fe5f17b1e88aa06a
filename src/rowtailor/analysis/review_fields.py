"""Compares the fields of two rows, by their types and by how their values are made."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from rowtailor.analysis.changes import Kind
from rowtailor.compiler.lineage import ORIGIN, Column
from rowtailor.compiler.paths import can_nest
from rowtailor.events.types import DECIMAL_NUMBER, DECIMAL_TEXT, HEX_BYTES, FieldType

Finding = tuple[Kind, str | None, str]
"""A change's kind, field and message."""

_WORDS = {DECIMAL_TEXT: "decimal text", DECIMAL_NUMBER: "decimal number", HEX_BYTES: "hex text"}


def to_type_text(type_: FieldType) -> str:
    """Describe a type in as much detail as a consumer needs to read its values."""
    if type_.items is not None:
        return f"{'map' if type_.keys else 'list'} of {to_type_text(type_.items)}"
    if type_.name is None or (type_.wire == "struct" and can_nest(type_)):
        return type_.wire
    text = _WORDS.get(type_.name) or f"{type_.name.rpartition('.')[2]} ({type_.wire})"
    return f"{text} with scale {scale}" if (scale := type_.parameters.get("scale")) else text


def with_origins(column: Column, renames: Mapping[str, str]) -> Column:
    """The same field, with the columns that it is made from renamed as a migration did."""

    def rename(part: Any) -> Any:
        if not isinstance(part, tuple):
            return part
        if len(part) == 2 and part[0] == ORIGIN:
            return (ORIGIN, renames.get(part[1], part[1]))
        return tuple(map(rename, part))

    return replace(column, derivation=rename(column.derivation)) if renames else column


def compare_fields(
    old: Mapping[str, Column], new: Mapping[str, Column], *, is_new_open: bool, parent: str = ""
) -> Iterator[Finding]:
    """If the new row is open, it may have unlisted fields, so none is reported as gone."""
    added = {name: column for name, column in new.items() if name not in old}
    for name, column in old.items():
        field = parent + name
        if name in new:
            yield from _compare_field(field, column, new[name])
        elif new_name := _renamed_to(column, added):
            yield Kind.BREAKING, field, f'"{field}" is renamed to "{parent}{new_name}".'
            yield from _compare_field(parent + new_name, column, added.pop(new_name))
        elif not is_new_open:
            yield Kind.BREAKING, field, f'"{field}" is gone.'
    for name, column in added.items():
        field = parent + name
        yield Kind.ADDITIVE, field, f'"{field}" is new ({to_type_text(column.type)}).'


def _renamed_to(column: Column, added: Mapping[str, Column]) -> str | None:
    return next((name for name in added if column.derivation == added[name].derivation != ()), None)


def _compare_field(field: str, old: Column, new: Column) -> Iterator[Finding]:
    types = to_type_text(old.type), to_type_text(new.type)
    if old.is_masked != new.is_masked:
        how = "masked now" if new.is_masked else "no longer masked"
        yield Kind.BREAKING, field, f'"{field}" is {how}.'
    elif types[0] != types[1]:
        yield Kind.BREAKING, field, f'"{field}" changes from {types[0]} to {types[1]}.'
    elif new.type.optional and not old.type.optional:
        yield Kind.BREAKING, field, f'"{field}" may now be null.'
    elif old.type.fields and can_nest(old.type):
        members = [{name: each.member(name) for name in each.type.fields} for each in (old, new)]
        yield from compare_fields(*members, is_new_open=new.type.is_open, parent=f"{field}.")
    elif old.derivation != new.derivation:
        yield Kind.BREAKING, field, f'"{field}" gets other values than it did.'
    elif choices := _choices(new.type) - _choices(old.type):
        yield Kind.ADDITIVE, field, f'"{field}" may now also be {", ".join(sorted(choices))}.'


def _choices(type_: FieldType) -> set[str]:
    return set(filter(None, type_.parameters.get("allowed", "").split(",")))
