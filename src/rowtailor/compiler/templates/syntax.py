"""Passes over Jinja's syntax tree, shared by the compiler and the sandbox."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from rowtailor.compiler.templates.sandbox import COMPARISON_TEST, TEXT_FILTER

ReadText = Callable[[str], Any]
"""Converts output that consists only of the template's own text."""


class Normalizer(NodeTransformer):
    """Makes `a.b` look for a field first, `a.b()` for a method, and `~` use our idea of text."""

    def __init__(self, is_strict: bool) -> None:
        self._is_strict = is_strict

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        return nodes.Getitem(self.visit(node.node), nodes.Const(node.attr), "load")

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        callee = node.node
        self.generic_visit(node)
        if isinstance(callee, nodes.Getattr) and isinstance(node.node, nodes.Getitem):
            node.node = nodes.Getattr(node.node.node, callee.attr, "load")
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return nodes.Concat([as_text(self.visit(part)) for part in node.nodes])

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        operands = [node.expr, *(operand.expr for operand in node.ops)]
        if not self._is_strict or sum(map(_may_be_fraction, operands)) < 2:
            return node
        # The sandbox has no hook for comparisons, in which a decimal may meet a float.
        tests: list[nodes.Expr] = [
            nodes.Test(left, COMPARISON_TEST.format(right.op), [right.expr], [], None, None)
            for left, right in zip(operands, node.ops, strict=False)
        ]
        return reduce(nodes.And, tests)


def _may_be_fraction(node: nodes.Expr) -> bool:
    if isinstance(node, nodes.List | nodes.Tuple):
        return any(map(_may_be_fraction, node.items))
    return not isinstance(node, nodes.Const) or isinstance(node.value, float)


def as_text(node: nodes.Expr) -> nodes.Expr:
    if isinstance(node, nodes.TemplateData):
        return nodes.Const(node.data)
    if isinstance(node, nodes.Const) and isinstance(node.value, str):
        return node
    return nodes.Filter(node, TEXT_FILTER, [], [], None, None)


def to_expression(body: Sequence[nodes.Node], read_text: ReadText) -> nodes.Expr | None:
    """One expression that gives what these statements output, if they are simple enough."""
    parts = [
        part for node in body for part in (node.nodes if isinstance(node, nodes.Output) else [node])
    ]
    active = [part for part in parts if not isinstance(part, nodes.TemplateData)]
    texts = "".join(part.data for part in parts if isinstance(part, nodes.TemplateData))
    match active:
        case []:
            return nodes.Const(read_text(texts))
        case [nodes.Expr() as expression] if not texts.strip():
            return expression
        case [nodes.If() as choice]:
            index = parts.index(choice)
            before, after = parts[:index], parts[index + 1 :]
            chosen = to_expression([*before, *choice.else_, *after], read_text)
            for branch in reversed([choice, *choice.elif_]):
                taken = to_expression([*before, *branch.body, *after], read_text)
                chosen = taken and chosen and nodes.CondExpr(branch.test, taken, chosen)
            return chosen
    expressions = [part for part in parts if isinstance(part, nodes.Expr)]
    return nodes.Concat(list(map(as_text, expressions))) if expressions == parts else None


def to_access(node: nodes.Node) -> tuple[nodes.Expr, Any] | None:
    """The holder and the constant key of `a.b`, `a['b']` or `a.get('b', ...)`."""
    match node:
        case nodes.Getitem(node=holder, arg=nodes.Const(value=key)):
            return holder, key
        case nodes.Call(
            node=nodes.Getattr(node=holder, attr="get"),
            args=[nodes.Const(value=key)] | [nodes.Const(value=key), _],
            kwargs=[],
            dyn_args=None,
            dyn_kwargs=None,
        ):
            return holder, key
    return None


def references(node: nodes.Node) -> Iterator[tuple[str, ...]]:
    """Each variable that is read, with the constant keys that follow it."""
    match node:
        case nodes.Compare(expr=nodes.Const() as key, ops=[nodes.Operand(op="in" | "notin") as of]):
            node = nodes.Getitem(of.expr, key, "load")  # `'b' in a` asks about `a.b` alone.
    keys: list[str] = []
    while access := to_access(node):
        for default in node.args[1:] if isinstance(node, nodes.Call) else ():
            yield from references(default)
        node = access[0]
        keys.insert(0, str(access[1]))
    if isinstance(node, nodes.Name) and node.ctx == "load":
        yield (node.name, *keys)
    for child in node.iter_child_nodes():
        yield from references(child)


def depth(node: nodes.Node) -> int:
    return 1 + max(map(depth, node.iter_child_nodes()), default=0)
