"""Flatten, as Connect's transform of that name does it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Literal

from rowtailor.compiler.context import Context
from rowtailor.compiler.equivalent import CONNECT, Equivalent, Smt
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.lineage import Column
from rowtailor.compiler.step import Example, Stage, Transform
from rowtailor.diagnostics import Code, EventError
from rowtailor.events.event import Json, Row
from rowtailor.events.types import ANY, FieldType
from rowtailor.events.unavailable import Placeholder

_FLATTEN = CONNECT + "Flatten$Value"
_CLASH_FIX = "Rename one of the two first, or choose another `delimiter`."


class Flatten(Transform):
    """Lifts the fields of nested objects into the row, under joined names.

    A null object gives a null for each of its fields. Lists and JSON columns stay whole.
    """

    stage: ClassVar[Stage] = Stage.FIELDS
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {"delimiter": "_"},
            row={"address": {"city": "Oslo"}, "tags": ["a"]},
            result={"address_city": "Oslo", "tags": ["a"]},
        ),
    )

    type: Literal["Flatten"]
    delimiter: str = "."
    """What joins the names."""

    def to_debezium(self, context: Context) -> Equivalent:
        difference = "Connect's Flatten turns a NULL into the column's default, where it has one."
        return Equivalent((Smt(_FLATTEN, {"delimiter": self.delimiter}),), difference)

    @classmethod
    def from_debezium(cls, smt: Smt) -> dict[str, Any] | None:
        options = smt.texts(_FLATTEN, "delimiter")
        return None if options is None else {"delimiter": options.get("delimiter", ".")}

    def compile(self, flow: Flow) -> None:
        if not _has_objects(flow):
            return
        types = {name: column.type for name, column in flow.columns.items()}
        may_nest = _has_unknown_fields(flow.row_type)

        columns: dict[str, Column] = {}
        for name, column in list(flow.columns.items()):
            for flat_name, flat in self._flat_columns(name, column):
                if flat_name in columns:
                    message = f'Flattening {flow.subject} gives two fields "{flat_name}".'
                    flow.report(Code.FIELD_CLASH, message, _CLASH_FIX)
                columns[flat_name] = flat
            if column.type.wire == "struct":
                flow.remove(name, "flattened")
        flow.columns, flow.is_open = columns, may_nest
        with flow.each_whole_row():
            flow.code.line(f"row = {flow.code.call(self._flatten, 'row', flow.code.bind(types))}")

    def _flat_columns(self, name: str, column: Column) -> Iterator[tuple[str, Column]]:
        if column.type.wire != "struct":
            yield name, column
        for child in column.type.fields:
            member = column.member(child)
            if column.type.optional:
                member = replace(member, type=member.type.to_optional())
            yield from self._flat_columns(name + self.delimiter + child, member)

    def _flatten(self, row: Row, types: dict[str, FieldType]) -> Row:
        flat: Row = {}
        for name, cell in row.items():
            self._lift(flat, name, cell, types.get(name, ANY))
        return flat

    def _lift(self, flat: Row, name: str, cell: Json, type_: FieldType) -> None:
        if type_.fields and isinstance(cell, Placeholder | None):
            cell = dict.fromkeys(type_.fields, cell)
        if cell and isinstance(cell, dict) and type_.wire in ("struct", "any"):
            for child, member in cell.items():
                self._lift(
                    flat, name + self.delimiter + child, member, type_.fields.get(child, ANY)
                )
        elif name in flat:
            raise EventError(f'flattening gives two fields "{name}".', _CLASH_FIX)
        else:
            flat[name] = cell


def _has_objects(flow: Flow) -> bool:
    types = (column.type for column in flow.columns.values())
    return _has_unknown_fields(flow.row_type) or any(type_.wire == "struct" for type_ in types)


def _has_unknown_fields(type_: FieldType) -> bool:
    return (
        type_.wire == "any" or type_.is_open or any(map(_has_unknown_fields, type_.fields.values()))
    )
