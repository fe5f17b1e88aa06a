"""A template together with its parameters."""

from dataclasses import InitVar, dataclass
from typing import Any, Self

from rowtailor.compiler.custom import Values
from rowtailor.compiler.templates.literals import parse_literal
from rowtailor.compiler.templates.options import SLICES
from rowtailor.compiler.templates.results import CONVERSIONS, NotSent, to_failure, to_value
from rowtailor.compiler.templates.sandbox import PLAIN
from rowtailor.compiler.templates.template import parse_template
from rowtailor.diagnostics import Code, Diagnostic
from rowtailor.events.unavailable import UNAVAILABLE
from rowtailor.transformations.compiled import TransformationError


@dataclass
class InterpolatedString:
    """`default` is a template that is used where `string` gives nothing."""

    string: str
    parameters: InitVar[Values] = None
    default: str | None = None

    def __post_init__(self, parameters: Values) -> None:
        self.own_parameters = parameters or {}
        self.source = self.string
        if self.default not in (None, "", self.string):
            output = f"{{% set _text %}}{self.string}{{% endset %}}{{% if _text %}}"
            self.source = f"{output}{self.string}{{% else %}}{self.default}{{% endif %}}"
        try:
            self._template = parse_template(self.source, PLAIN, parse_literal)
        except ValueError as mistake:
            raise _invalid(mistake) from None

    @classmethod
    def create(cls, string_or_interpolated: Self | str, parameters: Values = None) -> Self:
        if isinstance(string_or_interpolated, str):
            return cls(string_or_interpolated, parameters)
        return string_or_interpolated

    def eval(self, config: Values = None, **variables: Any) -> Any:
        """The template's value. Each keyword is a variable that it may read."""
        if "stream_slice" in variables:
            variables = dict.fromkeys(SLICES, variables["stream_slice"]) | variables
        variables = {"config": config or {}, "parameters": self.own_parameters, **variables}
        template = self._template
        try:
            template.check_variables(variables)
        except ValueError as mistake:
            raise _invalid(mistake) from None
        try:
            value = to_value(template.render(variables), "", template.makes_times)
            return CONVERSIONS["string"](value) if template.is_quoted else value
        except NotSent:
            return UNAVAILABLE
        except Exception as error:
            raise to_failure(error, self.string) from None


def _invalid(mistake: ValueError) -> TransformationError:
    return TransformationError([Diagnostic(Code.INVALID_VALUE, (), *mistake.args)])
