"""Writes generated code: its indents, names and literals."""

import linecache
import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

_file_numbers = count(1)


class Writer:
    """Builds the source of one function. Users' text enters only by `literal` and `comment`."""

    def __init__(self, name: str, *parameters: str) -> None:
        self._name = name
        self._lines = [f"def {name}({', '.join(parameters)}):"]
        self._depth = 1
        self._bound: dict[str, object] = {}
        self._bound_names: dict[int, str] = {}
        self._numbers = count(1)

    @property
    def source(self) -> str:
        return "\n".join(self._lines) + "\n"

    @property
    def next_line_number(self) -> int:
        return len(self._lines) + 1

    def line(self, *statements: str) -> None:
        self._lines.extend("    " * self._depth + statement for statement in statements)

    def comment(self, text: str) -> None:
        self.line(f"# {ascii(text)[1:-1]}")

    @contextmanager
    def block_headed_later(self, header: Callable[[], str]) -> Iterator[None]:
        """A block whose header depends on the code inside it."""
        number, indent = len(self._lines), "    " * self._depth
        with self.block(""):
            yield
        self._lines[number] = f"{indent}{header()}:"

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        """An expression that calls a function with some expressions."""
        return f"{self.bind(function)}({', '.join(arguments)})"

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        depth = self._depth
        self.line(f"{header}:")
        self._depth += 1
        start = len(self._lines)
        yield
        if all(line.lstrip().startswith("#") for line in self._lines[start:]):
            self.line("pass")
        self._depth = depth

    def variable(self, hint: str) -> str:
        """A name that nothing else in the function has."""
        stem = re.sub(r"\W+", "_", hint, flags=re.ASCII).lstrip("_0123456789") or "value"
        return f"{stem}_{next(self._numbers)}"

    def bind(self, value: object, hint: str = "") -> str:
        """A name by which the code reaches an object."""
        if id(value) not in self._bound_names:
            name = self.variable(hint or getattr(value, "__name__", "constant"))
            self._bound[name] = value
            self._bound_names[id(value)] = name
        return self._bound_names[id(value)]

    def literal(self, value: object) -> str:
        """An expression for a value. A container is shared between calls, so do not change it."""
        if value is None or type(value) in (bool, str):
            return repr(value)
        if type(value) is int and value.bit_length() <= 64:
            return f"({value})" if value < 0 else repr(value)
        return self.bind(value)

    def load(self) -> Callable[..., Any]:
        """Compile the function. Tracebacks show its lines for as long as it lives."""
        filename = f"<rowtailor {self._name} {next(_file_numbers)}>"
        source = self.source
        namespace: dict[str, Any] = dict(self._bound)
        exec(compile(source, filename, "exec"), namespace)
        function: Callable[..., Any] = namespace.pop(self._name)
        linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
        weakref.finalize(function, linecache.cache.pop, filename, None)
        return function
