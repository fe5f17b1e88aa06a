"""KeysToSnakeCase."""

import re
from functools import lru_cache
from typing import ClassVar, Literal

from anyascii import anyascii

from rowtailor.compiler.flow import Flow
from rowtailor.compiler.respelling import compile_respelling
from rowtailor.compiler.step import Example, Stage, Transform

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)|(?<=\d)(?=[A-Za-z])|^(?=\d)")


@lru_cache(maxsize=4096)
def _to_snake_case(name: str) -> str:
    words = _WORD_START.sub("_", anyascii(name)).lower()
    return re.sub(r"[^a-z\d]+", "_", words)


class KeysToSnakeCase(Transform):
    """Spells names in ASCII snake case, in nested objects too, but not in lists or JSON columns."""

    stage: ClassVar[Stage] = Stage.FIELDS
    caption: ClassVar[str] = "Names in snake case"
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {},
            row={"orderID": 7, "Größe": {"line2Text": "a"}},
            result={"order_id": 7, "grosse": {"line_2_text": "a"}},
        ),
    )

    type: Literal["KeysToSnakeCase"]

    def name_after(self, field: str) -> str:
        return _to_snake_case(field)

    def compile(self, flow: Flow) -> None:
        compile_respelling(flow, _to_snake_case, is_deep=True)
