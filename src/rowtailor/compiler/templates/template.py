"""A template: parsed, checked, and ready to be compiled or run in the sandbox."""

import re
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from functools import lru_cache
from typing import Any

from jinja2 import TemplateSyntaxError, meta, nodes
from jinja2.runtime import Context
from jinja2.visitor import NodeTransformer

from rowtailor.compiler.templates.macros import TIME_MACROS
from rowtailor.compiler.templates.sandbox import TEXT_FILTER, Sandbox
from rowtailor.compiler.templates.syntax import (
    Normalizer,
    ReadText,
    as_text,
    depth,
    references,
    to_access,
    to_expression,
)
from rowtailor.diagnostics import did_you_mean

ROWS = ("record", "before")
"""In a spec, the variables whose columns are read one by one."""

_MAX_DEPTH = 60
_OTHER_FILES = (nodes.Import, nodes.FromImport, nodes.Include, nodes.Extends, nodes.Block)
_OUTPUT, _OWN_TEXT = "_output", "_own_text"
_HELP = "See docs/templates.md. For the text {{ itself, write {{ '{{' }}."


class Template:
    """A parsed template. A mistake raises `ValueError(cause, fix)`, as options models expect."""

    def __init__(self, source: str, sandbox: Sandbox, read_text: ReadText) -> None:
        self.source = source
        self.sandbox = sandbox
        self._read_text = read_text
        tree = _parse(source, sandbox)
        self.is_quoted = _drop_quotes(tree)
        """Whether quotes around the whole template ask for text."""
        if self.is_quoted:
            self._read_text = str
        self.variables = _undeclared(sandbox.parse(source))

        self.tree: nodes.Template = Normalizer(sandbox.is_strict).visit(tree)
        self.references = frozenset(references(self.tree))
        self.expression = to_expression(self.tree.body, self._read_text)
        """What the template gives, where one expression can say it."""

        assigned = {name.name for name in self.tree.find_all(nodes.Name) if name.ctx != "load"}
        rewriter = _ForSandbox(set(ROWS) - assigned if sandbox.is_strict else set())
        runnable = rewriter.visit(deepcopy(self.tree, {id(sandbox): sandbox}))
        self.readers = rewriter.readers
        """For `render`: the variable that must hold a reader of each `(row, column)`."""
        self.render_variables = self.variables & {n.name for n in runnable.find_all(nodes.Name)}
        self._runnable = sandbox.from_string(runnable.set_environment(sandbox))

    @property
    def is_text(self) -> bool:
        """Whether it is sure to give text, as text around expressions does."""
        return self.is_quoted or isinstance(self.expression, nodes.Concat)

    @property
    def makes_times(self) -> bool:
        """Whether it calls a macro that gives a date or a duration."""
        return any(name in TIME_MACROS for name, *_ in self.references)

    def check_variables(self, known: Collection[str]) -> None:
        for name in sorted(self.variables.difference(known)):
            otherwise = f"Here a template may use: {', '.join(known)}."
            fix = did_you_mean(name, [*known, *self.sandbox.globals], otherwise)
            raise ValueError(f'The template has no variable "{name}".', fix)

    def render(self, variables: Mapping[str, Any]) -> Any:
        """Run the template in the sandbox."""
        parts: list[Any] = []
        own_texts: list[str] = []
        values: list[Any] = []

        def output(value: Any) -> None:
            parts.append(value)
            values.append(value)

        def own_text(text: str) -> None:
            parts.append(text)
            own_texts.append(text)

        names = {**self.sandbox.globals, **variables, _OUTPUT: output, _OWN_TEXT: own_text}
        # `generate` spends most of a short template's time on merging its globals.
        context = Context(self.sandbox, names, None, {})
        for block in self._runnable.root_render_func(context):
            output(block)
        if not values:
            return self._read_text("".join(own_texts))
        if len(values) == 1 and not "".join(own_texts).strip():
            return values[0]
        return "".join(map(self.sandbox.filters[TEXT_FILTER], parts))


@lru_cache(maxsize=4096)
def parse_template(source: str, sandbox: Sandbox, read_text: ReadText = str) -> Template:
    try:
        return Template(source, sandbox, read_text)
    except TemplateSyntaxError as error:
        line = f" on its line {error.lineno}" if "\n" in source.strip() else ""
        cause = f"The template has a mistake{line}: {str(error.message).rstrip('.')}."
        raise ValueError(cause, _HELP) from None
    except (RecursionError, SyntaxError):
        raise ValueError(
            "The template is nested too deeply, or names an argument twice.",
            "Split it over several fields.",
        ) from None


def _parse(source: str, sandbox: Sandbox) -> nodes.Template:
    tree = sandbox.parse(source)
    if depth(tree) > _MAX_DEPTH:
        raise RecursionError
    if any(map(tree.find, _OTHER_FILES)) or any(
        name.name == "self" for name in tree.find_all(nodes.Name)
    ):
        raise ValueError(
            "A template cannot import, include or extend, and has no blocks and no `self`.",
            "Write it out in place, or use a custom step.",
        )
    # Inside an `if`, Jinja itself would wait until that branch is taken.
    for node in tree.find_all((nodes.Filter, nodes.Test)):
        is_filter = isinstance(node, nodes.Filter)
        known = [
            name for name in (sandbox.filters if is_filter else sandbox.tests) if name[0] != "_"
        ]
        if node.name not in known:
            cause = f'Templates have no {"filter" if is_filter else "test"} "{node.name}".'
            raise ValueError(cause, did_you_mean(node.name, known, _HELP))
    return tree


def _undeclared(tree: nodes.Template) -> set[str]:
    """Find the outer variables. This changes the tree, since Jinja folds constants in place."""
    # Jinja also lists a name that is set in a branch, since it might be an outer one.
    assigned = {name.name for name in tree.find_all(nodes.Name) if name.ctx == "store"}
    return meta.find_undeclared_variables(tree) - (assigned - {*ROWS, "config"})


def _drop_quotes(tree: nodes.Template) -> bool:
    texts = list(tree.find_all(nodes.TemplateData))
    ends = [node.nodes for node in tree.body[:1] + tree.body[-1:] if isinstance(node, nodes.Output)]
    if (
        len(ends) < 2
        or len(texts) < 2
        or ends[0][0] is not texts[0]
        or ends[1][-1] is not texts[-1]
    ):
        return False
    own_text = "\0".join(text.data for text in texts)
    quoted = re.fullmatch(r"(?s)\s*('''|\"\"\"|'|\")((?!\1).)*\1\s*", own_text)
    if quoted:
        texts[0].data = texts[0].data.lstrip().removeprefix(quoted[1])
        texts[-1].data = texts[-1].data.rstrip().removesuffix(quoted[1])
    return bool(quoted)


def column_access(node: nodes.Node, rows: Collection[str]) -> tuple[str, str] | None:
    """The row and column of `record.a` and its other spellings."""
    match to_access(node):
        case (nodes.Name(name=row), str(column)) if row in rows:
            return row, column
    return None


def or_default(field: nodes.Expr, get: nodes.Call) -> nodes.Expr:
    """What `.get` gives, in terms of the field that it asks for."""
    return nodes.Filter(field, "default", get.args[1:] or [nodes.Const(None)], [], None, None)


def _call(name: str, *arguments: nodes.Expr) -> nodes.Call:
    return nodes.Call(nodes.Name(name, "load"), list(arguments), [], None, None)


class _ForSandbox(NodeTransformer):
    """Has output handed over as values rather than as text, and columns read on demand."""

    def __init__(self, rows: Collection[str]) -> None:
        self.readers: dict[tuple[str, str], str] = {}
        self._rows = rows
        self._is_captured = False

    def get_visitor(self, node: nodes.Node) -> Callable[..., Any] | None:
        if column_access(node, self._rows):
            return self._read_column
        captures = nodes.Macro | nodes.AssignBlock | nodes.FilterBlock | nodes.CallBlock
        if isinstance(node, captures) or (isinstance(node, nodes.For) and node.recursive):
            return self._capture
        return self._output if isinstance(node, nodes.Output) else None

    def _read_column(self, node: nodes.Expr) -> nodes.Expr:
        column = column_access(node, self._rows)
        assert column is not None
        read = _call(self.readers.setdefault(column, f"_column_{len(self.readers)}"))
        return self.generic_visit(or_default(read, node)) if isinstance(node, nodes.Call) else read  # type: ignore[return-value]

    def _capture(self, node: nodes.Node) -> nodes.Node:
        was_captured, self._is_captured = self._is_captured, True
        self.generic_visit(node)
        self._is_captured = was_captured
        return node

    def _output(self, node: nodes.Output) -> list[nodes.Stmt]:
        self.generic_visit(node)
        if self._is_captured:
            return [nodes.Output(list(map(as_text, node.nodes)))]
        return [
            nodes.ExprStmt(
                _call(_OWN_TEXT, nodes.Const(part.data))
                if isinstance(part, nodes.TemplateData)
                else _call(_OUTPUT, part)
            )
            for part in node.nodes
        ]
