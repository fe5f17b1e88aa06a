"""Shared code for the steps that rewrite every field's name, such as KeysToLower."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeVar

from rowtailor.compiler import kernels, paths
from rowtailor.compiler.flow import Flow
from rowtailor.diagnostics import Code, EventError
from rowtailor.events.event import Row
from rowtailor.events.types import FieldType

Respell = Callable[[str], str]
T = TypeVar("T")


def compile_respelling(flow: Flow, respell: Respell | str, *, is_deep: bool) -> None:
    """`respell` is a function, or on plain records an expression that gives one."""
    code, row_type = flow.code, flow.row_type
    nests = is_deep and (flow.is_open or any(map(paths.can_nest, row_type.fields.values())))
    if nests or flow.context.is_plain:
        function = respell if isinstance(respell, str) else code.bind(respell, "respell")
        arguments = "row", code.bind(row_type, "type"), function, str(is_deep)
        with flow.each_whole_row():
            code.line(code.call(_respell_row, *arguments, str(not flow.context.is_plain)))
    elif callable(respell):
        respell_names = partial(_respelled, respell=lru_cache(4096)(respell), spares_metadata=True)
        flow.change_rows(kernels.map_fields, respell_names)
    if isinstance(respell, str):
        return
    try:
        columns = {
            name: replace(column, type=_respelled_type(column.type, respell)) if is_deep else column
            for name, column in flow.columns.items()
        }
        respelled = _respelled(columns, respell, spares_metadata=True)
    except EventError as clash:
        flow.report(Code.FIELD_CLASH, f"In {flow.subject}, {clash.message}", clash.fix)
        return
    for name in columns.keys() - respelled.keys():
        flow.remove(name, f'renamed to "{respell(name)}"')
    flow.columns = respelled


def _respelled(
    fields: Mapping[Any, T], respell: Respell, spares_metadata: bool = False
) -> dict[str, T]:
    old_names: dict[str, str] = {}
    for name in fields:
        is_spared = not isinstance(name, str) or (spares_metadata and paths.is_metadata(name))
        new_name = name if is_spared else respell(name)
        if old_names.setdefault(new_name, name) != name:
            raise EventError(
                f'"{old_names[new_name]}" and "{name}" would both be named "{new_name}".',
                "Remove or rename one of them first.",
            )
    return dict(zip(old_names, fields.values(), strict=True))


def _respelled_type(type_: FieldType, respell: Respell) -> FieldType:
    if type_.wire == "map" and type_.items:
        return replace(type_, items=_respelled_type(type_.items, respell))
    if not paths.can_nest(type_):
        return type_
    members = {name: _respelled_type(member, respell) for name, member in type_.fields.items()}
    return type_.with_fields(_respelled(members, respell))


def _respell_row(
    row: Row, type_: FieldType, respell: Respell, is_deep: bool, spares_metadata: bool
) -> None:
    fields = _with_objects_respelled(row, type_, respell) if is_deep else row
    paths.replace_contents(row, _respelled(fields, respell, spares_metadata))


def _with_objects_respelled(fields: Row, type_: FieldType, respell: Respell) -> Row:
    """Rename inside copies of the nested objects, since two fields may hold the same object."""
    copy = dict(fields)
    for name, cell in fields.items():
        if isinstance(cell, dict) and paths.is_container(
            cell, member := paths.member_type(type_, name)
        ):
            copy[name] = _respelled(_with_objects_respelled(cell, member, respell), respell)
    return copy
