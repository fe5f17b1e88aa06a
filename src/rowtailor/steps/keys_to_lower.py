"""KeysToLower."""

from typing import ClassVar, Literal

from rowtailor.compiler.flow import Flow
from rowtailor.compiler.respelling import compile_respelling
from rowtailor.compiler.step import Example, Stage, Transform


class KeysToLower(Transform):
    """Puts the names of the row's own fields in lower case. Nested objects keep theirs."""

    stage: ClassVar[Stage] = Stage.FIELDS
    caption: ClassVar[str] = "Names in lower case"
    examples: ClassVar[tuple[Example, ...]] = (
        Example({}, row={"ID": 7, "Size": {"Width": 2}}, result={"id": 7, "size": {"Width": 2}}),
    )

    type: Literal["KeysToLower"]

    def name_after(self, field: str) -> str:
        return field.lower()

    def compile(self, flow: Flow) -> None:
        compile_respelling(flow, str.lower, is_deep=False)
