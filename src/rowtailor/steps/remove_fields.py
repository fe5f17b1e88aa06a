"""RemoveFields: by pointers, with globs and a condition."""

import glob
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from rowtailor.compiler import paths
from rowtailor.compiler.context import Context
from rowtailor.compiler.equivalent import (
    REPLACE_FIELD,
    Equivalent,
    NoEquivalent,
    Smt,
    parse_list_option,
    to_list_option,
)
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.step import Example, Hiding, Stage, Transform
from rowtailor.compiler.templates.evaluation import Evaluation
from rowtailor.compiler.templates.options import EVENT, PLAIN_SETTINGS, Segment, TemplateValidator
from rowtailor.diagnostics import Code, SpecPath
from rowtailor.events.codecs import decoder_for
from rowtailor.events.event import DELETE, Json, Row
from rowtailor.events.fallback_values import fallback_values_for
from rowtailor.events.table import TableSchema, is_table_match
from rowtailor.events.types import FieldType
from rowtailor.events.unavailable import UNAVAILABLE
from rowtailor.options import OneOrMore, picks

_CONDITION = TemplateValidator(
    (*EVENT, "property"), (*PLAIN_SETTINGS, "property"), is_condition=True
)


def require_one_any_depth(pointer: list[str]) -> list[str]:
    if pointer.count(paths.ANY_DEPTH) > 1:
        raise ValueError("A pointer may hold `**` only once.", "Leave out the later one.")
    return pointer


Pointer = Annotated[OneOrMore[Segment], Field(min_length=1), AfterValidator(require_one_any_depth)]


class RemoveFields(Transform):
    """Removes fields, at any depth and inside JSON columns. A list's item becomes null."""

    stage: ClassVar[Stage] = Stage.FIELDS
    has_full_lineage: ClassVar[bool] = True
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {"field_pointers": [["note"], ["lines", "*", "tmp_*"]]},
            row={"id": 7, "note": "fragile", "lines": [{"sku": "A", "tmp_rank": 1}]},
            result={"id": 7, "lines": [{"sku": "A"}]},
        ),
        Example(
            {"field_pointers": [["**"]], "condition": "{{ property is none }}"},
            row={"id": 7, "note": None, "address": {"city": "Oslo", "zip": None}},
            result={"id": 7, "address": {"city": "Oslo"}},
        ),
    )

    type: Literal["RemoveFields"]
    field_pointers: Annotated[list[Pointer], picks("field_path")]
    """Paths. Each segment is a name, an index or a glob; `**` spans any number of levels."""
    condition: Annotated[str, AfterValidator(_CONDITION.check)] | None = None
    """A template that is tested on each matching value, `property`, unless that is a container."""

    def to_debezium(self, context: Context) -> Equivalent:
        if self.condition or any(p[1:] or paths.is_glob(p[0]) for p in self.field_pointers):
            raise NoEquivalent("removing fields by a condition, a glob or a nested path")
        names = to_list_option(*(name for (name,) in self.field_pointers))
        return Equivalent((Smt(REPLACE_FIELD, {"exclude": names}),))

    @classmethod
    def from_debezium(cls, smt: Smt) -> dict[str, Any] | None:
        names = parse_list_option((smt.texts(REPLACE_FIELD, "exclude") or {}).get("exclude", ""))
        return {"field_pointers": [[glob.escape(name)] for name in names]} if names else None

    @property
    def withholds(self) -> bool:
        return True

    def hiding_in(self, table: TableSchema | str) -> Callable[[str], Hiding]:
        is_table = partial(is_table_match, table) if isinstance(table, str) else table.matches
        pointers = list(map(tuple, self.field_pointers)) if any(map(is_table, self.tables)) else []

        def hiding(column: str) -> Hiding:
            rests = (rest for each in pointers for rest in paths.remainders(each, column, [column]))
            if not self.condition and () in rests:
                return Hiding.REMOVED
            return Hiding.PARTLY if any(each[0] == column for each in pointers) else Hiding.NONE

        return hiding

    def compile(self, flow: Flow) -> None:
        for index, segments in enumerate(self.field_pointers):
            pointer = tuple(segments)
            at: SpecPath = ("field_pointers", index)
            is_named = not flow.context.is_plain and not paths.is_glob(pointer[0])
            if is_named and flow.find(pointer[0], *at) is None:
                self._refuse_other_case(flow, pointer[0], at)
                continue
            if pointer[:-1] == (paths.ANY_DEPTH,) and pointer[-1] not in flow.columns:
                self._refuse_other_case(flow, pointer[-1], at)
            if self.condition is None:
                _write_removal(flow, pointer)
            else:
                with flow.each_whole_row():
                    _write_conditional_removal(flow, pointer, self.condition)
            remove_from_schema(flow, pointer, is_certain=self.condition is None)
            _note_in_derivations(flow, pointer, self.condition)

    def _refuse_other_case(self, flow: Flow, missing: str, at: SpecPath) -> None:
        listed = {name for pointer in self.field_pointers for name in pointer}
        for name in () if flow.context.is_plain else flow.columns.keys() - listed:
            if name.casefold() == missing.casefold():
                message = f'"{missing}" misses "{name}" of {flow.subject} only by letter case.'
                flow.report(Code.HIDES_NOTHING, message, f'List "{name}".', *at)


def _note_in_derivations(flow: Flow, pointer: paths.Path, condition: str | None) -> None:
    """A removal that the schema does not show still changes the value."""
    for name, column in flow.columns.items():
        rests = paths.remainders(pointer, name, flow.columns)
        if rests and (condition or (not column.type.fields and _may_nest(column.type))):
            flow.columns[name] = column.derived_by("without", tuple(rests), condition)


def _may_nest(type_: FieldType) -> bool:
    return paths.can_nest(type_) or paths.is_json(type_)


def _write_removal(flow: Flow, pointer: paths.Path) -> None:
    code = flow.code
    general = _call(flow, _remove_all, pointer)
    names = list(map(code.literal, pointer))
    is_literal = not any(map(paths.is_glob, pointer))
    if is_literal and len(pointer) == 1:
        flow.drop_field(pointer[0])
        return
    with flow.each_whole_row():
        holder = paths.member_type(flow.row_type, pointer[0])
        if is_literal and len(pointer) == 2 and paths.can_nest(holder):
            with code.block(f"if type(holder := row.get({names[0]})) is dict"):
                code.line(f"holder.pop({names[1]}, None)")
            with code.block("elif holder"):
                code.line(general)
        else:
            code.line(general)


def _remove_all(row: Row, pointer: paths.Path, row_type: FieldType) -> None:
    for container, key, _ in paths.find(row, pointer, row_type):
        paths.remove(container, key)


def _write_conditional_removal(flow: Flow, pointer: paths.Path, source: str) -> None:
    code = flow.code
    with code.block(f"for holder, member, its_type in {_call(flow, paths.find, pointer)}"):
        if flow.context.is_plain:
            code.line("tested = holder[member]")
        else:
            on_delete = f"op == {DELETE!r} and holder is row"
            read = code.bind(_property_reader(flow))
            code.line(f"tested = {read}(holder[member], member, its_type, {on_delete})")
        with code.block("if not isinstance(tested, (dict, list))"):
            holds = Evaluation(flow, source, "condition", property="tested").write_truth()
            with code.block(f"if {holds} is True"):
                code.line(f"{code.bind(paths.remove)}(holder, member)")


def _property_reader(flow: Flow) -> Callable[[Json, str, FieldType, bool], Any]:
    in_deletes = {
        name
        for name, column in flow.columns.items()
        if flow.is_in_deletes(column) or not column.origins
    }
    decoders: dict[int, Callable[[Json], Any]] = {}

    def read_property(cell: Json, name: str, type_: FieldType, is_deleted_column: bool) -> Any:
        if is_deleted_column and name not in in_deletes and cell in fallback_values_for(type_):
            return UNAVAILABLE
        if id(type_) not in decoders:
            decoders[id(type_)] = decoder_for(type_)
        return decoders[id(type_)](cell)

    return read_property


def _call(flow: Flow, function: Callable[..., Any], pointer: paths.Path) -> str:
    bind = flow.code.bind
    return f"{bind(function)}(row, {bind(pointer, 'pointer')}, {bind(flow.row_type, 'type')})"


def remove_from_schema(flow: Flow, pointer: paths.Path, is_certain: bool) -> None:
    remaining = _pruned(flow.row_type, pointer, is_certain).fields
    for name, column in list(flow.columns.items()):
        if name in remaining:
            flow.columns[name] = replace(column, type=remaining[name])
        else:
            flow.remove(name, "removed")


def _pruned(holder: FieldType, pointer: paths.Path, is_certain: bool) -> FieldType:
    """A type without what a pointer removes. What it may remove becomes optional."""
    if holder.items is not None:
        head = pointer[0]
        rests = paths.remainders(pointer, head, [head]) or [pointer[1:]]
        is_every_item = head in ("*", paths.ANY_DEPTH)
        items = _pruned_member(holder.items, rests, is_certain and is_every_item)
        return replace(holder, items=items or holder.items.to_optional())
    if not holder.fields or not paths.can_nest(holder):
        return holder
    members = {
        name: _pruned_member(member, paths.remainders(pointer, name, holder.fields), is_certain)
        for name, member in holder.fields.items()
    }
    return holder.with_fields({name: member for name, member in members.items() if member})


def _pruned_member(
    member: FieldType, rests: list[paths.Path], is_certain: bool
) -> FieldType | None:
    for rest in rests:
        if not rest and is_certain:
            return None
        member = _pruned(member, rest, is_certain) if rest else member.to_optional()
    return member
