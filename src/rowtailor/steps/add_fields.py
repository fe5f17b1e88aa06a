"""AddFields: constants and templates, at any depth."""

import glob
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self, cast

from pydantic import AfterValidator, Field, model_validator

from rowtailor.compiler import paths
from rowtailor.compiler.constants import fresh_copy, type_of_constant, unavailable_cell
from rowtailor.compiler.context import Context
from rowtailor.compiler.equivalent import CONNECT, Equivalent, NoEquivalent, Smt
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.lineage import PUT, Column, Derivation
from rowtailor.compiler.step import Example, Stage, Transform
from rowtailor.compiler.templates.evaluation import Evaluation
from rowtailor.compiler.templates.literals import is_template
from rowtailor.compiler.templates.normal_form import (
    COPY,
    constant_text,
    normal_form_of,
    normal_form_of_constant,
)
from rowtailor.compiler.templates.options import EVENT, PLAIN_RECORD, Segment, TemplateValidator
from rowtailor.compiler.templates.results import CONVERSIONS
from rowtailor.diagnostics import Code, EventError, SpecPath
from rowtailor.events.codecs import codec_for, decoder_for
from rowtailor.events.event import DELETE, Row
from rowtailor.events.scalars import to_json
from rowtailor.events.types import ANY, FieldType
from rowtailor.events.unavailable import PLACEHOLDER
from rowtailor.options import OneOrMore, Options, picks, to_yaml_value
from rowtailor.steps.values import transcoder

_INSERT_FIELD = CONNECT + "InsertField$Value"
_FRACTIONS = ("decimal", "float")
_CLASH_FIX = "Choose another name, or add `overwrite: true` to the field."
_CONDITION = TemplateValidator(
    (*EVENT, "value", "path"), (*PLAIN_RECORD, "value", "path"), is_condition=True
)


class AddedField(Options):
    """One field to add."""

    path: Annotated[
        OneOrMore[Segment], Field(min_length=1, max_length=paths.MAX_SEGMENTS), picks("new_path")
    ]
    """Where it goes. Missing parents are made, as lists where digits follow."""
    value: Annotated[
        Any, AfterValidator(TemplateValidator().check), Field(examples=["{{ pipeline.name }}"])
    ]
    """A template, or a constant, which keeps its YAML type."""
    value_type: Literal["string", "integer", "number", "boolean"] | None = None
    """Converts the value, or fails. Null stays null."""
    overwrite: bool = False
    """Whether it may replace a field. That is implied where its value or condition reads it."""

    @model_validator(mode="after")
    def _require_a_constant_that_converts(self) -> Self:
        try:
            if not is_template(self.value):
                _to_constant(self.value, self.value_type)
        except EventError as error:
            raise ValueError(error.message, "Change the value or its `value_type`.") from None
        return self

    def fixed_text(self, context: Context) -> str | None:
        """The value, if it is the same text for every event."""
        if not is_template(self.value):
            constant = _to_constant(self.value, self.value_type)
            return constant if isinstance(constant, str) else None
        return constant_text(self.value, context) if self.value_type in (None, "string") else None

    def to_debezium(self, context: Context) -> Smt:
        name, text = ".".join(self.path), self.fixed_text(context)
        if not text or self.path[1:] or self.overwrite or name[-1] in "!?":
            raise NoEquivalent(f'adding "{name}": it adds only a new top-level field of fixed text')
        return Smt(_INSERT_FIELD, {"static.field": name, "static.value": text})


class AddFields(Transform):
    """Adds fields, each of which sees the ones before it."""

    stage: ClassVar[Stage] = Stage.FIELDS
    has_full_lineage: ClassVar[bool] = True
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {
                "fields": [
                    {"path": ["shop"], "value": "{{ config.shop }}"},
                    {"path": ["who", "domain"], "value": "{{ record.email.split('@')[1] }}"},
                ]
            },
            config={"shop": "north"},
            row={"email": "a@example.com"},
            result={"email": "a@example.com", "shop": "north", "who": {"domain": "example.com"}},
        ),
        Example(
            {"fields": [{"path": ["is_bulk"], "value": True}], "condition": "{{ record.qty > 9 }}"},
            row={"qty": 12},
            result={"qty": 12, "is_bulk": True},
        ),
    )

    type: Literal["AddFields"]
    fields: OneOrMore[AddedField]
    """The fields, in order."""
    condition: Annotated[str, AfterValidator(_CONDITION.check)] | None = None
    """A template that is tested for each field. It also sees that field's `value` and `path`."""

    def to_debezium(self, context: Context) -> Equivalent:
        if self.condition:
            raise NoEquivalent("adding fields on a condition")
        return Equivalent(tuple(field.to_debezium(context) for field in self.fields))

    @classmethod
    def from_debezium(cls, smt: Smt) -> dict[str, Any] | None:
        options = smt.texts(_INSERT_FIELD, "static.field", "static.value") or {}
        name, value = options.get("static.field"), options.get("static.value")
        if not name or value is None or is_template(value):
            return None
        # A last `!` or `?` only says whether the field is optional.
        return {"fields": [{"path": [name[:-1] if name[-1] in "!?" else name], "value": value}]}

    def compile(self, flow: Flow) -> None:
        for index, field in enumerate(self.fields):
            _Addition(flow, field, ("fields", index)).compile(self.condition)


class _Addition:
    def __init__(self, flow: Flow, field: AddedField, at: SpecPath) -> None:
        self._flow, self._code, self._field, self._at = flow, flow.code, field, at
        self._path = tuple(field.path)
        self._is_plain = flow.context.is_plain
        self._may_overwrite = field.overwrite or self._is_plain
        self._origins: frozenset[str] = frozenset()
        self._slot = _find_slot(flow.row_type, self._path)
        is_read = is_template(field.value) or (self._is_plain and isinstance(field.value, str))
        self._template = self._read(field.value, *at, "value") if is_read else None

    def _read(self, source: str, *at: str | int, **variables: str) -> Evaluation:
        template = Evaluation(self._flow, source, *at, **variables)
        self._origins |= template.origins
        self._may_overwrite |= template.reads("record", *self._path)
        return template

    def compile(self, condition: str | None) -> None:
        if condition is None and not self._path[1:]:
            type_ = self._write_column()
        else:
            with self._flow.each_whole_row():
                type_ = self._write_conditionally(condition) if condition else self._write_nested()
        if not self._is_plain:
            self._check_place()
            is_traced = self._flow.has_taps or self._flow.matches_whole_rows
            derivation = self._derivation(condition) if is_traced else ()
            self._update_schema(type_, derivation, is_conditional=condition is not None)

    def _derivation(self, condition: str | None) -> Derivation:
        flow, field = self._flow, self._field
        value: tuple[Any, ...]
        if (text := field.fixed_text(flow.context)) is not None:
            value = normal_form_of_constant(str(text))
        elif self._template:
            value = normal_form_of(field.value, flow.columns, flow.context)
        else:
            value = normal_form_of_constant(_to_constant(field.value, field.value_type))
        if condition is None and not self._path[1:]:
            return cast(Derivation, value[1]) if value[0] == COPY else (value,)
        earlier = flow.columns.get(self._path[0], Column(ANY))
        guard = condition and normal_form_of(condition, flow.columns, flow.context)
        return earlier.derived_by(PUT, self._path[1:], value, guard).derivation

    def _write_conditionally(self, source: str) -> FieldType:
        code = self._code
        true_value = code.variable("true_value")
        is_in_deletes = self._flow.is_in_deletes(Column(ANY, self._origins)) or not self._origins
        path = code.bind(self._field.path, "path")
        condition = self._read(source, "condition", value=true_value, path=path)
        # In a spec the value is computed only if the condition holds, unless the condition reads
        # it. Airbyte always computes it.
        is_value_first = self._is_plain or condition.reads("value")
        if is_value_first:
            cell, type_ = self._write_value(is_conditional=True)
            code.line(f"{true_value} = {self._to_true_value(cell, type_, is_in_deletes)}")
        holds = condition.write_truth()
        with code.block(f"if {holds} is True"):
            if not is_value_first:
                cell, type_ = self._write_value(is_conditional=True)
            self._write_put(cell)
        if self._is_plain:
            return type_
        with code.block(f"elif {holds} is not False"):
            self._write_put(unavailable_cell(code))
        if type_ == ANY and self._slot.type not in (None, ANY):
            with code.block("else"):
                pointer = code.bind(tuple(map(glob.escape, self._path)), "pointer")
                row_type = code.bind(self._flow.row_type, "row_type")
                code.line(f"{code.bind(_to_plain_json)}(row, {pointer}, {row_type})")
        return type_

    def _to_true_value(self, cell: str, type_: FieldType, is_in_deletes: bool) -> str:
        if self._is_plain:
            return cell
        if not is_in_deletes:
            unsent = self._code.bind(PLACEHOLDER, "PLACEHOLDER")
            cell = f"({unsent} if op == {DELETE!r} and {cell} is None else {cell})"
        return f"{self._code.bind(decoder_for(type_), 'decode')}({cell})"

    def _write_column(self) -> FieldType:
        flow, name = self._flow, self._path[0]
        self._claim()
        if self._template is None and self._slot.type is None:
            constant, type_ = self._constant()
            flow.set_constant(name, constant)
            return type_
        with flow.computing_field(name) as target:
            value, type_ = self._write_value(is_conditional=False)
            self._code.line(f"{target} = {value}")
        return type_

    def _write_nested(self) -> FieldType:
        value, type_ = self._write_value(is_conditional=False)
        self._write_put(value)
        return type_

    def _constant(self) -> tuple[Any, FieldType]:
        constant = _to_constant(self._field.value, self._field.value_type)
        type_ = type_of_constant(constant, self._field.value_type)
        return constant if self._is_plain else to_json(constant), type_

    def _claim(self) -> None:
        if not self._may_overwrite and self._path[0] not in self._flow.columns:
            self._flow.claim(self._path[0], _CLASH_FIX, *self._at, "path")

    def _write_value(self, is_conditional: bool) -> tuple[str, FieldType]:
        """An expression for the value, and the type in which its place needs it."""
        if self._template:
            value, type_ = self._template.write_value(self._field.value_type)
        else:
            constant, type_ = self._constant()
            value = fresh_copy(self._code, constant)

        old = self._slot.type
        if self._is_plain or old is None or not (self._slot.is_fixed or is_conditional):
            return value, type_
        # The field has one type, so the new values must share it with those that stay.
        is_null = self._field.value is None
        target = old if self._slot.is_fixed or is_null or _can_hold(old, type_) else ANY
        if target.to_optional() != type_:
            value = f"{self._code.bind(transcoder(type_, target))}({value})"
        return value, target.to_optional()

    def _write_put(self, value: str) -> None:
        flow, code = self._flow, self._code
        name, rest = code.literal(self._path[0]), self._path[1:]
        if not rest:
            self._claim()
            code.line(f"row[{name}] = {value}")
            return
        is_delete = "False" if self._is_plain else f"op == {DELETE!r}"
        place = f"row, {code.bind(self._path, 'path')}, {value}, {code.bind(flow.row_type, 'type')}"
        put = f"{code.bind(paths.put)}({place}, {self._may_overwrite}, {is_delete})"
        if any(map(paths.is_index, rest)):
            code.line(put)
            return
        for segment in reversed(rest):
            value = f"{{{code.literal(segment)}: {value}}}"
        with code.block(f"if {name} not in row"):
            code.line(f"row[{name}] = {value}")
        with code.block("else"):
            code.line(put)

    def _check_place(self) -> None:
        flow, slot, name = self._flow, self._slot, ".".join(self._path)
        if slot.blocked_by is not None:
            message = f'"{name}" cannot be added: "{slot.blocked_by}" cannot hold such a field.'
            flow.report(Code.BAD_PATH, message, paths.PARENT_FIX, *self._at, "path")
        elif slot.is_taken and not self._may_overwrite:
            message = f'{flow.subject} already has a field "{name}".'
            flow.report(Code.FIELD_CLASH, message, _CLASH_FIX, *self._at, "path")

    def _update_schema(
        self, type_: FieldType, derivation: Derivation, is_conditional: bool
    ) -> None:
        flow, name = self._flow, self._path[0]
        origins = self._origins
        if name in flow.columns and (is_conditional or self._path[1:]):
            origins |= flow.columns[name].origins
        row_type = _with_field(flow.row_type, self._path, type_)
        flow.columns[name] = Column(row_type.fields[name], origins, derivation=derivation)
        flow.gone.pop(name, None)


@dataclass(frozen=True, slots=True)
class _Slot:
    """What the schema says of the place at a path."""

    type: FieldType | None = None
    """The type of a value that is or may be there."""
    is_taken: bool = False
    is_fixed: bool = False
    """Whether its container, such as a list or a JSON column, decides its type."""
    blocked_by: str | None = None


def _find_slot(holder: FieldType, path: paths.Path, holder_name: str = "") -> _Slot:
    name, rest = path[0], path[1:]
    if holder.wire == "any" or paths.is_json(holder):
        return _Slot(ANY, is_fixed=True)
    if not paths.can_nest(holder) or (holder.wire == "array" and not paths.is_index(name)):
        return _Slot(blocked_by=holder_name)
    member = holder.items or holder.fields.get(name)
    if member is None:
        return _Slot(ANY, is_fixed=bool(rest)) if holder.is_open else _Slot()
    if rest:
        return _find_slot(member, rest, name)
    return _Slot(member, is_taken=holder.items is None, is_fixed=holder.items is not None)


def _with_field(holder: FieldType, path: paths.Path, type_: FieldType) -> FieldType:
    if holder.wire == "any" or not paths.can_nest(holder):
        return holder
    name, rest = path[0], path[1:]
    if rest:
        made = FieldType("array" if paths.is_index(rest[0]) else "struct")
        member = holder.items or holder.fields.get(name, ANY if holder.is_open else made)
        type_ = _with_field(member, rest, type_)
    if holder.wire == "struct":
        return holder.with_fields({**holder.fields, name: type_})
    return replace(holder, items=type_.to_optional())


def _to_constant(value: Any, value_type: str | None) -> Any:
    if value_type is None:
        return to_yaml_value(value)
    # Use the text as it was typed, since 007 and 1.10 are meant as text here.
    is_as_typed = value_type == "string" and isinstance(value, str)
    return CONVERSIONS[value_type](str(value) if is_as_typed else to_yaml_value(value))


def _can_hold(old: FieldType, new: FieldType) -> bool:
    kinds = codec_for(old).kind, codec_for(new).kind
    if paths.can_nest(old) or paths.can_nest(new):
        return old.to_optional() == new
    return kinds[0] == kinds[1] or (kinds[0] in _FRACTIONS and kinds[1] in (*_FRACTIONS, "integer"))


def _to_plain_json(row: Row, pointer: paths.Path, row_type: FieldType) -> None:
    for container, key, type_ in paths.find(row, pointer, row_type):
        container[key] = transcoder(type_, ANY)(container[key])
