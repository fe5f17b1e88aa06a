"""The wizard's Transform step: a card for each stage that the source supports."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from nicegui import html, ui

from rowtailor.capture.limits import LIMITS
from rowtailor.compiler.step import ROUTING_STAGES, Stage, Transform
from rowtailor.console.core.access import Role
from rowtailor.console.core.policy import load_policy
from rowtailor.console.core.spec_options import runs_code
from rowtailor.console.pages.form_schema import PICKS, schema_of
from rowtailor.console.pages.form_state import FormState, focus
from rowtailor.console.pages.forms import Redraw, model_form, option, redrawable
from rowtailor.console.pages.inputs import button, icon_button
from rowtailor.console.pages.labels import to_summary, to_words
from rowtailor.console.pages.widgets import box, card, collapsible, heading, notice, text
from rowtailor.diagnostics import SpecPath
from rowtailor.spec.registry import TRANSFORMS
from rowtailor.steps.columns import Columns
from rowtailor.steps.keep import Keep
from rowtailor.steps.shape import Shape
from rowtailor.steps.values import Values

_MODELS = {model.type_name(): model for model in TRANSFORMS}
_FIELD_STAGES = (Stage.ENGINE, Stage.FIELDS)
_KEYS = {"type": "object", PICKS: "table", "values": {"type": "array", "items": {}, PICKS: "field"}}


class TransformStep:
    def __init__(self, form: FormState, sink: str | None = None) -> None:
        """With `sink`, it shows that sink's own formats and steps, in place of the shared ones."""
        self._form, self._editor = form, form.editor
        scope: SpecPath = ("sinks", sink) if sink else ()
        self._path, self._values = (*scope, "transforms"), (*scope, "values")
        # Saved events have no connector of their own, so nothing limits them.
        self._limits = LIMITS.get(str(form.editor.get(("source", "type"))), LIMITS["postgres"])
        with card("Value formats", "How decimals, times and bytes are written."):
            redrawable(self._formats)
            self._columns()
        # Steps are addressed by their index, so a change to the list redraws all of them.
        with form.place(self._path):
            redrawable(self._transforms)
        with card("Message key", "Each table's primary key, unless you choose other columns."):
            if self._limits.can_choose_keys or self._editor.get(("keys",)):
                option(form, "keys", _KEYS, ("keys",), is_titled=False)
            else:
                notice("info", f"{self._limits.title} does not let the message key be chosen.")

    def _is_shown(self, path: SpecPath, what: str, empty: object, redraw: Redraw) -> bool:
        """For a sink, offer the choice between a section of its own and the shared one."""

        def switch(is_own: bool) -> None:
            if is_own:
                shared = self._editor.get(path[-1:]) or empty
                self._editor.set(path, self._form.put_away.get(path, shared))
            else:
                self._form.put_away[path] = self._editor.get(path)
                self._editor.set(path, None)
            redraw()

        if not path[1:]:
            return True
        is_own = self._editor.get(path) is not None
        toggle = ui.switch(f"{path[1]} has {what} of its own", value=is_own).props("dense")
        toggle.on_value_change(lambda event: switch(event.value))
        return is_own

    def _formats(self, redraw: Redraw) -> None:
        if not self._is_shown(self._values, "formats", {}, redraw):
            return
        with self._form.place(self._values), box("grid narrow"):
            for name, schema in schema_of(Values)["properties"].items():
                choices = self._limits.formats[name]
                offered = {"enum": list(choices), "default": choices[0]}
                if len(choices) < len(schema["enum"]):
                    listed = " or ".join(to_words(each, name) for each in choices)
                    offered["description"] = f"{self._limits.title} has only: {listed}."
                option(self._form, name, offered, (*self._values, name))

    def _columns(self) -> None:
        has_columns = bool(self._editor.get(("columns",)))
        with (
            collapsible("Exclude or mask columns", is_open=has_columns),
            self._form.place(("columns",)),
        ):
            model_form(self._form, Columns, ("columns",))

    def _transforms(self, redraw: Redraw) -> None:
        self._redraw = redraw
        if not self._is_shown(self._path, "steps", [], redraw):
            return
        with card("Keep events", "Only some operations, or only the rows that match rules."):
            self._keep()
        with card("Event shape", "What each event's value holds."):
            self._shape()
        with card("Field changes", "They run from top to bottom. The key keeps its column names."):
            self._field_changes()
        with card("Destinations", "Each table has its own, unless you merge or route them."):
            self._routing()

    def _routing(self) -> None:
        for index, model in self._steps(*ROUTING_STAGES):
            with self._step(index, model):
                model_form(self._form, model, (*self._path, index))
        with button("Add a routing step", look="quiet", icon="add"), ui.menu():
            for model in TRANSFORMS:
                if model.stage in ROUTING_STAGES:
                    self._offer(model)

    def _keep(self) -> None:
        for index, model in (steps := self._steps(Stage.KEEP)):
            with self._step(index, model):
                model_form(self._form, model, (*self._path, index))
        if steps:
            text(
                "A delete is judged on the row before, of which PostgreSQL sends only the key"
                " unless the table has REPLICA IDENTITY FULL. Dropped events are gone for this"
                " pipeline: only a new snapshot brings their rows back.",
                "small muted",
            )
        button("Add a filter", partial(self._add, Keep), "quiet", "add")

    def _shape(self) -> None:
        def switch(shape: str) -> None:
            put_away, other = self._form.put_away, "envelope" if shape == "row" else "row"
            put_away[*self._path, other] = [
                self._editor.get((*self._path, n)) for n, _ in current()
            ]
            for index, _ in reversed(current()):
                self._editor.set((*self._path, index), None)
            default = [{"as": "row"}] if shape == "row" else []
            for options in put_away.get((*self._path, shape), default):
                self._insert(Shape, options)
            focus(("shape",), "[aria-checked=true]")
            self._redraw()

        current = partial(self._steps, Stage.SHAPE)
        steps = current()
        shapes = {each: to_words(each, "as") for each in ("envelope", "row")}
        with self._form.place(("shape",)):
            radio = ui.radio(shapes, value="row" if self._has_rows() else "envelope")
            radio.props("inline dense").on_value_change(lambda event: switch(event.value))
        for index, model in steps:
            with self._step(index, model):
                model_form(
                    self._form, model, (*self._path, index), ("as",) if len(steps) == 1 else ()
                )

    def _field_changes(self) -> None:
        steps = self._steps(*_FIELD_STAGES)
        indexes = [index for index, _ in steps]
        for before, (index, model), after in zip(
            [None, *indexes], steps, [*indexes[1:], None], strict=False
        ):
            with self._step(index, model, {"up": before, "down": after}):
                model_form(self._form, model, (*self._path, index))
        if not self._has_rows():
            notice("info", "Field changes need the row shape. Choose it under Event shape.")
        with button("Add a field change", look="quiet", icon="add"), ui.menu():
            for model in TRANSFORMS:
                if model.stage in _FIELD_STAGES:
                    self._offer(model)

    def _offer(self, model: type[Transform]) -> None:
        actor, why_not = self._form.actor, ""
        if runs_code(model) and not load_policy(actor.console).allows_custom_steps:
            why_not = "The policy allows no custom code."
        elif runs_code(model) and not actor.role.includes(Role.EXPERT):
            why_not = "Custom code needs the role expert."
        elif model.stage is Stage.FIELDS and not self._has_rows():
            why_not = "It needs the row shape."
        item = ui.menu_item(on_click=partial(self._add, model)).props("role=menuitem")
        item.set_enabled(not why_not)
        with item, ui.item_section().classes("offer"):
            text(to_words(model.type_name()), "strong")
            text(why_not or to_summary(model.__doc__ or ""), "small muted")

    @contextmanager
    def _step(
        self, index: int, model: type[Transform], neighbours: dict[str, int | None] | None = None
    ) -> Iterator[None]:
        title = to_words(model.type_name())
        with self._form.place((*self._path, index), "inset stack"):
            with heading(title, level=html.h3):
                for way, other in (neighbours or {}).items():
                    move = partial(self._move, index, other or 0, way)
                    mover = icon_button(f"arrow_{way}ward", f"Move {title} {way}", move)
                    mover.classes(way).set_enabled(other is not None)
                icon_button("delete_outline", f"Remove {title}", partial(self._remove, index))
            yield

    def _steps(self, *stages: Stage) -> list[tuple[int, type[Transform]]]:
        count = len(self._editor.get_list(self._path))
        models = (
            _MODELS.get(str(self._editor.get((*self._path, n, "type")))) for n in range(count)
        )
        return [(n, model) for n, model in enumerate(models) if model and model.stage in stages]

    def _has_rows(self) -> bool:
        shapes = (self._editor.get((*self._path, n, "as")) for n, _ in self._steps(Stage.SHAPE))
        return any(shape != "envelope" for shape in shapes)

    def _insert(self, model: type[Transform], options: dict[str, Any]) -> int:
        """Insert a step after the last one of its stage, to keep them in running order."""
        earlier = self._steps(*(stage for stage in Stage if stage <= model.stage))
        index = earlier[-1][0] + 1 if earlier else 0
        self._editor.insert(self._path, index, {"type": model.type_name(), **options})
        return index

    def _add(self, model: type[Transform]) -> None:
        focus((*self._path, self._insert(model, {})), ".grid :is(input, button)")
        self._redraw()

    def _move(self, index: int, new_index: int, way: str) -> None:
        self._editor.move(self._path, index, new_index)
        focus((*self._path, new_index), f".{way}:enabled")
        self._redraw()

    def _remove(self, index: int) -> None:
        self._editor.set((*self._path, index), None)
        focus(self._path, "button")
        self._redraw()
