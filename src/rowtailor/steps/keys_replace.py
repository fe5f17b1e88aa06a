"""KeysReplace."""

from operator import methodcaller
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from rowtailor.compiler.flow import Flow
from rowtailor.compiler.respelling import Respell, compile_respelling
from rowtailor.compiler.step import Example, Stage, Transform
from rowtailor.compiler.templates.evaluation import compile_name
from rowtailor.compiler.templates.options import NameTemplate
from rowtailor.diagnostics import Code, EventError

_EMPTY = ("`old` gives no text to replace.", "Check what its template reads.")


def _replacer(old: str | None, new: str | None) -> Respell:
    if not old:
        raise EventError(*_EMPTY)
    return methodcaller("replace", old, new or "")


class KeysReplace(Transform):
    """Replaces a text in names, in nested objects too, but not in lists or JSON columns."""

    stage: ClassVar[Stage] = Stage.FIELDS
    caption: ClassVar[str] = "Replace in names"
    examples: ClassVar[tuple[Example, ...]] = (
        Example({"old": " ", "new": "_"}, row={"unit price": 3}, result={"unit_price": 3}),
    )

    type: Literal["KeysReplace"]
    old: Annotated[NameTemplate, Field(min_length=1)]
    """The text to find, which is no pattern. A template may read `config` and `pipeline`."""
    new: NameTemplate
    """The text to put in its place."""

    def name_after(self, field: str) -> str:
        return field.replace(self.old, self.new)

    def compile(self, flow: Flow) -> None:
        old_code, old = compile_name(flow, self.old, "old")
        new_code, new = compile_name(flow, self.new, "new")
        if old is None or new is None:
            replacer = f"{flow.code.bind(_replacer)}({old_code}, {new_code})"
            compile_respelling(flow, replacer, is_deep=True)
        elif old:
            compile_respelling(flow, _replacer(old, new), is_deep=True)
        else:
            flow.report(Code.INVALID_VALUE, *_EMPTY, "old")
