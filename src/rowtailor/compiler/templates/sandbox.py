"""Jinja's sandbox, set up for plain records and for specs. It says what a template means.

Compiled code has shortcuts for the common types, and asks the sandbox about all others.
"""

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any

from jinja2 import Undefined
from jinja2.exceptions import SecurityError
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedEnvironment

from rowtailor.compiler.templates.arithmetic import (
    LIMITED_OPERATORS,
    MIXED_COMPARISONS,
    MIXED_OPERATORS,
)
from rowtailor.compiler.templates.filters import FILTERS
from rowtailor.compiler.templates.macros import MACROS
from rowtailor.compiler.templates.results import NotSent, to_json_text, to_text
from rowtailor.events.unavailable import UNAVAILABLE

TEXT_FILTER = "_text"
COMPARISON_TEST = "_{}"

TEXT_FILTERS = frozenset(
    {*FILTERS, "capitalize", "center", "lower", "replace", "title", "trim", "upper", "urlencode"}
)
"""Filters that make text of any value. In a spec they leave null alone."""


class Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset(LIMITED_OPERATORS)
    is_strict = False

    def __init__(self) -> None:
        # Jinja's optimizer would run parts of a template while it is only being checked.
        super().__init__(optimized=False)
        self.globals = {
            name: self.globals[name] for name in ("dict", "namespace", "joiner", "cycler")
        }
        self.globals.update(MACROS)
        self.filters.update(FILTERS)
        self.filters[TEXT_FILTER] = str
        self.binop_table.update(LIMITED_OPERATORS)
        self.policies["json.dumps_function"] = to_json_text
        self._context = self.from_string("").new_context()

    def getitem(self, obj: Any, argument: Any) -> Any:
        """As in Jinja, but an object that lacks the field `items` does not give its method."""
        value = super().getitem(obj, argument)
        if callable(value) and isinstance(obj, Mapping) and argument not in obj:
            return value if isinstance(value, Undefined) else self.undefined(obj=obj, name=argument)
        if value is UNAVAILABLE:
            raise NotSent
        return value

    def callee(self, value: Any) -> Any:
        """A value that compiled code is about to call. An undefined one fails in the call."""
        if not isinstance(value, Undefined) and not self.is_safe_callable(value):
            raise SecurityError
        return value

    def prepared(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A filter or test, with the first argument that it asks Jinja for."""
        wanted = getattr(function, "jinja_pass_arg", None)
        if wanted is None:
            return function
        context = self._context
        arguments = {"environment": self, "context": context, "eval_context": context.eval_ctx}
        return partial(function, arguments[wanted.name])


class StrictSandbox(Sandbox, ImmutableSandboxedEnvironment):
    """For specs, where values are a database's: decimals stay exact and null is never "None"."""

    intercepted_binops = frozenset(MIXED_OPERATORS)
    is_strict = True

    def __init__(self) -> None:
        super().__init__()
        self.filters.update({name: _keeping_null(self.filters[name]) for name in TEXT_FILTERS})
        self.filters[TEXT_FILTER] = lambda value: "" if value is None else to_text(value)
        self.binop_table.update(MIXED_OPERATORS)
        for name, compare in MIXED_COMPARISONS.items():
            self.tests[COMPARISON_TEST.format(name)] = compare


def _keeping_null(function: Callable[..., Any]) -> Callable[..., Any]:
    position = int(hasattr(function, "jinja_pass_arg"))

    @wraps(function)
    def keeping_null(*arguments: Any, **options: Any) -> Any:
        value = arguments[position]
        is_absent = value is None or isinstance(value, Undefined)
        return value if is_absent else function(*arguments, **options)

    return keeping_null


PLAIN = Sandbox()
STRICT = StrictSandbox()
