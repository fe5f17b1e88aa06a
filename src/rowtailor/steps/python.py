"""Python: a step of the user's own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from rowtailor.compiler.custom import CustomCode, import_custom
from rowtailor.compiler.step import Example
from rowtailor.options import (
    LocalPath,
    Name,
    OneOrMore,
    OptionKind,
    YamlValue,
)
from rowtailor.steps.custom import CustomStep, OutputType


class Python(CustomStep):
    """Runs your own function, or your subclass of `RecordTransformation`, on each row.

    It sees true values, such as a `Decimal` or a `date`. `check` imports it, and a preview does
    not run it. Without `output`, the schema after it is unknown.
    """

    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {"call": "my_steps:initials", "options": {"dot": "."}, "output": {"short": "string"}},
            row={"name": "Ines Holm"},
            result={"name": "Ines Holm", "short": "I.H."},
        ),
    )

    type: Literal["Python"]
    call: Annotated[str, Field(pattern=r"^\w+(\.\w+)*[.:]\w+(\.\w+)*$"), OptionKind.CODE]
    """`module:name`. The module is installed, or lies in `folder`."""
    options: dict[str, YamlValue] = Field(default={})
    """Keyword arguments for the class, or for each call of the function."""
    folder: LocalPath = Field(default=Path(), validate_default=True)
    """Where else to look for the module. The default is the spec's folder."""
    output: dict[Name, OutputType] | None = None
    """The fields that it adds or gives another type. All others then keep their types."""
    removes: OneOrMore[Name] = Field(default=[])
    """With `output`: the fields that it takes out of the row."""

    @property
    def title(self) -> str:
        return self.call

    @property
    def output_types(self) -> Mapping[str, OutputType] | None:
        return self.output

    @property
    def removed_fields(self) -> Sequence[str]:
        return self.removes

    def _to_code(self, config: Mapping[str, Any]) -> CustomCode:
        target = import_custom(self.call, self.folder)
        return CustomCode(self.call, target, self.options, {"config": config, "parameters": {}})
