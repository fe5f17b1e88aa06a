"""The sample event after every step, beside the forms."""

from collections.abc import Callable, Collection, Sequence
from typing import get_args

from nicegui import ui

from rowtailor.analysis.preview import Change, Preview, SeenEvent, StepPreview
from rowtailor.analysis.sample_events import Operation
from rowtailor.console.core.catalog import TableInfo
from rowtailor.console.pages.code import Marks, show_json, to_json
from rowtailor.console.pages.inputs import FIELD, dropdown, text_input
from rowtailor.console.pages.labels import to_words
from rowtailor.console.pages.widgets import box, card, collapsible, loading, notice, pill, text
from rowtailor.diagnostics import to_count

_MAX_NAMED = 4


class PreviewPane:
    def __init__(self, on_change: Callable[[], None], sinks: list[str], sink: str | None) -> None:
        self._open: set[str] = set()
        self._columns: dict[str, list[str]] = {}
        self._schemaless: set[str] = set()
        with card("Preview", "A sample row made from the columns. No data is read.").classes(
            "beside"
        ):
            with box("line"):
                self.table = ui.select([], label="Table", with_input=True, on_change=on_change)
                self.table.props(f"{FIELD} options-dense").classes("grow")
                self.sink = dropdown("For the sink", sinks, sink).classes("grow")
                self.sink.on_value_change(on_change).set_visibility(bool(sinks))
                operations = {each: to_words(each) for each in get_args(Operation)}
                self.op = ui.toggle(operations, value="insert", on_change=on_change)
                self.op.props("unelevated no-caps dense toggle-color=none toggle-text-color=none")
            with box("stack") as self._body:
                loading("Reading the tables")
            with collapsible("Try a value of your own"), box("line"):
                self._column = dropdown("In the column", []).props("clearable").classes("grow")
                self._value = text_input("Sample value").classes("grow")
        for control in (self._column, self._value):
            control.on_value_change(on_change)

    @property
    def values(self) -> dict[str, str]:
        """The user's overrides for the sample row."""
        column, value = self._column.value, self._value.value
        return (
            {column: value} if value and column in self._columns.get(self.table.value, ()) else {}
        )

    def offer(self, tables: Sequence[TableInfo]) -> None:
        self._columns = {table.name: [*table.columns] for table in tables}
        self._schemaless = {table.name for table in tables if table.is_open}
        if (names := [*self._columns]) and names != self.table.options:
            chosen = self.table.value if self.table.value in names else names[0]
            self.table.set_options(names, value=chosen)
        if (columns := self._columns.get(self.table.value, [])) != self._column.options:
            self._column.set_options(columns)

    def explain(self, why: str, fix: str) -> None:
        with self._body.clear():
            notice("plain", why, fix)

    def show(self, preview: Preview, incomplete: Collection[str]) -> None:
        """`incomplete` holds the paths of the incomplete steps, which are not shown."""
        with self._body.clear():
            with box("trail"):
                for step in preview.steps:
                    if step.path not in incomplete:
                        self._step(step)
            if incomplete:
                text("Steps that are not filled in yet are left out.", "small muted")
            with box("stack tight").props("data-delivered"):
                text("Delivered", "strong")
                _show_outcome(preview)
            if preview.events and preview.table in self._schemaless:
                about = "They are delivered too, unless you exclude them or a step removes them."
                notice("warn", "Real rows may have fields that are not shown here.", about)

    def _step(self, step: StepPreview) -> None:
        """A step's events are drawn only while it is expanded, because they can be long."""

        def toggle() -> None:
            self._open ^= {step.path}
            draw()

        def draw() -> None:
            head.props["aria-expanded"] = str(step.path in self._open).lower()
            with body.clear():
                if step.path in self._open:
                    _show_events(step.events, _to_marks(step.changes))
                    for why in step.dropped:
                        notice("plain", f"Dropped {why}")

        with box("line single", "button").props("type=button").on("click", toggle) as head:
            ui.icon("chevron_right")
            text(to_words(step.type), "strong")
            text(_summarise(step.changes), "small muted grow ellipsis")
            if step.status != "known":
                pill(to_words(step.status), "bad" if step.status == "failed" else "plain")
            elif step.dropped and not step.events:
                pill("Dropped", "warn")
            elif step.type == "Keep" and step.events:
                pill("Kept", "good")
        body = box("stack tight")
        draw()


def _show_outcome(preview: Preview) -> None:
    if preview.problem:
        cause, _, fix = preview.problem.partition("\n  fix: ")
        notice("bad", cause, fix)
    elif preview.events is None:
        notice("plain", "Unknown", "A custom step runs code, which cannot be previewed.")
    elif not preview.events:
        reasons = (why for step in preview.steps for why in step.dropped)
        notice("plain", "Nothing is delivered.", "\n".join(reasons))
    else:
        changes = [
            change for step in preview.steps if step.type != "Shape" for change in step.changes
        ]
        _show_events(preview.events, _to_marks(changes))


def _show_events(events: Sequence[SeenEvent], marks: Marks) -> None:
    for event in events:
        with box("line"):
            pill(to_words(event.op), "info")
            text(event.destination, "mono")
        with box("line"):
            text("Key", "small muted")
            text(to_json(event.key), "mono")
        show_json(event.value, marks)


def _to_marks(changes: Sequence[Change]) -> Marks:
    in_value = (each for each in changes if each.path[0] == "value" and each.path[1:])
    return {each.path[1:]: "good" if each.kind == "added" else "info" for each in in_value}


def _summarise(changes: Sequence[Change]) -> str:
    if len(changes) > _MAX_NAMED:
        return to_count(len(changes), "change")
    signs = {"added": "+", "removed": "-", "changed": "~"}
    return "  ".join(signs[each.kind] + each.path[-1] for each in changes)
