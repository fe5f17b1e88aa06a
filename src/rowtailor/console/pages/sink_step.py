"""The wizard's Sink step: one sink, or several by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, get_args

from rowtailor.console.core.access import require_name
from rowtailor.console.core.errors import Conflict
from rowtailor.console.core.spec_text import rewrite
from rowtailor.console.pages.dialogs import confirm, dialog
from rowtailor.console.pages.form_schema import PICKS, by_type
from rowtailor.console.pages.form_state import FormState, focus
from rowtailor.console.pages.forms import Redraw, option, redrawable, typed_form
from rowtailor.console.pages.inputs import button, icon_button, text_input
from rowtailor.console.pages.widgets import box, card, heading
from rowtailor.diagnostics import SpecPath
from rowtailor.spec.model import Spec
from rowtailor.spec.registry import SINKS

_TABLES = {"type": "array", "items": {"type": "string"}, PICKS: "table"}


def sink_step(form: FormState) -> None:
    redrawable(partial(_sinks, form))
    with card("When something goes wrong", "Whichever you choose, no event is lost."), box("grid"):
        for name in ("on_error", "on_drift"):
            field = Spec.model_fields[name]
            schema = {"enum": get_args(field.annotation), "default": field.default}
            option(form, name, schema | {"description": field.description or ""}, (name,))


def _sinks(form: FormState, redraw: Redraw) -> None:
    named = form.editor.get_mapping(("sinks",))
    if not named or form.editor.get(("sink",)):
        with card("Sink", "Where the events are delivered."):
            typed_form(form, by_type(SINKS), ("sink",), "stdout")
    for name in named:
        with _named_card(form, name, redraw):
            typed_form(form, by_type(SINKS), ("sinks", name))
            option(form, "tables", _TABLES, ("sinks", name, "tables"))
    with box("line"):
        button("Add another sink", partial(_ask_for_sink, form, redraw), "quiet", "add")


@contextmanager
def _named_card(form: FormState, name: str, redraw: Redraw) -> Iterator[None]:
    def remove() -> None:
        form.editor.set(("sinks", name), None)
        redraw()

    with box("card", "section") as section:
        section.props["aria-label"] = f"Sink {name}"
        with heading(f"Sink {name}", "The Transform step can give it steps of its own."):
            about = "Its options and its own steps are taken out of the spec."
            ask = partial(confirm, f"Remove the sink {name}?", "Remove", remove, about)
            icon_button("delete_outline", f"Remove the sink {name}", ask)
        yield


def _ask_for_sink(form: FormState, redraw: Redraw) -> None:
    def add() -> None:
        known, only = editor.get_mapping(("sinks",)), editor.get_mapping(("sink",))
        new = {first.value: only} if only else {}
        for name in (*new, added.value):
            require_name(name)
        if len({*known, *new, added.value}) <= len(known) + len(new):
            raise Conflict("Two sinks would have one name.", "Choose another name.")
        changes: dict[SpecPath, Any] = {("sinks", name): sink for name, sink in new.items()}
        changes["sinks", added.value] = {"type": "file"}
        form.secrets.confirm()
        editor.replace(rewrite(editor.text, {("sink",): None, **changes}))
        redraw()
        focus(("sinks", added.value, "type"), block="center")

    editor = form.editor
    with dialog("Add another sink", "Add", add, "All sinks share the source and its position."):
        added = text_input("Name").props("autofocus")
        first = text_input("Name for the sink that is there", "main")
        first.set_visibility(bool(editor.get(("sink",))))
