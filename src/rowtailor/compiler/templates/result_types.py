"""The type of a template's result in a spec, where it can be told without running it."""

from collections.abc import Callable
from dataclasses import replace

from jinja2 import nodes

from rowtailor.compiler.constants import (
    BOOLEAN,
    DATE,
    DOUBLE,
    INTEGER,
    TIMESTAMP,
    named_type,
    type_of_constant,
)
from rowtailor.compiler.templates.sandbox import TEXT_FILTER, TEXT_FILTERS
from rowtailor.compiler.templates.syntax import to_access
from rowtailor.compiler.templates.template import ROWS, column_access
from rowtailor.events.codecs import codec_for
from rowtailor.events.types import ANY, TEXT, FieldType

_NULL = FieldType("any", "null")

_FILTERS = dict.fromkeys((*TEXT_FILTERS, TEXT_FILTER, "join", "tojson", "format"), TEXT)
_FILTERS |= {"length": INTEGER, "count": INTEGER}
_CASTS = {"int": INTEGER, "float": DOUBLE}
_MACROS = {
    **dict.fromkeys(("format_datetime", "day_delta", "generate_uuid"), TEXT),
    **dict.fromkeys(("sanitize_url", "camel_case_to_snake_case"), TEXT),
    **dict.fromkeys(("now_utc", "str_to_datetime"), TIMESTAMP),
    **dict.fromkeys(("today_utc", "today_with_timezone"), DATE),
}
_TIME_METHODS = {"isoformat": TEXT, "strftime": TEXT, "weekday": INTEGER, "date": DATE}
_METHODS = {
    "text": {
        **dict.fromkeys(("lower", "upper", "title", "capitalize", "replace", "zfill"), TEXT),
        **dict.fromkeys(("strip", "lstrip", "rstrip", "removeprefix", "removesuffix"), TEXT),
        **dict.fromkeys(("startswith", "endswith", "isdigit"), BOOLEAN),
        **dict.fromkeys(("split", "rsplit", "splitlines"), FieldType("array", items=TEXT)),
    },
    "date": _TIME_METHODS,
    "timestamp": _TIME_METHODS,
}
_TIME_PARTS = ("year", "month", "day", "hour", "minute", "second")
_NUMBERS = {"integer", "float", "decimal"}


class ResultTypes:
    """Any result may also be null. ANY stands for "not known"."""

    def __init__(
        self,
        column_type: Callable[[str, str], FieldType],
        formatted: Callable[[FieldType], FieldType],
    ) -> None:
        self._column_type = column_type
        self._formatted = formatted
        self._decimal = named_type("decimal", formatted)

    def of_result(self, node: nodes.Expr | None) -> FieldType:
        type_ = self._of(node) if node else ANY
        return ANY if type_ is _NULL else replace(type_, optional=True, default=None)

    def _of(self, node: nodes.Node | None) -> FieldType:
        match node:
            case None | nodes.Const(value=None):
                return _NULL
            case nodes.Const(value=value):
                return type_of_constant(value)
            case nodes.Compare() | nodes.Test() | nodes.Not():
                return BOOLEAN
            case nodes.Concat() | nodes.Name(name="op"):
                return TEXT
            case nodes.CondExpr(expr1=left, expr2=right):
                return self._either(self._of(left), self._of(right))
            case nodes.And(left=left, right=right) | nodes.Or(left=left, right=right):
                return self._either(self._of(left), self._of(right))
            case nodes.BinExpr():
                return self._of_arithmetic(node)
            case nodes.UnaryExpr(node=operand):
                return self._of_number({_kind(self._of(operand))})
            case nodes.Filter():
                return self._of_filter(node)
            case nodes.Getitem():
                return self._of_item(node)
            case nodes.Call() if to_access(node):
                default = node.args[1] if node.args[1:] else None
                return self._either(self._of_item(node), self._of(default))
            case nodes.Call(node=nodes.Name(name=macro)):
                return self._formatted(_MACROS.get(macro, ANY))
            case nodes.Call(node=nodes.Getattr(node=holder, attr=method)):
                return self._formatted(_METHODS.get(_kind(self._of(holder)), {}).get(method, ANY))
        return ANY

    def _of_item(self, node: nodes.Getitem | nodes.Call) -> FieldType:
        if column := column_access(node, (*ROWS, "source")):
            return self._column_type(*column)
        holder_node, key = to_access(node) or (node.node, None)
        holder = self._of(holder_node)
        is_slice = isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)
        match _kind(holder):
            case "text" if is_slice or type(key) is int:
                return TEXT
            case "list" if is_slice:
                return holder
            case "list" if type(key) is int:
                return holder.items or ANY
            case "object":
                return holder.items or holder.fields.get(key or "", ANY)
            case "date" | "timestamp" if key in _TIME_PARTS:
                return INTEGER
        return ANY

    def _of_filter(self, node: nodes.Filter) -> FieldType:
        if node.name in ("default", "d") and node.args:
            return self._either(self._of(node.node), self._of(node.args[0]))
        if node.name in ("abs", "round"):
            kind = _kind(self._of(node.node))
            return ANY if (node.name, kind) == ("round", "integer") else self._of_number({kind})
        if node.name in _CASTS and not node.args and not node.kwargs:
            return _CASTS[node.name]
        return _FILTERS.get(node.name, ANY)

    def _of_arithmetic(self, node: nodes.BinExpr) -> FieldType:
        left = self._of(node.left)
        kinds = {_kind(left), _kind(self._of(node.right))}
        match node.right:
            case nodes.Call(node=nodes.Name(name="duration")) if _kind(left) in (
                "date",
                "timestamp",
            ):
                return left
        if kinds == {"text"}:
            return TEXT
        if kinds == {"integer"} and node.operator in ("/", "**"):
            return DOUBLE if node.operator == "/" else ANY
        return self._of_number(kinds)

    def _of_number(self, kinds: set[str]) -> FieldType:
        if not kinds <= _NUMBERS:
            return ANY
        return self._decimal if "decimal" in kinds else DOUBLE if "float" in kinds else INTEGER

    def _either(self, left: FieldType, right: FieldType) -> FieldType:
        if left is _NULL or right is _NULL:
            return right if left is _NULL else left
        if left.to_optional() == right.to_optional():
            return left
        by_kind = {_kind(left): left, _kind(right): right}
        if by_kind.keys() == {"decimal", "integer"}:
            return by_kind["decimal"]
        if by_kind.keys() == {"integer", "float"}:
            return ANY
        plain = {"text": TEXT, "boolean": BOOLEAN}
        if len(by_kind) == 1 and _kind(left) in plain:
            return plain[_kind(left)]
        return self._of_number(set(by_kind))


def _kind(type_: FieldType) -> str:
    return codec_for(type_).kind
