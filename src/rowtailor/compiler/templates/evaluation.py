"""A template at its place in a flow: what it reads, and the code that evaluates it."""

from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from functools import partial
from typing import Any

from jinja2 import Undefined, UndefinedError, nodes

from rowtailor.compiler.constants import (
    BOOLEAN,
    VALUE_TYPES,
    fresh_copy,
    type_of_constant,
    unavailable_cell,
)
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.templates.compiler import compile_template
from rowtailor.compiler.templates.literals import (
    is_template,
    parse_literal,
    parse_text_literal,
    rewrite_as_expression,
)
from rowtailor.compiler.templates.options import SETTINGS
from rowtailor.compiler.templates.result_types import ResultTypes
from rowtailor.compiler.templates.results import (
    CONVERSIONS,
    SCALARS,
    NotSent,
    is_true,
    to_failure,
    to_value,
)
from rowtailor.compiler.templates.sandbox import PLAIN, STRICT
from rowtailor.compiler.templates.scopes import EventScope, PlainScope
from rowtailor.compiler.templates.syntax import ReadText
from rowtailor.compiler.templates.template import ROWS, Template, column_access, parse_template
from rowtailor.diagnostics import Code, EventError, did_you_mean
from rowtailor.events.codecs import encoder_for
from rowtailor.events.scalars import to_json
from rowtailor.events.types import ANY, TEXT, FieldType
from rowtailor.events.unavailable import UNAVAILABLE


class Evaluation:
    """One use of a template. The constructor reports missing columns, and `write_*` write code."""

    def __init__(
        self, flow: Flow, source: str, *at: str | int, image: str = "row", **variables: str
    ) -> None:
        self._flow, self._code, self._source, self._at = flow, flow.code, str(source), at
        self._is_plain = flow.context.is_plain
        self.template = self._parse(str)
        self.origins: frozenset[str] = frozenset()
        """The table's columns that the result may come from."""
        self.scope: PlainScope | EventScope
        if flow.context.parameters is not None:
            parameters = flow.context.parameters
            self.scope = PlainScope(flow.code, parameters.get(at, parameters[()]), variables)
        else:
            self.scope = EventScope(flow, self.template.references, at, image, variables)
            self.origins = self.scope.origins

    def reads(self, *path: str) -> bool:
        """Whether the template names this variable, or this field of it, or something inside."""
        return any(reference[: len(path)] == path for reference in self.template.references)

    @property
    def fields(self) -> list[str]:
        """The fields of `record` that the template may read."""
        read = self.scope.read if isinstance(self.scope, EventScope) else {}
        return [name for row, name in read if row == "record"]

    def write_truth(self) -> str:
        """Evaluate a condition into a variable: True, False, or in a spec UNAVAILABLE."""
        code = self._code
        holds = code.variable("holds")
        with self._trying(holds, code.bind(UNAVAILABLE, "UNAVAILABLE"), if_missing="False"):
            code.line(f"{holds} = {compile_template(self._parse(str.strip), code, self.scope)}")
            with code.block(f"if type({holds}) is not bool"):
                code.line(f"{holds} = {code.bind(is_true)}({holds})")
        return holds

    def write_value(self, value_type: str | None) -> tuple[str, FieldType]:
        """Evaluate the template. Gives an expression for the encoded result, and its type."""
        if self.template.is_quoted:
            value_type = value_type or "string"
        if value_type != "string" and (rewrite := rewrite_as_expression(self._source)):
            message = "This template spells a list or object as text, and so gives text."
            fix = f"To get the list or object, write: {rewrite}. To keep text: value_type: string."
            self._flow.report(Code.TEXT_SPELLS_JSON, message, fix, *self._at)

        if isinstance(self.scope, PlainScope):
            return self._write_plain_value(value_type), ANY
        if self.is_settled:
            value = to_json(self.settled(value_type))
            return fresh_copy(self._code, value), type_of_constant(value, value_type)
        if not value_type and (copied := self._copied_column()):
            return self.scope.write_copy(*copied)

        if value_type:
            type_ = VALUE_TYPES[value_type]
        else:
            types = ResultTypes(self.scope.column_type, self._flow.formatted)
            type_ = types.of_result(self.template.expression)
        encode = to_json if value_type == "number" else _encoder(type_)
        convert = _converter(value_type, to_value)
        ready: set[type] = {str} if type_ == TEXT else {bool} if type_ == BOOLEAN else set()
        return self._write(self.template, lambda value: encode(convert(value)), ready), type_

    def settled(self, value_type: str | None) -> Any:
        """In a spec, the value of a template that reads only settings."""
        settings = {name: getattr(self._flow.context, name) for name in SETTINGS}
        try:
            value = self.template.render(settings)
            if isinstance(value, Undefined):
                self._report_undefined(settings)
            return _converter(value_type, to_value)(value)
        except Exception as error:
            failure = to_failure(error, self._source)
            message = f"T{failure.message[1:]}"
            self._flow.report(Code.TEMPLATE_FAILS, message, failure.fix, *self._at)
            return None

    @property
    def is_settled(self) -> bool:
        read = {reference[0] for reference in self.template.references}
        is_random = any(node.name == "random" for node in self.template.tree.find_all(nodes.Filter))
        return read <= set(SETTINGS) and not is_random

    def _report_undefined(self, settings: Mapping[str, Mapping[str, Any]]) -> None:
        for holder, *keys in sorted(self.template.references):
            if keys and keys[0] not in settings.get(holder, keys):
                fix = did_you_mean(keys[0], settings[holder], "Add it, or use `| default(...)`.")
                message = f'`{holder}` has no "{keys[0]}", so this template gives null.'
                self._flow.report(Code.UNDEFINED_VALUE, message, fix, *self._at)

    def _copied_column(self) -> tuple[str, str] | None:
        node = self.template.expression
        return column_access(node, ROWS) if isinstance(node, nodes.Getitem) else None

    def _write_plain_value(self, value_type: str | None) -> str:
        template = self._parse(parse_text_literal if value_type == "string" else parse_literal)
        copy = partial(to_value, undefined="", times_as_text=template.makes_times)
        if value_type is None:
            return self._write(template, copy, SCALARS)
        if value_type == "string":
            return self._write(template, _converter(value_type, copy), {str})
        return self._write(template, _converter(value_type, to_value), set())

    def _write(self, template: Template, finish: Callable[[Any], Any], ready: Set[type]) -> str:
        """`finish` is skipped for the types of result that are `ready` as they are."""
        code = self._code
        result = code.variable("result")
        with self._trying(result, unavailable_cell(code)):
            code.line(f"{result} = {compile_template(template, code, self.scope)}")
            with code.block(f"if type({result}) not in {code.bind(ready, 'ready')}"):
                code.line(f"{result} = {code.bind(finish, 'finish')}({result})")
        return result

    @contextmanager
    def _trying(self, target: str, if_not_sent: str, if_missing: str = "") -> Iterator[None]:
        code = self._code
        with code.block("try"):
            yield
        with code.block(f"except {code.bind(NotSent)}"):
            unavailable = code.bind(UNAVAILABLE, "UNAVAILABLE")
            code.line(f"{target} = {unavailable if self._is_plain else if_not_sent}")
        if self._is_plain and if_missing:
            with code.block(f"except {code.bind(UndefinedError)}"):
                code.line(f"{target} = {if_missing}")
        with code.block("except Exception as error"):
            source = code.literal(self._source)
            code.line(f"raise {code.bind(to_failure)}(error, {source}) from None")

    def _parse(self, read_text: ReadText) -> Template:
        return parse_template(self._source, PLAIN if self._is_plain else STRICT, read_text)


def compile_name(flow: Flow, source: str, *at: str | int) -> tuple[str, str | None]:
    """An expression for a `NameTemplate`'s text, and that text where it is known by now."""
    text = source
    if is_template(source):
        template = Evaluation(flow, source, *at)
        if flow.context.is_plain:
            return template.write_value("string")[0], None
        text = template.settled("string") or ""
    return flow.code.literal(text), text


def _encoder(type_: FieldType) -> Callable[[Any], Any]:
    write = encoder_for(type_)

    def encode(value: Any) -> Any:
        try:
            return write(value)
        except EventError as error:
            raise EventError(error.message, "Write `value_type: string` or `number`.") from None

    return encode


def _converter(value_type: str | None, copy: Callable[[Any], Any]) -> Callable[[Any], Any]:
    if value_type is None:
        return copy
    convert = CONVERSIONS[value_type]
    return lambda value: convert(copy(value))
