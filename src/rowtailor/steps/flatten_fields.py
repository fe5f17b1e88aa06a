"""FlattenFields, with Airbyte's names and without its losses."""

from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple

from rowtailor.compiler import paths
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.step import Example, Stage, Transform
from rowtailor.diagnostics import Code, EventError
from rowtailor.events.event import Json, Row
from rowtailor.events.types import FieldType
from rowtailor.events.unavailable import Placeholder


class _Member(NamedTuple):
    name: str
    cell: Json
    type: FieldType
    path: tuple[Any, ...]
    inside: dict[Any, Json] | None
    """What it is flattened into, unless it is a leaf."""


class FlattenFields(Transform):
    """Lifts nested values into the row, under their own names.

    A name gets `parent.` in front where it is taken, and always once a list has been flattened;
    fields are visited from last to first. JSON columns stay whole. `Flatten` gives steadier names.
    """

    stage: ClassVar[Stage] = Stage.FIELDS
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {},
            row={"id": 7, "tags": ["a"], "boat": {"id": 2, "name": "Wren"}},
            result={"id": 7, "tags.0": "a", "boat.id": 2, "name": "Wren"},
        ),
    )

    type: Literal["FlattenFields"]
    flatten_lists: bool = True
    """Whether a list's items become fields too, such as `tags.0`."""

    def compile(self, flow: Flow) -> None:
        row_type = flow.row_type
        with flow.each_whole_row():
            flow.code.line(flow.code.call(self._flatten, "row", flow.code.bind(row_type, "type")))
        try:
            # A null object gives a null for each of its fields, so a row of nulls shows the names.
            leaves = self._leaves(dict.fromkeys(flow.columns), row_type)
        except EventError as clash:
            flow.report(Code.FIELD_CLASH, f"In {flow.subject}, {clash.message}", clash.fix)
            return
        if flow.is_open or any(self._may_flatten(leaf.type) for leaf in leaves):
            # The data decides the names of all but the row's own plain fields.
            columns = {k: c for k, c in flow.columns.items() if not self._may_flatten(c.type)}
            flow.columns, flow.is_open = columns, True
            return
        columns = {
            leaf.name: replace(flow.columns[leaf.path[0]], type=leaf.type) for leaf in leaves
        }
        for name in flow.columns.keys() - columns.keys():
            flow.remove(name, "flattened")
        flow.columns = columns

    def _may_flatten(self, type_: FieldType) -> bool:
        return paths.can_nest(type_) and (self.flatten_lists or type_.wire != "array")

    def _flatten(self, row: Row, row_type: FieldType) -> None:
        paths.replace_contents(row, {leaf.name: leaf.cell for leaf in self._leaves(row, row_type)})

    def _leaves(self, row: Row, row_type: FieldType) -> list[_Member]:
        waiting = [
            self._member((name,), cell, paths.member_type(row_type, name))
            for name, cell in row.items()
        ]
        reserved = {member.name for member in waiting if not member.inside}
        leaves: dict[str, _Member] = {}
        has_met_list = False
        while waiting:
            parent = waiting.pop()
            if not parent.inside:
                leaves[parent.name] = parent
                continue
            has_met_list |= isinstance(parent.cell, list)
            for key, cell in parent.inside.items():
                type_ = paths.member_type(parent.type, key)
                type_ = type_.to_optional() if parent.type.optional else type_
                member = self._member((*parent.path, key), cell, type_)
                # Airbyte checks only the names placed so far, and so overwrites fields that come
                # later.
                if has_met_list or key in (leaves if member.inside else reserved):
                    member = member._replace(name=f"{parent.name}.{key}")
                if not member.inside:
                    member = _reserve(reserved, member)
                waiting.append(member)
        return list(reversed(leaves.values()))

    def _member(self, path: tuple[Any, ...], cell: Json, type_: FieldType) -> _Member:
        inside: dict[Any, Json] | None = None
        if type_.fields and isinstance(cell, Placeholder | None) and paths.can_nest(type_):
            inside = dict.fromkeys(type_.fields, cell)
        elif paths.is_container(cell, type_) and (self.flatten_lists or isinstance(cell, dict)):
            inside = cell if isinstance(cell, dict) else dict(enumerate(cell))
        return _Member(path[-1], cell, type_, path, inside)


def _reserve(names: set[str], leaf: _Member) -> _Member:
    """Give a leaf its name, or its whole path if that is taken too."""
    name = ".".join(map(str, leaf.path)) if leaf.name in names else leaf.name
    if name in names:
        raise EventError(f'flattening gives two fields "{name}".', "Rename one of them first.")
    names.add(name)
    return leaf._replace(name=name)
