"""Previews, for a person to read."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from rowtailor.analysis.preview import Preview, SeenEvent, StepPreview
from rowtailor.events.event import Json
from rowtailor.events.jsontext import ENCODER

_MARKS = {"added": ("+", "green"), "changed": ("~", "yellow"), "removed": ("-", "red")}
_IMAGES = (("value", "before"), ("value", "after"))

Path = tuple[str, ...]


def print_previews(previews: Sequence[Preview]) -> None:
    console = Console(soft_wrap=True, highlight=False)
    for preview in previews:
        sink = f", to the sink {preview.sink}" if preview.sink else ""
        console.print(Text(f"{preview.table}: {preview.op}{sink}", "bold underline"))
        given: list[SeenEvent] = []
        for step in preview.steps:
            console.print(Text("\n").join(_step_lines(step, given)))
            given = step.events
        console.print(Text(f"\n{_outcome(preview)}\n", "bold"))


def _outcome(preview: Preview) -> str:
    if preview.events is None:
        return "Delivered: Unknown." if preview.status == "unknown" else "The run would stop."
    return f"Delivered: {', '.join(event.op for event in preview.events) or 'nothing'}."


def _step_lines(step: StepPreview, given: list[SeenEvent]) -> Iterator[Text]:
    is_transform = step.path.startswith("transforms")
    yield Text(f"\n{step.path} ({step.type})" if is_transform else f"\n{step.path}", "bold")
    if step.status == "unknown":
        yield Text("  Unknown: a preview runs no custom code.", "magenta")
    elif step.problem:
        yield Text(f"  fails: {step.problem}", "red")
    elif step.events == given:
        yield Text("  unchanged" if given else "  no event gets here", "dim")
        return
    changes: dict[Path, str] = {change.path: change.kind for change in step.changes}
    for number, event in enumerate(step.events):
        yield from _event_lines(event, {} if number else changes)
    for reason in step.dropped:
        yield Text(f"  drops the {reason}", "red")


def _event_lines(event: SeenEvent, changes: dict[Path, str]) -> Iterator[Text]:
    yield Text(f"  {event.op} to {event.destination}", "cyan")
    yield from _field_lines(event.key, ("key",), changes)
    yield from _field_lines(event.value, ("value",), changes)
    if event.headers:
        yield from _field_lines(event.headers, ("headers",), changes)


def _field_lines(cell: Json, path: Path, changes: dict[Path, str]) -> Iterator[Text]:
    """The value and its row images get one line per field. Anything else gets a single line."""
    inside = {changed: kind for changed, kind in changes.items() if changed[: len(path)] == path}
    if not (isinstance(cell, dict) and cell and (path == ("value",) or path in _IMAGES)):
        kind = inside.get(path, "changed") if inside else None
        yield _line(path, f": {ENCODER.encode(cell).decode()}", kind)
        return
    yield _line(path, ":", inside.get(path))
    for name, member in cell.items():
        yield from _field_lines(member, (*path, name), inside)
    for changed, kind in inside.items():
        if kind == "removed" and changed[:-1] == path:
            yield _line(changed, "", kind)


def _line(path: Path, rest: str, kind: str | None) -> Text:
    mark, style = _MARKS.get(kind or "", (" ", ""))
    name = path[-1] if path[-1].isprintable() else repr(path[-1])
    return Text(f"  {mark} {'  ' * (len(path) - 1)}{name}{rest}", style)
