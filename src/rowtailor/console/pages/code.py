"""JSON, YAML and diffs, with the lines that matter marked."""

from collections.abc import Iterable, Iterator, Mapping

from nicegui import ui

from rowtailor.console.pages.widgets import Tone
from rowtailor.events.event import Json
from rowtailor.events.jsontext import ENCODER

Line = tuple[str, Tone | None]
Marks = Mapping[tuple[str, ...], Tone]

_DIFF_TONES: dict[str, Tone] = {"+": "good", "-": "bad", "@": "plain"}


class Code(ui.element, component="code.js"):
    def __init__(self, lines: Iterable[Line]) -> None:
        super().__init__()
        self.props["lines"] = tuple(lines)


def show_text(text: str) -> Code:
    return Code((line, None) for line in text.splitlines())


def show_diff(diff: str) -> Code:
    return Code((line, _DIFF_TONES.get(line[:1])) for line in diff.splitlines())


def show_json(value: Json, marks: Marks | None = None) -> Code:
    """`marks` gives a tone to the fields at some paths."""
    return Code(_json_lines(value, (), marks or {}, None, "", ""))


def to_json(value: Json) -> str:
    return ENCODER.encode(value).decode()


def _json_lines(
    value: Json, path: tuple[str, ...], marks: Marks, tone: Tone | None, name: str, comma: str
) -> Iterator[Line]:
    indent, tone = "  " * len(path), marks.get(path, tone)
    if not (isinstance(value, dict) and value):
        yield f"{indent}{name}{to_json(value)}{comma}", tone
        return
    yield f"{indent}{name}{{", tone
    for number, (key, part) in enumerate(value.items(), start=1):
        ending = "," if number < len(value) else ""
        yield from _json_lines(part, (*path, key), marks, tone, f"{to_json(key)}: ", ending)
    yield f"{indent}}}{comma}", tone
