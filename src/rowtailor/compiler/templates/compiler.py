"""Turns a template into one Python expression.

A template's text enters the code only as literals. The only attributes that the code names are
the public methods listed here; every other goes through the sandbox.
"""

from collections.abc import Iterable
from typing import Any, Protocol

from jinja2 import Undefined, nodes

from rowtailor.compiler.templates.sandbox import TEXT_FILTER
from rowtailor.compiler.templates.syntax import depth
from rowtailor.compiler.templates.template import ROWS, Template, column_access, or_default
from rowtailor.compiler.writer import Writer

# Python's parser takes 200 nested brackets, and a node may cost several.
_MAX_DEPTH = 30
_COMPARISONS = {
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "lteq": "<=",
    "gt": ">",
    "gteq": ">=",
    "in": "in",
    "notin": "not in",
}
_TEXT_METHODS = ("split", "strip", "lower", "upper", "replace", "startswith", "endswith")
_METHODS = {**dict.fromkeys(_TEXT_METHODS, "str"), "get": "dict"}
# The `str` method that does the same as each filter without arguments.
_TEXT_SHORTCUTS = {
    "upper": ".upper()",
    "lower": ".lower()",
    "trim": ".strip()",
    "string": "",
    TEXT_FILTER: "",
}


class Scope(Protocol):
    """Where the code finds a template's variables."""

    def variable(self, name: str) -> str:
        """An expression for a whole variable."""

    def column(self, row: str, name: str) -> str:
        """In a spec, an expression for one column of `record` or `before`."""


class _NotCovered(Exception):
    """The template must run in the sandbox."""


def compile_template(template: Template, code: Writer, scope: Scope) -> str:
    """An expression for the template's value, which may be undefined or share with the record."""
    try:
        if template.expression is None or depth(template.expression) > _MAX_DEPTH:
            raise _NotCovered
        return _Compiler(template, code, scope).expression(template.expression)
    except _NotCovered:
        variables = {name: scope.variable(name) for name in sorted(template.render_variables)}
        for column, reader in template.readers.items():
            variables[reader] = f"lambda: {scope.column(*column)}"
        entries = ", ".join(f"{code.literal(name)}: {value}" for name, value in variables.items())
        return f"{code.bind(template.render)}({{{entries}}})"


class _Compiler:
    def __init__(self, template: Template, code: Writer, scope: Scope) -> None:
        self._sandbox = template.sandbox
        self._rows = ROWS if template.sandbox.is_strict else ()
        self._code = code
        self._scope = scope

    def expression(self, node: nodes.Node) -> str:
        if column := column_access(node, self._rows):
            if isinstance(node, nodes.Call):
                field = nodes.Getitem(nodes.Name(column[0], "load"), node.args[0], "load")
                return self.expression(or_default(field, node))
            return self._scope.column(*column)
        for kind in type(node).__mro__:
            if compile_node := getattr(self, f"_on_{kind.__name__.lower()}", None):
                return str(compile_node(node))
        raise _NotCovered

    def _each(self, items: Iterable[nodes.Node]) -> str:
        return "".join(f"{self.expression(item)}, " for item in items).removesuffix(" ")

    def _held(self, node: nodes.Node) -> tuple[str, str]:
        """Code that evaluates a node, and code that gives the same value again."""
        value = self.expression(node)
        if value.isidentifier():
            return value, value
        name = self._code.variable("held")
        return f"({name} := {value})", name

    def _arguments(self, node: nodes.Call | nodes.Filter | nodes.Test) -> str:
        if node.dyn_args or node.dyn_kwargs:
            raise _NotCovered
        keywords = ", ".join(
            f"{self._code.literal(keyword.key)}: {self.expression(keyword.value)}"
            for keyword in node.kwargs
        )
        return self._each(node.args) + (f" **{{{keywords}}}" if keywords else "")

    def _bound(self, function: Any, name: str) -> str:
        return self._code.bind(self._sandbox.prepared(function), name)

    def _on_const(self, node: nodes.Const) -> str:
        return self._code.literal(node.value)

    def _on_name(self, node: nodes.Name) -> str:
        if node.name in self._sandbox.globals:
            return self._code.bind(self._sandbox.globals[node.name], node.name)
        return self._scope.variable(node.name)

    def _on_list(self, node: nodes.List) -> str:
        return f"[{self._each(node.items)}]"

    def _on_tuple(self, node: nodes.Tuple) -> str:
        return f"({self._each(node.items)})"

    def _on_dict(self, node: nodes.Dict) -> str:
        return f"{{{self._each(node.items)}}}"

    def _on_pair(self, node: nodes.Pair) -> str:
        return f"{self.expression(node.key)}: {self.expression(node.value)}"

    def _on_concat(self, node: nodes.Concat) -> str:
        return f"''.join(({self._each(node.nodes)}))"

    def _on_condexpr(self, node: nodes.CondExpr) -> str:
        otherwise = self.expression(node.expr2) if node.expr2 else f"{self._code.bind(Undefined)}()"
        return f"({self.expression(node.expr1)} if {self.expression(node.test)} else {otherwise})"

    def _on_unaryexpr(self, node: nodes.UnaryExpr) -> str:
        return f"({node.operator} {self.expression(node.node)})"

    def _on_binexpr(self, node: nodes.BinExpr) -> str:
        left, right = self.expression(node.left), self.expression(node.right)
        if node.operator not in self._sandbox.intercepted_binops:
            return f"({left} {node.operator} {right})"
        operate = self._sandbox.binop_table[node.operator]
        return f"{self._code.bind(operate, type(node).__name__.lower())}({left}, {right})"

    def _on_compare(self, node: nodes.Compare) -> str:
        rest = (f"{_COMPARISONS[each.op]} {self.expression(each.expr)}" for each in node.ops)
        return f"({self.expression(node.expr)} {' '.join(rest)})"

    def _on_getitem(self, node: nodes.Getitem) -> str:
        if isinstance(cut := node.arg, nodes.Slice):
            ends = (self.expression(end) if end else "" for end in (cut.start, cut.stop, cut.step))
            return f"({self.expression(node.node)})[{':'.join(ends)}]"
        getitem, key = self._code.bind(self._sandbox.getitem), self.expression(node.arg)
        if not isinstance(node.arg, nodes.Const) or self._sandbox.is_strict:
            # In a spec, the sandbox also looks out for unavailable values.
            return f"{getitem}({self.expression(node.node)}, {key})"
        first, again = self._held(node.node)
        has_key = f"type({first}) is dict and {key} in {again}"
        return f"({again}[{key}] if {has_key} else {getitem}({again}, {key}))"

    def _on_getattr(self, node: nodes.Getattr) -> str:
        """A method that is about to be called."""
        first, again = self._held(node.node)
        getattr_, callee = map(self._code.bind, (self._sandbox.getattr, self._sandbox.callee))
        name = self._code.literal(node.attr)
        if node.attr not in _METHODS:
            return f"{callee}({getattr_}({first}, {name}))"
        is_known = f"type({first}) is {_METHODS[node.attr]}"
        return f"({again}.{node.attr} if {is_known} else {callee}({getattr_}({again}, {name})))"

    def _on_call(self, node: nodes.Call) -> str:
        is_macro = isinstance(node.node, nodes.Name) and node.node.name in self._sandbox.globals
        if not is_macro and not isinstance(node.node, nodes.Getattr):
            raise _NotCovered
        return f"{self.expression(node.node)}({self._arguments(node)})"

    def _on_filter(self, node: nodes.Filter) -> str:
        assert node.node is not None
        function = self._bound(self._sandbox.filters[node.name], node.name)
        if (arguments := self._arguments(node)) or node.name not in _TEXT_SHORTCUTS:
            return f"{function}({self.expression(node.node)}, {arguments})"
        first, again = self._held(node.node)
        shortcut = again + _TEXT_SHORTCUTS[node.name]
        return f"({shortcut} if type({first}) is str else {function}({again}))"

    def _on_test(self, node: nodes.Test) -> str:
        function = self._bound(self._sandbox.tests[node.name], f"is_{node.name}")
        return f"{function}({self.expression(node.node)}, {self._arguments(node)})"
